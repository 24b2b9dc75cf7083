/*
 * GPUDirect RDMA: GPU memory, registered by dma-buf or else by a peer memory module. Registrations
 * of plain allocations are kept, by buffer id. Other memory can be remapped under the same id, so
 * its registration serves only while a transfer holds it.
 */
#include <uct/ib/ib_port.h>

#include <stdlib.h>
#include <ucs/sys/sys.h>

enum { MAX_KEPT = 64, SWEEP_SECONDS = 1 };

typedef struct ib_gpu_entry {
    ucs_list_t link;
    ib_port_t *port;
    struct ibv_mr *region;
    ucs_range_t range;
    const void *inside; /* an address of the allocation */
    uint64_t id;
    bool is_kept;
    unsigned peer_access;
    unsigned users;
} entry_t;

static void drop_if_idle(entry_t *entry)
{
    ucs_list_remove(&entry->link);
    if (entry->users == 0) {
        verbs.ibv_dereg_mr(entry->region);
        free(entry);
    }
}

static void drop_all(ib_port_t *port)
{
    ucs_list_for_each_entry (entry_t, entry, &port->gpu_entries, link) {
        drop_if_idle(entry);
    }
}

static struct ibv_mr *try_both_ways(ib_port_t *port, const uct_memory_t *memory, uintptr_t start,
                                    size_t size, unsigned access, bool *lacks_room)
{
    ucs_range_t pages = ucs_pages_of(start, size);
    struct ibv_mr *region = NULL;
    int fd;

    errno = 0; /* the driver may refuse without setting it */
    fd = uct_gpu_export_pages(memory, pages.start, pages.end - pages.start);
    if (fd >= 0) {
        region =
            verbs.ibv_reg_dmabuf_mr(port->pd, start - pages.start, size, start, fd, (int)access);
    }
    *lacks_room = errno == ENOMEM || errno == EMFILE;
    ucs_close(&fd);
    if (region == NULL) {
        region = verbs.ibv_reg_mr_iova2(port->pd, (void *)start, size, start, access);
        *lacks_room |= errno == ENOMEM;
    }
    return region;
}

/*
 * The caller holds the mutex. A port that has never registered plain GPU memory, and refuses it
 * with room to spare, is not asked again.
 */
static struct ibv_mr *register_range(ib_port_t *port, const uct_memory_t *memory, uintptr_t start,
                                     size_t size, unsigned access)
{
    struct ibv_mr *region;
    ucs_reason_t reason;
    bool lacks_room;

    if (uct_gpu_synchronize_memops(memory, &reason) != UCS_OK) {
        ucs_diag("staging %zu bytes of GPU memory: %s", size, reason.text);
        return NULL;
    }
    region = try_both_ways(port, memory, start, size, access, &lacks_room);
    if (region == NULL && lacks_room && !ucs_list_is_empty(&port->gpu_entries)) {
        drop_all(port);
        region = try_both_ways(port, memory, start, size, access, &lacks_room);
    }
    if (region != NULL) {
        port->has_taken_gpus = true;
        return region;
    }
    port->refuses_gpus = memory->sharing == UCT_BY_HANDLE && !lacks_room && !port->has_taken_gpus;
    ucs_log(port->all->gpu.direct_rdma == UCS_CHOICE_YES ? UCS_LOG_LEVEL_WARN : UCS_LOG_LEVEL_DIAG,
            "staging %zu bytes of GPU memory: %s: %s", size, port->name,
            lacks_room
                ? "there is no room to register it; check the GPU's BAR1, ulimit -l and ulimit -n"
                : "neither dma-buf nor a peer memory module takes it");
    return NULL;
}

static bool may_register(const ib_port_t *port, const void *address, size_t length,
                         uct_memory_t *memory)
{
    ucs_reason_t reason;

    return port->all->gpu.direct_rdma != UCS_CHOICE_NO && !port->refuses_gpus &&
           uct_gpu_query(address, length, memory, &reason) == UCS_OK &&
           memory->type == UCS_MEMORY_TYPE_CUDA;
}

struct ibv_mr *ib_gpu_register(ib_port_t *port, const void *address, size_t length, unsigned access)
{
    struct ibv_mr *region = NULL;
    uct_memory_t memory;

    if (may_register(port, address, length, &memory)) {
        pthread_mutex_lock(&port->gpu_sweeper.mutex);
        region = register_range(port, &memory, (uintptr_t)address, length, access);
        pthread_mutex_unlock(&port->gpu_sweeper.mutex);
    }
    return region;
}

