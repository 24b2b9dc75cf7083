// A rank that launches, and the checks of what it gets.
#ifndef TEST_LAUNCH_RANK_H
#define TEST_LAUNCH_RANK_H

#include "../support.h"

#include <cmath>
#include <set>
#include <thread>

extern "C" {
#include <group/launch/wire.h>
}

inline std::string card_of(int rank)
{
    return pattern(rank == 1 ? TW_CARD_BYTES : 100 + rank % 256, rank + 2);
}

struct Rank : tw_launch_t {
    tw_group_options_t own_options{.timeout = 30};

    Rank(int own_rank, int group_size) : tw_launch_t{&own_options}
    {
        rank = own_rank;
        size = group_size;
        hold_card(card_of(rank));
    }

    void hold_card(const std::string &bytes)
    {
        card.length = bytes.size();
        memcpy(card.bytes, bytes.data(), bytes.size());
    }

    std::string text() const { return reason.text; }
    std::vector<int> blames() const { return {blamed, blamed + blamed_count}; }

    // Ranks from `first_newcomer` on had the card of TW_ANY_RANK.
    void expect_group(ucs_status_t status, int own_rank, int group_size,
                      int first_newcomer = TW_MAX_RANKS) const
    {
        std::set<int> expected{0};

        ASSERT_EQ(status, UCS_OK) << text();
        ASSERT_EQ(rank, own_rank);
        ASSERT_EQ(size, group_size);
        for (int distance = 1; distance < size; distance *= 2) {
            expected.insert({(rank + distance) % size, (rank + size - distance) % size});
        }
        ASSERT_EQ(contact_count, static_cast<int>(expected.size()));
        EXPECT_EQ(std::set<int>(contacts, contacts + contact_count), expected);
        EXPECT_EQ(contacts[0], 0);
        for (int i = 0; i < contact_count; i++) {
            EXPECT_EQ(std::string(cards[i].bytes, cards[i].bytes + cards[i].length),
                      card_of(contacts[i] < first_newcomer ? contacts[i] : TW_ANY_RANK));
        }
    }

    void expect_failure(ucs_status_t status, ucs_status_t expected, const std::string &part,
                        const std::vector<int> &ranks = {}) const
    {
        EXPECT_EQ(status, expected) << text();
        EXPECT_CONTAINS(text(), part);
        EXPECT_EQ(blames(), ranks);
    }

    // A launch first asks whether it is interrupted when it has slept for 50 ms.
    void when_waiting(const std::function<bool()> &action)
    {
        on_waiting = action;
        own_options.arg = this;
        own_options.is_interrupted = [](void *self) -> int {
            return static_cast<Rank *>(self)->on_waiting();
        };
    }

private:
    std::function<bool()> on_waiting;
};

inline void in_children(int count, const std::function<void(int)> &body)
{
    std::vector<pid_t> children(count);

    for (int i = 0; i < count; i++) {
        children[i] = start_child([&] { body(i); });
    }
    std::for_each(children.begin(), children.end(), join_child);
}

// Returns once a child's launch is waiting, as the rank that `launch` is given.
inline pid_t start_waiting_child(int rank, int size, const std::function<void(Rank &)> &launch)
{
    int ends[2];
    char byte;

    EXPECT_EQ(pipe(ends), 0);
    pid_t child = start_child([&] {
        Rank self(rank, size);
        int asked = 0;

        self.when_waiting([&] { return ++asked == 2 && close(ends[1]) != 0; });
        launch(self);
    });
    close(ends[1]);
    EXPECT_EQ(read(ends[0], &byte, 1), 0);
    close(ends[0]);
    return child;
}

inline void kill_child(pid_t child)
{
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
}

#endif
