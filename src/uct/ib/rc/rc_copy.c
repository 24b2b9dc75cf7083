/*
 * One-sided copies and atomics on rc and dc. Short ones go through a buffer of ours. Long ones are
 * cut into chunks, and each goes to the flow that has least to do, so a slow rail gets fewer.
 */
#include <uct/ib/rc/rc.h>

#define SHORTEST_STRIPE (64 * UCS_KIB)
#define LONGEST_CHUNK UCS_MIB
#define BYTES_PER_FLOW (2 * UCS_MIB) /* more would only keep messages waiting behind it */

enum { SLOTS_FOR_MESSAGES = RC_DEPTH / 4 };

typedef enum { POSTED, MUST_WAIT, REFUSED } outcome_t;

static bool works(const ib_flow_t *flow)
{
    return flow->is_proven && !flow->has_failed;
}

uct_registration_t *rc_register_buffer(uct_conn_t *base, uct_grant_t *grant, void *address,
                                       size_t length, unsigned rights,
                                       uct_remote_keys_t *remote_keys)
{
    const unsigned access =
        (rights & UCT_MAY_READ ? IBV_ACCESS_REMOTE_READ : 0) |
        (rights & UCT_MAY_WRITE ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE : 0);
    bool is_on_gpu = rights & UCT_IS_ON_GPU;
    ib_conn_t *conn = ib_conn_of(base);
    uct_registration_t *registration = ib_registration_create(grant);

    for (unsigned i = 0;
         registration != NULL && i < (length >= 2 * SHORTEST_STRIPE ? IB_MAX_FLOWS : 1); i++) {
        const ib_flow_t *flow = &conn->flows[i];
        ib_port_t *port = works(flow) ? flow->rail->port : NULL;

        if (port != NULL &&
            (access != 0 ? ib_registration_expose(registration, port, address, length, access,
                                                  is_on_gpu, &remote_keys->keys[port->index])
                         : ib_registration_add(registration, port, address, length, 0, is_on_gpu) !=
                               NULL)) {
            remote_keys->devices |= 1U << port->index;
        }
    }
    return registration;
}

bool rc_keeps_registered(uct_conn_t *base, const void *address, size_t length)
{
    return ucs_rcache_would_keep(&ib_conn_of(base)->flows->rail->port->cache, address, length);
}

static void finish_part(rc_conn_t *conn, uct_copy_t *copy, ucs_status_t status)
{
    ucs_assert(copy->unfinished > 0 && conn->copy_count > 0);
    if (status != UCS_OK) {
        copy->status = status;
    }
    if (--copy->unfinished > 0) {
        return;
    }
    if (conn->ib.is_halted || conn->ib.state != IB_RUNNING) {
        copy->status = UCS_ERR_CONNECTION_RESET;
    }
    if (copy->registration != NULL) {
        ib_registration_release(copy->registration, true);
    }
    conn->copy_count--;
    copy->done(copy, copy->status);
}

void rc_copy_on_request(rc_conn_t *conn, const ib_posted_t *posted, bool has_succeeded)
{
    if (has_succeeded && posted->buffer != NULL && !posted->copy->is_put) {
        ucs_copy(posted->copy->local, posted->buffer->bytes, posted->length);
    }
    finish_part(conn, posted->copy, has_succeeded ? UCS_OK : UCS_ERR_UNSUPPORTED);
}

static bool is_usable(const ib_flow_t *flow, const uct_copy_t *copy)
{
    return works(flow) && (copy->remote_keys.devices >> flow->peer.device & 1);
}

static bool is_short(const uct_copy_t *copy)
{
    return copy->length <= IB_SEGMENT_PAYLOAD && !copy->is_on_gpu;
}

static size_t bytes_on(const ib_flow_t *flow)
{
    return flow->queue != NULL ? flow->queue->bytes : 0;
}

static bool has_room(ib_flow_t *flow)
{
    return bytes_on(flow) < BYTES_PER_FLOW && rc_flow_has_room(flow, IB_REQUESTS_AT_ONCE) &&
           ib_queue_has_slots(flow->queue, SLOTS_FOR_MESSAGES);
}

static struct ibv_send_wr request_for(const ib_flow_t *flow, const uct_copy_t *copy,
                                      struct ibv_sge *piece)
{
    const uint64_t *operands = copy->local;
    uint32_t key = copy->remote_keys.keys[flow->peer.device];
    struct ibv_send_wr request = {.sg_list = piece,
                                  .num_sge = 1,
                                  .opcode = copy->is_put ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
                                  .send_flags = IBV_SEND_SIGNALED,
                                  .wr.rdma = {copy->remote + copy->started, key}};

    if (copy->atomic != UCT_NOT_ATOMIC) {
        request.opcode = copy->atomic == UCT_ATOMIC_ADD ? IBV_WR_ATOMIC_FETCH_AND_ADD
                                                        : IBV_WR_ATOMIC_CMP_AND_SWP;
        request.wr.atomic.compare_add = operands[0];
        request.wr.atomic.swap = operands[1];
        request.wr.atomic.rkey = key;
    }
    return request;
}

static void post_last(ib_flow_t *flow, struct ibv_send_wr *request, ib_posted_t posted)
{
    posted.copy->started += posted.length;
    posted.copy->unfinished++;
    ib_queue_post(flow->queue, request, posted);
    ib_rail_wake(flow->rail);
}

static ib_buffer_t *take_buffer(ib_flow_t *flow)
{
    ib_buffer_t *buffer = ib_buffer_take(&flow->rail->segment_pool);

    if (buffer == NULL) {
        ib_flow_wait(flow);
    }
    return buffer;
}

