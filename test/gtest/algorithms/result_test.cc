// Every algorithm gives the model's bits, and keeps the rules of a schedule.
#include "cases.h"
#include <map>

namespace {

std::vector<uint64_t> random_keys(std::mt19937_64 &random)
{
    std::vector<uint64_t> keys(1 + random() % (random() % 8 == 0 ? 40 : 10));
    uint64_t hosts = random() % 4 == 0 ? 1 : 1 + random() % keys.size();
    uint64_t placement = random() % 4;

    for (size_t rank = 0; rank < keys.size(); rank++) {
        uint64_t ways[] = {rank * hosts / keys.size(), rank % hosts, random() % hosts, rank};
        keys[rank] = ~ways[placement];
    }
    return keys;
}

void check_random_cases(uint64_t first_seed, uint64_t end_seed)
{
    std::map<std::string, int> runs;

    for (uint64_t seed = first_seed; seed < end_seed && !testing::Test::HasFailure(); seed++) {
        std::mt19937_64 random(seed);
        Layout layout(random_keys(random));
        auto kind = static_cast<tw_call_kind_t>(seed % TW_CALL_KINDS);
        auto type = static_cast<tw_type_t>(random() % TW_TYPES);
        auto op = static_cast<tw_op_t>(random() % TW_OPS);
        size_t count = random() % (1 << random() % (is_quadratic(kind) ? 9 : 13));

        // Small slots give short calls several pieces.
        if (random() % 2 == 0) {
            layout.slot_limit = 64 * (layout.most_local + random() % 64);
        }
        Case what(layout, kind, count, type, tw_op_fits(type, op) ? op : TW_SUM, seed);
        what.call.is_mapped = layout.host_count == 1 && random() % 3 == 0;
        what.is_rendezvous = random() % 2 == 0;
        ASSERT_FALSE(what.candidates().empty()) << what.text();
        for (const tw_algorithm_t *algorithm : what.candidates()) {
            what.run(algorithm);
            runs[algorithm->name]++;
        }
    }
    for (const tw_algorithm_t *algorithm : all_algorithms()) {
        EXPECT_GT(runs[algorithm->name], 100) << algorithm->name;
    }
}

void check_all(Case &what)
{
    for (const tw_algorithm_t *algorithm : what.candidates()) {
        what.is_rendezvous = !what.is_rendezvous;
        what.run(algorithm);
    }
}

// Hosts of 1 to 15 ranks, which are placed at random.
std::vector<uint64_t> ragged_keys(int size)
{
    std::vector<uint64_t> keys;
    std::mt19937_64 random(size);

    for (uint64_t host = 0; static_cast<int>(keys.size()) < size; host++) {
        keys.insert(keys.end(), 1 + random() % 15, host);
    }
    keys.resize(size);
    std::shuffle(keys.begin(), keys.end(), random);
    return keys;
}

void check_large(tw_call_kind_t kind, int size, int lone_ranks)
{
    for (const Layout &layout : {Layout(lone_ranks, 1), Layout(ragged_keys(size))}) {
        Case what(layout, kind, is_quadratic(kind) ? 1 : 5,
                  is_quadratic(kind) ? TW_FLOAT8_E5M2 : TW_BFLOAT16);
        check_all(what);
    }
}

} // namespace

TEST(Results, MatchTheModelOnRandomLayouts)
{
    check_random_cases(0, 8000);
}

TEST(Results, MatchTheModelOnManyMoreRandomLayouts)
{
    if (!runs_slow_tests()) {
        GTEST_SKIP() << "takes a minute; set TEST_SLOW";
    }
    check_random_cases(8000, 250000);
}

TEST(Results, MatchTheModelForEveryTypeAndOperation)
{
    // Hosts of one rank send narrow sums, beside hosts that may send wide ones.
    Layout layout({0, 1, 2, 3, 4, 0, 3, 3});

    for (int type = 0; type < TW_TYPES; type++) {
        for (int op = 0; op < TW_OPS; op++) {
            if (tw_op_fits(static_cast<tw_type_t>(type), static_cast<tw_op_t>(op))) {
                for (tw_call_kind_t kind : {TW_CALL_ALL_REDUCE, TW_CALL_REDUCE_SCATTER}) {
                    Case what(layout, kind, 37, static_cast<tw_type_t>(type),
                              static_cast<tw_op_t>(op), type * TW_OPS + op);
                    check_all(what);
                }
            }
        }
    }
}

TEST(Results, MatchTheModelOverPiecesOfFullSize)
{
    for (const Layout &layout : {Layout(1, 2), Layout(4, 1), Layout({0, 1, 2, 1})}) {
        for (tw_call_kind_t kind : all_kinds()) {
            Case what(layout, kind, is_quadratic(kind) ? 70001 : 270001, TW_INT64);
            check_all(what);
        }
    }
}

TEST(Results, MatchTheModelOnLargeLayouts)
{
    for (tw_call_kind_t kind : all_kinds()) {
        int size = is_all_to_all(kind) ? 150 : 300;
        if (!is_quadratic(kind)) {
            size = is_among(kind, {TW_CALL_GATHER, TW_CALL_SCATTER}) ? 3000 : 16384;
        }
        check_large(kind, size, std::min(size, 1000));
    }
}

TEST(Results, MatchTheModelOnTheLargestLayouts)
{
    if (!runs_slow_tests()) {
        GTEST_SKIP() << "takes minutes and gigabytes; set TEST_SLOW";
    }
    for (tw_call_kind_t kind : all_kinds()) {
        int size = is_all_to_all(kind) ? 1000 : 16384; // sweep_test.cc has larger all-to-alls
        // Every leader of a short reduce-scatter holds several wide copies of the whole input.
        check_large(kind, size, kind == TW_CALL_REDUCE_SCATTER ? 4096 : size);
    }
}

TEST(Plans, StayInBoundsBeyond32BitCounts)
{
    for (const Layout &layout : {Layout(1, 2), Layout(3, 1), Layout({0, 1, 2, 1})}) {
        for (tw_call_kind_t kind : all_kinds()) {
            Case what(layout, kind, (1ULL << 32) + 3, TW_INT8);
            what.lacks_data = true;
            what.call.is_mapped = layout.host_count == 1;
            check_all(what);
        }
    }
}

TEST(Plans, StayInBoundsWithTheWidestSums)
{
    for (const Layout &layout : {Layout(7, 1), Layout(ragged_keys(40)), Layout(2, 300)}) {
        for (tw_type_t type : {TW_INT8, TW_INT64, TW_FLOAT8_E4M3}) {
            for (tw_call_kind_t kind : {TW_CALL_REDUCE, TW_CALL_REDUCE_SCATTER}) {
                size_t count = (layout.most_local < 100 ? 1 << 21 : 1 << 15) + 1;
                Case what(layout, kind, is_quadratic(kind) ? count / layout.size : count, type,
                          TW_AVG);
                what.lacks_data = true;
                check_all(what);
            }
        }
    }
}
