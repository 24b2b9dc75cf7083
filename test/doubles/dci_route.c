/* Which hidden queue pair carries a DCI's next request. Only the current one has work in hand. */
#include "dc.h"
#include "dc_socket.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static bool leads_to(const struct link *link, const struct dc_address *target)
{
    return link->target.dct_number == target->dct_number && link->target.key == target->key &&
           memcmp(link->target.gid.raw, target->gid.raw, sizeof(target->gid.raw)) == 0;
}

bool dci_has_failed(struct dc_qp *dc)
{
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init_attr;

    if (dc->ex.qp_base.state == IBV_QPS_ERR || dc->record->sends->failed) {
        return true;
    }
    /* The error's completion may not have been polled yet. */
    return dc->dci.current != NULL && dc->record->sends->used > 0 &&
           real.query_qp(dc->dci.current->qp, &attr, IBV_QP_STATE, &init_attr) == 0 &&
           attr.qp_state == IBV_QPS_ERR;
}

void dci_fail(struct dc_qp *dc)
{
    if (dc->dci.current == NULL) {
        dc->dci.current = link_add(dc);
        link_create_qp(dc, dc->dci.current);
    }
    link_fail(dc->dci.current);
}

/* Returns the number of the target's queue pair, or NOBODY if it is gone or turns us away. */
static uint32_t greet(const struct dc_qp *dc, struct link *link, const struct ibv_ah_attr *path)
{
    struct greeting greeting = {.target = link->target,
                                .qp_num = link->qp->qp_num,
                                .path_mtu = dc->attr.path_mtu,
                                .max_rd_atomic = dc->attr.max_rd_atomic,
                                .hop_limit = path->grh.hop_limit};
    uint32_t answer;

    if (ibv_query_gid(link->qp->context, path->port_num, path->grh.sgid_index,
                      &greeting.source_gid) != 0) {
        refuse("an address handle's sgid_index %u names no GID", path->grh.sgid_index);
    }
    link->socket = dc_socket_call(link->target.dct_number);
    if (link->socket < 0 || send(link->socket, &greeting, sizeof(greeting), MSG_NOSIGNAL) < 0) {
        return NOBODY;
    }
    ssize_t received = TEMP_FAILURE_RETRY(recv(link->socket, &answer, sizeof(answer), 0));
    if (received < 0 && errno == EAGAIN) {
        refuse("DCT %u does not answer: first contact with a stopped process is not modelled",
               link->target.dct_number);
    }
    return received == sizeof(answer) ? answer : NOBODY;
}

static void remove_dead_links(struct dc_qp *dc)
{
    for (struct link *link = LIST_FIRST(&dc->links), *next; link != NULL; link = next) {
        next = LIST_NEXT(link, entry);
        if (poll(&(struct pollfd){.fd = link->socket, .events = POLLIN}, 1, 0) > 0) {
            link_remove(link);
        }
    }
}

static struct link *find_or_make_link(struct dc_qp *dc, const struct ibv_ah_attr *path,
                                      const struct dc_address *target)
{
    struct ibv_qp_attr attr = dc->attr;
    struct link *link;

    LIST_FOREACH (link, &dc->links, entry) {
        if (leads_to(link, target)) {
            return link;
        }
    }
    remove_dead_links(dc);
    link = link_add(dc);
    link->target = *target;
    link_create_qp(dc, link);
    attr.ah_attr = *path;
    attr.dest_qp_num = greet(dc, link, path);
    if (!link_connect(link, attr)) {
        /* A real DCI looks up no route, and so finds out only when its request goes unanswered. */
        dc->record->sends->has_no_route = true;
        link_fail(link);
    }
    return link;
}

struct ibv_qp *dci_route(struct dc_qp *dc, const struct ibv_ah_attr *path,
                         const struct dc_address *target)
{
    struct link *current = dc->dci.current;

    if (current != NULL && (leads_to(current, target) || dci_has_failed(dc))) {
        return current->qp;
    }
    if (dc->record->sends->used > 0) {
        refuse("a DCI aimed at another target with requests outstanding is not modelled");
    }
    dc->dci.current = find_or_make_link(dc, path, target);
    return dc->dci.current->qp;
}
