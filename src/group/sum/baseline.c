/* Sums with what every CPU has: SSE2 on x86-64, and NEON on aarch64. */
#define VECTOR 16
#define TARGET

#ifdef __aarch64__
#include <arm_neon.h>
#define CONVERTS_FLOAT16 1
#else
#define CONVERTS_FLOAT16 0
#endif

#include <group/sum/kernels.h>

INLINE vector_t load_vector(const void *from, size_t bytes)
{
    vector_t x;

    (void)bytes;
    __builtin_memcpy(&x, from, VECTOR);
    return x;
}

INLINE void store_vector(void *to, vector_t x, size_t bytes)
{
    (void)bytes;
    __builtin_memcpy(to, &x, VECTOR);
}

INLINE vector_t extend(vector_t x, size_t size)
{
    if (size == 1) {
        return (vector_t)__builtin_shufflevector((u8_v)x, (u8_v){0}, 0, 16, 1, 17, 2, 18, 3, 19, 4,
                                                 20, 5, 21, 6, 22, 7, 23);
    }
    if (size == 2) {
        return (vector_t)__builtin_shufflevector((u16_v)x, (u16_v){0}, 0, 8, 1, 9, 2, 10, 3, 11);
    }
    return __builtin_shufflevector(x, (vector_t){0}, 0, 4, 1, 5);
}

INLINE vector_t pack(vector_t x, size_t size)
{
    if (size == 1) {
        return (vector_t)__builtin_shufflevector((u8_v)x, (u8_v){0}, 0, 2, 4, 6, 8, 10, 12, 14, 16,
                                                 18, 20, 22, 24, 26, 28, 30);
    }
    if (size == 2) {
        return (vector_t)__builtin_shufflevector((u16_v)x, (u16_v){0}, 0, 2, 4, 6, 8, 10, 12, 14);
    }
    return __builtin_shufflevector(x, (vector_t){0}, 0, 2, 4, 6);
}

INLINE bool is_zero(vector_t x)
{
    return (((u64_v)x)[0] | ((u64_v)x)[1]) == 0;
}

#ifdef __aarch64__
INLINE f32_v from_float16(vector_t x)
{
    return (f32_v)vcvt_f32_f16(vget_low_f16((float16x8_t)x));
}

INLINE vector_t to_float16(f32_v x)
{
    float16x4_t half = vcvt_f16_f32((float32x4_t)x);

    return (vector_t)vcombine_f16(half, half);
}
#endif

const tw_isa_t tw_isa_baseline = {.name = "baseline", KERNELS};
