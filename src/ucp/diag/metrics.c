#include <ucp/diag/metrics.h>

#include <inttypes.h>
#include <ucp/api/ucpx.h>
#include <ucp/core/recorder.h>
#include <ucp/diag/operations.h>

enum {
    MESSAGES,
    BYTES,
    RESENDS,
    FAILURES,
    CONNECTIONS, /* from here on: gauges */
    QUEUED,
    PENDING,
    POSTED,
    UNMATCHED,
    HELD,
    BUDGET,
    STARVED,
    COLLECTIVES, /* from here on: an owner's, in the order of ucpx_owner_metric_t */
    COLLECTIVE_BYTES,
    GROUP_FAULTS,
    PENDING_CALLS,
    METRICS
};

enum { LABELS = 7 };

static const struct {
    const char *name;
    const char *help;
} families[METRICS] = {
    [MESSAGES] = {"tagwire_messages_total",
                  "Messages, and one-sided accesses that this worker made through a transport."},
    [BYTES] = {"tagwire_bytes_total", "The payload of those messages and accesses."},
    [RESENDS] = {"tagwire_resends_total",
                 "Packets that the library sent again. Those of a kernel or a card are not seen."},
    [FAILURES] = {"tagwire_failures_total", "Connections that were lost, or could not be made."},
    [CONNECTIONS] = {"tagwire_connections", "Connections that are open."},
    [QUEUED] = {"tagwire_queued_sends", "Operations that wait for room, credit or a connection."},
    [PENDING] = {"tagwire_pending_operations", "Operations that have not completed."},
    [POSTED] = {"tagwire_posted_receives", "Tagged receives that no message has matched."},
    [UNMATCHED] = {"tagwire_unmatched_messages", "Tagged messages that no receive has matched."},
    [HELD] = {"tagwire_unexpected_bytes", "Memory that holds messages that nothing has asked for."},
    [BUDGET] = {"tagwire_unexpected_limit_bytes", "UCX_MAX_UNEXPECTED."},
    [STARVED] = {"tagwire_slowed_peers", "Peers that are slowed because that limit is reached."},
    [COLLECTIVES] = {"tagwire_collectives_total", "Collective calls that this rank has made."},
    [COLLECTIVE_BYTES] = {"tagwire_collective_bytes_total", "The longer buffer of each such call."},
    [GROUP_FAULTS] = {"tagwire_group_faults_total", "Groups that have broken."},
    [PENDING_CALLS] = {"tagwire_pending_group_calls", "Calls on groups that have not ended."},
};

static const char *const label_names[LABELS] = {"worker",   "worker_id",  "transport", "direction",
                                                "protocol", "collective", "kind"};

const char *const ucp_traffic_names[] = {"inline eager", "streamed eager", "rendezvous", "put",
                                         "get",          "atomic"};

typedef struct {
    uint64_t lanes[UCT_MAX_TRANSPORTS][METRICS];
    uint64_t worker[METRICS];
} gauges_t;

static void count_operation(void *visitor, ucp_ep_h ep, ucp_request_t *request)
{
    gauges_t *gauges = visitor;

    gauges->worker[PENDING]++;
    gauges->worker[POSTED] += ep == NULL;
    if (ep != NULL && ep->lane != NULL && request->kind == UCP_REQUEST_SEND) {
        gauges->lanes[ep->lane - ep->worker->lanes][QUEUED] +=
            ucp_operation_step(request) <= UCP_STEP_OUT_OF_CREDIT;
    }
}

static void add(ucp_metrics_t *metrics, ucp_sample_t sample)
{
    metrics->samples[metrics->count++] = sample;
}

static void add_lane(ucp_metrics_t *metrics, const ucp_lane_t *lane, const uint64_t *gauges)
{
    static const char *const directions[] = {"sent", "received"};
    const char *transport = lane->iface->transport->name;

    for (int direction = 0; direction < UCP_DIRECTIONS; direction++) {
        for (int traffic = 0;
             traffic < (direction == UCP_EVENT_SEND ? UCP_TRAFFIC_KINDS : UCP_TRAFFIC_PUT);
             traffic++) {
            const ucp_count_t *count = &lane->counters.traffic[direction][traffic];

            add(metrics, (ucp_sample_t){MESSAGES, transport, directions[direction],
                                        ucp_traffic_names[traffic], .value = count->messages});
            add(metrics, (ucp_sample_t){BYTES, transport, directions[direction],
                                        ucp_traffic_names[traffic], .value = count->bytes});
        }
    }
    add(metrics, (ucp_sample_t){RESENDS, transport, .value = lane->iface->resends});
    add(metrics, (ucp_sample_t){FAILURES, transport, .value = lane->counters.failures});
    add(metrics, (ucp_sample_t){CONNECTIONS, transport, .value = gauges[CONNECTIONS]});
    add(metrics, (ucp_sample_t){QUEUED, transport, .value = gauges[QUEUED]});
}

static void add_owner(ucp_metrics_t *metrics, const ucp_diag_t *diag)
{
    ucpx_owner_sample_t samples[UCPX_MAX_OWNER_SAMPLES];
    size_t count = diag->owner != NULL ? diag->owner->take_samples(diag->owner_arg, samples) : 0;

    for (size_t i = 0; i < count; i++) {
        ucp_sample_t sample = {COLLECTIVES + samples[i].metric, .value = samples[i].value};

        *(sample.metric == GROUP_FAULTS ? &sample.kind : &sample.collective) = samples[i].label;
        add(metrics, sample);
    }
}

