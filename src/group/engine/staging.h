/* Sums and checks of GPU memory, which pass through the host in bounded pieces. */
#ifndef GROUP_ENGINE_STAGING_H
#define GROUP_ENGINE_STAGING_H

#include <group/core/group.h>

UCS_INLINE bool tw_place_is_on_gpu(const tw_request_t *request, const tw_place_t *place)
{
    return place->space <= TW_OUTPUT ? request->is_on_gpu[place->space]
                                     : request->call.is_on_device && place->space != TW_LINE;
}

/* `addresses` are those of the places. */
ucs_status_t tw_staged_sum(const tw_request_t *request, const tw_action_t *action,
                           const tw_place_t *places, void *const *addresses);

/* Breaks the group if the input, in memory of any kind, has a NaN. */
void tw_check_for_nan(const tw_request_t *request);

#endif
