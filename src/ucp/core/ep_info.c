/* What is told of an endpoint: in the log, and to a caller who asks. */
#include <ucp/core/ep.h>

#include <string.h>
#include <ucp/wireup/wireup.h>

static void print_path(ucp_ep_h ep, FILE *stream)
{
    const uct_conn_t *conn = ep->conn;

    fprintf(stream, "# to %s over %s/%s\n", ep->peer, conn->transport->name, conn->device);
    ucp_path_print(ucp_ep_path(ep, true), stream);
    if (ep->worker->gpus.has_driver) {
        fputs("#   GPU memory:\n", stream);
        ucp_path_print(&ep->lane->gpu_path, stream);
    }
    if (ep->passed_over != NULL) {
        fprintf(stream, "#   passed over: %s\n", ep->passed_over);
    }
    if (uct_why_copy_fails(conn) != NULL) {
        fprintf(stream, "#   no single copy: %s\n", conn->no_copy_reason);
    }
}

void ucp_ep_report_path(ucp_ep_h ep)
{
    const uct_conn_t *conn = ep->conn;
    bool *is_shown = &ep->lane->is_shown[conn->no_copy_reason == NULL];
    char text[4 * sizeof(ucs_reason_t)] = "";
    char *rest = text;
    FILE *stream;

    ucs_info("connected to %s over %s/%s", ep->peer, conn->transport->name, conn->device);
    if (ep->passed_over != NULL) {
        ucs_diag("using %s for %s; %s", conn->transport->name, ep->peer, ep->passed_over);
    }
    if (uct_why_copy_fails(conn) != NULL) {
        ucs_diag("no single copy with %s: %s", ep->peer, conn->no_copy_reason);
    }
    if (*is_shown || !ucp_paths_are_shown(&ep->worker->context->config)) {
        return;
    }
    stream = fmemopen(text, sizeof(text) - 1, "w");
    if (stream != NULL) {
        *is_shown = true;
        print_path(ep, stream);
        fclose(stream);
    }
    for (const char *line; (line = strtok_r(rest, "\n", &rest)) != NULL;) {
        ucs_log(UCS_LOG_LEVEL_PRINT, "%s", line);
    }
}

void ucp_ep_print_info(ucp_ep_h ep, FILE *stream)
{
    ep = ucp_ep_enter(ep);
    ucp_ep_connect(ep);
    fprintf(stream, "#\n# UCP endpoint %s\n#\n", ep->name);
    if (ucp_ep_has_path(ep)) {
        print_path(ep, stream);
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
        ep->remote_address.any.sa_family == AF_UNSPEC) {
        ucp_worker_leave(ep->worker);
        return UCS_ERR_NOT_CONNECTED;
    }
    if (attr->field_mask & UCP_EP_ATTR_FIELD_NAME) {
        ucp_set_name(attr->name, ep->name, NULL);
    }
    if (attr->field_mask & UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR) {
        ucs_sockaddr_export(&attr->local_sockaddr, &ep->local_address);
    }
    if (attr->field_mask & UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR) {
        ucs_sockaddr_export(&attr->remote_sockaddr, &ep->remote_address);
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
