/* A DCT's thread, which admits initiators whether or not its process makes verbs calls. */
#include "dc.h"
#include "dc_socket.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

/* Numbers are spread by process, so that a dead DCT's is not soon given out again. */
enum { NUMBERS_PER_PROCESS = 4099 };

static void watch(struct dc_qp *dc, int fd, struct link *link)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = link};

    if (epoll_ctl(dc->dct.epoll, EPOLL_CTL_ADD, fd, &event) != 0) {
        refuse("a DCT cannot watch a socket: %s", strerror(errno));
    }
}

static bool is_addressed(const struct dc_qp *dc, const struct dc_address *target)
{
    union ibv_gid gid;

    if (ibv_query_gid(dc->ex.qp_base.context, dc->attr.port_num, dc->attr.ah_attr.grh.sgid_index,
                      &gid) != 0) {
        refuse("a DCT's sgid_index %u names no GID", dc->attr.ah_attr.grh.sgid_index);
    }
    return target->key == dc->dct.key && memcmp(gid.raw, target->gid.raw, sizeof(gid.raw)) == 0;
}

static bool admit(struct dc_qp *dc, struct link *link)
{
    struct ibv_qp_attr attr = dc->attr;
    struct greeting greeting;

    if (recv(link->socket, &greeting, sizeof(greeting), 0) != sizeof(greeting) ||
        !is_addressed(dc, &greeting.target)) {
        return false;
    }
    link_create_qp(dc, link);
    /* The entry stays with the CQ, whose completions may outlive the link. */
    table_put(&dc->record->recv_cq->dct_numbers, link->qp->qp_num,
              (void *)(uintptr_t)dc->ex.qp_base.qp_num);
    attr.ah_attr.grh.dgid = greeting.source_gid;
    attr.ah_attr.grh.hop_limit = greeting.hop_limit;
    attr.dest_qp_num = greeting.qp_num;
    attr.path_mtu = greeting.path_mtu;
    attr.max_dest_rd_atomic = greeting.max_rd_atomic;
    return link_connect(link, attr) &&
           send(link->socket, &link->qp->qp_num, sizeof(link->qp->qp_num), MSG_NOSIGNAL) > 0;
}

static void *serve(void *argument)
{
    struct dc_qp *dc = argument;
    struct epoll_event event;

    while (TEMP_FAILURE_RETRY(epoll_wait(dc->dct.epoll, &event, 1, -1)) == 1) {
        struct link *link = event.data.ptr;

        if (link != NULL) {
            /* After its greeting an initiator only ever hangs up. */
            if (link->qp != NULL || !admit(dc, link)) {
                epoll_ctl(dc->dct.epoll, EPOLL_CTL_DEL, link->socket, NULL);
                link_remove(link);
            }
            continue;
        }
        if (event.events & EPOLLHUP) {
            return NULL;
        }
        int fd = dc_socket_accept(dc->dct.listener);
        if (fd >= 0) {
            link = link_add(dc);
            link->socket = fd;
            watch(dc, fd, link);
        }
    }
    refuse("a DCT cannot wait for calls: %s", strerror(errno));
}

void dct_start(struct dc_qp *dc)
{
    static atomic_uint dct_count;
    sigset_t all_signals;
    sigset_t callers_signals;

    do {
        uint32_t spread = (uint32_t)getpid() * NUMBERS_PER_PROCESS + dct_count++;

        dc->ex.qp_base.qp_num = FIRST_DCT_NUMBER + spread % (NOBODY - FIRST_DCT_NUMBER);
        dc->dct.listener = dc_socket_listen(dc->ex.qp_base.qp_num);
    } while (dc->dct.listener < 0);
    dc->dct.epoll = epoll_create1(EPOLL_CLOEXEC);
    watch(dc, dc->dct.listener, NULL);

    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &callers_signals);
    int error = pthread_create(&dc->dct.thread, NULL, serve, dc);
    pthread_sigmask(SIG_SETMASK, &callers_signals, NULL);
    if (error != 0) {
        refuse("cannot start a DCT's thread: %s", strerror(error));
    }
}

void dct_stop(struct dc_qp *dc)
{
    shutdown(dc->dct.listener, SHUT_RDWR);
    pthread_join(dc->dct.thread, NULL);
    dc_socket_close(dc->dct.listener);
    close(dc->dct.epoll);
}
