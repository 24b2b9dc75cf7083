/* The queues in which the group layer works on a GPU. */
#include <ucp/api/gpu_support.h>

#include <string.h>
#include <ucp/core/memory.h>

_Static_assert(sizeof(uct_share_t) <= sizeof(ucpx_queue_card_t), "a card holds a share");

bool ucpx_worker_may_use_gpu(ucp_worker_h worker)
{
    return worker->gpus.options.may_copy && uct_gpus_have_driver(&worker->gpus);
}

ucs_status_t ucpx_queue_open(ucp_worker_h worker, const void *beside, const char *ptx, size_t bytes,
                             ucpx_queue_h *queue, void **memory, ucs_reason_t *reason)
{
    uct_gpu_t *gpu = NULL;

    ucp_memory_find_gpu(worker, beside, 1, UCS_MEMORY_TYPE_UNKNOWN, &gpu);
    return gpu != NULL ? uct_gpu_queue_open(gpu, ptx, bytes, queue, memory, reason)
                       : ucs_fail(reason, UCS_ERR_NO_DEVICE, "its buffer is on no usable GPU");
}

void ucpx_queue_close(ucpx_queue_h queue)
{
    uct_gpu_queue_close(queue);
}

void ucpx_queue_free_memory(void *memory)
{
    uct_gpu_free(memory);
}

ucs_status_t ucpx_queue_share(ucp_worker_h worker, const void *memory, ucpx_queue_card_t *card,
                              ucs_reason_t *reason)
{
    uct_share_t share = {0};
    ucs_status_t status =
        worker->gpus.options.may_share
            ? uct_gpu_share(&worker->gpus.process, NULL, memory, &(size_t){1}, &share, reason)
            : ucs_fail(reason, UCS_ERR_UNSUPPORTED, "UCX_TLS rules out cuda_ipc");

    memcpy(card, &share, sizeof(share));
    return status;
}

ucs_status_t ucpx_queue_map(ucpx_queue_h queue, const ucpx_queue_card_t *card, void **memory,
                            ucs_reason_t *reason)
{
    uct_share_t share;

    memcpy(&share, card, sizeof(share));
    return uct_gpu_queue_map(queue, &share, memory, reason);
}

bool ucpx_queue_reaches(ucp_worker_h worker, ucpx_queue_h queue, const void *address)
{
    uct_gpu_t *gpu = NULL;

    ucp_memory_find_gpu(worker, address, 1, UCS_MEMORY_TYPE_UNKNOWN, &gpu);
    return gpu == uct_gpu_queue_gpu(queue);
}

ucs_status_t ucpx_queue_copy(ucpx_queue_h queue, void *to, const void *from, size_t length)
{
    return uct_gpu_queue_copy(queue, to, from, length);
}

ucs_status_t ucpx_queue_launch(ucpx_queue_h queue, void *argument, size_t threads)
{
    return uct_gpu_queue_launch(queue, argument, threads);
}

ucs_status_t ucpx_queue_test(ucpx_queue_h queue)
{
    return uct_gpu_queue_test(queue);
}
