/* The public calls that describe an endpoint. */
#include <ucp/engine/engine.h>

#include <string.h>
#include <ucp/api/ucpx.h>

void ucp_ep_print_info(ucp_ep_h ep, FILE *stream)
{
    ep = ucp_ep_enter(ep);
    ucp_ep_connect(ep);
    fprintf(stream, "#\n# UCP endpoint %s\n#\n", ep->name);
    if (ucp_ep_has_path(ep)) {
        ucp_ep_print_path(ep, stream);
    } else {
        fprintf(stream, "# to %s: not connected\n", ep->peer);
    }
    fputs("#\n", stream);
    ucp_worker_leave(ep->worker);
}

static ucs_status_t list_transports(ucp_ep_h ep, ucp_transports_t *transports)
{
    if (transports->entries == NULL && transports->num_entries > 0) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM, "ucp_transports_t::entries is NULL");
    }
    ucp_ep_connect(ep);
    transports->num_entries = transports->num_entries > 0 && ep->conn != NULL;
    if (transports->num_entries > 0) {
        ucp_transport_entry_t entry = {ep->conn->transport->name, ep->conn->device};

        memcpy(transports->entries, &entry, ucs_min(sizeof(entry), transports->entry_size));
    }
    return UCS_OK;
}

ucs_status_t ucp_ep_query(ucp_ep_h ep, ucp_ep_attr_t *attr)
{
    ucs_status_t status = UCS_OK;

    ep = ucp_ep_enter(ep);
    if ((attr->field_mask &
         (UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR)) &&
        ep->wireup.remote_address.any.sa_family == AF_UNSPEC) {
        ucp_worker_leave(ep->worker);
        return UCS_ERR_NOT_CONNECTED;
    }
    if (attr->field_mask & UCP_EP_ATTR_FIELD_NAME) {
        ucp_set_name(attr->name, ep->name, NULL);
    }
    if (attr->field_mask & UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR) {
        ucs_sockaddr_export(&attr->local_sockaddr, &ep->wireup.local_address);
    }
    if (attr->field_mask & UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR) {
        ucs_sockaddr_export(&attr->remote_sockaddr, &ep->wireup.remote_address);
    }
    if (attr->field_mask & UCP_EP_ATTR_FIELD_USER_DATA) {
        attr->user_data = ep->user_data;
    }
    if (attr->field_mask & UCP_EP_ATTR_FIELD_TRANSPORTS) {
        status = list_transports(ep, &attr->transports);
    }
    ucp_worker_leave(ep->worker);
    return status;
}

ucs_status_t ucp_ep_evaluate_perf(ucp_ep_h ep, const ucp_ep_evaluate_perf_param_t *param,
                                  ucp_ep_evaluate_perf_attr_t *attr)
{
    ucs_status_t status = UCS_ERR_NOT_CONNECTED;

    if (!(param->field_mask & UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE) ||
        !(attr->field_mask & UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME)) {
        return ucs_refuse(UCS_ERR_INVALID_PARAM,
                          "ucp_ep_evaluate_perf needs the message size and the estimated time bit");
    }
    ep = ucp_ep_enter(ep);
    ucp_ep_connect(ep);
    if (ucp_ep_has_path(ep)) {
        const ucp_path_t *path = ucp_ep_path(ep, true);

        attr->estimated_time =
            ucp_table_find(&path->sends, param->message_size)->estimate(path, param->message_size);
        status = UCS_OK;
    }
    ucp_worker_leave(ep->worker);
    return status;
}

static ucs_status_t bind_channel(ucp_ep_h ep, uct_digest_t *binding)
{
    const uct_transport_t *transport = ep->open != NULL ? ep->open->transport : NULL;

    if (transport == NULL) {
        return ep->status != UCS_OK ? ep->status : UCS_ERR_NOT_CONNECTED;
    }
    if (transport->channel_binding != NULL
            ? transport->channel_binding(ep->open, binding)
            : transport->is_local ||
                  (transport->cannot_encrypt && ep->worker->context->security.trusts_fabric)) {
        return UCS_OK;
    }
    return UCS_ERR_UNSUPPORTED;
}

ucs_status_t ucpx_ep_channel_binding(ucp_ep_h ep, unsigned char binding[UCPX_CHANNEL_BINDING_BYTES])
{
    uct_digest_t digest = {0};
    ucs_status_t status;

    ep = ucp_ep_enter(ep);
    status = bind_channel(ep, &digest);
    ucp_worker_leave(ep->worker);
    memcpy(binding, &digest, sizeof(digest));
    return status;
}