static outcome_t post_short(ib_flow_t *flow, uct_copy_t *copy)
{
    struct ibv_sge piece = {(uintptr_t)copy->local, (uint32_t)copy->length, 0};
    struct ibv_send_wr request = request_for(flow, copy, &piece);
    ib_buffer_t *buffer = NULL;

    if (copy->is_put && copy->length <= flow->queue->max_inline) {
        request.send_flags |= IBV_SEND_INLINE;
    } else if ((buffer = take_buffer(flow)) != NULL) {
        piece = (struct ibv_sge){(uintptr_t)buffer->bytes, piece.length, buffer->key};
        ucs_copy(buffer->bytes, copy->local, copy->is_put ? copy->length : 0);
    } else {
        return MUST_WAIT;
    }
    post_last(flow, &request, (ib_posted_t){buffer, copy, piece.length});
    return POSTED;
}

/*
 * A write's acknowledgement does not say that it has reached memory. What follows on the same
 * device pushes it there, so on any other flow than the messages' a read of its last byte follows.
 */
static outcome_t post_chunk(ib_flow_t *flow, uct_copy_t *copy, size_t length)
{
    ib_port_t *port = flow->rail->port;
    struct ibv_mr *region =
        ib_registration_add(copy->registration, port, copy->local, copy->length,
                            copy->is_put ? 0 : IBV_ACCESS_LOCAL_WRITE, copy->is_on_gpu);
    struct ibv_sge piece = {(uintptr_t)copy->local + copy->started,
                            (uint32_t)ucs_min(length, port->attr.max_msg_sz), 0};
    struct ibv_send_wr request = request_for(flow, copy, &piece);
    ib_posted_t posted = {NULL, copy, piece.length};

    if (region == NULL) {
        return REFUSED;
    }
    piece.lkey = region->lkey;
    if (copy->is_put && flow != flow->conn->flows) {
        if ((posted.buffer = take_buffer(flow)) == NULL) {
            return MUST_WAIT;
        }
        ib_queue_post(flow->queue, &request, (ib_posted_t){0});
        request.opcode = IBV_WR_RDMA_READ;
        request.wr.rdma.remote_addr += piece.length - 1;
        piece = (struct ibv_sge){(uintptr_t)posted.buffer->bytes, 1, posted.buffer->key};
    }
    post_last(flow, &request, posted);
    return POSTED;
}

/* A region may lack the right to read, which a put on several flows needs. */
static outcome_t post_some(rc_conn_t *conn, uct_copy_t *copy)
{
    bool may_stripe = copy->length >= 2 * SHORTEST_STRIPE && !(copy->is_put && copy->is_to_region);
    ib_flow_t *idlest = NULL;
    size_t count = 0;

    if (may_stripe) {
        rc_rails_want(conn);
    }
    for (unsigned i = 0; i < (may_stripe ? IB_MAX_FLOWS : 1); i++) {
        ib_flow_t *flow = &conn->ib.flows[i];

        if (is_usable(flow, copy)) {
            count++;
            idlest = idlest == NULL || bytes_on(flow) + SHORTEST_STRIPE / 2 < bytes_on(idlest)
                         ? flow
                         : idlest;
        }
    }
    if (idlest == NULL || (copy->atomic != UCT_NOT_ATOMIC &&
                           idlest->rail->port->limits.atomic_cap == IBV_ATOMIC_NONE)) {
        return REFUSED;
    }
    if (!has_room(idlest)) {
        return MUST_WAIT;
    }
    if (is_short(copy)) {
        return post_short(idlest, copy);
    }
    if (copy->registration == NULL && (copy->registration = ib_registration_create(NULL)) == NULL) {
        return REFUSED;
    }
    return post_chunk(idlest, copy,
                      ucs_min(ucs_clamp(ucs_align_up(copy->length / count + 1, UCS_CACHE_LINE),
                                        SHORTEST_STRIPE, LONGEST_CHUNK),
                              copy->length - copy->started));
}

void rc_copies_advance(rc_conn_t *conn, bool may_finish)
{
    while (!ucs_list_is_empty(&conn->copies)) {
        uct_copy_t *copy = ucs_container_of(conn->copies.next, uct_copy_t, link);
        bool is_over = conn->ib.is_halted || conn->ib.state == IB_FAILED;

        if (!is_over && copy->status == UCS_OK && copy->started < copy->length) {
            outcome_t outcome = conn->ib.state == IB_RUNNING ? post_some(conn, copy) : MUST_WAIT;

            if (outcome == MUST_WAIT) {
                return;
            }
            copy->status = outcome == POSTED ? UCS_OK : UCS_ERR_UNSUPPORTED;
        } else if (may_finish || copy->unfinished > 1) {
            ucs_list_remove(&copy->link);
            finish_part(conn, copy, UCS_OK);
        } else {
            ib_conn_schedule(&conn->ib);
            return;
        }
    }
}

void rc_copy(uct_conn_t *base, uct_copy_t *copy)
{
    rc_conn_t *conn = rc_conn_of(ib_conn_of(base));

    copy->status = UCS_OK;
    copy->started = 0;
    copy->unfinished = 1; /* for the bytes that no request covers yet */
    copy->registration =
        copy->grant != NULL && !is_short(copy) ? ib_registration_create(copy->grant) : NULL;
    conn->copy_count++;
    ucs_list_append(&conn->copies, &copy->link);
    rc_copies_advance(conn, false);
}
