// Send and receive by rank.
#include "job.h"

#include <set>

FOR_EACH_PLACEMENT(Messages);

TEST_P(Messages, GoRoundARingByTagAndInOrder)
{
    for (int size : {1, 4}) {
        run_job(size, GetParam(), [&](tw_group_t *group, int rank) {
            int from = (rank + size - 1) % size;

            for (size_t length : {0 * MiB, size_t{8}, 3 * MiB}) {
                std::string sent[] = {pattern(length, rank), pattern(length, rank + 10),
                                      pattern(length, rank + 20)};
                tw_request_t *sends[3];
                std::string got(length, '\0');

                for (int i = 0; i < 3; i++) {
                    ASSERT_OK(tw_send(sent[i].data(), length, TW_UINT8, (rank + 1) % size,
                                      i == 2 ? INT32_MAX : 0, group, &sends[i]));
                }
                expect_sum_of_ranks(group);
                for (int i : {2, 0, 1}) {
                    ASSERT_OK(tw_receive(got.data(), length, TW_UINT8, from, i == 2 ? INT32_MAX : 0,
                                         group, nullptr));
                    EXPECT_TRUE(got == pattern(length, from + 10 * i));
                }
                for (tw_request_t *send : sends) {
                    EXPECT_OK(tw_request_wait(send));
                }
            }
        });
    }
}

// Of 8 ranks, 3 and 5 are no neighbors of 0. The senders leave at once.
TEST_P(Messages, AReceiveFromAnyRankNamesItsSender)
{
    Shared<std::atomic<int>> gone;

    run_job(8, GetParam(), [&](tw_group_t *&group, int rank) {
        std::set<int> senders;

        if (rank != 0) {
            EXPECT_OK(tw_send(&rank, 1, TW_INT32, 0, 7, group, nullptr));
            tw_group_destroy(std::exchange(group, nullptr));
            ++*gone;
            return;
        }
        sleep_until([&] { return *gone == 7; });
        for (int i = 1; i < 8; i++) {
            int value = -1, sender = -2;

            ASSERT_OK(tw_receive_any(&value, 1, TW_INT32, &sender, 7, group, nullptr));
            EXPECT_EQ(value, sender);
            senders.insert(sender);
        }
        EXPECT_EQ(senders.size(), 7U);
    });
}

TEST_P(Messages, OutliveASenderThatHasLeftAndNoFurtherOneIsAwaited)
{
    Shared<std::atomic<bool>> is_gone;

    run_job(2, GetParam(), [&](tw_group_t *&group, int rank) {
        int value = 42 * rank;

        if (rank == 1) {
            EXPECT_OK(tw_send(&value, 1, TW_INT32, 0, 0, group, nullptr));
            tw_group_destroy(std::exchange(group, nullptr));
            *is_gone = true;
            return;
        }
        sleep_until([&] { return is_gone->load(); });
        EXPECT_OK(tw_receive(&value, 1, TW_INT32, 1, 0, group, nullptr));
        EXPECT_EQ(value, 42);
        EXPECT_EQ(tw_receive(&value, 1, TW_INT32, 1, 0, group, nullptr), TW_ERR_RANK_FAILED);
        EXPECT_CONTAINS(last_error(), "has left the group");
    });
}

TEST_P(Messages, MustAgreeInCountAndType)
{
    const std::tuple<size_t, tw_type_t, const char *> receives[] = {
        {3, TW_INT32,
         "rank 0 called send(count=2, type=int32), but rank 1 called receive(count=3, type=int32, "
         "from rank 0, tag=0)"},
        {2, TW_FLOAT32, "type=int32), but rank 1 called receive(count=2, type=float32"},
        {1, TW_INT32, "rank 0 called send with more than 4 bytes"}};

    run_job(2, GetParam(), [&](tw_group_t *&group, int rank) {
        for (const auto &receive : receives) {
            int data[3] = {};

            EXPECT_EQ(rank == 0 ? tw_send(data, 2, TW_INT32, 1, 0, group, nullptr)
                                : tw_receive(data, std::get<0>(receive), std::get<1>(receive), 0, 0,
                                             group, nullptr),
                      rank == 0 ? UCS_OK : TW_ERR_MISMATCH);
            EXPECT_EQ(tw_barrier(group, nullptr), TW_ERR_MISMATCH);
            EXPECT_CONTAINS(last_error(), std::get<2>(receive));
            shrink_in_place(group);
        }
    });
}

TEST_P(Messages, AFloodOfPendingReceivesEnds)
{
    run_job(2, GetParam(), [](tw_group_t *group, int rank) {
        std::vector<tw_request_t *> requests(100000);
        std::vector<int> values(requests.size());

        for (size_t i = 0; rank == 0 && i < values.size(); i++) {
            require(tw_receive(&values[i], 1, TW_INT32, 1, 0, group, &requests[i]));
        }
        EXPECT_OK(tw_barrier(group, nullptr));
        for (int i = 0; i < static_cast<int>(values.size()); i++) {
            require(rank == 0 ? tw_request_wait(requests[i])
                              : tw_send(&i, 1, TW_INT32, 0, 0, group, nullptr));
            ASSERT_EQ(values[i], rank == 0 ? i : 0);
        }
    });
}
