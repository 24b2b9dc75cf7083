#include <ucp/proto/stored.h>

#include <malloc.h>
#include <stdlib.h>
#include <ucp/proto/credit.h>
#include <ucp/proto/rendezvous.h>
#include <ucp/wireup/wireup.h>

/* Less is not worth the page faults of taking it again. */
#define WORTH_GIVING_BACK (32 * UCS_MIB)
enum { EBB = 8 };

/* With the envelopes, which the budget leaves out. */
static size_t footprint(ucp_worker_h worker)
{
    return worker->held + worker->tags.unexpected.count * sizeof(ucp_stored_t);
}

/* malloc would keep a flood's memory for as long as one later block lies above it. */
static void give_memory_back(ucp_worker_h worker)
{
    if (worker->peak_footprint > WORTH_GIVING_BACK &&
        footprint(worker) < worker->peak_footprint / EBB && !worker->is_closing) {
        worker->peak_footprint = footprint(worker);
        ucs_hash_shrink(&worker->tags.unexpected);
        malloc_trim(0);
    }
}

ucp_stored_t *ucp_stored_new(ucp_ep_h ep, ucs_list_t *list, size_t size, size_t alignment)
{
    size_t slack = alignment > _Alignof(ucp_stored_t) ? alignment : 0;
    char *memory = size < PTRDIFF_MAX / 2 ? malloc(sizeof(ucp_stored_t) + slack + size) : NULL;
    size_t padding = -((uintptr_t)memory + sizeof(ucp_stored_t)) & (alignment - 1);
    ucp_stored_t *stored;

    if (memory == NULL) {
        ucp_ep_fail(ep, UCS_ERR_NO_MEMORY, "storing its message: " UCS_OUT_OF_MEMORY);
        return NULL;
    }
    stored = (ucp_stored_t *)(void *)(memory + padding);
    *stored = (ucp_stored_t){.worker = ep->worker,
                             .length = size,
                             .cost = sizeof(*stored) + slack + size,
                             .connection = ep->connection,
                             .since = ep->worker->diag.now,
                             .padding = (uint32_t)padding};
    ucs_list_append(list, &stored->link);
    ep->worker->held += stored->cost;
    ep->worker->peak_footprint = ucs_max(ep->worker->peak_footprint, footprint(ep->worker));
    return stored;
}

ucp_stored_t *ucp_stored_expect(ucp_ep_h ep, ucs_list_t *list, const ucp_notice_t *notice,
                                ucp_send_nbx_callback_t on_arrival)
{
    bool is_am = notice->service == UCP_SERVICE_AM;
    size_t size =
        (notice->is_announced ? 0 : notice->length) + (is_am ? notice->key.am.header_length : 0);
    ucp_stored_t *stored = ucp_stored_new(ep, list, size, is_am ? ep->worker->am_alignment : 1);

    if (stored == NULL) {
        return NULL;
    }
    ep->arriving = ucp_request_start_internal(ep->worker, on_arrival, stored);
    if (ep->arriving == NULL) {
        ucp_stored_free(stored);
        ucp_ep_fail(ep, UCS_ERR_NO_MEMORY, UCS_OUT_OF_MEMORY);
        return NULL;
    }
    ucp_buffer_wrap(&ep->arriving->buffer, ucp_stored_body(stored), size);
    ucp_ep_adopt(ep, &ep->inbound, ep->arriving);
    ep->references++;
    stored->ep = ep;
    stored->entry.key = notice->key.word;
    stored->length = notice->length;
    stored->source = notice->source;
    /* Without memory for the pass, the data comes as messages. */
    if (notice->source.pass != NULL && (stored->source.pass = malloc(sizeof(uct_pass_t))) != NULL) {
        *stored->source.pass = *notice->source.pass;
    }
    stored->status = UCS_INPROGRESS;
    stored->is_announced = notice->is_announced;
    if (notice->is_announced) {
        ep->worker->held -= stored->cost - size;
        stored->cost = size;
    }
    return stored;
}

void ucp_stored_free(ucp_stored_t *stored)
{
    ucp_worker_h worker = stored->worker;

    ucs_list_remove(&stored->link);
    worker->held -= stored->cost;
    if (stored->ep != NULL) {
        ucp_ep_drop_reference(stored->ep);
    }
    if (ucs_unlikely(stored->source.pass != NULL)) {
        free(stored->source.pass);
    }
    free((char *)stored - stored->padding);
    give_memory_back(worker);
    if (ucs_unlikely(!ucs_list_is_empty(&worker->starved_eps))) {
        ucp_credit_feed_starved(worker);
    }
}

void ucp_stored_free_all(ucs_list_t *list)
{
    ucs_list_for_each (link, list) {
        ucp_stored_free(ucp_stored_at(link));
    }
}

void ucp_stored_receive(ucp_stored_t *stored, ucp_request_t *receive)
{
    if (stored->status != UCS_OK) {
        ucp_request_complete(receive, stored->status);
    } else if (stored->is_announced) {
        ucp_receive_announced(stored->ep, receive, stored->length, &stored->source);
    } else {
        ucp_receive_whole(receive, ucp_stored_body(stored), stored->length);
    }
}
