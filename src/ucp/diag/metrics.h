/* A worker's counters and gauges, as JSON and in Prometheus's text format. */
#ifndef UCP_DIAG_METRICS_H
#define UCP_DIAG_METRICS_H

#include <ucp/core/worker.h>
#include <ucs/debug/json.h>

enum {
    UCP_MAX_SAMPLES = 8 + UCPX_MAX_OWNER_SAMPLES +
                      UCT_MAX_TRANSPORTS * (4 + 2 * UCP_DIRECTIONS * UCP_TRAFFIC_KINDS)
};

typedef struct {
    unsigned metric;
    const char *transport; /* each label may be NULL */
    const char *direction;
    const char *protocol;
    const char *collective;
    const char *kind;
    uint64_t value;
} ucp_sample_t;

/* A copy, which can be printed without the worker's lock. */
typedef struct {
    ucs_list_t link;
    ucp_worker_h worker;
    size_t count;
    ucp_sample_t samples[UCP_MAX_SAMPLES];
} ucp_metrics_t;

extern const char *const ucp_traffic_names[];

void ucp_metrics_take(ucp_worker_h worker, ucp_metrics_t *metrics);
void ucp_metrics_print_json(ucp_worker_h worker, ucs_json_t *json, const char *name);

/* Of every ucp_metrics_t in the list. */
void ucp_metrics_print_text(ucs_list_t *list, FILE *stream);

#endif
