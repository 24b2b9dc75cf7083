/*
 * The TCP stream, over real sockets: handshakes with a worker's port and with a listener, answers
 * to the worker's own handshakes, and frames with the protocol's messages in them. A repaired
 * greeting is a whole handshake with the right key, so that what follows it is reached. It may be
 * told to stop half-way, where the next steps' bytes then stand in for the rest.
 */
#include "session.h"

#include <netinet/tcp.h>
#include <ucs/sys/sys.h>
#include <uct/tcp/tcp.h>
#include <unistd.h>

enum { GREETING = 1, FRAME, HANG_UP };

/* The peer's sockets, named by a step's own bits. */
enum { TO_WORKER, TO_LISTENER, FROM_WORKER, FROM_CLIENT, SOCKETS };

/* In a client's offer, its address follows a version, a flag and two numbers. */
enum { CLIENT_ADDRESS_AT = 24 };

enum { LONGEST_PADDED = 128 * 1024, MOST_HANDSHAKE_TURNS = 4 };

/* A repaired greeting's step. The accepting side sends what follows `turns` as its answer. */
typedef struct __attribute__((packed)) {
    uint8_t turns; /* after which the peer gives up its handshake; 0 to finish it */
    tcp_greeting_t greeting;
    tcp_request_t request;
} handshake_t;

static const tcp_answer_t go_on = {TCP_MAGIC, TCP_WIRE_VERSION, TCP_GO_ON};

static ucp_worker_h worker;
static int sockets[SOCKETS];
static tcp_tls_t *sessions[SOCKETS]; /* of the sockets whose frames are encrypted */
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
    worker = victim;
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

static void put(unsigned index, const void *bytes, size_t length)
{
    if (sessions[index] != NULL) {
        tcp_tls_write(sessions[index], &(struct iovec){(void *)bytes, length}, 1);
    } else {
        send(sockets[index], bytes, length, MSG_NOSIGNAL);
    }
}

static uct_digest_t key_for(unsigned index)
{
    static const uct_secret_t none;
    const uct_secret_t *secrets[] = {&addresses[0].secret, &none, &addresses[1].secret, &none};
    ucs_reason_t reason;
    uct_digest_t key;

    FUZZ_CHECK(uct_security_key(&(uct_security_t){0}, secrets[index], &key, &reason) == UCS_OK);
    return key;
}

static uct_digest_t prove(unsigned index, const tcp_transcript_t *transcript, size_t request_length)
{
    uct_digest_t key = key_for(index);
    ucs_reason_t reason;
    uct_digest_t proof;

    FUZZ_CHECK(uct_prove(&key, transcript, sizeof(transcript->nonces) + request_length, &proof,
                         &reason) == UCS_OK);
    return proof;
}

static void challenge_worker(void)
{
    tcp_transcript_t transcript = {0};
    tcp_greeting_t greeting;

    recv(sockets[FROM_WORKER], &greeting, sizeof(greeting), 0);
    recv(sockets[FROM_WORKER], &transcript.nonces[0], sizeof(transcript.nonces[0]), 0);
    put(FROM_WORKER, &go_on, sizeof(go_on));
    put(FROM_WORKER, &(tcp_challenge_t){.proof = prove(FROM_WORKER, &transcript, 0)},
        sizeof(tcp_challenge_t));
    fuzz_settle(worker);
}

static void ask_worker(handshake_t step, size_t length)
{
    tcp_transcript_t transcript = {.request = step.request};
    tcp_signed_request_t words = {.length = (uint16_t)length, step.request};
    tcp_greeting_t greeting = step.greeting;
    tcp_answer_t answer;

    put(TO_WORKER, &greeting, sizeof(greeting));
    put(TO_WORKER, &transcript.nonces[0], sizeof(transcript.nonces[0]));
    fuzz_settle(worker);
    recv(sockets[TO_WORKER], &answer, sizeof(answer), 0);
    recv(sockets[TO_WORKER], &transcript.nonces[1], sizeof(transcript.nonces[1]), 0);
    words.proof = prove(TO_WORKER, &transcript, length);
    if (step.turns % MOST_HANDSHAKE_TURNS == 0) {
        put(TO_WORKER, &words, offsetof(tcp_signed_request_t, request) + length);
    }
}

/* Leaves the session in `sessions` if it is true. */
static bool shake_hands(unsigned index, unsigned turns, uct_bytes_t preface)
{
    bool is_client = index < FROM_WORKER;
    char in_the_clear[sizeof(tcp_greeting_t)];
    ucs_reason_t reason;
    uct_digest_t key = key_for(index);

    tcp_tls_destroy(&sessions[index]);
    FUZZ_CHECK(tcp_tls_create(sockets[index], &key, is_client, preface, &sessions[index],
                              &reason) == UCS_OK);
    for (unsigned turn = 0; turn < (turns > 0 ? turns : MOST_HANDSHAKE_TURNS); turn++) {
        if (turn == is_client) {
            recv(sockets[index], in_the_clear,
                 is_client ? sizeof(tcp_answer_t) : sizeof(tcp_greeting_t), 0);
        }
        if (tcp_tls_shake_hands(sessions[index])) {
            return true;
        }
        fuzz_settle(worker);
    }
    tcp_tls_destroy(&sessions[index]);
    return false;
}

