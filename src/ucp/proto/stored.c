#include <ucp/proto/stored.h>

#include <stdlib.h>
#include <ucp/core/limits.h>
#include <ucp/proto/credit.h>
#include <ucp/proto/envelopes.h>
#include <ucp/proto/rendezvous.h>
#include <ucp/proto/storage.h>

static ucp_deferred_t *deferred_of(ucp_stored_t *stored)
{
    return (ucp_deferred_t *)(stored + 1);
}

static void set_cost(ucp_stored_t *stored, size_t cost)
{
    ucs_assert(stored->ep->credit.held[stored->service] >= stored->cost);
    stored->worker->held += cost - stored->cost;
    stored->ep->credit.held[stored->service] += cost - stored->cost;
    stored->cost = cost;
}

ucp_stored_t *ucp_stored_new(ucp_ep_h ep, ucp_service_t service, ucs_list_t *list, size_t size)
{
    size_t alignment = service == UCP_SERVICE_AM ? ep->worker->am_alignment : 1;
    size_t slack = alignment > _Alignof(ucp_stored_t) ? alignment : 0;
    char *memory = size < PTRDIFF_MAX / 2
                       ? ucp_storage_alloc(ep->worker, sizeof(ucp_stored_t) + slack + size)
                       : NULL;
    size_t padding = -((uintptr_t)memory + sizeof(ucp_stored_t)) & (alignment - 1);
    ucp_stored_t *stored;

    if (memory == NULL) {
        ucp_ep_fail(ep, UCS_ERR_NO_MEMORY, "storing its message: " UCS_OUT_OF_MEMORY);
        return NULL;
    }
    stored = (ucp_stored_t *)(void *)(memory + padding);
    *stored = (ucp_stored_t){.worker = ep->worker,
                             .ep = ep,
                             .length = size,
                             .since = ep->worker->diag.now,
                             .padding = (uint32_t)padding,
                             .service = (uint8_t)service};
    ucs_list_append(list, &stored->link);
    ep->references++;
    set_cost(stored, sizeof(*stored) + slack + size);
    ucp_storage_note_growth(ep->worker);
    return stored;
}

ucp_stored_t *ucp_stored_expect(ucp_ep_h ep, ucs_list_t *list, const ucp_notice_t *notice,
                                ucp_send_nbx_callback_t on_arrival)
{
    bool is_am = notice->service == UCP_SERVICE_AM;
    bool may_defer = notice->is_deferred || (is_am && notice->is_announced);
    size_t size =
        (notice->is_announced ? 0 : notice->length) + (is_am ? notice->key.am.header_length : 0);
    ucp_stored_t *stored = ucp_stored_new(ep, notice->service, list,
                                          may_defer ? ucs_max(size, sizeof(ucp_deferred_t)) : size);

    if (stored == NULL) {
        return NULL;
    }
    if (notice->is_deferred) {
        stored->is_deferred = true;
        deferred_of(stored)->data = NULL;
        ucs_list_init(&deferred_of(stored)->link);
    }
    ep->receive.arriving = ucp_request_start_internal(ep->worker, on_arrival, stored);
    if (ep->receive.arriving == NULL) {
        ucp_stored_free(stored);
        ucp_ep_fail(ep, UCS_ERR_NO_MEMORY, UCS_OUT_OF_MEMORY);
        return NULL;
    }
    ucp_buffer_wrap(&ep->receive.arriving->buffer, ucp_stored_body(stored), size);
    ucp_ep_adopt(ep, &ep->inbound, ep->receive.arriving);
    stored->entry.key = notice->key.word;
    stored->length = notice->length;
    stored->source = notice->source;
    /* Without memory for the remote keys, the data comes as messages. */
    if (notice->source.remote_keys != NULL &&
        (stored->source.remote_keys = malloc(sizeof(uct_remote_keys_t))) != NULL) {
        *stored->source.remote_keys = *notice->source.remote_keys;
    }
    stored->status = UCS_INPROGRESS;
    stored->is_announced = notice->is_announced;
    if (notice->is_announced) {
        set_cost(stored, size);
        ucp_envelopes_add(ep, notice->service);
    }
    return stored;
}

