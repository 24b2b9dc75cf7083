/*
 * Starting a group. A launcher tells each rank of its neighbors, and all-gathers among neighbors
 * then spread everybody's identity and address.
 */
#include <group/api/call.h>

#include <group/diag/diag.h>
#include <group/launch/launch.h>
#include <math.h>
#include <string.h>
#include <ucs/sys/sys.h>

#define PROBE_BYTES UCS_MIB

/* How the caller has asked to start. With neither of these, the environment says. */
typedef struct {
    const tw_unique_id_t *id;
    const tw_exchange_t *exchange;
    int rank;
    int size;
    int member_count; /* of the group that grows */
} way_t;

/* The second round's record. The address follows, padded to the longest. */
typedef struct {
    tw_link_t local;
    tw_link_t network;
} links_t;

static ucs_status_t write_card(tw_world_t *world, tw_card_t *card)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};

    if (ucp_worker_query(world->worker, &attr) != UCS_OK) {
        return tw_refuse_memory(&world->options);
    }
    world->identity.address_length = (uint16_t)attr.address_length;
    card->length = sizeof(tw_identity_t) + attr.address_length;
    ucs_assert(card->length <= TW_CARD_BYTES);
    memcpy(card->bytes, &world->identity, sizeof(tw_identity_t));
    memcpy(card->bytes + sizeof(tw_identity_t), attr.address, attr.address_length);
    ucp_worker_release_address(world->worker, attr.address);
    return UCS_OK;
}

static bool keep_address(tw_peer_t *peer, const void *address)
{
    if (peer->address == NULL &&
        (peer->address = malloc(peer->identity.address_length + 1UL)) != NULL) {
        memcpy(peer->address, address, peer->identity.address_length);
    }
    return peer->address != NULL;
}

static ucs_status_t read_card(tw_world_t *world, int rank, const tw_card_t *card)
{
    tw_peer_t *peer = &world->peers[rank];

    memcpy(&peer->identity, card->bytes, sizeof(peer->identity));
    if (peer->identity.version != TW_WIRE_VERSION ||
        card->length != sizeof(peer->identity) + peer->identity.address_length) {
        return tw_refuse(
            &world->options, UCS_ERR_UNSUPPORTED,
            "rank %d has another version of Tagwire, or its address was damaged on the way", rank);
    }
    return keep_address(peer, card->bytes + sizeof(peer->identity))
               ? UCS_OK
               : tw_refuse_memory(&world->options);
}

static ucs_status_t launch_world(tw_world_t *world, const way_t *way, tw_launch_t *launch)
{
    ucs_status_t status = write_card(world, &launch->card);

    if (status != UCS_OK) {
        return status;
    }
    launch->options = &world->options;
    launch->rank = way->rank;
    launch->size = way->size;
    launch->member_count = way->member_count;
    status = way->id != NULL         ? tw_launch_from_id(launch, way->id)
             : way->exchange != NULL ? tw_launch_from_exchange(launch, way->exchange)
                                     : tw_launch_from_env(launch);
    if (status != UCS_OK) {
        return tw_report(&world->options, &(tw_error_t){status, launch->reason.text,
                                                        launch->blamed_count, launch->blamed});
    }
    world->peers = calloc(launch->size, sizeof(*world->peers));
    if (world->peers == NULL) {
        return tw_refuse_memory(&world->options);
    }
    for (world->size = 0; world->size < launch->size; world->size++) {
        world->peers[world->size].world = world;
    }
    status = read_card(world, launch->rank, &launch->card);
    for (int i = 0; status == UCS_OK && i < launch->contact_count; i++) {
        status = read_card(world, launch->contacts[i], &launch->cards[i]);
    }
    for (size_t i = 0; tw_algorithms[i] != NULL; i++) {
        world->preferred =
            world->peers[0].identity.algorithm == i + 1 ? tw_algorithms[i] : world->preferred;
    }
    return status;
}

/* Until identities have been spread, each rank counts as a host of its own. */
static tw_group_t *make_first_group(tw_world_t *world, int rank)
{
    tw_member_t *members = calloc(world->size, sizeof(*members));
    uint64_t *keys = calloc(world->size, sizeof(*keys));
    tw_layout_t layout;
    tw_group_t *group = NULL;

    for (int i = 0; members != NULL && keys != NULL && i < world->size; i++) {
        members[i] = (tw_member_t){.peer = i, .former_rank = -1};
        keys[i] = i;
    }
    if (keys == NULL || tw_layout_init(&layout, world->size, keys) != UCS_OK) {
        free(members);
    } else if ((group = tw_group_new(world, tw_mix(world->peers[0].identity.id, 0), members,
                                     world->size, rank)) == NULL) {
        tw_layout_cleanup(&layout);
    } else {
        group->layout = layout;
        tw_group_watch_neighbors(group);
    }
    free(keys);
    return group;
}

