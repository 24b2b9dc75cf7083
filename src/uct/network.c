#include <uct/network.h>

#include <fnmatch.h>
#include <glob.h>
#include <net/if.h>
#include <string.h>
#include <ucs/debug/log.h>
#include <ucs/sys/topology.h>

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
    .syntax = &ucs_syntax_time_limit,
    .help = "How long to wait for each of a peer's IP addresses to reply, and for a client to "
            "greet. The next address is tried alongside after 250 ms. A peer that may only be busy "
            "gets a warning, and more time.",
};

const ucs_setting_t uct_keepalive_interval = {
    .name = "KEEPALIVE_INTERVAL",
    .default_text = "20s",
    .syntax = &ucs_syntax_time_limit,
    .help = "How often a silent connection checks on its peer. tcp counts "
            "in whole seconds, and fails after four intervals without an answer. A peer that only "
            "computes, or reads slowly, passes the checks.",
};

static bool matches(const char *pattern, const char *name)
{
    char lowered[2][sizeof((ucs_items_t){0}.buffer)];

    return name != NULL && fnmatch(ucs_ascii_lowered(lowered[0], sizeof(lowered[0]), pattern),
                                   ucs_ascii_lowered(lowered[1], sizeof(lowered[1]), name), 0) == 0;
}

/* A list that cannot be read gives the benefit of the doubt. */
static bool device_exists(const char *name)
{
    struct if_nameindex *interfaces = if_nameindex();
    bool exists = interfaces == NULL;
    glob_t rdma = {0};

    if (interfaces != NULL) {
        for (const struct if_nameindex *each = interfaces; each->if_name != NULL; each++) {
            exists |= ucs_is_word(name, each->if_name);
        }
        if_freenameindex(interfaces);
    }
    glob(UCS_SYSFS "/class/infiniband/*", 0, NULL, &rdma);
    for (size_t i = 0; i < rdma.gl_pathc; i++) {
        exists |= ucs_is_word(name, basename(rdma.gl_pathv[i]));
    }
    globfree(&rdma);
    return exists;
}

void uct_report_absent_devices(const ucs_config_t *config)
{
    ucs_items_t items = {.rest = ucs_config_get(config, &uct_net_devices).text};

    while (ucs_items_next(&items) && !items.excluded) {
        items.item[strcspn(items.item, ":")] = '\0'; /* before a port, or an address's label */
        if (!ucs_is_word(items.item, "all") && strpbrk(items.item, "*?[") == NULL &&
            !device_exists(items.item)) {
            ucs_warn("UCX_NET_DEVICES: skipping '%s', which is not a device here", items.item);
        }
    }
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
