/* Chooses the instruction set. */
#include <group/sum/isa.h>
#include <ucs/sys/cpu.h>

/* Another constructor may sum before ours has run. It gets the same bits. */
static const tw_isa_t *fastest = &tw_isa_baseline;

const tw_isa_t *tw_isa(unsigned index)
{
    if (index == 0) {
        return &tw_isa_baseline;
    }
#ifdef __x86_64__
    unsigned eax, ebx, ecx, edx;

    __builtin_cpu_init();
    /* Clang's builtin does not know F16C. */
    if (index == 1 && __builtin_cpu_supports("avx2") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) &&
        (ecx & bit_F16C)) {
        return &tw_isa_avx2;
    }
    if (index == 2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
        return &tw_isa_avx512;
    }
#endif
    return NULL;
}

__attribute__((constructor)) static void choose_fastest(void)
{
    const tw_isa_t *isa;

    for (unsigned i = 1; (isa = tw_isa(i)) != NULL; i++) {
        fastest = isa;
    }
}

tw_sum_t tw_sum_find(tw_type_t type, tw_op_t op, unsigned forms)
{
    ucs_assert(tw_op_fits(type, op) && forms < TW_FORMS);
    return fastest->sums[type][op][forms];
}

size_t tw_find_nan(const void *elements, size_t count, tw_type_t type)
{
    return tw_types[type].is_float ? fastest->find_nan(elements, count, type) : count;
}
