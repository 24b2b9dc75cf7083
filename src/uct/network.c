/* The settings of the network transports, and matching devices against UCX_NET_DEVICES. */
#include <uct/network.h>

#include <ctype.h>
#include <fnmatch.h>
#include <glob.h>
#include <limits.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <ucs/debug/log.h>
#include <ucs/sys/topology.h>

#define RDMA_DEVICES UCS_SYSFS "/class/infiniband/"

const ucs_setting_t uct_net_devices = {
    .name = "NET_DEVICES",
    .default_text = "all",
    .syntax = &ucs_syntax_names,
    .help = "The network devices to use, as names or globs such as eth*, mlx5_0:1 or "
            "mlx5_[8-11]:1. IP devices "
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
    .is_shared = true,
};

/* OpenUCX's mlx5_[8-11]:1 is a range of numbers, which a glob would read as one character. */
static bool fits(const char *pattern, const char *name)
{
    size_t before = strcspn(pattern, "[");
    unsigned long first, last, number;
    char *after, *rest;

    if (pattern[before] == '\0' || strncmp(pattern, name, before) != 0 ||
        !isdigit((unsigned char)pattern[before + 1]) || !isdigit((unsigned char)name[before])) {
        return fnmatch(pattern, name, 0) == 0;
    }
    first = strtoul(pattern + before + 1, &after, 10);
    last = *after == '-' ? strtoul(after + 1, &after, 10) : 0;
    number = strtoul(name + before, &rest, 10);
    if (*after != ']' || last < 10) {
        return fnmatch(pattern, name, 0) == 0;
    }
    return number >= first && number <= last && fnmatch(after + 1, rest, 0) == 0;
}

static bool matches(const char *pattern, const char *name)
{
    char lowered[2][sizeof((ucs_items_t){0}.buffer)];

    return name != NULL && fits(ucs_ascii_lowered(lowered[0], sizeof(lowered[0]), pattern),
                                ucs_ascii_lowered(lowered[1], sizeof(lowered[1]), name));
}

/* What follows a colon is an address's label, which the list does not have. */
static bool is_interface(const struct if_nameindex *interfaces, const char *name)
{
    char plain[IF_NAMESIZE + 1];

    snprintf(plain, sizeof(plain), "%.*s", (int)strcspn(name, ":"), name);
    while (interfaces->if_name != NULL && !ucs_is_word(plain, interfaces->if_name)) {
        interfaces++;
    }
    return interfaces->if_name != NULL;
}

static bool is_rdma_port_or_device(const glob_t *ports, const char *name)
{
    for (size_t i = 0; i < ports->gl_pathc; i++) {
        const char *path = ports->gl_pathv[i] + strlen(RDMA_DEVICES);
        char device[NAME_MAX + 1];
        char port[2 * sizeof(device)];

        snprintf(device, sizeof(device), "%.*s", (int)strcspn(path, "/"), path);
        snprintf(port, sizeof(port), "%s:%s", device, basename(path));
        if (ucs_is_word(name, device) || ucs_is_word(name, port)) {
            return true;
        }
    }
    return false;
}

/* A cluster's hosts share one list of exclusions, whichever devices each has. */
void uct_report_absent_devices(const ucs_config_t *config)
{
    ucs_items_t items = {.rest = ucs_config_get(config, &uct_net_devices).text};
    struct if_nameindex *interfaces;
    glob_t ports = {0};

    if (ucs_is_word(items.rest, "all") || (interfaces = if_nameindex()) == NULL) {
        return;
    }
    glob(RDMA_DEVICES "*/ports/*", 0, NULL, &ports);
    while (ucs_items_next(&items)) {
        if (!ucs_is_word(items.item, "all") && strpbrk(items.item, "*?[") == NULL &&
            !is_interface(interfaces, items.item) && !is_rdma_port_or_device(&ports, items.item)) {
            ucs_log(items.excluded ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_WARN,
                    "UCX_NET_DEVICES: skipping '%s', which is not a device or a port here",
                    items.item);
        }
    }
    globfree(&ports);
    if_freenameindex(interfaces);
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