/* A message that was cut off stays matchable, so that its receive fails instead of waiting. */
void ucp_stored_on_body(void *request, ucs_status_t status, void *user_data)
{
    ucp_stored_t *stored = user_data;

    (void)request;
    stored->status = status;
    if (stored->receive != NULL) {
        ucp_stored_receive(stored, stored->receive);
        ucp_stored_free(stored);
    } else if (stored->is_spent) {
        ucp_stored_free(stored);
    } else if (stored->is_deferred && stored->is_announced && status == UCS_OK) {
        stored->worker->budget.envelopes++;
        ucp_stored_defer(stored);
    }
}

void ucp_stored_defer(ucp_stored_t *stored)
{
    stored->is_deferred = true;
    deferred_of(stored)->data = NULL;
    ucs_list_append(&stored->ep->credit.deferred[stored->service], &deferred_of(stored)->link);
    ucp_credit_fetch_deferred(stored->ep);
}

static void on_fetched(void *request, ucs_status_t status, void *user_data)
{
    ucp_ep_h ep = ((ucp_stored_t *)user_data)->ep;

    ucp_stored_on_body(request, status, user_data);
    ep->credit.fetches--;
    ucp_ep_schedule(ep); /* for the next */
}

void ucp_stored_fetch_deferred(ucp_ep_h ep, ucp_service_t service)
{
    ucp_deferred_t *deferred =
        ucs_container_of(ucs_list_pop(&ep->credit.deferred[service]), ucp_deferred_t, link);
    ucp_stored_t *stored = ucp_stored_of(deferred);
    ucp_source_t source = stored->source;
    ucp_request_t *fetch;

    /* Without room or memory it stays a rendezvous, and its send waits for the match. */
    if (stored->length > UCP_LONGEST_EAGER &&
        !ucp_limits_have_room(ep->worker, service, stored->length)) {
        return;
    }
    deferred->data = ucp_storage_alloc(ep->worker, stored->length);
    fetch =
        deferred->data != NULL ? ucp_request_start_internal(ep->worker, on_fetched, stored) : NULL;
    if (fetch == NULL) {
        return;
    }
    set_cost(stored, sizeof(*stored) + sizeof(*deferred) + stored->length);
    stored->status = UCS_INPROGRESS;
    stored->is_announced = false;
    stored->source.send_id = UCS_NO_ID;
    ep->credit.fetches++;
    fetch->owner = UCP_OWNER_MESSAGE;
    ucp_buffer_wrap(&fetch->buffer, deferred->data, stored->length);
    ucp_receive_announced(ep, fetch, stored->length, &source);
    ucp_envelopes_remove(ep, service);
}

void ucp_stored_free(ucp_stored_t *stored)
{
    ucp_worker_h worker = stored->worker;

    ucs_assert(!stored->is_in_handler);
    ucs_list_remove(&stored->link);
    if (ucs_unlikely(stored->is_deferred)) {
        ucs_list_remove(&deferred_of(stored)->link);
        ucp_storage_free(worker, deferred_of(stored)->data);
    }
    if (ucs_unlikely(stored->is_announced)) {
        ucp_envelopes_remove(stored->ep, stored->service);
    }
    set_cost(stored, 0);
    if (ucs_unlikely(!ucs_list_is_empty(&worker->starved_eps) || worker->budget.wants_envelopes ||
                     worker->budget.extra > 0)) {
        ucp_credit_note_release(stored);
    }
    ucp_ep_drop_reference(stored->ep);
    if (ucs_unlikely(stored->source.remote_keys != NULL)) {
        free(stored->source.remote_keys);
    }
    ucp_storage_free(worker, (char *)stored - stored->padding);
    ucp_storage_note_free(worker);
}

void ucp_stored_discard(ucp_stored_t *stored)
{
    stored->is_spent = true;
    if (stored->status != UCS_INPROGRESS) {
        ucp_stored_free(stored);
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
    ucs_assert(stored->status != UCS_INPROGRESS);
    if (ucs_unlikely(stored->is_deferred)) {
        ucs_list_remove(&deferred_of(stored)->link); /* the receive's callback may free others */
    }
    if (stored->status != UCS_OK) {
        ucp_request_complete(receive, stored->status);
    } else if (stored->is_announced) {
        ucp_receive_announced(stored->ep, receive, stored->length, &stored->source);
    } else {
        ucp_receive_whole(receive,
                          stored->is_deferred ? deferred_of(stored)->data : ucp_stored_body(stored),
                          stored->length);
    }
}
