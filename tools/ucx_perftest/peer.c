/* One side's context, worker, endpoint and buffers. */
#include "perftest.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

enum { SPINS_PER_CHECK = 1 << 18, LONGEST_BLOB = 1 << 16 };

static void sleep_until_event(peer_t *peer)
{
    struct pollfd events[] = {{peer->socket, POLLRDHUP, 0}, {peer->wakeup_fd, POLLIN, 0}};
    ucs_status_t status = ucp_worker_arm(peer->worker);

    if (status == UCS_ERR_BUSY) {
        return;
    }
    require(status, "arming the worker");
    if (poll(events, 2, -1) > 0 && events[0].revents != 0) {
        fail("the other side has ended");
    }
}

void peer_progress(peer_t *peer)
{
    struct pollfd socket = {peer->socket, POLLRDHUP, 0};

    if (ucp_worker_progress(peer->worker) == 0 && peer->plan.sleeps) {
        sleep_until_event(peer);
    }
    if (++peer->spins % SPINS_PER_CHECK == 0 && poll(&socket, 1, 0) > 0) {
        fail("the other side has ended");
    }
}

void peer_wait(peer_t *peer, ucs_status_ptr_t request)
{
    ucs_status_t status = UCS_PTR_STATUS(request);

    if (UCS_PTR_IS_PTR(request)) {
        while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
            peer_progress(peer);
        }
        ucp_request_free(request);
    }
    require(status, "an operation failed");
}

static void write_bytes(peer_t *peer, const void *bytes, size_t size)
{
    if (send(peer->socket, bytes, size, MSG_NOSIGNAL) != (ssize_t)size) {
        fail("cannot write to the other side: %s", strerror(errno));
    }
}

/* The other side may need our progress before it can write. */
static void read_bytes(peer_t *peer, void *bytes, size_t size)
{
    struct pollfd socket = {peer->socket, POLLIN, 0};

    while (peer->ep != NULL && poll(&socket, 1, 0) == 0) {
        ucp_worker_progress(peer->worker);
    }
    if (recv(peer->socket, bytes, size, MSG_WAITALL) != (ssize_t)size) {
        fail("the other side has ended");
    }
}

void peer_agree(peer_t *peer, void *value, size_t size)
{
    if (peer->is_client) {
        write_bytes(peer, value, size);
    } else {
        read_bytes(peer, value, size);
    }
}

static void *allocate(size_t size)
{
    return memory_allocate(MEMORY_HOST, size);
}

/* Returns the other side's bytes, to be freed. */
static void *exchange(peer_t *peer, const void *bytes, uint64_t size)
{
    void *theirs;

    write_bytes(peer, &size, sizeof(size));
    write_bytes(peer, bytes, size);
    read_bytes(peer, &size, sizeof(size));
    if (size > LONGEST_BLOB) {
        fail("the other side is not this ucx_perftest");
    }
    theirs = allocate(size);
    read_bytes(peer, theirs, size);
    return theirs;
}

static void connect_workers(peer_t *peer)
{
    ucp_worker_attr_t own = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS};
    ucp_request_param_t plain = {0};
    void *address;
    void *greeting;

    require(ucp_worker_query(peer->worker, &own), "getting the worker's address");
    params.address = address = exchange(peer, own.address, own.address_length);
    require(ucp_ep_create(peer->worker, &params, &peer->ep), "creating an endpoint");
    ucp_worker_release_address(peer->worker, own.address);
    free(address);
    greeting = ucp_tag_recv_nbx(peer->worker, NULL, 0, 0, ~(ucp_tag_t)0, &plain);
    if (!peer->is_client) {
        peer_wait(peer, greeting);
    }
    peer_wait(peer, ucp_tag_send_nbx(peer->ep, NULL, 0, 0, &plain));
    if (peer->is_client) {
        peer_wait(peer, greeting);
    }
}

static void share_region(peer_t *peer, size_t size)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .length = size,
                                   .flags = UCP_MEM_MAP_ALLOCATE};
    ucp_mem_attr_t region = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    uint64_t *remote;
    size_t key_size;
    void *own_key;
    void *key;

    if (peer->plan.incoming_memory != MEMORY_HOST) {
        params.field_mask |= UCP_MEM_MAP_PARAM_FIELD_ADDRESS;
        params.address = memory_allocate(peer->plan.incoming_memory, size);
        params.flags = 0;
    }
    require(ucp_mem_map(peer->context, &params, &peer->region), "mapping memory");
    require(ucp_mem_query(peer->region, &region), "querying memory");
    require(ucp_rkey_pack(peer->context, peer->region, &own_key, &key_size), "packing a key");
    peer->incoming = region.address;
    key = exchange(peer, own_key, key_size);
    remote = exchange(peer, &(uint64_t){(uintptr_t)region.address}, sizeof(*remote));
    require(ucp_ep_rkey_unpack(peer->ep, key, &peer->rkey), "unpacking a key");
    peer->remote = *remote;
    ucp_rkey_buffer_release(own_key);
    free(remote);
    free(key);
}

