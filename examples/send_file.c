/*
 * Sends a file to a second process, which writes a copy. The two meet at a listener.
 *
 *     ./send_file SOURCE COPY            UCX_TLS=tcp ./send_file SOURCE COPY
 */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

enum { PIECE_TAG = 1, WRITTEN_TAG = 2, PIECE_BYTES = 8 << 20 };

static const ucp_request_param_t defaults = {0};
static char piece[PIECE_BYTES];
static const char *unfinished_copy;

static void require(int is_fine, const char *what, const char *why)
{
    if (!is_fine) {
        fprintf(stderr, "send_file: %s: %s\n", what, why != NULL ? why : strerror(errno));
        if (unfinished_copy != NULL) {
            unlink(unfinished_copy);
        }
        exit(EXIT_FAILURE);
    }
}

static void require_ok(ucs_status_t status, const char *what)
{
    require(status == UCS_OK, what, ucs_status_string(status));
}

static void on_error(void *peer_status, ucp_ep_h ep, ucs_status_t status)
{
    (void)ep;
    *(ucs_status_t *)peer_status = status;
}

typedef struct {
    ucp_worker_h worker;
    ucp_ep_h ep;
    ucs_status_t peer_status;
} link_t;

/* Sleeps while there is nothing to do. A receive outlasts its peer, so watch for that too. */
static void wait_for(link_t *link, ucs_status_ptr_t request, ucp_tag_recv_info_t *info)
{
    ucs_status_t status = UCS_PTR_STATUS(request);

    while (status == UCS_INPROGRESS) {
        require_ok(link->peer_status, "the other process");
        if (ucp_worker_progress(link->worker) == 0) {
            require_ok(ucp_worker_wait(link->worker), "waiting");
        }
        status = info != NULL ? ucp_tag_recv_request_test(request, info)
                              : ucp_request_check_status(request);
    }
    if (UCS_PTR_IS_PTR(request)) {
        ucp_request_free(request);
    }
    require_ok(status, "the transfer");
}

static size_t receive(link_t *link, ucp_tag_t tag)
{
    ucp_tag_recv_info_t info = {0, 0};
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_RECV_INFO,
                                 .recv_info.tag_info = &info};

    wait_for(link, ucp_tag_recv_nbx(link->worker, piece, sizeof(piece), tag, ~(ucp_tag_t)0, &param),
             &info);
    return info.length;
}

static void create_ep(link_t *link, ucp_ep_params_t params)
{
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = (ucp_err_handler_t){on_error, &link->peer_status};
    require_ok(ucp_ep_create(link->worker, &params, &link->ep), "connecting");
}

static void on_client(ucp_conn_request_h request, void *link)
{
    create_ep(link, (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST,
                                      .conn_request = request});
}

static void receive_file(link_t *link, const char *path, int pipe_fd)
{
    struct sockaddr_in loopback = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    ucp_listener_params_t params = {.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                                  UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                    .sockaddr = {(struct sockaddr *)&loopback, sizeof(loopback)},
                                    .conn_handler = {on_client, link}};
    ucp_listener_attr_t bound = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    FILE *copy = fopen(path, "wbx");
    ucp_listener_h listener;

    require(copy != NULL, path, NULL);
    unfinished_copy = path;
    require_ok(ucp_listener_create(link->worker, &params, &listener), "listening");
    require_ok(ucp_listener_query(listener, &bound), "listening");
    require(write(pipe_fd, &bound.sockaddr, sizeof(loopback)) > 0, "the pipe", NULL);
    for (size_t length; (length = receive(link, PIECE_TAG)) > 0;) {
        require(fwrite(piece, 1, length, copy) == length, path, NULL);
    }
    require(fclose(copy) == 0, path, NULL);
    unfinished_copy = NULL;
    wait_for(link, ucp_tag_send_nbx(link->ep, NULL, 0, WRITTEN_TAG, &defaults), NULL);
    ucp_listener_destroy(listener);
}

/* An empty message ends the file. */
static void send_file(link_t *link, const char *path, int fd, int pipe_fd)
{
    ucp_transport_entry_t used = {"", ""};
    ucp_ep_attr_t attr = {.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS,
                          .transports = {&used, 1, sizeof(used)}};
    struct sockaddr_in address;
    size_t total = 0;

    require(read(pipe_fd, &address, sizeof(address)) > 0, "the other process",
            "it could not start");
    create_ep(link, (ucp_ep_params_t){.field_mask =
                                          UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS,
                                      .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
                                      .sockaddr = {(struct sockaddr *)&address, sizeof(address)}});
    wait_for(link, ucp_ep_flush_nbx(link->ep, &defaults), NULL);
    require_ok(ucp_ep_query(link->ep, &attr), "querying the endpoint");
    for (ssize_t length = 1; length > 0; total += (size_t)length) {
        length = read(fd, piece, sizeof(piece));
        require(length >= 0, path, NULL);
        wait_for(link, ucp_tag_send_nbx(link->ep, piece, (size_t)length, PIECE_TAG, &defaults),
                 NULL);
    }
    receive(link, WRITTEN_TAG);
    printf("sent %zu bytes over %s\n", total, used.transport_name);
}

int main(int argc, char **argv)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP};
    link_t link = {.peer_status = UCS_OK};
    ucp_context_h context;
    int pipe_fds[2];
    int status = 0;
    pid_t child;
    int fd;

    require(argc == 3, "usage", "send_file SOURCE COPY, where COPY does not exist yet");
    fd = open(argv[1], O_RDONLY);
    require(fd >= 0, argv[1], NULL);
    require(pipe(pipe_fds) == 0, "the pipe", NULL);
    child = fork();
    require(child >= 0, "the other process", NULL);
    close(pipe_fds[child == 0 ? 0 : 1]);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM); /* if the sender fails, nothing would end the wait */
    }
    require_ok(ucp_init(&params, NULL, &context), "creating a context");
    require_ok(ucp_worker_create(context, &(ucp_worker_params_t){0}, &link.worker),
               "creating a worker");
    if (child == 0) {
        receive_file(&link, argv[2], pipe_fds[1]);
    } else {
        send_file(&link, argv[1], fd, pipe_fds[0]);
    }
    link.peer_status = UCS_OK; /* it may well have closed first */
    wait_for(&link, ucp_ep_close_nbx(link.ep, &defaults), NULL);
    ucp_worker_destroy(link.worker);
    ucp_cleanup(context);
    return child == 0 || (wait(&status) == child && status == 0) ? EXIT_SUCCESS : EXIT_FAILURE;
}
