/*
 * The TCP stream, over real sockets: greetings to a worker's port and to a listener, answers to
 * the worker's own greetings, and frames with the protocol's messages in them.
 */
#include "session.h"

#include <netinet/tcp.h>
#include <ucs/sys/sys.h>
#include <uct/tcp/tcp_wire.h>
#include <unistd.h>

enum { GREETING = 1, FRAME, HANG_UP };

/* The peer's sockets, named by a step's own bits. */
enum { TO_WORKER, TO_LISTENER, FROM_WORKER, FROM_CLIENT, SOCKETS };

/* In a client's offer, its address follows a version, a flag and two numbers. */
enum { CLIENT_ADDRESS_AT = 24 };

enum { LONGEST_PADDED = 128 * 1024 };

extern const uct_transport_t uct_tcp_transport;

static int sockets[SOCKETS];
static int ports[SOCKETS];
static tcp_address_t addresses[2]; /* the victim's and the peer's */
static unsigned recorded_socket;
static bool owes_answer;

static struct sockaddr_in meeting_place(unsigned index)
{
    const uint16_t numbers[] = {addresses[0].port, PROGRAM_LISTENER_PORT, addresses[1].port,
                                PROGRAM_DIALED_PORT};

    return (struct sockaddr_in){AF_INET, htons(numbers[index]),
                                .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

/* Accepted sockets inherit these. A reset leaves no port waiting, which would use them all up. */
static int new_socket(void)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);

    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return fd;
}

static void begin(ucp_worker_h victim)
{
    (void)victim;
    for (unsigned i = 0; i < SOCKETS; i++) {
        struct sockaddr_in place = meeting_place(i);

        sockets[i] = -1;
        ports[i] = i >= FROM_WORKER ? new_socket() : -1;
        FUZZ_CHECK(i < FROM_WORKER ||
                   (bind(ports[i], &place, sizeof(place)) == 0 && listen(ports[i], SOCKETS) == 0));
    }
}

static int socket_for(unsigned index)
{
    struct sockaddr_in place = meeting_place(index);

    if (sockets[index] < 0 && index >= FROM_WORKER) {
        sockets[index] = accept4(ports[index], NULL, NULL, SOCK_NONBLOCK);
    } else if (sockets[index] < 0) {
        sockets[index] = new_socket();
        /* On loopback it has succeeded or failed by the next call. */
        (void)connect(sockets[index], &place, sizeof(place));
    }
    return sockets[index];
}

static void send_greeting(int fd, uct_bytes_t bytes)
{
    size_t fixed = offsetof(tcp_greeting_t, offer);
    size_t length = ucs_clamp(bytes.length, fixed, fixed + UCT_MAX_OFFER);
    tcp_greeting_t greeting;

    fuzz_take(&bytes, &greeting, sizeof(greeting));
    greeting.offer_length = (uint16_t)(length - fixed);
    if (greeting.token == 0 && greeting.offer_length > CLIENT_ADDRESS_AT) {
        fuzz_repair_address(greeting.offer + CLIENT_ADDRESS_AT,
                            greeting.offer_length - CLIENT_ADDRESS_AT);
    }
    send(fd, &greeting, length, MSG_NOSIGNAL);
}

/* Cut, or padded with zeros, to the length that its frame gives. */
static void send_frame(int fd, uct_bytes_t bytes)
{
    static char padded[LONGEST_PADDED];
    tcp_frame_t frame;
    size_t length;

    fuzz_take(&(uct_bytes_t){bytes.data, bytes.length}, &frame, sizeof(frame));
    length =
        ucs_min(sizeof(frame) + frame.header_length + frame.padding + frame.length, sizeof(padded));
    fuzz_take(&bytes, padded, length);
    send(fd, padded, length, MSG_NOSIGNAL);
}

static void send_step(unsigned kind, uct_bytes_t bytes)
{
    unsigned index = (kind >> STEP_OWN_SHIFT) % SOCKETS;
    int fd = socket_for(index);
    bool reads = !(kind >> STEP_OWN_SHIFT & SOCKETS);

    if (reads) {
        recv(fd, NULL, UCT_MAX_PAYLOAD, MSG_TRUNC);
    }
    if ((kind & STEP_WAY_MASK) == HANG_UP) {
        shutdown(fd, SHUT_WR);
        if (kind & STEP_REPAIRED) {
            ucs_close(&sockets[index]);
        }
    } else if (!(kind & STEP_REPAIRED)) {
        send(fd, bytes.data, bytes.length, MSG_NOSIGNAL);
    } else if ((kind & STEP_WAY_MASK) == GREETING) {
        send_greeting(fd, bytes);
    } else {
        send_frame(fd, bytes);
    }
}

static void hang_up(void)
{
    for (unsigned i = 0; i < SOCKETS; i++) {
        ucs_close(&sockets[i]);
        ucs_close(&ports[i]);
    }
}

static void record_opening(session_opening_t opening)
{
    static const unsigned socket_of[] = {[PEER_CONNECTS] = TO_WORKER,
                                         [VICTIM_CONNECTS] = FROM_WORKER,
                                         [PEER_DIALS] = TO_LISTENER,
                                         [VICTIM_DIALS] = FROM_CLIENT};

    session_address(false, &uct_tcp_transport, &addresses[0], sizeof(addresses[0]));
    session_address(true, &uct_tcp_transport, &addresses[1], sizeof(addresses[1]));
    recorded_socket = socket_of[opening] << STEP_OWN_SHIFT;
    owes_answer = socket_of[opening] >= FROM_WORKER;
}

static void record_offer(uct_bytes_t offer, bool is_to_listener)
{
    tcp_greeting_t greeting = {.magic = TCP_MAGIC,
                               .version = TCP_WIRE_VERSION,
                               .offer_length = (uint16_t)offer.length,
                               .token = is_to_listener ? 0 : addresses[0].token};

    session_record(GREETING | STEP_REPAIRED | recorded_socket, &greeting,
                   offsetof(tcp_greeting_t, offer));
    session_record_more(offer.data, offer.length);
}

static void record_message(const uct_message_t *message)
{
    tcp_answer_t answer = {.magic = TCP_MAGIC, .version = TCP_WIRE_VERSION, .status = UCS_OK};
    tcp_frame_t frame = {.length = (uint32_t)message->length,
                         .id = (uint8_t)message->header.id,
                         .header_length = (uint8_t)message->header.length};

    if (owes_answer) {
        session_record(GREETING | recorded_socket, &answer, sizeof(answer));
        owes_answer = false;
    }
    session_record(FRAME | STEP_REPAIRED | recorded_socket, &frame, sizeof(frame));
    session_record_more(message->header.data, message->header.length);
    session_record_more(session_payload(message).data, session_payload(message).length);
}

const session_transport_t session_transport = {
    .transports = "tcp",
    .has_listeners = true,
    .header_at = 1 + sizeof(tcp_frame_t),
    .begin = begin,
    .send = send_step,
    .hang_up = hang_up,
    .record_opening = record_opening,
    .record_offer = record_offer,
    .record_message = record_message,
};
