/* Opening optional libraries. */
#include <ucs/sys/library.h>

#include <dlfcn.h>
#include <string.h>
#include <ucs/sys/lock.h>

static ucs_status_t fill_slots(const ucs_library_t *library, ucs_reason_t *reason)
{
    bool is_shadowed = library->is_shadowed != NULL && library->is_shadowed();
    void *handle = dlopen(library->file, RTLD_NOW | RTLD_LOCAL | (is_shadowed ? RTLD_DEEPBIND : 0));

    if (handle == NULL) {
        return ucs_fail(reason, UCS_ERR_NO_DEVICE, "%s", dlerror());
    }
    for (const ucs_symbol_t *symbol = library->symbols; symbol->name != NULL; symbol++) {
        /* As in a linked program, a preloaded library comes first. */
        void *function = library->is_shadowed == NULL ? dlsym(RTLD_DEFAULT, symbol->name) : NULL;

        function = function != NULL ? function : dlsym(handle, symbol->name);
        if (function == NULL) {
            return ucs_fail(reason, UCS_ERR_NO_DEVICE, "%s is too old: it lacks %s", library->file,
                            symbol->name);
        }
        memcpy(symbol->slot, &function, sizeof(function));
    }
    return UCS_OK;
}

ucs_status_t ucs_library_load(ucs_library_t *library, ucs_reason_t *reason)
{
    static ucs_process_lock_t lock;
    ucs_status_t status;

    ucs_process_lock(&lock);
    status = library->is_loaded ? UCS_OK : fill_slots(library, reason);
    library->is_loaded = status == UCS_OK;
    ucs_process_unlock(&lock);
    return status;
}
