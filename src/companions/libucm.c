/*
 * libucm.so.0. Open MPI uses these to tell the library when memory is unmapped. Nothing here
 * caches memory registrations, so there is nothing to invalidate, and no event can be missed.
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
