#include <group/launch/visit.h>

#include <group/launch/meeting.h>
#include <poll.h>
#include <string.h>
#include <ucp/api/ucpx.h>
#include <ucs/sys/sys.h>

/* How long a guest that gives up waits for the verdict, which names the missing ranks. */
#define VERDICT_SECONDS 1.0

typedef enum { KNOCKING, WELCOMED, ANSWERED } stage_t;

typedef struct {
    tw_launch_t *launch;
    const tw_key_t *key; /* NULL at a listener */
    tw_station_t station;
    ucp_ep_h ep;
    stage_t stage;
    uint64_t meeting;
    ucs_status_t verdict;
    ucs_status_t ep_status;
    tw_card_t sealed;
} visit_t;

static ucs_status_t refuse_answer(tw_launch_t *launch)
{
    return tw_launch_fail(launch, UCS_ERR_IO_ERROR, "the meeting point's answer makes no sense");
}

static ucs_status_t take_failure(tw_launch_t *launch, const tw_message_t *verdict, const char *text,
                                 size_t length)
{
    if (verdict->status > 0 || verdict->status <= UCS_ERR_LAST || length == 0 ||
        verdict->blamed_count < 0 || verdict->blamed_count > TW_MAX_BLAMED) {
        return refuse_answer(launch);
    }
    launch->blamed_count = verdict->blamed_count;
    memcpy(launch->blamed, verdict->blamed, sizeof(launch->blamed));
    return tw_launch_fail(launch, (ucs_status_t)verdict->status, "%.*s",
                          (int)ucs_min(length, sizeof(launch->reason.text)), text);
}

static ucs_status_t take_cards(visit_t *visit, const tw_message_t *verdict, const void *data,
                               size_t length)
{
    unsigned char cards[TW_MAX_CONTACTS * sizeof(tw_card_t)];
    tw_launch_t *launch = visit->launch;
    ucs_status_t status;
    size_t used = 0;

    if (length == 0 || length > sizeof(cards) || (verdict->nonce != 0 && visit->key == NULL) ||
        verdict->size > TW_MAX_RANKS || verdict->rank < 0 || verdict->rank >= verdict->size ||
        (launch->rank != TW_ANY_RANK && launch->rank != verdict->rank) ||
        (launch->size != 0 && launch->size != verdict->size)) {
        return refuse_answer(launch);
    }
    memcpy(cards, data, length);
    status = tw_message_unseal(verdict, visit->key, cards, length, &launch->reason);
    launch->rank = verdict->rank;
    launch->size = verdict->size;
    launch->contact_count = tw_contacts(launch->rank, launch->size, launch->contacts);
    for (int i = 0; status == UCS_OK && i < launch->contact_count; i++) {
        uint16_t card_length = UINT16_MAX;

        if (used + sizeof(card_length) <= length) {
            memcpy(&card_length, cards + used, sizeof(card_length));
            used += sizeof(card_length);
        }
        if (card_length > ucs_min(TW_CARD_BYTES, length - used)) {
            return refuse_answer(launch);
        }
        launch->cards[i].length = card_length;
        memcpy(launch->cards[i].bytes, cards + used, card_length);
        used += card_length;
    }
    return status;
}

static ucs_status_t on_message(void *arg, const void *header, size_t header_length, void *data,
                               size_t length, const ucp_am_recv_param_t *param)
{
    visit_t *visit = arg;
    tw_message_t message;

    if (!tw_message_read(&message, header, header_length, param)) {
        return UCS_OK;
    }
    if (message.kind == TW_WELCOME && visit->stage == KNOCKING) {
        visit->meeting = message.meeting;
        visit->stage = WELCOMED;
    } else if (message.kind == TW_VERDICT && visit->stage == WELCOMED) {
        visit->verdict = message.status == UCS_OK
                             ? take_cards(visit, &message, data, length)
                             : take_failure(visit->launch, &message, data, length);
        visit->stage = ANSWERED;
    }
    return UCS_OK;
}

static void on_error(void *visit, ucp_ep_h ep, ucs_status_t status)
{
    (void)ep;
    ((visit_t *)visit)->ep_status = status;
}

/* If the endpoint has failed, the caller must give the reason. */
static ucs_status_t reach(visit_t *visit, tw_wait_t *wait, stage_t stage)
{
    const char *awaited = "the meeting point to answer";
    ucs_status_t status = UCS_OK;

    while (status == UCS_OK && visit->stage < stage && visit->ep_status == UCS_OK) {
        if (ucp_worker_progress(visit->station.worker) == 0 &&
            ucp_worker_arm(visit->station.worker) == UCS_OK) {
            status = tw_wait_for_fd(wait, visit->station.fd, POLLIN, awaited);
        }
    }
    return status != UCS_OK || visit->stage >= stage ? status : visit->ep_status;
}

