#include <ucp/diag/dump.h>

#include <stdlib.h>
#include <string.h>
#include <ucp/core/recorder.h>
#include <ucp/diag/metrics.h>
#include <ucp/diag/operations.h>
#include <ucp/diag/tag_names.h>
#include <ucp/proto/stored.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

enum { DUMP_VERSION = 1 };

static bool is_on_this_host(ucp_ep_h ep)
{
    ucp_process_name_t own = ucp_process_name();

    if (ep->wireup.remote_address.any.sa_family != AF_UNSPEC) {
        return ucs_sockaddr_same_host(&ep->wireup.local_address, &ep->wireup.remote_address);
    }
    return strncmp(ep->peer, own.text, (size_t)(strrchr(own.text, ':') + 1 - own.text)) == 0;
}

static const char *slow_path_reason(ucp_ep_h ep)
{
    if (ep->open != NULL && !ep->open->transport->is_local &&
        (is_on_this_host(ep) ||
         (ep->wireup.failed_lane != NULL && ep->wireup.failed_lane < ep->lane))) {
        return ep->wireup.passed_over != NULL
                   ? ep->wireup.passed_over
                   : "it is on this host, but UCX_TLS leaves out sm here or "
                     "there, or the peer could not use it";
    }
    return uct_why_copy_fails(ep->open);
}

static void print_endpoint(ucs_json_t *json, ucp_ep_h ep)
{
    static const char *const states[] = {"idle",    "connecting", "open", "closing",
                                         "closing", "ended",      "ended"};
    bool is_closing =
        (ep->state == UCP_EP_CONNECTING || ep->state == UCP_EP_OPEN) && ucp_ep_is_leaving(ep);
    const uct_conn_t *conn = ep->conn;

    ucs_json_open(json, NULL, '{');
    ucs_json_hex(json, "connection", ep->connection);
    ucs_json_text(json, "name", ep->name);
    ucs_json_text(json, "peer", ep->peer);
    ucs_json_text(json, "state", states[is_closing ? UCP_EP_HALTING : ep->state]);
    ucs_json_text(json, "transport", conn != NULL ? conn->transport->name : NULL);
    ucs_json_text(json, "device", conn != NULL ? conn->device : NULL);
    ucs_json_text(json, "passed_over", ep->wireup.passed_over);
    ucs_json_text(json, "no_single_copy", uct_why_copy_fails(conn));
    ucs_json_text(json, "slow_path", slow_path_reason(ep));
    ucs_json_count(json, "sent", ep->diag.messages[UCP_EVENT_SEND]);
    ucs_json_count(json, "received", ep->diag.messages[UCP_EVENT_ARRIVE]);
    ucs_json_count(json, "unread", ucp_ep_front(ep)->stream.unread);
    ucs_json_close(json, '}');
}

static void print_losses(ucs_json_t *json, const ucp_diag_t *diag)
{
    ucs_json_open(json, "lost", '[');
    for (uint64_t i = diag->loss_count - ucs_min(diag->loss_count, UCP_KEPT_LOSSES);
         i < diag->loss_count; i++) {
        const ucp_loss_t *loss = &diag->losses[i % UCP_KEPT_LOSSES];

        ucs_json_open(json, NULL, '{');
        ucs_json_hex(json, "connection", loss->connection);
        ucs_json_text(json, "peer", loss->peer);
        ucs_json_text(json, "reason", loss->reason.text);
        ucs_json_seconds(json, "age", diag->now - loss->time);
        ucs_json_close(json, '}');
    }
    ucs_json_close(json, ']');
}

typedef struct {
    ucp_ep_h ep;
    const ucp_request_t *request;
    size_t position;
} operation_t;

typedef struct {
    operation_t *items;
    size_t count;
} operations_t;

static void collect(void *visitor, ucp_ep_h ep, ucp_request_t *request)
{
    operations_t *operations = visitor;

    operations->items[operations->count] =
        (operation_t){ep, request, ep != NULL ? operations->count : request->receive.order};
    operations->count++;
}

static int compare_ages(const void *first, const void *second)
{
    const operation_t *a = first;
    const operation_t *b = second;

    if (a->request->since != b->request->since) {
        return a->request->since < b->request->since ? -1 : 1;
    }
    return (a->position > b->position) - (a->position < b->position);
}

