#include <group/launch/wire.h>

#include <string.h>
#include <ucp/api/ucpx.h>
#include <ucs/sys/sys.h>

ucs_status_t tw_station_open(tw_station_t *station, const ucp_config_t *config,
                             ucp_am_recv_callback_t on_message, void *arg, ucs_reason_t *reason)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_AM | UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP};
    ucp_worker_params_t worker_params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE |
                                                       UCP_WORKER_PARAM_FIELD_FLAGS,
                                         .flags = UCPX_WORKER_FLAG_QUIET,
                                         .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucp_am_handler_param_t handler = {UCP_AM_HANDLER_PARAM_FIELD_ID |
                                          UCP_AM_HANDLER_PARAM_FIELD_CB |
                                          UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                      TW_MEETING_AM_ID, 0, on_message, arg};
    ucs_status_t status;

    *station = (tw_station_t){0};
    status = ucp_init(&params, config, &station->context);
    if (status == UCS_OK) {
        status = ucp_worker_create(station->context, &worker_params, &station->worker);
    }
    if (status == UCS_OK) {
        status = ucp_worker_set_am_recv_handler(station->worker, &handler);
    }
    if (status == UCS_OK) {
        status = ucp_worker_get_efd(station->worker, &station->fd);
    }
    return status == UCS_OK
               ? UCS_OK
               : ucs_fail(reason, status, "cannot make a worker (%s); the log says why",
                          ucs_status_string(status));
}

void tw_station_close(tw_station_t *station)
{
    if (station->worker != NULL) {
        ucp_worker_destroy(station->worker);
    }
    if (station->context != NULL) {
        ucp_cleanup(station->context);
    }
}

bool tw_message_read(tw_message_t *message, const void *header, size_t header_length,
                     const ucp_am_recv_param_t *param)
{
    if (header_length != sizeof(*message) || (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
        return false;
    }
    memcpy(message, header, sizeof(*message));
    return message->version == TW_MEETING_VERSION;
}

void tw_message_send(ucp_ep_h ep, tw_message_t message, const void *data, size_t length)
{
    ucp_request_param_t param = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
        .flags = UCP_AM_SEND_FLAG_REPLY | UCP_AM_SEND_FLAG_EAGER | UCP_AM_SEND_FLAG_COPY_HEADER,
        .memory_type = UCS_MEMORY_TYPE_HOST};
    ucs_status_ptr_t request;

    message.version = TW_MEETING_VERSION;
    request =
        ucp_am_send_nbx(ep, TW_MEETING_AM_ID, &message, sizeof(message), data, length, &param);
    if (UCS_PTR_IS_PTR(request)) {
        ucp_request_free(request);
    }
}

bool tw_is_exposed(ucp_ep_h ep)
{
    unsigned char binding[UCPX_CHANNEL_BINDING_BYTES];

    return ucpx_ep_channel_binding(ep, binding) != UCS_OK;
}

ucs_status_t tw_message_seal(tw_message_t *message, ucp_ep_h ep, const tw_key_t *key, void *data,
                             size_t length, ucs_reason_t *reason)
{
    message->nonce = tw_is_exposed(ep) ? ucs_random() : 0;
    return tw_message_unseal(message, key, data, length, reason);
}

ucs_status_t tw_message_unseal(const tw_message_t *message, const tw_key_t *key, void *data,
                               size_t length, ucs_reason_t *reason)
{
    return message->nonce == 0
               ? UCS_OK
               : tw_cipher_apply(key, sizeof(*key), message->nonce, data, length, reason);
}
