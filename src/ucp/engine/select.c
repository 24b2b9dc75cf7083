/* Turns the protocols' estimates into a path's tables, once, when a worker opens a lane. */
#include <ucp/engine/select.h>

#include <math.h>
#include <string.h>
#include <uct/gpu.h>

#define FIXED_RNDV_THRESH (64 * UCS_KIB)
#define GPU_COPY_TIME 10e-6 /* of a short copy that is waited for */
#define EARLY_BELOW \
    (256 * UCS_KIB) /* OpenUCX's, on which programs that use MPI_Send have come to rely */
#define MOST_HANDSHAKE_SHARE 0.1
#define LONGEST_AUTO_EAGER (4 * UCS_MIB) /* one message may overdraw the receiver's budget */

/* Simplest first. A get comes before a stream, because it does not wait for a busy sender. */
static const ucp_protocol_t *const protocols[] = {&ucp_eager_inline,   &ucp_eager_streamed,
                                                  &ucp_rendezvous_get, &ucp_rendezvous_stream,
                                                  &ucp_rendezvous_put, &ucp_rendezvous_pipeline};

typedef struct {
    const ucp_path_t *path;
    size_t rendezvous_from;       /* may be UCS_SIZE_AUTO */
    const ucp_protocol_t *scheme; /* NULL: any */
} rules_t;

static bool is_allowed(const rules_t *rules, const ucp_protocol_t *protocol, size_t length)
{
    bool is_rendezvous = protocol->fetch != NULL;

    if (is_rendezvous && rules->scheme != NULL && protocol != rules->scheme) {
        return false;
    }
    return rules->rendezvous_from == UCS_SIZE_AUTO ||
           is_rendezvous == (length >= rules->rendezvous_from);
}

static const ucp_protocol_t *fastest(const rules_t *rules, size_t length)
{
    const ucp_protocol_t *best = NULL;
    double best_time = INFINITY;

    for (size_t i = 0; i < UCS_ARRAY_LENGTH(protocols); i++) {
        double time = protocols[i]->estimate(rules->path, length);

        if (ucp_clearly_beats(time, best_time) && is_allowed(rules, protocols[i], length)) {
            best = protocols[i];
            best_time = time;
        }
    }
    return best;
}

/* A stream is eager's transfer after a handshake, which gains a posted receive nothing. */
static bool is_handshake_dear(const ucp_path_t *path, size_t length)
{
    return ucp_rendezvous_stream.estimate(path, length) >
           (1 + MOST_HANDSHAKE_SHARE) * ucp_path_stream_time(path, length);
}

static const ucp_protocol_t *choose(const rules_t *rules, size_t length)
{
    const ucp_protocol_t *best = fastest(rules, length);
    /* These rules force eager up to the limit, and a rendezvous beyond it. */
    rules_t bounded = {rules->path, LONGEST_AUTO_EAGER + 1, rules->scheme};
    bool needs_bound = length > LONGEST_AUTO_EAGER ||
                       (best == &ucp_rendezvous_stream && is_handshake_dear(rules->path, length));

    return rules->rendezvous_from == UCS_SIZE_AUTO && needs_bound ? fastest(&bounded, length)
                                                                  : best;
}

/* Doubles until the choice changes, then bisects. */
static size_t end_of_range(const rules_t *rules, size_t start)
{
    const ucp_protocol_t *protocol = choose(rules, start);
    size_t inside = start;
    size_t outside = start + 1;

    while (choose(rules, outside) == protocol) {
        if (outside > PTRDIFF_MAX / 2) {
            return SIZE_MAX;
        }
        inside = outside;
        outside *= 2;
    }
    while (outside - inside > 1) {
        size_t middle = inside + (outside - inside) / 2;

        *(choose(rules, middle) == protocol ? &inside : &outside) = middle;
    }
    return inside;
}

static void fill_table(ucp_table_t *table, const rules_t *rules)
{
    size_t start = 0;

    for (size_t i = 0; i == 0 || start != 0; i++) {
        table->ranges[i].protocol = choose(rules, start);
        table->ranges[i].longest = i + 1 < UCP_MAX_RANGES ? end_of_range(rules, start) : SIZE_MAX;
        start = table->ranges[i].longest + 1;
    }
}

/* The length at which a copy's fixed cost, paid twice to check the key, equals the messages'. */
static size_t copy_break_even(const uct_costs_t *costs)
{
    return costs->copies_short_puts ? 0 : (size_t)(2 * costs->copy_overhead * costs->bandwidth);
}

