/*
 * The secret by which a connection's further rails prove themselves. Both ends make it from the
 * first handshake, so it never travels. A connection within one host needs none.
 */
#include <uct/tcp/tcp.h>

#include <string.h>

static bool leaves_host(int fd)
{
    ucs_sockaddr_t local = ucs_sockaddr_local(fd);
    ucs_sockaddr_t remote = ucs_sockaddr_remote(fd);

    return !ucs_sockaddr_is_loopback(&remote) && !ucs_sockaddr_same_host(&local, &remote);
}

void tcp_rail_secret_by_tls(tcp_conn_t *conn, int fd, tcp_tls_t *tls)
{
    uct_digest_t value = {{0}};

    conn->may_have_rails =
        leaves_host(fd) && tcp_tls_export(tls, "EXPERIMENTAL tagwire rails", &value);
    memcpy(&conn->rail_secret, &value, sizeof(conn->rail_secret));
}

/* No proof that travels is of this many bytes, so none can give the secret away. */
void tcp_rail_secret_by_key(tcp_conn_t *conn, int fd, const uct_digest_t *key,
                            const uct_secret_t nonces[2])
{
    struct {
        uct_secret_t nonces[2];
        char label[sizeof("rails")];
    } words = {{nonces[0], nonces[1]}, "rails"};
    uct_digest_t value = {{0}};
    ucs_reason_t reason;

    static_assert(sizeof(words) < offsetof(tcp_transcript_t, request.offer), "it is no request");
    conn->may_have_rails =
        leaves_host(fd) && uct_prove(key, &words, sizeof(words), &value, &reason) == UCS_OK;
    memcpy(&conn->rail_secret, &value, sizeof(conn->rail_secret));
}
