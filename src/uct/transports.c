/* The list of transports, and the settings that choose from it. */
#include <uct/uct.h>

#include <string.h>

extern const uct_transport_t uct_self_transport, uct_sm_transport, uct_tcp_transport;

const uct_transport_t *const uct_transports[] = {&uct_self_transport, &uct_sm_transport,
                                                 &uct_tcp_transport, NULL};

/* Job scripts name these, so their absence deserves a note and not a warning. */
static const char *const foreign_names[] = {
    "all",  "rc",       "rc_v",      "rc_x",     "rc_verbs", "rc_mlx5", "ud",        "ud_v",
    "ud_x", "ud_verbs", "ud_mlx5",   "dc",       "dc_x",     "dc_mlx5", "ib",        "srd",
    "gga",  "cuda",     "cuda_copy", "cuda_ipc", "gdr_copy", "rocm",    "rocm_copy", "rocm_ipc",
    "ze",   "ugni",     "knem",      "xpmem",    "rdmacm",   "sockcm",  NULL};

static const ucs_setting_t tls = {
    .name = "TLS",
    .default_text = "all",
    .syntax = &ucs_syntax_names,
    .help = "The transports to use: self (a worker to itself), sm or shm (shared memory on one "
            "host) and tcp. mm, posix and sysv name shared memory's rings alone, and cma its "
            "single copy. Transports that are absent here are skipped.",
};

static const ucs_setting_t sockaddr_tls_priority = {
    .name = "SOCKADDR_TLS_PRIORITY",
    .default_text = "rdmacm,tcp",
    .syntax = &ucs_syntax_names,
    .help = "What listeners and their clients meet over, whatever UCX_TLS says: the first of "
            "these that is present. sockcm and * stand for tcp.",
};

ucs_setting_group_t uct_settings = {&tls, &sockaddr_tls_priority, NULL};

static bool is_among(const char *name, const char *const *names)
{
    for (; names != NULL && *names != NULL; names++) {
        if (strcasecmp(name, *names) == 0) {
            return true;
        }
    }
    return false;
}

/* OpenUCX writes \name to rule out an alias, and name:aux for set-up traffic. */
static const char *plain_name(char *item)
{
    item[strcspn(item, ":")] = '\0';
    return item + (*item == '\\');
}

enum { NAMES_MESSAGES = 1, NAMES_COPY = 2, NAMES_BOTH = NAMES_MESSAGES | NAMES_COPY };

static unsigned parts_named(const uct_transport_t *transport, const char *name)
{
    if (strcasecmp(name, "all") == 0 || strcasecmp(name, transport->name) == 0 ||
        is_among(name, transport->aliases)) {
        return NAMES_BOTH;
    }
    if (transport->copy_alias != NULL && strcasecmp(name, transport->copy_alias) == 0) {
        return NAMES_COPY;
    }
    return is_among(name, transport->aliases_without_copy) ? NAMES_MESSAGES : 0;
}

bool uct_transport_is_named(const uct_transport_t *transport, const char *name)
{
    return parts_named(transport, name) != 0;
}

uct_allowance_t uct_transport_allowance(const uct_transport_t *transport,
                                        const ucs_config_t *config)
{
    ucs_items_t items = {.rest = ucs_config_get(config, &tls).text};
    unsigned parts = 0;

    while (ucs_items_next(&items)) {
        parts |= parts_named(transport, plain_name(items.item));
    }
    if (items.excluded) {
        parts ^= NAMES_BOTH;
    }
    if (!(parts & NAMES_MESSAGES)) {
        return UCT_EXCLUDED;
    }
    return parts == NAMES_BOTH ? UCT_ALLOWED : UCT_ALLOWED_WITHOUT_COPY;
}

const char *uct_report_absent_transports(const ucs_config_t *config)
{
    const char *text = ucs_config_get(config, &tls).text;

    for (ucs_items_t items = {.rest = text}; ucs_items_next(&items);) {
        const char *name = plain_name(items.item);
        unsigned parts = 0;

        for (size_t i = 0; uct_transports[i] != NULL; i++) {
            parts |= parts_named(uct_transports[i], name);
        }
        if (parts == 0 && !is_among(name, foreign_names)) {
            ucs_warn("UCX_TLS: skipping '%s', which is not the name of a transport", name);
        } else if (parts == 0 && !items.excluded) {
            ucs_diag("UCX_TLS: skipping '%s', which this library does not have", name);
        }
    }
    return text;
}

const uct_transport_t *uct_listener_transport(const ucs_config_t *config)
{
    const char *text = ucs_config_get(config, &sockaddr_tls_priority).text;

    for (size_t i = 0; uct_transports[i] != NULL; i++) {
        ucs_items_t items = {.rest = text};
        bool named = false;

        while (ucs_items_next(&items)) {
            named |= parts_named(uct_transports[i], items.item) != 0 ||
                     is_among(items.item, (const char *const[]){"*", "sockcm", NULL});
        }
        if (uct_transports[i]->listen != NULL && named != items.excluded) {
            return uct_transports[i];
        }
    }
    ucs_error("UCX_SOCKADDR_TLS_PRIORITY=%s leaves nothing to listen or connect with; add tcp",
              text);
    return NULL;
}
