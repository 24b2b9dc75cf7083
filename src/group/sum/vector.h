/*
 * Vectors for one instruction set. That set's file defines VECTOR (a vector's bytes), TARGET (the
 * attribute of its functions) and CONVERTS_FLOAT16, includes kernels.h, and then defines the
 * functions that are declared here.
 */
#ifndef GROUP_SUM_VECTOR_H
#define GROUP_SUM_VECTOR_H

#include <ucs/sys/compiler.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a word's low bytes come first");

/*
 * Types and operations are arguments, which inlining turns into constants. A build for debugging
 * would keep every branch in every copy, so it does not inline.
 */
#ifdef __clang__
#define IS_SANITIZED (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define IS_SANITIZED (__SANITIZE_ADDRESS__ || __SANITIZE_THREAD__)
#endif
#if defined(__OPTIMIZE__) && !IS_SANITIZED
#define INLINE UCS_INLINE TARGET
#else
#define INLINE static TARGET
#endif

/* With -g, following every inlined variable would double the time to compile. */
#ifndef __clang__
#pragma GCC optimize("no-var-tracking-assignments", "no-var-tracking")
#endif

#define VECTOR_OF(element) element __attribute__((vector_size(VECTOR)))
typedef VECTOR_OF(int8_t) i8_v;
typedef VECTOR_OF(uint8_t) u8_v;
typedef VECTOR_OF(int16_t) i16_v;
typedef VECTOR_OF(uint16_t) u16_v;
typedef VECTOR_OF(int32_t) i32_v;
typedef VECTOR_OF(uint32_t) u32_v;
typedef VECTOR_OF(int64_t) i64_v;
typedef VECTOR_OF(uint64_t) u64_v;
typedef VECTOR_OF(float) f32_v;
typedef VECTOR_OF(double) f64_v;

/* Elements of any type. Those that do not fill a vector lie at its start. */
typedef u32_v vector_t;

/* `bytes` is a power of two from 16 to VECTOR. A load zeroes the rest of the vector. */
INLINE vector_t load_vector(const void *from, size_t bytes);
INLINE void store_vector(void *to, vector_t x, size_t bytes);

/* Extends unsigned integers of `size` bytes (1, 2 or 4) to twice that. */
INLINE vector_t extend(vector_t x, size_t size);

/* The reverse of extend(). The upper half of each integer must be zero. */
INLINE vector_t pack(vector_t x, size_t size);

INLINE bool is_zero(vector_t x);

#if CONVERTS_FLOAT16
INLINE f32_v from_float16(vector_t x);
INLINE vector_t to_float16(f32_v x);
#endif

/* Loads a power of two of bytes. Unlike a masked load, this can take them from a recent store. */
INLINE vector_t load(const char *from, size_t bytes)
{
    uint64_t word;
    uint32_t four;
    uint16_t two;

    if (bytes == 8) {
        __builtin_memcpy(&word, from, 8);
        return (vector_t)(u64_v){word};
    }
    if (bytes > 8) {
        return load_vector(from, bytes);
    }
    if (bytes == 4) {
        __builtin_memcpy(&four, from, 4);
        return (vector_t){four};
    }
    if (bytes == 2) {
        __builtin_memcpy(&two, from, 2);
        return (vector_t){two};
    }
    return (vector_t){(uint8_t)*from};
}

INLINE void store(char *to, vector_t x, size_t bytes)
{
    uint64_t word = ((u64_v)x)[0];

    if (bytes == 8) {
        __builtin_memcpy(to, &word, 8);
    } else if (bytes > 8) {
        store_vector(to, x, bytes);
    } else if (bytes == 4) {
        __builtin_memcpy(to, &word, 4);
    } else if (bytes == 2) {
        __builtin_memcpy(to, &word, 2);
    } else {
        __builtin_memcpy(to, &word, 1);
    }
}

/* `condition ? a : b` for each element, which C does not have for vectors. */
#define SELECT(condition, a, b) ((vector_t)(((condition) & (a)) | (~(condition) & (b))))

#endif
