/* Tells which path an endpoint has taken, and why not a faster one. */
#include <ucp/wireup/wireup.h>

#include <string.h>

void ucp_ep_print_path(ucp_ep_h ep, FILE *stream)
{
    const uct_conn_t *conn = ep->conn;

    fprintf(stream, "# to %s over %s/%s\n", ep->peer, conn->transport->name, conn->device);
    ucp_path_print(ucp_ep_path(ep, true), stream);
    if (ep->worker->gpus.has_driver) {
        fputs("#   GPU memory:\n", stream);
        ucp_path_print(&ep->lane->gpu_path, stream);
    }
    if (ep->wireup.passed_over != NULL) {
        fprintf(stream, "#   passed over: %s\n", ep->wireup.passed_over);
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
    if (ep->wireup.passed_over != NULL) {
        ucs_diag("using %s for %s; %s", conn->transport->name, ep->peer, ep->wireup.passed_over);
    }
    if (uct_why_copy_fails(conn) != NULL) {
        ucs_diag("no single copy with %s: %s", ep->peer, conn->no_copy_reason);
    }
    if (*is_shown || !ep->worker->context->shows_paths) {
        return;
    }
    stream = fmemopen(text, sizeof(text) - 1, "w");
    if (stream != NULL) {
        *is_shown = true;
        ucp_ep_print_path(ep, stream);
        fclose(stream);
    }
    for (const char *line; (line = strtok_r(rest, "\n", &rest)) != NULL;) {
        ucs_log(UCS_LOG_LEVEL_PRINT, "%s", line);
    }
}
