/* Which RDMA ports a context uses. */
#include <uct/ib/ib.h>

#include <glob.h>
#include <stdlib.h>
#include <ucs/sys/sys.h>
#include <uct/network.h>
#include <unistd.h>

/* Loading libibverbs and its drivers takes milliseconds, which a host with no device is spared. */
static bool host_has_devices(void)
{
    glob_t found = {0};
    bool has_any = glob(UCS_SYSFS "/class/infiniband/*", GLOB_NOSORT, NULL, &found) == 0;

    globfree(&found);
    return has_any;
}

/* The ports that the settings allow, before any is open. */
typedef struct {
    ib_port_t *ports;
    unsigned count;
} candidates_t;

/* Its `rate` reads as "100 Gb/sec (4X EDR)", or as "2.5 Gb/sec", in every locale. */
static ucs_place_t place_of(const ib_port_t *port)
{
    char path[sizeof(port->path) + sizeof(UCS_SYSFS "//ports/255/rate")];

    snprintf(path, sizeof(path), UCS_SYSFS "/%s/ports/%u/rate", port->path, port->number);
    return (ucs_place_t){ucs_topology_device_node(UCS_SYSFS, port->path), 0,
                         (double)strtoul(ucs_read_short_file(path).text, NULL, 10) * 1e9 / 8};
}

/* A port's number is unknown until its device is open, which NET_DEVICES may be meant to avoid. */
static void list_ports(candidates_t *list, struct ibv_device *device, const ucs_config_t *config,
                       ucs_reason_t *passed_over)
{
    const char *wanted = ucs_config_get(config, &uct_net_devices).text;
    char pattern[2 * IBV_SYSFS_PATH_MAX];
    glob_t found = {0};

    snprintf(pattern, sizeof(pattern), "%s/ports/*", device->ibdev_path);
    glob(pattern, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        ib_port_t port = {.device = device,
                          .number = (uint8_t)strtoul(basename(found.gl_pathv[i]), NULL, 10)};
        ib_port_t *longer;

        snprintf(port.name, sizeof(port.name), "%s:%u", device->name, port.number);
        snprintf(port.path, sizeof(port.path), "class/infiniband/%s", device->name);
        if (uct_position_in(wanted, port.name, device->name) == UCT_NOT_LISTED) {
            ucs_reason_add(passed_over, "%s: UCX_NET_DEVICES leaves it out", port.name);
        } else if ((longer = reallocarray(list->ports, list->count + 1, sizeof(port))) == NULL) {
            ucs_warn("not using %s: " UCS_OUT_OF_MEMORY, port.name);
        } else {
            port.place = place_of(&port);
            list->ports = longer;
            list->ports[list->count++] = port;
        }
    }
    globfree(&found);
}

static void add_port(ib_ports_t *all, const ib_port_t *candidate, const ucs_config_t *config,
                     ucs_reason_t *passed_over)
{
    ib_port_t *port = &all->ports[all->count];
    ucs_reason_t reason;
    ucs_status_t status;

    *port = *candidate;
    port->all = all;
    port->index = (uint8_t)all->count;
    status = ib_port_open(port, config, &reason);
    if (status == UCS_OK) {
        all->count++;
    } else {
        ucs_log(ucs_is_shortage(status) ? UCS_LOG_LEVEL_WARN : UCS_LOG_LEVEL_DIAG, "not using %s",
                reason.text);
        ucs_reason_add(passed_over, "%s", reason.text);
    }
}

static void add_best_ports(ib_ports_t *all, const candidates_t *list, const ucs_config_t *config,
                           ucs_reason_t *passed_over)
{
    unsigned order[list->count + 1];

    ib_ports_rank(list->ports, list->count, order);
    for (unsigned i = 0; i < list->count; i++) {
        if (all->count < UCT_MAX_DEVICES) {
            add_port(all, &list->ports[order[i]], config, passed_over);
        } else {
            ucs_diag("not using %s: a context takes %d RDMA ports; choose with UCX_NET_DEVICES",
                     list->ports[order[i]].name, UCT_MAX_DEVICES);
        }
    }
}

