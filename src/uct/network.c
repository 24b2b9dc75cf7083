#include <uct/network.h>

#include <fnmatch.h>

const ucs_setting_t uct_net_devices = {
    .name = "NET_DEVICES",
    .default_text = "all",
    .syntax = &ucs_syntax_names,
    .help = "The network devices to use, as names or globs such as eth* or mlx5_0:1. IP devices "
            "are tried in this order; with all, ib* devices come first and container bridges last, "
            "and peers on this host use loopback. RDMA ports are taken nearest first.",
};

const ucs_setting_t uct_connect_timeout = {
    .name = "CONNECT_TIMEOUT",
    .default_text = "10s",
    .syntax = &ucs_syntax_time,
    .help = "How long to wait for each of a peer's IP addresses to reply, and for a client to "
            "greet. The next address is tried alongside after 250 ms. A peer that may only be busy "
            "gets a warning, and more time.",
};

const ucs_setting_t uct_keepalive_interval = {
    .name = "KEEPALIVE_INTERVAL",
    .default_text = "20s",
    .syntax = &ucs_syntax_time,
    .help = "How often a silent connection checks on its peer; 0 and inf turn that off. tcp counts "
            "in whole seconds, and fails after four intervals without an answer. A peer that only "
            "computes, or reads slowly, passes the checks.",
};

static bool matches(const char *pattern, const char *name)
{
    return name != NULL && fnmatch(pattern, name, FNM_CASEFOLD) == 0;
}

int uct_position_in(const char *patterns, const char *name, const char *other)
{
    ucs_items_t items = {.rest = patterns};

    for (int position = 0; ucs_items_next(&items); position++) {
        if (ucs_is_word(items.item, "all") || matches(items.item, name) ||
            matches(items.item, other)) {
            return items.excluded ? UCT_NOT_LISTED : position;
        }
    }
    return items.excluded ? 0 : UCT_NOT_LISTED;
}
