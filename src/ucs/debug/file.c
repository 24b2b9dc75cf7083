#include <ucs/debug/file.h>

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

bool ucs_file_expand_name(const char *pattern, char path[PATH_MAX])
{
    size_t used = 0;

    path[0] = '\0';
    for (const char *at = pattern; *at != '\0' && used < PATH_MAX; at++) {
        if (strncmp(at, "%h", 2) == 0) {
            used += (size_t)snprintf(path + used, PATH_MAX - used, "%s", ucs_host_name());
            at++;
        } else if (strncmp(at, "%p", 2) == 0) {
            used += (size_t)snprintf(path + used, PATH_MAX - used, "%d", getpid());
            at++;
        } else {
            used += (size_t)snprintf(path + used, PATH_MAX - used, "%c", *at);
        }
    }
    errno = ENAMETOOLONG;
    return used < PATH_MAX;
}

ucs_status_t ucs_file_fail(ucs_reason_t *reason, const char *path)
{
    return errno == ENOSPC ? ucs_fail(reason, UCS_ERR_IO_ERROR, "%s: the disk is full", path)
                           : ucs_fail_errno(reason, path);
}

ucs_status_t ucs_file_draft(ucs_file_t *file, const char *pattern, mode_t mode,
                            ucs_reason_t *reason)
{
    struct stat existing;
    ucs_status_t status;
    int fd;

    if (!ucs_file_expand_name(pattern, file->path)) {
        return ucs_fail_errno(reason, "naming it");
    }
    /* The rename would replace /dev/null itself. */
    if (lstat(file->path, &existing) == 0 && !S_ISREG(existing.st_mode)) {
        return ucs_fail(reason, UCS_ERR_INVALID_PARAM, "%s: it is not a regular file", file->path);
    }
    snprintf(file->draft, sizeof(file->draft), "%s.XXXXXX", file->path);
    fd = mkostemp(file->draft, O_CLOEXEC);
    if (fd < 0) {
        return ucs_file_fail(reason, file->path);
    }
    fchmod(fd, mode);
    file->stream = fdopen(fd, "w");
    if (file->stream != NULL) {
        return UCS_OK;
    }
    status = ucs_file_fail(reason, file->path);
    close(fd);
    unlink(file->draft);
    return status;
}

ucs_status_t ucs_file_publish(ucs_file_t *file, ucs_reason_t *reason)
{
    bool is_whole = !ferror(file->stream);
    ucs_status_t status;

    if (fclose(file->stream) == 0 && is_whole && rename(file->draft, file->path) == 0) {
        return UCS_OK;
    }
    status = ucs_file_fail(reason, file->path);
    unlink(file->draft);
    return status;
}
