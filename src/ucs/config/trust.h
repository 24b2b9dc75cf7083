/*
 * A file that the user has not named may have been put there by someone else. Settings can name
 * files to write and libraries to load, so such a file is read only if nobody else could have
 * written it.
 */
#ifndef UCS_CONFIG_TRUST_H
#define UCS_CONFIG_TRUST_H

#include <stdio.h>
#include <ucs/type/reason.h>

/*
 * Opens a file of the current folder for reading, and never blocks. On failure it gives NULL, and
 * either `doubt` says why the file is not trusted, or `doubt` is empty and errno is set.
 */
FILE *ucs_open_trusted(const char *path, ucs_reason_t *doubt);

#endif
