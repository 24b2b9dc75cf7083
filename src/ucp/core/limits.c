#include <ucp/core/limits.h>

#include <ucp/core/unserved.h>

enum {
    MEMORY_PER_ENVELOPE = 4 * UCP_ENVELOPE_BYTES, /* so that envelopes take a quarter of it */
    FEWEST_ENVELOPES = 65536,
    MEMORY_PER_CONNECTION = 128 * 1024, /* several times what an idle one takes */
    FEWEST_CONNECTIONS = 4096
};

static const ucs_setting_t max_unclaimed = {
    .name = "MAX_UNCLAIMED",
    .default_text = "auto",
    .syntax = &(const ucs_syntax_t){.description = "a number such as 5000 or 64k, or inf or auto",
                                    .parse = ucs_parse_size,
                                    .keywords = ucs_keywords_auto,
                                    .highest = UCS_SIZE_INF},
    .help = "How many connections a worker takes from peers that the program has created no "
            "endpoint to, and how many connection requests the program may leave unanswered. "
            "Further ones are turned away. auto is one for each 128K of the memory that the "
            "process may use, and at least 4096.",
};

ucs_setting_group_t ucp_limit_settings = {&max_unclaimed, NULL};

void ucp_limits_init(ucp_worker_h worker)
{
    size_t connections = ucs_config_get(&worker->context->config, &max_unclaimed).size;
    size_t memory = worker->budget.memory;

    worker->envelopes.limit = ucs_max(FEWEST_ENVELOPES, memory / MEMORY_PER_ENVELOPE);
    worker->unclaimed.limit = connections != UCS_SIZE_AUTO
                                  ? connections
                                  : ucs_max(FEWEST_CONNECTIONS, memory / MEMORY_PER_CONNECTION);
}

/* One warning is enough, or a peer could fill the disk with them. */
static ucs_log_level_t refusal_level(bool *has_warned)
{
    ucs_log_level_t level = *has_warned ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_WARN;

    *has_warned = true;
    return level;
}

/*
 * A peer's messages outlast its connection, and each new connection brings new credit. So a peer
 * that kept coming back could leave any amount behind.
 */
static bool is_full_of_leftovers(ucp_worker_h worker)
{
    size_t most = ucs_max(worker->budget.limit, worker->budget.memory / 4 * 3);
    size_t left = worker->held + worker->envelopes.count * UCP_ENVELOPE_BYTES;

    for (ucs_list_t *link = worker->eps.next; left > most && link != &worker->eps;
         link = link->next) {
        ucp_ep_h ep = ucs_container_of(link, struct ucp_ep, link);

        for (int service = 0; ep->open != NULL && service < UCP_SERVICES; service++) {
            left -= ep->credit.held[service];
            if (service != UCP_SERVICE_STREAM) {
                left -= ep->envelopes[service].count * UCP_ENVELOPE_BYTES;
            }
        }
    }
    return left > most;
}

bool ucp_limits_admit_peer(ucp_worker_h worker, const char *peer)
{
    ucs_reason_t reason;
    ucs_log_level_t level;

    if (worker->unclaimed.count >= worker->unclaimed.limit) {
        ucs_reason_set(&reason,
                       "%zu peers have connected that the program has no endpoint to, which is the "
                       "limit; UCX_MAX_UNCLAIMED sets it",
                       worker->unclaimed.count);
    } else if (is_full_of_leftovers(worker)) {
        ucs_reason_set(&reason, "unreceived messages of peers that have left are over their limit, "
                                "3/4 of the memory that the process may use");
    } else {
        return true;
    }
    level = refusal_level(&worker->unclaimed.has_warned_of_peers);
    ucs_log(level, "turning away %s: %s", peer, reason.text);
    return false;
}

bool ucp_limits_admit_request(ucp_worker_h worker, const char *client)
{
    ucs_log_level_t level;

    if (!ucp_callers_reach(worker, worker->unclaimed.limit)) {
        return true;
    }
    level = refusal_level(&worker->unclaimed.has_warned_of_requests);
    ucs_log(level,
            "turning away %s: the program has not answered %zu connection requests, which is the "
            "limit; UCX_MAX_UNCLAIMED sets it",
            client, worker->unclaimed.limit);
    return false;
}

/*
 * A fixed budget binds only tagged messages, which lose nothing by waiting at their sender. An
 * active message's handler may be unable to fetch data.
 */
bool ucp_limits_have_room(ucp_worker_h worker, ucp_service_t service, size_t length)
{
    const ucp_budget_t *budget = &worker->budget;
    size_t room = budget->is_fixed && service == UCP_SERVICE_TAG
                      ? budget->limit
                      : ucs_max(budget->limit, budget->memory / UCP_MEMORY_PER_BUDGET_CAP);

    room -= ucs_min(room, worker->held);
    ucs_list_for_each (link, &worker->eps) {
        ucp_ep_h ep = ucs_container_of(link, struct ucp_ep, link);

        for (int other = 0; ep->conn != NULL && other < UCP_SERVICE_STREAM; other++) {
            room -= ucs_min(room, ep->permits[other].granted);
        }
    }
    return length <= room;
}
