/*
 * The thread's floating-point mode. The usual one rounds to nearest even, keeps subnormals, and
 * does not trap. A program may set another, as one that is linked with -ffast-math does.
 */
#ifndef GROUP_SUM_FLOAT_MODE_H
#define GROUP_SUM_FLOAT_MODE_H

#include <ucs/sys/compiler.h>

#ifdef __x86_64__

/* MXCSR also records the exceptions that have occurred. */
enum { TW_USUAL_FLOAT_MODE = 0x1f80, TW_FLOAT_FLAGS = 0x3f };

UCS_INLINE uint64_t tw_float_mode(void)
{
    return __builtin_ia32_stmxcsr();
}

UCS_INLINE void tw_set_float_mode(uint64_t mode)
{
    __builtin_ia32_ldmxcsr(mode);
}

#else
#include <fpu_control.h>

enum { TW_USUAL_FLOAT_MODE = _FPU_DEFAULT, TW_FLOAT_FLAGS = 0 };

UCS_INLINE uint64_t tw_float_mode(void)
{
    unsigned long mode; /* clang rejects fpu_control_t on aarch64, as narrower than the register */

    _FPU_GETCW(mode);
    return mode;
}

UCS_INLINE void tw_set_float_mode(uint64_t mode)
{
    _FPU_SETCW(mode);
}

#endif

UCS_INLINE bool tw_float_mode_is_usual(void)
{
    return (tw_float_mode() & ~TW_FLOAT_FLAGS) == TW_USUAL_FLOAT_MODE;
}

#endif
