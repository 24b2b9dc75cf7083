/*
 * self: a worker's connections to itself. A connection is a pair of ends, each with a queue of
 * copied messages that progress delivers, so no upcall ever runs inside a send.
 */
#include <uct/uct.h>

#include <stdlib.h>
#include <string.h>
#include <ucs/sys/sys.h>

#define MAX_SEND (32 * UCS_KIB)
#define QUEUE_LIMIT (256 * UCS_KIB) /* what is queued stays in the cache until it is read */

typedef struct {
    uct_iface_t base;
    ucs_list_t busy; /* ends with something to do */
} self_iface_t;

typedef struct {
    ucs_list_t link;
    uint32_t id;
    uint32_t header_length;
    size_t length;
    char bytes[]; /* the header, then the payload */
} self_message_t;

typedef enum { SELF_CONNECTING, SELF_OFFERING, SELF_OFFERED, SELF_OPEN, SELF_ENDED } self_state_t;

typedef struct self_conn {
    uct_conn_t base;
    ucs_list_t link;
    self_state_t state;
    struct self_conn *peer; /* NULL once the other end has halted */
    ucs_list_t inbox;       /* while SELF_OFFERING, the offer */
    size_t inbox_bytes;
    ucs_list_t copies;
    bool owes_writable;
    bool lacks_memory; /* a send could not allocate its message */
} self_conn_t;

extern const uct_transport_t uct_self_transport;

static self_conn_t *conn_of(uct_conn_t *conn)
{
    return ucs_container_of(conn, self_conn_t, base);
}

static self_iface_t *iface_of(uct_iface_t *iface)
{
    return ucs_container_of(iface, self_iface_t, base);
}

static void schedule(self_conn_t *conn)
{
    ucs_list_append_once(&iface_of(conn->base.iface)->busy, &conn->link);
    conn->base.iface->active = true;
}

static self_message_t *enqueue(self_conn_t *to, uct_header_t header, size_t room)
{
    self_message_t *message = malloc(sizeof(*message) + header.length + room);

    if (message != NULL) {
        *message = (self_message_t){.id = header.id, .header_length = header.length};
        ucs_copy(message->bytes, header.data, header.length);
        ucs_list_append(&to->inbox, &message->link);
        to->inbox_bytes += sizeof(*message) + header.length + room;
    }
    schedule(to);
    return message;
}

static ucs_status_t self_send_packed(uct_conn_t *base, uct_header_t header, uct_pack_t pack,
                                     void *source, size_t room)
{
    self_conn_t *conn = conn_of(base);
    self_message_t *message = NULL;

    if (conn->peer != NULL && conn->peer->inbox_bytes < QUEUE_LIMIT) {
        message = enqueue(conn->peer, header, room);
        conn->lacks_memory = message == NULL;
    }
    if (message == NULL) {
        conn->owes_writable = true;
        schedule(conn);
        return UCS_ERR_NO_RESOURCE;
    }
    message->length = pack(source, message->bytes + header.length, room);
    return UCS_OK;
}

static size_t pack_bytes(void *source, void *to, size_t room)
{
    ucs_copy(to, source, room);
    return room;
}

static ucs_status_t self_send(uct_conn_t *conn, uct_header_t header, const void *payload,
                              size_t length)
{
    return self_send_packed(conn, header, pack_bytes, (void *)payload, length);
}

static void self_copy(uct_conn_t *base, uct_copy_t *copy)
{
    ucs_list_append(&conn_of(base)->copies, &copy->link);
    schedule(conn_of(base));
}

static void finish_copies(self_conn_t *conn)
{
    for (ucs_list_t *link; (link = ucs_list_pop(&conn->copies)) != NULL;) {
        uct_copy_t *copy = ucs_container_of(link, uct_copy_t, link);
        void *remote = (void *)(uintptr_t)copy->remote;

        if (conn->peer != NULL) {
            memmove(copy->is_put ? remote : copy->local, copy->is_put ? copy->local : remote,
                    copy->length);
        }
        copy->done(copy, conn->peer != NULL ? UCS_OK : UCS_ERR_CONNECTION_RESET);
    }
}

