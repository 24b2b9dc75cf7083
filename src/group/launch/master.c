/*
 * Launching by MASTER_ADDR and MASTER_PORT, where rank 0 holds the meeting. Under torchrun that
 * port is its store's, so rank 0 takes a free one and publishes the number there.
 *
 * The store outlives a restart of the ranks, and torchrun's agents do not count restarts alike. So
 * the key stays the same: rank 0 sets it to 0 once its meeting is over, and the others read it
 * again for as long as nothing listens.
 */
#include <group/launch/ways.h>

#include <errno.h>
#include <group/launch/meeting.h>
#include <group/launch/torch_store.h>
#include <group/launch/visit.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <ucs/debug/log.h>
#include <ucs/sys/ascii.h>
#include <ucs/sys/lock.h>
#include <ucs/sys/sys.h>

enum { MOST_ADDRESSES = 8 };

/* So that an address which swallows packets does not hide the host's others. */
#define CONNECT_SECONDS 3.0

typedef struct {
    tw_wait_t *wait;
    const tw_master_t *master;
    int count;
    ucs_sockaddr_t addresses[MOST_ADDRESSES];
    bool is_numeric;
    char awaited[320];
    int error; /* why the first address did not answer */
    int store; /* a socket, or -1 */
    char key[32];
} place_t;

#define LOOK_UP_SECONDS 60.0

static struct {
    ucs_process_lock_t lock;
    unsigned launches;
    uint64_t last_meeting; /* one that has failed may still be listening */
} history;

/* Where hosts start together, as a cluster's containers do, a name may come into DNS late. */
static int look_up(tw_wait_t *wait, const char *host, struct addrinfo **found)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    double since = ucs_now();
    int error = getaddrinfo(host, NULL, &hints, found);

    if (error != 0) {
        ucs_warn("cannot find the host '%s' of MASTER_ADDR yet (%s); trying for up to %.0f s", host,
                 gai_strerror(error), LOOK_UP_SECONDS);
    }
    while (error != 0 && ucs_now() - since < LOOK_UP_SECONDS &&
           tw_wait_to_retry(wait, since, host) == UCS_OK) {
        error = getaddrinfo(host, NULL, &hints, found);
    }
    return error;
}

static ucs_status_t resolve(place_t *place)
{
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    const char *host = place->master->host;
    struct addrinfo *found;
    int error = getaddrinfo(host, NULL, &hints, &found);

    place->is_numeric = error == 0;
    if (error != 0) {
        error = look_up(place->wait, host, &found);
    }
    if (error != 0) {
        return tw_launch_fail(place->wait->launch, UCS_ERR_INVALID_PARAM,
                              "cannot find the host '%s' of MASTER_ADDR: %s", host,
                              gai_strerror(error));
    }
    for (struct addrinfo *at = found; at != NULL && place->count < MOST_ADDRESSES;
         at = at->ai_next) {
        ucs_sockaddr_t *address = &place->addresses[place->count++];

        memcpy(address, at->ai_addr, ucs_min(at->ai_addrlen, sizeof(*address)));
    }
    freeaddrinfo(found);
    return UCS_OK;
}

static bool can_bind(ucs_sockaddr_t address)
{
    int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool is_bound;

    is_bound = fd >= 0 && bind(fd, &address.any, ucs_sockaddr_length(&address)) == 0;
    ucs_close(&fd);
    return is_bound;
}

/*
 * Other hosts may know a name by another address than this one does, as with Debian's 127.0.1.1.
 * An address that is not ours may be forwarded to us. In both cases rank 0 listens everywhere.
 */
static ucs_sockaddr_t address_to_listen_at(const place_t *place)
{
    const tw_master_t *master = place->master;
    ucs_sockaddr_t everywhere = {.v6 = {.sin6_family = AF_INET6}};
    bool is_certain = place->is_numeric || master->is_all_local ||
                      ucs_is_word(master->host, "localhost") ||
                      ucs_after_prefix(master->host, "localhost.") != NULL;

    for (int i = 0; is_certain && i < place->count; i++) {
        if (can_bind(place->addresses[i])) {
            return place->addresses[i];
        }
    }
    return can_bind(everywhere) ? everywhere : (ucs_sockaddr_t){.v4 = {.sin_family = AF_INET}};
}

