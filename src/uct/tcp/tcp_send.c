/*
 * Sending. A message is written at once, unless it is part of a burst. A burst is gathered, to save
 * system calls, and written by the next progress call, when the buffer fills, or else by the
 * backstop thread. `posted` and `released` count the bytes taken and the bytes written.
 */
#include <uct/tcp/tcp.h>

#include <stdlib.h>
#include <string.h>
#include <ucs/sys/sys.h>

/* Another burst is likely this soon after one. The time spans a tick of the coarsest clock. */
#define BURST_GAP_SECONDS 0.011

enum {
    LONG_BURST = 8, /* so many sends in a row are a burst */
    /* A program that let a burst wait may do so again, so this many sends are written at once. */
    UNGATHERED_AFTER_WAIT = 512
};

static size_t staged_end(const tcp_conn_t *conn)
{
    return atomic_load_explicit(&conn->staged_to, memory_order_relaxed);
}

static void detach_from_backstop(tcp_conn_t *conn)
{
    if (conn->backstop.is_attached) {
        size_t written = tcp_backstop_detach(conn);

        conn->staged_from += written;
        conn->base.released += written;
        if (conn->backstop.error != 0) {
            tcp_conn_break(conn, conn->backstop.error);
        }
        if (conn->backstop.has_fired) {
            conn->backstop.has_fired = false;
            conn->ungathered = UNGATHERED_AFTER_WAIT;
        }
    }
}

static size_t staging_size(const tcp_iface_t *iface)
{
    return TCP_MAX_PREFIX + iface->base.costs.max_send;
}

static void set_stalled(tcp_conn_t *conn, bool stalled)
{
    tcp_iface_t *iface = tcp_iface_of(conn->base.iface);

    if (conn->stalled != stalled) {
        conn->stalled = stalled;
        iface->stalled_count += stalled ? 1 : -1;
        if (conn->running && conn->rails != NULL) {
            tcp_rails_watch(conn->rails, stalled);
        } else if (conn->running) {
            ucs_watch_set(iface->base.params.events, &conn->watch,
                          stalled ? EPOLLIN | EPOLLOUT : EPOLLIN);
        }
    }
}

/* An idle connection holds no buffer. */
void tcp_release_staging(tcp_conn_t *conn)
{
    tcp_iface_t *iface = tcp_iface_of(conn->base.iface);

    detach_from_backstop(conn);
    if (iface->spare_staging == NULL && staged_end(conn) <= staging_size(iface)) {
        iface->spare_staging = conn->staging;
    } else {
        free(conn->staging);
    }
    conn->staging = NULL;
    conn->staged_from = conn->borrowed_length = 0;
    atomic_store_explicit(&conn->staged_to, 0, memory_order_relaxed);
    set_stalled(conn, false);
}

static void mark_dirty(tcp_conn_t *conn)
{
    ucs_list_append_once(&tcp_iface_of(conn->base.iface)->dirty, &conn->link);
    conn->base.iface->active = true;
}

static ssize_t write_parts(tcp_conn_t *conn, struct iovec parts[2])
{
    tcp_rails_t *rails = conn->rails;
    ssize_t written;
    int error;

    if (ucs_likely(rails == NULL) || rails->out.left + rails->out.hop_left == 0) {
        return tcp_write(conn, parts, conn->borrowed_length == 0 ? 1 : 2);
    }
    written = tcp_stripes_write(rails, parts);
    error = errno;
    if (conn->stalled && rails->out.left + rails->out.hop_left > 0) {
        tcp_rails_watch(rails, true); /* it may be stalled on another rail now */
    }
    errno = error;
    return written;
}

static void write_staged(tcp_conn_t *conn)
{
    size_t staged = staged_end(conn) - conn->staged_from;
    struct iovec parts[] = {{conn->staging + conn->staged_from, staged},
                            {(void *)conn->borrowed, conn->borrowed_length}};
    ssize_t written = write_parts(conn, parts);

    ucs_assert(!conn->backstop.is_attached);
    tcp_iface_warm(tcp_iface_of(conn->base.iface));
    if (written < 0 && !tcp_write_may_work_later(errno)) {
        tcp_conn_break(conn, errno);
        tcp_release_staging(conn);
        return;
    }
    if (ucs_unlikely(!ucs_list_is_linked(&conn->watched_link))) {
        tcp_keepalive_watch(conn);
    }
    if (written > 0) {
        size_t of_staged = ucs_min((size_t)written, staged);

        conn->base.released += (size_t)written;
        conn->staged_from += of_staged;
        if ((size_t)written > of_staged) {
            conn->borrowed += (size_t)written - of_staged;
            conn->borrowed_length -= (size_t)written - of_staged;
        }
    }
    ucs_assert(conn->base.released <= conn->base.posted);
    if (conn->base.released == conn->base.posted) {
        tcp_release_staging(conn);
    } else {
        set_stalled(conn, true);
    }
}

