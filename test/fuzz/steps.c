/* Splitting a session's input into steps, and changing it by whole steps and by whole fields. */
#include "session.h"

enum { LONGEST_CHANGED = 1100, MOST_REPEATS = 300 };

typedef enum { BYTES, MORE_BYTES, FIELD, KIND, ACTION, COPY, REPEAT, REMOVE, ANYWHERE } change_t;

const char step_mark[3] = {'\xa5', '|', '\x5a'};

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

uct_bytes_t step_next(uct_bytes_t *input)
{
    const char *start = input->data;
    const char *end = memmem(start, input->length, step_mark, sizeof(step_mark));
    size_t length = end != NULL ? (size_t)(end - start) : input->length;
    size_t used = ucs_min(length + sizeof(step_mark), input->length);

    *input = (uct_bytes_t){start + used, input->length - used};
    return (uct_bytes_t){start, length};
}

static size_t below(size_t limit, unsigned *seed)
{
    return (size_t)rand_r(seed) % limit;
}

/* The options, before the first mark, count as a step, and are taken if none is long enough. */
static uct_bytes_t any_step(const uint8_t *data, size_t size, size_t shortest, unsigned *seed)
{
    uct_bytes_t input = {data, size};
    uct_bytes_t chosen = step_next(&input);

    for (size_t count = chosen.length >= shortest; input.length > 0;) {
        uct_bytes_t step = step_next(&input);

        chosen = step.length >= shortest && below(++count, seed) == 0 ? step : chosen;
    }
    return chosen;
}

/* Puts `fresh` in the place of `old`, which is part of the data, if there is room. */
static size_t replace(uint8_t *data, size_t size, size_t room, uct_bytes_t old, uct_bytes_t fresh)
{
    size_t at = (size_t)((const uint8_t *)old.data - data);

    if (size - old.length + fresh.length > room) {
        return size;
    }
    memmove(data + at + fresh.length, data + at + old.length, size - at - old.length);
    memcpy(data + at, fresh.data, fresh.length);
    return size - old.length + fresh.length;
}

static size_t insert_after(uint8_t *data, size_t size, size_t room, uct_bytes_t step,
                           uct_bytes_t fresh)
{
    uct_bytes_t end = {(const char *)step.data + step.length, 0};

    if (size + sizeof(step_mark) + fresh.length > room) {
        return size;
    }
    size = replace(data, size, room, end, fresh);
    return replace(data, size, room, end, (uct_bytes_t){step_mark, sizeof(step_mark)});
}

/* A 64-bit field of a message's header: a length at some edge, or the id of an early request. */
static void change_field(uint8_t *step, size_t length, unsigned *seed)
{
    size_t room = ucs_min(length - ucs_min(length, session_transport.header_at), UCT_MAX_HEADER);
    uint64_t values[] = {below(3, seed), (1ULL << below(64, seed)) - below(2, seed),
                         UINT64_MAX >> below(2, seed), (1 + below(3, seed)) << 32 | below(4, seed)};

    if (room >= sizeof(*values)) {
        memcpy(step + session_transport.header_at +
                   below(room / sizeof(*values), seed) * sizeof(*values),
               &values[below(UCS_ARRAY_LENGTH(values), seed)], sizeof(*values));
    }
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    static const change_t changes[] = {BYTES,  MORE_BYTES, FIELD, FIELD,  FIELD,  FIELD,   KIND,
                                       ACTION, ACTION,     COPY,  REPEAT, REMOVE, ANYWHERE};
    change_t change = changes[below(UCS_ARRAY_LENGTH(changes), &seed)];
    size_t shortest = change == FIELD ? session_transport.header_at + sizeof(uint64_t) : 0;
    uct_bytes_t step = any_step(data, size, shortest, &seed);
    uint8_t bytes[LONGEST_CHANGED] = {0};
    uct_bytes_t copy = {bytes, ucs_clamp(step.length, 1, sizeof(bytes))};

    memcpy(bytes, step.data, ucs_min(step.length, sizeof(bytes)));
    switch (change) {
    case BYTES:
    case MORE_BYTES:
        copy.length =
            LLVMFuzzerMutate(bytes, copy.length, change == BYTES ? copy.length : sizeof(bytes));
        return replace(data, size, room, step, copy);
    case FIELD:
        change_field(bytes, copy.length, &seed);
        return replace(data, size, room, step, copy);
    case KIND:
        bytes[0] ^= 1 << below(8, &seed);
        return replace(data, size, room, step, copy);
    case ACTION:
        bytes[0] = below(2, &seed) ? STEP_HURRIED : 0;
        bytes[1] = (uint8_t)below(PROGRAM_ACTIONS, &seed);
        bytes[2] = (uint8_t)below(bytes[1] == PROGRAM_CANCEL ? 4 : UINT8_MAX, &seed);
        return insert_after(data, size, room, step, (uct_bytes_t){bytes, 3});
    case COPY:
        return insert_after(data, size, room, any_step(data, size, 0, &seed), copy);
    case REPEAT:
        for (size_t count = 1 + below(below(8, &seed) ? 4 : MOST_REPEATS, &seed); count-- > 0;) {
            size = insert_after(data, size, room, step, copy);
        }
        return size;
    case REMOVE:
        step.length = ucs_min(step.length + sizeof(step_mark),
                              size - (size_t)((const uint8_t *)step.data - data));
        return replace(data, size, room, step, (uct_bytes_t){bytes, 0});
    default:
        return LLVMFuzzerMutate(data, size, room);
    }
}

/* One input, with a step of the other. */
size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *out, size_t room, unsigned seed)
{
    size_t size = ucs_min(first_size, room);

    memcpy(out, first, size);
    return insert_after(out, size, room, any_step(out, size, 0, &seed),
                        any_step(second, second_size, 0, &seed));
}
