/* Sums with AVX-512. */
#include <group/sum/isa.h>

#ifdef __x86_64__
#define VECTOR 64
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl")))
#define CONVERTS_FLOAT16 1

#include <group/sum/kernels.h>
#include <immintrin.h>

INLINE __m256i low_half(vector_t x)
{
    return _mm512_castsi512_si256((__m512i)x);
}

INLINE vector_t load_vector(const void *from, size_t bytes)
{
    return (vector_t)(bytes == 64   ? _mm512_loadu_si512(from)
                      : bytes == 32 ? _mm512_zextsi256_si512(_mm256_loadu_si256(from))
                                    : _mm512_zextsi128_si512(_mm_loadu_si128(from)));
}

INLINE void store_vector(void *to, vector_t x, size_t bytes)
{
    if (bytes == 64) {
        _mm512_storeu_si512(to, (__m512i)x);
    } else if (bytes == 32) {
        _mm256_storeu_si256(to, low_half(x));
    } else {
        _mm_storeu_si128(to, _mm512_castsi512_si128((__m512i)x));
    }
}

INLINE vector_t extend(vector_t x, size_t size)
{
    return (vector_t)(size == 1   ? _mm512_cvtepu8_epi16(low_half(x))
                      : size == 2 ? _mm512_cvtepu16_epi32(low_half(x))
                                  : _mm512_cvtepu32_epi64(low_half(x)));
}

INLINE vector_t pack(vector_t x, size_t size)
{
    return (vector_t)_mm512_castsi256_si512(size == 1   ? _mm512_cvtepi16_epi8((__m512i)x)
                                            : size == 2 ? _mm512_cvtepi32_epi16((__m512i)x)
                                                        : _mm512_cvtepi64_epi32((__m512i)x));
}

INLINE bool is_zero(vector_t x)
{
    return _mm512_test_epi32_mask((__m512i)x, (__m512i)x) == 0;
}

INLINE f32_v from_float16(vector_t x)
{
    return _mm512_cvtph_ps(low_half(x));
}

INLINE vector_t to_float16(f32_v x)
{
    return (vector_t)_mm512_castsi256_si512(
        _mm512_maskz_cvtps_ph(UINT16_MAX, x, _MM_FROUND_TO_NEAREST_INT));
}

const tw_isa_t tw_isa_avx512 = {.name = "avx512", KERNELS};
#endif
