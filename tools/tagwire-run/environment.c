/*
 * The variables that put a program on Tagwire. Preloading libucp beats the loader's path, an RPATH
 * and a wheel's renamed copy alike, and leaves OpenUCX's libucs to clients that use its internals.
 */
#include "run.h"

#include <err.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define INSTALLED_LIBRARY LIBRARY_FOLDER "/libucp.so.0"
#define PACKAGED_LIBRARY "libucp-tagwire.so.0" /* beside this program, in the Python package */
#define PRELOAD_SEPARATORS " :"

static const char *const mpi_settings[][2] = {
    {"OMPI_MCA_pml", "ucx"},
    {"OMPI_MCA_osc", "sm,ucx"}, /* only sm has MPI_Win_allocate_shared */
    {"OMPI_MCA_spml", "ucx"},
    {"OMPI_MCA_opal_common_ucx_tls", "any"},
    {"OMPI_MCA_opal_common_ucx_devices", "any"},
    {"MPIR_CVAR_CH4_NETMOD", "ucx"},
    {"MPIR_CVAR_NOLOCAL", "1"},
};

void set_variable(const char *name, const char *value)
{
    if (setenv(name, value, true) != 0) {
        err(OWN_FAILURE, "cannot set %s", name);
    }
}

/* Empty if it is not set. */
static const char *value_of(const char *name)
{
    const char *value = getenv(name);

    return value != NULL ? value : "";
}

static void set_default(const char *name, const char *value)
{
    if (*value_of(name) == '\0') {
        set_variable(name, value);
    }
}

/* Adds an item to a list of them, at an offset that is either an item's start or the list's end. */
static void insert(const char *name, size_t offset, const char *item)
{
    const char *old = value_of(name);
    bool is_last = old[offset] == '\0';
    char *list;

    if (asprintf(&list, "%.*s%s%s%s%s", (int)offset, old, is_last && offset > 0 ? ":" : "", item,
                 is_last ? "" : ":", old + offset) < 0) {
        err(OWN_FAILURE, "cannot set %s", name);
    }
    set_variable(name, list);
    free(list);
}

/* Ours goes ahead of another libucp, but otherwise last: a sanitizer's run-time must come first. */
static size_t place_among_preloads(const char *list)
{
    size_t offset = 0;

    while (list[offset] != '\0') {
        size_t length = strcspn(list + offset, PRELOAD_SEPARATORS);
        char path[PATH_MAX];

        snprintf(path, sizeof(path), "%.*s", (int)length, list + offset);
        if (fnmatch("libucp[.-]*", basename(path), 0) == 0) {
            break;
        }
        offset += length + (list[offset + length] != '\0');
    }
    return offset;
}

static void preload(const char *library)
{
    if (strpbrk(library, PRELOAD_SEPARATORS) != NULL) {
        errx(OWN_FAILURE, "cannot preload '%s': the loader would split that path", library);
    }
    insert("LD_PRELOAD", place_among_preloads(value_of("LD_PRELOAD")), library);
}

/* Returns false if this program is not the Python package's. */
static bool preload_packaged(void)
{
    char path[PATH_MAX + sizeof(PACKAGED_LIBRARY)];
    char *slash;

    if (realpath("/proc/self/exe", path) == NULL) {
        return false;
    }
    slash = strrchr(path, '/');
    memcpy(slash + 1, PACKAGED_LIBRARY, sizeof(PACKAGED_LIBRARY));
    if (access(path, R_OK) != 0) {
        return false;
    }
    /* Only the search path can hold a space. No RPATH leads to another library of this name. */
    if (strchr(path, ' ') != NULL && strpbrk(path, ":;") == NULL) {
        *slash = '\0';
        insert("LD_LIBRARY_PATH", strlen(value_of("LD_LIBRARY_PATH")), path);
        preload(PACKAGED_LIBRARY);
    } else {
        preload(path);
    }
    return true;
}

void prepare_environment(void)
{
    if (!preload_packaged()) {
        if (access(INSTALLED_LIBRARY, R_OK) != 0) {
            err(OWN_FAILURE, "cannot read " INSTALLED_LIBRARY);
        }
        preload(INSTALLED_LIBRARY);
    }
    /* AddressSanitizer stops at any preloaded library, though ours replaces none of its functions.
     */
    insert("ASAN_OPTIONS", 0, "verify_asan_link_order=0");
    for (size_t i = 0; i < sizeof(mpi_settings) / sizeof(*mpi_settings); i++) {
        set_default(mpi_settings[i][0], mpi_settings[i][1]);
    }
    /* If the user has chosen another messaging layer, that needs Open MPI's own transports. */
    if (strcmp(value_of("OMPI_MCA_pml"), "ucx") == 0) {
        set_default("OMPI_MCA_btl", "self");
    }
}
