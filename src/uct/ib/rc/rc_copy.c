/*
 * One-sided copies and atomics on rc and dc. Short ones go through a buffer of ours. Long ones are
 * cut into chunks, and each goes to the lane that has least to do, so a slow rail gets fewer.
 */
#include <uct/ib/rc/rc.h>

#include <stdlib.h>

#define SHORTEST_STRIPE (64 * UCS_KIB)
#define LONGEST_CHUNK UCS_MIB
#define BYTES_PER_LANE (2 * UCS_MIB) /* more would only keep messages waiting behind it */

enum { SLOTS_FOR_MESSAGES = RC_DEPTH / 4 };

typedef enum { POSTED, MUST_WAIT, REFUSED } outcome_t;

uct_registration_t *rc_lend(uct_conn_t *base, void *address, size_t length, unsigned rights,
                            uct_remote_keys_t *remote_keys)
{
    const unsigned access =
        IBV_ACCESS_REMOTE_READ |
        (rights & UCT_MAY_WRITE ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE : 0);
    ib_conn_t *conn = ib_conn_of(base);
    ib_loan_t *loan = calloc(1, sizeof(*loan));

    for (unsigned i = 0; loan != NULL && i < (length >= 2 * SHORTEST_STRIPE ? IB_MAX_LANES : 1);
         i++) {
        ib_rail_t *rail = conn->lanes[i].rail;
        struct ibv_mr *region = rail != NULL ? ib_loan_add(loan, rail->port, address, length,
                                                           access, rights & UCT_IS_ON_GPU)
                                             : NULL;

        if (region != NULL) {
            remote_keys->devices |= 1U << rail->port->index;
            remote_keys->keys[rail->port->index] = region->rkey;
        }
    }
    return loan;
}

static void finish_part(rc_conn_t *conn, uct_copy_t *copy, ucs_status_t status)
{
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
        ib_loan_end(copy->registration, true);
    }
    conn->copy_count--;
    copy->done(copy, copy->status);
}

void rc_copy_on_request(rc_conn_t *conn, const ib_load_t *load, bool has_succeeded)
{
    if (has_succeeded && load->buffer != NULL && !load->copy->is_put) {
        ucs_copy(load->copy->local, load->buffer->bytes, load->length);
    }
    finish_part(conn, load->copy, has_succeeded ? UCS_OK : UCS_ERR_UNSUPPORTED);
}

static bool is_usable(const ib_lane_t *lane, const uct_copy_t *copy)
{
    return lane->rail != NULL && !lane->has_failed &&
           (copy->remote_keys.devices >> lane->peer.device & 1);
}

static size_t bytes_on(const ib_lane_t *lane)
{
    return lane->queue != NULL ? lane->queue->bytes : 0;
}

static bool has_room(ib_lane_t *lane)
{
    return bytes_on(lane) < BYTES_PER_LANE && rc_lane_has_room(lane, IB_REQUESTS_AT_ONCE) &&
           ib_queue_has_slots(lane->queue, SLOTS_FOR_MESSAGES);
}

static struct ibv_send_wr request_for(const ib_lane_t *lane, const uct_copy_t *copy,
                                      struct ibv_sge *piece)
{
    const uint64_t *operands = copy->local;
    uint32_t key = copy->remote_keys.keys[lane->peer.device];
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

static void post_last(ib_lane_t *lane, struct ibv_send_wr *request, ib_load_t load)
{
    load.copy->started += load.length;
    load.copy->unfinished++;
    ib_queue_post(lane->queue, request, load);
    ib_rail_wake(lane->rail);
}

static ib_buffer_t *take_buffer(ib_lane_t *lane)
{
    ib_buffer_t *buffer = ib_buffer_take(&lane->rail->segment_pool);

    if (buffer == NULL) {
        ib_lane_wait(lane);
    }
    return buffer;
}

static outcome_t post_short(ib_lane_t *lane, uct_copy_t *copy)
{
    struct ibv_sge piece = {(uintptr_t)copy->local, (uint32_t)copy->length, 0};
    struct ibv_send_wr request = request_for(lane, copy, &piece);
    ib_buffer_t *buffer = NULL;

    if (copy->is_put && copy->length <= lane->queue->max_inline) {
        request.send_flags |= IBV_SEND_INLINE;
    } else if ((buffer = take_buffer(lane)) != NULL) {
        piece = (struct ibv_sge){(uintptr_t)buffer->bytes, piece.length, buffer->key};
        ucs_copy(buffer->bytes, copy->local, copy->is_put ? copy->length : 0);
    } else {
        return MUST_WAIT;
    }
    post_last(lane, &request, (ib_load_t){buffer, copy, piece.length});
    return POSTED;
}

/*
 * A write's acknowledgement does not say that it has reached memory. What follows on the same
 * device pushes it there, so on any other lane than the messages' a read of its last byte follows.
 */
static outcome_t post_chunk(ib_lane_t *lane, uct_copy_t *copy, size_t length)
{
    ib_port_t *port = lane->rail->port;
    struct ibv_mr *region = ib_loan_add(copy->registration, port, copy->local, copy->length,
                                        copy->is_put ? 0 : IBV_ACCESS_LOCAL_WRITE, copy->is_on_gpu);
    struct ibv_sge piece = {(uintptr_t)copy->local + copy->started,
                            (uint32_t)ucs_min(length, port->attr.max_msg_sz), 0};
    struct ibv_send_wr request = request_for(lane, copy, &piece);
    ib_load_t load = {NULL, copy, piece.length};

    if (region == NULL) {
        return REFUSED;
    }
    piece.lkey = region->lkey;
    if (copy->is_put && lane != lane->conn->lanes) {
        if ((load.buffer = take_buffer(lane)) == NULL) {
            return MUST_WAIT;
        }
        ib_queue_post(lane->queue, &request, (ib_load_t){0});
        request.opcode = IBV_WR_RDMA_READ;
        request.wr.rdma.remote_addr += piece.length - 1;
        piece = (struct ibv_sge){(uintptr_t)load.buffer->bytes, 1, load.buffer->key};
    }
    post_last(lane, &request, load);
    return POSTED;
}

/* A region may lack the right to read, which a put on several lanes needs. */
static outcome_t post_some(rc_conn_t *conn, uct_copy_t *copy)
{
    bool may_stripe = copy->length >= 2 * SHORTEST_STRIPE && !(copy->is_put && copy->is_to_region);
    ib_lane_t *idlest = NULL;
    size_t count = 0;

    for (unsigned i = 0; i < (may_stripe ? IB_MAX_LANES : 1); i++) {
        ib_lane_t *lane = &conn->ib.lanes[i];

        if (is_usable(lane, copy)) {
            count++;
            idlest = idlest == NULL || bytes_on(lane) + SHORTEST_STRIPE / 2 < bytes_on(idlest)
                         ? lane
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
    if (copy->length <= IB_SEGMENT_PAYLOAD && !copy->is_on_gpu) {
        return post_short(idlest, copy);
    }
    if (copy->registration == NULL && (copy->registration = calloc(1, sizeof(ib_loan_t))) == NULL) {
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
    copy->registration = NULL;
    conn->copy_count++;
    ucs_list_append(&conn->copies, &copy->link);
    rc_copies_advance(conn, false);
}
