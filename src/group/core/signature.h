/* A signature is what ranks must agree on in a collective call. */
#ifndef GROUP_CORE_SIGNATURE_H
#define GROUP_CORE_SIGNATURE_H

#include <group/algorithms/schedule.h>

/* The library's own collectives have one of these in place of an operation. */
typedef enum {
    TW_FOR_START = TW_OPS,
    TW_FOR_SPLIT,
    TW_FOR_GROW,
    TW_FOR_NEW_WINDOW,
    TW_FOR_WINDOW_END
} tw_purpose_t;

typedef struct {
    uint32_t word;  /* the kind, type and operation in four bits each, and then the root */
    uint64_t count; /* a hash of an uneven all-gather's counts; 0 for an uneven all-to-all */
} tw_signature_t;

static inline uint32_t tw_signature_word(tw_call_kind_t kind, tw_type_t type, unsigned op, int root)
{
    return kind | type << 4 | op << 8 | (uint32_t)root << 12;
}

static inline bool tw_signatures_agree(tw_signature_t first, tw_signature_t second)
{
    return first.word == second.word && first.count == second.count;
}

/* Whether it tells all about the call, as those of uneven calls and the library's own do not. */
static inline bool tw_signature_is_whole(tw_signature_t signature)
{
    unsigned kind = signature.word & 15;

    return kind != TW_CALL_ALL_GATHER_V && kind != TW_CALL_ALL_TO_ALL_V &&
           (signature.word >> 8 & 15) < TW_OPS;
}

/* Folds a value into a hash. */
static inline uint64_t tw_mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value ^ hash >> 29) * 0x9e3779b97f4a7c15ULL;
    return (hash ^ hash >> 32) * 0xd6e8feb86659fd93ULL + 1;
}

typedef struct {
    char text[200];
} tw_phrase_t;

extern const char *const tw_call_names[TW_CALL_KINDS];

/* Such as "all_reduce(count=8, type=float32, op=sum)". A peer may have sent the signature. */
tw_phrase_t tw_signature_text(tw_signature_t signature);

tw_phrase_t tw_phrase(const char *format, ...) UCS_PRINTF(1);

#endif
