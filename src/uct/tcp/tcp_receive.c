/*
 * Receiving. One read brings many short frames into the interface's inbox. The rest of a long
 * payload is read straight into the place that the owner names.
 */
#include <uct/tcp/tcp.h>

#include <string.h>

/* For a payload this long, a second system call costs less than a copy from the inbox. */
#define LONG_PAYLOAD (32 * UCS_KIB)
#define SHORT_READ ((size_t)512)
#define CONTENDED_READ (16 * UCS_KIB) /* hundreds of short messages, while other peers wait */

#define MALFORMED "the peer sent a malformed frame"

enum { READS_PER_CALL = 4 };

static void fail_on_error(tcp_conn_t *conn, int error)
{
    error = tcp_rails_have_timed_out(conn->rails) ? ETIMEDOUT : error;
    if (error == 0 || error == EPIPE || error == ECONNRESET) {
        /* The kernel closes a dead process's socket just as a living process does. */
        tcp_conn_shut(conn);
        tcp_conn_fail(conn, UCS_ERR_CONNECTION_RESET,
                      "the other end closed it without a farewell; see that process's log");
    } else if (error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH) {
        conn->base.is_cut = tcp_unacknowledged(conn) > 0;
        tcp_conn_fail(conn, UCS_ERR_ENDPOINT_TIMEOUT,
                      "its host stopped answering; check that host and the network");
    } else if (error == EPROTO) {
        tcp_conn_fail(conn, UCS_ERR_IO_ERROR, MALFORMED);
    } else if (error == EBADMSG) {
        tcp_conn_fail(conn, UCS_ERR_IO_ERROR, "its encrypted bytes were changed on their way");
    } else {
        ucs_reason_t reason;

        errno = error;
        tcp_conn_fail(conn, ucs_fail_errno(&reason, "using its socket"), reason.text);
    }
}

/* Counts `length` bytes against the unfinished payload; returns how many belonged to it. */
static size_t consume_payload(tcp_conn_t *conn, size_t length)
{
    size_t consumed = ucs_min(length, conn->payload_left);

    conn->payload_left -= consumed;
    if (conn->destination != NULL) {
        conn->destination += consumed;
    }
    if (consumed > 0 && conn->payload_left == 0) {
        conn->destination = NULL;
        conn->base.iface->params.upcalls->on_received(&conn->base);
    }
    return consumed;
}

static bool take_note(tcp_conn_t *conn, tcp_frame_t frame, const char *header)
{
    tcp_note_t note;

    if (frame.header_length != sizeof(note)) {
        return false;
    }
    memcpy(&note, header, sizeof(note));
    return tcp_invitation_take_note(conn, &note);
}

/* `beyond` has been read with the prefix, but its turn comes only after the first hop. */
static bool begin_striped(tcp_conn_t *conn, tcp_frame_t frame, const char *header,
                          uct_bytes_t beyond)
{
    size_t length = frame.length ^ TCP_FRAME_IS_STRIPED;
    uct_message_t message = {{header, frame.header_length, frame.id}, beyond.data, 0, length};

    if (length == 0 || length > UCT_MAX_PAYLOAD || conn->rails == NULL || conn->rails->count == 1) {
        return false;
    }
    tcp_stripes_begin_reading(conn->rails, length, beyond);
    conn->destination = conn->base.iface->params.upcalls->on_message(&conn->base, &message);
    conn->payload_left = length;
    conn->expects_long = true;
    conn->prefix_length = 0;
    return true;
}

/* Delivers each frame, and keeps an unfinished prefix for the next read. False if malformed. */
static bool parse(tcp_conn_t *conn, const char *at, size_t left)
{
    const uct_upcalls_t *upcalls = conn->base.iface->params.upcalls;
    tcp_frame_t frame;

    while (left >= sizeof(frame)) {
        uct_message_t message;
        size_t prefix;
        void *destination;

        memcpy(&frame, at, sizeof(frame));
        prefix = sizeof(frame) + frame.header_length + frame.padding;
        if (frame.header_length > UCT_MAX_HEADER || prefix > TCP_MAX_PREFIX) {
            return false;
        }
        if (left < prefix) {
            break;
        }
        if (ucs_unlikely(frame.length > UCT_MAX_PAYLOAD)) {
            if (frame.length != TCP_FRAME_IS_NOTE) {
                return begin_striped(conn, frame, at + sizeof(frame),
                                     (uct_bytes_t){at + prefix, left - prefix});
            }
            if (!take_note(conn, frame, at + sizeof(frame))) {
                return false;
            }
            at += prefix;
            left -= prefix;
            continue;
        }
        message = (uct_message_t){{at + sizeof(frame), frame.header_length, frame.id},
                                  at + prefix,
                                  ucs_min(frame.length, left - prefix),
                                  frame.length};
        destination = upcalls->on_message(&conn->base, &message);
        conn->payload_left = frame.length - message.at_hand;
        conn->destination = conn->payload_left > 0 ? destination : NULL;
        conn->expects_long = frame.length >= LONG_PAYLOAD;
        at += prefix + message.at_hand;
        left -= prefix + message.at_hand;
    }
    ucs_assert(left < TCP_MAX_PREFIX);
    conn->prefix_length = (uint8_t)left;
    memmove(conn->prefix, at, left);
    return true;
}

