/*
 * The single copy between two address spaces.
 *
 * A get is cut into chunks that either side may claim: the getter reads them with
 * process_vm_readv while the peer, if it is making progress, writes others with
 * process_vm_writev. Both cores copy, and a busy peer stalls nobody. A chunk that the peer has
 * taken must be waited for, even to fail the copy: until then it may write to the buffer. If the
 * peer has stopped, the chunk is taken back instead.
 *
 * A put to a region is shared in the same way, with the peer reading its chunks from our buffer.
 */
#include <uct/sm/sm.h>

#include <errno.h>
#include <poll.h>
#include <sys/uio.h>
#include <ucs/sys/process.h>
#include <unistd.h>

#define LONGEST_CHUNK (512 * UCS_KIB) /* the system call's own cost is then a few percent */
#define SHORTEST_CHUNK (16 * UCS_KIB) /* below this that cost outweighs a second core */
#define HEAD_START (4 * UCS_KIB)      /* what we read while the call for help travels */

/* A cut costs a system call, which is wasted on a peer that has no core or no time to help. */
enum { MOST_UNCUT = 15 };

static const char refused[] =
    "the kernel refuses process_vm_readv (see kernel.yama.ptrace_scope, or the seccomp profile)";

/* The kernel finds a process's memory through its main thread. */
static const char unreachable[] = "the peer's main thread has ended";

/* Reads or writes the peer's memory. `there` is a struct iovec or an sm_target_t. */
static ucs_status_t call_kernel(sm_conn_t *conn, bool write, struct iovec here, const void *there)
{
    ssize_t moved = write ? process_vm_writev(conn->pid, &here, 1, there, 1, 0)
                          : process_vm_readv(conn->pid, &here, 1, there, 1, 0);

    if (moved == (ssize_t)here.iov_len) {
        return UCS_OK;
    }
    if (moved < 0 && errno == ESRCH) {
        conn->base.no_copy_reason = unreachable;
    } else if (moved < 0 && errno != EFAULT && errno != ENOMEM && !write) {
        conn->base.no_copy_reason = refused;
    }
    return UCS_ERR_UNSUPPORTED;
}

static bool read_identity(sm_conn_t *conn, sm_identity_t *identity)
{
    struct iovec there = {(void *)(uintptr_t)conn->peer.identity_address, sizeof(*identity)};

    return call_kernel(conn, false, (struct iovec){identity, sizeof(*identity)}, &there) ==
               UCS_OK &&
           identity->token == conn->peer.token;
}

/*
 * A dead peer's process id may have been reused by the time that we next make progress. Ids take
 * far longer than the kernel's tick to come round, so one check a tick is enough.
 */
static ucs_status_t check_pid(sm_conn_t *conn)
{
    struct pollfd ends[] = {{conn->socket.watch.fd, POLLRDHUP, 0},
                            {conn->process.watch.fd, POLLIN, 0}};
    long tick = ucs_tick();
    bool has_ended;

    if (conn->peer_gone) {
        return UCS_ERR_CONNECTION_RESET;
    }
    if (tick == conn->alive_in_tick) {
        return UCS_OK;
    }
    has_ended = TEMP_FAILURE_RETRY(poll(ends, UCS_ARRAY_LENGTH(ends), 0)) > 0;
    if (conn->socket.watch.fd < 0 || sm_conn_has_no_socket(conn)) {
        if (!read_identity(conn, &(sm_identity_t){0})) {
            return UCS_ERR_UNSUPPORTED;
        }
    } else if (has_ended) {
        return UCS_ERR_CONNECTION_RESET;
    }
    conn->alive_in_tick = tick;
    return UCS_OK;
}

static ucs_status_t read_bytes(sm_conn_t *conn, void *local, uint64_t remote, size_t length)
{
    struct iovec there = {(void *)(uintptr_t)remote, length};
    ucs_status_t status = check_pid(conn);

    return status == UCS_OK ? call_kernel(conn, false, (struct iovec){local, length}, &there)
                            : status;
}

static ucs_status_t write_bytes(sm_conn_t *conn, void *local, const sm_target_t *to, size_t length)
{
    ucs_status_t status = check_pid(conn);

    return status == UCS_OK ? call_kernel(conn, true, (struct iovec){local, length}, to) : status;
}

