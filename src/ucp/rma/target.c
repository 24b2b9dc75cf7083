/* One-sided access by messages, at its target. Each message is checked against its region anew. */
#include <ucp/rma/rma.h>

#include <inttypes.h>
#include <ucp/proto/receive.h>
#include <ucp/proto/send.h>

/* Such a put lands all at once, so that whoever polls its words never sees half of one. */
#define LONGEST_AT_ONCE (4 * UCS_KIB)

/* On success the region stays mapped until `unpin`. */
static ucs_status_t pin_quietly(ucp_ep_h ep, const ucp_access_t *access, size_t length,
                                unsigned rights, ucp_mem_h *memh_p)
{
    ucp_mem_h memh = ucp_regions_slot(&ep->worker->context->regions, access->slot);
    ucs_status_t status = UCS_ERR_REJECTED;

    if (memh != NULL) {
        memh->users++;
        if (access->secret != 0 && memh->secret == access->secret &&
            (memh->rights & rights) == rights) {
            status = ucp_range_contains((uintptr_t)memh->region.address, memh->region.length,
                                        access->address, length)
                         ? UCS_OK
                         : UCS_ERR_INVALID_ADDR;
        }
        memh->users -= status != UCS_OK;
    }
    *memh_p = memh;
    return status;
}

static ucs_status_t pin(ucp_ep_h ep, const ucp_access_t *access, size_t length, unsigned rights,
                        ucp_mem_h *memh_p)
{
    ucs_status_t status = pin_quietly(ep, access, length, rights, memh_p);

    if (status != UCS_OK && ep->rma.result == UCS_OK) {
        ucs_warn("refusing %s access to %zu bytes at 0x%" PRIx64 ": no mapped region allows it",
                 ep->peer, length, access->address);
    }
    return status;
}

static void unpin(ucp_mem_h memh)
{
    memh->users--;
}

static void *pointer_of(const ucp_access_t *access)
{
    return (void *)(uintptr_t)access->address;
}

static ucs_status_t open_bytes(ucp_ep_h ep, ucp_mem_h memh, const ucp_access_t *access,
                               size_t length, ucp_buffer_t *bytes)
{
    ucp_buffer_wrap(bytes, pointer_of(access), length);
    return memh->memory.type == UCS_MEMORY_TYPE_HOST
               ? UCS_OK
               : ucp_buffer_open_piece(ep->worker, bytes, bytes->data, length, memh->memory.type);
}

/* A refusal is kept for the peer's next flush. */
static bool pin_for_put(ucp_ep_h ep, const ucp_access_t *access, size_t length, ucp_mem_h *memh_p)
{
    ucs_status_t status = pin(ep, access, length, UCP_MEM_MAP_PROT_REMOTE_WRITE, memh_p);

    if (status != UCS_OK) {
        ep->rma.result = status;
    }
    return status == UCS_OK;
}

void *ucp_target_on_put(ucp_ep_h ep, const uct_message_t *message)
{
    bool is_whole = message->at_hand == message->length;
    ucp_access_t access;
    ucp_buffer_t bytes;
    ucs_status_t status;
    ucp_mem_h memh;

    UCP_READ_HEADER(access, message);
    if (!pin_for_put(ep, &access, message->length, &memh)) {
        return NULL;
    }
    if (!is_whole &&
        (message->length <= LONGEST_AT_ONCE || memh->memory.type != UCS_MEMORY_TYPE_HOST)) {
        unpin(memh);
        return ucp_receive_gather(ep, message);
    }
    /* Another thread may poll for a put that was fenced behind earlier ones. */
    atomic_thread_fence(memory_order_release);
    status = open_bytes(ep, memh, &access, message->length, &bytes);
    if (status != UCS_OK ||
        (status = ucp_buffer_unpack(&bytes, 0, message->data, message->at_hand)) != UCS_OK) {
        ep->rma.result = status;
    }
    unpin(memh);
    if (is_whole) {
        return NULL;
    }
    ep->receive.partial.region = memh;
    ep->receive.partial.put = access;
    ep->receive.partial.length = message->length;
    return (char *)pointer_of(&access) + message->at_hand;
}

void *ucp_target_hold_place(uct_conn_t *conn, void *place)
{
    ucp_ep_h ep = conn->owner;
    uintptr_t shift = ep->receive.partial.shift;

    ep->receive.partial.shift = 0;
    return !ep->receive.partial.is_dropped &&
                   (ep->receive.partial.region == NULL ||
                    pin_for_put(ep, &ep->receive.partial.put, ep->receive.partial.length,
                                &ep->receive.partial.region))
               ? (void *)((uintptr_t)place + shift)
               : NULL;
}

void ucp_target_release_place(uct_conn_t *conn)
{
    ucp_ep_h ep = conn->owner;

    if (ep->receive.partial.region != NULL) {
        unpin(ep->receive.partial.region);
    }
}

