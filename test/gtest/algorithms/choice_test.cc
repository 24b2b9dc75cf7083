// Layouts, the cost formulas, and the choice that follows from them.
#include "cases.h"
#include <set>

namespace {

std::vector<int> list_of(const int *items, int count)
{
    return {items, items + count};
}

void check_costs(const Layout &layout, tw_call_kind_t kind, size_t count)
{
    Case what(layout, kind, count);

    what.order = SIM_BY_CLOCK;
    what.lacks_data = what.is_rendezvous = true;
    what.call.is_mapped = layout.host_count == 1;
    for (const tw_algorithm_t *algorithm : what.candidates()) {
        what.run_and_check_cost(algorithm);
    }
}

void check_short_and_long(const Layout &layout, tw_call_kind_t kind)
{
    bool has_blocks = is_quadratic(kind) || is_among(kind, {TW_CALL_GATHER, TW_CALL_SCATTER});

    check_costs(layout, kind, 2);
    if (kind != TW_CALL_ALL_TO_ALL_V) {
        check_costs(layout, kind, (1 << 19) / (has_blocks ? layout.size : 1));
    }
}

} // namespace

TEST(Layouts, NumberHostsByTheirLowestRanks)
{
    Layout layout({UINT64_MAX, 7, UINT64_MAX, 1ULL << 40, 7, UINT64_MAX});

    EXPECT_EQ(layout.host_count, 3);
    EXPECT_EQ(layout.most_local, 3);
    EXPECT_EQ(list_of(layout.host_of, 6), (std::vector{0, 1, 0, 2, 1, 0}));
    EXPECT_EQ(list_of(layout.index_of, 6), (std::vector{0, 0, 1, 0, 1, 2}));
    EXPECT_EQ(list_of(layout.by_host, 6), (std::vector{0, 2, 5, 1, 4, 3}));
    EXPECT_EQ(list_of(layout.host_start, 4), (std::vector{0, 3, 5, 6}));
}

TEST(Layouts, RefuseAnImpossibleSize)
{
    for (int size : {-1, 0, TW_MAX_RANKS + 1}) {
        tw_layout_t layout;
        EXPECT_EQ(tw_layout_init(&layout, size, nullptr), UCS_ERR_INVALID_PARAM);
        tw_layout_cleanup(&layout);
    }
}

TEST(Costs, AreNearTheVirtualClock)
{
    for (const Layout &layout :
         {Layout(1, 2), Layout(1, 8), Layout(2, 1), Layout(3, 2), Layout(8, 1), Layout(7, 4)}) {
        for (tw_call_kind_t kind : all_kinds()) {
            // The cost of an uneven all-to-all may not depend on its counts.
            for (size_t count : {1, 1000, 1 << 20}) {
                check_costs(layout, kind, kind == TW_CALL_ALL_TO_ALL_V ? 1 : count);
            }
        }
    }
}

TEST(Costs, AreNearTheVirtualClockOnLargeLayouts)
{
    Layout small(32, 8);
    Layout large(256, 8);

    for (tw_call_kind_t kind : all_kinds()) {
        check_short_and_long(is_quadratic(kind) ? small : large, kind);
    }
}

TEST(Costs, AreNearTheVirtualClockOnTheLargestLayouts)
{
    if (!runs_slow_tests()) {
        GTEST_SKIP() << "takes a minute; set TEST_SLOW";
    }
    for (tw_call_kind_t kind : all_kinds()) {
        // sweep_test.cc has larger all-to-alls.
        check_short_and_long(Layout(is_all_to_all(kind) ? 256 : 2048, 8), kind);
    }
}

TEST(Choice, GivesShortCallsLogarithmicallyManyPeers)
{
    for (const Layout &layout : {Layout(256, 1), Layout(100, 1), Layout(37, 6)}) {
        for (tw_call_kind_t kind : all_kinds()) {
            if (kind != TW_CALL_ALL_TO_ALL_V) {
                Case what(layout, kind, 2);
                what.lacks_data = true;
                EXPECT_LE(what.run(what.choice()).most_peers, 2 * std::ceil(std::log2(layout.size)))
                    << what.text();
            }
        }
    }
}

