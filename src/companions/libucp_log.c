/*
 * libucp's ucs_log_dispatch. OpenUCX's libucp brings libucs with it, and libucxx counts on that for
 * this function and for ucs_status_string. Ours must not load a libucs, which would then stand in
 * for OpenUCX's, so it exports both. Being preloaded, it also gets the calls that were meant for
 * the process's libucs, and hands those on.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucs/debug/log.h>
#include <ucs/debug/log_def.h>

typedef __typeof__(ucs_log_dispatch) *dispatch_t;

/* A wheel's copy has a name like libucs-1a2b3c4d.so.0. */
static int note_libucs(struct dl_phdr_info *library, size_t size, void *path)
{
    (void)size;
    return fnmatch("libucs[.-]*", basename(library->dlpi_name), 0) == 0 &&
           snprintf(path, PATH_MAX, "%s", library->dlpi_name) > 0;
}

/* NULL if no libucs is loaded. One that is found is kept loaded. */
static dispatch_t dispatch_of_libucs(void)
{
    static _Atomic(dispatch_t) known;
    dispatch_t found = known;
    char path[PATH_MAX];

    if (found == NULL && dl_iterate_phdr(note_libucs, path) != 0) {
        void *libucs = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);

        *(void **)&found = libucs != NULL ? dlsym(libucs, "ucs_log_dispatch") : NULL;
        known = found;
    }
    return found;
}

static void write_own(ucs_log_level_t level, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    ucs_log_write(level, format, arguments);
    va_end(arguments);
}

void ucs_log_dispatch(const char *file, unsigned line, const char *function, ucs_log_level_t level,
                      ucs_log_component_config_t *component, const char *format, ...)
{
    int error = errno;
    dispatch_t theirs;
    va_list arguments;
    char *text;

    /* The text comes first, since an argument may be dlerror's, which dlopen frees. */
    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0) {
        text = NULL;
    }
    va_end(arguments);
    theirs = dispatch_of_libucs();
    if (theirs != NULL) {
        theirs(file, line, function, level, component, "%s", text != NULL ? text : format);
    } else if (component == NULL || level <= component->log_level || level == UCS_LOG_LEVEL_PRINT) {
        write_own(level, "%s", text != NULL ? text : format);
    }
    free(text);
    errno = error;
}
