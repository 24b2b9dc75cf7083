// sm's choice between the single copy and the relay, on a machine whose costs the test gives.
#include "../support.h"

extern "C" {
#include <uct/sm/sm_race.h>
}

// The share of a thousand messages that is relayed.
static double share_relayed(sm_race_t &race, double kernel_cost, double relay_cost)
{
    constexpr int messages = 1000;
    int relayed = 0;

    for (int i = 0; i < messages; i++) {
        bool relays = sm_race_picks_relay(&race, MiB);

        sm_note_cost(relays ? &race.relay : &race.kernel, MiB * (relays ? relay_cost : kernel_cost),
                     MiB);
        relayed += relays;
    }
    return static_cast<double>(relayed) / messages;
}

TEST(Race, TheFasterWayCarriesNearlyAllAndTheOtherCanWinItBack)
{
    sm_race_t race = sm_race_begin(UCS_CHOICE_TRY);

    EXPECT_GT(share_relayed(race, 70e-12, 40e-12), 0.97);
    EXPECT_LT(share_relayed(race, 70e-12, 140e-12), 0.03);
    EXPECT_GT(share_relayed(race, 70e-12, 40e-12), 0.8);
}

TEST(Race, OneStalledCopyDoesNotDecideIt)
{
    sm_race_t race = sm_race_begin(UCS_CHOICE_TRY);

    share_relayed(race, 70e-12, 40e-12);
    sm_note_cost(&race.relay, 1.0, 256 * KiB);
    EXPECT_LT(race.relay.cost, race.kernel.cost);
}
