#include "common.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void refuse(const char *format, ...)
{
    char reason[256];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(reason, sizeof(reason), format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s: %s\n", double_name, reason);
    abort();
}

void *allocate(size_t size)
{
    void *memory = calloc(1, size);

    if (memory == NULL) {
        refuse("out of memory");
    }
    return memory;
}