static bool has_gate(sm_conn_t *conn)
{
    sm_identity_t identity;

    if (conn->gate == NULL && !conn->lacks_gate) {
        conn->lacks_gate = !read_identity(conn, &identity) || !sm_gate_map(conn, &identity);
    }
    return conn->gate != NULL;
}

/* Reading the stamp takes a system call, which the gate's count of unmaps can often save. */
static bool region_is_live(sm_conn_t *conn, const uct_copy_t *copy)
{
    uint64_t unmaps, word = 0;

    if (copy->stamp.address == 0) {
        return true;
    }
    unmaps = has_gate(conn) ? conn->gate->unmaps : 0;
    if (conn->gate != NULL && conn->live.stamp == copy->stamp.value &&
        conn->live.unmaps == unmaps) {
        return true;
    }
    if (read_bytes(conn, &word, copy->stamp.address, sizeof(word)) != UCS_OK ||
        word != copy->stamp.value) {
        return false;
    }
    conn->live.stamp = word;
    conn->live.unmaps = unmaps;
    return true;
}

void sm_copy_probe(sm_conn_t *conn)
{
    if (!conn->base.iface->params.may_copy || !conn->peer.may_copy) {
        conn->base.no_copy_reason =
            "UCX_TLS leaves out cma, or valgrind would miss its writes, here or at the peer";
    } else if (conn->pid == 0) {
        conn->base.no_copy_reason = "the peer is in a PID namespace that this process cannot see";
    } else if (!read_identity(conn, &(sm_identity_t){0}) && conn->base.no_copy_reason != refused) {
        conn->base.no_copy_reason = "the peer's worker or main thread had ended when it was tried";
    }
}

void sm_copy(uct_conn_t *base, uct_copy_t *copy)
{
    sm_conn_t *conn = sm_conn_of(base);

    copy->status = UCS_OK;
    copy->started = 0;
    copy->unfinished = 1; /* for the bytes that no chunk covers yet */
    ucs_list_append(&conn->copies, &copy->link);
    sm_conn_schedule(conn);
}

/* Pairs with the fence in finish_part, after which the owner reads the count. */
void sm_recall(uct_conn_t *base)
{
    sm_conn_of(base)->tx->recalls++;
    atomic_thread_fence(memory_order_seq_cst);
}

uint32_t sm_count_recalls(uct_conn_t *base)
{
    return sm_conn_of(base)->rx->recalls;
}

static void finish_part(sm_conn_t *conn, uct_copy_t *copy, ucs_status_t status)
{
    ucs_assert(copy->unfinished > 0);
    if (status != UCS_OK) {
        copy->status = status;
    }
    if (--copy->unfinished > 0) {
        return;
    }
    /* A peer that has halted has taken its buffer back, so what was read may be anything. */
    atomic_thread_fence(memory_order_seq_cst);
    if (conn->rx->sender_halted) {
        copy->status = UCS_ERR_CONNECTION_RESET;
    } else if (copy->status == UCS_OK && !copy->is_put && !region_is_live(conn, copy)) {
        copy->status = UCS_ERR_UNSUPPORTED;
    }
    copy->done(copy, copy->status);
}

static void finish_starting(sm_conn_t *conn, uct_copy_t *copy, ucs_status_t status)
{
    ucs_list_remove(&copy->link);
    finish_part(conn, copy, status);
}

static ucs_status_t put_to_buffer(sm_conn_t *conn, void *local, uint64_t remote, size_t length)
{
    ucs_status_t status = UCS_ERR_CONNECTION_RESET;

    atomic_store_explicit(&conn->tx->put.address, remote, memory_order_relaxed);
    atomic_store_explicit(&conn->tx->put.length, length, memory_order_relaxed);
    /* Pairs with sm_halt: either the peer sees this flag and waits, or we see that it halted. */
    conn->tx->sender_puts = 1;
    if (!conn->tx->receiver_halted) {
        status = write_bytes(conn, local, &conn->tx->put, length);
    }
    conn->tx->sender_puts = 0;
    return status;
}

static ucs_status_t put_to_region(sm_conn_t *conn, const uct_copy_t *copy, size_t offset,
                                  size_t length)
{
    ucs_status_t status = UCS_ERR_UNSUPPORTED;
    sm_gate_slot_t *slot =
        has_gate(conn) ? sm_gate_enter(conn, copy->stamp.value, copy->remote + offset, length)
                       : NULL;

    if (slot != NULL) {
        if (!conn->tx->receiver_halted && region_is_live(conn, copy)) {
            status = write_bytes(conn, (char *)copy->local + offset, &slot->to, length);
        }
        sm_gate_leave(slot);
    }
    return status;
}

