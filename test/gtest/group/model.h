// Seeded random collectives, checked against a plain model.
#ifndef TEST_GROUP_MODEL_H
#define TEST_GROUP_MODEL_H

#include "job.h"

#include <random>

enum Call {
    ALL_REDUCE,
    REDUCE,
    REDUCE_SCATTER,
    ALL_GATHER,
    ALL_GATHER_V,
    ALL_TO_ALL,
    ALL_TO_ALL_V,
    BROADCAST,
    GATHER,
    SCATTER,
    CALLS
};

constexpr size_t type_sizes[] = {1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 1, 1};

// A positive integer that the format holds exactly.
inline uint64_t float_bits(uint64_t value, int exponent_bits, int fraction_bits)
{
    int top = 63 - __builtin_clzll(value);
    uint64_t fraction = (value << fraction_bits >> top) - (1ULL << fraction_bits);

    return (top + (1ULL << (exponent_bits - 1)) - 1) << fraction_bits | fraction;
}

inline uint64_t encode(uint64_t value, tw_type_t type)
{
    constexpr int widths[][2] = {{5, 10}, {8, 7}, {8, 23}, {11, 52}, {4, 3}, {5, 2}};

    return type < TW_FLOAT16 || value == 0
               ? value
               : float_bits(value, widths[type - TW_FLOAT16][0], widths[type - TW_FLOAT16][1]);
}

// One call, as every rank makes it from the same seed.
class Trial {
public:
    Trial(uint64_t trial_seed, int ranks, size_t most_bytes) : seed(trial_seed), size(ranks)
    {
        std::mt19937_64 random(seed);
        size_t limit = size_t{1} << random() % (64 - __builtin_clzll(most_bytes));

        call = static_cast<Call>(random() % CALLS);
        type = static_cast<tw_type_t>(random() % std::size(type_sizes));
        op = static_cast<tw_op_t>(random() % (type < TW_FLOAT16 ? TW_BXOR + 1 : TW_AVG + 1));
        root = static_cast<int>(random() % size);
        element = type_sizes[type];
        count = random() % (limit / element + 2) /
                (call == ALL_REDUCE || call == REDUCE || call == BROADCAST ? 1 : size);
    }

    std::string input(int rank) const
    {
        size_t length = call == ALL_GATHER_V   ? share(rank, 0)
                        : call == ALL_TO_ALL_V ? start(rank, size)
                        : call == REDUCE_SCATTER || call == ALL_TO_ALL || call == SCATTER
                            ? count * size
                            : count;

        return call > REDUCE_SCATTER
                   ? pattern(length * element, seed * size + rank)
                   : periodic(0, length, [&](size_t i) { return operand(rank, i); });
    }

    // Empty where the rank gets nothing.
    std::string output(int rank) const
    {
        std::string bytes;

        if ((call == REDUCE || call == GATHER) && rank != root) {
            return bytes;
        }
        if (call <= REDUCE_SCATTER) {
            return periodic(call == REDUCE_SCATTER ? rank * count : 0, count,
                            [&](size_t i) { return reduced(i); });
        }
        if (call == BROADCAST || call == SCATTER) {
            return input(root).substr(call == SCATTER ? rank * count * element : 0,
                                      count * element);
        }
        for (int from = 0; from < size; from++) {
            bytes +=
                call == ALL_TO_ALL ? input(from).substr(rank * count * element, count * element)
                : call == ALL_TO_ALL_V
                    ? input(from).substr(start(from, rank) * element, share(from, rank) * element)
                    : input(from);
        }
        return bytes;
    }

    // Where the shorter buffer lies in the longer, if this rank calls in place; or -1.
    ptrdiff_t place_of_shorter(int rank) const
    {
        size_t before =
            call == ALL_REDUCE || call == REDUCE || call == BROADCAST ? 0 : rank * count;

        if (call == ALL_TO_ALL || call == ALL_TO_ALL_V || mix(rank, 7) % 2 == 0) {
            return -1;
        }
        if (call == ALL_GATHER_V) {
            before = 0;
            for (int from = 0; from < rank; from++) {
                before += share(from, 0);
            }
        }
        return (call == REDUCE || call == GATHER) && rank != root
                   ? -1
                   : static_cast<ptrdiff_t>(before * element);
    }

    ucs_status_t make(const void *send, void *receive, tw_group_t *group,
                      tw_request_t **request) const
    {
        int rank = tw_group_rank(group);
        std::vector<size_t> sent(size), received(size);

        for (int peer = 0; peer < size; peer++) {
            sent[peer] = share(rank, peer);
            received[peer] = share(peer, call == ALL_GATHER_V ? 0 : rank);
        }
        switch (call) {
        case ALL_REDUCE:
            return tw_all_reduce(send, receive, count, type, op, group, request);
        case REDUCE:
            return tw_reduce(send, rank == root ? receive : nullptr, count, type, op, root, group,
                             request);
        case REDUCE_SCATTER:
            return tw_reduce_scatter(send, receive, count, type, op, group, request);
        case ALL_GATHER:
            return tw_all_gather(send, receive, count, type, group, request);
        case ALL_GATHER_V:
            return tw_all_gather_v(send, receive, received.data(), type, group, request);
        case ALL_TO_ALL:
            return tw_all_to_all(send, receive, count, type, group, request);
        case ALL_TO_ALL_V:
            return tw_all_to_all_v(send, sent.data(), receive, received.data(), type, group,
                                   request);
        case BROADCAST:
            return tw_broadcast(rank == root ? send : nullptr, receive, count, type, root, group,
                                request);
        case GATHER:
            return tw_gather(send, rank == root ? receive : nullptr, count, type, root, group,
                             request);
        default:
            return tw_scatter(rank == root ? send : nullptr, receive, count, type, root, group,
                              request);
        }
    }

