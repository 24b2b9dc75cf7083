/* Writing and reading the stream of a connection that has rails. tcp_rails.h explains the hops. */
#include <uct/tcp/tcp_rails.h>

#include <string.h>

enum { MOST_PARTS = 3 /* the caller's two, and a hop */ };

/* Fills `to` with at most `length` bytes of the parts, from `offset` on. Returns how many parts. */
static int slice(const struct iovec parts[2], size_t offset, size_t length, struct iovec *to)
{
    int count = 0;

    for (int i = 0; i < 2; i++) {
        size_t skipped = ucs_min(offset, parts[i].iov_len);
        size_t taken = ucs_min(length, parts[i].iov_len - skipped);

        if (taken > 0) {
            to[count++] = (struct iovec){(char *)parts[i].iov_base + skipped, taken};
        }
        offset -= skipped;
        length -= taken;
    }
    return count;
}

static ssize_t write_to(const tcp_rail_t *rail, struct iovec *parts, int count)
{
    return rail->tls != NULL
               ? tcp_tls_write(rail->tls, parts, count)
               : sendmsg(rail->watch->fd,
                         &(struct msghdr){.msg_iov = parts, .msg_iovlen = (size_t)count},
                         MSG_NOSIGNAL);
}

static ssize_t read_from(const tcp_rail_t *rail, struct iovec *parts, int count)
{
    return rail->tls != NULL
               ? tcp_tls_read(rail->tls, parts, count, rail->window)
               : recvmsg(rail->watch->fd,
                         &(struct msghdr){.msg_iov = parts, .msg_iovlen = (size_t)count}, 0);
}

/* The stripe after this one is chosen now, so that its hop leaves in the same write. */
static void begin_stripe(tcp_rails_t *rails, tcp_hop_t stripe)
{
    rails->list[stripe.rail].has_carried = true;
    rails->out.rail = stripe.rail;
    rails->out.left = stripe.length;
    rails->out.hop = rails->out.unplanned > 0 ? tcp_pace_choose(&rails->pace, rails->usable, stripe,
                                                                rails->out.unplanned)
                                              : (tcp_hop_t){0, 0};
    rails->out.hop_left = rails->out.hop.length > 0 ? sizeof(tcp_hop_t) : 0;
    rails->out.unplanned -= rails->out.hop.length;
}

void tcp_stripes_begin_writing(tcp_rails_t *rails, size_t plain, size_t payload)
{
    rails->out.unplanned = payload;
    begin_stripe(rails, (tcp_hop_t){(uint32_t)plain, 0});
}

ssize_t tcp_stripes_write(tcp_rails_t *rails, const struct iovec parts[2])
{
    size_t total = 0;

    while (rails->out.left + rails->out.hop_left > 0) {
        struct iovec pieces[MOST_PARTS];
        int count = slice(parts, total, rails->out.left, pieces);
        ssize_t written;
        size_t of_stripe;

        pieces[count++] = (struct iovec){(char *)(&rails->out.hop + 1) - rails->out.hop_left,
                                         rails->out.hop_left};
        written = write_to(&rails->list[rails->out.rail], pieces, count);
        if (written < 0) {
            /* The kernel reports a socket's error only once, so it must not wait for a next call.
             */
            return total > 0 && tcp_write_may_work_later(errno) ? (ssize_t)total : -1;
        }
        of_stripe = ucs_min((size_t)written, rails->out.left);
        total += of_stripe;
        rails->out.left -= of_stripe;
        rails->out.hop_left -= (size_t)written - of_stripe;
        if (rails->out.left + rails->out.hop_left > 0) {
            break;
        }
        begin_stripe(rails, rails->out.hop);
    }
    return (ssize_t)total;
}

static bool has_unread(const tcp_rails_t *rails)
{
    return rails->in.rail == 0 && rails->unread.from < rails->unread.to;
}

bool tcp_stripes_have_more(const tcp_rails_t *rails)
{
    const tcp_tls_t *tls = rails->list[rails->in.rail].tls;

    return has_unread(rails) || (tls != NULL && tcp_tls_has_more(tls));
}

void tcp_stripes_begin_reading(tcp_rails_t *rails, size_t payload, uct_bytes_t beyond)
{
    /* If some bytes are still to be read again, the last read has come from them too. */
    if (has_unread(rails)) {
        ucs_assert(beyond.length <= rails->unread.from);
        rails->unread.from -= beyond.length;
    } else {
        memcpy(rails->unread_bytes, beyond.data, beyond.length);
        rails->unread.from = 0;
        rails->unread.to = beyond.length;
    }
    rails->in.payload_left = payload;
}

static ssize_t read_on(tcp_rails_t *rails, struct iovec *parts, int count)
{
    size_t start = rails->unread.from;

    if (!has_unread(rails)) {
        return read_from(&rails->list[rails->in.rail], parts, count);
    }
    for (int i = 0; i < count; i++) {
        size_t length = ucs_min(parts[i].iov_len, rails->unread.to - rails->unread.from);

        memcpy(parts[i].iov_base, rails->unread_bytes + rails->unread.from, length);
        rails->unread.from += length;
    }
    return (ssize_t)(rails->unread.from - start);
}

static bool follow_hop(tcp_rails_t *rails)
{
    tcp_hop_t hop = rails->in.hop;

    if (hop.rail >= rails->count || hop.length == 0 || hop.length > rails->in.payload_left) {
        errno = EPROTO;
        return false;
    }
    rails->in.rail = hop.rail;
    rails->in.left = hop.length;
    rails->in.hop_received = 0;
    return true;
}

/* Reads the stripe, and the hop behind it if the parts have room for all of the stripe. */
static ssize_t read_stripe(tcp_rails_t *rails, const struct iovec parts[2])
{
    size_t of_stripe = 0;

    while (of_stripe == 0) {
        struct iovec pieces[MOST_PARTS];
        int count = slice(parts, 0, rails->in.left, pieces);
        ssize_t got;

        if (rails->in.left < rails->in.payload_left &&
            rails->in.left <= parts[0].iov_len + parts[1].iov_len) {
            pieces[count++] = (struct iovec){(char *)&rails->in.hop + rails->in.hop_received,
                                             sizeof(tcp_hop_t) - rails->in.hop_received};
        }
        got = read_on(rails, pieces, count);
        if (got <= 0) {
            return got;
        }
        of_stripe = ucs_min((size_t)got, rails->in.left);
        rails->in.left -= of_stripe;
        rails->in.payload_left -= of_stripe;
        rails->in.hop_received += (size_t)got - of_stripe;
        if (rails->in.hop_received == sizeof(tcp_hop_t) && !follow_hop(rails)) {
            return -1;
        }
    }
    rails->in.rail = rails->in.payload_left > 0 ? rails->in.rail : 0;
    return (ssize_t)of_stripe;
}

ssize_t tcp_stripes_read(tcp_rails_t *rails, const struct iovec parts[2])
{
    struct iovec pieces[MOST_PARTS];

    return rails->in.payload_left > 0 ? read_stripe(rails, parts)
                                      : read_on(rails, pieces, slice(parts, 0, SIZE_MAX, pieces));
}
