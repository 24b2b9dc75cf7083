/*
 * DC played on hidden RC queue pairs.
 *
 * A DCT is a thread that listens on a local socket named by its number. At first contact a DCI
 * calls there, and each side makes an RC queue pair on its caller's own CQ, PD and SRQ. That link
 * lasts until either side hangs up. A DCI that gets no answer aims at a queue pair that does not
 * exist, so the device itself makes every completion and event.
 */
#ifndef VERBS_DOUBLE_DC_H
#define VERBS_DOUBLE_DC_H

#include "objects.h"

#include <infiniband/mlx5dv.h>

/* Soft-RoCE's own numbers stay below 2^20. */
enum {
    FIRST_DCI_NUMBER = 0x200000,
    FIRST_DCT_NUMBER = 0x400000,
    NOBODY = 0xfffffe,
};

/* Soft-RoCE's limits, which the hidden queue pairs inherit. */
enum { DCI_MAX_INLINE = 512, DCI_MAX_SGE = 32 };

struct dc_address {
    union ibv_gid gid;
    uint64_t key;
    uint32_t dct_number;
};

/* A DCI's first message. The answer is the number of the target's hidden queue pair. */
struct greeting {
    struct dc_address target;
    union ibv_gid source_gid;
    uint32_t qp_num;
    enum ibv_mtu path_mtu;
    uint8_t max_rd_atomic;
    uint8_t hop_limit;
};

struct link {
    struct ibv_qp *qp; /* null at a DCT until the greeting */
    int socket;        /* -1 at a DCI that got no answer */
    struct dc_address target;
    LIST_ENTRY(link) entry;
};

struct dc_qp {
    struct ibv_qp_ex ex; /* first, so that the caller's pointers convert to this */
    struct mlx5dv_qp_ex dv;
    struct qp_record *record;
    enum mlx5dv_dc_type type;
    struct ibv_qp_attr attr; /* gathered from the transitions */
    LIST_HEAD(, link) links; /* a DCT's belong to its thread */
    struct {
        uint64_t operations;
        int signal_all;
        struct link *current;
        bool in_batch;
        STAILQ_HEAD(, request) batch;
        struct request *newest;
    } dci;
    struct {
        uint64_t key;
        int listener;
        int epoll;
        pthread_t thread;
    } dct;
};

void dc_modify(struct dc_qp *dc, const struct ibv_qp_attr *attr, int mask);
void dc_destroy(struct dc_qp *dc);

/* Gives the DCT its number. */
void dct_start(struct dc_qp *dc);
void dct_stop(struct dc_qp *dc);

void dci_install_builders(struct dc_qp *dc);
bool dci_has_failed(struct dc_qp *dc);
void dci_fail(struct dc_qp *dc);

/* The hidden queue pair for a request to `target`: a failed one if the DCI has failed. */
struct ibv_qp *dci_route(struct dc_qp *dc, const struct ibv_ah_attr *path,
                         const struct dc_address *target);

/* A new link has neither queue pair nor socket. */
struct link *link_add(struct dc_qp *dc);

/* Leaves the queue pair in INIT, since RESET does not lead to ERR. */
void link_create_qp(const struct dc_qp *dc, struct link *link);

/* Takes the queue pair to RTS, with the attributes that RC needs for that. False, and
 * still in INIT, if the kernel finds no route to the other end. */
bool link_connect(struct link *link, struct ibv_qp_attr attr);
void link_fail(struct link *link);
void link_remove(struct link *link);
void link_remove_all(struct dc_qp *dc);

#endif