static void write_out(tcp_conn_t *conn)
{
    detach_from_backstop(conn);
    write_staged(conn);
}

/* Returns where the frame's payload goes, or NULL if the frame cannot be taken now. */
static char *reserve(tcp_conn_t *conn, uct_header_t header, size_t length)
{
    tcp_iface_t *iface = tcp_iface_of(conn->base.iface);
    size_t prefix = sizeof(tcp_frame_t) + header.length;

    if (!conn->stalled && staged_end(conn) + prefix + length > staging_size(iface)) {
        write_out(conn);
    }
    if (conn->stalled || conn->write_error != 0 || !conn->running || conn->shut) {
        return NULL;
    }
    if (conn->staging == NULL) {
        conn->staging =
            iface->spare_staging != NULL ? iface->spare_staging : malloc(staging_size(iface));
        iface->spare_staging = NULL;
        if (conn->staging == NULL) {
            tcp_conn_break(conn, ENOMEM);
            return NULL;
        }
    }
    return conn->staging + staged_end(conn) + prefix;
}

static bool should_gather(tcp_conn_t *conn, uint64_t epoch)
{
    bool is_first = conn->sent_in != epoch;
    /* A send that follows a burst, or is the second of its run, may begin another. */
    bool may_begin_burst = is_first ? conn->sent_in_a_row >= LONG_BURST : conn->sent_in_a_row == 1;

    conn->sent_in = epoch;
    conn->sent_in_a_row = is_first ? 1 : conn->sent_in_a_row + 1;
    if (conn->sent_in_a_row == LONG_BURST) {
        conn->burst_at = ucs_coarse_now();
    }
    if (conn->ungathered > 0) {
        conn->ungathered--;
        return false;
    }
    return conn->backstop.is_attached || conn->sent_in_a_row > LONG_BURST ||
           (may_begin_burst && ucs_coarse_now() - conn->burst_at < BURST_GAP_SECONDS);
}

static bool will_leave_soon(tcp_conn_t *conn)
{
    return conn->backstop.is_attached ? !conn->backstop.has_fired : tcp_backstop_attach(conn);
}

/* `flags` are those of the frame's length. */
static ucs_status_t commit(tcp_conn_t *conn, uct_header_t header, size_t copied, size_t borrowed,
                           uint32_t flags)
{
    tcp_iface_t *iface = tcp_iface_of(conn->base.iface);
    size_t prefix = sizeof(tcp_frame_t) + header.length;
    tcp_frame_t frame = {(uint32_t)(copied + borrowed) | flags, (uint8_t)header.id,
                         (uint8_t)header.length,
                         borrowed > 0 ? (uint16_t)(TCP_MAX_PREFIX - prefix) : 0};
    char *at = conn->staging + staged_end(conn);
    size_t staged = prefix + frame.padding + copied;

    ucs_assert(header.length <= UCT_MAX_HEADER && !conn->stalled && conn->borrowed_length == 0);
    ucs_assert(staged_end(conn) + staged <= staging_size(iface));
    if (frame.padding > 0) {
        memset(at + prefix, 0, frame.padding);
    }

    memcpy(at, &frame, sizeof(frame));
    ucs_copy(at + sizeof(frame), header.data, header.length);
    /* Pairs with the backstop's load. */
    atomic_store_explicit(&conn->staged_to, staged_end(conn) + staged, memory_order_release);
    conn->borrowed_length = borrowed;
    conn->base.posted += staged + borrowed;
    if (flags & TCP_FRAME_IS_STRIPED) {
        detach_from_backstop(conn);
        tcp_stripes_begin_writing(conn->rails, staged_end(conn) - conn->staged_from, borrowed);
    }
    if (!should_gather(conn, iface->epoch) || borrowed > 0 || !iface->batch ||
        !will_leave_soon(conn)) {
        write_out(conn);
        return conn->base.released == conn->base.posted ? UCS_OK : UCS_INPROGRESS;
    }
    mark_dirty(conn);
    return UCS_INPROGRESS;
}