static ucs_status_t spread_identities(tw_group_t *group, size_t *longest, bool *spans_hosts)
{
    tw_world_t *world = group->world;
    tw_identity_t *all = calloc(group->size, sizeof(*all));
    ucs_status_t status =
        all != NULL ? tw_gather_records(group, TW_FOR_START, 0, &world->identity, all, sizeof(*all))
                    : tw_group_lacks_memory(group);

    tw_lock(world);
    for (int rank = 0; all != NULL && status == UCS_OK && rank < group->size; rank++) {
        world->peers[rank].identity = all[rank];
        *longest = ucs_max(*longest, all[rank].address_length);
        *spans_hosts |= all[rank].host != all[0].host;
    }
    tw_unlock(world);
    free(all);
    return status;
}

static double estimate(ucp_ep_h ep, size_t bytes)
{
    ucp_ep_evaluate_perf_param_t param = {UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE, bytes};
    ucp_ep_evaluate_perf_attr_t attr = {UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME, 0};

    ucp_ep_evaluate_perf(ep, &param, &attr);
    return attr.estimated_time;
}

static void take_slower(tw_link_t *link, tw_link_t other)
{
    link->latency = ucs_later(link->latency, other.latency);
    link->bandwidth = ucs_earlier(link->bandwidth, other.bandwidth);
}

/* The slowest of the links that this rank has. */
static links_t price_links(tw_world_t *world)
{
    links_t links = {{0, INFINITY}, {0, INFINITY}};

    tw_lock(world);
    for (int i = 0; i < world->size; i++) {
        const tw_peer_t *peer = &world->peers[i];
        double empty = peer->ep != NULL ? estimate(peer->ep, 0) : 0;

        if (empty > 0) {
            take_slower(peer->identity.host == world->identity.host ? &links.local : &links.network,
                        (tw_link_t){empty, PROBE_BYTES / estimate(peer->ep, PROBE_BYTES)});
        }
    }
    tw_unlock(world);
    return links;
}

/* Addresses hold secrets. Rank 0's, which each rank has had from its launcher, hides the others. */
static ucs_status_t apply_cipher(tw_group_t *group, int rank, char *address, size_t length)
{
    const tw_peer_t *first = &group->world->peers[0];
    ucs_reason_t reason;
    ucs_status_t status = tw_cipher_apply(first->address, first->identity.address_length, rank,
                                          address, length, &reason);

    return status == UCS_OK ? UCS_OK : tw_refuse(&group->world->options, status, "%s", reason.text);
}

static ucs_status_t read_records(tw_group_t *group, char *all, size_t stride, bool is_hidden)
{
    tw_world_t *world = group->world;
    ucs_status_t status = UCS_OK;

    tw_lock(world);
    world->local = world->network = (tw_link_t){0, INFINITY};
    for (int rank = 0; status == UCS_OK && rank < group->size; rank++) {
        links_t *links = (links_t *)(void *)(all + rank * stride);

        take_slower(&world->local, links->local);
        take_slower(&world->network, links->network);
        status = is_hidden ? apply_cipher(group, rank, (char *)(links + 1), stride - sizeof(*links))
                           : UCS_OK;
        if (status == UCS_OK && !keep_address(&world->peers[rank], links + 1)) {
            status = tw_refuse_memory(&world->options);
        }
    }
    /* A team may have a kind of link that no two neighbors have here. */
    world->local = world->local.latency > 0 ? world->local : world->network;
    world->network = world->network.latency > 0 ? world->network : world->local;
    tw_unlock(world);
    return status;
}

static ucs_status_t spread_addresses(tw_group_t *group, size_t longest, bool is_hidden)
{
    const tw_peer_t *self = tw_group_peer(group, group->rank);
    size_t stride = sizeof(links_t) + ucs_align_up(longest, sizeof(double));
    char *all = calloc(group->size, stride);
    ucs_status_t status = UCS_OK;
    links_t *own;

    if (all == NULL) {
        return tw_group_lacks_memory(group);
    }
    own = (links_t *)(void *)(all + group->rank * stride);
    *own = price_links(group->world);
    memcpy(own + 1, self->address, self->identity.address_length);
    if (is_hidden) {
        status = apply_cipher(group, group->rank, (char *)(own + 1), stride - sizeof(*own));
    }
    if (status == UCS_OK) {
        status = tw_gather_records(group, TW_FOR_START, 0, own, all, stride);
    }
    if (status == UCS_OK) {
        status = read_records(group, all, stride, is_hidden);
    }
    free(all);
    return status;
}

