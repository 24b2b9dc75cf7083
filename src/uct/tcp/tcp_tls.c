/*
 * OpenSSL never touches the socket: its writes would raise SIGPIPE, and it would make a system call
 * for each record of 16 KiB. It reads and writes through the two buffers here.
 */
#include <uct/tcp/tcp_tls.h>

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <ucs/sys/events.h>
#include <ucs/sys/lock.h>
#include <ucs/sys/openssl.h>
#include <unistd.h>

#define IDENTITY "tagwire"

/* RFC 8446 allows 2^24.5 records for each AES-GCM key, which a fast link sends within minutes. */
enum { RECORDS_PER_KEY = 1 << 23, LONGEST_RECORD = SSL3_RT_MAX_PLAIN_LENGTH };

struct tcp_tls {
    SSL *ssl;
    int fd;
    pthread_mutex_t mutex;
    unsigned fork_depth;
    uct_digest_t key;
    bool is_client;
    struct {
        char *bytes; /* an idle connection has none */
        size_t room;
        size_t from;
        size_t to;
        size_t owed; /* the caller's bytes that are in there, and not reported as written yet */
        int error;
        uint32_t records; /* since the key last changed */
        uint32_t most_records;
    } out;
    struct {
        const char *at; /* in the caller's window; NULL to read straight from the socket */
        size_t left;
        bool is_starved;    /* OpenSSL has asked for bytes that have not come */
        bool has_plaintext; /* OpenSSL holds the rest of a record */
        bool is_reported;   /* the caller has been given `error` */
        int error;
    } in;
    bool has_answered; /* this side has sent its first handshake message */
};

static const ucs_openssl_t *const lib = &ucs_openssl;
static SSL_CTX *context;
static BIO_METHOD *plumbing;
static ucs_process_lock_t lock; /* for those two */
static atomic_size_t sessions;

static bool reserve(tcp_tls_t *tls, size_t length)
{
    if (tls->out.to + length > tls->out.room) {
        char *bytes = realloc(tls->out.bytes, tls->out.to + length);

        if (bytes == NULL) {
            tls->out.error = EIO; /* ENOMEM would have the writer try again */
            return false;
        }
        tls->out.bytes = bytes;
        tls->out.room = tls->out.to + length;
    }
    return true;
}

static bool append(tcp_tls_t *tls, const void *data, size_t length)
{
    if (!reserve(tls, length)) {
        return false;
    }
    ucs_copy(tls->out.bytes + tls->out.to, data, length);
    tls->out.to += length;
    return true;
}

static int take_output(BIO *bio, const char *data, int length)
{
    return append(lib->BIO_get_data(bio), data, (size_t)length) ? length : -1;
}

/* The end of the file counts as a reset: only the protocol's own farewell is a good end. */
static ssize_t receive(tcp_tls_t *tls, void *to, size_t room)
{
    ssize_t got = TEMP_FAILURE_RETRY(recv(tls->fd, to, room, 0));

    if (got == 0 || (got < 0 && errno != EAGAIN)) {
        tls->in.error = got == 0 ? EPIPE : errno;
    }
    return got;
}

static int give_input(BIO *bio, char *to, int room)
{
    tcp_tls_t *tls = lib->BIO_get_data(bio);
    ssize_t got = (ssize_t)ucs_min((size_t)room, tls->in.left);

    lib->BIO_clear_flags(bio, BIO_FLAGS_RWS | BIO_FLAGS_SHOULD_RETRY);
    /* A client reads nothing before its first message has left: an answer in the clear is next. */
    if (tls->in.at == NULL && (tls->has_answered || !tls->is_client)) {
        got = receive(tls, to, (size_t)room);
    } else if (tls->in.at != NULL) {
        memcpy(to, tls->in.at, (size_t)got);
        tls->in.at += got;
        tls->in.left -= (size_t)got;
    }
    if (got > 0) {
        return (int)got;
    }
    tls->in.is_starved = true;
    lib->BIO_set_flags(bio, BIO_FLAGS_READ | BIO_FLAGS_SHOULD_RETRY);
    return -1;
}