static void put_some(sm_conn_t *conn, uct_copy_t *copy)
{
    size_t length = ucs_min(copy->length - copy->started, LONGEST_CHUNK);
    ucs_status_t status = put_to_buffer(conn, (char *)copy->local + copy->started,
                                        copy->remote + copy->started, length);

    copy->started += length;
    if (status != UCS_OK || copy->started == copy->length) {
        finish_starting(conn, copy, status);
    }
}

/* An even number of chunks, so that each core keeps to its own parts of a buffer that is reused. */
static size_t chunk_length(const sm_conn_t *conn, const uct_copy_t *copy)
{
    size_t pairs = (copy->length + 2 * LONGEST_CHUNK - 1) / (2 * LONGEST_CHUNK);
    size_t even = copy->length >= 2 * SHORTEST_CHUNK && conn->uncut_left == 0
                      ? ucs_align_up((copy->length + 2 * pairs - 1) / (2 * pairs), 4096)
                      : copy->length;
    size_t wanted = even + (conn->open_chunks == 0 ? HEAD_START : 0);

    return ucs_min(ucs_min(wanted, LONGEST_CHUNK), copy->length - copy->started);
}

static void offer_chunk(sm_conn_t *conn, uct_copy_t *copy)
{
    unsigned index = conn->next_chunk;
    sm_chunk_t *shared = &conn->tx->chunks[index];
    size_t length = chunk_length(conn, copy);
    /*
     * A peer that stopped while writing an earlier chunk may still hold this slot. And without a
     * /proc for our namespace, a chunk could not be taken back.
     */
    bool is_shared =
        shared->state != SM_CHUNK_TAKEN && sm_conn_iface(conn)->identity.pid_namespace != 0;
    /* The peer gets every second chunk. If no other is open, we read this one ourselves at once. */
    bool is_for_peer = is_shared && conn->open_chunks > 0 &&
                       !conn->chunks[(index + SM_CHUNKS - 1) % SM_CHUNKS].is_for_peer;

    ucs_assert(conn->chunks[index].copy == NULL && conn->open_chunks < SM_CHUNKS);
    conn->chunks[index] =
        (struct sm_chunk_record){copy, copy->started, length, is_for_peer, is_shared};
    if (is_shared) {
        atomic_store_explicit(&shared->remote, copy->remote + copy->started, memory_order_relaxed);
        atomic_store_explicit(&shared->region_slot, copy->region_slot, memory_order_relaxed);
        atomic_store_explicit(&shared->region_stamp, copy->is_put ? copy->stamp.value : 0,
                              memory_order_relaxed);
        atomic_store_explicit(&shared->local.address, (uintptr_t)copy->local + copy->started,
                              memory_order_relaxed);
        atomic_store_explicit(&shared->local.length, length, memory_order_relaxed);
        /* Pairs with the exchange in sm_copy_help. */
        atomic_store_explicit(&shared->state, SM_CHUNK_OFFERED, memory_order_release);
    }
    conn->open_chunks++;
    if (is_for_peer) {
        sm_ring_ask(conn, (uct_header_t){.id = index}, SM_HELP);
    }
    conn->next_chunk = (index + 1) % SM_CHUNKS;
    copy->unfinished++;
    copy->started += length;
    if (copy->started == copy->length) {
        conn->uncut_left -= conn->uncut_left > 0;
        finish_starting(conn, copy, UCS_OK);
    }
}

static sm_chunk_state_t state_of(const sm_conn_t *conn, unsigned index)
{
    return conn->chunks[index].is_shared ? conn->tx->chunks[index].state : SM_CHUNK_FREE;
}

/* Returns the chunk's state; if that is SM_CHUNK_OFFERED, the offer has been withdrawn. */
static sm_chunk_state_t reclaim_chunk(sm_conn_t *conn, unsigned index)
{
    _Atomic uint32_t *shared = &conn->tx->chunks[index].state;
    uint32_t state = state_of(conn, index);

    if (state == SM_CHUNK_OFFERED) {
        atomic_compare_exchange_strong(shared, &state, SM_CHUNK_FREE);
    }
    return state;
}

