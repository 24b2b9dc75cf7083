/* The macros and integer helpers that every other internal header builds on. */
#ifndef UCS_TYPE_BASE_H
#define UCS_TYPE_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <ucs/sys/compiler_def.h>

#define ucs_container_of(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define UCS_ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define UCS_INLINE static inline __attribute__((always_inline))
#define UCS_NOINLINE __attribute__((noinline))
#define UCS_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

#define UCS_KIB ((size_t)1 << 10)
#define UCS_MIB ((size_t)1 << 20)
#define UCS_GIB ((size_t)1 << 30)

static inline size_t ucs_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t ucs_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline size_t ucs_clamp(size_t value, size_t lowest, size_t highest)
{
    return ucs_min(ucs_max(value, lowest), highest);
}

static inline size_t ucs_align_up(size_t value, size_t power_of_two)
{
    return (value + power_of_two - 1) & ~(power_of_two - 1);
}

#endif
