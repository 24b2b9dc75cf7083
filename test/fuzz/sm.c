/*
 * sm: packets on the Unix socket, the cells and the ring of the peer's segment, and the words that
 * a receiver writes in the worker's. The single copy is off: with it, a peer may write anywhere.
 */
#include "session.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/un.h>
#include <ucs/sys/shm.h>
#include <ucs/sys/sys.h>
#include <uct/sm/sm_ring.h>

enum { PACKET = 1, CELL, WORD };

/* A step's own bits. */
enum {
    ON_ACCEPTED = 1 << STEP_OWN_SHIFT, /* a packet, on the socket that the worker made */
    IN_WORKERS = 1 << STEP_OWN_SHIFT,  /* a word, in the worker's segment */
    STALLS = 2 << STEP_OWN_SHIFT,      /* the peer does not consume what has come */
    WITH_SEGMENT = 4 << STEP_OWN_SHIFT,
    HANGS_UP = 8 << STEP_OWN_SHIFT,
};

typedef union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} one_descriptor_t;

extern const uct_transport_t uct_sm_transport;

static struct {
    int port;
    int sockets[2]; /* made, and accepted */
    int file;
    char *own_ring;
    char *files[2];    /* mapped: the peer's own, and the worker's */
    sm_segment_t *own; /* these two: in the file that the connection uses */
    sm_segment_t *workers;
    sm_position_t sent;
    sm_position_t taken;
} peer;

static sm_address_t address_of(bool of_peer)
{
    sm_address_t address;

    session_address(of_peer, &uct_sm_transport, &address, sizeof(address));
    return address;
}

static int open_socket(bool listens)
{
    static uint64_t ids[2];
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0);
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    socklen_t length = offsetof(struct sockaddr_un, sun_path) + 1;

    ids[listens] = ids[listens] != 0 ? ids[listens] : address_of(listens).socket_id;
    length += (socklen_t)sprintf(name.sun_path + 1, "tagwire-sm-%016" PRIx64, ids[listens]);
    FUZZ_CHECK(listens ? bind(fd, &name, length) == 0 && listen(fd, 1) == 0
                       : connect(fd, &name, length) == 0);
    return fd;
}

static char *map_file(int fd)
{
    ucs_reason_t reason;
    void *file;

    FUZZ_CHECK(ucs_shm_map(fd, sm_file_size(), &file, &reason) == UCS_OK);
    return file;
}

static sm_segment_t *segment_of(char *file, size_t index)
{
    return (void *)(file + index * sm_segment_stride());
}

static void write_to(char *file, size_t index)
{
    peer.own = segment_of(file, index);
    peer.own_ring = file + 2 * sm_segment_stride() + index * SM_RING_BYTES;
}

static void begin(ucp_worker_h victim)
{
    ucs_reason_t reason;

    (void)victim;
    memset(&peer, 0, sizeof(peer));
    peer.port = open_socket(true);
    peer.sockets[0] = peer.sockets[1] = -1;
    FUZZ_CHECK(ucs_shm_create("fuzz", sm_file_size(), &peer.file, &reason) == UCS_OK);
    peer.files[0] = map_file(peer.file);
    write_to(peer.files[0], 0);
    peer.workers = segment_of(peer.files[0], 1);
}

/* If the peer has connected too, each side goes on writing to its own file. */
static void look_for_file(int fd)
{
    one_descriptor_t control;
    struct msghdr message = {.msg_control = &control, .msg_controllen = sizeof(control)};
    int file;

    if (peer.files[1] == NULL && fd >= 0 && recvmsg(fd, &message, 0) >= 0 &&
        CMSG_FIRSTHDR(&message) != NULL) {
        memcpy(&file, CMSG_DATA(&control.header), sizeof(file));
        peer.files[1] = map_file(file);
        peer.workers = segment_of(peer.files[1], 0);
        if (peer.sockets[0] < 0) {
            write_to(peer.files[1], 1);
        }
        ucs_close(&file);
    }
}

/* Returns where the cell's payload is in the ring. */
static uint32_t pass_cell(sm_position_t *position, sm_control_t control)
{
    uint32_t start = sm_ring_start(position->bytes, control.kind);

    position->cells++;
    if (control.kind != SM_INLINE && control.kind != SM_HELP && control.kind != SM_ASK) {
        position->bytes = sm_ring_end(start, control.length);
    }
    return start % SM_RING_BYTES;
}

static void consume(void)
{
    for (;;) {
        sm_control_t control = {peer.workers->cells[peer.taken.cells % SM_CELLS].control};

        if (control.number != (uint16_t)(peer.taken.cells + 1)) {
            break;
        }
        pass_cell(&peer.taken, control);
    }
    peer.workers->consumed = peer.taken.word;
}

