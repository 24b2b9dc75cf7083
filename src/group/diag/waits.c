/* What a pending request waits for. */
#include <group/diag/diag.h>

bool tw_request_has_begun(const tw_request_t *request)
{
    return request->kind != TW_REQUEST_COLLECTIVE || request == tw_group_first(request->group);
}

static bool awaits(const tw_request_t *request, int rank)
{
    const tw_group_t *group = request->group;
    const tw_layout_t *layout = &group->layout;

    for (unsigned i = 0; i < request->transfer_count; i++) {
        if (request->transfers[i].peer == rank) {
            return true;
        }
    }
    return request == tw_group_first(group) && group->run.is_meeting &&
           layout->host_of[rank] == layout->host_of[group->rank] &&
           !tw_segment_has_come(&group->segment, layout->index_of[rank]);
}

int tw_request_awaited(const tw_request_t *request, int *ranks, int room)
{
    int count = 0;

    for (int rank = 0; rank < request->group->size && count < room; rank++) {
        if (awaits(request, rank)) {
            ranks[count++] = rank;
        }
    }
    return count;
}
