/*
 * The GPU pipeline: a rendezvous with GPU memory at either end moves in fragments, several at
 * once, so that the GPU's copies overlap the wire. For each, the sender chooses a route.
 *
 * A fragment that is not shared is a rendezvous of its own, between two internal requests. Where a
 * route is refused, those step down to messages as any rendezvous does. Any other failure of a
 * fragment fails its endpoint, whose end waits for both GPUs' copies and then completes the whole.
 */
#ifndef UCP_GPU_PIPELINE_H
#define UCP_GPU_PIPELINE_H

#include <ucp/gpu/route.h>
#include <ucp/proto/rendezvous.h>

enum { UCP_FRAGMENTS_PER_EP = 8 };

#define UCP_NO_CUDA_IPC "cuda_ipc needs GPU memory at both ends, and a place in both UCX_TLS"
#define UCP_NO_STAGING "no staging fragment could be allocated"

extern const ucp_protocol_t ucp_rendezvous_pipeline;

typedef struct ucp_fragment ucp_fragment_t;

/* What the owner of a fragment does with it. */
typedef struct {
    /* Called once the bytes are in the staging buffer. NULL for a fragment that is received. */
    void (*send)(ucp_fragment_t *fragment);
    /* Must call ucp_fragment_end. */
    void (*finish)(ucp_fragment_t *fragment, ucs_status_t status);
} ucp_fragment_role_t;

struct ucp_fragment {
    const ucp_fragment_role_t *role;
    uct_gpu_copy_t copy;
    ucp_ep_h ep;
    ucp_request_t *whole; /* may have ended, unless the endpoint is open */
    ucp_fragment_header_t header;
    uct_staging_t *staging;
    bool is_shared;
    bool is_in_pieces; /* at the sender: only messages may take its bytes */
    uct_share_t share;
};

/* pipeline.c */
/* `whole` cannot complete before this fragment ends. Out of memory fails the endpoint: NULL. */
ucp_fragment_t *ucp_fragment_new(ucp_request_t *whole, const ucp_fragment_role_t *role,
                                 size_t offset, size_t length);
/*
 * Makes the next fragment of a transfer that this end drives, or NULL while too many are under way.
 * It counts in the worker's `fragments`, and in the endpoint's until ucp_ep_note_taken.
 */
ucp_fragment_t *ucp_fragment_begin(ucp_request_t *whole, const ucp_fragment_role_t *role);
void ucp_ep_note_taken(ucp_ep_h ep);
/* Gives the fragment a staging buffer, and shortens it to fit. False if none is to be had. */
bool ucp_fragment_take_staging(ucp_fragment_t *fragment, bool is_on_gpu);
/* Start a GPU copy: out of the request's buffer into staging, or into the request's buffer. */
ucs_status_t ucp_fragment_copy_out(ucp_fragment_t *fragment);
ucs_status_t ucp_fragment_copy_in(ucp_fragment_t *fragment, uct_way_t way, const void *from);
/* Frees the fragment. Returns its `whole` if the endpoint is open; a failure ends the endpoint. */
ucp_request_t *ucp_fragment_end(ucp_fragment_t *fragment, ucs_status_t status);
/*
 * An adopted request for the fragment's bytes: those in its staging, if it has any. NULL if out of
 * memory, which finishes the fragment.
 */
ucp_request_t *ucp_fragment_start_part(ucp_fragment_t *fragment, ucs_list_t *list);
/* The fragment that ucp_fragment_start_part made this request for; NULL for any other request. */
const ucp_fragment_t *ucp_fragment_of(const ucp_request_t *request);

/*
 * Starts a copy that the endpoint's end waits for. `done` must call ucp_ep_note_copied. The copy's
 * mapping is returned even if it fails to start.
 */
ucs_status_t ucp_ep_copy_on_gpu(ucp_ep_h ep, uct_gpu_t *gpu, uct_gpu_copy_t *copy, uct_way_t way,
                                void *to, const void *from, size_t length);
void ucp_ep_note_copied(ucp_ep_h ep);
/* As uct_gpu_borrow. Unless a refusal may pass, the endpoint stops asking for that kind. */
ucs_status_t ucp_ep_borrow(ucp_ep_h ep, uct_gpu_t *gpu, const uct_share_t *share,
                           uct_bytes_t remote, void **here, uct_mapping_t **mapping_p);

/* Whether all fragments have ended. Only the end that makes them can tell. */
static inline bool ucp_pipeline_has_ended(const ucp_request_t *whole)
{
    return whole->pipeline.unfinished == 0 && whole->offset == whole->total;
}

static inline uint32_t ucp_sharing_bit(uint32_t sharing)
{
    return 1U << (sharing % 32);
}

/* pipeline_send.c */
void ucp_on_pull(ucp_ep_h ep, const uct_message_t *message);
void ucp_on_taken(ucp_ep_h ep, const uct_message_t *message);

/* pipeline_halt.c */
/* For a halting endpoint. True once neither GPU touches its buffers; until then, call it again. */
bool ucp_pipeline_halt(ucp_ep_h ep);
/* Unmaps the peer's memory. */
void ucp_pipeline_forget_peer(ucp_ep_h ep);

/* pipeline_receive.c */
void ucp_pipeline_fetch(ucp_request_t *receive);
void ucp_on_fragment(ucp_ep_h ep, const uct_message_t *message);

#endif
