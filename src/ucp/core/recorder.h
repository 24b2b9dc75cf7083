/* The flight recorder and the counters: the hooks that the rest of the library calls. */
#ifndef UCP_CORE_RECORDER_H
#define UCP_CORE_RECORDER_H

#include <ucp/core/ep.h>

ucs_status_t ucp_recorder_init(ucp_worker_h worker);
void ucp_recorder_cleanup(ucp_worker_h worker);

/* How many events have ever been recorded. Event i is at i modulo the capacity. */
uint64_t ucp_recorder_count(const ucp_recorder_t *recorder);

/* Gives this time to the events that have none. */
void ucp_recorder_set_times(ucp_recorder_t *recorder, double now);

void ucp_recorder_pass_limit(ucp_worker_h worker);

UCS_INLINE void ucp_recorder_check_limit(ucp_worker_h worker)
{
    if (ucs_unlikely(worker->diag.recorder.next == worker->diag.recorder.limit)) {
        ucp_recorder_pass_limit(worker);
    }
}

/* Records an event. If it returns true, call ucp_recorder_pass_limit before the next. */
UCS_INLINE bool ucp_note(ucp_worker_h worker, uint64_t connection, uint64_t key, uint64_t length,
                         ucp_event_details_t details)
{
    ucp_recorder_t *recorder = &worker->diag.recorder;
    ucp_event_t *event = recorder->next++;

    *event =
        (ucp_event_t){connection, key, length,
                      details.kind | details.subject << 8 | details.traffic << 16 |
                          (uint64_t)(uint8_t)details.status << 24 | (uint64_t)details.number << 32};
    return event + 1 == recorder->limit;
}

UCS_INLINE void ucp_record(ucp_worker_h worker, uint64_t connection, uint64_t key, uint64_t length,
                           ucp_event_details_t details)
{
    if (ucs_unlikely(ucp_note(worker, connection, key, length, details))) {
        ucp_recorder_pass_limit(worker);
    }
}

static inline ucp_event_details_t ucp_event_details(const ucp_event_t *event)
{
    uint64_t word = event->details;

    return (ucp_event_details_t){(uint8_t)word, (uint8_t)(word >> 8), (uint8_t)(word >> 16),
                                 (int8_t)(word >> 24), (uint32_t)(word >> 32)};
}

UCS_INLINE void ucp_count(ucp_ep_h ep, ucp_event_kind_t direction, ucp_traffic_t traffic,
                          size_t length)
{
    ucp_count_t *count = &ep->lane->counters.traffic[direction][traffic];

    count->messages++;
    count->bytes += length;
}

/* For a request that has left the sends queue. Messages are counted as they are recorded, and
 * atomics that fetch nothing as they are written. */
UCS_INLINE void ucp_count_if_one_sided(ucp_ep_h ep, const ucp_request_t *request)
{
    if (request->operation >= UCP_OP_PUT && request->operation <= UCP_OP_ATOMIC &&
        (request->operation != UCP_OP_ATOMIC || request->buffer.length > 0)) {
        ucp_count(ep, UCP_EVENT_SEND, UCP_TRAFFIC_PUT + (request->operation - UCP_OP_PUT),
                  request->buffer.length);
    }
}

/* As ucp_note, for a message in one piece. `length` includes an active message's header. */
UCS_INLINE bool ucp_note_message(ucp_worker_h worker, ucp_ep_h ep, ucp_event_kind_t direction,
                                 ucp_service_t service, uint64_t key, size_t length)
{
    uint32_t number = (uint32_t)ep->diag.messages[direction]++;

    return ucs_unlikely(!worker->diag.recorder.is_swamped) &&
           ucp_note(worker, ep->connection, key, length,
                    (ucp_event_details_t){direction, service, UCP_TRAFFIC_INLINE, UCS_OK, number});
}

UCS_INLINE void ucp_record_message(ucp_ep_h ep, ucp_event_kind_t direction, ucp_service_t service,
                                   uint64_t key, size_t length)
{
    if (ucs_unlikely(ucp_note_message(ep->worker, ep, direction, service, key, length))) {
        ucp_recorder_pass_limit(ep->worker);
    }
}

/* Adds the endpoint's inline messages to its lane's counters. Their bytes are the credit spent. */
void ucp_collect_counts(ucp_ep_h ep);

void ucp_record_envelope(ucp_ep_h ep, ucp_event_kind_t direction, ucp_message_id_t id,
                         const ucp_envelope_t *envelope);

/* Records the start of a request, whose completion then records its end. */
void ucp_record_start(ucp_request_t *request, uint64_t tag);
void ucp_record_end(ucp_request_t *request);

/* For operations so quick that they are recorded only if the user has asked for detail. */
UCS_INLINE void ucp_record_start_if_detailed(ucp_request_t *request, uint64_t tag)
{
    if (ucs_unlikely(request->worker->diag.is_detailed)) {
        ucp_record_start(request, tag);
    }
}

void ucp_record_connection(ucp_ep_h ep, ucp_event_kind_t kind);
void ucp_record_loss(ucp_ep_h ep, const char *reason);

#endif
