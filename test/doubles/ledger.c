#include "ledger.h"

#include <stdlib.h>

/* Joins a work queue to a completion queue that may hold its completions. */
struct feed {
    struct queue *queue;
    struct cq_record *cq;
    unsigned queue_pairs; /* at 0 the feed counts for nothing, and only keeps the slots alive */
    LIST_ENTRY(feed) of_queue;
    LIST_ENTRY(feed) of_cq;
};

static const char *const kind_names[] = {
    [SEND_QUEUE] = "send queue",
    [DCI_QUEUE] = "DCI send queue",
    [RECEIVE_QUEUE] = "receive queue",
    [SHARED_RECEIVE_QUEUE] = "shared receive queue",
};

struct queue *queue_create(enum queue_kind kind, uint32_t depth, uint32_t max_sge)
{
    struct queue *queue = allocate(sizeof(*queue) + depth * sizeof(struct slot));

    queue->kind = kind;
    queue->depth = depth;
    queue->max_sge = max_sge;
    TAILQ_INIT(&queue->held_slots);
    TAILQ_INIT(&queue->free_slots);
    for (uint32_t i = 0; i < depth; i++) {
        queue->slots[i].queue = queue;
        TAILQ_INSERT_TAIL(&queue->free_slots, &queue->slots[i], link);
    }
    return queue;
}

static void free_if_unreachable(struct queue *queue)
{
    if (queue->retired && LIST_EMPTY(&queue->feeds)) {
        free(queue);
    }
}

static void release_ah(struct slot *slot)
{
    if (slot->ah != NULL) {
        slot->ah->requests--;
        slot->ah = NULL;
    }
}

void queue_retire(struct queue *queue)
{
    struct slot *slot;

    lock_books();
    TAILQ_FOREACH (slot, &queue->held_slots, link) {
        release_ah(slot);
    }
    queue->retired = true;
    free_if_unreachable(queue);
    unlock_books();
}

static void expect_completions(struct cq_record *cq, uint32_t count)
{
    cq->possible_completions += count;
    if (cq->possible_completions > cq->depth) {
        refuse("possible completion queue overrun: %u requests outstanding, cqe %u",
               cq->possible_completions, cq->depth);
    }
}

static struct feed *find_or_add_feed(struct queue *queue, struct cq_record *cq)
{
    struct feed *feed;

    LIST_FOREACH (feed, &queue->feeds, of_queue) {
        if (feed->cq == cq) {
            return feed;
        }
    }
    feed = allocate(sizeof(*feed));
    feed->queue = queue;
    feed->cq = cq;
    LIST_INSERT_HEAD(&queue->feeds, feed, of_queue);
    LIST_INSERT_HEAD(&cq->feeds, feed, of_cq);
    return feed;
}

static void remove_feed(struct feed *feed)
{
    LIST_REMOVE(feed, of_queue);
    LIST_REMOVE(feed, of_cq);
    free(feed);
}

void queue_attach(struct queue *queue, struct cq_record *cq)
{
    lock_books();
    if (find_or_add_feed(queue, cq)->queue_pairs++ == 0) {
        expect_completions(cq, queue->used);
    }
    unlock_books();
}

void queue_detach(struct queue *queue, struct cq_record *cq)
{
    lock_books();
    struct feed *feed = find_or_add_feed(queue, cq);
    if (--feed->queue_pairs == 0) {
        cq->possible_completions -= queue->used;
        if (queue->used == 0) {
            remove_feed(feed);
        }
    }
    unlock_books();
}

bool queue_is_attached(const struct queue *queue)
{
    struct feed *feed;
    bool attached = false;

    lock_books();
    LIST_FOREACH (feed, &queue->feeds, of_queue) {
        attached |= feed->queue_pairs > 0;
    }
    unlock_books();
    return attached;
}

bool cq_is_attached(const struct cq_record *cq)
{
    struct feed *feed;
    bool attached = false;

    lock_books();
    LIST_FOREACH (feed, &cq->feeds, of_cq) {
        attached |= feed->queue_pairs > 0;
    }
    unlock_books();
    return attached;
}

void cq_forget_queues(struct cq_record *cq)
{
    lock_books();
    for (struct feed *feed = LIST_FIRST(&cq->feeds), *next; feed != NULL; feed = next) {
        struct queue *queue = feed->queue;

        next = LIST_NEXT(feed, of_cq);
        remove_feed(feed);
        free_if_unreachable(queue);
    }
    unlock_books();
}

uint64_t slot_claim(struct queue *queue, uint64_t wr_id, struct ah_record *ah)
{
    struct feed *feed;

    lock_books();
    struct slot *slot = TAILQ_FIRST(&queue->free_slots);
    if (slot == NULL) {
        refuse("%s overrun: all %u requests that were asked for are outstanding",
               kind_names[queue->kind], queue->depth);
    }
    LIST_FOREACH (feed, &queue->feeds, of_queue) {
        expect_completions(feed->cq, feed->queue_pairs > 0);
    }
    TAILQ_REMOVE(&queue->free_slots, slot, link);
    TAILQ_INSERT_TAIL(&queue->held_slots, slot, link);
    queue->used++;
    slot->held = true;
    slot->wr_id = wr_id;
    slot->ah = ah;
    if (ah != NULL) {
        ah->requests++;
    }
    unlock_books();
    return (uintptr_t)slot;
}

static void release_slot(struct slot *slot)
{
    struct queue *queue = slot->queue;
    struct feed *feed;

    LIST_FOREACH (feed, &queue->feeds, of_queue) {
        feed->cq->possible_completions -= feed->queue_pairs > 0;
    }
    release_ah(slot);
    slot->held = false;
    queue->used--;
    TAILQ_REMOVE(&queue->held_slots, slot, link);
    TAILQ_INSERT_TAIL(&queue->free_slots, slot, link);
}

void slot_cancel(uint64_t device_wr_id)
{
    lock_books();
    release_slot((struct slot *)(uintptr_t)device_wr_id);
    unlock_books();
}

bool slot_complete(struct cq_record *cq, struct ibv_wc *wc)
{
    struct slot *slot = (struct slot *)(uintptr_t)wc->wr_id;
    struct queue *queue = slot->queue;

    lock_books();
    if (!slot->held) {
        refuse("a completion (%s) came twice or out of order on a %s",
               ibv_wc_status_str(wc->status), kind_names[queue->kind]);
    }
    wc->wr_id = slot->wr_id;
    if (queue->has_no_route) {
        queue->has_no_route = false;
        wc->status = IBV_WC_RETRY_EXC_ERR;
    }
    if (wc->status != IBV_WC_SUCCESS) {
        queue->failed = true;
    }
    if (queue->kind == DCI_QUEUE) {
        wc->qp_num = queue->qp_num;
    } else if (queue->kind == SHARED_RECEIVE_QUEUE) {
        uintptr_t dct_number = (uintptr_t)table_get(&cq->dct_numbers, wc->qp_num);
        wc->qp_num = dct_number != 0 ? dct_number : wc->qp_num;
    }
    if (queue->kind == SEND_QUEUE || queue->kind == DCI_QUEUE) {
        while (TAILQ_FIRST(&queue->held_slots) != slot) {
            release_slot(TAILQ_FIRST(&queue->held_slots));
        }
    }
    release_slot(slot);
    /* mlx5 removes the completions of a queue pair that is reset or destroyed. */
    bool shown = !(queue->kind == DCI_QUEUE && queue->retired);
    unlock_books();
    return shown;
}