    std::string name() const
    {
        return "seed " + std::to_string(seed) + ", call " + std::to_string(call) + ", type " +
               std::to_string(type) + ", op " + std::to_string(op) + ", count " +
               std::to_string(count);
    }

private:
    uint64_t mix(uint64_t first, uint64_t second) const
    {
        uint64_t word = ((seed * 1021 + first) * 1031 + second) * 0x9e3779b97f4a7c15ULL;

        return (word ^ word >> 31) * 0xbf58476d1ce4e5b9ULL >> 33;
    }

    size_t share(int from, int to) const
    {
        return mix(from, to) % 4 == 0 ? 0 : mix(from, to) % (count + 1);
    }

    size_t start(int from, int to) const
    {
        size_t before = 0;

        for (int peer = 0; peer < to; peer++) {
            before += share(from, peer);
        }
        return before;
    }

    // So small that every type holds every partial result: two ranks have 0 to 3, and the rest what
    // changes nothing.
    uint64_t operand(int rank, size_t i) const
    {
        bool matters = (rank + i) % size < 2;

        if (op == TW_AVG) {
            return mix(0, i) % 2;
        }
        return matters                         ? mix(rank, i) % (op == TW_PROD ? 3 : 4)
               : op == TW_PROD                 ? 1
               : op == TW_MIN || op == TW_BAND ? 3
                                               : 0;
    }

    uint64_t reduced(size_t i) const
    {
        uint64_t a = operand(0, i);

        for (int rank = 1; rank < size; rank++) {
            uint64_t b = operand(rank, i);
            const uint64_t results[] = {a + b, a * b, std::min(a, b), std::max(a, b),
                                        a + b, a & b, a | b,          a ^ b};

            a = results[op];
        }
        return op == TW_AVG ? a / size : a;
    }

    // Values repeat after a prime number of elements, which keeps long buffers quick to make.
    std::string periodic(size_t first, size_t length,
                         const std::function<uint64_t(size_t)> &value) const
    {
        constexpr size_t period = 251;
        std::string bytes;

        for (size_t i = 0; i < std::min(period, length); i++) {
            uint64_t bits = encode(value((first + i) % period), type);

            bytes.append(reinterpret_cast<const char *>(&bits), element);
        }
        while (bytes.size() < length * element) {
            bytes += bytes;
        }
        return bytes.substr(0, length * element);
    }

    uint64_t seed;
    int size;
    Call call;
    tw_type_t type;
    tw_op_t op;
    int root;
    size_t element;
    size_t count;
};

// A rank's buffers for a trial, in memory that `copy` can reach.
class Attempt {
public:
    using Copy = std::function<void(void *, const void *, size_t)>;

    // The memory is four times the trial's `most_bytes`, and 1 KiB.
    Attempt(const Trial &given, int rank, char *memory, Copy copier = memcpy)
        : trial(given), expected(trial.output(rank)), copy(std::move(copier))
    {
        std::string input = trial.input(rank);
        ptrdiff_t shorter = trial.place_of_shorter(rank);

        send = shorter >= 0 && input.size() < expected.size() ? memory + shorter : memory;
        receive = shorter < 0                      ? memory + (input.size() / 8 + 1) * 8
                  : expected.size() < input.size() ? memory + shorter
                                                   : memory;
        copy(receive, std::string(expected.size(), '?').data(), expected.size());
        copy(send, input.data(), input.size());
    }

    ucs_status_t start(tw_group_t *group, tw_request_t **request) const
    {
        return trial.make(send, receive, group, request);
    }

    void check() const
    {
        std::string got(expected.size(), '\0');

        copy(got.data(), receive, got.size());
        EXPECT_TRUE(got == expected) << trial.name();
    }

private:
    Trial trial;
    std::string expected;
    Copy copy;
    char *send;
    char *receive;
};

constexpr size_t room_for(size_t most_bytes)
{
    return 4 * most_bytes + KiB;
}

inline void run_trials(tw_group_t *group, int first_seed, int trials, size_t most_bytes,
                       char *memory = nullptr, const Attempt::Copy &copy = memcpy)
{
    std::string own(memory == nullptr ? room_for(most_bytes) : 0, '\0');

    for (int seed = first_seed; seed < first_seed + trials; seed++) {
        Attempt attempt(Trial(seed, tw_group_size(group), most_bytes), tw_group_rank(group),
                        memory != nullptr ? memory : own.data(), copy);

        ASSERT_OK(attempt.start(group, nullptr));
        attempt.check();
    }
}

#endif