TEST(Choice, CanBePlannedForTheLargestGroups)
{
    tw_schedule_t schedule = {};

    for (int each : {1, 1024, static_cast<int>(TW_MAX_RANKS)}) {
        Layout layout(TW_MAX_RANKS / each, each);

        for (tw_call_kind_t kind : all_kinds()) {
            if (kind == TW_CALL_ALL_TO_ALL_V) {
                continue; // its counts would not fit in memory
            }
            Case what(layout, kind, 1000, TW_INT64, TW_AVG);
            what.algorithm = what.choice();
            ASSERT_TRUE(tw_schedule_plan(&schedule, what.algorithm, &layout, 0, &what.call, 0));
            EXPECT_LE(schedule.slot_bytes, layout.slot_limit) << what.text();
            EXPECT_LE(schedule.scratch_bytes, TW_SCRATCH_LIMIT) << what.text();
            EXPECT_LE(schedule.action_count, 3U * layout.size) << what.text();
        }
    }
    tw_schedule_cleanup(&schedule);
}

TEST(Choice, FollowsTheLength)
{
    Layout host(1, 2);
    Layout few(6, 1);
    Layout many(1024, 1);

    EXPECT_STREQ(Case(host, TW_CALL_ALL_REDUCE, 2).choice()->name, "post_and_pick");
    EXPECT_STREQ(Case(host, TW_CALL_ALL_REDUCE, 1 << 20).choice()->name, "sliced_sum");
    EXPECT_STREQ(Case(few, TW_CALL_ALL_REDUCE, 2).choice()->name, "recursive_doubling");
    EXPECT_STREQ(Case(few, TW_CALL_ALL_REDUCE, 1 << 20).choice()->name, "slice_exchange");
    EXPECT_STREQ(Case(many, TW_CALL_ALL_REDUCE, 1 << 20).choice()->name, "recursive_halving");
    EXPECT_STREQ(Case(Layout(4, 1), TW_CALL_REDUCE, 1 << 20).choice()->name, "slice_exchange");
    EXPECT_STREQ(Case(few, TW_CALL_BROADCAST, 2).choice()->name, "dissemination");
    EXPECT_STREQ(Case(few, TW_CALL_BROADCAST, 1 << 22).choice()->name, "chain");
}

TEST(Choice, TakesAPreferenceOnlyIfThatCanDoTheCall)
{
    Layout layout(1, 4);
    Case all_gather(layout, TW_CALL_ALL_GATHER, 1);
    Case barrier(layout, TW_CALL_BARRIER, 0);

    EXPECT_NE(all_gather.choice(), &tw_bruck_all_gather);
    EXPECT_EQ(tw_algorithm_choose(&layout, &all_gather.call, &tw_bruck_all_gather),
              &tw_bruck_all_gather);
    EXPECT_EQ(tw_algorithm_choose(&layout, &barrier.call, &tw_bruck_all_gather), barrier.choice());
}

TEST(Choice, HasOneWayToDoAnUnevenAllToAll)
{
    for (const Layout &layout : {Layout(1, 20), Layout(5, 4)}) {
        Case what(layout, TW_CALL_ALL_TO_ALL_V, 0);
        what.call.is_mapped = layout.host_count == 1;
        ASSERT_EQ(what.candidates().size(), 1U);
        EXPECT_EQ(what.run(what.choice()).most_peers, 19);
    }
}

TEST(Algorithms, HaveNamesThatSuitASetting)
{
    std::set<std::string> names;

    for (const tw_algorithm_t *algorithm : all_algorithms()) {
        EXPECT_EQ(strspn(algorithm->name, "abcdefghijklmnopqrstuvwxyz_"), strlen(algorithm->name));
        EXPECT_TRUE(names.insert(algorithm->name).second) << algorithm->name;
    }
}

TEST(Algorithms, BruckAllGatherUsesOnlyPowersOfTwo)
{
    Layout layout(23, 1);
    Case what(layout, TW_CALL_ALL_GATHER_V, 9);
    tw_schedule_t schedule = {};
    std::set<int> peers;

    ASSERT_TRUE(tw_schedule_plan(&schedule, &tw_bruck_all_gather, &layout, 20, &what.call, 0));
    for (unsigned i = 0; i < schedule.action_count; i++) {
        const tw_action_t &action = schedule.actions[i];
        if (action.kind == TW_DO_SEND || action.kind == TW_DO_RECEIVE) {
            peers.insert(action.peer);
        }
    }
    EXPECT_EQ(peers, (std::set{21, 22, 1, 5, 13, 19, 18, 16, 12, 4}));
    tw_schedule_cleanup(&schedule);
}