static bool self_halt(uct_conn_t *base)
{
    self_conn_t *conn = conn_of(base);

    /* The peer can queue nothing more, so one more turn delivers the rest. */
    if (base->reads_on && conn->state == SELF_OPEN) {
        schedule(conn);
    } else {
        conn->state = SELF_ENDED;
    }
    if (conn->peer != NULL) {
        conn->peer->peer = NULL;
        schedule(conn->peer);
        conn->peer = NULL;
    }
    finish_copies(conn);
    return true;
}

static void self_disconnect(uct_conn_t *base)
{
    self_conn_t *conn = conn_of(base);

    base->reads_on = false;
    self_halt(base);
    ucs_list_for_each_entry (self_message_t, stored, &conn->inbox, link) {
        free(stored);
    }
    ucs_list_remove(&conn->link);
    free(conn);
}

static void deliver(self_conn_t *conn, const uct_upcalls_t *upcalls)
{
    ucs_list_t arrived;

    ucs_list_move(&arrived, &conn->inbox);
    conn->inbox_bytes = 0;
    ucs_list_for_each_entry (self_message_t, stored, &arrived, link) {
        uct_message_t message = {{stored->bytes, stored->header_length, stored->id},
                                 stored->bytes + stored->header_length,
                                 stored->length,
                                 stored->length};

        upcalls->on_message(&conn->base, &message);
        free(stored);
    }
}

static void make_offer(self_conn_t *conn, const uct_upcalls_t *upcalls)
{
    self_message_t *offer = ucs_container_of(ucs_list_pop(&conn->inbox), self_message_t, link);

    conn->state = SELF_OFFERED;
    upcalls->on_offer(conn->base.iface, NULL, &conn->base,
                      (uct_bytes_t){offer->bytes, offer->header_length});
    free(offer);
}

static void serve(self_conn_t *conn, const uct_upcalls_t *upcalls)
{
    if (conn->state == SELF_OFFERING) {
        if (conn->peer != NULL) {
            make_offer(conn, upcalls);
        } else {
            self_disconnect(&conn->base);
        }
        return;
    }
    if (conn->state == SELF_OPEN) {
        deliver(conn, upcalls);
        finish_copies(conn);
    }
    if (conn->state == SELF_OFFERED || conn->state == SELF_ENDED) {
        return;
    }
    if (conn->peer == NULL) {
        conn->state = SELF_ENDED;
        upcalls->on_failure(&conn->base, UCS_ERR_CONNECTION_RESET, "the other end closed");
    } else if (conn->lacks_memory) {
        conn->state = SELF_ENDED;
        upcalls->on_failure(&conn->base, UCS_ERR_NO_MEMORY, UCS_OUT_OF_MEMORY);
    } else if (conn->owes_writable) {
        conn->owes_writable = false;
        upcalls->on_writable(&conn->base);
    }
}

static unsigned self_progress(uct_iface_t *iface)
{
    unsigned work = 0;
    ucs_list_t due;

    ucs_list_move(&due, &iface_of(iface)->busy);
    iface->active = false;
    for (ucs_list_t *link; (link = ucs_list_pop(&due)) != NULL; work++) {
        serve(ucs_container_of(link, self_conn_t, link), iface->params.upcalls);
    }
    return work;
}

static bool self_arm(uct_iface_t *iface)
{
    return !iface->active;
}

static self_conn_t *create_end(uct_iface_t *iface, self_state_t state)
{
    self_conn_t *conn = calloc(1, sizeof(*conn));

    if (conn != NULL) {
        conn->base =
            (uct_conn_t){.transport = &uct_self_transport, .iface = iface, .device = "memory"};
        conn->state = state;
        ucs_list_init(&conn->link);
        ucs_list_init(&conn->inbox);
        ucs_list_init(&conn->copies);
    }
    return conn;
}