/* Leaves `*fd` closed, and the cause in errno, if nothing answers. */
static ucs_status_t try_address(place_t *place, const ucs_sockaddr_t *address, int *fd)
{
    tw_wait_t briefly = *place->wait;
    ucs_status_t status = UCS_OK;
    ucs_sockaddr_t local;
    int error = ETIMEDOUT;

    briefly.deadline = ucs_earlier(briefly.deadline, ucs_now() + CONNECT_SECONDS);
    *fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (*fd < 0 ||
        (connect(*fd, &address->any, ucs_sockaddr_length(address)) != 0 && errno != EINPROGRESS)) {
        error = errno;
    } else if ((status = tw_wait_for_fd(&briefly, *fd, POLLOUT, place->awaited)) == UCS_OK) {
        getsockopt(*fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
        local = ucs_sockaddr_local(*fd);
        /* The kernel may connect a socket to itself, which must not keep the port from rank 0. */
        if (error == 0 && ucs_sockaddr_same_host(&local, address) &&
            ucs_sockaddr_port(&local) == ucs_sockaddr_port(address)) {
            setsockopt(*fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
            error = ECONNREFUSED;
        }
    }
    if (error != 0) {
        ucs_close(fd);
    }
    errno = error;
    return status == TW_ERR_ABORTED ? status : UCS_OK;
}

/*
 * Finds an address where something listens, or leaves `*fd` closed. An endpoint would not do for
 * that, since it fails in the same way for a host that is not up yet as for a wrong secret.
 */
static ucs_status_t try_port(place_t *place, const char *owner, uint16_t port, int *fd,
                             ucs_sockaddr_t *address)
{
    ucs_status_t status = UCS_OK;

    snprintf(place->awaited, sizeof(place->awaited), "%s to listen at %s, port %u", owner,
             place->master->host, port);
    for (int i = 0; status == UCS_OK && *fd < 0 && i < place->count; i++) {
        *address = place->addresses[i];
        ucs_sockaddr_set_port(address, port);
        status = try_address(place, address, fd);
        /* The last try is cut short by the launch's own time-out. */
        if (i == 0 && (place->error == 0 || errno != ETIMEDOUT)) {
            place->error = errno;
        }
    }
    return status;
}

static ucs_status_t wait_to_retry(place_t *place, double since)
{
    ucs_status_t status = tw_wait_to_retry(place->wait, since, place->awaited);

    if (status == TW_ERR_TIMED_OUT && place->error != 0) {
        ucs_reason_add(&place->wait->launch->reason, "connecting: %s", strerror(place->error));
    }
    return status;
}

static ucs_status_t open_store(place_t *place)
{
    ucs_status_t status = UCS_OK;
    double since = ucs_now();
    ucs_sockaddr_t address;

    snprintf(place->key, sizeof(place->key), "/tagwire/port/%u", history.launches++);
    while (status == UCS_OK && place->store < 0) {
        status = try_port(place, "torchrun's store", place->master->port, &place->store, &address);
        if (status == UCS_OK && place->store < 0) {
            status = wait_to_retry(place, since);
        }
    }
    return status == UCS_OK ? tw_torch_store_greet(place->wait, place->store) : status;
}

static ucs_status_t hold_meeting(place_t *place)
{
    tw_launch_t *launch = place->wait->launch;
    ucs_sockaddr_t address = address_to_listen_at(place);
    tw_invitation_t invitation;
    ucs_status_t status;

    tw_meeting_stop(history.last_meeting);
    ucs_sockaddr_set_port(&address, place->store >= 0 ? 0 : place->master->port);
    status = tw_meeting_start(launch->options, &address, &invitation, &launch->reason);
    if (status == UCS_ERR_BUSY) {
        ucs_reason_add(&launch->reason, "choose another MASTER_PORT, or see whether two processes "
                                        "have RANK=0");
    }
    if (status != UCS_OK) {
        return status;
    }
    history.last_meeting = invitation.meeting;
    if (place->store >= 0) {
        status =
            tw_torch_store_set(place->wait, place->store, place->key, ucs_sockaddr_port(&address));
    }
    if (status != UCS_OK) {
        tw_meeting_stop(invitation.meeting);
        return status;
    }
    status = tw_visit_by_invitation(place->wait, &invitation);
    if (status == UCS_OK && place->store >= 0) {
        tw_torch_store_set(place->wait, place->store, place->key, 0);
    }
    return status;
}

/* UCS_ERR_NOT_CONNECTED if rank 0 does not listen yet. */
static ucs_status_t try_meeting(place_t *place)
{
    uint16_t port = place->master->port;
    ucs_status_t status = UCS_OK;
    ucs_sockaddr_t address;
    int fd = -1;

    if (place->store >= 0) {
        snprintf(place->awaited, sizeof(place->awaited), "rank 0 to publish its port");
        status = tw_torch_store_get(place->wait, place->store, place->key, &port);
    }
    if (status == UCS_OK && port != 0) {
        status = try_port(place, "rank 0", port, &fd, &address);
    }
    if (fd < 0) {
        return status == UCS_OK ? UCS_ERR_NOT_CONNECTED : status;
    }
    ucs_close(&fd);
    return tw_visit_listener(place->wait, &address, &history.last_meeting);
}

static ucs_status_t find_meeting(place_t *place)
{
    tw_launch_t *launch = place->wait->launch;
    ucs_status_t status = UCS_OK;
    double since = ucs_now();

    /* One refusal may come from an earlier meeting, which ends in the middle of the handshake. */
    for (int refusals = 0; status == UCS_OK;) {
        uint64_t last = history.last_meeting;

        status = try_meeting(place);
        if (history.last_meeting != last || !(status == UCS_ERR_NOT_CONNECTED ||
                                              (status == UCS_ERR_UNREACHABLE && ++refusals < 2))) {
            break;
        }
        status = wait_to_retry(place, since);
    }
    if (status == TW_ERR_TIMED_OUT && launch->blamed_count == 0) {
        launch->blamed[launch->blamed_count++] = 0;
    }
    return status;
}

ucs_status_t tw_launch_by_master(tw_wait_t *wait, const tw_master_t *master)
{
    place_t place = {.wait = wait, .master = master, .store = -1};
    ucs_status_t status = resolve(&place);

    ucs_process_lock(&history.lock);
    if (status == UCS_OK && master->has_store) {
        status = open_store(&place);
    }
    if (status == UCS_OK) {
        status = wait->launch->rank == 0 ? hold_meeting(&place) : find_meeting(&place);
    }
    ucs_process_unlock(&history.lock);
    ucs_close(&place.store);
    return status;
}
