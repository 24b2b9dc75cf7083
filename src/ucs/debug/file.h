/* The files that the library writes. In a name, %h is the host and %p the process id. */
#ifndef UCS_DEBUG_FILE_H
#define UCS_DEBUG_FILE_H

#include <limits.h>
#include <stdio.h>
#include <sys/types.h>
#include <ucs/debug/log.h>

/* False, with errno set, if the name is too long. */
bool ucs_file_expand_name(const char *pattern, char path[PATH_MAX]);

/*
 * Writes all the bytes, or else errno says why. A closed pipe and `ulimit -f`, which would end the
 * process with a signal, are only failures.
 */
bool ucs_file_write(int fd, const char *bytes, size_t length);

/* As fdopen, for a stream that writes with ucs_file_write. */
FILE *ucs_file_stream(int fd);

/* As ucs_fail_errno, for a call on this file. */
ucs_status_t ucs_file_fail(ucs_reason_t *reason, const char *path);

/* A file that readers see whole, or not at all. */
typedef struct {
    FILE *stream;
    char path[PATH_MAX];
    char draft[PATH_MAX + sizeof(".XXXXXX")];
} ucs_file_t;

ucs_status_t ucs_file_draft(ucs_file_t *file, const char *pattern, mode_t mode,
                            ucs_reason_t *reason);

/* Puts the draft in the file's place, or else removes it. */
ucs_status_t ucs_file_publish(ucs_file_t *file, ucs_reason_t *reason);

#endif
