#include <group/core/notice.h>

#include <stdlib.h>
#include <string.h>
#include <ucs/debug/log.h>

enum { NOTICE_ID = 0 };

static ucs_status_t on_notice(void *arg, const void *am_header, size_t am_header_length, void *data,
                              size_t length, const ucp_am_recv_param_t *param)
{
    tw_world_t *world = arg;
    tw_notice_t *notice;

    (void)am_header;
    (void)am_header_length;
    if ((param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) || length <= sizeof(notice->header)) {
        return UCS_OK;
    }
    notice = malloc(offsetof(tw_notice_t, header) + length);
    if (notice == NULL) {
        ucs_error("a group has lost a notice from another rank: " UCS_OUT_OF_MEMORY);
        return UCS_OK;
    }
    memcpy((char *)notice + offsetof(tw_notice_t, header), data, length);
    if (notice->header.text_length == 0 || ((const char *)data)[length - 1] != '\0' ||
        length != sizeof(notice->header) + notice->header.rank_count * sizeof(int) +
                      notice->header.text_length) {
        free(notice);
        return UCS_OK;
    }
    ucs_list_append(&world->inbox, &notice->link);
    return UCS_OK;
}

ucs_status_t tw_notices_listen(tw_world_t *world)
{
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                    UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                    UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                      .id = NOTICE_ID,
                                      .cb = on_notice,
                                      .arg = world};

    return ucp_worker_set_am_recv_handler(world->worker, &handler);
}

static void on_sent(void *request, ucs_status_t status, void *bytes)
{
    (void)status;
    ucp_request_free(request);
    free(bytes);
}

void tw_notice_send(const tw_group_t *group, int rank, tw_notice_header_t header, const int *ranks,
                    const char *text)
{
    size_t rank_bytes = header.rank_count * sizeof(*ranks);
    size_t length = sizeof(header) + rank_bytes + strlen(text) + 1;
    tw_peer_t *peer = tw_group_peer(group, rank);
    ucp_request_param_t param = {.op_attr_mask =
                                     UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                                     UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                 .flags = UCP_AM_SEND_FLAG_EAGER,
                                 .cb.send = on_sent,
                                 .memory_type = UCS_MEMORY_TYPE_HOST};
    char *bytes;

    if (peer->state != TW_PEER_ALIVE || tw_peer_connect(peer) == NULL) {
        return;
    }
    param.user_data = bytes = malloc(length);
    if (bytes == NULL) {
        ucs_error("a group cannot send a notice to rank %d: " UCS_OUT_OF_MEMORY, rank);
        return;
    }
    header.group = group->id;
    header.sender = group->rank;
    header.text_length = (uint32_t)strlen(text) + 1;
    memcpy(bytes, &header, sizeof(header));
    if (ranks != NULL) {
        memcpy(bytes + sizeof(header), ranks, rank_bytes);
    }
    memcpy(bytes + sizeof(header) + rank_bytes, text, header.text_length);
    if (!UCS_PTR_IS_PTR(ucp_am_send_nbx(peer->ep, NOTICE_ID, NULL, 0, bytes, length, &param))) {
        free(bytes);
    }
} /* NOLINT(clang-analyzer-unix.Malloc): on_sent frees the bytes */

bool tw_notice_fits(const tw_notice_t *notice, const tw_group_t *group)
{
    for (uint32_t i = 0; i < notice->header.rank_count; i++) {
        if ((unsigned)notice->ranks[i] >= (unsigned)group->size) {
            return false;
        }
    }
    return (unsigned)notice->header.sender < (unsigned)group->size;
}
