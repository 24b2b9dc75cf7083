/*
 * Counts the requests that hold a place in each work queue, and the completions that they may
 * bring to each completion queue.
 *
 * The device is given a slot's address as the request's wr_id. So a completion names its queue
 * even after an error, when its opcode is undefined. A queue outlives its owner for as long as a
 * completion queue may hold such an address. Each call takes the lock.
 */
#ifndef VERBS_DOUBLE_LEDGER_H
#define VERBS_DOUBLE_LEDGER_H

#include "real.h"
#include "support.h"

#include <stdatomic.h>
#include <sys/queue.h>

enum queue_kind { SEND_QUEUE, DCI_QUEUE, RECEIVE_QUEUE, SHARED_RECEIVE_QUEUE };

struct ah_record {
    struct ibv_ah_attr attr;
    atomic_uint requests;
};

struct slot {
    struct queue *queue;
    uint64_t wr_id;
    struct ah_record *ah;
    bool held;
    TAILQ_ENTRY(slot) link;
};

struct queue {
    enum queue_kind kind;
    uint32_t depth;
    uint32_t max_sge;
    uint32_t qp_num;    /* what a DCI's completions report */
    atomic_uint used;   /* the length of held_slots */
    atomic_bool failed; /* an error completion has been polled */
    bool has_no_route;  /* the next completion is a flush that stands for a time-out */
    bool retired;
    LIST_HEAD(, feed) feeds;
    TAILQ_HEAD(, slot) held_slots; /* oldest first */
    TAILQ_HEAD(, slot) free_slots;
    struct slot slots[];
};

struct cq_record {
    uint32_t depth;
    uint32_t possible_completions;
    LIST_HEAD(, feed) feeds;
    struct table dct_numbers; /* by the number of a hidden queue pair */
};

struct queue *queue_create(enum queue_kind kind, uint32_t depth, uint32_t max_sge);

/* The owner is destroyed or reset. */
void queue_retire(struct queue *queue);

/* One queue pair starts or stops bringing the queue's completions to `cq`. */
void queue_attach(struct queue *queue, struct cq_record *cq);
void queue_detach(struct queue *queue, struct cq_record *cq);

bool queue_is_attached(const struct queue *queue);
bool cq_is_attached(const struct cq_record *cq);
void cq_forget_queues(struct cq_record *cq);

/* Books a request, refusing any overrun, and returns the wr_id for the device. `ah` may be null. */
uint64_t slot_claim(struct queue *queue, uint64_t wr_id, struct ah_record *ah);

/* Undoes the claim of a request that the device did not take. */
void slot_cancel(uint64_t device_wr_id);

/* Books a polled completion and rewrites it for the caller. False if it is not to be shown. */
bool slot_complete(struct cq_record *cq, struct ibv_wc *wc);

#endif
