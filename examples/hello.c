/*
 * A tagged message from one process to another.
 *
 *     cc hello.c $(pkg-config --cflags --libs ucx) -o hello && ./hello
 */
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

enum { TAG = 42 };

static const ucp_request_param_t defaults = {0};

static void require(ucs_status_t status)
{
    if (status != UCS_OK) {
        fprintf(stderr, "hello: %s\n", ucs_status_string(status));
        exit(EXIT_FAILURE);
    }
}

/* An operation returns NULL if it is done, an error, or a request to wait for. */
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

/* A worker's address is plain bytes. Here a pipe carries them. */
static void receive_greeting(ucp_worker_h worker, int pipe_fd)
{
    ucp_worker_attr_t own = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    char text[64] = "";

    require(ucp_worker_query(worker, &own));
    require(write(pipe_fd, own.address, own.address_length) > 0 ? UCS_OK : UCS_ERR_IO_ERROR);
    ucp_worker_release_address(worker, own.address);
    wait_for(worker,
             ucp_tag_recv_nbx(worker, text, sizeof(text) - 1, TAG, ~(ucp_tag_t)0, &defaults));
    printf("process %d received: %s\n", getpid(), text);
}

static void send_greeting(ucp_worker_h worker, int pipe_fd)
{
    char address[4096];
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = (ucp_address_t *)address};
    char text[64];
    ucp_ep_h ep;

    require(read(pipe_fd, address, sizeof(address)) > 0 ? UCS_OK : UCS_ERR_IO_ERROR);
    require(ucp_ep_create(worker, &params, &ep));
    snprintf(text, sizeof(text), "hello from process %d", getpid());
    wait_for(worker, ucp_tag_send_nbx(ep, text, strlen(text), TAG, &defaults));
    wait_for(worker, ucp_ep_close_nbx(ep, &defaults));
}

int main(void)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_context_h context;
    ucp_worker_h worker;
    int pipe_fds[2];
    int status = 0;
    pid_t child;

    require(pipe(pipe_fds) == 0 ? UCS_OK : UCS_ERR_IO_ERROR);
    child = fork();
    require(child >= 0 ? UCS_OK : UCS_ERR_IO_ERROR);
    close(pipe_fds[child == 0 ? 0 : 1]);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM); /* if the sender fails, nothing would end the wait */
    }
    require(ucp_init(&params, NULL, &context));
    require(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
    if (child == 0) {
        receive_greeting(worker, pipe_fds[1]);
    } else {
        send_greeting(worker, pipe_fds[0]);
    }
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    return child == 0 || (wait(&status) == child && status == 0) ? EXIT_SUCCESS : EXIT_FAILURE;
}
