#include <ucp/core/recorder.h>

#include <execinfo.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/core/nvtx.h>
#include <ucp/core/pending.h>
#include <ucs/sys/sys.h>

/* A recorder that is off still writes the rarer events, which spares each of them a test. */
enum { UNREAD_CAPACITY = 64 };

/* Recording every message would cost about 7% of the highest rates. Both are for one tick of the
 * clock.
 */
enum { SWAMPING_EVENTS = 2048, SWAMPING_LAPS = 4 };

static const ucs_setting_t buffer_size = {
    .name = "TRACE_BUFFER_SIZE",
    .default_text = "512",
    .syntax = &(const ucs_syntax_t){.description = "a number of events from 0 to 16m",
                                    .parse = ucs_parse_size,
                                    .highest = 16 * UCS_MIB},
    .help = "How many of its last events a worker keeps for dumps and ucx_doctor, and of its last "
            "collectives a group. Each takes up to 40 bytes. 0 keeps none. Once 2048 events, and 4 "
            "times this many, have come within one "
            "tick of the kernel's clock, short messages are left out until the next.",
};

static const ucs_setting_t trace_stack = {
    .name = "TRACE_STACK",
    .default_text = "n",
    .syntax = &ucs_syntax_switch,
    .help = "Keep the C call stack of each event and collective. That costs microseconds.",
};

static const ucs_setting_t trace_timing = {
    .name = "TRACE_TIMING",
    .default_text = "n",
    .syntax = &ucs_syntax_switch,
    .help = "Read the clock for each event, and record the start and end of receives and "
            "collectives too. "
            "Otherwise times are good to a few milliseconds while the worker is progressed.",
};

ucs_setting_group_t ucp_recorder_settings = {&buffer_size, &trace_stack, &trace_timing, NULL};

static void set_limit(ucp_diag_t *diag)
{
    ucp_recorder_t *recorder = &diag->recorder;

    recorder->limit =
        diag->is_detailed ? recorder->next + 1 : recorder->events + recorder->capacity;
}

ucs_status_t ucp_recorder_init(ucp_worker_h worker)
{
    const ucs_config_t *config = &worker->context->config;
    ucp_recorder_t *recorder = &worker->diag.recorder;
    size_t wanted = ucs_config_get(config, &buffer_size).size;
    bool has_stacks = wanted > 0 && ucs_config_get(config, &trace_stack).enabled;

    recorder->is_on = wanted > 0;
    recorder->has_exact_times = wanted > 0 && ucs_config_get(config, &trace_timing).enabled;
    recorder->capacity = wanted > 0 ? wanted : UNREAD_CAPACITY;
    recorder->events = aligned_alloc(sizeof(ucp_event_t), recorder->capacity * sizeof(ucp_event_t));
    recorder->times = calloc(recorder->capacity, sizeof(*recorder->times));
    recorder->stacks = has_stacks ? calloc(recorder->capacity, sizeof(*recorder->stacks)) : NULL;
    if (recorder->events == NULL || recorder->times == NULL ||
        (has_stacks && recorder->stacks == NULL)) {
        return ucs_refuse_memory("keep UCX_TRACE_BUFFER_SIZE events");
    }
    recorder->next = recorder->events;
    worker->diag.now = worker->diag.progressed_at = ucs_now();
    worker->diag.is_detailed = has_stacks || recorder->has_exact_times ||
                               (worker->context->nvtx_groups & (UCP_NVTX_TAG | UCP_NVTX_RMA));
    set_limit(&worker->diag);
    return UCS_OK;
}

void ucp_recorder_cleanup(ucp_worker_h worker)
{
    free(worker->diag.recorder.events);
    free(worker->diag.recorder.times);
    free(worker->diag.recorder.stacks);
    free(worker->diag.losses);
}

uint64_t ucp_recorder_count(const ucp_recorder_t *recorder)
{
    return recorder->laps * recorder->capacity + (uint64_t)(recorder->next - recorder->events);
}

void ucp_recorder_set_times(ucp_recorder_t *recorder, double now)
{
    uint64_t count = ucp_recorder_count(recorder);
    size_t index = (size_t)(recorder->next - recorder->events);

    for (size_t left = ucs_min(count - recorder->timed, recorder->capacity); left > 0; left--) {
        index = (index > 0 ? index : recorder->capacity) - 1;
        recorder->times[index] = now;
    }
    recorder->timed = count;
    recorder->is_swamped = false;
}

