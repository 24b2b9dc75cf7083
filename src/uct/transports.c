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

static const ucs_setting_t sockaddr_tls_priority = {
    .name = "SOCKADDR_TLS_PRIORITY",
    .default_text = "rdmacm,tcp",
    .syntax = &ucs_syntax_names,
    .help = "What listeners and their clients meet over. A listener takes each of these that it "
            "can, and a client tries them in turn. tcp (also sockcm) works whatever UCX_TLS says; "
            "rdmacm needs rc, dc or ud there.",
};

ucs_setting_group_t uct_settings = {&uct_tls,
                                    &sockaddr_tls_priority,
                                    &uct_net_devices,
                                    &uct_connect_timeout,
                                    &uct_keepalive_interval,
                                    &uct_secret_file,
                                    &uct_trusted_fabric,
                                    NULL};

const char *uct_report_absent_transports(const ucs_config_t *config)
{
    const char *text = ucs_config_get(config, &uct_tls).text;

    for (ucs_items_t items = {.rest = text}; ucs_items_next(&items);) {
        const char *name = uct_tls_plain_name(items.item);
        bool is_known = false;

        for (size_t i = 0; uct_transports[i] != NULL; i++) {
            is_known |= uct_transport_is_named(uct_transports[i], name);
        }
        for (size_t i = 0; uct_gpu_transports[i] != NULL; i++) {
            is_known |= uct_transport_is_named(uct_gpu_transports[i], name);
        }
        if (!is_known && ucs_find_keyword(foreign_names, name) < 0) {
            ucs_warn("UCX_TLS: skipping '%s', which is not the name of a transport", name);
        } else if (!is_known && !items.excluded) {
            ucs_diag("UCX_TLS: skipping '%s', which this library does not have", name);
        }
    }
    return text;
}

/* The transport's position in UCX_SOCKADDR_TLS_PRIORITY. */
static int listener_position(const uct_transport_t *transport, const char *text)
{
    ucs_items_t items = {.rest = text};

    for (int position = 0; ucs_items_next(&items); position++) {
        if (ucs_is_word(items.item, "sockcm")
                ? !transport->only_introduces
                : strcmp(items.item, "*") == 0 || uct_transport_is_named(transport, items.item)) {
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