static void send_packet(unsigned kind, uct_bytes_t bytes)
{
    int *fd = &peer.sockets[(kind & ON_ACCEPTED) != 0];
    one_descriptor_t control = {.header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)bytes.data, bytes.length},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = kind & WITH_SEGMENT ? sizeof(control) : 0};

    if (*fd < 0 && !(kind & ON_ACCEPTED)) {
        *fd = open_socket(false);
    }
    /* Unrepaired, the descriptor is of something other than a segment. */
    memcpy(CMSG_DATA(&control.header), kind & STEP_REPAIRED ? &peer.file : &peer.port, sizeof(int));
    sendmsg(*fd, &message, MSG_NOSIGNAL);
    if (kind & HANGS_UP) {
        ucs_close(fd);
    }
}

/* The control word, the header, and then the payload, for the cell or the ring. */
static void write_cell(unsigned kind, uct_bytes_t bytes)
{
    sm_cell_t *cell = &peer.own->cells[peer.sent.cells % SM_CELLS];
    sm_control_t control;
    uint32_t start;

    fuzz_take(&bytes, &control, sizeof(control));
    start = pass_cell(&peer.sent, control);
    if (kind & STEP_REPAIRED) {
        control.number = (uint16_t)peer.sent.cells;
    }
    fuzz_take(&bytes, cell->bytes,
              control.kind == SM_INLINE ? SM_CELL_BYTES
                                        : ucs_min(control.header_length, SM_CELL_BYTES));
    fuzz_take(&bytes, peer.own_ring + start, ucs_min(bytes.length, SM_RING_BYTES - start));
    cell->control = control.word;
}

/* Two bytes say which word. */
static void write_word(sm_segment_t *segment, uct_bytes_t bytes)
{
    uint16_t index;

    fuzz_take(&bytes, &index, sizeof(index));
    fuzz_take(&bytes, (uint32_t *)segment + index % (sm_segment_stride() / 4 - 1),
              ucs_min(bytes.length, sizeof(uint64_t)));
}

static void send_step(unsigned kind, uct_bytes_t bytes)
{
    if (peer.sockets[1] < 0) {
        peer.sockets[1] = accept4(peer.port, NULL, NULL, SOCK_NONBLOCK);
    }
    look_for_file(peer.sockets[1]);
    if (!(kind & STALLS)) {
        consume();
    }
    if ((kind & STEP_WAY_MASK) == PACKET) {
        send_packet(kind, bytes);
    } else if ((kind & STEP_WAY_MASK) == CELL) {
        write_cell(kind, bytes);
    } else {
        write_word(kind & IN_WORKERS ? peer.workers : peer.own, bytes);
    }
}

/* The worker would wait for a peer that says it is writing, or that it lives on without a socket.
 */
static void hang_up(void)
{
    for (size_t i = 0; i < UCS_ARRAY_LENGTH(peer.files) && peer.files[i] != NULL; i++) {
        sm_segment_t *segments[] = {segment_of(peer.files[i], 0), segment_of(peer.files[i], 1)};

        for (size_t j = 0; j < UCS_ARRAY_LENGTH(segments); j++) {
            segments[j]->sender_puts = 0;
            segments[j]->has_no_socket = 0;
        }
        munmap(peer.files[i], sm_file_size());
    }
    ucs_close(&peer.file);
    ucs_close(&peer.port);
    ucs_close(&peer.sockets[0]);
    ucs_close(&peer.sockets[1]);
}

static void record_opening(session_opening_t opening)
{
    (void)opening;
    peer.sent.word = 0;
}

static void record_offer(uct_bytes_t offer, bool is_to_listener)
{
    sm_greeting_t greeting = {.token = address_of(false).token, .sender = address_of(true)};

    (void)is_to_listener;
    session_record(PACKET | STEP_REPAIRED | WITH_SEGMENT, &greeting,
                   offsetof(sm_greeting_t, offer));
    session_record_more(offer.data, offer.length);
}

static void record_message(const uct_message_t *message)
{
    sm_control_t control = {.id = (uint8_t)message->header.id,
                            .header_length = (uint8_t)message->header.length,
                            .length = (uint16_t)message->length};

    if (message->header.length + message->length > SM_CELL_BYTES) {
        control.kind = peer.sent.bytes % SM_RING_BYTES + message->length > SM_RING_BYTES
                           ? SM_RING_RESTART
                           : SM_RING;
    }
    pass_cell(&peer.sent, control);
    session_record(CELL | STEP_REPAIRED, &control, sizeof(control));
    session_record_more(message->header.data, message->header.length);
    session_record_more(session_payload(message).data, session_payload(message).length);
}

const session_transport_t session_transport = {
    .transports = "posix",
    .header_at = 1 + sizeof(sm_control_t),
    .begin = begin,
    .send = send_step,
    .hang_up = hang_up,
    .record_opening = record_opening,
    .record_offer = record_offer,
    .record_message = record_message,
};
