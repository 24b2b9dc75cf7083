/* One end of a hidden RC connection. */
#include "dc.h"
#include "dc_socket.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct link *link_add(struct dc_qp *dc)
{
    struct link *link = allocate(sizeof(*link));

    link->socket = -1;
    LIST_INSERT_HEAD(&dc->links, link, entry);
    return link;
}

static void move(struct link *link, struct ibv_qp_attr attr, enum ibv_qp_state state, int mask)
{
    attr.qp_state = state;
    int error = real.modify_qp(link->qp, &attr, IBV_QP_STATE | mask);
    if (error != 0) {
        refuse("cannot move a hidden queue pair to state %u: %s", state, strerror(error));
    }
}

void link_create_qp(const struct dc_qp *dc, struct link *link)
{
    const struct ibv_qp *shown = &dc->ex.qp_base;
    struct ibv_qp_init_attr attr = {
        .send_cq = shown->send_cq,
        .recv_cq = shown->recv_cq,
        .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
    };

    if (dc->type == MLX5DV_DCTYPE_DCT) {
        attr.srq = shown->srq;
    } else {
        attr.cap.max_send_wr = dc->record->cap.max_send_wr;
        attr.cap.max_send_sge = dc->record->cap.max_send_sge;
        attr.cap.max_inline_data = dc->record->cap.max_inline_data;
        attr.sq_sig_all = dc->dci.signal_all;
    }
    link->qp = real.create_qp(shown->pd, &attr);
    if (link->qp == NULL) {
        refuse("cannot create a hidden queue pair: %s", strerror(errno));
    }
    move(link, dc->attr, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

bool link_connect(struct link *link, struct ibv_qp_attr attr)
{
    attr.qp_state = IBV_QPS_RTR;
    int error =
        real.modify_qp(link->qp, &attr,
                       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                           IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    if (error == ETIMEDOUT || error == ENETUNREACH || error == EHOSTUNREACH) {
        return false;
    }
    if (error != 0) {
        refuse("cannot connect a hidden queue pair: %s", strerror(error));
    }
    move(link, attr, IBV_QPS_RTS,
         IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
             IBV_QP_MAX_QP_RD_ATOMIC);
    return true;
}

void link_fail(struct link *link)
{
    move(link, (struct ibv_qp_attr){0}, IBV_QPS_ERR, 0);
}

void link_remove(struct link *link)
{
    if (link->qp != NULL) {
        /* Flushes the SRQ's buffer that a half-received message has taken. */
        if (link->qp->srq != NULL) {
            link_fail(link);
        }
        int error = real.destroy_qp(link->qp);
        if (error != 0) {
            refuse("cannot destroy a hidden queue pair: %s", strerror(error));
        }
    }
    if (link->socket >= 0) {
        dc_socket_close(link->socket);
    }
    LIST_REMOVE(link, entry);
    free(link);
}

void link_remove_all(struct dc_qp *dc)
{
    for (struct link *link = LIST_FIRST(&dc->links), *next; link != NULL; link = next) {
        next = LIST_NEXT(link, entry);
        link_remove(link);
    }
}
