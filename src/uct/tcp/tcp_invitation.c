/*
 * Opening rails. The end that connected does the calling, since only that direction is known to
 * pass firewalls, and the end that accepted invites it. They agree by notes on rail 0:
 *
 *     connecting side                accepting side
 *     WISH, if it wants rails     ->
 *                                 <- a HOST for each device, then INVITATION
 *     a handshake for each rail  <-> at the worker's port, with the invitation's id
 *     OPENED                      ->
 *
 * A rail's key is made from the connection's `rail_secret`, which never travels. So it admits the
 * same peer and no other, and a listener's client learns no secret of the worker.
 */
#include <uct/tcp/tcp.h>

#include <fcntl.h>
#include <string.h>
#include <ucs/sys/spare_fds.h>
#include <ucs/sys/sys.h>

/* A connection is looked at whenever it has sent so many more bytes of long payloads. */
#define BYTES_PER_LOOK (4 * UCS_MIB)

/* A worker with many busy peers has enough flows, and needs its descriptors. */
enum { MOST_WITH_RAILS = 64 };

static tcp_iface_t *iface_of(const tcp_conn_t *conn)
{
    return tcp_iface_of(conn->base.iface);
}

/* A copy gets the number that a rail would. */
static bool has_descriptors_to_spare(const tcp_conn_t *conn)
{
    int next = fcntl(conn->watch.fd, F_DUPFD_CLOEXEC, 0);
    bool has = next >= 0 && !ucs_fd_is_scarce(next);

    ucs_close(&next);
    return has;
}

/* Gives the connection its rail 0, unless it has that. False if it is to have no rails. */
static bool prepare(tcp_conn_t *conn)
{
    tcp_iface_t *iface = iface_of(conn);
    unsigned count = 0;

    if (conn->rails != NULL || !conn->may_have_rails) {
        return conn->rails != NULL;
    }
    ucs_list_for_each (link, &iface->with_rails) {
        count++;
    }
    if (iface->most_rails > 1 && iface->domain != NULL && count < MOST_WITH_RAILS &&
        conn->watch.wanted != 0 && has_descriptors_to_spare(conn)) {
        conn->rails =
            tcp_rails_create(iface->base.params.events, &conn->watch, conn->tls, iface->inbox_size);
    }
    if (conn->rails == NULL) {
        conn->may_have_rails = false;
        return false;
    }
    conn->rails->conn = conn;
    ucs_list_append(&iface->with_rails, &conn->rails->link);
    return true;
}

static void add_host(tcp_rails_t *rails, tcp_host_t host)
{
    if (rails->invitation.host_count < TCP_MAX_HOSTS) {
        rails->invitation.hosts[rails->invitation.host_count++] = host;
    }
}

/*
 * Lists the IP address in use, and then one like it of each other device that the user has named.
 * Any other device may be public, metered, or unable to carry long packets.
 */
static void invite(tcp_conn_t *conn)
{
    const tcp_iface_t *iface = iface_of(conn);
    const tcp_domain_t *domain = iface->domain;
    ucs_sockaddr_t local = ucs_sockaddr_local(conn->watch.fd);
    const char *previous = "";
    tcp_rails_t *rails = conn->rails;

    add_host(rails, tcp_host_of(&local));
    for (size_t i = 0; i < domain->source_count && !domain->takes_any_device; i++) {
        const tcp_source_t *source = &domain->sources[i];

        if (source->address.any.sa_family == local.any.sa_family &&
            source->prospect != TCP_UNLIKELY && !ucs_sockaddr_is_loopback(&source->address) &&
            strcmp(source->device, conn->base.device) != 0 &&
            strcmp(source->device, previous) != 0) {
            add_host(rails, tcp_host_of(&source->address));
            previous = source->device;
        }
    }
    rails->invitation.id = ucs_random() | 1; /* 0 stands for a listener */
    rails->invitation.port = ucs_sockaddr_port(&iface->ports[0].base.address);
    rails->invitation.most = iface->most_rails;
    rails->invitation.is_whole = true;
}

void tcp_invitation_consider(tcp_conn_t *conn, size_t length)
{
    if (conn->rails == NULL) {
        conn->long_bytes += (uint32_t)length;
        if (conn->long_bytes < BYTES_PER_LOOK) {
            return;
        }
        conn->long_bytes = 0;
        if (!tcp_pace_is_network_bound(conn->watch.fd) || !prepare(conn)) {
            return;
        }
        if (conn->has_dialled) {
            conn->rails->invitation.owes_wish = true;
        } else {
            invite(conn);
        }
        tcp_send_notes_soon(conn);
    }
    tcp_pace_measure_first(&conn->rails->pace);
}

bool tcp_invitation_next_note(tcp_conn_t *conn, tcp_note_t *note)
{
    tcp_rails_t *rails = conn->rails;
    unsigned sent = rails->invitation.notes_sent;

    *note = (tcp_note_t){.id = rails->invitation.id, .port = rails->invitation.port};
    if (rails->invitation.owes_wish) {
        rails->invitation.owes_wish = false;
        note->kind = TCP_NOTE_WISH;
    } else if (conn->has_dialled && rails->invitation.confirmed + 1 < rails->count) {
        rails->invitation.confirmed = rails->count - 1;
        note->kind = TCP_NOTE_OPENED;
        note->count = (uint8_t)rails->count;
    } else if (!conn->has_dialled && sent < rails->invitation.host_count) {
        rails->invitation.notes_sent++;
        note->kind = TCP_NOTE_HOST;
        note->host = rails->invitation.hosts[sent];
    } else if (!conn->has_dialled && sent == rails->invitation.host_count) {
        rails->invitation.notes_sent++;
        note->kind = TCP_NOTE_INVITATION;
        note->count = (uint8_t)rails->invitation.most;
    }
    return note->kind != TCP_NOTE_NONE;
}

