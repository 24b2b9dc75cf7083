/* The list of transports, and the settings that choose from it. */
#include <uct/uct.h>

#include <string.h>
#include <uct/gpu.h>
#include <uct/ib/ib_settings.h>
#include <uct/network.h>

extern const uct_transport_t uct_self_transport, uct_sm_transport, uct_tcp_transport;

const uct_transport_t *const uct_transports[] = {
    &uct_self_transport, &uct_sm_transport,     &uct_rc_transport,  &uct_dc_transport,
    &uct_ud_transport,   &uct_rdmacm_transport, &uct_tcp_transport, NULL};

/* Job scripts name these, so their absence deserves a note and not a warning. */
static const char *const foreign_names[] = {"srd",       "gga",      "gdr_copy", "rocm",
                                            "rocm_copy", "rocm_ipc", "ze",       "ugni",
                                            "knem",      "xpmem",    "sockcm",   NULL};

static const ucs_setting_t tls = {
    .name = "TLS",
    .default_text = "all",
    .syntax = &ucs_syntax_names,
    .help =
        "The transports to use: self (a worker to itself), sm or shm (shared memory on one "
        "host), rc, dc and ud (RDMA; ib is all three), and tcp. Of those that reach a peer, the "
        "earliest here is taken. mm, posix and sysv name shared memory's rings alone, and cma its "
        "single copy. cuda_ipc maps GPU memory between processes; cuda_copy works unless ^ rules "
        "it out; cuda is both. Transports that are absent here are skipped.",
};

static const ucs_setting_t sockaddr_tls_priority = {
    .name = "SOCKADDR_TLS_PRIORITY",
    .default_text = "rdmacm,tcp",
    .syntax = &ucs_syntax_names,
    .help = "What listeners and their clients meet over. A listener takes each of these that it "
            "can, and a client tries them in turn. tcp (also sockcm) works whatever UCX_TLS says; "
            "rdmacm needs rc, dc or ud there.",
};

ucs_setting_group_t uct_settings = {
    &tls, &sockaddr_tls_priority, &uct_net_devices, &uct_connect_timeout, &uct_keepalive_interval,
    NULL};

static bool is_among(const char *name, const char *const *names)
{
    return ucs_find_keyword(names, name) >= 0;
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
    if (ucs_is_word(name, "all") || ucs_is_word(name, transport->name) ||
        is_among(name, transport->aliases)) {
        return NAMES_BOTH;
    }
    if (transport->copy_alias != NULL && ucs_is_word(name, transport->copy_alias)) {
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

bool uct_transport_is_ruled_out(const uct_transport_t *transport, const ucs_config_t *config)
{
    ucs_items_t items = {.rest = ucs_config_get(config, &tls).text};

    return ucs_items_next(&items) && items.excluded &&
           uct_transport_allowance(transport, config) == UCT_EXCLUDED;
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
        for (size_t i = 0; uct_gpu_transports[i] != NULL; i++) {
            parts |= parts_named(uct_gpu_transports[i], name);
        }
        if (parts == 0 && !is_among(name, foreign_names)) {
            ucs_warn("UCX_TLS: skipping '%s', which is not the name of a transport", name);
        } else if (parts == 0 && !items.excluded) {
            ucs_diag("UCX_TLS: skipping '%s', which this library does not have", name);
        }
    }
    return text;
}

/* Where UCX_SOCKADDR_TLS_PRIORITY puts it. */
static int listener_position(const uct_transport_t *transport, const char *text)
{
    ucs_items_t items = {.rest = text};

    for (int position = 0; ucs_items_next(&items); position++) {
        if (ucs_is_word(items.item, "sockcm")
                ? !transport->only_introduces
                : strcmp(items.item, "*") == 0 || parts_named(transport, items.item) != 0) {
            return items.excluded ? UCT_NOT_LISTED : position;
        }
    }
    return items.excluded ? 0 : UCT_NOT_LISTED;
}

const char *uct_listener_transports(const ucs_config_t *config,
                                    const uct_transport_t *found[UCT_MAX_TRANSPORTS + 1])
{
    const char *text = ucs_config_get(config, &sockaddr_tls_priority).text;
    size_t count = 0;

    for (size_t i = 0; uct_transports[i] != NULL; i++) {
        int position = listener_position(uct_transports[i], text);

        if (uct_transports[i]->listen != NULL && position != UCT_NOT_LISTED) {
            size_t at = count++;

            for (; at > 0 && listener_position(found[at - 1], text) > position; at--) {
                found[at] = found[at - 1];
            }
            found[at] = uct_transports[i];
        }
    }
    found[count] = NULL;
    return text;
}
