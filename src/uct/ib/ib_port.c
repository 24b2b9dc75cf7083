/* One RDMA port: the verbs library, what the port can do, its address, and its device's events. */
#include <uct/ib/ib_port.h>

#include <endian.h>
#include <fcntl.h>
#include <stdlib.h>
#include <ucs/sys/events.h>
#include <ucs/sys/sys.h>

enum { PKEY_FULL_MEMBER = 0x8000, PKEY_PARTITION = 0x7fff };

/* The query takes no larger buffer, which the whole tables of a device's ports can exceed. */
enum { MAX_GIDS = UINT16_MAX / sizeof(struct ibv_gid_entry) };

#define SYMBOL(name) UCS_LIBRARY_SYMBOL(verbs, name)

ib_verbs_t verbs;

ucs_status_t ib_verbs_load(ucs_reason_t *reason)
{
    static const ucs_symbol_t symbols[] = {IB_VERBS(SYMBOL){0}};
    static ucs_library_t library = {"libibverbs.so.1", .symbols = symbols};

    return ucs_library_load(&library, reason);
}

ucs_status_t ib_fail_errno(ucs_reason_t *reason, const char *device, const char *action)
{
    char text[128];
    int error = errno;
    size_t lockable = ucs_lockable_bytes();

    snprintf(text, sizeof(text), "%s: %s", device, action);
    if ((error == ENOMEM || error == EPERM) && lockable != SIZE_MAX) {
        return ucs_fail(reason, UCS_ERR_EXCEEDS_LIMIT,
                        "%s: cannot lock more memory; raise ulimit -l, which is %zu KiB", text,
                        lockable / UCS_KIB);
    }
    errno = error;
    return ucs_fail_errno(reason, text);
}

static ucs_status_t find_gid(ib_port_t *port, ucs_reason_t *reason)
{
    struct ibv_gid_entry *table = calloc(MAX_GIDS, sizeof(*table));
    ssize_t count = table != NULL ? verbs._ibv_query_gid_table(port->context, table, MAX_GIDS, 0,
                                                               sizeof(*table))
                                  : -ENOMEM;
    const struct ibv_gid_entry *chosen = NULL;
    ucs_status_t status = UCS_ERR_NO_DEVICE;
    ucs_reason_t why;

    if (count < 0) {
        errno = (int)-count;
        status = ucs_fail_errno(&why, "reading its GIDs");
    } else {
        chosen = ib_choose_gid(&port->all->options, port->number, table, (size_t)count, &why);
    }
    if (chosen != NULL) {
        memcpy(port->address.gid, chosen->gid.raw, sizeof(port->address.gid));
        port->gid_index = (uint8_t)chosen->gid_index;
        port->address.traits |= (chosen->gid_type == IBV_GID_TYPE_ROCE_V1 ? IB_IS_ROCE_1 : 0) |
                                (chosen->gid_type == IBV_GID_TYPE_ROCE_V2 ? IB_IS_ROCE_2 : 0);
    }
    free(table);
    return chosen != NULL ? UCS_OK : ucs_fail(reason, status, "%s: %s", port->name, why.text);
}

/* Two limited members of a partition cannot talk to each other, so a full membership is better. */
static ucs_status_t find_pkey(ib_port_t *port, ucs_reason_t *reason)
{
    size_t wanted = port->all->options.pkey;
    bool is_found = false;
    __be16 entry;

    for (uint16_t i = 0; i < port->attr.pkey_tbl_len &&
                         verbs.ibv_query_pkey(port->context, port->number, i, &entry) == 0;
         i++) {
        unsigned pkey = be16toh(entry);

        if ((pkey & PKEY_PARTITION) == 0 ||
            (wanted != UCS_SIZE_AUTO && ((pkey ^ wanted) & PKEY_PARTITION) != 0)) {
            continue;
        }
        port->pkey_index = !is_found || (pkey & PKEY_FULL_MEMBER) ? i : port->pkey_index;
        is_found = true;
        if (pkey & PKEY_FULL_MEMBER) {
            break;
        }
    }
    return is_found ? UCS_OK
                    : ucs_fail(reason, UCS_ERR_NO_DEVICE,
                               "%s: it is in no partition that UCX_IB_PKEY allows", port->name);
}