static bool hold_destination(tcp_conn_t *conn)
{
    if (conn->destination != NULL) {
        conn->destination =
            conn->base.iface->params.upcalls->hold_place(&conn->base, conn->destination);
    }
    return conn->destination != NULL;
}

static ssize_t read_from_rails(tcp_conn_t *conn, struct iovec parts[2])
{
    ssize_t got;

    parts[0].iov_len = conn->destination != NULL ? parts[0].iov_len : 0;
    got = tcp_stripes_read(conn->rails, parts);
    if (conn->destination != NULL) {
        conn->base.iface->params.upcalls->release_place(&conn->base);
    }
    return got;
}

static bool has_more(const tcp_conn_t *conn)
{
    return conn->rails != NULL ? tcp_stripes_have_more(conn->rails)
                               : conn->tls != NULL && tcp_tls_has_more(conn->tls);
}

/* Reads the payload into its place, if it has one, and what follows into the inbox. */
static ssize_t read_some(tcp_conn_t *conn, char *inbox, size_t room)
{
    struct iovec parts[] = {{conn->destination, conn->payload_left}, {inbox, room}};
    char *window = tcp_iface_of(conn->base.iface)->window;
    ssize_t got;

    /* Between striped frames, a connection in the clear reads as if it had no rails. */
    if (ucs_unlikely(conn->rails != NULL) &&
        (conn->rails->in.payload_left > 0 || conn->tls != NULL || has_more(conn))) {
        return read_from_rails(conn, parts);
    }
    if (conn->destination == NULL) {
        return conn->tls == NULL ? recv(conn->watch.fd, inbox, room, 0)
                                 : tcp_tls_read(conn->tls, &parts[1], 1, window);
    }
    got = conn->tls == NULL
              ? recvmsg(conn->watch.fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0)
              : tcp_tls_read(conn->tls, parts, 2, window);
    conn->base.iface->params.upcalls->release_place(&conn->base);
    return got;
}

unsigned tcp_receive(tcp_conn_t *conn)
{
    tcp_iface_t *iface = tcp_iface_of(conn->base.iface);
    char *inbox = iface->inbox + TCP_MAX_PREFIX;
    size_t turn =
        iface->is_contended ? ucs_min(iface->inbox_size, CONTENDED_READ) : iface->inbox_size;
    unsigned reads = 0;
    bool filled = true;

    /* One read of short messages is a fair turn for a peer. Only long payloads get more. */
    while (reads == 0 || (filled && conn->expects_long && reads < READS_PER_CALL) ||
           has_more(conn)) {
        size_t in_place = hold_destination(conn) ? conn->payload_left : 0;
        bool discarding = conn->payload_left > in_place;
        size_t room = conn->expects_long && !discarding ? SHORT_READ : turn;
        ssize_t got = read_some(conn, inbox, room);
        size_t consumed;
        char *start;

        if (got < 0 && (errno == EAGAIN || errno == EINTR)) {
            break;
        }
        if (got <= 0) {
            fail_on_error(conn, conn->write_error != 0 ? conn->write_error : (got < 0 ? errno : 0));
            return reads + 1;
        }
        reads++;
        conn->base.received += (size_t)got;
        iface->hot = conn;
        tcp_iface_warm(iface);
        filled = (size_t)got == in_place + room;
        consumed = consume_payload(conn, (size_t)got);
        start = inbox + (discarding ? consumed : 0) - conn->prefix_length;
        ucs_copy(start, conn->prefix, conn->prefix_length);
        if (!parse(conn, start, conn->prefix_length + (size_t)got - consumed)) {
            tcp_conn_fail(conn, UCS_ERR_IO_ERROR, MALFORMED);
            return reads;
        }
    }
    if (ucs_unlikely(conn->rails != NULL)) {
        tcp_rails_watch(conn->rails, conn->stalled);
    }
    return reads;
}