static void close_chunk(sm_conn_t *conn, unsigned index, ucs_status_t status)
{
    uct_copy_t *copy = conn->chunks[index].copy;

    ucs_assert(copy != NULL && conn->open_chunks > 0);
    conn->chunks[index].copy = NULL;
    conn->open_chunks--;
    conn->waiting_since = 0;
    finish_part(conn, copy, status);
}

/*
 * After a long wait, empties the targets that the peer may be about to use. Returns true if
 * /proc then shows none of its threads inside a single copy, so it can touch nothing more. A
 * call that finds its target empty only refuses the chunk, so a slow peer comes to no harm.
 */
static bool take_back_if_stopped(sm_conn_t *conn)
{
    bool is_first = conn->waiting_since == 0;
    unsigned taken = 0;

    if (ucs_wait_has_just_stalled(&conn->waiting_since)) {
        ucs_warn("a transfer is waiting for process %d, which may be using its buffer; it ends "
                 "when that process continues or exits",
                 conn->pid);
    }
    if (is_first) {
        conn->next_look = conn->waiting_since + SM_WRITER_PATIENCE_SECONDS;
    }
    if (is_first || ucs_now() < conn->next_look) {
        return false;
    }
    conn->next_look = ucs_now() + SM_WRITER_PATIENCE_SECONDS;
    for (unsigned index = 0; index < SM_CHUNKS; index++) {
        if (conn->chunks[index].copy != NULL && state_of(conn, index) == SM_CHUNK_TAKEN) {
            conn->tx->chunks[index].local.length = 0;
            taken |= 1U << index;
        }
    }
    if (ucs_process_may_be_copying(conn->pid, sm_spares(conn))) {
        return false;
    }
    for (unsigned index = 0; index < SM_CHUNKS; index++) {
        conn->chunks[index].is_shared &= !(taken >> index & 1);
    }
    return true;
}

static ucs_status_t copy_chunk(sm_conn_t *conn, const struct sm_chunk_record *chunk)
{
    const uct_copy_t *copy = chunk->copy;
    ucs_status_t status;
    double start;

    if (copy->is_put) {
        return put_to_region(conn, copy, chunk->offset, chunk->length);
    }
    start = copy->source_id != 0 && chunk->length >= SHORTEST_CHUNK ? ucs_now() : 0;
    status = read_bytes(conn, (char *)copy->local + chunk->offset, copy->remote + chunk->offset,
                        chunk->length);
    if (start != 0 && status == UCS_OK) {
        sm_note_cost(&sm_conn_iface(conn)->race.kernel, ucs_now() - start, chunk->length);
    }
    return status;
}

/* Closes the chunks that the peer has copied, and copies at most one of ours or of the peer's. */
static bool advance_chunks(sm_conn_t *conn, bool is_for_peer, unsigned *closed)
{
    for (unsigned age = 0; age < SM_CHUNKS && conn->open_chunks > 0; age++) {
        unsigned index = (conn->next_chunk + age) % SM_CHUNKS;
        const struct sm_chunk_record *chunk = &conn->chunks[index];
        sm_chunk_state_t state;

        if (chunk->copy == NULL) {
            continue;
        }
        state =
            chunk->is_for_peer == is_for_peer ? reclaim_chunk(conn, index) : state_of(conn, index);
        if (state == SM_CHUNK_WRITTEN) {
            conn->help_missed = conn->uncut_left = 0;
            close_chunk(conn, index, UCS_OK);
            ++*closed;
        } else if (state != SM_CHUNK_TAKEN && chunk->is_for_peer == is_for_peer) {
            if (is_for_peer) {
                conn->uncut_left = conn->help_missed;
                conn->help_missed = ucs_min(2 * conn->help_missed + 1, MOST_UNCUT);
            }
            close_chunk(conn, index, copy_chunk(conn, chunk));
            ++*closed;
            return true;
        }
    }
    return false;
}

/* The peer's share is copied here only when there is nothing else to do. */
static unsigned copy_next_chunk(sm_conn_t *conn)
{
    unsigned closed = 0;

    if (!advance_chunks(conn, false, &closed) && closed == 0) {
        advance_chunks(conn, true, &closed);
    }
    if (closed == 0 && conn->open_chunks > 0) {
        take_back_if_stopped(conn);
    }
    return closed;
}