static void send_handshake(unsigned index, uct_bytes_t bytes)
{
    size_t fixed = offsetof(handshake_t, request.offer);
    size_t offer_length = ucs_clamp(bytes.length, fixed, sizeof(handshake_t)) - fixed;
    handshake_t step;
    tcp_request_t request;

    fuzz_take(&(uct_bytes_t){bytes.data, bytes.length}, &step, sizeof(step));
    request = step.request;
    if (index == TO_WORKER) {
        ask_worker(step, offsetof(tcp_request_t, offer) + offer_length);
        return;
    }
    if (index >= FROM_WORKER) {
        if (index == FROM_WORKER) {
            challenge_worker();
        } else {
            shake_hands(index, step.turns % MOST_HANDSHAKE_TURNS,
                        (uct_bytes_t){&go_on, sizeof(go_on)});
            tcp_tls_destroy(&sessions[index]);
        }
        put(index, (char *)&step + sizeof(step.turns), sizeof(tcp_answer_t));
        return;
    }
    if (offer_length > CLIENT_ADDRESS_AT) {
        fuzz_repair_address(request.offer + CLIENT_ADDRESS_AT, offer_length - CLIENT_ADDRESS_AT);
    }
    if (shake_hands(index, step.turns % MOST_HANDSHAKE_TURNS,
                    (uct_bytes_t){(char *)&step + sizeof(step.turns), sizeof(step.greeting)})) {
        put(index, &request, offsetof(tcp_request_t, offer) + offer_length);
    }
    if (!request.encrypts) {
        tcp_tls_destroy(&sessions[index]);
    }
}

/* Cut, or padded with zeros, to the length that its frame gives. */
static void send_frame(unsigned index, uct_bytes_t bytes)
{
    static char padded[LONGEST_PADDED];
    tcp_frame_t frame;
    size_t length;

    fuzz_take(&(uct_bytes_t){bytes.data, bytes.length}, &frame, sizeof(frame));
    length =
        ucs_min(sizeof(frame) + frame.header_length + frame.padding + frame.length, sizeof(padded));
    fuzz_take(&bytes, padded, length);
    put(index, padded, length);
}

static void send_step(unsigned kind, uct_bytes_t bytes)
{
    unsigned index = (kind >> STEP_OWN_SHIFT) % SOCKETS;
    int fd = socket_for(index);
    bool reads = !(kind >> STEP_OWN_SHIFT & SOCKETS);
    bool shakes_hands = (kind & STEP_WAY_MASK) == GREETING && (kind & STEP_REPAIRED);

    if (reads && !shakes_hands) {
        recv(fd, NULL, UCT_MAX_PAYLOAD, MSG_TRUNC);
    }
    if ((kind & STEP_WAY_MASK) == HANG_UP) {
        shutdown(fd, SHUT_WR);
        if (kind & STEP_REPAIRED) {
            tcp_tls_destroy(&sessions[index]);
            ucs_close(&sockets[index]);
        }
    } else if (!(kind & STEP_REPAIRED)) {
        send(fd, bytes.data, bytes.length, MSG_NOSIGNAL);
    } else if (shakes_hands) {
        send_handshake(index, bytes);
    } else {
        send_frame(index, bytes);
    }
}

static void hang_up(void)
{
    for (unsigned i = 0; i < SOCKETS; i++) {
        tcp_tls_destroy(&sessions[i]);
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
    static unsigned offers;
    handshake_t step = {0,
                        {TCP_MAGIC, TCP_WIRE_VERSION, 0, is_to_listener ? 0 : addresses[0].id},
                        {.encrypts = offers++ % 3 == 0, .dialled = {4, {127, 0, 0, 1}}}};

    session_record(GREETING | STEP_REPAIRED | recorded_socket, &step,
                   offsetof(handshake_t, request.offer));
    session_record_more(offer.data, offer.length);
}

static void record_message(const uct_message_t *message)
{
    tcp_answer_t answer = {.magic = TCP_MAGIC, .version = TCP_WIRE_VERSION, .status = UCS_OK};
    tcp_frame_t frame = {.length = (uint32_t)message->length,
                         .id = (uint8_t)message->header.id,
                         .header_length = (uint8_t)message->header.length};

    if (owes_answer) {
        session_record(GREETING | STEP_REPAIRED | recorded_socket, &(uint8_t){0}, 1);
        session_record_more(&answer, sizeof(answer));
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
