/*
 * libucm.so.0. Open MPI uses these to tell the library when memory is unmapped. The registration
 * cache hears that from the kernel, so no event is needed, and none can be missed.
 */
#include <stddef.h>
#include <ucs/type/status.h>

void ucm_set_external_event(int events)
{
    (void)events;
}

ucs_status_t ucm_test_events(int events)
{
    (void)events;
    return UCS_OK;
}

ucs_status_t ucm_test_external_events(int events)
{
    (void)events;
    return UCS_OK;
}

void ucm_vm_munmap(void *address, size_t length)
{
    (void)address;
    (void)length;
}
