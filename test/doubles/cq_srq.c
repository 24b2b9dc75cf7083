/*
 * Completion queues and shared receive queues. Each reports just the size that was asked for.
 * A record goes before its object does, since another thread may get the address next.
 */
#include "objects.h"

#include <errno.h>
#include <stdlib.h>

static struct table completion_queues;
static struct table shared_queues;
static struct table newest_completion_queues; /* these two: by context */
static struct table newest_shared_queues;

struct ibv_cq *newest_cq(const struct ibv_context *context)
{
    return table_get(&newest_completion_queues, (uintptr_t)context);
}

struct ibv_srq *newest_srq(const struct ibv_context *context)
{
    return table_get(&newest_shared_queues, (uintptr_t)context);
}

struct cq_record *cq_record_of(const struct ibv_cq *cq)
{
    return record_of(&completion_queues, cq, "completion queue");
}

struct queue *srq_record_of(const struct ibv_srq *srq)
{
    return record_of(&shared_queues, srq, "shared receive queue");
}

INTERPOSED struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                                        struct ibv_comp_channel *channel, int comp_vector)
{
    struct ibv_cq *cq =
        must_fail(__func__) ? NULL : real.create_cq(context, cqe, cq_context, channel, comp_vector);

    if (cq != NULL) {
        struct cq_record *record = allocate(sizeof(*record));

        record->depth = cqe;
        cq->cqe = cqe;
        table_put(&completion_queues, (uintptr_t)cq, record);
    }
    if (cq != NULL && channel != NULL) {
        table_put(&newest_completion_queues, (uintptr_t)context, cq);
    }
    return cq;
}

INTERPOSED int ibv_destroy_cq(struct ibv_cq *cq)
{
    struct cq_record *record = cq_record_of(cq);

    /* The device does not know of a DCI or DCT that has no hidden queue pair yet. */
    if (cq_is_attached(record)) {
        return EBUSY;
    }
    table_remove(&completion_queues, (uintptr_t)cq);
    cq_forget_queues(record);
    table_clear(&record->dct_numbers);
    free(record);
    return real.destroy_cq(cq);
}

/* An empty poll takes no lock. */
int strict_poll_cq(struct ibv_cq *cq, int num_entries, struct ibv_wc *wc)
{
    int shown = 0;
    int end;

    if (must_fail("ibv_poll_cq")) {
        return -1;
    }
    do {
        int polled = real.ops.poll_cq(cq, num_entries - shown, wc + shown);
        if (polled <= 0) {
            return shown > 0 ? shown : polled;
        }
        struct cq_record *record = cq_record_of(cq);
        end = shown + polled;
        for (int i = shown; i < end; i++) {
            if (slot_complete(record, &wc[i])) {
                wc[shown++] = wc[i];
            }
        }
    } while (shown < end);
    return shown;
}

INTERPOSED struct ibv_srq *ibv_create_srq(struct ibv_pd *pd,
                                          struct ibv_srq_init_attr *srq_init_attr)
{
    struct ibv_srq_init_attr granted = *srq_init_attr;
    struct ibv_srq *srq = must_fail(__func__) ? NULL : real.create_srq(pd, &granted);

    if (srq != NULL) {
        const struct ibv_srq_attr *asked = &srq_init_attr->attr;

        table_put(&shared_queues, (uintptr_t)srq,
                  queue_create(SHARED_RECEIVE_QUEUE, asked->max_wr, asked->max_sge));
        table_put(&newest_shared_queues, (uintptr_t)pd->context, srq);
    }
    return srq;
}

INTERPOSED int ibv_destroy_srq(struct ibv_srq *srq)
{
    struct queue *queue = srq_record_of(srq);

    if (queue_is_attached(queue)) {
        return EBUSY;
    }
    table_remove(&shared_queues, (uintptr_t)srq);
    queue_retire(queue);
    return real.destroy_srq(srq);
}
