#include <group/core/world.h>

#include <group/sum/kernel_call.h>
#include <stdlib.h>
#include <ucp/api/gpu_support.h>
#include <ucp/api/ucpx.h>
#include <ucs/config/syntax.h>
#include <ucs/sys/process.h>
#include <ucs/sys/sys.h>
#include <ucs/sys/unix_socket.h>
#include <unistd.h>

/* A send fails only if the bell has rung already, or its process is gone. */
void tw_world_ring(const tw_world_t *world, uint64_t id)
{
    ucs_unix_name_t name = ucs_unix_name("bell", id);

    sendto(world->bell, "", 1, MSG_NOSIGNAL, &name.any, name.length);
}

static bool is_on_this_host(const tw_peer_t *peer)
{
    return peer->identity.host == peer->world->identity.host;
}

/* No network can come between the processes of one host. */
static bool shows_end(const tw_peer_t *peer, ucp_ep_h ep, ucs_status_t status)
{
    return status == UCS_ERR_CONNECTION_RESET ||
           (status == UCS_ERR_UNREACHABLE && ep != NULL &&
            (is_on_this_host(peer) || ucpx_ep_was_refused(ep)));
}

void tw_peer_lose(tw_peer_t *peer, ucs_status_t status)
{
    if (peer->state == TW_PEER_ALIVE) {
        peer->state = ucs_is_shortage(status)                                 ? TW_PEER_UNAFFORDABLE
                      : peer->ep != NULL && ucpx_ep_has_peer_closed(peer->ep) ? TW_PEER_CLOSED
                                                                              : TW_PEER_DEAD;
        peer->has_ended = shows_end(peer, peer->ep, status);
        peer->may_live = peer->state == TW_PEER_DEAD && status == UCS_ERR_CONNECTION_RESET &&
                         !is_on_this_host(peer);
        peer->world->has_losses = true;
    }
}

static void on_ep_error(void *peer, ucp_ep_h ep, ucs_status_t status)
{
    (void)ep;
    tw_peer_lose(peer, status);
}

static ucs_status_t create_ep(tw_peer_t *peer, ucp_err_handler_cb_t on_error, ucp_ep_h *ep)
{
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_USER_DATA,
        .address = peer->address,
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {on_error, peer},
        .user_data = peer};

    return ucp_ep_create(peer->world->worker, &params, ep);
}

ucp_ep_h tw_peer_connect(tw_peer_t *peer)
{
    if (ucs_unlikely(peer->ep == NULL) && peer->address != NULL && peer->state == TW_PEER_ALIVE) {
        ucs_status_t status = create_ep(peer, on_ep_error, &peer->ep);

        if (status != UCS_OK) {
            tw_peer_lose(peer, status);
        }
    }
    return peer->ep;
}

static void end_probe(tw_peer_t *peer, bool has_ended)
{
    if (!peer->is_probe_over) {
        peer->is_probe_over = true;
        peer->has_ended = has_ended;
        peer->may_live = false;
    }
}

static void on_probe_error(void *arg, ucp_ep_h ep, ucs_status_t status)
{
    tw_peer_t *peer = arg;

    end_probe(peer, (peer->may_live && !ucpx_ep_has_peer_closed(ep)) ||
                        (status == UCS_ERR_UNREACHABLE && shows_end(peer, ep, status)));
}

static void on_probe_flushed(void *request, ucs_status_t status, void *peer)
{
    ucp_request_free(request);
    if (status == UCS_OK) {
        end_probe(peer, false);
    }
}

/* Between hosts a connection opens, and so a flush ends, only once the peer has answered. */
static void start_probe(tw_peer_t *peer)
{
    const ucp_request_param_t flush = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                       UCP_OP_ATTR_FIELD_USER_DATA |
                                                       UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
                                       .cb.send = on_probe_flushed,
                                       .user_data = peer};

    peer->probed_at = ucs_coarse_now();
    if (create_ep(peer, on_probe_error, &peer->probe) != UCS_OK) {
        end_probe(peer, peer->has_ended);
    } else if (!is_on_this_host(peer)) {
        ucp_ep_flush_nbx(peer->probe, &flush);
    }
}

