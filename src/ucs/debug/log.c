/* Formatting the log's lines, and where they go. */
#include <ucs/debug/log.h>

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <ucs/debug/file.h>
#include <ucs/sys/ascii.h>
#include <ucs/sys/lock.h>
#include <ucs/sys/sys.h>
#include <unistd.h>

const char *const ucs_log_level_names[] = {"FATAL", "ERROR", "WARN", "DIAG", "INFO",
                                           "DEBUG", "TRACE", "REQ",  "DATA", "ASYNC",
                                           "FUNC",  "POLL",  NULL};

static _Atomic ucs_log_level_t threshold = UCS_LOG_LEVEL_WARN;
static _Atomic int output = STDERR_FILENO;
static _Atomic(ucs_log_handler_t) handler;
static _Thread_local bool bypasses_handler;

void ucs_log_set_level(ucs_log_level_t level)
{
    atomic_store_explicit(&threshold, level, memory_order_relaxed);
}

void ucs_log_set_handler(ucs_log_handler_t new_handler)
{
    handler = new_handler;
}

void ucs_log_bypass_handler(void)
{
    bypasses_handler = true;
}

/* One descriptor serves every log file in turn, so a thread that is logging never loses it. */
static void write_to_file(int fd)
{
    static ucs_process_lock_t lock;
    static int file = -1;

    ucs_process_lock(&lock);
    if (file < 0) {
        file = fd;
    } else {
        dup3(fd, file, O_CLOEXEC);
        close(fd);
    }
    output = file;
    ucs_process_unlock(&lock);
}

ucs_status_t ucs_log_set_file(const char *pattern)
{
    bool to_stdout = ucs_is_word(pattern, "stdout");
    char path[PATH_MAX] = "";
    int fd;

    if (to_stdout || ucs_is_word(pattern, "stderr")) {
        output = to_stdout ? STDOUT_FILENO : STDERR_FILENO;
        return UCS_OK;
    }
    fd = ucs_file_expand_name(pattern, path)
             ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY, 0666)
             : -1;
    if (fd < 0) {
        return ucs_refuse(UCS_ERR_IO_ERROR, "UCX_LOG_FILE: cannot open '%s': %s", path,
                          strerror(errno));
    }
    write_to_file(fd);
    return UCS_OK;
}

/*
 * In a program that has closed a standard stream, one of our sockets or shared files may have its
 * number. Those are close-on-exec and readable, and of a program's streams only a terminal is both.
 */
static bool is_usurped(int fd)
{
    return fd <= STDERR_FILENO && fcntl(fd, F_GETFD) == FD_CLOEXEC &&
           (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR && !isatty(fd);
}

void ucs_log_write(ucs_log_level_t level, const char *format, va_list arguments)
{
    char line[PIPE_BUF]; /* one write of this size is not mixed with other processes' lines */
    int saved_errno = errno;
    ucs_log_handler_t taker = output == STDERR_FILENO && !bypasses_handler ? handler : NULL;
    struct timespec now;
    size_t length;
    size_t text_start;

    clock_gettime(CLOCK_REALTIME, &now);
    length = (size_t)snprintf(line, sizeof(line), "[%ld.%06ld] [%s:%d] UCX %-5s ", now.tv_sec,
                              now.tv_nsec / 1000, ucs_host_name(), getpid(),
                              level < UCS_LOG_LEVEL_LAST ? ucs_log_level_names[level] : "");
    text_start = length;
    vsnprintf(line + length, sizeof(line) - length, format, arguments);
    /* Names from users and peers must not break the line or steer a terminal. */
    for (; line[length] != '\0'; length++) {
        const unsigned char *at = (const unsigned char *)line + length;

        if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0) { /* the C1 controls */
            memset(line + length, '?', 2);
        } else if (at[0] < ' ' || at[0] == 0x7f) {
            line[length] = '?';
        }
    }
    if (taker != NULL) {
        taker(level, line + text_start);
    } else if (!is_usurped(output)) {
        line[length] = '\n';
        ucs_file_write(output, line, length + 1);
    }
    errno = saved_errno;
}

void ucs_log(ucs_log_level_t level, const char *format, ...)
{
    va_list arguments;

    if (level <= atomic_load_explicit(&threshold, memory_order_relaxed) ||
        level == UCS_LOG_LEVEL_PRINT) {
        va_start(arguments, format);
        ucs_log_write(level, format, arguments);
        va_end(arguments);
    }
}
