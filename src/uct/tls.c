/* UCX_TLS: which transports the user allows, by their names and aliases. */
#include <uct/uct.h>

#include <string.h>

enum {
    NAMES_FIRST_VARIANT = 1,
    NAMES_SECOND_VARIANT = 2,
    NAMES_MESSAGES = NAMES_FIRST_VARIANT | NAMES_SECOND_VARIANT,
    NAMES_COPY = 4,
    NAMES_BOTH = NAMES_MESSAGES | NAMES_COPY
};

const ucs_setting_t uct_tls = {
    .name = "TLS",
    .default_text = "all",
    .syntax = &ucs_syntax_names,
    .help =
        "The transports to use: self (a worker to itself), sm or shm (shared memory on one "
        "host), rc, dc and ud (RDMA; ib is all three), and tcp. Of those that reach a peer, the "
        "earliest here is taken. mm, posix and sysv name shared memory's rings alone, and cma its "
        "single copy; ^posix or ^sysv alone keeps the rings. cuda_ipc maps GPU memory between "
        "processes; cuda_copy works unless ^ rules "
        "it out; cuda is both. Transports that are absent here are skipped.",
};

/* OpenUCX writes \name to rule out an alias, and name:aux for set-up traffic. */
const char *uct_tls_plain_name(char *item)
{
    item[strcspn(item, ":")] = '\0';
    return item + (*item == '\\');
}

static unsigned parts_named(const uct_transport_t *transport, const char *name)
{
    if (ucs_is_word(name, "all") || ucs_is_word(name, transport->name) ||
        ucs_find_keyword(transport->aliases, name) >= 0) {
        return NAMES_BOTH;
    }
    if (transport->copy_alias != NULL && ucs_is_word(name, transport->copy_alias)) {
        return NAMES_COPY;
    }
    return (ucs_find_keyword(transport->variants[0], name) >= 0 ? NAMES_FIRST_VARIANT : 0) |
           (ucs_find_keyword(transport->variants[1], name) >= 0 ? NAMES_SECOND_VARIANT : 0);
}

bool uct_transport_is_named(const uct_transport_t *transport, const char *name)
{
    return parts_named(transport, name) != 0;
}

uct_allowance_t uct_transport_allowance(const uct_transport_t *transport,
                                        const ucs_config_t *config)
{
    ucs_items_t items = {.rest = ucs_config_get(config, &uct_tls).text};
    unsigned parts = 0;

    while (ucs_items_next(&items)) {
        parts |= parts_named(transport, uct_tls_plain_name(items.item));
    }
    if (items.excluded) {
        parts ^= NAMES_BOTH;
    }
    if (!(parts & NAMES_MESSAGES)) {
        return UCT_EXCLUDED;
    }
    return (parts & NAMES_COPY) || transport->copy_alias == NULL ? UCT_ALLOWED
                                                                 : UCT_ALLOWED_WITHOUT_COPY;
}

bool uct_transport_is_ruled_out(const uct_transport_t *transport, const ucs_config_t *config)
{
    ucs_items_t items = {.rest = ucs_config_get(config, &uct_tls).text};

    return ucs_items_next(&items) && items.excluded &&
           uct_transport_allowance(transport, config) == UCT_EXCLUDED;
}
