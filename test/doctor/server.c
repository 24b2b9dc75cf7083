/*
 * A server that prints its port, and then neglects the duty that its argument names: to "accept"
 * its client, to "fetch" an active message, or to set a "handler". It answers every heartbeat.
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

enum { BEAT = 0xbea7 };

static const char *neglected;
static ucp_worker_h worker;
static ucp_ep_h client;

static void require(ucs_status_t status)
{
    if (status != UCS_OK) {
        exit(EXIT_FAILURE);
    }
}

static void on_request(ucp_conn_request_h request, void *arg)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST,
                              .conn_request = request};

    (void)arg;
    if (strcmp(neglected, "accept") != 0) {
        require(ucp_ep_create(worker, &params, &client));
    }
}

static ucs_status_t keep(void *arg, const void *header, size_t header_length, void *data,
                         size_t length, const ucp_am_recv_param_t *param)
{
    (void)arg, (void)header, (void)header_length, (void)data, (void)length, (void)param;
    return UCS_INPROGRESS;
}

static void start(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                             .features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_WAKEUP};
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                    UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                    UCP_AM_HANDLER_PARAM_FIELD_FLAGS,
                                      .flags = UCP_AM_FLAG_PERSISTENT_DATA,
                                      .cb = keep};
    ucp_listener_params_t listening = {.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                                     UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                       .sockaddr = {(struct sockaddr *)&address, sizeof(address)},
                                       .conn_handler = {.cb = on_request}};
    ucp_listener_attr_t bound = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    ucp_listener_h listener;
    ucp_context_h context;

    require(ucp_init(&features, NULL, &context));
    require(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
    if (strcmp(neglected, "handler") != 0) {
        require(ucp_worker_set_am_recv_handler(worker, &handler));
    }
    require(ucp_listener_create(worker, &listening, &listener));
    require(ucp_listener_query(listener, &bound));
    printf("%d\n", ntohs(((struct sockaddr_in *)&bound.sockaddr)->sin_port));
    fflush(stdout);
}

static void release(ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_PTR(request)) {
        ucp_request_free(request);
    }
}

static void answer_heartbeats(void)
{
    static const ucp_request_param_t plain;
    static uint64_t beat;
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message;

    while ((message = ucp_tag_probe_nb(worker, BEAT, UINT64_MAX, 1, &info)) != NULL) {
        release(ucp_tag_msg_recv_nbx(worker, &beat, sizeof(beat), message, &plain));
        release(ucp_tag_send_nbx(client, &beat, sizeof(beat), BEAT, &plain));
    }
}

int main(int argc, char **argv)
{
    neglected = argv[argc - 1];
    start();
    for (;;) {
        if (ucp_worker_progress(worker) == 0) {
            require(ucp_worker_wait(worker));
        }
        answer_heartbeats();
    }
}
