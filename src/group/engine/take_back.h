/* Shields a window's owner from peers that sum straight into it. */
#ifndef GROUP_ENGINE_TAKE_BACK_H
#define GROUP_ENGINE_TAKE_BACK_H

#include <group/core/group.h>

/*
 * For a call that is given up: nothing that a peer still writes for it reaches this process. That
 * waits for no peer, so it holds against one that has been stopped in the middle of a sum.
 */
void tw_take_back_output(const tw_request_t *request);

#endif