void ucp_recorder_pass_limit(ucp_worker_h worker)
{
    ucp_recorder_t *recorder = &worker->diag.recorder;
    const ucp_event_t *event = recorder->next - 1;
    ucp_event_kind_t kind = ucp_event_details(event).kind;

    if (recorder->has_exact_times) {
        ucp_recorder_set_times(recorder, ucs_now());
    }
    if (recorder->stacks != NULL) {
        void **stack = recorder->stacks[event - recorder->events];

        backtrace(memset(stack, 0, sizeof(*recorder->stacks)), UCP_STACK_DEPTH);
    }
    if (kind <= UCP_EVENT_ARRIVE) {
        ucp_nvtx_mark(worker->context, UCP_NVTX_TAG, kind == UCP_EVENT_SEND ? "send" : "arrive");
    }
    if (recorder->next == recorder->events + recorder->capacity) {
        recorder->next = recorder->events;
        recorder->laps++;
        recorder->is_swamped =
            !worker->diag.is_detailed &&
            (!recorder->is_on || ucp_recorder_count(recorder) - recorder->timed >=
                                     ucs_max(SWAMPING_EVENTS, SWAMPING_LAPS * recorder->capacity));
    }
    set_limit(&worker->diag);
}

void ucp_record_envelope(ucp_ep_h ep, ucp_event_kind_t direction, ucp_message_id_t id,
                         const ucp_envelope_t *envelope)
{
    size_t trailer = envelope->service == UCP_SERVICE_AM ? envelope->key.am.header_length : 0;
    ucp_traffic_t traffic = id == UCP_MSG_ANNOUNCE ? UCP_TRAFFIC_RENDEZVOUS : UCP_TRAFFIC_STREAMED;

    ucp_count(ep, direction, traffic, envelope->length + trailer);
    ep->diag.counted[direction]++;
    ep->diag.uncounted_credit[direction] -= (id == UCP_MSG_EAGER ? envelope->length : 0) + trailer;
    ucp_record(ep->worker, ep->connection, envelope->key.word, envelope->length + trailer,
               (ucp_event_details_t){direction, (uint8_t)envelope->service, traffic, UCS_OK,
                                     (uint32_t)ep->diag.messages[direction]++});
}

void ucp_collect_counts(ucp_ep_h ep)
{
    for (int direction = 0; ep->lane != NULL && direction < UCP_DIRECTIONS; direction++) {
        ucp_count_t *count = &ep->lane->counters.traffic[direction][UCP_TRAFFIC_INLINE];
        uint64_t spent = ep->diag.uncounted_credit[direction] - ucp_credit_left(ep, direction);

        count->messages += ep->diag.messages[direction] - ep->diag.counted[direction];

        ep->diag.counted[direction] = ep->diag.messages[direction];
        /* An envelope that was refused has been counted without being paid for. */
        if (spent <= INT64_MAX) {
            count->bytes += spent;
            ep->diag.uncounted_credit[direction] -= spent;
        }
    }
}

static void record_operation(const ucp_request_t *request, ucp_event_kind_t kind, uint64_t tag,
                             size_t length)
{
    ucp_record(request->worker, request->ep != NULL ? request->ep->connection : 0, tag, length,
               (ucp_event_details_t){kind, request->operation, .status = request->result,
                                     .number = request->trace.number});
}

void ucp_record_start(ucp_request_t *request, uint64_t tag)
{
    ucp_worker_h worker = request->worker;

    if (request->flags & UCP_REQUEST_RECORDED) {
        return;
    }
    request->flags |= UCP_REQUEST_RECORDED;
    request->trace.number = worker->diag.recorder.operations++;
    if (ucs_unlikely(worker->diag.is_detailed)) {
        request->trace.range = ucp_nvtx_start(
            worker->context, request->operation >= UCP_OP_PUT ? UCP_NVTX_RMA : UCP_NVTX_TAG,
            ucp_operation_names[request->operation]);
    }
    record_operation(request, UCP_EVENT_START, tag, request->buffer.length);
}

void ucp_record_end(ucp_request_t *request)
{
    record_operation(request, UCP_EVENT_END, ucp_operation_tag(request),
                     request->kind == UCP_REQUEST_SEND ? request->buffer.length
                                                       : request->receive.info.length);
    if (ucs_unlikely(request->worker->diag.is_detailed)) {
        ucp_nvtx_end(request->trace.range);
    }
}

void ucp_record_connection(ucp_ep_h ep, ucp_event_kind_t kind)
{
    ucp_collect_counts(ep);
    ucp_record(ep->worker, ep->connection, 0, 0, (ucp_event_details_t){kind, .status = ep->status});
}

void ucp_record_loss(ucp_ep_h ep, const char *reason)
{
    ucp_diag_t *diag = &ep->worker->diag;
    ucp_loss_t *loss;

    if (ep->lane != NULL) {
        ep->lane->counters.failures++;
    }
    if (diag->losses == NULL && (diag->losses = calloc(UCP_KEPT_LOSSES, sizeof(*loss))) == NULL) {
        return;
    }
    loss = &diag->losses[diag->loss_count++ % UCP_KEPT_LOSSES];
    loss->connection = ep->connection;
    loss->time = ucs_now();
    snprintf(loss->peer, sizeof(loss->peer), "%s", ep->peer);
    ucs_reason_set(&loss->reason, "%s", reason);
}
