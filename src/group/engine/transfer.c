#include <group/engine/transfer.h>

#include <group/engine/batch.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucpx.h>

static bool make_room(tw_request_t *request)
{
    bool is_inline = request->transfers == request->inline_transfers;
    tw_transfer_t *larger;

    if (request->transfer_count < request->transfer_room) {
        return true;
    }
    larger = reallocarray(is_inline ? NULL : request->transfers, 4UL * request->transfer_room,
                          sizeof(*larger));
    if (larger == NULL) {
        tw_group_give_up(request->group, UCS_ERR_NO_MEMORY, "has failed: " UCS_OUT_OF_MEMORY);
        return false;
    }
    if (is_inline) {
        memcpy(larger, request->inline_transfers, sizeof(request->inline_transfers));
    }
    request->transfers = larger;
    request->transfer_room *= 4;
    return true;
}

ucp_ep_h tw_transfer_prepare(tw_request_t *request, int peer)
{
    ucp_ep_h ep = tw_peer_connect(tw_group_peer(request->group, peer));

    if (ep == NULL) {
        tw_request_miss(request, peer);
    }
    return make_room(request) ? ep : NULL;
}

static bool is_loss(ucs_status_t status)
{
    return status == UCS_ERR_CONNECTION_RESET || status == UCS_ERR_UNREACHABLE ||
           status == UCS_ERR_NOT_CONNECTED || status == UCS_ERR_TIMED_OUT ||
           UCS_IS_ENDPOINT_ERROR(status) || UCS_IS_LINK_ERROR(status);
}

/*
 * A transfer also fails when its peer gives up a broken group. That peer knows the cause, and its
 * notice is on the way, so such a transfer waits for it as one that can never end.
 */
static bool is_withdrawn(const tw_group_t *group, const tw_transfer_t *transfer,
                         ucs_status_t status)
{
    return status == UCS_ERR_NO_MESSAGE && transfer->peer != TW_ANY_RANK &&
           !group->members[transfer->peer].has_left;
}

static void fail(tw_request_t *request, int rank, ucs_status_t status)
{
    tw_group_t *group = request->group;
    tw_peer_t *peer = rank != TW_ANY_RANK ? tw_group_peer(group, rank) : NULL;

    if (peer != NULL &&
        (is_loss(status) || ucs_is_shortage(status) || group->members[rank].has_left)) {
        if (!group->members[rank].has_left) {
            tw_peer_lose(peer, status);
        }
        tw_request_miss(request, rank);
    } else if (peer == NULL && tw_group_is_deserted(group)) {
        tw_request_miss(request, group->departure.rank);
    } else {
        tw_group_give_up(group, is_loss(status) ? TW_ERR_RANK_FAILED : UCS_ERR_IO_ERROR,
                         tw_phrase("has failed in %s: %s", tw_request_text(request).text,
                                   ucs_status_string(status))
                             .text);
    }
}

bool tw_transfer_add(tw_request_t *request, tw_transfer_t transfer)
{
    if (UCS_PTR_IS_ERR(transfer.handle) && !is_loss(UCS_PTR_RAW_STATUS(transfer.handle))) {
        fail(request, transfer.peer, UCS_PTR_RAW_STATUS(transfer.handle));
        return false;
    }
    if (transfer.handle != NULL) {
        request->transfers[request->transfer_count++] = transfer;
    }
    return true;
}

static ucp_tag_t tag_of(const tw_request_t *request)
{
    return request->kind == TW_REQUEST_COLLECTIVE
               ? tw_collective_tag(request)
               : tw_message_tag(request->group, request->message.tag);
}

static tw_type_t type_of(const tw_request_t *request)
{
    return request->kind == TW_REQUEST_COLLECTIVE ? request->call.type : request->message.type;
}

static void on_sent(void *handle, ucs_status_t status, void *request)
{
    (void)handle;
    (void)status;
    tw_request_unpark(request);
}

static void on_received(void *handle, ucs_status_t status, const ucp_tag_recv_info_t *info,
                        void *request)
{
    (void)info;
    on_sent(handle, status, request);
}

