/* Compiler and CPU helpers for the library's own code. */
#ifndef UCS_SYS_COMPILER_H
#define UCS_SYS_COMPILER_H

#include <assert.h>
#include <ucs/type/base.h>

/* States an invariant, never a check of what a peer or a caller has given. Only tests run it. */
#ifdef UCS_CHECKS_ASSERTIONS
#define ucs_assert(condition) assert(condition)
#else
#define ucs_assert(condition) ((void)sizeof(condition))
#endif

#define UCS_CACHE_LINE ((size_t)64)
/* CPUs prefetch lines in pairs, so words with different writers stay this far apart. */
#define UCS_NO_FALSE_SHARING 128

/* Without -march the builtin only reads on x86; CPUs that lack this instruction ignore it. */
UCS_INLINE void ucs_prefetch_to_write(const void *address)
{
#ifdef __x86_64__
    __asm__("prefetchw %0" : : "m"(*(const char *)address));
#else
    __builtin_prefetch(address, 1);
#endif
}

/* Copies from `width` to twice that many bytes, as two moves that may overlap. */
UCS_INLINE void ucs_copy_ends(void *to, const void *from, size_t length, size_t width)
{
    __builtin_memcpy(to, from, width);
    __builtin_memcpy((char *)to + length - width, (const char *)from + length - width, width);
}

/* memcpy for at most a cache line, with no call. */
UCS_INLINE void ucs_copy_short(void *to, const void *from, size_t length)
{
    if (ucs_likely(length == 8)) {
        __builtin_memcpy(to, from, 8);
    } else if (length >= 32) {
        ucs_copy_ends(to, from, length, 32);
    } else if (length >= 16) {
        ucs_copy_ends(to, from, length, 16);
    } else if (length > 8) {
        ucs_copy_ends(to, from, length, 8);
    } else if (length >= 4) {
        ucs_copy_ends(to, from, length, 4);
    } else if (length >= 2) {
        ucs_copy_ends(to, from, length, 2);
    } else if (length == 1) {
        __builtin_memcpy(to, from, 1);
    }
}

/* memcpy, without the call for short lengths. With length 0 the pointers may be NULL. */
UCS_INLINE void ucs_copy(void *to, const void *from, size_t length)
{
    if (ucs_likely(length <= UCS_CACHE_LINE)) {
        ucs_copy_short(to, from, length);
    } else {
        __builtin_memcpy(to, from, length);
    }
}

#endif