static ucs_status_t describe(ib_port_t *port, ucs_reason_t *reason)
{
    const struct ibv_port_attr *attr = &port->attr;
    ucs_status_t status;
    bool has_rc;
    bool needs_grh;

    if ((errno = verbs.ibv_query_device(port->context, &port->limits)) != 0 ||
        (errno = (verbs.ibv_query_port)(port->context, port->number, (void *)&port->attr)) != 0) {
        return ib_fail_errno(reason, port->name, "querying it");
    }
    if (attr->state != IBV_PORT_ACTIVE || ib_mtu_bytes(attr->active_mtu) < IB_SMALLEST_MTU) {
        return ucs_fail(reason, UCS_ERR_NO_DEVICE, "%s: %s", port->name,
                        attr->state != IBV_PORT_ACTIVE ? "the port is not active"
                                                       : "its MTU is below 1024");
    }
    has_rc = port->limits.max_srq > 0 && port->limits.max_qp_init_rd_atom > 0;
    needs_grh = attr->link_layer == IBV_LINK_LAYER_ETHERNET || (attr->flags & IBV_QPF_GRH_REQUIRED);
    port->address = (ib_port_address_t){.lid = attr->lid,
                                        .mtu = (uint8_t)attr->active_mtu,
                                        .traits = IB_HAS_UD | (has_rc ? IB_HAS_RC : 0) |
                                                  (needs_grh ? IB_NEEDS_GRH : 0)};
    status = find_gid(port, reason);
    return status == UCS_OK ? find_pkey(port, reason) : status;
}

ucs_status_t ib_port_open(ib_port_t *port, const ucs_config_t *config, ucs_reason_t *reason)
{
    ucs_status_t status;

    if (port->device->transport_type != IBV_TRANSPORT_IB) {
        return ucs_fail(reason, UCS_ERR_NO_DEVICE,
                        "%s: it is neither InfiniBand nor RoCE; EFA and iWARP are not supported",
                        port->name);
    }
    port->context = verbs.ibv_open_device(port->device);
    if (port->context == NULL) {
        ucs_reason_t why; /* EPERM is a container's rule here, and not ulimit -l */

        status = ucs_fail_errno(&why, "opening it");
        return ucs_fail(reason, status, "%s: %s", port->name, why.text);
    }
    fcntl(port->context->async_fd, F_SETFL, O_NONBLOCK);
    status = describe(port, reason);
    if (status == UCS_OK) {
        status = ib_cache_init(port, config, reason);
    }
    if (status == UCS_OK && (port->pd = verbs.ibv_alloc_pd(port->context)) == NULL) {
        status = ib_fail_errno(reason, port->name, "allocating a protection domain");
    }
    if (status != UCS_OK) {
        verbs.ibv_close_device(port->context);
        return status;
    }
    ib_windows_init(port);
    ucs_fork_withhold(port->context->cmd_fd);
    return UCS_OK;
}

void ib_port_close(ib_port_t *port)
{
    ucs_fork_forget(port->context->cmd_fd);
    ib_windows_cleanup(port);
    ucs_rcache_purge(&port->cache);
    ib_gpu_cleanup(port);
    verbs.ibv_dealloc_pd(port->pd);
    verbs.ibv_close_device(port->context);
}

void ib_ports_rank(const ib_port_t *ports, unsigned count, unsigned *order)
{
    ucs_place_t places[count + 1];
    char gpu[sizeof("00000000:00:00.0")];
    bool has_gpu = count > 1 && uct_gpu_find_current(gpu, sizeof(gpu));

    for (unsigned i = 0; i < count; i++) {
        places[i] = ports[i].place;
        places[i].closeness = has_gpu ? ucs_topology_closeness(UCS_SYSFS, ports[i].path, gpu) : 0;
    }
    ucs_topology_rank(UCS_SYSFS, ucs_topology_current_node(), places, count, order);
}

static ucs_log_level_t log_level_of(const ib_port_t *port, const struct ibv_async_event *event)
{
    switch (event->event_type) {
    case IBV_EVENT_DEVICE_FATAL:
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_QP_FATAL:
        return UCS_LOG_LEVEL_ERROR;
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_LID_CHANGE:
        return event->element.port_num == port->number ? UCS_LOG_LEVEL_WARN : UCS_LOG_LEVEL_DEBUG;
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_QP_REQ_ERR:
        return UCS_LOG_LEVEL_DIAG; /* the peer gets the error */
    default:
        return UCS_LOG_LEVEL_DEBUG;
    }
}

/* A queue may be another worker's, which cannot destroy it until the event is acknowledged. */
static void record_fatal_event(ib_port_t *port, const struct ibv_async_event *event)
{
    if (event->event_type == IBV_EVENT_DEVICE_FATAL) {
        port->is_dead = true;
    } else if (event->event_type == IBV_EVENT_CQ_ERR) {
        *(_Atomic bool *)event->element.cq->cq_context = true;
    } else if (event->event_type == IBV_EVENT_SRQ_ERR) {
        *(_Atomic bool *)event->element.srq->srq_context = true;
    }
}

bool ib_port_read_events(ib_port_t *port)
{
    struct ibv_async_event event;
    bool is_harmful = false;

    while (verbs.ibv_get_async_event(port->context, &event) == 0) {
        ucs_log_level_t level = log_level_of(port, &event);

        ucs_log(level, "%s reports: %s", port->name, verbs.ibv_event_type_str(event.event_type));
        record_fatal_event(port, &event);
        is_harmful |= level != UCS_LOG_LEVEL_DEBUG;
        verbs.ibv_ack_async_event(&event);
    }
    return is_harmful;
}