static ucp_request_param_t param_for(tw_request_t *request, bool is_host, uint32_t flags)
{
    if (request->kind != TW_REQUEST_COLLECTIVE && request->message.may_park) {
        flags |= UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    }
    return (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE | flags,
                                 .cb.send = on_sent,
                                 .user_data = request,
                                 .memory_type =
                                     is_host ? UCS_MEMORY_TYPE_HOST : UCS_MEMORY_TYPE_UNKNOWN};
}

bool tw_transfer_send(tw_request_t *request, const void *from, size_t length, int peer,
                      bool is_host)
{
    ucp_request_param_t param = param_for(request, is_host, 0);
    ucp_ep_h ep = tw_transfer_prepare(request, peer);

    return ep != NULL &&
           tw_transfer_add(
               request, (tw_transfer_t){ucpx_tag_send_marked_nbx(ep, from, length, tag_of(request),
                                                                 type_of(request), &param),
                                        peer, TW_READS_BUFFER, length});
}

bool tw_transfer_receive(tw_request_t *request, void *to, size_t length, int peer, bool is_host)
{
    ucp_request_param_t param = param_for(request, is_host, UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
    tw_transfer_t transfer = {NULL, peer, TW_MATCHES_MESSAGE, length};

    param.cb.recv = on_received;
    if (peer == TW_ANY_RANK) {
        transfer.handle = ucp_tag_recv_nbx(request->group->world->worker, to, length,
                                           tag_of(request), UINT64_MAX, &param);
    } else {
        ucp_ep_h ep = tw_transfer_prepare(request, peer);

        if (ep == NULL) {
            return false;
        }
        transfer.handle =
            ucpx_tag_recv_from_nbx(ep, to, length, tag_of(request), UINT64_MAX, &param);
    }
    return tw_transfer_add(request, transfer);
}

/* TW_ANY_RANK if the sender's introduction has not been read yet. */
static int find_sender(const tw_group_t *group, void *handle)
{
    ucp_ep_h ep = ucpx_tag_recv_request_sender(handle);

    for (int rank = 0; ep != NULL && rank < group->size; rank++) {
        if (tw_group_peer(group, rank)->ep == ep) {
            return rank;
        }
    }
    return TW_ANY_RANK;
}

static void report_mismatch(tw_request_t *request, const tw_transfer_t *transfer, bool is_longer,
                            size_t length)
{
    unsigned mark = is_longer ? type_of(request) : ucpx_tag_recv_request_mark(transfer->handle);
    const tw_type_info_t *type = &tw_types[mark % TW_TYPES];
    tw_phrase_t own = tw_request_text(request);
    tw_phrase_t theirs = tw_phrase("send(count=%zu, type=%s)", length / type->size, type->name);
    tw_phrase_t count = tw_phrase("%s%zu", is_longer ? "more than " : "", length / type->size);

    if (request->kind == TW_REQUEST_COLLECTIVE) {
        theirs = tw_phrase("%s to send it %s", own.text, count.text);
        own = tw_phrase("%s to receive %zu from rank %d", tw_request_text(request).text,
                        transfer->length / type->size, transfer->peer);
    } else if (is_longer) {
        theirs = tw_phrase("send with more than %zu bytes", length);
    }
    tw_group_mismatch(request->group, tw_group_first_unfinished(request->group), own.text,
                      transfer->peer, theirs.text);
}

/* Either end of a message may treat it as plain bytes. */
static bool takes_type(const tw_request_t *request, unsigned sent)
{
    return sent == type_of(request) || (request->kind == TW_REQUEST_RECEIVE &&
                                        (sent == TW_UINT8 || type_of(request) == TW_UINT8));
}

static ucs_status_t poll_receive(tw_request_t *request, tw_transfer_t *transfer)
{
    ucp_tag_recv_info_t info = {0};
    ucs_status_t status = ucp_tag_recv_request_test(transfer->handle, &info);
    bool is_longer = status == UCS_ERR_MESSAGE_TRUNCATED;

    if (status != UCS_OK && !is_longer) {
        return status;
    }
    if (transfer->peer == TW_ANY_RANK) {
        transfer->peer = find_sender(request->group, transfer->handle);
    }
    if (transfer->peer == TW_ANY_RANK) {
        if (!is_longer) {
            return UCS_INPROGRESS;
        }
        tw_group_give_up(request->group, TW_ERR_MISMATCH,
                         tw_phrase("was sent too much for %s", tw_request_text(request).text).text);
        return TW_ERR_MISMATCH;
    }
    if (is_longer || info.length != transfer->length ||
        !takes_type(request, ucpx_tag_recv_request_mark(transfer->handle))) {
        report_mismatch(request, transfer, is_longer, is_longer ? transfer->length : info.length);
        return TW_ERR_MISMATCH;
    }
    if (request->kind == TW_REQUEST_RECEIVE && request->message.sender != NULL) {
        *request->message.sender = transfer->peer;
    }
    return UCS_OK;
}

static ucs_status_t poll_one(tw_request_t *request, tw_transfer_t *transfer)
{
    tw_group_t *group = request->group;
    ucs_status_t status;

    if (UCS_PTR_IS_ERR(transfer->handle)) {
        status = UCS_PTR_RAW_STATUS(transfer->handle);
    } else if (transfer->use == TW_MATCHES_MESSAGE) {
        status = poll_receive(request, transfer);
    } else {
        status = ucp_request_check_status(transfer->handle);
    }
    if (status >= UCS_OK || is_withdrawn(group, transfer, status)) {
        return status == UCS_OK ? UCS_OK : UCS_INPROGRESS;
    }
    /* A peer that has gone may have sent the true cause first. */
    if (is_loss(status) && !ucs_list_is_empty(&group->world->inbox)) {
        return UCS_INPROGRESS;
    }
    fail(request, transfer->peer, status);
    return status;
}

static void drop(tw_request_t *request, unsigned index)
{
    if (UCS_PTR_IS_PTR(request->transfers[index].handle)) {
        ucp_request_free(request->transfers[index].handle);
    }
    request->transfers[index] = request->transfers[--request->transfer_count];
    request->since = 0;
}

ucs_status_t tw_transfers_poll(tw_request_t *request)
{
    for (unsigned i = request->transfer_count; i-- > 0;) {
        ucs_status_t status = poll_one(request, &request->transfers[i]);

        if (status == UCS_OK) {
            drop(request, i);
        } else if (status != UCS_INPROGRESS) {
            return status;
        }
    }
    return request->transfer_count == 0 ? UCS_OK : UCS_INPROGRESS;
}

void tw_request_tidy(tw_request_t *request)
{
    tw_world_t *world = request->group->world;

    if (request->transfers != request->inline_transfers) {
        free(request->transfers);
    }
    if (request->kind == TW_REQUEST_COLLECTIVE) {
        free((void *)request->call.output_offsets);
    }
    if (request->is_detached) {
        ucs_list_append(&world->ended, &request->link);
        if (request->status != UCS_OK) {
            tw_fault_report(request->group); /* or nobody might ever say why */
        }
    }
    if (request->batch != NULL) {
        tw_batch_drop(request->batch);
        request->batch = NULL;
    }
    if (request->is_handed_over) {
        world->handed_over--;
        tw_lock_wake_all(&world->lock);
    }
    if (request->done != NULL) {
        request->done(request->done_arg);
    }
}

/* A peer that holds a buffer and stays silent loses its connection, which frees the buffer. */
static bool lets_go(const tw_transfer_t *transfer)
{
    size_t done;

    if (!UCS_PTR_IS_PTR(transfer->handle) || transfer->use == TW_HAS_NO_BUFFER ||
        ucp_request_check_status(transfer->handle) != UCS_INPROGRESS ||
        (transfer->use == TW_READS_BUFFER && ucpx_request_withdraw(transfer->handle) == UCS_OK)) {
        return true;
    }
    ucpx_request_move_buffer(transfer->handle, NULL, &done);
    return false;
}

void tw_request_abandon(tw_request_t *request)
{
    if (request->is_deferred) {
        request->is_deferred = false;
        ucs_list_unlink(&request->deferred_link);
    }
    for (unsigned i = request->transfer_count; i-- > 0;) {
        if (!request->is_ending) {
            ucp_request_cancel(request->group->world->worker, request->transfers[i].handle);
        }
        if (lets_go(&request->transfers[i])) {
            drop(request, i);
        }
    }
    request->is_ending = true;
    if (request->transfer_count == 0) {
        tw_request_end(request,
                       request->absentee >= 0 ? TW_ERR_RANK_FAILED : request->group->fault.status);
    }
}
