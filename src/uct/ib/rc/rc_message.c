/*
 * Messages on rc and dc. Each takes one of the peer's shared receive buffers, and so a credit: no
 * sender can take them all. Credits go back with other messages, or else in an ACK.
 */
#include <uct/ib/rc/rc.h>

typedef struct {
    ib_frame_t frame;
    char header[UCT_MAX_HEADER];
} prefix_t;

UCS_INLINE bool may_send(rc_conn_t *conn)
{
    if (ucs_likely(conn->ib.state == IB_RUNNING && conn->credits > 0 &&
                   rc_flow_has_room(conn->ib.flows, 1))) {
        return true;
    }
    conn->ib.owes_writable = true;
    return false;
}

/* Writes the frame and the header, and returns their length. */
UCS_INLINE uint32_t write_prefix(rc_conn_t *conn, prefix_t *prefix, ib_frame_type_t type,
                                 uct_header_t header)
{
    ucs_assert(header.length <= UCT_MAX_HEADER && (type == IB_ACK || conn->credits > 0));
    prefix->frame = (ib_frame_t){ib_peer_id(&conn->ib), type, header.id, header.length, conn->owed};
    ucs_copy_short(prefix->header, header.data, header.length);
    conn->owed = 0;
    conn->credits -= type != IB_ACK;
    return sizeof(prefix->frame) + header.length;
}

/* An entry of no bytes would mean 2 GiB to some devices. */
UCS_INLINE void post_inline(rc_conn_t *conn, ib_frame_type_t type, uct_header_t header,
                            const void *payload, size_t length)
{
    prefix_t prefix;
    struct ibv_sge pieces[] = {{(uintptr_t)&prefix, write_prefix(conn, &prefix, type, header), 0},
                               {(uintptr_t)payload, (uint32_t)length, 0}};
    struct ibv_send_wr request = {.sg_list = pieces,
                                  .num_sge = 1 + (length > 0),
                                  .opcode = IBV_WR_SEND,
                                  .send_flags = IBV_SEND_INLINE};

    ib_queue_post(conn->ib.flows->queue, &request,
                  (ib_posted_t){.length = pieces[0].length + pieces[1].length});
}

/* Takes a buffer and writes its prefix. NULL if the message must wait. */
static ib_buffer_t *begin_segment(rc_conn_t *conn, ib_frame_type_t type, uct_header_t header)
{
    ib_buffer_t *buffer = ib_buffer_take(&conn->ib.flows->rail->segment_pool);

    if (ucs_unlikely(buffer == NULL)) {
        conn->ib.owes_writable = true;
        ib_flow_wait(conn->ib.flows);
        return NULL;
    }
    buffer->length = write_prefix(conn, (prefix_t *)(void *)buffer->bytes, type, header);
    return buffer;
}

/* Only a completion frees the buffer, so the request is signalled unless it is inline. */
static ucs_status_t post_segment(rc_conn_t *conn, ib_buffer_t *buffer, size_t payload_length)
{
    ib_queue_t *queue = conn->ib.flows->queue;
    struct ibv_sge piece = {(uintptr_t)buffer->bytes, buffer->length + payload_length, buffer->key};
    bool is_inline = piece.length <= queue->max_inline;
    struct ibv_send_wr request = {.sg_list = &piece,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_SEND,
                                  .send_flags = is_inline ? IBV_SEND_INLINE : IBV_SEND_SIGNALED};

    ib_queue_post(queue, &request, (ib_posted_t){is_inline ? NULL : buffer, NULL, piece.length});
    if (is_inline) {
        ib_buffer_drop(buffer);
    }
    return UCS_OK;
}

UCS_INLINE ucs_status_t send_frame(rc_conn_t *conn, ib_frame_type_t type, uct_header_t header,
                                   const void *payload, size_t length)
{
    ib_buffer_t *buffer;

    if (sizeof(ib_frame_t) + header.length + length <= conn->ib.flows->queue->max_inline) {
        post_inline(conn, type, header, payload, length);
        return UCS_OK;
    }
    buffer = begin_segment(conn, type, header);
    if (buffer == NULL) {
        return UCS_ERR_NO_RESOURCE;
    }
    ucs_copy(buffer->bytes + buffer->length, payload, length);
    return post_segment(conn, buffer, length);
}

ucs_status_t rc_send(uct_conn_t *base, uct_header_t header, const void *payload, size_t length)
{
    rc_conn_t *conn = rc_conn_of(ib_conn_of(base));

    return may_send(conn) ? send_frame(conn, IB_MESSAGE, header, payload, length)
                          : UCS_ERR_NO_RESOURCE;
}

ucs_status_t rc_send_packed(uct_conn_t *base, uct_header_t header, uct_pack_t pack, void *source,
                            size_t room)
{
    rc_conn_t *conn = rc_conn_of(ib_conn_of(base));
    ib_buffer_t *buffer = may_send(conn) ? begin_segment(conn, IB_MESSAGE, header) : NULL;

    return buffer != NULL
               ? post_segment(conn, buffer, pack(source, buffer->bytes + buffer->length, room))
               : UCS_ERR_NO_RESOURCE;
}

bool rc_send_own(rc_conn_t *conn, ib_frame_type_t type, unsigned id, uct_bytes_t payload)
{
    return may_send(conn) &&
           send_frame(conn, type, (uct_header_t){.id = id}, payload.data, payload.length) == UCS_OK;
}

void rc_return_credits(rc_conn_t *conn)
{
    if (rc_owes_ack(conn) && conn->ib.state == IB_RUNNING && rc_flow_has_room(conn->ib.flows, 1)) {
        send_frame(conn, IB_ACK, (uct_header_t){0}, NULL, 0);
    }
}

static UCS_NOINLINE void on_own_frame(rc_conn_t *conn, const ib_frame_t *frame, size_t length)
{
    conn->owed += frame->type != IB_ACK;
    if (frame->type == IB_END) {
        ib_conn_on_end(&conn->ib);
    } else if (frame->type == IB_RAILS) {
        rc_rails_on_step(conn, frame->id, frame + 1, length - sizeof(*frame));
    } else if (frame->type == IB_CREDITS_BACK && !rc_end_loan(conn, frame->id)) {
        ib_conn_fail(&conn->ib, UCS_ERR_IO_ERROR, "it sent a malformed frame");
    }
}

void rc_on_frame(ib_conn_t *ib, const ib_frame_t *frame, size_t length)
{
    rc_conn_t *conn = rc_conn_of(ib);

    if (conn->credits == 0 && frame->credits > 0) {
        ib_conn_schedule(ib);
    }
    conn->credits += frame->credits;
    if (ucs_likely(frame->type == IB_MESSAGE)) {
        conn->owed++;
        if (conn->window < RC_CREDITS) {
            rc_lend_credit(conn);
        }
        ib_conn_deliver(ib, frame, (const char *)(frame + 1), length - sizeof(*frame));
    } else {
        on_own_frame(conn, frame, length);
    }
    rc_return_credits(conn);
}
