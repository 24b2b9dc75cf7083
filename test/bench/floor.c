/*
 * The limit: what two processes reach with no library, no matching and no checks. It tries each
 * bare way to move the bytes, in ucx_perftest's patterns, and prints the time of the fastest.
 * Given a network namespace and an IP address in it, its socket leads there and not over loopback.
 */
#include "bench.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <math.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/uio.h>
#include <unistd.h>

#define SHORTEST_BATCH_SECONDS 0.02

enum {
    LINE = 64,
    LINE_PAIR = 128, /* CPUs fetch neighbouring lines together */
    RING = 256 << 10,
    PIECE = 16 << 10,
    WINDOW = 64,
    KEY_BYTES = 32,
    LONGEST_GATHERED = 1 << 10,
    SHORTEST_COPIED = 4 << 10,
    FILLER = 0xff /* no stamp is made of these */
};

/* What one side writes. A piece follows its stamp, which is the ring's position after it. */
typedef struct {
    _Alignas(LINE_PAIR) _Atomic uint64_t meetings;
    _Alignas(LINE_PAIR) _Atomic uint64_t consumed; /* of the other side's ring */
    _Alignas(LINE_PAIR) _Atomic bool agrees;
    _Alignas(LINE_PAIR) char ring[RING + PIECE + LINE];
} side_t;

static side_t *own, *other;
static bool leads;
static pid_t other_pid;
static int stream;
static SSL *tls;
static size_t size;
static const char *far_namespace, *far_host;
static char *outgoing, *incoming; /* at the same addresses on both sides */

static void meet(void)
{
    uint64_t count = ++own->meetings;

    while (other->meetings < count) {
    }
}

static bool both_say(bool yes)
{
    own->agrees = yes;
    meet();
    yes = yes && other->agrees;
    meet();
    return yes;
}

static size_t piece_at(size_t offset)
{
    return size - offset < PIECE ? size - offset : PIECE;
}

static size_t room_for(size_t piece)
{
    return (sizeof(uint64_t) + piece + LINE - 1) / LINE * LINE;
}

static void ring_send(void)
{
    static uint64_t head, room_until = RING;

    for (size_t offset = 0; offset < size; offset += PIECE) {
        char *slot = own->ring + head % RING;

        head += room_for(piece_at(offset));
        while (head > room_until) {
            room_until = other->consumed + RING;
        }
        memcpy(slot + sizeof(head), outgoing + offset, piece_at(offset));
        atomic_store_explicit((_Atomic uint64_t *)slot, head, memory_order_release);
    }
}

static void ring_receive(void)
{
    static uint64_t tail, reported;

    for (size_t offset = 0; offset < size; offset += PIECE) {
        char *slot = other->ring + tail % RING;

        tail += room_for(piece_at(offset));
        while (atomic_load_explicit((_Atomic uint64_t *)slot, memory_order_acquire) != tail) {
        }
        memcpy(incoming + offset, slot + sizeof(tail), piece_at(offset));
        if (tail - reported > RING / 4) {
            reported = tail;
            atomic_store_explicit(&own->consumed, tail, memory_order_release);
        }
    }
}

/* A system that forbids it forbids it to the libraries too. */
static bool may_copy(void)
{
    return both_say(process_vm_readv(other_pid, &(struct iovec){incoming, 1}, 1,
                                     &(struct iovec){outgoing, 1}, 1, 0) == 1);
}

/* The sender writes the first half while the receiver reads the second. */
static void copy_half(bool sends)
{
    size_t offset = sends ? 0 : size / 2;
    struct iovec source = {outgoing + offset, sends ? size / 2 : size - offset};
    struct iovec target = {incoming + offset, source.iov_len};

    if ((sends
             ? process_vm_writev(other_pid, &source, 1, &target, 1, 0)
             : process_vm_readv(other_pid, &target, 1, &source, 1, 0)) != (ssize_t)source.iov_len) {
        err(1, "cannot copy between processes");
    }
    meet();
}

static void move_on_socket(bool sends, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t moved = sends ? send(stream, outgoing + done, length - done, MSG_DONTWAIT)
                              : recv(stream, incoming + done, length - done, MSG_DONTWAIT);

        if (moved == 0 || (moved < 0 && errno != EAGAIN)) {
            errx(1, "the socket has failed");
        }
        done += moved > 0 ? (size_t)moved : 0;
    }
}

static unsigned give_key(SSL *ssl, const char *identity, unsigned char *key, unsigned room)
{
    (void)ssl;
    (void)identity;
    (void)room;
    memset(key, FILLER, KEY_BYTES);
    return KEY_BYTES;
}

static unsigned offer_key(SSL *ssl, const char *hint, char *identity, unsigned identity_room,
                          unsigned char *key, unsigned room)
{
    snprintf(identity, identity_room, "floor");
    return give_key(ssl, hint, key, room);
}

/* OpenSSL on the socket as any program would have it, with Tagwire's cipher. It polls too. */
static void start_tls(void)
{
    SSL_CTX *context = SSL_CTX_new(TLS_method());

    SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
    SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256");
    SSL_CTX_set_options(context, SSL_OP_ENABLE_KTLS);
    SSL_CTX_set_psk_client_callback(context, offer_key);
    SSL_CTX_set_psk_server_callback(context, give_key);
    tls = SSL_new(context);
    SSL_set_fd(tls, stream);
    if ((leads ? SSL_connect(tls) : SSL_accept(tls)) != 1 ||
        fcntl(stream, F_SETFL, O_NONBLOCK) != 0) {
        errx(1, "cannot start TLS");
    }
}

