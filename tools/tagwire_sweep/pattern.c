/*
 * The ranks' inputs, and the exact result of each operation on them. Inputs are whole numbers,
 * chosen so that the type holds the result of any subset of ranks. The order of operations, and
 * rounding on each host, then change nothing, and results are compared bit for bit.
 */
#include "sweep.h"

#include <endian.h>
#include <math.h>

/* The pattern repeats. A prime, so that data in the wrong block or piece does not match. */
enum { PERIOD = 4099 };

static const struct {
    size_t size;
    bool is_signed;
    int digits;         /* the type holds every whole number up to 2^digits */
    int fraction, bias; /* of a float */
} formats[TYPES] = {
    [TW_INT8] = {1, true, 6, 0, 0},        [TW_UINT8] = {1, false, 7, 0, 0},
    [TW_INT16] = {2, true, 14, 0, 0},      [TW_UINT16] = {2, false, 15, 0, 0},
    [TW_INT32] = {4, true, 30, 0, 0},      [TW_UINT32] = {4, false, 31, 0, 0},
    [TW_INT64] = {8, true, 42, 0, 0},      [TW_UINT64] = {8, false, 42, 0, 0},
    [TW_FLOAT16] = {2, true, 11, 10, 15},  [TW_BFLOAT16] = {2, true, 8, 7, 127},
    [TW_FLOAT32] = {4, true, 24, 23, 127}, [TW_FLOAT64] = {8, true, 42, 52, 1023},
    [TW_FLOAT8_E4M3] = {1, true, 4, 3, 7}, [TW_FLOAT8_E5M2] = {1, true, 3, 2, 15},
};

size_t type_size(int type)
{
    return formats[type].size;
}

bool op_fits(int type, int op)
{
    return op < TW_BAND || op == NO_OP || formats[type].fraction == 0;
}

static int64_t noise(size_t index, int rank)
{
    uint64_t x = index * TW_MAX_RANKS + (uint64_t)rank + 1;

    for (int round = 0; round < 3; round++) {
        x = (x ^ x >> 29) * 0x9e3779b97f4a7c15;
    }
    return (int64_t)(x >> 1);
}

/* Where the type cannot hold a share from every rank, ranks take turns from element to element. */
static int64_t input(const row_t *row, size_t index, int rank)
{
    int64_t limit = (int64_t)1 << formats[row->type].digits, half = limit / 2;
    int64_t turn = (int64_t)((index + (size_t)rank) % (size_t)row->ranks);
    int64_t sharers = row->ranks < half ? row->ranks : half, any = noise(index, rank);
    bool is_signed = formats[row->type].is_signed;
    int64_t sign = is_signed && (any >> 50) % 2 != 0 ? -1 : 1;

    switch (row->op) {
    case TW_AVG:
        if (formats[row->type].fraction == 0) {
            return any % limit; /* integers are summed in a wider type */
        }
        /* fall through */
    case TW_SUM:
        return turn < sharers ? sign * (1 + any % (limit / sharers)) : 0;
    case TW_PROD:
        return sign * (1 + any % (turn == 0 ? 3 : turn < 3 ? 2 : 1));
    case TW_MIN:
    case TW_MAX: /* one rank is in the winning half */
        return any % half + ((turn == 0) == (row->op == TW_MAX) ? half : 0) - is_signed * half;
    case TW_BAND:
        return turn < 2 ? any : -1;
    case TW_BOR:
        return turn < 2 ? any : 0;
    case TW_BXOR:
        return any;
    default:
        return sign * (any % limit);
    }
}

static int64_t combine(int op, int64_t a, int64_t b)
{
    switch (op) {
    case TW_PROD:
        return a * b;
    case TW_MIN:
        return a < b ? a : b;
    case TW_MAX:
        return a > b ? a : b;
    case TW_BAND:
        return a & b;
    case TW_BOR:
        return a | b;
    case TW_BXOR:
        return a ^ b;
    default:
        return a + b;
    }
}

/* Rounds to the nearest, which only an average needs. */
static uint64_t float_bits(int type, double value)
{
    int fraction = formats[type].fraction, lowest = 1 - formats[type].bias;
    int exponent = value != 0 && ilogb(value) > lowest ? ilogb(value) : lowest;
    uint64_t significand = (uint64_t)nearbyint(ldexp(fabs(value), fraction - exponent));

    /* The significand's leading one carries into the exponent. */
    return (uint64_t)(value < 0) << (8 * formats[type].size - 1) |
           (((uint64_t)(exponent - lowest) << fraction) + significand);
}

static uint64_t element_bits(const row_t *row, size_t index, int source)
{
    int64_t value = input(row, index, source == ALL ? 0 : source);
    int divisor = source == ALL && row->op == TW_AVG ? row->ranks : 1;

    for (int rank = 1; source == ALL && rank < row->ranks; rank++) {
        value = combine(row->op, value, input(row, index, rank));
    }
    if (formats[row->type].fraction == 0) {
        return (uint64_t)(value / divisor);
    }
    return float_bits(row->type, row->type == TW_FLOAT64 ? (double)value / divisor
                                                         : (float)value / (float)divisor);
}

/* Writes one period, or `count` elements if those are fewer, and returns the bytes. */
static size_t write_period(const row_t *row, char *to, size_t count, int source, size_t first_index)
{
    size_t size = type_size(row->type), i;

    for (i = 0; i < count && i < PERIOD; i++) {
        uint64_t bits = element_bits(row, (first_index + i) % PERIOD, source);

        memcpy(to + i * size, (char *)&bits + (BYTE_ORDER == BIG_ENDIAN) * (8 - size), size);
    }
    return i * size;
}

void fill(const row_t *row, char *buffer, size_t count, int source)
{
    size_t bytes = count * type_size(row->type);
    size_t period = write_period(row, buffer, count, source, 0);

    for (size_t at = period; at < bytes; at += period) {
        memcpy(buffer + at, buffer, bytes - at < period ? bytes - at : period);
    }
}

uint64_t count_wrong(const row_t *row, const char *buffer, int source, size_t first_index)
{
    char expected[PERIOD * sizeof(uint64_t)];
    size_t size = type_size(row->type), bytes = row->count * size;
    size_t period = write_period(row, expected, row->count, source, first_index);
    uint64_t wrong = 0;

    for (size_t at = 0; at < bytes; at += period) {
        size_t length = bytes - at < period ? bytes - at : period;

        if (memcmp(buffer + at, expected, length) != 0) {
            for (size_t i = 0; i < length; i += size) {
                wrong += memcmp(buffer + at + i, expected + i, size) != 0;
            }
        }
    }
    return wrong;
}
