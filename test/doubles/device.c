/*
 * The verbs double, a library to preload in tests: it aborts on what real cards refuse and
 * Soft-RoCE forgives, it plays DC on RC queue pairs, and it registers the CUDA double's memory.
 *
 *   VERBS_DOUBLE_DC=y           offers DC
 *   VERBS_DOUBLE_FAIL=name      fails that call with EIO, if it is one that asks must_fail
 *   VERBS_DOUBLE_MAX_MSG=bytes  lowers max_msg_sz; a queue pair takes it on when it enters INIT
 *   VERBS_DOUBLE_PEER_MEMORY=y  takes GPU memory by its address, as with a peer memory module
 *   VERBS_DOUBLE_QUIRK=name     behaves in one way as some card does:
 *       little-inline           refuses more than 96 inline bytes, and leaves errno 0
 *       no-inline               grants no inline bytes, whatever is asked for
 *       many-ports              reports 255 ports, as a switch does
 *       few-dc-reads            refuses a DCI more than 4 reads at once
 *       fatal-port-error        dies when its link goes down, and then completes nothing
 *       cq-error, srq-error     reports its newest such queue as broken when its link goes down
 *       lost-arp                times out on every other address handle or path
 *       no-windows              has no memory windows
 *       no-rc                   has only datagrams
 *       relaxed-only            refuses memory that is registered without relaxed ordering
 *       small-bar1              has room for one registration of GPU memory
 *   VERBS_DOUBLE_TRACE=file     logs address handles, transitions, registrations, binds, DCIs, DCTs
 *
 * This file takes over each context, and covers devices, ports and address handles.
 */
#include "objects.h"

#include <errno.h>
#include <stdlib.h>

static struct table address_handles;

static void lower_max_message(struct ibv_port_attr *attr)
{
    const char *text = getenv("VERBS_DOUBLE_MAX_MSG");
    char *end;

    if (text == NULL || *text == '\0') {
        return;
    }
    long long limit = strtoll(text, &end, 10);
    if (*end != '\0' || limit <= 0) {
        refuse("VERBS_DOUBLE_MAX_MSG=%s is not a positive number of bytes", text);
    }
    if (limit < attr->max_msg_sz) {
        attr->max_msg_sz = limit;
    }
}

int query_port_lowered(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
                       size_t size)
{
    int error = real.query_port_sized(context, port, attr, size);

    if (error == 0) {
        lower_max_message(attr);
    }
    return error;
}

INTERPOSED int ibv_query_port(struct ibv_context *context, uint8_t port_num,
                              struct _compat_ibv_port_attr *port_attr)
{
    int error = real.query_port(context, port_num, port_attr);

    if (error == 0) {
        /* The old layout is a prefix of the present one. */
        lower_max_message((struct ibv_port_attr *)port_attr);
    }
    return error;
}

INTERPOSED int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    int error = must_fail(__func__) ? EIO : real.query_device(context, device_attr);

    if (error == 0 && has_quirk("many-ports")) {
        device_attr->phys_port_cnt = UINT8_MAX;
    }
    if (error == 0 && has_quirk("no-windows")) {
        device_attr->device_cap_flags &= ~IBV_DEVICE_MEM_WINDOW;
    }
    if (error == 0 && has_quirk("no-rc")) {
        device_attr->max_qp_init_rd_atom = 0;
    }
    return error;
}

static int poll_nothing(struct ibv_cq *cq, int num_entries, struct ibv_wc *wc)
{
    (void)cq;
    (void)num_entries;
    (void)wc;
    return 0;
}

INTERPOSED int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    int result = real.get_async_event(context, event);

    if (result != 0 || event->event_type != IBV_EVENT_PORT_ERR) {
        return result;
    }
    if (has_quirk("fatal-port-error")) {
        event->event_type = IBV_EVENT_DEVICE_FATAL;
        context->ops.poll_cq = poll_nothing;
    } else if (has_quirk("cq-error")) {
        *event = (struct ibv_async_event){{.cq = newest_cq(context)}, IBV_EVENT_CQ_ERR};
        context->ops.poll_cq = poll_nothing;
    } else if (has_quirk("srq-error")) {
        *event = (struct ibv_async_event){{.srq = newest_srq(context)}, IBV_EVENT_SRQ_ERR};
    }
    return 0;
}

/* A queue's destruction would wait for as many events from the kernel as were acknowledged. */
INTERPOSED void ibv_ack_async_event(struct ibv_async_event *event)
{
    if (event->event_type != IBV_EVENT_CQ_ERR && event->event_type != IBV_EVENT_SRQ_ERR) {
        real.ack_async_event(event);
    }
}

/* Its ibv_wr_* calls would pass the ledger by. */
static struct ibv_qp *refuse_extended_qp(struct ibv_context *context,
                                         struct ibv_qp_init_attr_ex *attr)
{
    refuse("ibv_create_qp_ex (%s, comp_mask %#x) is not modelled",
           ibv_get_device_name(context->device), attr->comp_mask);
}

INTERPOSED struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct ibv_context *context = must_fail(__func__) ? NULL : real.open_device(device);

    if (context == NULL) {
        return NULL;
    }
    struct verbs_context *extended = verbs_get_ctx(context);
    if (extended == NULL) {
        refuse("a provider without extended verbs is not modelled");
    }
    lock_books();
    if (real.ops.poll_cq == NULL) {
        real.ops = context->ops;
        real.query_port_sized = extended->query_port;
    } else if (real.ops.poll_cq != context->ops.poll_cq) {
        refuse("devices of two providers in one process are not modelled");
    }
    unlock_books();
    context->ops.post_send = strict_post_send;
    context->ops.bind_mw = strict_bind_mw;
    context->ops.post_recv = strict_post_recv;
    context->ops.post_srq_recv = strict_post_srq_recv;
    context->ops.poll_cq = strict_poll_cq;
    extended->query_port = query_port_lowered;
    extended->create_qp_ex = refuse_extended_qp;
    return context;
}

bool loses_arp(void)
{
    static _Atomic unsigned tries;

    return has_quirk("lost-arp") && tries++ % 2 == 0;
}

struct ah_record *ah_record_of(const struct ibv_ah *ah)
{
    return record_of(&address_handles, ah, "address handle");
}

INTERPOSED struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    trace("create_ah device=%s sl=%u traffic_class=%u sgid_index=%u",
          ibv_get_device_name(pd->context->device), attr->sl, attr->grh.traffic_class,
          attr->grh.sgid_index);

    if (loses_arp()) {
        errno = ETIMEDOUT;
        return NULL;
    }
    struct ibv_ah *ah = must_fail(__func__) ? NULL : real.create_ah(pd, attr);
    if (ah != NULL) {
        struct ah_record *record = allocate(sizeof(*record));

        record->attr = *attr;
        table_put(&address_handles, (uintptr_t)ah, record);
    }
    return ah;
}

INTERPOSED int ibv_destroy_ah(struct ibv_ah *ah)
{
    struct ah_record *record = ah_record_of(ah);

    if (record->requests > 0) {
        refuse("address handle destroyed while %u requests that use it are outstanding",
               record->requests);
    }
    table_remove(&address_handles, (uintptr_t)ah);
    free(record);
    return real.destroy_ah(ah);
}
