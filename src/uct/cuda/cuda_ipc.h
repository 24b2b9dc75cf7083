/*
 * cuda_ipc at the process that maps a peer's memory. The driver keeps one table of mappings for a
 * process, so the records here belong to the process too, and `cuda_ipc_mutex` guards them all.
 *
 * An import is what the driver has mapped, and stays for later transfers. A mapping
 * (uct_mapping_t) is one transfer's use of an import, and includes a visit to its owner.
 */
#ifndef UCT_CUDA_CUDA_IPC_H
#define UCT_CUDA_CUDA_IPC_H

#include <pthread.h>
#include <uct/cuda/cuda_driver.h>

/* The kind of an import that is a whole pool. It follows those of uct_sharing_t. */
enum { CUDA_WHOLE_POOL = UCT_BY_POOL + 1 };

typedef struct cuda_import {
    ucs_list_t link;
    uct_share_t share;
    unsigned long long context_id;
    uct_gpu_t *gpu; /* of its last user; valid only while it has none */
    unsigned users;
    bool has_been_idle;
    double expires_at;
    struct cuda_import *parent; /* of a pool's allocation: the pool */
    CUmemoryPool pool;
    CUdeviceptr base;
} cuda_import_t;

/* While it lasts, the owner of a ticket leaves the memory as it is. */
typedef struct {
    ucs_list_t link;
    struct cuda_gate *gate; /* NULL if the share has no ticket */
    uint64_t ticket;
} cuda_visit_t;

extern pthread_mutex_t cuda_ipc_mutex;

/* cuda_gate.c */
/* UCS_ERR_INVALID_ADDR if the owner has revoked the share's ticket. */
ucs_status_t cuda_visit_begin(cuda_visit_t *visit, const uct_process_t *self,
                              const uct_share_t *share, ucs_reason_t *reason);
void cuda_visit_end(cuda_visit_t *visit);
void cuda_close_unvisited_gates(void);

/* cuda_import.c */
/* After a failure, a `base` that is not 0 must still be closed. */
ucs_status_t cuda_import_open(cuda_import_t *import, ucs_reason_t *reason);
/* Waits for the device, except for a pool's allocation. It does not need the mutex. */
void cuda_import_close(const cuda_import_t *import);

/* cuda_cache.c */
/* UCS_ERR_BUSY if retired imports may be in the way. */
ucs_status_t cuda_cache_take(uct_gpu_t *gpu, const uct_share_t *share, cuda_import_t **import_p,
                             ucs_reason_t *reason);
void cuda_cache_release(uct_gpu_t *gpu, cuda_import_t *import);
/* Retires the imports that have been idle too long. False if the cache is now empty. */
bool cuda_cache_expire(void);
/* Retires the idle imports of that owner, or those that `gpu` used last. One of the two is NULL. */
void cuda_cache_retire(const uct_process_t *owner, const uct_gpu_t *gpu);
/* Whether an import that `gpu` (if NULL, anyone) used last is retired, and still open. */
bool cuda_cache_has_retired(const uct_gpu_t *gpu);
/* Closes one, and drops the mutex meanwhile. Only one thread may call. False if there was none. */
bool cuda_cache_close_retired(void);

#endif
