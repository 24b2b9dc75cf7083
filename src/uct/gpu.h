/*
 * GPU memory: what a pointer is, copies on streams of our own (cuda_copy), and mapping another
 * process's memory (cuda_ipc). The driver is never started here, and is always used in a context
 * that the program has made. Failures that have no `reason` are logged.
 */
#ifndef UCT_GPU_H
#define UCT_GPU_H

#include <ucs/memory/memory_type.h>
#include <ucs/memory/rcache.h>
#include <uct/uct.h>

/* How another process can map an allocation. */
typedef enum { UCT_PRIVATE, UCT_BY_HANDLE, UCT_BY_SEGMENT, UCT_BY_POOL } uct_sharing_t;

/* Only a plain allocation stays registered from one transfer to the next. */
static inline bool uct_sharing_lasts(unsigned sharing)
{
    return sharing == UCT_BY_HANDLE;
}

/* Other memory stays mapped only if the driver names the physical block behind it. */
static inline bool uct_mapping_lasts(unsigned sharing, uint64_t block)
{
    return sharing == UCT_BY_HANDLE || block != 0;
}

typedef struct {
    ucs_memory_type_t type; /* host, CUDA or managed; pinned host memory is host */
    uct_sharing_t sharing;
    int device;
    void *context; /* NULL for pool and virtual memory */
    void *pool;
    uintptr_t base; /* the allocation's base, size and id are 0 if the driver does not know them */
    size_t size;
    uint64_t id;
    uint64_t block; /* the physical memory's id, for a shareable pool or segment; or 0 */
} uct_memory_t;

/* Names a process among all hosts. It is part of the wire format. */
typedef struct {
    uint64_t host; /* ucs_boot_id */
    uint32_t pid_namespace;
    int32_t pid;
} uct_process_t;

static inline bool uct_processes_are_same(const uct_process_t *a, const uct_process_t *b)
{
    return a->host == b->host && a->pid_namespace == b->pid_namespace && a->pid == b->pid;
}

/* An owner's leave to touch its memory, which it can take back. It is part of the wire format. */
typedef struct {
    uint64_t number; /* 0 if there is no ticket */
    uint64_t gate_inode;
    int64_t gate_fd;
} uct_ticket_t;

/* What lets a process on the same host map an allocation. It is part of the wire format. */
typedef struct {
    uct_process_t owner;
    uint64_t id;
    uint64_t block;
    uint64_t base;
    uint64_t size;
    uint32_t sharing;
    int32_t fd; /* the owner's, or -1 */
    char handle[64];
    uct_ticket_t ticket; /* without one, the owner must know by other means when peers are done */
} uct_share_t;

typedef struct {
    bool may_copy;  /* UCX_TLS allows cuda_copy */
    bool may_share; /* and cuda_ipc */
    bool keeps_mappings;
    size_t most_mapped; /* bytes of one peer that stay mapped */
    double mapping_timeout;
    bool keeps_registrations;
    bool has_high_priority;
    bool stages_on_device;
    bool trusts_regions; /* a buffer in a mapped region is taken to have the region's type */
    bool registers_whole;
    double max_whole_share;
    ucs_choice_t direct_rdma;
    size_t staging_size[2]; /* on the host, and on the GPU */
} uct_gpu_options_t;

/* One worker's use of one GPU context. */
typedef struct uct_gpu uct_gpu_t;

/* All the GPU state of one worker. */
typedef struct {
    bool has_driver;
    unsigned copy_count; /* while 0, progress and arm have nothing to do */
    uct_gpu_options_t options;
    uct_process_t process;
    ucs_events_t *events;
    ucs_watch_t wakeup;
    ucs_timer_t timer;
    ucs_list_t all;
} uct_gpus_t;

/* Copies that go the same way complete in order. */
typedef enum { UCT_TO_HOST, UCT_TO_DEVICE, UCT_BETWEEN_DEVICES, UCT_WAYS } uct_way_t;

typedef struct uct_mapping uct_mapping_t;

typedef struct uct_gpu_copy {
    void (*done)(struct uct_gpu_copy *copy, ucs_status_t status);
    uct_mapping_t *mapping; /* or NULL; a copy that has started returns it, even with no progress */
    ucs_list_t link;
    void *event;
    double deadline;
} uct_gpu_copy_t;

typedef struct {
    void *bytes;
    size_t size;
    ucs_list_t *home;
    ucs_list_t link;
    ucs_declared_t declared;
} uct_staging_t;

/* gpu.c */
extern ucs_setting_group_t uct_gpu_settings;
enum { UCT_GPU_COPY, UCT_GPU_IPC };
extern const uct_transport_t *const uct_gpu_transports[]; /* names only; ended by NULL */
uct_gpu_options_t uct_gpu_options_read(const ucs_config_t *config);
/* UCX_CUDA_PATH; empty if it is not set. */
const char *uct_gpu_driver_folder(const ucs_config_t *config);

uct_process_t uct_this_process(void);

/* cuda_driver.c */
/* Loads the driver from this folder or, if that is empty, from the usual places. */
ucs_status_t uct_gpu_load(const char *folder, ucs_reason_t *reason);
/*
 * For a new context: loads the driver if the program has it, or may load it later. Loading is never
 * left to a transfer, since it takes the loader's lock and may run other libraries' code.
 */