/* The ways to move some messages. */

static void by_tls(bool sends, int count)
{
    for (size_t done = 0; done < size * (size_t)count;) {
        size_t offset = done % size;
        int moved = sends ? SSL_write(tls, outgoing + offset, (int)(size - offset))
                          : SSL_read(tls, incoming + offset, (int)(size - offset));

        if (moved <= 0 &&
            SSL_get_error(tls, moved) != (sends ? SSL_ERROR_WANT_WRITE : SSL_ERROR_WANT_READ)) {
            errx(1, "TLS has failed");
        }
        done += moved > 0 ? (size_t)moved : 0;
    }
}

static void by_ring(bool sends, int count)
{
    for (int i = 0; i < count; i++) {
        sends ? ring_send() : ring_receive();
    }
}

static void by_copy(bool sends, int count)
{
    for (int i = 0; i < count; i++) {
        copy_half(sends);
    }
}

static void by_socket(bool sends, int count)
{
    for (int i = 0; i < count; i++) {
        move_on_socket(sends, size);
    }
}

static void by_one_write(bool sends, int count)
{
    move_on_socket(sends, size * (size_t)count);
}

/* Seconds for each message, from the first batch that is long enough. Earlier ones warm up. */
static double measure(void (*move)(bool sends, int count), bool is_ping_pong)
{
    bool is_warm = false;

    for (uint64_t rounds = 1;; is_warm = true) {
        double start = now();
        double seconds;

        for (uint64_t i = 0; i < rounds; i++) {
            move(leads, is_ping_pong ? 1 : WINDOW);
            is_ping_pong ? move(!leads, 1) : meet();
        }
        seconds = now() - start;
        if (!both_say(seconds > SHORTEST_BATCH_SECONDS)) {
            rounds *= 2;
        } else if (is_warm) {
            return seconds / (double)rounds / (is_ping_pong ? 2 : WINDOW);
        }
    }
}

/* Reno on loopback, which an algorithm that paces only slows. */
static int open_socket(void)
{
    static const char algorithm[] = "reno";
    static const int on = 1;
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    if (setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) != 0 ||
        (far_host == NULL &&
         setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, algorithm, strlen(algorithm)) != 0)) {
        err(1, "cannot set up a socket");
    }
    return fd;
}

/* An accepted socket inherits the listener's options. */
static void connect_sockets(int ends[2])
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof(address);
    int listener;

    ends[1] = open_socket();
    if (far_host != NULL && (inet_pton(AF_INET, far_host, &address.sin_addr) != 1 ||
                             setns(open(far_namespace, O_RDONLY), CLONE_NEWNET) != 0)) {
        errx(1, "cannot be %s in %s", far_host, far_namespace);
    }
    listener = open_socket();
    if (bind(listener, (struct sockaddr *)&address, length) != 0 || listen(listener, 1) != 0 ||
        getsockname(listener, (struct sockaddr *)&address, &length) != 0 ||
        connect(ends[1], (struct sockaddr *)&address, length) != 0 ||
        (ends[0] = accept(listener, NULL, NULL)) < 0) {
        err(1, "cannot connect the sockets");
    }
    close(listener);
}

static void start_sides(char **cpus)
{
    size_t room = size <= LONGEST_GATHERED ? size * WINDOW : size;
    side_t *sides = allocate_shared(2 * sizeof(*sides));
    int ends[2];

    outgoing = allocate(room);
    incoming = allocate(room);
    connect_sockets(ends);
    other_pid = start_child();
    leads = other_pid != 0;
    other_pid = leads ? other_pid : getppid();
    own = &sides[leads];
    other = &sides[!leads];
    stream = ends[leads];
    pin(cpus[!leads]);
    memset(outgoing, FILLER, room);
    memset(incoming, 0, room);
    meet();
}

int main(int argc, char **argv)
{
    bool is_ping_pong;
    double best;

    if ((argc != 6 && argc != 8) ||
        (strcmp(argv[3], "sm") != 0 && strcmp(argv[3], "tcp") != 0 &&
         strcmp(argv[3], "tls") != 0) ||
        (strcmp(argv[4], "tag_lat") != 0 && strcmp(argv[4], "tag_bw") != 0)) {
        errx(2, "usage: floor CPU CPU sm|tcp|tls tag_lat|tag_bw BYTES [NAMESPACE ADDRESS]");
    }
    if (argc == 8) {
        far_namespace = argv[6];
        far_host = argv[7];
    }
    is_ping_pong = strcmp(argv[4], "tag_lat") == 0;
    size = parse_count(argv[5], 1, 1 << 30);
    start_sides(argv + 1);
    if (strcmp(argv[3], "sm") == 0) {
        best = measure(by_ring, is_ping_pong);
        if (size >= SHORTEST_COPIED && may_copy()) {
            best = fmin(best, measure(by_copy, is_ping_pong));
        }
    } else if (strcmp(argv[3], "tls") == 0) {
        start_tls();
        best = measure(by_tls, is_ping_pong);
    } else {
        best = measure(size <= LONGEST_GATHERED ? by_one_write : by_socket, is_ping_pong);
    }
    while (!leads) {
        pause();
    }
    printf("us: %.5f\n", best * 1e6);
    end_with_children();
}
