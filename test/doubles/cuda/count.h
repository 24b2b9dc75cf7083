/* What the CUDA double offers to tests beyond the driver's calls. */
#ifndef CUDA_DOUBLE_COUNT_H
#define CUDA_DOUBLE_COUNT_H

#ifdef __cplusplus
extern "C" {
#endif

/*
 * How often this process has made the call of that name (without _v2), refused or not. Also:
 *
 *   contexts               active now
 *   high_priority_streams  ever made
 *   open_ipc_mappings      of cuIpcOpenMemHandle, now
 *   live_objects           streams, events, pools, memory handles, reservations and memory, now
 */
unsigned long cuda_double_count(const char *name);

#ifdef __cplusplus
}
#endif

#endif
