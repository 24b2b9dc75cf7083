/* Small macros that the public headers share. */
#ifndef UCS_SYS_COMPILER_DEF_H
#define UCS_SYS_COMPILER_DEF_H

#ifdef __cplusplus
#define BEGIN_C_DECLS extern "C" {
#define END_C_DECLS }
#else
#define BEGIN_C_DECLS
#define END_C_DECLS
#endif

#define UCS_BIT(index) (1UL << (index))
#define UCS_BIT_GET(value, index) (((value)&UCS_BIT(index)) != 0)
#define UCS_MASK(bits) (((bits) >= 64) ? ~0UL : (UCS_BIT((bits)&63) - 1))

#define ucs_likely(condition) __builtin_expect(!!(condition), 1)
#define ucs_unlikely(condition) __builtin_expect(!!(condition), 0)

#define UCS_S_PACKED __attribute__((packed))
#define UCS_V_UNUSED __attribute__((unused))
#define UCS_PTR_BYTE_OFFSET(pointer, offset) ((void *)((char *)(pointer) + (offset)))

#endif
