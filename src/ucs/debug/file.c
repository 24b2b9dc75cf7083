/* Writing files without fatal signals, and replacing them atomically. */
#include <ucs/debug/file.h>

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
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

/* Takes back the signal that a failed write has raised, unless the program had one waiting. */
static void discard_signal(int number, const sigset_t *were_pending)
{
    int saved_errno = errno;
    sigset_t raised;

    sigemptyset(&raised);
    sigaddset(&raised, number);
    if (!sigismember(were_pending, number)) {
        TEMP_FAILURE_RETRY(sigtimedwait(&raised, NULL, &(struct timespec){0}));
    }
    errno = saved_errno;
}

bool ucs_file_write(int fd, const char *bytes, size_t length)
{
    sigset_t fatal;
    sigset_t were_blocked;
    sigset_t were_pending;
    ssize_t written = 0;

    sigemptyset(&fatal);
    sigaddset(&fatal, SIGPIPE);
    sigaddset(&fatal, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &fatal, &were_blocked);
    sigpending(&were_pending);
    while (length > 0 && (written = TEMP_FAILURE_RETRY(write(fd, bytes, length))) > 0) {
        bytes += written;
        length -= (size_t)written;
    }
    if (written < 0 && (errno == EPIPE || errno == EFBIG)) {
        discard_signal(errno == EPIPE ? SIGPIPE : SIGXFSZ, &were_pending);
    }
    pthread_sigmask(SIG_SETMASK, &were_blocked, NULL);
    return length == 0;
}

static ssize_t write_to_cookie(void *fd, const char *bytes, size_t length)
{
    return ucs_file_write((int)(intptr_t)fd, bytes, length) ? (ssize_t)length : 0;
}

static int close_cookie(void *fd)
{
    return close((int)(intptr_t)fd);
}

FILE *ucs_file_stream(int fd)
{
    return fopencookie((void *)(intptr_t)fd, "w",
                       (cookie_io_functions_t){.write = write_to_cookie, .close = close_cookie});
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
    file->stream = ucs_file_stream(fd);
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
