// The simulator finds each kind of fault that is put into a sound schedule.
#include "cases.h"

namespace {

using Damage = void (*)(tw_schedule_t &schedule);

const tw_algorithm_t *sound_algorithm;
Damage current_damage;

void plan_with_damage(tw_schedule_t *schedule, const tw_layout_t *layout, int rank,
                      const tw_call_t *call, size_t piece)
{
    sound_algorithm->plan(schedule, layout, rank, call, piece);
    if (rank == 0) {
        current_damage(*schedule);
    }
}

const tw_algorithm_t damaged_double = {"damaged", nullptr, plan_with_damage};

void expect_fault(const Layout &layout, tw_call_kind_t kind, const char *fault, Damage damage)
{
    Case what(layout, kind, 100, TW_FLOAT32, TW_SUM, 2);

    sound_algorithm = what.choice();
    current_damage = damage;
    what.run(sound_algorithm);
    what.algorithm = &damaged_double;
    for (sim_order_t order : {SIM_AT_RANDOM, SIM_IN_SWEEPS}) {
        what.order = order;
        EXPECT_PRED_FORMAT2(testing::IsSubstring, fault, sim_run(&what).fault);
    }
}

tw_action_t &first(tw_schedule_t &schedule, tw_action_kind_t kind)
{
    return *std::find_if(schedule.actions, schedule.actions + schedule.action_count,
                         [=](const tw_action_t &action) { return action.kind == kind; });
}

} // namespace

TEST(Simulator, FindsADeadlock)
{
    expect_fault(Layout(2, 1), TW_CALL_BARRIER, "deadlock",
                 [](tw_schedule_t &schedule) { first(schedule, TW_DO_SEND).kind = TW_DO_WAIT; });
}

TEST(Simulator, FindsARankThatCanFinishEarly)
{
    expect_fault(Layout(2, 1), TW_CALL_BARRIER, "before all have begun",
                 [](tw_schedule_t &schedule) { first(schedule, TW_DO_RECEIVE).kind = TW_DO_WAIT; });
}

TEST(Simulator, FindsLengthsThatDiffer)
{
    expect_fault(Layout(2, 1), TW_CALL_ALL_REDUCE, "lengths",
                 [](tw_schedule_t &schedule) { first(schedule, TW_DO_SEND).length--; });
}

TEST(Simulator, FindsAPlaceOutOfBounds)
{
    expect_fault(Layout(2, 1), TW_CALL_ALL_REDUCE, "out of bounds",
                 [](tw_schedule_t &schedule) { first(schedule, TW_DO_SEND).length++; });
}

TEST(Simulator, FindsAReadOfAnUnwrittenSlot)
{
    expect_fault(Layout(1, 2), TW_CALL_ALL_REDUCE, "unwritten",
                 [](tw_schedule_t &schedule) { first(schedule, TW_DO_COPY).length--; });
}

TEST(Simulator, FindsAReadBeforeAMessageHasArrived)
{
    expect_fault(Layout(2, 1), TW_CALL_ALL_REDUCE, "unwritten", [](tw_schedule_t &schedule) {
        std::swap(first(schedule, TW_DO_WAIT), first(schedule, TW_DO_SUM));
    });
}

TEST(Simulator, FindsASumInAnotherOrder)
{
    expect_fault(Layout(1, 3), TW_CALL_REDUCE_SCATTER, "wrong result", [](tw_schedule_t &schedule) {
        tw_place_t *inputs = &schedule.places[first(schedule, TW_DO_SUM).first_place + 1];
        std::swap(inputs[0], inputs[2]);
    });
}