static ucs_status_t open_ports(ib_ports_t *all, const ucs_config_t *config, ucs_reason_t *reason)
{
    candidates_t list = {0};
    struct ibv_device **devices;

    if (!host_has_devices()) {
        return ucs_fail(reason, UCS_ERR_NO_DEVICE,
                        "there is no RDMA device in " UCS_SYSFS "/class/infiniband");
    }
    if (ib_verbs_load(reason) != UCS_OK) {
        return UCS_ERR_NO_DEVICE;
    }
    /* Before Linux 5.12 a fork moves pinned pages, unless the child goes without them. */
    if (verbs.ibv_is_fork_initialized() == IBV_FORK_DISABLED) {
        verbs.ibv_fork_init();
    }
    devices = verbs.ibv_get_device_list(NULL);
    reason->text[0] = '\0';
    for (size_t i = 0; devices != NULL && devices[i] != NULL; i++) {
        list_ports(&list, devices[i], config, reason);
    }
    add_best_ports(all, &list, config, reason);
    free(list.ports);
    if (devices != NULL) {
        verbs.ibv_free_device_list(devices);
    }
    if (reason->text[0] == '\0') {
        ucs_reason_set(reason, "libibverbs can use no device: it needs its driver for it "
                               "(ibverbs-providers on Debian), and /dev/infiniband");
    }
    for (unsigned i = 0; i < all->count; i++) {
        all->ports[i].cache.max_size /= all->count;
    }
    return all->count > 0 ? UCS_OK : UCS_ERR_NO_DEVICE;
}

/* A device's atomics are atomic only against its own, unless it says more. */
static bool have_atomics(const ib_ports_t *all)
{
    bool are_global = true;

    for (unsigned i = 0; i < all->count; i++) {
        are_global &= all->ports[i].limits.atomic_cap == IBV_ATOMIC_GLOB;
    }
    return are_global || (all->count == 1 && all->ports[0].limits.atomic_cap == IBV_ATOMIC_HCA);
}

ucs_status_t ib_domain_open(const ib_kind_t *kind, const ucs_config_t *config,
                            uct_domain_t **domain_p, ucs_reason_t *reason)
{
    uct_domain_t *sibling = *domain_p;
    ib_domain_t *domain = calloc(1, sizeof(*domain));
    ucs_status_t status = UCS_OK;
    size_t count = 0;
    ib_ports_t *all;

    if (domain == NULL ||
        (all = sibling != NULL ? ib_ports_of(sibling) : calloc(1, sizeof(*all))) == NULL) {
        free(domain);
        return ucs_fail_memory(reason);
    }
    domain->kind = kind;
    domain->ports = all;
    if (all->references++ == 0) {
        all->options = ib_options_read(config);
        all->gpu = uct_gpu_options_read(config);
        all->owner = getpid();
        status = open_ports(all, config, reason);
    }
    for (unsigned i = 0; i < all->count; i++) {
        if (kind->is_supported != NULL && kind->is_supported(&all->ports[i])) {
            all->ports[i].address.traits |= kind->trait;
        }
        if (all->ports[i].address.traits & kind->trait) {
            domain->devices[count++] = all->ports[i].name;
        }
    }
    if (status == UCS_OK && count == 0) {
        status = ucs_fail(reason, UCS_ERR_NO_DEVICE, "%s",
                          kind->trait == IB_HAS_DC ? "it needs an mlx5 device, and libmlx5"
                                                   : "no device here has what it needs");
    }
    if (status != UCS_OK) {
        ib_domain_close(&domain->base);
        return status;
    }
    domain->base =
        (uct_domain_t){kind->transport, domain->devices,
                       .has_atomics = kind->transport->copy != NULL && have_atomics(all)};
    *domain_p = &domain->base;
    return UCS_OK;
}

/* A forked child shares the devices with its parent, and must not close them. */
void ib_domain_close(uct_domain_t *base)
{
    ib_ports_t *all = ib_ports_of(base);

    if (--all->references == 0 && all->owner == getpid()) {
        for (unsigned i = 0; i < all->count; i++) {
            ib_port_close(&all->ports[i]);
        }
        free(all);
    }
    free(ucs_container_of(base, ib_domain_t, base));
}