static void print_operation(ucs_json_t *json, ucp_ep_h ep, const ucp_request_t *request)
{
    ucp_ep_h awaited = ep == NULL && (request->flags & UCP_REQUEST_DIRECTED)
                           ? ucp_ep_of_origin(request->worker, request->receive.origin)
                           : ep;

    ucs_json_open(json, NULL, '{');
    ucs_json_text(json, "kind", ucp_operation_names[request->operation]);
    if (awaited != NULL) {
        ucs_json_hex(json, "connection", awaited->connection);
        ucs_json_text(json, "peer", awaited->peer);
    }
    if (ucp_operation_is_tagged(request->operation)) {
        ucs_json_hex(json, "tag", ucp_operation_tag(request));
        ucp_tag_names_print_one(json, request->worker, ucp_operation_tag(request));
    }
    if (ep == NULL) {
        ucs_json_hex(json, "mask", request->receive.mask);
    }
    if (request->flags & UCP_REQUEST_RECORDED) {
        ucs_json_count(json, "number", request->trace.number);
    }
    ucs_json_count(json, "size", request->buffer.length);
    ucs_json_count(json, "moved", ucp_operation_moved(request));
    ucs_json_text(json, "step", ucp_step_names[ucp_operation_step(request)]);
    ucp_dump_age(json, request->worker, request->since);
    ucs_json_close(json, '}');
}

/* Without memory to sort them in, there is only their count. */
static void print_operations(ucs_json_t *json, ucp_worker_h worker)
{
    size_t count = ucp_pending_count(worker);
    operations_t operations = {calloc(count + 1, sizeof(operation_t)), 0};

    if (operations.items != NULL) {
        ucp_pending_visit(worker, collect, &operations);
        qsort(operations.items, operations.count, sizeof(operation_t), compare_ages);
    }
    ucs_json_count(json, "operation_count", count);
    ucs_json_open(json, "operations", '[');
    for (size_t i = 0; i < ucs_min(operations.count, UCP_DUMP_LONGEST_LIST); i++) {
        print_operation(json, operations.items[i].ep, operations.items[i].request);
    }
    ucs_json_close(json, ']');
    free(operations.items);
}

static void print_unmatched(ucs_json_t *json, ucp_worker_h worker)
{
    size_t listed = 0;

    ucs_json_count(json, "unmatched_count", worker->tags.unexpected.count);
    ucs_json_open(json, "unmatched", '[');
    ucs_list_for_each (link, &worker->tags.arrivals) {
        const ucp_stored_t *stored = ucp_stored_at(link);

        if (listed++ == UCP_DUMP_LONGEST_LIST) {
            break;
        }
        ucs_json_open(json, NULL, '{');
        ucs_json_hex(json, "connection", stored->ep->connection);
        ucs_json_hex(json, "tag", stored->entry.key);
        ucp_tag_names_print_one(json, worker, stored->entry.key);
        ucs_json_count(json, "size", stored->length);
        ucp_dump_age(json, worker, stored->since);
        ucs_json_flag(json, "sender_waits", stored->source.send_id != UCS_NO_ID);
        ucs_json_close(json, '}');
    }
    ucs_json_close(json, ']');
}

static void print_event_details(ucs_json_t *json, const ucp_event_t *event)
{
    static const char *const services[] = {"tag", "am", "stream"};
    ucp_event_details_t details = ucp_event_details(event);
    ucp_key_t key = {event->key};

    if (details.kind <= UCP_EVENT_ARRIVE) {
        bool is_am = details.subject == UCP_SERVICE_AM;

        ucs_json_text(json, "service", services[details.subject]);
        ucs_json_text(json, "protocol", ucp_traffic_names[details.traffic]);
        ucs_json_hex(json, "tag", is_am ? key.am.id : key.word);
        ucs_json_count(json, "size", event->length - (is_am ? key.am.header_length : 0));
    } else if (details.kind <= UCP_EVENT_END) {
        ucs_json_text(json, "kind", ucp_operation_names[details.subject]);
        ucs_json_hex(json, "tag", key.word);
        ucs_json_count(json, "size", event->length);
    }
    if (details.kind <= UCP_EVENT_END) {
        ucs_json_count(json, "number", details.number);
    }
    if (details.kind == UCP_EVENT_END || details.kind == UCP_EVENT_DISCONNECT) {
        ucs_json_text(json, "status", ucs_status_string((ucs_status_t)details.status));
    }
}