static ucs_status_t self_connect(uct_iface_t *iface, uct_bytes_t address, uct_bytes_t offer,
                                 uct_conn_t **conn_p, ucs_reason_t *reason)
{
    self_conn_t *near = create_end(iface, SELF_CONNECTING);
    self_conn_t *far = near != NULL ? create_end(iface, SELF_OFFERING) : NULL;

    (void)address;
    if (far == NULL ||
        enqueue(far, (uct_header_t){offer.data, (uint32_t)offer.length, 0}, 0) == NULL) {
        if (far != NULL) {
            self_disconnect(&far->base);
        }
        free(near);
        return ucs_fail_memory(reason);
    }
    near->peer = far;
    far->peer = near;
    *conn_p = &near->base;
    return UCS_OK;
}

static void self_accept(uct_conn_t *offered, uct_iface_t *iface)
{
    self_conn_t *conn = conn_of(offered);
    self_conn_t *connector = conn->peer;

    (void)iface;
    ucs_assert(conn->state == SELF_OFFERED);
    conn->state = SELF_OPEN;
    conn->base.is_open = true;
    schedule(conn);
    if (connector != NULL) {
        connector->state = SELF_OPEN;
        connector->base.is_open = true;
        connector->owes_writable = true;
        schedule(connector);
    }
}

static ucs_status_t self_probe(uct_iface_t *iface, uct_bytes_t address, ucs_reason_t *reason)
{
    if (address.length != iface->address_length ||
        memcmp(address.data, iface->address, address.length) != 0) {
        return ucs_fail(reason, UCS_ERR_UNREACHABLE, "the peer is another worker");
    }
    return UCS_OK;
}

static ucs_status_t self_open(uct_domain_t *domain, const uct_iface_params_t *params,
                              uct_iface_t **iface_p, ucs_reason_t *reason)
{
    static const uct_costs_t costs = {.latency = 50e-9,
                                      .overhead = 40e-9,
                                      .bandwidth = 8e9,
                                      .copy_overhead = 100e-9,
                                      .get_bandwidth = 16e9,
                                      .put_bandwidth = 16e9,
                                      .max_send = MAX_SEND};
    self_iface_t *iface = calloc(1, sizeof(*iface));
    uint64_t identity = ucs_random();

    if (iface == NULL) {
        return ucs_fail_memory(reason);
    }
    iface->base =
        (uct_iface_t){domain->transport, *params, costs, .address_length = sizeof(identity)};
    memcpy(iface->base.address, &identity, sizeof(identity));
    ucs_list_init(&iface->busy);
    *iface_p = &iface->base;
    return UCS_OK;
}

/* Only ends whose offer was never made are left. */
static void self_close(uct_iface_t *iface)
{
    ucs_list_for_each_entry (self_conn_t, conn, &iface_of(iface)->busy, link) {
        self_disconnect(&conn->base);
    }
    free(iface_of(iface));
}

static ucs_status_t self_domain_open(const ucs_config_t *config, uct_domain_t **domain_p,
                                     ucs_reason_t *reason)
{
    static const char *const devices[] = {"memory", NULL};
    static uct_domain_t domain = {&uct_self_transport, .devices = devices};

    (void)config;
    (void)reason;
    *domain_p = &domain;
    return UCS_OK;
}

const uct_transport_t uct_self_transport = {
    .name = "self",
    .wire_id = 1,
    .is_local = true,
    .is_loopback = true,
    .can_read_on = true,
    .domain_open = self_domain_open,
    .open = self_open,
    .close = self_close,
    .progress = self_progress,
    .arm = self_arm,
    .probe = self_probe,
    .connect = self_connect,
    .accept = self_accept,
    .halt = self_halt,
    .disconnect = self_disconnect,
    .send = self_send,
    .send_packed = self_send_packed,
    .copy = self_copy,
};