void uct_gpu_load_if_needed(const uct_gpu_options_t *options);
bool uct_gpu_has_driver(void);

static inline bool uct_gpus_have_driver(const uct_gpus_t *gpus)
{
    return ucs_unlikely(gpus->has_driver);
}

/* cuda_memory.c: these calls need the driver. */
ucs_status_t uct_gpu_query(const void *address, size_t length, uct_memory_t *memory,
                           ucs_reason_t *reason);
/* Allocates in the calling thread's context. */
ucs_status_t uct_gpu_allocate(ucs_memory_type_t type, size_t size, void **address,
                              ucs_reason_t *reason);
void uct_gpu_free(void *address);
/* A dma-buf descriptor for whole pages, or -1. */
int uct_gpu_export_pages(const uct_memory_t *memory, uintptr_t start, size_t size);
/* Makes the program's blocking copies end before they return, as a network device needs. */
ucs_status_t uct_gpu_synchronize_memops(const uct_memory_t *memory, ucs_reason_t *reason);
/* How many shares cover these bytes: 1, except in virtual memory, whose segments count as equal. */
size_t uct_gpu_count_shares(const uct_memory_t *memory, const void *address, size_t length);
size_t uct_gpu_capacity(const uct_memory_t *memory);
/* The PCI address of the calling thread's GPU. False if it has none. */
bool uct_gpu_find_current(char *bus_id, size_t room);

/* cuda_context.c */
void uct_gpus_init(uct_gpus_t *gpus, const ucs_config_t *config, ucs_events_t *events);
void uct_gpus_cleanup(uct_gpus_t *gpus);
ucs_status_t uct_gpus_find(uct_gpus_t *gpus, const uct_memory_t *memory, uct_gpu_t **gpu_p,
                           ucs_reason_t *reason);
/* Bytes a second, of a copy within the GPU. */
double uct_gpu_bandwidth(const uct_gpu_t *gpu);

/* cuda_copy.c */
unsigned uct_gpus_progress(uct_gpus_t *gpus);
bool uct_gpus_arm(uct_gpus_t *gpus);
/* Waits for the copy, which takes about ten microseconds if it is short. */
ucs_status_t uct_gpu_copy_now(uct_gpu_t *gpu, void *to, const void *from, size_t length);
/* The same, where one end may be on another GPU. It asks the driver about both. */
ucs_status_t uct_gpu_copy_any_now(uct_gpu_t *gpu, void *to, const void *from, size_t length);
/* Unless it fails, `done` runs once, from progress. */
ucs_status_t uct_gpu_start_copy(uct_gpu_t *gpu, uct_gpu_copy_t *copy, uct_way_t way, void *to,
                                const void *from, size_t length);
/*
 * After UCS_ERR_BUSY from uct_gpu_borrow. `done` runs once, from progress: with UCS_OK when another
 * attempt may succeed, or with UCS_ERR_TIMED_OUT.
 */
void uct_gpu_await_unmapping(uct_gpu_t *gpu, uct_gpu_copy_t *copy);

/* A staging buffer of pinned host memory or GPU memory. NULL if none can be allocated. */
uct_staging_t *uct_staging_take(uct_gpu_t *gpu, bool is_on_gpu);

static inline void uct_staging_return(uct_staging_t *staging)
{
    ucs_list_append(staging->home->next, &staging->link);
}

/* cuda_export.c */
/* Why `peer` (if NULL, any process) cannot map the memory; NULL if only an attempt can tell. */
const char *uct_gpu_obstacle(const uct_memory_t *memory, const uct_process_t *self,
                             const uct_process_t *peer);
/* Describes memory to `peer` or, if NULL, to anyone. Shortens `length` to what one share covers. */
ucs_status_t uct_gpu_share(const uct_process_t *self, const uct_process_t *peer,
                           const void *address, size_t *length, uct_share_t *share,
                           ucs_reason_t *reason);

/* cuda_gate.c */
ucs_status_t uct_ticket_issue(uct_ticket_t *ticket, ucs_reason_t *reason);
/* No peer can borrow with it any more. The memory is free once the ticket is not in use either. */
void uct_ticket_revoke(const uct_ticket_t *ticket);
bool uct_ticket_is_in_use(const uct_ticket_t *ticket);

/* cuda_mapping.c */
/*
 * Maps a share, and sets `*here` to the owner's `address`. Valid until uct_mapping_return, for
 * which the owner may be waiting. UCS_ERR_BUSY if an old mapping that is in the way has yet to go.
 */
ucs_status_t uct_gpu_borrow(uct_gpu_t *gpu, const uct_share_t *share, uint64_t address,
                            size_t length, void **here, uct_mapping_t **mapping_p,
                            ucs_reason_t *reason);
void uct_mapping_return(uct_mapping_t *mapping);
/* Drops the idle mappings of `owner`'s memory, which cannot be freed while it is mapped. */
void uct_gpus_forget(uct_gpus_t *gpus, const uct_process_t *owner);

#endif
