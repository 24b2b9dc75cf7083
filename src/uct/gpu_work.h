/*
 * Work that is ordered on CUDA streams: holding a stream of the program's, and running copies and
 * kernels on one of our own. These calls need the driver.
 */
#ifndef UCT_GPU_WORK_H
#define UCT_GPU_WORK_H

#include <uct/gpu.h>

/* cuda_hold.c */

/* A place in a stream, which later work cannot pass until it is released. */
typedef struct uct_hold uct_hold_t;

/* One worker's holds that their streams have not reached yet. */
typedef struct {
    ucs_events_t *events;
    void (*on_reached)(void *owner, ucs_status_t status); /* it runs from the events */
    ucs_watch_t bell;
    ucs_timer_t timer;
    ucs_list_t waiting;
    ucs_list_t reached; /* the driver's thread moves them here */
    struct cuda_watchdog *watchdog;
} uct_holds_t;

void uct_holds_init(uct_holds_t *holds, ucs_events_t *events,
                    void (*on_reached)(void *owner, ucs_status_t status));
/* Every hold must have been released. */
void uct_holds_cleanup(uct_holds_t *holds);

typedef struct {
    void *stream;
    const char *ptx; /* if given, it is loaded first, since that could later wait for the stream */
    bool keeps_stream; /* or else the hold only tells when the stream has got there */
    void *owner;
} uct_hold_params_t;

/*
 * Taking a hold has three steps. The driver may wait in the second for earlier holds to be
 * released, so that one runs without the worker's lock. Even if it fails, a `*hold` must be
 * released.
 */
ucs_status_t uct_holds_prepare(uct_holds_t *holds, ucs_reason_t *reason);
ucs_status_t uct_hold_take(uct_holds_t *holds, const uct_hold_params_t *params, uct_hold_t **hold,
                           ucs_reason_t *reason);
void uct_holds_watch(uct_holds_t *holds);

/* It needs nothing of the driver, so it works whatever has failed. No callback follows. */
void uct_hold_release(uct_hold_t *hold);

/* cuda_queue.c */

/* A stream of our own, with some memory that other processes may map, and a kernel. */
typedef struct uct_gpu_queue uct_gpu_queue_t;

/* `ptx` must be the same for the process's life. Its kernel is named `run`. */
ucs_status_t uct_gpu_queue_open(uct_gpu_t *gpu, const char *ptx, size_t bytes,
                                uct_gpu_queue_t **queue_p, void **memory, ucs_reason_t *reason);
/* It must be idle. Its memory is left for uct_gpu_free, which may wait for the whole device. */
void uct_gpu_queue_close(uct_gpu_queue_t *queue);
uct_gpu_t *uct_gpu_queue_gpu(const uct_gpu_queue_t *queue);

/* Maps all of a share where the kernel can reach it, until the queue is closed. */
ucs_status_t uct_gpu_queue_map(uct_gpu_queue_t *queue, const uct_share_t *share, void **here,
                               ucs_reason_t *reason);

/* Failures of these are logged. The kernel takes one argument, and may get fewer threads. */
ucs_status_t uct_gpu_queue_copy(uct_gpu_queue_t *queue, void *to, const void *from, size_t length);
ucs_status_t uct_gpu_queue_launch(uct_gpu_queue_t *queue, void *argument, size_t threads);
ucs_status_t uct_gpu_queue_test(uct_gpu_queue_t *queue);

#endif