static void print_events(ucs_json_t *json, const ucp_recorder_t *recorder)
{
    static const char *const kinds[] = {"send", "arrive", "start", "end", "connect", "disconnect"};
    uint64_t count = recorder->is_on ? ucp_recorder_count(recorder) : 0;
    double to_calendar = ucs_calendar_now() - ucs_now();

    ucs_json_open(json, "events", '[');
    for (uint64_t i = count - ucs_min(count, recorder->capacity); i < count; i++) {
        size_t index = i % recorder->capacity;
        const ucp_event_t *event = &recorder->events[index];

        ucs_json_open(json, NULL, '{');
        ucs_json_text(json, "event", kinds[ucp_event_details(event).kind]);
        ucs_json_seconds(json, "time", recorder->times[index] + to_calendar);
        if (event->connection != 0) {
            ucs_json_hex(json, "connection", event->connection);
        } else {
            ucs_json_text(json, "connection", NULL);
        }
        print_event_details(json, event);
        if (recorder->stacks != NULL) {
            ucs_json_stack(json, "stack", recorder->stacks[index], UCP_STACK_DEPTH);
        }
        ucs_json_close(json, '}');
    }
    ucs_json_close(json, ']');
}

static void print_state(ucs_json_t *json, ucp_worker_h worker)
{
    double since_progress = ucp_clock_advance(worker) - worker->diag.progressed_at;
    bool is_taken_over =
        worker->takeover.since != 0 && worker->takeover.own_visits == worker->takeover.visits;

    ucs_json_seconds(json, "since_progress",
                     is_taken_over ? worker->diag.now - worker->takeover.since : since_progress);
    ucs_json_flag(json, "asleep", !is_taken_over && ucp_worker_is_asleep(worker));
    ucs_json_flag(json, "taken_over", is_taken_over);
    ucs_json_open(json, "endpoints", '[');
    ucs_list_for_each (link, &worker->eps) {
        print_endpoint(json, ucs_container_of(link, struct ucp_ep, link));
    }
    ucs_json_close(json, ']');
    print_losses(json, &worker->diag);
    print_operations(json, worker);
    print_unmatched(json, worker);
    ucp_unserved_print(json, worker);
    ucp_tag_names_print_latest(json, worker);
    print_events(json, &worker->diag.recorder);
    ucp_metrics_print_json(worker, json, "metrics");
    if (worker->diag.owner != NULL) {
        ucs_json_open(json, "groups", '[');
        worker->diag.owner->print_groups(worker->diag.owner_arg, json->stream);
        ucs_json_close(json, ']');
    }
}

void ucp_dump_worker_as_held(ucs_json_t *json, ucp_worker_h worker, bool is_held)
{
    ucs_json_open(json, NULL, '{');
    ucs_json_text(json, "name", worker->name);
    ucs_json_hex(json, "id", worker->id);
    ucs_json_flag(json, "busy", !is_held);
    if (is_held) {
        print_state(json, worker);
    }
    ucs_json_close(json, '}');
}

void ucp_dump_worker(ucs_json_t *json, void *worker)
{
    ucp_dump_worker_as_held(json, worker, true);
}

void ucp_dump_print(FILE *stream, const char *cause, ucp_dump_fill_t fill, void *source)
{
    ucs_json_t json = {stream, false};

    ucs_json_open(&json, NULL, '{');
    ucs_json_text(&json, "format", "tagwire-dump");
    ucs_json_count(&json, "version", DUMP_VERSION);
    ucs_json_text(&json, "host", ucs_host_name());
    ucs_json_count(&json, "pid", (uint64_t)getpid());
    ucs_json_seconds(&json, "time", ucs_calendar_now());
    ucs_json_text(&json, "cause", cause);
    ucs_json_open(&json, "workers", '[');
    fill(&json, source);
    ucs_json_close(&json, ']');
    ucs_json_close(&json, '}');
    fputc('\n', stream);
}
