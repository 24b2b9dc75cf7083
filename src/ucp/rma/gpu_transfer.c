/* Puts and gets between GPU memory here and a GPU region that this process can map. */
#include <ucp/rma/rma.h>

#include <stdlib.h>
#include <ucp/proto/pipeline.h>

typedef struct {
    uct_gpu_copy_t copy;
    ucp_request_t *request;
    uct_mapping_t *mapping;
} transfer_t;

static void on_copied(uct_gpu_copy_t *copy, ucs_status_t status)
{
    transfer_t *transfer = ucs_container_of(copy, transfer_t, copy);
    ucp_request_t *request = transfer->request;

    uct_mapping_return(transfer->mapping);
    free(transfer);
    ucp_ep_note_copied(request->ep);
    request->flags &= ~UCP_REQUEST_SENDING;
    request->result = status;
    ucp_transfer_finish(request);
}

bool ucp_gpu_transfer_start(ucp_request_t *request, bool is_put)
{
    ucp_ep_h ep = request->ep;
    const uct_share_t *share = request->rma.rkey->share;
    uct_gpu_t *gpu = request->buffer.gpu;
    void *own = request->buffer.data;
    transfer_t *transfer;
    void *mapped;

    if (share == NULL || !uct_sharing_pays(share->sharing, request->total) ||
        !ucp_buffer_is_on_device(&request->buffer) || !ep->worker->gpus.options.may_share ||
        (ep->gpu.refused >> (share->sharing % 32) & 1) ||
        (transfer = malloc(sizeof(*transfer))) == NULL) {
        return false;
    }
    *transfer = (transfer_t){{.done = on_copied}, request, NULL};
    if (ucp_ep_borrow(ep, gpu, share,
                      (uct_bytes_t){(void *)(uintptr_t)request->rma.access.address, request->total},
                      &mapped, &transfer->mapping) &&
        ucp_ep_copy_on_gpu(ep, gpu, &transfer->copy, UCT_BETWEEN_DEVICES, is_put ? mapped : own,
                           is_put ? own : mapped, request->total) == UCS_OK) {
        return true;
    }
    uct_mapping_return(transfer->mapping);
    free(transfer);
    return false;
}