ucs_status_t tcp_send(uct_conn_t *base, uct_header_t header, const void *payload, size_t length)
{
    char *to = reserve(tcp_conn_of(base), header, length);

    if (to == NULL) {
        return UCS_ERR_NO_RESOURCE;
    }
    ucs_copy(to, payload, length);
    return commit(tcp_conn_of(base), header, length, 0, 0);
}

ucs_status_t tcp_send_packed(uct_conn_t *base, uct_header_t header, uct_pack_t pack, void *source,
                             size_t room)
{
    char *to = reserve(tcp_conn_of(base), header, room);

    if (to == NULL) {
        return UCS_ERR_NO_RESOURCE;
    }
    return commit(tcp_conn_of(base), header, pack(source, to, room), 0, 0);
}

static void send_notes(tcp_conn_t *conn)
{
    tcp_note_t note;
    uct_header_t header = {&note, sizeof(note), 0};

    /* Reserving takes a buffer, so it is given back if no note is due. */
    while (reserve(conn, header, 0) != NULL) {
        if (!tcp_invitation_next_note(conn, &note)) {
            if (conn->base.released == conn->base.posted) {
                tcp_release_staging(conn);
            }
            return;
        }
        commit(conn, header, 0, 0, TCP_FRAME_IS_NOTE);
    }
}

void tcp_send_notes_soon(tcp_conn_t *conn)
{
    mark_dirty(conn);
}

ucs_status_t tcp_send_zcopy(uct_conn_t *base, uct_header_t header, const void *payload,
                            size_t length)
{
    tcp_conn_t *conn = tcp_conn_of(base);
    bool may_stripe = conn->may_have_rails && length >= TCP_STRIPED_FROM;
    ucs_status_t status;

    if (may_stripe && conn->rails != NULL) {
        send_notes(conn); /* a sender that never lets the socket rest would hold them up */
    }
    if (reserve(conn, header, TCP_MAX_PREFIX) == NULL) {
        return UCS_ERR_NO_RESOURCE;
    }
    conn->borrowed = payload;
    if (may_stripe && conn->rails != NULL && conn->rails->usable > 1) {
        return commit(conn, header, 0, length, TCP_FRAME_IS_STRIPED);
    }
    status = commit(conn, header, 0, length, 0);
    if (may_stripe) {
        tcp_invitation_consider(conn, length);
    }
    return status;
}

/* Only a stalled connection still borrows, and that takes no frame until all has been written. */
bool tcp_stop_borrowing(uct_conn_t *base)
{
    tcp_conn_t *conn = tcp_conn_of(base);
    size_t end = staged_end(conn) + conn->borrowed_length;
    char *staging;

    if (conn->borrowed_length == 0) {
        return true;
    }
    staging = realloc(conn->staging, ucs_max(end, staging_size(tcp_iface_of(base->iface))));
    if (staging == NULL) {
        return false;
    }
    memcpy(staging + staged_end(conn), conn->borrowed, conn->borrowed_length);
    conn->staging = staging;
    conn->borrowed_length = 0;
    atomic_store_explicit(&conn->staged_to, end, memory_order_relaxed);
    return true;
}

/* The connection stays dirty, so progress still tells the owner. */
void tcp_push(uct_conn_t *base)
{
    tcp_conn_t *conn = tcp_conn_of(base);

    if (conn->staging != NULL && !conn->stalled) {
        write_out(conn);
    }
}

void tcp_retry(uct_conn_t *base)
{
    tcp_conn_t *conn = tcp_conn_of(base);

    if (conn->stalled) {
        write_out(conn);
        mark_dirty(conn);
    }
}

void tcp_send_progress(tcp_conn_t *conn)
{
    /* The event set refused this socket, so no event would make the reader report the failure. */
    if (ucs_unlikely(conn->watch.wanted == 0)) {
        mark_dirty(conn);
        tcp_receive(conn);
        return;
    }
    if (conn->staging != NULL) {
        write_out(conn);
    }
    if (conn->rails != NULL) {
        send_notes(conn);
    }
    conn->base.iface->params.upcalls->on_writable(&conn->base);
}
