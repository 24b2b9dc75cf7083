/* Sums with AVX2 and F16C. */
#include <group/sum/isa.h>

#ifdef __x86_64__
#define VECTOR 32
#define TARGET __attribute__((target("avx2,f16c")))
#define CONVERTS_FLOAT16 1

#include <group/sum/kernels.h>
#include <immintrin.h>

INLINE __m128i low_half(vector_t x)
{
    return _mm256_castsi256_si128((__m256i)x);
}

INLINE vector_t load_vector(const void *from, size_t bytes)
{
    return (vector_t)(bytes == 32 ? _mm256_loadu_si256(from)
                                  : _mm256_zextsi128_si256(_mm_loadu_si128(from)));
}

INLINE void store_vector(void *to, vector_t x, size_t bytes)
{
    if (bytes == 32) {
        _mm256_storeu_si256(to, (__m256i)x);
    } else {
        _mm_storeu_si128(to, low_half(x));
    }
}

INLINE vector_t extend(vector_t x, size_t size)
{
    return (vector_t)(size == 1   ? _mm256_cvtepu8_epi16(low_half(x))
                      : size == 2 ? _mm256_cvtepu16_epi32(low_half(x))
                                  : _mm256_cvtepu32_epi64(low_half(x)));
}

INLINE vector_t pack(vector_t x, size_t size)
{
    __m128i low = low_half(x), high = _mm256_extracti128_si256((__m256i)x, 1);

    if (size == 4) {
        return __builtin_shufflevector(x, x, 0, 2, 4, 6, 0, 2, 4, 6);
    }
    return (vector_t)_mm256_castsi128_si256(size == 1 ? _mm_packus_epi16(low, high)
                                                      : _mm_packus_epi32(low, high));
}

INLINE bool is_zero(vector_t x)
{
    return _mm256_testz_si256((__m256i)x, (__m256i)x);
}

INLINE f32_v from_float16(vector_t x)
{
    return _mm256_cvtph_ps(low_half(x));
}

INLINE vector_t to_float16(f32_v x)
{
    return (vector_t)_mm256_castsi128_si256(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

const tw_isa_t tw_isa_avx2 = {.name = "avx2", KERNELS};
#endif