void ucp_metrics_take(ucp_worker_h worker, ucp_metrics_t *metrics)
{
    gauges_t gauges = {.worker = {[UNMATCHED] = worker->tags.unexpected.count,
                                  [HELD] = worker->held,
                                  [BUDGET] = worker->budget.limit}};

    ucp_pending_visit(worker, count_operation, &gauges);
    ucs_list_for_each (link, &worker->eps) {
        ucp_ep_h ep = ucs_container_of(link, struct ucp_ep, link);

        ucp_collect_counts(ep);
        if (ep->open != NULL) {
            gauges.lanes[ep->lane - worker->lanes][CONNECTIONS]++;
            gauges.worker[STARVED] += ep->credit.starved != 0;
        }
    }
    metrics->worker = worker;
    metrics->count = 0;
    for (unsigned i = 0; i < worker->lane_count; i++) {
        add_lane(metrics, &worker->lanes[i], gauges.lanes[i]);
    }
    for (unsigned metric = PENDING; metric < COLLECTIVES; metric++) {
        add(metrics, (ucp_sample_t){metric, .value = gauges.worker[metric]});
    }
    add_owner(metrics, &worker->diag);
}

typedef struct {
    const char *values[LABELS];
    char id[sizeof("0x") + 2 * sizeof(uint64_t)];
} labels_t;

static void find_labels(ucp_worker_h worker, const ucp_sample_t *sample, labels_t *labels)
{
    *labels = (labels_t){{worker->name, labels->id, sample->transport, sample->direction,
                          sample->protocol, sample->collective, sample->kind},
                         ""};
    snprintf(labels->id, sizeof(labels->id), "0x%" PRIx64, worker->id);
}

static const char *type_of(unsigned metric)
{
    return metric < CONNECTIONS || (metric >= COLLECTIVES && metric < PENDING_CALLS) ? "counter"
                                                                                     : "gauge";
}

static void print_json_sample(ucp_worker_h worker, const ucp_sample_t *sample, ucs_json_t *json)
{
    labels_t labels;

    find_labels(worker, sample, &labels);
    ucs_json_open(json, NULL, '{');
    ucs_json_open(json, "labels", '{');
    for (int i = 0; i < LABELS; i++) {
        if (labels.values[i] != NULL) {
            ucs_json_text(json, label_names[i], labels.values[i]);
        }
    }
    ucs_json_close(json, '}');
    ucs_json_count(json, "value", sample->value);
    ucs_json_close(json, '}');
}

void ucp_metrics_print_json(ucp_worker_h worker, ucs_json_t *json, const char *name)
{
    unsigned family_count = worker->diag.owner != NULL ? METRICS : COLLECTIVES;
    ucp_metrics_t metrics;

    ucp_metrics_take(worker, &metrics);
    ucs_json_open(json, name, '[');
    for (unsigned metric = 0; metric < family_count; metric++) {
        ucs_json_open(json, NULL, '{');
        ucs_json_text(json, "name", families[metric].name);
        ucs_json_text(json, "type", type_of(metric));
        ucs_json_text(json, "help", families[metric].help);
        ucs_json_open(json, "samples", '[');
        for (size_t i = 0; i < metrics.count; i++) {
            if (metrics.samples[i].metric == metric) {
                print_json_sample(worker, &metrics.samples[i], json);
            }
        }
        ucs_json_close(json, ']');
        ucs_json_close(json, '}');
    }
    ucs_json_close(json, ']');
}

static void print_text_sample(ucp_worker_h worker, const ucp_sample_t *sample, FILE *stream)
{
    labels_t labels;

    find_labels(worker, sample, &labels);
    fputs(families[sample->metric].name, stream);
    for (int i = 0; i < LABELS; i++) {
        if (labels.values[i] != NULL) {
            fprintf(stream, "%c%s=", i == 0 ? '{' : ',', label_names[i]);
            ucs_print_quoted(stream, labels.values[i], false);
        }
    }
    fprintf(stream, "} %" PRIu64 "\n", sample->value);
}

void ucp_metrics_print_text(ucs_list_t *list, FILE *stream)
{
    for (unsigned metric = 0; metric < METRICS; metric++) {
        bool has_heading = false;

        ucs_list_for_each (link, list) {
            const ucp_metrics_t *metrics = ucs_container_of(link, ucp_metrics_t, link);

            for (size_t i = 0; i < metrics->count; i++) {
                if (metrics->samples[i].metric != metric) {
                    continue;
                }
                if (!has_heading) {
                    fprintf(stream, "# HELP %s %s\n# TYPE %s %s\n", families[metric].name,
                            families[metric].help, families[metric].name, type_of(metric));
                    has_heading = true;
                }
                print_text_sample(metrics->worker, &metrics->samples[i], stream);
            }
        }
    }
}

void ucpx_worker_print_stats(ucp_worker_h worker, FILE *stream)
{
    ucp_worker_enter(worker);
    ucp_metrics_print_json(worker, &(ucs_json_t){stream, false}, NULL);
    ucp_worker_leave(worker);
    fputc('\n', stream);
}