void sm_copy_take_piece(sm_conn_t *conn, const char *header, const char *data, size_t length)
{
    uct_copy_t *copy = sm_relay_take(conn, header, data, length);

    if (copy != NULL) {
        finish_starting(conn, copy, UCS_OK);
    }
}

unsigned sm_copy_progress(sm_conn_t *conn)
{
    unsigned answered = sm_relay_answer(conn);

    if (!ucs_list_is_empty(&conn->relay.asked)) {
        sm_relay_wait(conn);
    }
    while (!ucs_list_is_empty(&conn->copies) && conn->chunks[conn->next_chunk].copy == NULL) {
        uct_copy_t *copy = ucs_container_of(conn->copies.next, uct_copy_t, link);

        if (copy->status != UCS_OK) {
            finish_starting(conn, copy, copy->status);
            return 1;
        }
        if (copy->is_put && !copy->is_to_region) {
            put_some(conn, copy);
            return 1;
        }
        if (ucs_list_count(&conn->relay.asked, SM_ASKS) == SM_ASKS) {
            break;
        }
        if (copy->started > 0 || !sm_relay_ask(conn, copy)) {
            offer_chunk(conn, copy);
        }
    }
    return answered + copy_next_chunk(conn);
}

/* The region stays mapped meanwhile, and vouches for the address that the peer has given. */
static ucs_status_t help_put(sm_conn_t *conn, sm_chunk_t *chunk, uint64_t stamp, size_t length)
{
    const uct_upcalls_t *upcalls = conn->base.iface->params.upcalls;
    uint64_t address = chunk->remote;
    void *region = upcalls->hold_region(&conn->base, chunk->region_slot, stamp, address, length);
    ucs_status_t status = region != NULL ? check_pid(conn) : UCS_ERR_UNSUPPORTED;

    if (status == UCS_OK) {
        status = call_kernel(conn, false, (struct iovec){(void *)(uintptr_t)address, length},
                             &chunk->local);
    }
    if (region != NULL) {
        upcalls->release_region(region);
    }
    return status;
}

/*
 * A get's addresses come from the peer, but only the kernel follows them, and a peer that passed
 * the probe could read this process's memory itself.
 */
void sm_copy_help(sm_conn_t *conn, unsigned index)
{
    sm_chunk_t *chunk = &conn->rx->chunks[index];
    uint32_t offered = SM_CHUNK_OFFERED;
    ucs_status_t status = UCS_ERR_UNSUPPORTED;
    size_t length;

    if (conn->base.no_copy_reason != NULL || conn->peer_gone || conn->halted ||
        !atomic_compare_exchange_strong(&chunk->state, &offered, SM_CHUNK_TAKEN)) {
        return;
    }
    length = chunk->local.length;
    if (length > 0 && length <= LONGEST_CHUNK) {
        uint64_t stamp = chunk->region_stamp;

        status = stamp != 0
                     ? help_put(conn, chunk, stamp, length)
                     : write_bytes(conn, (void *)(uintptr_t)chunk->remote, &chunk->local, length);
    }
    chunk->state = status == UCS_OK ? SM_CHUNK_WRITTEN : SM_CHUNK_REFUSED;
}

static void fail_chunks(sm_conn_t *conn)
{
    for (unsigned index = 0; index < SM_CHUNKS; index++) {
        if (conn->chunks[index].copy != NULL &&
            (reclaim_chunk(conn, index) != SM_CHUNK_TAKEN || conn->peer_gone)) {
            close_chunk(conn, index, UCS_ERR_CONNECTION_RESET);
        }
    }
}

bool sm_copy_abandon(sm_conn_t *conn)
{
    bool peer_puts = !conn->peer_gone && !conn->peer_writes_ended && conn->rx->sender_puts;

    conn->relay.owed_count = 0;
    if (!ucs_list_is_empty(&conn->relay.asked)) {
        sm_relay_drop(conn);
    }
    while (!ucs_list_is_empty(&conn->copies)) {
        finish_starting(conn, ucs_container_of(conn->copies.next, uct_copy_t, link),
                        UCS_ERR_CONNECTION_RESET);
    }
    fail_chunks(conn);
    if (peer_puts) {
        conn->rx->put.length = 0;
    }
    if ((peer_puts || conn->open_chunks > 0) && !take_back_if_stopped(conn)) {
        return false;
    }
    fail_chunks(conn);
    conn->peer_writes_ended = true;
    return true;
}
