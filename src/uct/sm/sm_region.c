/*
 * One-sided access to regions: their keys, mapping a peer's region, and the gate.
 *
 * The gate keeps a peer's put out of a region that has been unmapped. The writer takes a slot, and
 * only then checks the region's stamp. The owner clears the stamp, and only then looks at the
 * slots. So either the writer gives up, or the owner sees it and waits. The gate belongs to the
 * context, since a put may come by a connection that no worker has accepted.
 */
#include <uct/sm/sm.h>

#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <ucs/sys/process.h>
#include <ucs/sys/shm.h>
#include <unistd.h>

enum { PID_BITS = 24 }; /* the kernel's ids have at most 22 */

static uint64_t writer_of(pid_t pid, sm_domain_t *domain)
{
    return ucs_process_start_time(pid, &domain->spares) << PID_BITS | (uint64_t)pid;
}

static pid_t pid_of(uint64_t writer)
{
    return (pid_t)(writer % UCS_BIT(PID_BITS));
}

void sm_gate_create(sm_domain_t *domain)
{
    ucs_reason_t reason;
    struct stat file;
    void *gate;
    int fd;

    domain->identity = (sm_identity_t){.pid_namespace = ucs_pid_namespace(), .gate_fd = -1};
    if (ucs_shm_create("tagwire-gate", sizeof(sm_gate_t), &fd, &reason) != UCS_OK ||
        ucs_shm_map(fd, sizeof(sm_gate_t), &gate, &reason) != UCS_OK) {
        ucs_diag("sm: puts from peers will come as messages: %s", reason.text);
        ucs_close(&fd);
        return;
    }
    domain->gate = gate;
    domain->identity.gate_fd = fd;
    domain->identity.gate_inode = fstat(fd, &file) == 0 ? file.st_ino : 0;
}

void sm_gate_destroy(sm_domain_t *domain)
{
    if (domain->gate != NULL) {
        munmap(domain->gate, sizeof(*domain->gate));
        close((int)domain->identity.gate_fd);
    }
}

bool sm_gate_map(sm_conn_t *conn, const sm_identity_t *identity)
{
    ucs_reason_t reason = {"it has no gate, or is in another PID namespace"};
    void *gate;

    if (identity->gate_fd < 0 || identity->pid_namespace == 0 ||
        identity->pid_namespace != ucs_pid_namespace() ||
        ucs_shm_map_from(conn->pid, (int)identity->gate_fd, identity->gate_inode, sizeof(sm_gate_t),
                         &gate, &reason) != UCS_OK) {
        ucs_diag("puts to process %d go as messages: %s", conn->pid, reason.text);
        return false;
    }
    conn->gate = gate;
    conn->writer = writer_of(getpid(), sm_conn_iface(conn)->domain);
    return true;
}

/* A second pass over the slots also takes those whose writers have died. */
sm_gate_slot_t *sm_gate_enter(sm_conn_t *conn, uint64_t stamp, uint64_t address, size_t length)
{
    for (unsigned i = 0; i < 2 * SM_GATE_SLOTS; i++) {
        sm_gate_slot_t *slot = &conn->gate->slots[(conn->writer + i) % SM_GATE_SLOTS];
        uint64_t writer = slot->writer;

        if ((writer == 0 || (i >= SM_GATE_SLOTS && ucs_process_is_gone(pid_of(writer)))) &&
            atomic_compare_exchange_strong(&slot->writer, &writer, conn->writer)) {
            atomic_store_explicit(&slot->to.address, address, memory_order_relaxed);
            atomic_store_explicit(&slot->to.length, length, memory_order_relaxed);
            slot->stamp = stamp; /* last, so that the owner's emptying of `to` is never undone */
            return slot;
        }
    }
    return NULL;
}

void sm_gate_leave(sm_gate_slot_t *slot)
{
    atomic_store_explicit(&slot->stamp, 0, memory_order_release);
    atomic_store_explicit(&slot->writer, 0, memory_order_release);
}

static bool may_be_writing(uint64_t writer, sm_domain_t *domain)
{
    uint64_t now = writer_of(pid_of(writer), domain);
    bool is_another = writer >> PID_BITS != 0 && now >> PID_BITS != 0 && now != writer;

    return writer != 0 && !is_another &&
           ucs_process_may_be_copying(pid_of(writer), &domain->spares);
}

static void wait_for_writer(sm_domain_t *domain, sm_gate_slot_t *slot, uint64_t stamp)
{
    double next_look = ucs_now() + SM_WRITER_PATIENCE_SECONDS;
    double waiting_since = 0;

    slot->to.length = 0;
    while (slot->stamp == stamp) {
        if (ucs_now() >= next_look) {
            if (!may_be_writing(slot->writer, domain)) {
                return;
            }
            next_look = ucs_now() + SM_WRITER_PATIENCE_SECONDS;
        }
        if (ucs_wait_has_just_stalled(&waiting_since)) {
            ucs_warn("ucp_mem_unmap is waiting for process %d to finish a put",
                     pid_of(slot->writer));
        }
        sched_yield();
    }
}

void sm_end_puts(uct_domain_t *base, uint64_t stamp)
{
    sm_domain_t *domain = ucs_container_of(base, sm_domain_t, base);
    sm_gate_t *gate = domain->gate;

    if (gate == NULL) {
        return;
    }
    gate->unmaps++;
    for (unsigned i = 0; i < SM_GATE_SLOTS; i++) {
        if (gate->slots[i].stamp == stamp) {
            wait_for_writer(domain, &gate->slots[i], stamp);
        }
    }
}

size_t sm_key_pack(const uct_region_t *region, void *to)
{
    sm_key_t key = {.stamp_address = (uintptr_t)region->stamp, .stamp = *region->stamp};
    struct stat file;

    if (region->fd >= 0 && fstat(region->fd, &file) == 0) {
        key.file_size = region->file_size;
        key.inode = file.st_ino;
        key.fd = region->fd;
    }
    memcpy(to, &key, sizeof(key));
    return sizeof(key);
}

static void map_region(const sm_conn_t *conn, const sm_key_t *packed, uct_key_t *key)
{
    ucs_reason_t reason;

    if (ucs_shm_map_from(conn->pid, (int)packed->fd, packed->inode, packed->file_size,
                         &key->mapping, &reason) == UCS_OK) {
        key->mapping_size = packed->file_size;
    } else {
        ucs_diag("not mapping a region of process %d: %s", conn->pid, reason.text);
    }
}

ucs_status_t sm_key_unpack(uct_conn_t *base, uct_bytes_t packed, size_t length, uct_key_t *key)
{
    sm_key_t fields;

    if (packed.length != sizeof(fields)) {
        return UCS_ERR_INVALID_PARAM;
    }
    memcpy(&fields, packed.data, sizeof(fields));
    *key = (uct_key_t){.stamp = {fields.stamp_address, fields.stamp}};
    if (fields.file_size > length && fields.file_size - length >= sizeof(fields.stamp) &&
        fields.file_size % sizeof(fields.stamp) == 0) {
        map_region(sm_conn_of(base), &fields, key);
    }
    return UCS_OK;
}

void sm_key_release(uct_key_t *key)
{
    if (key->mapping != NULL) {
        munmap(key->mapping, key->mapping_size);
    }
}
