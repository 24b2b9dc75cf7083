/* What the doubles share. Each has its own copy, which it does not export. */
#ifndef DOUBLES_COMMON_H
#define DOUBLES_COMMON_H

#include <stddef.h>

/* Each double defines it. */
extern const char double_name[];

/* Prints one line, which begins with that name, and aborts. */
_Noreturn void refuse(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Zeroed memory; never null. */
void *allocate(size_t size);

#endif