bool tw_peer_probe(tw_peer_t *peer)
{
    if (peer->probe == NULL && !peer->is_probe_over) {
        start_probe(peer);
    }
    return !peer->is_probe_over;
}

void tw_peer_confirm_end(tw_peer_t *peer, double now, double patience)
{
    if (peer->may_live && tw_peer_probe(peer) && now - peer->probed_at >= patience) {
        end_probe(peer, true);
    }
}

/* The registry has checked the text. */
static ucs_value_t setting(const ucp_config_t *config, const char *name, const ucs_syntax_t *syntax)
{
    ucs_value_t value = {0};

    syntax->parse(syntax, ucpx_config_get(config, name), &value);
    return value;
}

static ucs_status_t find_algorithm(tw_world_t *world, const char *name)
{
    ucs_reason_t names = {"auto"};

    for (size_t i = 0; tw_algorithms[i] != NULL; i++) {
        if (ucs_find_keyword((const char *const[]){tw_algorithms[i]->name, NULL}, name) == 0) {
            world->identity.algorithm = (uint8_t)(i + 1);
        }
        ucs_reason_add(&names, "%s", tw_algorithms[i]->name);
    }
    if (world->identity.algorithm == 0 && ucs_find_keyword(ucs_keywords_auto, name) < 0) {
        return tw_refuse_argument(&world->options, "UCX_GROUP_ALGORITHM=%s is none of these: %s",
                                  name, names.text);
    }
    return UCS_OK;
}

static ucs_status_t read_settings(tw_world_t *world, const ucp_config_t *config)
{
    static const ucs_syntax_t any_size = {.parse = ucs_parse_size, .highest = UINT32_MAX};
    tw_group_options_t *options = &world->options;

    if (!(options->timeout >= 0)) {
        return tw_refuse_argument(options, "a time-out of %g seconds is not possible",
                                  options->timeout);
    }
    if (options->timeout == 0) {
        options->timeout = setting(config, "GROUP_TIMEOUT", &ucs_syntax_time_limit).seconds;
    }
    options->check_nan |= setting(config, "GROUP_CHECK_NAN", &ucs_syntax_switch).enabled;
    world->spin_seconds = setting(config, "GROUP_SPIN", &ucs_syntax_time).seconds;
    world->shows_choices = setting(config, "PROTO_INFO", &ucs_syntax_switch).enabled;
    world->trace.size = setting(config, "TRACE_BUFFER_SIZE", &any_size).size;
    world->trace.has_times = setting(config, "TRACE_TIMING", &ucs_syntax_switch).enabled;
    world->trace.has_stacks = setting(config, "TRACE_STACK", &ucs_syntax_switch).enabled;
    world->trace.dumps_on_fault =
        setting(config, "GROUP_DUMP_ON_FAULT", &ucs_syntax_switch).enabled;
    return find_algorithm(world, ucpx_config_get(config, "GROUP_ALGORITHM"));
}

/* Most calls need few connections, but one all-to-all or gather needs one to every rank. */
static ucs_status_t create_worker(tw_world_t *world, const ucp_config_t *config, int expected_size)
{
    ucp_params_t params = {.field_mask =
                               UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS,
                           .estimated_num_eps = expected_size > 0 ? (size_t)expected_size : 0,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_RMA |
                                       UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 | UCP_FEATURE_WAKEUP};
    ucp_worker_params_t worker_params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE |
                                                       UCP_WORKER_PARAM_FIELD_FLAGS,
                                         .flags = UCPX_WORKER_FLAG_QUIET,
                                         .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucs_status_t status = ucp_init(&params, config, &world->context);

    if (status == UCS_OK) {
        status = ucp_worker_create(world->context, &worker_params, &world->worker);
    }
    return status == UCS_OK ? UCS_OK
                            : tw_refuse(&world->options, status,
                                        "a group cannot get a worker (%s); the log says why",
                                        ucs_status_string(status));
}

