/*
 * Memory windows: remote keys that last for one transfer, over memory that stays registered.
 *
 * A window of type 1 serves every queue pair of its port, dc's too. It is bound by a request on a
 * queue pair that does nothing else, so the device answers within microseconds, and we wait.
 */
#include <uct/ib/ib_port.h>

#include <stdlib.h>
#include <ucs/sys/sys.h>

#define PATIENCE_SECONDS 2.0 /* a device that has failed completes nothing */

void ib_windows_init(ib_port_t *port)
{
    pthread_mutex_init(&port->windows.mutex, NULL);
    port->windows.are_usable =
        port->all->options.revokes_keys && (port->limits.device_cap_flags & IBV_DEVICE_MEM_WINDOW);
}

static void destroy(ib_window_t *window)
{
    ibv_dealloc_mw(window->handle);
    free(window);
}

/* Windows that are open stay so, and are destroyed when they close. */
void ib_windows_cleanup(ib_port_t *port)
{
    ib_windows_t *windows = &port->windows;

    windows->are_usable = false;
    if (windows->qp != NULL) {
        verbs.ibv_destroy_qp(windows->qp);
        windows->qp = NULL;
    }
    if (windows->cq != NULL) {
        verbs.ibv_destroy_cq(windows->cq);
        windows->cq = NULL;
    }
    while (windows->first_free != NULL) {
        ib_window_t *window = windows->first_free;

        windows->first_free = window->next_free;
        destroy(window);
    }
}

static void go_without(ib_port_t *port, const char *why)
{
    ucs_diag("going without memory windows on %s, and so more slowly: %s", port->name, why);
    ib_windows_cleanup(port);
}

/* The queue pair must have a peer to be ready for requests, and is its own. */
static bool start(ib_port_t *port)
{
    ib_windows_t *windows = &port->windows;
    struct ibv_qp_init_attr attr = {.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    ib_flow_address_t self = {port->address, .max_reads = 1};

    attr.send_cq = attr.recv_cq = windows->cq =
        verbs.ibv_create_cq(port->context, 2, &port->is_dead, NULL, 0);
    if (windows->cq == NULL || (windows->qp = verbs.ibv_create_qp(port->pd, &attr)) == NULL) {
        return false;
    }
    self.port.qp_number = windows->qp->qp_num;
    return ib_qp_init(windows->qp, port, IBV_QP_ACCESS_FLAGS) &&
           ib_qp_connect(windows->qp, port, 0, &self);
}

/* A refusal concerns this request alone: mlx5 binds at most 2 GiB. */
static bool bind_and_wait(ib_window_t *window, struct ibv_mw_bind_info part)
{
    ib_port_t *port = window->port;
    struct ibv_mw_bind request = {.send_flags = IBV_SEND_SIGNALED, .bind_info = part};
    double deadline = ucs_now() + PATIENCE_SECONDS;
    struct ibv_wc completion;
    bool is_late = false;
    int count = 0;

    if (!port->windows.are_usable || ibv_bind_mw(port->windows.qp, window->handle, &request) != 0) {
        return false;
    }
    while (count == 0 && !is_late) {
        is_late = port->is_dead || ucs_now() > deadline;
        count = ibv_poll_cq(port->windows.cq, 1, &completion);
    }
    if (count <= 0 || completion.status != IBV_WC_SUCCESS) {
        go_without(port, count <= 0 ? "no completion" : verbs.ibv_wc_status_str(completion.status));
    }
    return port->windows.are_usable;
}

static ib_window_t *take(ib_port_t *port)
{
    ib_window_t *window = port->windows.first_free;

    if (window != NULL) {
        port->windows.first_free = window->next_free;
        return window;
    }
    if (!port->windows.are_usable || (window = malloc(sizeof(*window))) == NULL) {
        return NULL;
    }
    window->port = port;
    if ((port->windows.qp == NULL && !start(port)) ||
        (window->handle = ibv_alloc_mw(port->pd, IBV_MW_TYPE_1)) == NULL) {
        go_without(port, strerror(errno));
        free(window);
        return NULL;
    }
    return window;
}

ib_window_t *ib_window_open(ib_port_t *port, struct ibv_mw_bind_info part)
{
    ib_window_t *window;

    pthread_mutex_lock(&port->windows.mutex);
    window = take(port);
    if (window != NULL && bind_and_wait(window, part)) {
        window->region = part.mr;
    } else if (window != NULL) {
        destroy(window);
        window = NULL;
    }
    pthread_mutex_unlock(&port->windows.mutex);
    return window;
}

/* Binding no bytes unbinds it. */
void ib_window_close(ib_window_t *window)
{
    ib_windows_t *windows = &window->port->windows;

    pthread_mutex_lock(&windows->mutex);
    if (bind_and_wait(window, (struct ibv_mw_bind_info){.mr = window->region})) {
        window->next_free = windows->first_free;
        windows->first_free = window;
    } else {
        destroy(window);
    }
    pthread_mutex_unlock(&windows->mutex);
}
