/* What depends on the kind of CPU. */
#ifndef UCS_SYS_CPU_H
#define UCS_SYS_CPU_H

#include <string.h>
#include <ucs/sys/compiler.h>

/* For a loop that spins. */
static inline void ucs_cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#ifdef __x86_64__
#include <cpuid.h>
#include <emmintrin.h>
#include <unistd.h>

/* Whether bytes reach another die sooner through memory than from cache to cache. */
static inline bool ucs_memory_beats_far_cache(void)
{
    unsigned vendor = 0;

    __get_cpuid_max(0, &vendor);
    return vendor == signature_AMD_ebx;
}

/* Whether writes to lines that another core has read go one at a time, as they do from Zen 4 on. */
static inline bool ucs_shared_lines_are_slow(void)
{
    return ucs_memory_beats_far_cache() && sysconf(_SC_LEVEL2_CACHE_SIZE) >= (long)UCS_MIB;
}

/* memcpy to the start of a cache line, that leaves the bytes in memory and in no cache. */
static inline void ucs_copy_past_cache(void *to, const void *from, size_t length)
{
    size_t whole = length & ~(UCS_CACHE_LINE - 1);

#pragma GCC unroll 4
    for (size_t i = 0; i < whole / sizeof(__m128i); i++) {
        _mm_stream_si128((__m128i *)to + i, _mm_loadu_si128((const __m128i_u *)from + i));
    }
    ucs_copy_short((char *)to + whole, (const char *)from + whole, length - whole);
    _mm_sfence(); /* a release does not order such stores */
}

#else

static inline bool ucs_memory_beats_far_cache(void)
{
    return false;
}

static inline bool ucs_shared_lines_are_slow(void)
{
    return false;
}

static inline void ucs_copy_past_cache(void *to, const void *from, size_t length)
{
    memcpy(to, from, length);
}

#endif

#endif
