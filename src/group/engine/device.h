/*
 * Collectives on the GPU. They run the same schedules as on the CPU, and so add in the same order,
 * but their slots and scratch are in GPU memory, and their copies and sums are queued there. A
 * host's ranks map each other's slots over cuda_ipc; none touches another's own buffers.
 */
#ifndef GROUP_ENGINE_DEVICE_H
#define GROUP_ENGINE_DEVICE_H

#include <group/core/group.h>

/* Whether this rank could run the call on its GPU. */
bool tw_device_suits(const tw_request_t *request);

/*
 * The steps by which a host's ranks set up, with a meeting after each of the first two. If any rank
 * fails, they all go through the host from then on.
 */
void tw_device_offer(const tw_request_t *request);
void tw_device_map(tw_group_t *group);
bool tw_device_confirm(tw_group_t *group);

/* Points the run's bases at the memory of the next piece. */
void tw_device_begin_piece(tw_group_t *group);

/* Queues a copy or sum. UCS_ERR_UNSUPPORTED if it has to go through the host. */
ucs_status_t tw_device_queue(const tw_request_t *request, const tw_action_t *action,
                             const tw_place_t *places, void *const *addresses);

/* UCS_INPROGRESS until what was queued has ended. */
ucs_status_t tw_device_drain(tw_group_t *group);

/* Returns memory for ucpx_queue_free_memory, or NULL. No collective may be running. */
void *tw_device_close(tw_group_t *group);

#endif