static void open_buffers(peer_t *peer, bool is_shared)
{
    size_t size =
        peer->plan.longest * (peer->plan.touches ? peer->plan.window : 1) + sizeof(uint64_t);

    peer->requests = allocate(2 * peer->plan.window * sizeof(void *));
    peer->scratch = allocate(size);
    peer->outgoing = memory_allocate(peer->plan.outgoing_memory, size);
    if (is_shared) {
        share_region(peer, size);
    } else {
        peer->incoming = memory_allocate(peer->plan.incoming_memory, size);
    }
    memory_copy(peer->plan.outgoing_memory, peer->outgoing, memset(peer->scratch, 1, size), size);
    memory_copy(peer->plan.incoming_memory, peer->incoming, memset(peer->scratch, 0, size), size);
}

static void open_context(peer_t *peer, uint64_t features)
{
    static const struct {
        const char *threshold;
        const char *scheme;
    } forced[PROTOCOL_COUNT] = {[PROTOCOL_EAGER] = {"inf", "auto"},
                                [PROTOCOL_GET] = {"0", "get_zcopy"},
                                [PROTOCOL_PUT] = {"0", "put_zcopy"}};
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = features};
    protocol_t protocol = peer->plan.protocol;
    ucp_config_t *config;

    require(ucp_config_read(NULL, NULL, &config), "reading the settings");
    if (protocol != PROTOCOL_ANY) {
        require(ucp_config_modify(config, "RNDV_THRESH", forced[protocol].threshold),
                "forcing a protocol");
        require(ucp_config_modify(config, "RNDV_SCHEME", forced[protocol].scheme),
                "forcing a protocol");
    }
    require(ucp_init(&params, config, &peer->context), "creating a context");
    ucp_config_release(config);
}

ucp_transport_entry_t peer_transport(const peer_t *peer)
{
    ucp_transport_entry_t first = {"an unknown transport", ""};
    ucp_ep_attr_t attr = {.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS,
                          .transports = {&first, 1, sizeof(first)}};

    ucp_ep_query(peer->ep, &attr);
    return first;
}

void peer_open(peer_t *peer)
{
    uint64_t features = tests[peer->plan.test].features;
    long resident;
    double start;

    memory_open(peer->plan.outgoing_memory);
    memory_open(peer->plan.incoming_memory);
    resident = resident_bytes();
    start = now();
    open_context(peer, features | UCP_FEATURE_TAG | (peer->plan.sleeps ? UCP_FEATURE_WAKEUP : 0));
    require(ucp_worker_create(peer->context, &(ucp_worker_params_t){0}, &peer->worker),
            "creating a worker");
    if (peer->plan.sleeps) {
        require(ucp_worker_get_efd(peer->worker, &peer->wakeup_fd), "getting a descriptor");
    }
    connect_workers(peer);
    if (peer->is_client && !peer->plan.is_calibration) {
        double seconds = now() - start;

        report_setup(peer, seconds, resident_bytes() - resident);
    }
    open_buffers(peer, features & UCP_FEATURE_RMA);
    tests_prepare(peer);
}

void peer_close(peer_t *peer)
{
    free(exchange(peer, "", 1));
    if (peer->region != NULL) {
        ucp_rkey_destroy(peer->rkey);
        ucp_mem_unmap(peer->context, peer->region);
    }
    if (peer->region == NULL || peer->plan.incoming_memory != MEMORY_HOST) {
        memory_free(peer->plan.incoming_memory, peer->incoming);
    }
    peer_wait(peer, ucp_ep_close_nbx(peer->ep, &(ucp_request_param_t){0}));
    free(exchange(peer, "", 1));
    peer->ep = NULL;
    ucp_worker_destroy(peer->worker);
    ucp_cleanup(peer->context);
    free(peer->requests);
    free(peer->scratch);
    memory_free(peer->plan.outgoing_memory, peer->outgoing);
}
