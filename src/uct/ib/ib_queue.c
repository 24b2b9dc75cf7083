/* Send queues: selective signalling, and the counting that keeps them from overrunning. */
#include <uct/ib/ib_rail.h>

#include <stdlib.h>

/* An inline message is copied into its request, so it needs no buffer and no completion. */
enum { WANTED_INLINE = 128, INLINE_STEP = 32, MAX_PIECES = 2 };

/* Callbacks may post, so each slot is freed before its callback runs. */
static void complete_up_to(ib_queue_t *queue, const struct ib_slot *last, enum ibv_wc_status status)
{
    const struct ib_slot *slot;

    do {
        enum ibv_wc_status own;
        ib_posted_t posted;

        ucs_assert(ib_queue_length(queue) > 0);
        slot = &queue->slots[queue->completed++ & (queue->type->depth - 1)];
        own = slot == last ? status : IBV_WC_SUCCESS;
        posted = slot->posted;
        queue->bytes -= posted.length;
        ++*queue->room;
        if (posted.copy != NULL || own != IBV_WC_SUCCESS) {
            queue->type->on_request(queue, &posted, own);
        }
        if (posted.buffer != NULL) {
            ib_buffer_drop(posted.buffer);
        }
    } while (slot != last);
    queue->type->on_room(queue);
}

static void on_completion(ib_work_t *work, const struct ibv_wc *completion)
{
    struct ib_slot *slot = ucs_container_of(work, struct ib_slot, work);

    if (!slot->queue->is_dead) {
        complete_up_to(slot->queue, slot, completion->status);
    }
}

/*
 * No query tells the inline limit. Broadcom's driver refuses too much without setting errno, and
 * Omni-Path's grants none without refusing.
 */
static struct ibv_qp *create_qp(ib_rail_t *rail, const ib_queue_type_t *type, unsigned *max_inline)
{
    for (int wanted = WANTED_INLINE; wanted >= 0; wanted -= INLINE_STEP) {
        struct ibv_qp_init_attr attr = {
            .send_cq = rail->cq,
            .recv_cq = rail->cq,
            .cap = {type->depth, .max_send_sge = MAX_PIECES, .max_inline_data = (uint32_t)wanted}};
        struct ibv_qp *qp = type->create(rail, &attr);

        if (qp != NULL) {
            *max_inline = (unsigned)ucs_min((size_t)wanted, attr.cap.max_inline_data);
            return qp;
        }
    }
    return NULL;
}

ib_queue_t *ib_queue_create(ib_rail_t *rail, const ib_queue_type_t *type)
{
    ib_queue_t *queue = malloc(sizeof(*queue) + type->depth * sizeof(*queue->slots));
    bool is_placed = ucs_numa_prefer(rail->port->place.node);
    unsigned max_inline = 0;
    struct ibv_qp *qp = queue != NULL ? create_qp(rail, type, &max_inline) : NULL;

    ucs_numa_restore(is_placed);
    if (qp == NULL) {
        free(queue);
        return NULL;
    }
    *queue = (ib_queue_t){qp, rail, type, .room = &rail->room, .max_inline = max_inline};
    for (unsigned i = 0; i < type->depth; i++) {
        queue->slots[i] = (struct ib_slot){{on_completion}, .queue = queue};
    }
    ucs_list_init(&queue->idle_link);
    ucs_list_append(&rail->queues, &queue->link);
    return queue;
}

void ib_queue_destroy(ib_queue_t *queue)
{
    verbs.ibv_destroy_qp(queue->qp);
    ucs_list_remove(&queue->link);
    ucs_list_remove(&queue->idle_link);
    free(queue);
}

void ib_queue_abandon(ib_queue_t *queue)
{
    ib_qp_enter(queue->qp, IBV_QPS_ERR);
    queue->is_broken = true;
    queue->is_dead = true;
    queue->rail->has_dead_queue = true;
    ib_rail_wake(queue->rail);
}

/* Signalling only some requests saves completions. When room runs short, every request signals. */
static bool needs_signal(const ib_queue_t *queue)
{
    return queue->unsignalled + 1 >= queue->type->signal_period ||
           ib_queue_length(queue) + 1 >= queue->type->depth || queue->rail->room < IB_MAX_SENDS / 2;
}

void ib_queue_post(ib_queue_t *queue, struct ibv_send_wr *request, ib_posted_t posted)
{
    struct ib_slot *slot = &queue->slots[queue->posted & (queue->type->depth - 1)];
    bool is_signalled = (request->send_flags & IBV_SEND_SIGNALED) || needs_signal(queue);
    struct ibv_send_wr *refused;

    ucs_assert(ib_queue_length(queue) < queue->type->depth);
    request->wr_id = (uintptr_t)&slot->work;
    request->send_flags |= is_signalled ? IBV_SEND_SIGNALED : 0;
    if (ucs_unlikely(queue->is_dead ||
                     (queue->type->post != NULL ? queue->type->post(queue, request)
                                                : ibv_post_send(queue->qp, request, &refused)))) {
        ib_queue_abandon(queue);
    }
    slot->posted = posted;
    queue->posted++;
    queue->bytes += posted.length;
    *queue->room -= 1 + !is_signalled - (queue->unsignalled > 0);
    queue->unsignalled = is_signalled ? 0 : queue->unsignalled + 1;
}

void ib_queue_post_check(ib_queue_t *queue)
{
    struct ibv_send_wr nothing = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};

    ib_queue_post(queue, &nothing, (ib_posted_t){0});
}

void ib_queue_signal_tail(ib_queue_t *queue)
{
    if (queue->unsignalled > 0) {
        ib_queue_post_check(queue);
    }
}

void ib_queue_break(ib_queue_t *queue)
{
    if (queue->is_broken) {
        return;
    }
    queue->is_broken = true;
    if (ib_qp_enter(queue->qp, IBV_QPS_ERR)) {
        ib_queue_signal_tail(queue);
    } else {
        ib_queue_abandon(queue);
    }
}

void ib_queue_fail_if_dead(ib_queue_t *queue)
{
    while (queue->is_dead && ib_queue_length(queue) > 0) {
        *queue->room += queue->unsignalled > 0;
        queue->unsignalled = 0;
        complete_up_to(queue, &queue->slots[queue->completed & (queue->type->depth - 1)],
                       IBV_WC_FATAL_ERR);
    }
}