/* Sharing takes one kernel, one view of /proc, one user, and sockets that reach each other. */
static void identify(tw_world_t *world)
{
    tw_identity_t *own = &world->identity;
    uint64_t network = ucs_network_id();
    uint64_t pids = ucs_pid_namespace();

    own->version = TW_WIRE_VERSION;
    own->pid = getpid();
    own->id = ucs_random();
    own->host = network != 0 && pids != 0 && ucpx_worker_has_transport(world->worker, "sm")
                    ? (network * 0x100000001b3ULL + pids) * 0x100000001b3ULL + geteuid()
                    : own->id;
    own->may_sum_on_gpu = tw_kernel_ptx != NULL && ucpx_worker_may_use_gpu(world->worker);
    snprintf(own->name, sizeof(own->name), "%.28s:%d", ucs_host_name(), own->pid);
}

static ucs_status_t open_bell(tw_world_t *world)
{
    ucs_unix_name_t name = ucs_unix_name("bell", world->identity.id);
    ucs_reason_t reason;

    world->bell = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (world->bell < 0 || bind(world->bell, &name.any, name.length) != 0) {
        ucs_status_t status = ucs_fail_errno(&reason, "opening a group's wake-up socket");

        return tw_refuse(&world->options, status, "%s", reason.text);
    }
    ucs_fork_withhold(world->bell);
    return UCS_OK;
}

static ucs_status_t set_up(tw_world_t *world, int expected_size)
{
    ucs_status_t status = create_worker(world, world->options.config, expected_size);

    if (status == UCS_OK) {
        world->options.config = ucpx_context_config(world->context);
        status = read_settings(world, world->options.config);
    }
    if (status == UCS_OK) {
        identify(world);
        status = open_bell(world);
    }
    return status;
}

ucs_status_t tw_world_create(const tw_group_options_t *options, int expected_size,
                             tw_world_t **world_p)
{
    tw_world_t *world = calloc(1, sizeof(*world));
    ucs_status_t status;

    if (world == NULL) {
        return tw_refuse_memory(options);
    }
    *world = (tw_world_t){.fork_depth = ucs_fork_depth,
                          .options = options != NULL ? *options : (tw_group_options_t){0},
                          .bell = -1};
    ucs_list_init(&world->busy);
    ucs_list_init(&world->groups);
    ucs_list_init(&world->destroyed);
    ucs_list_init(&world->inbox);
    ucs_list_init(&world->orphans);
    ucs_list_init(&world->ended);
    status = set_up(world, expected_size);
    if (status != UCS_OK) {
        tw_world_free(world);
        return status;
    }
    *world_p = world;
    return UCS_OK;
}

static void free_all(ucs_list_t *list)
{
    ucs_list_for_each (link, list) {
        free(link);
    }
}

static void hang_up(ucp_ep_h ep)
{
    const ucp_request_param_t forced = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                        .flags = UCP_EP_CLOSE_FLAG_FORCE};
    void *close = ep != NULL ? ucp_ep_close_nbx(ep, &forced) : NULL;

    if (UCS_PTR_IS_PTR(close)) {
        ucp_request_free(close);
    }
}

void tw_world_free(tw_world_t *world)
{
    for (int i = 0; i < world->size; i++) {
        hang_up(world->peers[i].probe);
        if (world->peers[i].may_be_stopped) {
            hang_up(world->peers[i].ep);
        }
    }
    if (world->worker != NULL) {
        ucp_worker_destroy(world->worker);
    }
    if (world->context != NULL) {
        ucp_cleanup(world->context);
    }
    free_all(&world->inbox);
    free_all(&world->orphans);
    free_all(&world->ended);
    for (int i = 0; i < world->size; i++) {
        free(world->peers[i].address);
    }
    free(world->peers);
    ucs_close(&world->bell);
    free(world);
}
