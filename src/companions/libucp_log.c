/*
 * libucp's own ucs_log_dispatch. OpenUCX's libucp brings libucs with it, and libucxx relies on that
 * for this function and for ucs_status_string. Ours needs no libucs, so it exports both.
 */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucs/debug/log.h>
#include <ucs/debug/log_def.h>

/* A preloaded libucp comes before the process's libucs, whose log must still get its messages. */
void ucs_log_dispatch(const char *file, unsigned line, const char *function, ucs_log_level_t level,
                      ucs_log_component_config_t *component, const char *format, ...)
{
    int error = errno;
    void *libucs = dlopen("libucs.so.0", RTLD_LAZY | RTLD_NOLOAD);
    __typeof__(ucs_log_dispatch) *theirs = NULL;
    va_list arguments;
    char *text;

    if (libucs != NULL) {
        *(void **)&theirs = dlsym(libucs, "ucs_log_dispatch");
    }
    errno = error; /* for %m */
    va_start(arguments, format);
    if (theirs == NULL) {
        if (component == NULL || level <= component->log_level || level == UCS_LOG_LEVEL_PRINT) {
            ucs_log_write(level, format, arguments);
        }
    } else if (vasprintf(&text, format, arguments) >= 0) {
        theirs(file, line, function, level, component, "%s", text);
        free(text);
    }
    va_end(arguments);
    if (libucs != NULL) {
        dlclose(libucs);
    }
}