static size_t unless_auto(size_t setting, size_t automatic)
{
    return setting != UCS_SIZE_AUTO ? setting : automatic;
}

/* A receiver fetches by a get whether or not it is near, so that is what eager must beat. */
static void fill_near_sends(ucp_path_t *path, rules_t rules)
{
    ucp_path_t near = *path;

    if (path->can_copy && path->costs.near_bandwidth > 0 && rules.scheme == NULL) {
        near.costs.bandwidth = path->costs.near_bandwidth;
        rules = (rules_t){&near, rules.rendezvous_from, &ucp_rendezvous_get};
    }
    fill_table(&path->near_sends, &rules);
}

static void fill_unkept_fetches(ucp_path_t *path, rules_t rules)
{
    ucp_path_t unkept = *path;

    unkept.costs.copy_overhead += path->costs.unkept_overhead;
    unkept.costs.pin_time += path->costs.unkept_pin_time;
    rules.path = &unkept;
    fill_table(&path->unkept_fetches, &rules);
}

/* Where the path has no copy, `stand_in` replaces a get or put that the user has forced. */
static void fill_tables(ucp_path_t *path, const uct_iface_t *iface, const ucp_protocol_t *stand_in)
{
    ucp_select_options_t options = ucp_select_options_read(iface);
    rules_t rules = {path, options.rendezvous_from, options.scheme};

    if (!options.uses_estimates) {
        rules.rendezvous_from = unless_auto(rules.rendezvous_from, FIXED_RNDV_THRESH);
        rules.scheme = rules.scheme != NULL ? rules.scheme : &ucp_rendezvous_get;
    }
    if (stand_in != NULL &&
        (rules.scheme == &ucp_rendezvous_get || rules.scheme == &ucp_rendezvous_put)) {
        rules.scheme = stand_in;
    }
    fill_table(&path->sends, &rules);
    if (path->sends.ranges[0].protocol == &ucp_eager_inline) {
        path->inline_below = path->sends.ranges[0].longest + 1;
    }
    fill_near_sends(path, rules);
    rules.rendezvous_from = 0;
    fill_table(&path->fetches, &rules);
    if (iface->transport->keeps_registered != NULL) {
        fill_unkept_fetches(path, rules);
    }
}

static ucp_path_t path_of_messages(const uct_iface_t *iface)
{
    ucp_path_t path = {ucp_costs_of(iface), .zcopy_from = SIZE_MAX, .put_zcopy_from = SIZE_MAX,
                       .put_copy_from = SIZE_MAX, .get_copy_from = SIZE_MAX};

    path.costs.max_send =
        ucs_min(path.costs.max_send, ucp_select_options_read(iface).longest_piece);
    return path;
}

void ucp_path_init(ucp_path_t *path, const uct_iface_t *iface, bool can_copy)
{
    size_t zcopy = ucp_select_options_read(iface).zcopy_from;

    *path = path_of_messages(iface);
    path->can_copy = can_copy;
    path->early_below =
        ucp_select_options_read(iface).rendezvous_from == UCS_SIZE_AUTO ? EARLY_BELOW : 0;
    if (iface->transport->send_zcopy != NULL) {
        path->zcopy_from = ucs_max(1, unless_auto(zcopy, iface->costs.zcopy_from));
        /* Puts come in bursts, and only copied ones are gathered. That pays if two fit a write. */
        path->put_zcopy_from = zcopy == UCS_SIZE_AUTO && iface->transport->push != NULL
                                   ? ucs_max(path->zcopy_from, path->costs.max_send / 2)
                                   : path->zcopy_from;
    }
    if (can_copy) {
        path->put_copy_from = unless_auto(zcopy, copy_break_even(&path->costs));
        path->get_copy_from = unless_auto(zcopy, 0); /* as a message it would wait for the target */
    }
    fill_tables(path, iface, can_copy ? NULL : &ucp_rendezvous_stream);
}

void ucp_path_init_for_gpu(ucp_path_t *path, const uct_iface_t *iface)
{
    uct_gpu_options_t options = uct_gpu_options_read(iface->params.config);

    *path = path_of_messages(iface);
    path->gpu_copy_time = GPU_COPY_TIME;
    memcpy(path->staging_size, options.staging_size, sizeof(path->staging_size));
    path->costs.pipeline_piece = 0; /* each piece costs a copy */
    fill_tables(path, iface, &ucp_rendezvous_pipeline);
}
