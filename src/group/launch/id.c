/* Launching by a unique id, which is the invitation to a meeting point. */
#include <group/launch/meeting.h>

#include <group/launch/visit.h>
#include <string.h>

static const char magic[4] = {'T', 'W', 'i', 'd'};

/* FNV-1a. It finds damage, such as a cut at the first zero byte, and is no defence. */
static uint64_t checksum_of(const tw_invitation_t *invitation)
{
    const unsigned char *bytes = (const unsigned char *)invitation;
    uint64_t sum = 0xcbf29ce484222325;

    for (size_t i = offsetof(tw_invitation_t, meeting); i < sizeof(*invitation); i++) {
        sum = (sum ^ bytes[i]) * 0x100000001b3;
    }
    return sum;
}

ucs_status_t tw_launch_make_id(const tw_group_options_t *options, tw_unique_id_t *id,
                               ucs_reason_t *reason)
{
    tw_invitation_t invitation;
    ucs_status_t status = tw_meeting_start(options, NULL, &invitation, reason);

    if (status == UCS_OK) {
        memcpy(invitation.magic, magic, sizeof(magic));
        invitation.version = TW_MEETING_VERSION;
        invitation.checksum = checksum_of(&invitation);
        memset(id, 0, sizeof(*id));
        memcpy(id, &invitation, sizeof(invitation));
    }
    return status;
}

ucs_status_t tw_launch_from_id(tw_launch_t *launch, const tw_unique_id_t *id)
{
    tw_wait_t wait = tw_wait_begin(launch);
    ucs_status_t status = tw_launch_check_place(launch, true);
    tw_invitation_t invitation;

    if (status != UCS_OK) {
        return status;
    }
    memcpy(&invitation, id, sizeof(invitation));
    if (memcmp(invitation.magic, magic, sizeof(magic)) != 0) {
        return tw_launch_fail(launch, UCS_ERR_INVALID_PARAM, "that is not a unique id of Tagwire");
    }
    if (invitation.version != TW_MEETING_VERSION) {
        return tw_launch_fail(launch, UCS_ERR_INVALID_PARAM,
                              "the unique id has version %u, and this library %d",
                              invitation.version, TW_MEETING_VERSION);
    }
    if (invitation.checksum != checksum_of(&invitation)) {
        return tw_launch_fail(launch, UCS_ERR_INVALID_PARAM,
                              "the unique id is damaged or cut short; pass all of its %zu bytes",
                              sizeof(*id));
    }
    return tw_visit_by_invitation(&wait, &invitation);
}
