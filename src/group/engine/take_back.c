#include <group/engine/take_back.h>

#include <group/algorithms/call.h>
#include <ucs/debug/log.h>
#include <ucs/sys/shm.h>

void tw_take_back_output(const tw_request_t *request)
{
    const tw_group_t *group = request->group;
    const tw_run_t *run = &group->run;
    bool is_mapped = run->state == TW_RUN_ACTING && run->plan->algorithm == &tw_mapped;
    size_t bytes = request->bytes[TW_OUTPUT];
    tw_window_t *window = tw_window_holding(group, request->buffers[TW_OUTPUT], bytes);
    size_t piece = tw_mapped_sum_piece(&group->layout);
    size_t at = is_mapped ? run->piece * piece : 0;
    ucs_reason_t reason;

    if (is_mapped) {
        group->segment.hall->is_spoiled = true;
        atomic_thread_fence(memory_order_release);
    }
    if (request->call.kind != TW_CALL_ALL_REDUCE || window == NULL || window->fd < 0 ||
        !(is_mapped || run->state == TW_RUN_SURVEYING)) {
        return;
    }
    ucs_rcache_withdraw(&window->declared); /* a device would go on using the shared pages */
    if (ucs_shm_make_private(window->fd, window->parts,
                             (char *)request->buffers[TW_OUTPUT] - window->parts + at,
                             tw_least(2 * piece, bytes - at), &reason) != UCS_OK) {
        ucs_error("other ranks may still write to the output of a failed all_reduce: %s",
                  reason.text);
    }
}
