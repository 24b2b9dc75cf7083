/* Sums and checks of GPU memory, which pass through the host in bounded pieces. */
#ifndef GROUP_ENGINE_STAGING_H
#define GROUP_ENGINE_STAGING_H

#include <group/core/group.h>

UCS_INLINE bool tw_place_is_on_gpu(const tw_request_t *request, const tw_place_t *place)
{
    return place->space <= TW_OUTPUT && request->is_on_gpu[place->space];
}

/* `addresses` are those of the places. */
ucs_status_t tw_staged_sum(const tw_request_t *request, const tw_action_t *action,
                           const tw_place_t *places, void *const *addresses);

/* As tw_find_nan, for memory of any kind. */
ucs_status_t tw_staged_find_nan(tw_world_t *world, const void *elements, size_t count,
                                tw_type_t type, size_t *index);

#endif
