/*
 * A receive from one endpoint, streams, active messages and one-sided access, each in a few lines.
 * The worker is its own peer, so addresses and keys need no carrying.
 *
 *     cc services.c $(pkg-config --cflags --libs ucx) -o services && ./services
 */
#include <inttypes.h>
#include <stdbool.h>
#include <stdlib.h>
#include <ucp/api/ucpx.h>

enum { TAG = 1, GREETING_ID = 7 };

static const ucp_request_param_t defaults = {0};

static void require(ucs_status_t status)
{
    if (status != UCS_OK) {
        fprintf(stderr, "services: %s\n", ucs_status_string(status));
        exit(EXIT_FAILURE);
    }
}

static void wait_for(ucp_worker_h worker, ucs_status_ptr_t request)
{
    ucs_status_t status = UCS_PTR_STATUS(request);

    if (UCS_PTR_IS_PTR(request)) {
        while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
            ucp_worker_progress(worker);
        }
        ucp_request_free(request);
    }
    require(status);
}

static void use_one_sender(ucp_worker_h worker, ucp_ep_h ep)
{
    char text[5] = "";

    wait_for(worker, ucp_tag_send_nbx(ep, "mine", 4, TAG, &defaults));
    wait_for(worker, ucpx_tag_recv_from_nbx(ep, text, 4, TAG, ~(ucp_tag_t)0, &defaults));
    printf("tagged: %s\n", text);
}

static void use_stream(ucp_worker_h worker, ucp_ep_h ep)
{
    ucp_request_param_t fill = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                .flags = UCP_STREAM_RECV_FLAG_WAITALL};
    char text[8] = "";
    size_t length;

    wait_for(worker, ucp_stream_send_nbx(ep, "one ", 4, &defaults));
    wait_for(worker, ucp_stream_send_nbx(ep, "two", 3, &defaults));
    wait_for(worker, ucp_stream_recv_nbx(ep, text, 7, &length, &fill));
    printf("stream: %s\n", text);
}

static ucs_status_t on_greeting(void *has_arrived, const void *header, size_t header_length,
                                void *data, size_t length, const ucp_am_recv_param_t *param)
{
    if (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) {
        return UCS_ERR_REJECTED; /* or fetch the data with ucp_am_recv_data_nbx */
    }
    printf("%.*s: %.*s\n", (int)header_length, (const char *)header, (int)length, (char *)data);
    *(bool *)has_arrived = true;
    return UCS_OK;
}

static void use_active_message(ucp_worker_h worker, ucp_ep_h ep)
{
    static bool has_arrived;
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                    UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                    UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                      .id = GREETING_ID,
                                      .cb = on_greeting,
                                      .arg = &has_arrived};
    ucp_request_param_t eager = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                 .flags = UCP_AM_SEND_FLAG_EAGER};

    require(ucp_worker_set_am_recv_handler(worker, &handler));
    wait_for(worker, ucp_am_send_nbx(ep, GREETING_ID, "header", 6, "data", 4, &eager));
    while (!has_arrived) {
        ucp_worker_progress(worker);
    }
}

static void put_and_get(ucp_worker_h worker, ucp_ep_h ep, const void *key, uint64_t address)
{
    uint64_t written = 42;
    uint64_t seen = 0;
    ucp_rkey_h rkey;

    require(ucp_ep_rkey_unpack(ep, key, &rkey));
    wait_for(worker, ucp_put_nbx(ep, &written, sizeof(written), address, rkey, &defaults));
    wait_for(worker, ucp_ep_flush_nbx(ep, &defaults));
    wait_for(worker, ucp_get_nbx(ep, &seen, sizeof(seen), address, rkey, &defaults));
    ucp_rkey_destroy(rkey);
    printf("put and get: %" PRIu64 "\n", seen);
}

static void use_region(ucp_context_h context, ucp_worker_h worker, ucp_ep_h ep)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .length = sizeof(uint64_t),
                                   .flags = UCP_MEM_MAP_ALLOCATE};
    ucp_mem_attr_t mapped = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    ucp_mem_h region;
    size_t key_length;
    void *key;

    require(ucp_mem_map(context, &params, &region));
    require(ucp_mem_query(region, &mapped));
    require(ucp_memh_pack(region, &(ucp_memh_pack_params_t){0}, &key, &key_length));
    put_and_get(worker, ep, key, (uintptr_t)mapped.address);
    ucp_memh_buffer_release(key, &(ucp_memh_buffer_release_params_t){0});
    require(ucp_mem_unmap(context, region));
}

static ucp_ep_h connect_to_itself(ucp_worker_h worker)
{
    ucp_worker_attr_t own = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS};
    ucp_ep_h ep;

    require(ucp_worker_query(worker, &own));
    params.address = own.address;
    require(ucp_ep_create(worker, &params, &ep));
    ucp_worker_release_address(worker, own.address);
    return ep;
}

int main(void)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_STREAM | UCP_FEATURE_AM |
                                       UCP_FEATURE_RMA};
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep;

    require(ucp_init(&params, NULL, &context));
    require(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
    ep = connect_to_itself(worker);
    use_one_sender(worker, ep);
    use_stream(worker, ep);
    use_active_message(worker, ep);
    use_region(context, worker, ep);
    wait_for(worker, ucp_ep_close_nbx(ep, &defaults));
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    return EXIT_SUCCESS;
}