/* A registration keeps freed memory from the GPU's other users. */
static void drop_freed_and_oldest(ib_port_t *port, unsigned most)
{
    unsigned rank = 0;

    ucs_list_for_each_entry (entry_t, entry, &port->gpu_entries, link) {
        uct_memory_t memory;
        ucs_reason_t reason;

        if (++rank > most || uct_gpu_query(entry->inside, 1, &memory, &reason) != UCS_OK ||
            memory.id != entry->id) {
            drop_if_idle(entry);
        }
    }
}

/* The driver announces no free, and the program may make no further transfer. */
static bool sweep(ucs_patrol_t *sweeper)
{
    ib_port_t *port = ucs_container_of(sweeper, ib_port_t, gpu_sweeper);

    drop_freed_and_oldest(port, MAX_KEPT);
    return !ucs_list_is_empty(&port->gpu_entries);
}

static entry_t *add(ib_port_t *port, const uct_memory_t *memory, const void *address, size_t length,
                    unsigned access)
{
    const uct_gpu_options_t *options = &port->all->gpu;
    bool is_kept = uct_sharing_lasts(memory->sharing) && options->keeps_registrations &&
                   ucs_patrol_start(&port->gpu_sweeper, "tagwire-gdr");
    bool is_whole =
        is_kept && options->registers_whole &&
        (double)memory->size <= options->max_whole_share * (double)uct_gpu_capacity(memory);
    uintptr_t start = is_whole ? memory->base : (uintptr_t)address;
    size_t size = is_whole ? memory->size : length;
    entry_t *entry = malloc(sizeof(*entry));

    drop_freed_and_oldest(port, MAX_KEPT - 1);
    if (entry != NULL) {
        *entry = (entry_t){
            .port = port,
            .range = {start, start + size},
            .inside = address,
            .id = memory->id,
            .is_kept = is_kept,
            .peer_access = access & IB_PEER_ACCESS,
            .region = register_range(port, memory, start, size,
                                     IBV_ACCESS_LOCAL_WRITE | access | ib_ordering_of(port))};
    }
    if (entry == NULL || entry->region == NULL) {
        free(entry);
        return NULL;
    }
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a freed entry has left the list */
    ucs_list_append(port->gpu_entries.next, &entry->link);
    if (is_kept) {
        ucs_patrol_wake(&port->gpu_sweeper);
    }
    return entry;
}

/* With UCX_IB_REVOKE_KEYS=n a key outlasts its transfer, so a reader never gets one that writes. */
static bool has_rights_for(const entry_t *entry, unsigned access)
{
    return !(access & IB_PEER_ACCESS) || entry->peer_access == (access & IB_PEER_ACCESS);
}

struct ibv_mr *ib_gpu_get(ib_port_t *port, const void *address, size_t length, unsigned access,
                          entry_t **entry_p)
{
    entry_t *found = NULL;
    uct_memory_t memory;

    if (*entry_p != NULL || !may_register(port, address, length, &memory)) {
        return *entry_p != NULL ? (*entry_p)->region : NULL;
    }
    pthread_mutex_lock(&port->gpu_sweeper.mutex);
    ucs_list_for_each_entry (entry_t, entry, &port->gpu_entries, link) {
        if ((!entry->is_kept || entry->id == memory.id) && has_rights_for(entry, access) &&
            entry->range.start <= (uintptr_t)address &&
            (uintptr_t)address + length <= entry->range.end) {
            ucs_list_remove(&entry->link);
            ucs_list_append(port->gpu_entries.next, &entry->link);
            found = entry;
            break;
        }
    }
    *entry_p = found = found != NULL ? found : add(port, &memory, address, length, access);
    if (found != NULL) {
        found->users++;
    }
    pthread_mutex_unlock(&port->gpu_sweeper.mutex);
    return found != NULL ? found->region : NULL;
}

void ib_gpu_put(entry_t *entry, bool may_keep)
{
    ib_port_t *port = entry->port;

    pthread_mutex_lock(&port->gpu_sweeper.mutex);
    entry->users--;
    if (!may_keep || !ucs_list_is_linked(&entry->link) || (!entry->is_kept && entry->users == 0)) {
        drop_if_idle(entry);
    }
    pthread_mutex_unlock(&port->gpu_sweeper.mutex);
}

void ib_gpu_init(ib_port_t *port)
{
    ucs_patrol_init(&port->gpu_sweeper, sweep, SWEEP_SECONDS);
    ucs_list_init(&port->gpu_entries);
}

void ib_gpu_cleanup(ib_port_t *port)
{
    ucs_patrol_stop(&port->gpu_sweeper);
    drop_all(port);
}
