/* What depends on the kind of CPU. */
#ifndef UCS_SYS_CPU_H
#define UCS_SYS_CPU_H

#include <ucs/sys/compiler.h>

#ifdef __x86_64__
#include <cpuid.h>
#include <emmintrin.h>
#endif

/* Tells the CPU that the caller is spinning. */
static inline void ucs_cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static inline bool ucs_cpu_is_amd(void)
{
#ifdef __x86_64__
    unsigned vendor = 0;

    __get_cpuid_max(0, &vendor);
    return vendor == signature_AMD_ebx;
#else
    return false;
#endif
}

/* Copies to the start of a cache line, and leaves the bytes in memory and in no cache. */
static inline void ucs_copy_past_cache(void *to, const void *from, size_t length)
{
#ifdef __x86_64__
    size_t whole = length & ~(UCS_CACHE_LINE - 1);

#pragma GCC unroll 4
    for (size_t i = 0; i < whole / sizeof(__m128i); i++) {
        _mm_stream_si128((__m128i *)to + i, _mm_loadu_si128((const __m128i_u *)from + i));
    }
    ucs_copy_short((char *)to + whole, (const char *)from + whole, length - whole);
    _mm_sfence(); /* a release does not order such stores */
#else
    __builtin_memcpy(to, from, length);
#endif
}

#endif