static ucs_status_t knock(visit_t *visit, tw_wait_t *wait, ucp_ep_params_t params)
{
    tw_launch_t *launch = visit->launch;
    ucs_status_t status = tw_station_open(&visit->station, launch->options->config, on_message,
                                          visit, &launch->reason);

    if (status != UCS_OK) {
        return status;
    }
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = (ucp_err_handler_t){on_error, visit};
    status = ucp_ep_create(visit->station.worker, &params, &visit->ep);
    if (status != UCS_OK) {
        return tw_launch_fail(launch, status, "cannot reach the meeting point; the log says why");
    }
    tw_message_send(visit->ep, (tw_message_t){.kind = TW_HELLO}, NULL, 0);
    return reach(visit, wait, WELCOMED);
}

/* The other guests hear why, and this one who is missing. */
static ucs_status_t give_up(visit_t *visit, ucs_status_t why)
{
    tw_launch_t *launch = visit->launch;
    const tw_group_options_t *options = launch->options;
    tw_wait_t briefly = {launch, ucs_now() + VERDICT_SECONDS, 0};
    ucs_reason_t reason = launch->reason;

    launch->options = &(tw_group_options_t){.timeout = VERDICT_SECONDS};
    tw_message_send(visit->ep, (tw_message_t){.kind = TW_GIVE_UP, .status = why}, NULL, 0);
    reach(visit, &briefly, ANSWERED);
    launch->options = options;
    if (visit->stage == ANSWERED && why == TW_ERR_TIMED_OUT) {
        return visit->verdict;
    }
    launch->reason = reason;
    return why;
}

static ucs_status_t hand_in_card(visit_t *visit, tw_wait_t *wait)
{
    tw_launch_t *launch = visit->launch;
    tw_message_t message = {.kind = TW_CARD,
                            .rank = launch->rank,
                            .size = launch->size,
                            .member_count = launch->member_count};
    tw_card_t *card = &visit->sealed;
    ucs_status_t status = UCS_OK;

    *card = launch->card;
    /* At a listener the connection itself is encrypted, or else stays on this host. */
    if (visit->key != NULL) {
        status = tw_message_seal(&message, visit->ep, visit->key, card->bytes, card->length,
                                 &launch->reason);
    }
    if (status != UCS_OK) {
        return status;
    }
    tw_message_send(visit->ep, message, card->bytes, card->length);
    status = reach(visit, wait, ANSWERED);
    if (status == UCS_OK) {
        return visit->verdict;
    }
    if (visit->ep_status == UCS_OK) {
        return give_up(visit, status);
    }
    if (visit->key == NULL) {
        launch->blamed[launch->blamed_count++] = 0;
    }
    return tw_launch_fail(launch, TW_ERR_RANK_FAILED,
                          "%s died or left before the group had started",
                          visit->key == NULL ? "rank 0" : "the process that made the unique id");
}

ucs_status_t tw_visit_by_invitation(tw_wait_t *wait, const tw_invitation_t *invitation)
{
    visit_t visit = {.launch = wait->launch, .key = &invitation->key};
    ucs_status_t status = knock(&visit, wait,
                                (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                                  .address = (const void *)invitation->address});

    if (status == UCS_OK) {
        status = hand_in_card(&visit, wait);
    } else if (visit.ep_status != UCS_OK) {
        status = tw_launch_fail(
            visit.launch, ucs_is_shortage(status) ? status : UCS_ERR_UNREACHABLE,
            "nobody answers for this unique id: it has been used already, its process has ended, "
            "or that is out of reach; UCX_LOG_LEVEL=diag shows what was tried");
    }
    tw_station_close(&visit.station);
    if (visit.stage == ANSWERED) {
        tw_meeting_await(invitation->meeting, wait);
    }
    return status;
}

ucs_status_t tw_visit_listener(tw_wait_t *wait, const ucs_sockaddr_t *address, uint64_t *last)
{
    visit_t visit = {.launch = wait->launch};
    ucs_status_t status = knock(
        &visit, wait,
        (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS,
                          .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER | UCPX_EP_PARAMS_FLAG_ENCRYPT,
                          .sockaddr = {&address->any, ucs_sockaddr_length(address)}});

    if (status == UCS_OK && visit.meeting != *last) {
        *last = visit.meeting;
        status = hand_in_card(&visit, wait);
    } else if (status == UCS_OK || status == UCS_ERR_CONNECTION_RESET) {
        status = UCS_ERR_NOT_CONNECTED; /* an earlier meeting lingers, or is just ending */
    } else if (visit.ep_status != UCS_OK && status != UCS_ERR_NOT_CONNECTED) {
        ucs_reason_set(
            &visit.launch->reason,
            "what listens at %s is not rank 0, or does not admit this process; all ranks "
            "need the same Tagwire, and the same secret in UCX_SECRET_FILE or none",
            ucs_sockaddr_text(address).text);
    }
    tw_station_close(&visit.station);
    return status;
}