static ucs_status_t found(tw_group_t *group)
{
    ucs_status_t status = tw_thread_start(group->world);
    bool spans_hosts = false;
    size_t longest = 0;

    if (status == UCS_OK) {
        status = spread_identities(group, &longest, &spans_hosts);
    }
    if (status == UCS_OK) {
        status = spread_addresses(group, longest, spans_hosts);
    }
    return status == UCS_OK ? tw_group_settle(group) : status;
}

static ucs_status_t start(const tw_group_options_t *options, const way_t *way, tw_group_t **group_p)
{
    int expected_size =
        way->id != NULL || way->exchange != NULL ? way->size : tw_launch_expected_size();
    tw_launch_t *launch;
    tw_group_t *group = NULL;
    tw_world_t *world = NULL;
    ucs_status_t status =
        group_p != NULL
            ? tw_world_create(options, expected_size, &world)
            : tw_refuse_argument(options, "a new group needs a pointer to put it in, and got NULL");

    if (world == NULL) {
        return status;
    }
    launch = calloc(1, sizeof(*launch));
    status = launch != NULL && tw_notices_listen(world) == UCS_OK ? launch_world(world, way, launch)
                                                                  : tw_refuse_memory(options);
    if (launch != NULL && status == UCS_OK &&
        (group = make_first_group(world, launch->rank)) == NULL) {
        status = tw_refuse_memory(options);
    }
    free(launch);
    if (group == NULL) {
        tw_world_free(world);
        return status;
    }
    tw_diag_attach(world);
    tw_world_enlist(world);
    status = found(group);
    if (status != UCS_OK) {
        tw_group_destroy(group);
    }
    *group_p = status == UCS_OK ? group : NULL;
    return status;
}

ucs_status_t tw_group_from_env(const tw_group_options_t *options, tw_group_t **group)
{
    return start(options, &(way_t){0}, group);
}

ucs_status_t tw_unique_id(const tw_group_options_t *options, tw_unique_id_t *id)
{
    ucs_reason_t reason;
    ucs_status_t status =
        id != NULL
            ? tw_launch_make_id(options != NULL ? options : &(tw_group_options_t){0}, id, &reason)
            : ucs_fail(&reason, UCS_ERR_INVALID_PARAM, "tw_unique_id got NULL");

    return status == UCS_OK ? UCS_OK : tw_refuse(options, status, "%s", reason.text);
}

ucs_status_t tw_group_from_id(const tw_unique_id_t *id, int rank, int size,
                              const tw_group_options_t *options, tw_group_t **group)
{
    return id != NULL ? start(options, &(way_t){.id = id, .rank = rank, .size = size}, group)
                      : tw_refuse_argument(options, "tw_group_from_id needs an id, and got NULL");
}

/* The meeting cannot tell that a member has died before it came, but the old group can. */
static int has_old_group_broken(void *arg)
{
    tw_group_t *group = arg;
    const tw_group_options_t *options = &group->world->options;
    bool is_broken;

    tw_lock(group->world);
    is_broken = group->fault.status != UCS_OK;
    tw_unlock(group->world);
    return is_broken || (options->is_interrupted != NULL && options->is_interrupted(options->arg));
}

ucs_status_t tw_group_start_larger(tw_group_t *group, const tw_unique_id_t *id, int newcomers,
                                   tw_group_t **larger)
{
    tw_group_options_t options = group->world->options;
    ucs_status_t status;

    options.timeout = group->timeout;
    options.is_interrupted = has_old_group_broken;
    options.arg = group;
    status = start(&options, &(way_t){id, NULL, group->rank, group->size + newcomers, group->size},
                   larger);
    if (status != UCS_OK) {
        tw_lock(group->world);
        status = group->fault.status != UCS_OK ? tw_fault_report(group) : status;
        tw_unlock(group->world);
        return status;
    }
    (*larger)->world->options.is_interrupted = group->world->options.is_interrupted;
    (*larger)->world->options.arg = group->world->options.arg;
    for (int rank = 0; rank < group->size; rank++) {
        (*larger)->members[rank].former_rank = rank;
    }
    return UCS_OK;
}

ucs_status_t tw_group_from_exchange(const tw_exchange_t *exchange, int rank, int size,
                                    const tw_group_options_t *options, tw_group_t **group)
{
    return exchange != NULL
               ? start(options, &(way_t){.exchange = exchange, .rank = rank, .size = size}, group)
               : tw_refuse_argument(options,
                                    "tw_group_from_exchange needs an exchange, and got NULL");
}
