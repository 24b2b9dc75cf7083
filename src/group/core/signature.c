#include <group/core/signature.h>

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

const char *const tw_call_names[TW_CALL_KINDS] = {
    "barrier",    "all_reduce",   "reduce",    "reduce_scatter", "all_gather", "all_gather_v",
    "all_to_all", "all_to_all_v", "broadcast", "gather",         "scatter"};

tw_phrase_t tw_phrase(const char *format, ...)
{
    tw_phrase_t phrase;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(phrase.text, sizeof(phrase.text), format, arguments);
    va_end(arguments);
    return phrase;
}

static tw_phrase_t purpose_text(unsigned purpose, uint64_t count)
{
    switch (purpose) {
    case TW_FOR_SPLIT:
        return tw_phrase("split");
    case TW_FOR_GROW:
        return tw_phrase("grow(newcomers=%" PRIu64 ")", count);
    case TW_FOR_NEW_WINDOW:
        return tw_phrase("window_create(bytes=%" PRIu64 ")", count);
    case TW_FOR_WINDOW_END:
        return tw_phrase("window_destroy(window %" PRIu64 ")", count);
    default:
        return tw_phrase("start-up");
    }
}

tw_phrase_t tw_signature_text(tw_signature_t signature)
{
    unsigned kind = signature.word & 15;
    unsigned type = signature.word >> 4 & 15;
    unsigned op = signature.word >> 8 & 15;
    bool sums = kind >= TW_CALL_ALL_REDUCE && kind <= TW_CALL_REDUCE_SCATTER;
    bool has_root = kind == TW_CALL_REDUCE || kind >= TW_CALL_BROADCAST;
    tw_phrase_t count = tw_phrase("count=%" PRIu64 ", ", signature.count);

    if (op >= TW_OPS || kind >= TW_CALL_KINDS || type >= TW_TYPES) {
        return purpose_text(op, signature.count);
    }
    if (kind == TW_CALL_BARRIER) {
        return tw_phrase("barrier");
    }
    if (kind == TW_CALL_ALL_GATHER_V) {
        count = tw_phrase("counts with hash %08" PRIx64 ", ", signature.count >> 32);
    }
    return tw_phrase("%s(%stype=%s%s%s%s)", tw_call_names[kind],
                     kind == TW_CALL_ALL_TO_ALL_V ? "" : count.text, tw_types[type].name,
                     sums ? ", op=" : "", sums ? tw_op_names[op] : "",
                     has_root ? tw_phrase(", root=%u", signature.word >> 12).text : "");
}