static long control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio;
    (void)number;
    (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static unsigned give_key(SSL *ssl, const char *identity, unsigned char *key, unsigned room)
{
    const tcp_tls_t *tls = lib->BIO_get_data(lib->SSL_get_rbio(ssl));

    (void)identity;
    (void)room; /* at least 256 */
    memcpy(key, &tls->key, sizeof(tls->key));
    return sizeof(tls->key);
}

static unsigned offer_key(SSL *ssl, const char *hint, char *identity, unsigned identity_room,
                          unsigned char *key, unsigned room)
{
    snprintf(identity, identity_room, IDENTITY);
    return give_key(ssl, hint, key, room);
}

static bool set_up(void)
{
    SSL_CTX *made = lib->SSL_CTX_new(lib->TLS_method());

    plumbing = lib->BIO_meth_new(BIO_TYPE_SOURCE_SINK, IDENTITY);
    if (made == NULL || plumbing == NULL ||
        !lib->SSL_CTX_ctrl(made, SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_3_VERSION, NULL) ||
        !lib->SSL_CTX_ctrl(made, SSL_CTRL_SET_MAX_PROTO_VERSION, TLS1_3_VERSION, NULL) ||
        !lib->SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256")) {
        lib->SSL_CTX_free(made);
        lib->BIO_meth_free(plumbing);
        return false;
    }
    lib->BIO_meth_set_read(plumbing, give_input);
    lib->BIO_meth_set_write(plumbing, take_output);
    lib->BIO_meth_set_ctrl(plumbing, control);
    lib->SSL_CTX_ctrl(made, SSL_CTRL_MODE, SSL_MODE_RELEASE_BUFFERS, NULL);
    lib->SSL_CTX_ctrl(made, SSL_CTRL_SET_SESS_CACHE_MODE, SSL_SESS_CACHE_OFF, NULL);
    lib->SSL_CTX_set_options(made, SSL_OP_NO_TICKET);
    lib->SSL_CTX_set_num_tickets(made, 0);
    lib->SSL_CTX_set_psk_client_callback(made, offer_key);
    lib->SSL_CTX_set_psk_server_callback(made, give_key);
    context = made; /* last, since a fork may cut this short */
    return true;
}

/* For dlclose. At an exit, other threads may still have sessions. */
static __attribute__((destructor)) void on_unload(void)
{
    ucs_process_lock(&lock);
    if (context != NULL && sessions == 0) {
        lib->SSL_CTX_free(context);
        lib->BIO_meth_free(plumbing);
        context = NULL;
    }
    ucs_process_unlock(&lock);
}

static bool start(tcp_tls_t *tls)
{
    BIO *bio;

    ucs_process_lock(&lock);
    tls->ssl = context != NULL || set_up() ? lib->SSL_new(context) : NULL;
    ucs_process_unlock(&lock);
    bio = tls->ssl != NULL ? lib->BIO_new(plumbing) : NULL;
    if (bio == NULL) {
        lib->ERR_clear_error();
        return false;
    }
    lib->BIO_set_data(bio, tls);
    lib->BIO_set_init(bio, 1);
    lib->SSL_set_bio(tls->ssl, bio, bio);
    /* A client trusts no certificate, so a server that lacks the key has no other way in. */
    lib->SSL_set_verify(tls->ssl, tls->is_client ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, NULL);
    (tls->is_client ? lib->SSL_set_connect_state : lib->SSL_set_accept_state)(tls->ssl);
    return true;
}

ucs_status_t tcp_tls_create(int fd, const uct_digest_t *key, bool is_client, uct_bytes_t preface,
                            tcp_tls_t **tls_p, ucs_reason_t *reason)
{
    ucs_status_t status = ucs_openssl_load(reason);
    tcp_tls_t *tls;

    if (status != UCS_OK) {
        return status;
    }
    tls = *tls_p = malloc(sizeof(*tls));
    if (tls == NULL) {
        return ucs_fail_memory(reason);
    }
    *tls = (tcp_tls_t){NULL, fd,        PTHREAD_MUTEX_INITIALIZER,          ucs_fork_depth,
                       *key, is_client, .out.most_records = RECORDS_PER_KEY};
    sessions++;
    if ((preface.length > 0 && !append(tls, preface.data, preface.length)) || !start(tls)) {
        tcp_tls_destroy(tls_p);
        return ucs_fail_memory(reason);
    }
    return UCS_OK;
}

void tcp_tls_destroy(tcp_tls_t **tls_p)
{
    tcp_tls_t *tls = *tls_p;

    *tls_p = NULL;
    /* A fork may have caught another thread in the middle of changing it. */
    if (tls != NULL &&
        (tls->fork_depth == ucs_fork_depth || pthread_mutex_trylock(&tls->mutex) == 0)) {
        lib->SSL_free(tls->ssl);
        free(tls->out.bytes);
        explicit_bzero(&tls->key, sizeof(tls->key));
        free(tls);
        sessions--;
    }
}

/* False, with errno, unless the kernel has taken everything. */
static bool flush(tcp_tls_t *tls)
{
    ssize_t sent;

    if (tls->out.error != 0) {
        errno = tls->out.error;
        return false;
    }
    sent = TEMP_FAILURE_RETRY(
        send(tls->fd, tls->out.bytes + tls->out.from, tls->out.to - tls->out.from, MSG_NOSIGNAL));
    if (sent < 0) {
        tls->out.error = errno == EAGAIN || errno == ENOBUFS || errno == ENOMEM ? 0 : errno;
        return false;
    }
    tls->out.from += (size_t)sent;
    errno = EAGAIN;
    if (tls->out.from == tls->out.to) {
        tls->out.from = tls->out.to = 0;
    }
    return tls->out.to == 0;
}

/* After a call of OpenSSL's has failed. The thread's queue of errors is the program's too. */
static void note_failure(tcp_tls_t *tls)
{
    if (!tls->in.is_starved) {
        unsigned long error = lib->ERR_peek_error();
        const char *why = lib->ERR_reason_error_string(error);

        /* Before a client has sent anything, no peer can be to blame. */
        ucs_log(tls->is_client && !tls->has_answered ? UCS_LOG_LEVEL_ERROR : UCS_LOG_LEVEL_DIAG,
                "tcp: OpenSSL fails with \"%s\"; its settings are in openssl.cnf",
                why != NULL ? why : "no reason");
        tls->in.error =
            tls->out.error != 0 || ERR_GET_REASON(error) == ERR_R_MALLOC_FAILURE ? ENOMEM : EBADMSG;
        lib->ERR_clear_error();
    }
    tls->in.is_starved = false;
    errno = tls->in.error != 0 ? tls->in.error : EAGAIN;
}

bool tcp_tls_shake_hands(tcp_tls_t *tls)
{
    size_t before = tls->out.to;

    if (lib->SSL_do_handshake(tls->ssl) == 1) {
        errno = EBADMSG;
        return lib->SSL_session_reused(tls->ssl) == 1; /* which is to say, by the key */
    }
    note_failure(tls);
    if (errno == EAGAIN && tls->out.to > before) {
        tls->has_answered = true;
        errno = flush(tls) || !tcp_is_own_failure() ? EAGAIN : errno;
    }
    return false;
}

void tcp_tls_prefer_quick_start(tcp_tls_t *tls)
{
    if (!lib->SSL_ctrl(tls->ssl, SSL_CTRL_SET_GROUPS_LIST, 0, "X25519:P-256:P-384:P-521")) {
        lib->ERR_clear_error(); /* this OpenSSL lacks one of them, and keeps its own list */
    }
}

bool tcp_tls_has_answered(const tcp_tls_t *tls)
{
    return tls->has_answered;
}

/* Encrypts up to a window of the bytes that follow the first `done`, and returns how many. */
static size_t seal(tcp_tls_t *tls, const struct iovec *parts, int count, size_t done)
{
    size_t taken = 0;

    for (int i = 0; i < count && taken < TCP_TLS_WINDOW; i++) {
        size_t skipped = ucs_min(done, parts[i].iov_len);
        size_t length = ucs_min(parts[i].iov_len - skipped, TCP_TLS_WINDOW);
        size_t records = (length + LONGEST_RECORD - 1) / LONGEST_RECORD;

        done -= skipped;
        if (length == 0) {
            continue;
        }
        tls->out.records += records;
        if (tls->out.records > tls->out.most_records) {
            tls->out.records = records;
            lib->SSL_key_update(tls->ssl, SSL_KEY_UPDATE_NOT_REQUESTED);
        }
        if (!reserve(tls, length + records * TCP_TLS_RECORD_OVERHEAD) ||
            lib->SSL_write(tls->ssl, (char *)parts[i].iov_base + skipped, (int)length) <= 0) {
            lib->ERR_clear_error();
            tls->out.error = EIO;
        }
        taken += length;
    }
    return taken;
}

ssize_t tcp_tls_write(tcp_tls_t *tls, const struct iovec *parts, int count)
{
    size_t written = 0;
    int error = 0;

    pthread_mutex_lock(&tls->mutex);
    while (tls->out.owed > 0 || (tls->out.owed = seal(tls, parts, count, written)) > 0) {
        if (!flush(tls)) {
            error = errno;
            break;
        }
        written += tls->out.owed;
        tls->out.owed = 0;
    }
    if (tls->out.to == 0) {
        free(tls->out.bytes);
        tls->out.bytes = NULL;
        tls->out.room = 0;
    }
    pthread_mutex_unlock(&tls->mutex);
    errno = error;
    return written == 0 && error != 0 ? -1 : (ssize_t)written;
}

bool tcp_tls_has_more(const tcp_tls_t *tls)
{
    return tls->in.error == 0 ? tls->in.left > 0 || tls->in.has_plaintext : !tls->in.is_reported;
}

/* False when no more is to be had for now. */
static bool unseal(tcp_tls_t *tls, struct iovec part, size_t *total)
{
    for (size_t done = 0; done < part.iov_len;) {
        int got = lib->SSL_read(tls->ssl, (char *)part.iov_base + done,
                                (int)ucs_min(part.iov_len - done, (size_t)LONGEST_RECORD));

        if (got <= 0) {
            note_failure(tls);
            return false;
        }
        done += (size_t)got;
        *total += (size_t)got;
        if (tls->in.left == 0 && lib->SSL_pending(tls->ssl) == 0) {
            return false;
        }
    }
    return true;
}

ssize_t tcp_tls_read(tcp_tls_t *tls, const struct iovec *parts, int count, char *window)
{
    size_t total = 0;

    if (window == NULL && tls->in.left == 0) {
        tls->in.at = NULL; /* an earlier read may have had one */
    }
    if (window != NULL && tls->in.error == 0 && !tcp_tls_has_more(tls)) {
        ssize_t got = receive(tls, window, TCP_TLS_WINDOW);

        tls->in.at = window;
        tls->in.left = got > 0 ? (size_t)got : 0;
    }
    if (tls->in.error == 0 && (window == NULL || tcp_tls_has_more(tls))) {
        pthread_mutex_lock(&tls->mutex);
        for (int i = 0; i < count && unseal(tls, parts[i], &total); i++) {
        }
        tls->in.has_plaintext = lib->SSL_pending(tls->ssl) > 0;
        pthread_mutex_unlock(&tls->mutex);
    }
    tls->in.is_reported = total == 0 && tls->in.error != 0;
    errno = tls->in.error != 0 ? tls->in.error : EAGAIN;
    return total > 0 ? (ssize_t)total : -1;
}

bool tcp_tls_export(tcp_tls_t *tls, const char *label, uct_digest_t *value)
{
    bool is_made;

    pthread_mutex_lock(&tls->mutex);
    is_made = lib->SSL_export_keying_material(tls->ssl, value->bytes, sizeof(*value), label,
                                              strlen(label), NULL, 0, 0) == 1;
    pthread_mutex_unlock(&tls->mutex);
    if (!is_made) {
        lib->ERR_clear_error();
    }
    return is_made;
}

bool tcp_tls_channel_binding(tcp_tls_t *tls, uct_digest_t *binding)
{
    return tcp_tls_export(tls, "EXPORTER-Channel-Binding", binding); /* RFC 9266 */
}

void tcp_tls_limit_key_use(tcp_tls_t *tls, uint32_t records)
{
    tls->out.most_records = records;
}
