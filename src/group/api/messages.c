/* Send and receive by rank. */
#include <group/api/call.h>

#include <group/engine/transfer.h>

static void introduce(tw_group_t *group, int rank)
{
    if (!group->members[rank].is_introduced) {
        group->members[rank].is_introduced = true;
        tw_group_peer(group, rank)->has_messages = true;
        tw_notice_send_bare(group, rank, TW_NOTICE_INTRODUCTION, 0);
    }
}

static bool start(tw_request_t *request)
{
    const tw_message_t *message = &request->message;
    size_t bytes = message->count * tw_types[message->type].size;
    tw_group_t *group = request->group;

    if (request->kind == TW_REQUEST_RECEIVE) {
        return tw_transfer_receive(request, message->buffer, bytes, message->peer, false);
    }
    if (group->members[message->peer].has_left) {
        tw_request_miss(request, message->peer);
        return false;
    }
    introduce(group, message->peer);
    return tw_transfer_send(request, message->buffer, bytes, message->peer, false);
}

static ucs_status_t call(tw_group_t *group, tw_request_kind_t kind, void *buffer,
                         tw_message_t message, tw_request_t **handle)
{
    const char *name = kind == TW_REQUEST_SEND ? "send" : "receive";
    ucs_status_t status = tw_check_group(group, name);
    tw_request_t on_stack;
    tw_request_t *request;
    size_t bytes = 0;

    if (status == UCS_OK) {
        status = tw_check_buffer(group, name, buffer, 1, message.count, message.type, &bytes);
    }
    if (status == UCS_OK && (kind == TW_REQUEST_SEND || message.peer != TW_ANY_RANK)) {
        status = tw_check_rank(group, name, message.peer);
    }
    if (status != UCS_OK) {
        return status;
    }
    if (message.tag < 0) {
        return tw_bad_argument(group, "%s: the tag %d is negative", name, message.tag);
    }
    request = tw_request_for(group, kind, &on_stack, handle);
    if (request == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    request->message = message;
    request->message.may_park = handle != NULL;
    request->message.buffer = buffer;
    tw_call_start(request, start);
    if (!tw_request_advance(request) && handle != NULL && !request->is_ending &&
        !request->is_deferred && !request->is_waited_for && group->fault.status == UCS_OK &&
        UCS_PTR_IS_PTR(request->transfers[0].handle) &&
        ucp_request_check_status(request->transfers[0].handle) == UCS_INPROGRESS) {
        tw_request_park(request);
    }
    return tw_call_return(request, handle);
}

ucs_status_t tw_send(const void *send, size_t count, tw_type_t type, int rank, int tag,
                     tw_group_t *group, tw_request_t **request)
{
    return call(group, TW_REQUEST_SEND, (void *)send,
                (tw_message_t){rank, tag, type, count, .sender = NULL}, request);
}

ucs_status_t tw_receive(void *receive, size_t count, tw_type_t type, int rank, int tag,
                        tw_group_t *group, tw_request_t **request)
{
    return call(group, TW_REQUEST_RECEIVE, receive,
                (tw_message_t){rank, tag, type, count, .sender = NULL}, request);
}

ucs_status_t tw_receive_any(void *receive, size_t count, tw_type_t type, int *sender, int tag,
                            tw_group_t *group, tw_request_t **request)
{
    return call(group, TW_REQUEST_RECEIVE, receive,
                (tw_message_t){TW_ANY_RANK, tag, type, count, .sender = sender}, request);
}
