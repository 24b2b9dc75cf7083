/*
 * What the group layer needs of GPUs. This header is not installed. The caller has the worker to
 * itself, and makes its progress.
 */
#ifndef UCP_API_GPU_SUPPORT_H
#define UCP_API_GPU_SUPPORT_H

#include <ucp/api/ucp.h>
#include <ucs/type/reason.h>

/* A place in a CUDA stream, which later work cannot pass until it is released. */
typedef struct ucp_order *ucpx_hold_h;

/* The lock that guards a worker. */
typedef struct {
    void (*release)(void *arg);
    void (*acquire)(void *arg);
    void *arg;
} ucpx_lock_t;

/*
 * Loading a kernel later could wait for the stream, so `ptx`, if given, is loaded first. The driver
 * blocks while a stream's queue is full, which only progress can end, so it runs without the lock.
 */
ucs_status_t ucpx_hold_take(ucp_worker_h worker, const ucpx_lock_t *lock, void *stream,
                            const char *ptx, ucpx_hold_h *hold, ucs_reason_t *reason);
/* UCS_INPROGRESS until progress has seen the stream's earlier work end. */
ucs_status_t ucpx_hold_test(ucpx_hold_h hold);
void ucpx_hold_release(ucpx_hold_h hold);

/* Whether the worker may come to copy GPU memory. */
bool ucpx_worker_may_use_gpu(ucp_worker_h worker);

/* A stream, a kernel, and some GPU memory that the host's other processes may map. */
typedef struct uct_gpu_queue *ucpx_queue_h;

typedef struct {
    uint64_t words[18];
} ucpx_queue_card_t;

/* On the GPU that has `beside`. The kernel of `ptx` is named `run`. */
ucs_status_t ucpx_queue_open(ucp_worker_h worker, const void *beside, const char *ptx, size_t bytes,
                             ucpx_queue_h *queue, void **memory, ucs_reason_t *reason);
/* It must be idle. */
void ucpx_queue_close(ucpx_queue_h queue);
/* For a closed queue's memory. It may wait for every stream, so hold no lock that one needs. */
void ucpx_queue_free_memory(void *memory);

ucs_status_t ucpx_queue_share(ucp_worker_h worker, const void *memory, ucpx_queue_card_t *card,
                              ucs_reason_t *reason);
/* The mapping lasts until the queue is closed. */
ucs_status_t ucpx_queue_map(ucpx_queue_h queue, const ucpx_queue_card_t *card, void **memory,
                            ucs_reason_t *reason);

/* Whether this memory is on the queue's GPU, and in its context. */
bool ucpx_queue_reaches(ucp_worker_h worker, ucpx_queue_h queue, const void *address);

/* These run in order. Their failures are logged. */
ucs_status_t ucpx_queue_copy(ucpx_queue_h queue, void *to, const void *from, size_t length);
ucs_status_t ucpx_queue_launch(ucpx_queue_h queue, void *argument, size_t threads);
/* UCS_INPROGRESS until they have all ended. */
ucs_status_t ucpx_queue_test(ucpx_queue_h queue);

#endif
