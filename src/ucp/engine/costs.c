/* The settings that replace a transport's own cost figures with measured ones. */
#include <ucp/engine/select.h>

#include <pthread.h>
#include <string.h>

enum { LATENCY, OVERHEAD, COPY_OVERHEAD, BANDWIDTH, GET_BANDWIDTH, PUT_BANDWIDTH, FIGURES };

static const char *const figure_names[FIGURES + 1] = {
    "latency", "overhead", "copy_overhead", "bandwidth", "get_bandwidth", "put_bandwidth"};

/* A bare number would be seconds, or bytes a second, and is surely meant as something else. */
static bool parse_figure(int figure, const char *text, double *result)
{
    static const ucs_syntax_t rate = {.lowest = UCS_MIB, .highest = UCS_SIZE_AUTO};
    ucs_value_t value;

    if (figure >= BANDWIDTH && ucs_parse_size(&rate, text, &value)) {
        *result = (double)value.size;
        return true;
    }
    if (figure < BANDWIDTH && ucs_syntax_time.parse(&ucs_syntax_time, text, &value)) {
        *result = value.seconds;
        return value.seconds < 1;
    }
    return false;
}

/* Changes only the figures that the text names. */
static bool apply(const char *text, uct_costs_t *costs)
{
    double *const figures[FIGURES] = {&costs->latency,       &costs->overhead,
                                      &costs->copy_overhead, &costs->bandwidth,
                                      &costs->get_bandwidth, &costs->put_bandwidth};
    ucs_items_t items = {.rest = text};
    unsigned seen = 0;

    if (ucs_find_keyword(ucs_keywords_auto, text) >= 0) {
        return true;
    }
    while (ucs_items_next(&items)) {
        char *amount = items.item;
        int figure = ucs_find_keyword(figure_names, ucs_trim(strsep(&amount, ":")));

        if (figure < 0 || amount == NULL || (seen & 1U << figure) ||
            !parse_figure(figure, ucs_trim(amount), figures[figure])) {
            return false;
        }
        seen |= 1U << figure;
    }
    if (seen & 1U << BANDWIDTH) {
        costs->near_bandwidth = 0; /* the stated figure holds for every peer */
    }
    if (seen & 1U << GET_BANDWIDTH) {
        costs->pin_time = 0; /* a measured figure includes it */
    }
    return seen != 0 && !items.excluded && !items.too_long;
}

static bool parse_costs(const ucs_syntax_t *syntax, const char *text, ucs_value_t *value)
{
    (void)syntax;
    value->text = text;
    return apply(text, &(uct_costs_t){0});
}

static const ucs_syntax_t costs_syntax = {
    .description = "auto, or a list such as latency:250ns,bandwidth:6g; latency, overhead and "
                   "copy_overhead are times below 1s, and bandwidth, get_bandwidth and "
                   "put_bandwidth are sizes a second, from 1m",
    .parse = parse_costs};

/* By the transport's index, and made from their list, since this layer names none. */
static struct {
    ucs_setting_t setting;
    char name[32];
} declared[UCT_MAX_TRANSPORTS];
static const ucs_setting_t *group[UCT_MAX_TRANSPORTS + 1];

static bool has_setting(const uct_transport_t *transport)
{
    return !transport->only_introduces && !transport->is_loopback;
}

static void declare_settings(void)
{
    size_t count = 0;

    for (size_t i = 0; uct_transports[i] != NULL; i++) {
        char *name = declared[i].name;

        if (!has_setting(uct_transports[i])) {
            continue;
        }
        snprintf(name, sizeof(declared[i].name), "%s_COSTS", uct_transports[i]->name);
        for (char *letter = name; *letter != '\0'; letter++) {
            *letter = ucs_ascii_upper(*letter);
        }
        declared[i].setting = (ucs_setting_t){
            name, "auto", &costs_syntax,
            .help = "The figures by which this transport's protocols are chosen, in place of the "
                    "built-in ones. put_bandwidth counts only where there is a one-sided copy. "
                    "ucx_perftest --calibrate measures them."};
        group[count++] = &declared[i].setting;
    }
}

const ucs_setting_t *const *ucp_cost_settings(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, declare_settings);
    return group;
}

uct_costs_t ucp_costs_of(const uct_iface_t *iface)
{
    uct_costs_t costs = iface->costs;

    for (size_t i = 0; uct_transports[i] != NULL; i++) {
        if (uct_transports[i] == iface->transport && has_setting(iface->transport)) {
            apply(ucs_config_get(iface->params.config, &declared[i].setting).text, &costs);
        }
    }
    return costs;
}
