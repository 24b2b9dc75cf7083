// Results and costs of the calls in which each rank deals with every other, on the largest groups.
#include "cases.h"

namespace {

constexpr int LARGEST = 16384;

// Every block has data, so each is at most a byte long.
void check_all_to_alls(int size)
{
    Layout layout(size / 8, 8);

    for (tw_call_kind_t kind : {TW_CALL_ALL_TO_ALL, TW_CALL_ALL_TO_ALL_V}) {
        Case what(layout, kind, 1, TW_UINT8);

        what.order = SIM_IN_SWEEPS;
        what.is_rendezvous = true;
        for (const tw_algorithm_t *algorithm : what.candidates()) {
            what.run_and_check_cost(algorithm);
        }
    }
}

void check_algorithms_for_one_host(int size)
{
    Layout host(1, size);
    Layout network(2, size / 2);

    for (tw_call_kind_t kind : {TW_CALL_ALL_TO_ALL, TW_CALL_ALL_REDUCE}) {
        Case what(host, kind, 1, TW_UINT8);
        Case across(network, kind, 1, TW_UINT8);

        what.order = SIM_IN_SWEEPS;
        what.call.is_mapped = true;
        for (const tw_algorithm_t *algorithm : what.candidates()) {
            if (std::isinf(across.cost(algorithm))) {
                what.run_and_check_cost(algorithm);
            }
        }
    }
}

} // namespace

TEST(Sweeps, CheckAllToAllsOnALargeLayout)
{
    check_all_to_alls(1096);
}

TEST(Sweeps, CheckALargeHost)
{
    check_algorithms_for_one_host(1100);
}

TEST(Sweeps, CheckAllToAllsOnTheLargestLayout)
{
    if (!runs_slow_tests()) {
        GTEST_SKIP() << "takes minutes and gigabytes; set TEST_SLOW";
    }
    check_all_to_alls(LARGEST);
}

TEST(Sweeps, CheckTheLargestHost)
{
    if (!runs_slow_tests()) {
        GTEST_SKIP() << "takes a minute and gigabytes; set TEST_SLOW";
    }
    check_algorithms_for_one_host(LARGEST);
}
