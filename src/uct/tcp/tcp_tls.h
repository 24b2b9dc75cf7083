/*
 * TLS 1.3 on a non-blocking socket, with a pre-shared key in place of certificates. One thread
 * may write while another reads.
 */
#ifndef UCT_TCP_TCP_TLS_H
#define UCT_TCP_TCP_TLS_H

#include <errno.h>
#include <sys/uio.h>
#include <uct/uct.h>

enum {
    TCP_TLS_RECORD_OVERHEAD = 22,
    TCP_TLS_WINDOW = 128 * 1024 /* how much is encrypted, or read, for each system call */
};

typedef struct tcp_tls tcp_tls_t;

/* `preface` goes in the clear, ahead of this side's first handshake message. */
ucs_status_t tcp_tls_create(int fd, const uct_digest_t *key, bool is_client, uct_bytes_t preface,
                            tcp_tls_t **tls_p, ucs_reason_t *reason);
void tcp_tls_destroy(tcp_tls_t **tls_p);

/*
 * Takes the handshake as far as it can go, and reads no byte that follows it. False with errno as
 * for tcp_tls_read. The client's last message leaves with its first tcp_tls_write.
 */
bool tcp_tls_shake_hands(tcp_tls_t *tls);

static inline bool tcp_write_may_work_later(int error)
{
    return error == EAGAIN || error == EINTR || error == ENOBUFS || error == ENOMEM;
}

/*
 * For a handshake's write that has failed, which on an empty socket is never for want of room. If
 * the peer has hung up, its answer says why. Otherwise this is true, and errno says why.
 */
static inline bool tcp_is_own_failure(void)
{
    errno = errno == EAGAIN ? ENOBUFS : errno;
    return errno != EPIPE && errno != ECONNRESET;
}

/*
 * For a client whose data will go in the clear: offers the quickest key exchange first, where the
 * system's first choice may take several milliseconds. The server still picks by its own settings.
 */
void tcp_tls_prefer_quick_start(tcp_tls_t *tls);

/* At a server: whether the client's first message was made with the key. It may be a replay. */
bool tcp_tls_has_answered(const tcp_tls_t *tls);

/* As writev. Bytes count as written once the kernel has all of their records. */
ssize_t tcp_tls_write(tcp_tls_t *tls, const struct iovec *parts, int count);

/*
 * As readv. EBADMSG: the bytes were changed, or the peer lacks the key. With a `window` of
 * TCP_TLS_WINDOW bytes it reads ahead into that, so call it again while tcp_tls_has_more.
 */
ssize_t tcp_tls_read(tcp_tls_t *tls, const struct iovec *parts, int count, char *window);
bool tcp_tls_has_more(const tcp_tls_t *tls);

/* Both ends get the same value for a label, and nobody else can. */
bool tcp_tls_export(tcp_tls_t *tls, const char *label, uct_digest_t *value);
bool tcp_tls_channel_binding(tcp_tls_t *tls, uct_digest_t *binding);

/* For tests: has this side change its key after so many records, in place of 2^23. */
void tcp_tls_limit_key_use(tcp_tls_t *tls, uint32_t records);

#endif