static unsigned rails_to(const tcp_rails_t *rails, const ucs_sockaddr_t *address)
{
    unsigned count = 0;

    for (unsigned i = 0; i < rails->count; i++) {
        ucs_sockaddr_t remote = ucs_sockaddr_remote(rails->list[i].watch->fd);

        count += ucs_sockaddr_same_host(&remote, address);
    }
    return count;
}

/* The hosts with the fewest rails come first. An invitation cannot lead back to this host. */
static void list_routes(const tcp_conn_t *conn, tcp_routes_t *routes)
{
    const tcp_rails_t *rails = conn->rails;
    unsigned count = ucs_min(rails->invitation.host_count,
                             iface_of(conn)->domain->takes_any_device ? 1 : TCP_MAX_HOSTS);

    for (unsigned load = 0; load <= rails->count; load++) {
        for (unsigned i = 0; i < count; i++) {
            const tcp_host_t *host = &rails->invitation.hosts[i];
            ucs_sockaddr_t address = tcp_sockaddr_of(host, rails->invitation.port);

            if (rails_to(rails, &address) == load && routes->count < TCP_MAX_HOSTS &&
                tcp_is_another_host(iface_of(conn)->domain, &address)) {
                routes->list[routes->count++] = (tcp_route_t){address, ""};
            }
        }
    }
}

static void go_without(const tcp_conn_t *conn, const char *why)
{
    ucs_sockaddr_t remote = ucs_sockaddr_remote(conn->watch.fd);

    ucs_diag("tcp: no further rail to %s: %s", ucs_sockaddr_text(&remote).text, why);
}

static void dial_next(tcp_conn_t *conn)
{
    tcp_rails_t *rails = conn->rails;
    tcp_route_t list[TCP_MAX_HOSTS];
    tcp_routes_t routes = {.list = list};
    ucs_reason_t reason;

    if (rails->count >= ucs_min(rails->invitation.most, iface_of(conn)->most_rails) || conn->shut) {
        return;
    }
    list_routes(conn, &routes);
    if (routes.count == 0) {
        go_without(conn, "this host has each of its IP addresses too");
    } else if (tcp_dial_rail(conn, routes, &rails->invitation.dialling, &reason) != UCS_OK) {
        go_without(conn, reason.text);
    }
}

bool tcp_invitation_take_note(tcp_conn_t *conn, const tcp_note_t *note)
{
    bool is_for_dialler = note->kind == TCP_NOTE_HOST || note->kind == TCP_NOTE_INVITATION;

    if (is_for_dialler != conn->has_dialled) {
        return false;
    }
    if (note->kind == TCP_NOTE_OPENED) {
        if (conn->rails == NULL || note->count <= conn->rails->usable ||
            note->count > conn->rails->count) {
            return false;
        }
        conn->rails->usable = note->count;
        return true;
    }
    if (!is_for_dialler && note->kind != TCP_NOTE_WISH) {
        return false;
    }
    if (!prepare(conn) || conn->rails->invitation.is_whole) {
        return true;
    }
    if (note->kind == TCP_NOTE_WISH) {
        invite(conn);
        tcp_send_notes_soon(conn);
    } else if (note->kind == TCP_NOTE_HOST) {
        add_host(conn->rails, note->host);
    } else {
        conn->rails->invitation.id = note->id | 1;
        conn->rails->invitation.port = note->port;
        conn->rails->invitation.most = note->count;
        conn->rails->invitation.is_whole = true;
        dial_next(conn);
    }
    return true;
}

tcp_conn_t *tcp_invitation_find(const tcp_iface_t *iface, uint64_t id)
{
    ucs_list_for_each_entry (tcp_rails_t, rails, &iface->with_rails, link) {
        if (!rails->conn->has_dialled && rails->invitation.id == id && !rails->conn->shut &&
            rails->conn->write_error == 0 && rails->count < rails->invitation.most) {
            return rails->conn;
        }
    }
    return NULL;
}

void tcp_invitation_end_dial(tcp_conn_t *conn, const char *failure)
{
    tcp_rails_t *rails = conn->rails;
    tcp_conn_t *dialled = rails->invitation.dialling;

    if (failure == NULL && !tcp_conn_add_rail(conn, dialled)) {
        failure = strerror(errno);
    }
    if (failure != NULL) {
        go_without(conn, failure);
    }
    tcp_invitation_cancel(conn);
    if (failure == NULL) {
        rails->usable = rails->count;
        tcp_send_notes_soon(conn);
        dial_next(conn);
    }
}

void tcp_invitation_cancel(tcp_conn_t *conn)
{
    if (conn->rails->invitation.dialling != NULL) {
        tcp_disconnect(&conn->rails->invitation.dialling->base);
        conn->rails->invitation.dialling = NULL;
    }
}
