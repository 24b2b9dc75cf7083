/*
 * Before a long call that could use windows or GPUs, a host's ranks meet and tell each other where
 * their buffers are.
 */
#ifndef GROUP_ENGINE_SURVEY_H
#define GROUP_ENGINE_SURVEY_H

#include <group/core/group.h>

/* The same on every rank of the host. */
bool tw_survey_is_due(const tw_request_t *request);
void tw_survey_answer(const tw_request_t *request);
/* After the meeting. It sets the call's is_mapped and is_on_device. */
void tw_survey_read(tw_request_t *request);

#endif
