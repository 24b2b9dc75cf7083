// What a group registers with an RDMA device, as the verbs double sees it.
#include "../api/guest.h"
#include "model.h"

// Ranks 0 and 2 share a host, and so their window's memory.
TEST(Registration, OfAWindowServesEveryMessageFromIt)
{
    constexpr size_t SIZE = 512 * KiB;

    ONLY_IN_GUEST();
    setenv("UCX_RNDV_SCHEME", "get_zcopy", 1);
    run_job(3, MIXED, [](tw_group_t *group, int rank) {
        tw_window_t *window = nullptr;

        ASSERT_OK(tw_window_create(SIZE, group, &window));
        auto *own = static_cast<char *>(tw_window_pointer(window, rank));
        auto move = [&](unsigned round) {
            if (rank == 0) {
                pattern(SIZE, round).copy(own, SIZE);
                EXPECT_OK(tw_send(own, SIZE, TW_UINT8, 1, 0, group, nullptr));
            } else if (rank == 1) {
                EXPECT_OK(tw_receive(own, SIZE, TW_UINT8, 0, 0, group, nullptr));
                EXPECT_TRUE(std::string(own, SIZE) == pattern(SIZE, round));
            }
        };

        move(0);
        move(1); // by now it has all its rails
        if (rank == 0) {
            std::string verbs = verbs_of([&] { move(2); });

            EXPECT_EQ(occurrences(verbs, "reg_mr device=rxe0 length=5"), 0U) << verbs;
        } else {
            move(2);
        }
        EXPECT_OK(tw_window_destroy(window));
    });
    unsetenv("UCX_RNDV_SCHEME");
}