/* A refusal is no verdict: the origin then writes those bytes itself, or sends them as messages. */
void *ucp_target_hold_region(uct_conn_t *conn, uint32_t slot, uint64_t stamp, uint64_t address,
                             size_t length)
{
    ucp_access_t access = {.slot = slot, .secret = stamp, .address = address};
    ucp_mem_h memh;

    if (pin_quietly(conn->owner, &access, length, UCP_MEM_MAP_PROT_REMOTE_WRITE, &memh) != UCS_OK) {
        return NULL;
    }
    if (memh->memory.type != UCS_MEMORY_TYPE_HOST) {
        unpin(memh);
        return NULL;
    }
    return memh;
}

void ucp_target_release_region(void *region)
{
    unpin(region);
}

static void answer(ucp_ep_h ep, uint64_t id, ucs_status_t status, uint64_t value)
{
    ucp_pacing_note_answered(ep);
    ucp_send_done(ep, id, status, value);
}

/* Leaves the buffer's length at what it has packed. */
static size_t pack(void *source, void *to, size_t room)
{
    ucp_buffer_t *bytes = source;

    return bytes->length = ucp_buffer_pack(bytes, 0, to, room);
}

/* Always copied: a transport that borrowed the memory could outlast the region. */
static ucs_status_t step_reply(ucp_request_t *reply)
{
    ucp_ep_h ep = reply->ep;
    size_t length = ucs_min(reply->total - reply->offset,
                            ucp_path_piece(&ep->lane->paths[false], reply->total));
    uct_header_t header = UCP_HEADER(UCP_MSG_DATA, reply->peer_id);
    ucp_buffer_t bytes = {0};
    ucp_mem_h memh;
    ucs_status_t status = pin(ep, &reply->rma.access, length, UCP_MEM_MAP_PROT_REMOTE_READ, &memh);

    if (status == UCS_OK) {
        status = open_bytes(ep, memh, &reply->rma.access, length, &bytes);
        if (status == UCS_OK) {
            status = ucp_step_result(
                ucp_buffer_is_host_piece(&bytes)
                    ? ep->open->transport->send(ep->open, header, bytes.data, length)
                    : ep->open->transport->send_packed(ep->open, header, pack, &bytes, length));
        }
        unpin(memh);
    }
    if (status == UCS_ERR_NO_RESOURCE) {
        return status;
    }
    if (status != UCS_OK || bytes.length < length) {
        status = status != UCS_OK ? status : UCS_ERR_IO_ERROR;
        ep->rma.replies--;
        answer(ep, reply->peer_id, status, 0);
        return status;
    }
    reply->offset += length;
    reply->rma.access.address += length;
    ep->rma.replies -= reply->offset == reply->total;
    return reply->offset == reply->total ? UCS_OK : UCS_INPROGRESS;
}

void ucp_target_on_get(ucp_ep_h ep, const uct_message_t *message)
{
    ucp_request_t *reply;
    ucp_get_t get;

    UCP_READ_HEADER(get, message);
    if (ep->rma.replies == UCP_MOST_GET_REPLIES) {
        ucp_ep_cut_off(ep, "it has gone past the limit of %d gets whose replies it has not read",
                       UCP_MOST_GET_REPLIES);
        return;
    }
    reply = ucp_request_start_internal(ep->worker, NULL, NULL);
    if (reply == NULL) {
        answer(ep, get.id, UCS_ERR_NO_MEMORY, 0);
        return;
    }
    ucp_ep_adopt(ep, &ep->inbound, reply);
    ep->rma.replies++;
    reply->total = get.length;
    reply->peer_id = get.id;
    reply->rma.access = get.access;
    ucp_send_post(reply, UCP_QUEUE_REPLIES, step_reply);
}

void ucp_target_on_atomic(ucp_ep_h ep, const uct_message_t *message)
{
    ucp_atomic_t atomic;
    ucs_status_t status;
    uint64_t old = 0;
    ucp_mem_h memh;
    size_t width;

    UCP_READ_HEADER(atomic, message);
    width = atomic.access.width;
    if ((width != sizeof(uint32_t) && width != sizeof(uint64_t)) ||
        atomic.access.address % width != 0 || atomic.access.op >= UCP_ATOMIC_OP_LAST) {
        ucp_reject_message(ep, "a malformed atomic");
        return;
    }
    if (atomic.access.is_signal && ep->rma.result != UCS_OK) {
        return;
    }
    status = pin(ep, &atomic.access, width,
                 UCP_MEM_MAP_PROT_REMOTE_WRITE |
                     (atomic.id != UCS_NO_ID ? UCP_MEM_MAP_PROT_REMOTE_READ : 0),
                 &memh);
    if (status == UCS_OK) {
        if (memh->memory.type == UCS_MEMORY_TYPE_HOST) {
            old = ucp_atomic_apply(pointer_of(&atomic.access), &atomic);
        } else {
            status = UCS_ERR_UNSUPPORTED;
        }
        unpin(memh);
    }
    if (atomic.id != UCS_NO_ID) {
        answer(ep, atomic.id, status, old);
    } else if (status != UCS_OK) {
        ep->rma.result = status;
    }
}

void ucp_target_on_flush(ucp_ep_h ep, const uct_message_t *message)
{
    uint64_t id;

    UCP_READ_HEADER(id, message);
    answer(ep, id, ep->rma.result, 0);
    ep->rma.result = UCS_OK;
}
