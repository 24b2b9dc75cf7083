// A job: a process for each rank of a group.
#ifndef TEST_GROUP_JOB_H
#define TEST_GROUP_JOB_H

#include "../support.h"

#include <atomic>
#include <fstream>
#include <numeric>
#include <tagwire/group.h>
#include <thread>

// Where the ranks seem to be. A rank that may use only the network (tcp, or the transport that
// TEST_NETWORK names) is a host of its own.
enum Placement { ONE_HOST, OWN_HOSTS, MIXED };

inline std::string placement_name(const testing::TestParamInfo<Placement> &info)
{
    return info.param == ONE_HOST ? "OneHost" : info.param == OWN_HOSTS ? "OwnHosts" : "Mixed";
}

class Placed : public testing::TestWithParam<Placement> {};

// NOLINTBEGIN(bugprone-macro-parentheses): a type takes none
#define FOR_EACH_PLACEMENT(suite)   \
    class suite : public Placed {}; \
    INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(ONE_HOST, OWN_HOSTS, MIXED), placement_name)
// NOLINTEND(bugprone-macro-parentheses)

// The time-out only turns a hang into a failure.
inline const tw_group_options_t quiet{.timeout = 60, .is_quiet = 1};

inline std::string last_error()
{
    return tw_last_error()->text;
}

inline std::vector<int> blamed()
{
    return {tw_last_error()->ranks, tw_last_error()->ranks + tw_last_error()->rank_count};
}

#define ASSERT_OK(call) ASSERT_EQ(call, UCS_OK) << last_error()
#define EXPECT_OK(call) EXPECT_EQ(call, UCS_OK) << last_error()

// A value that a job's processes share.
template <typename Value>
class Shared {
public:
    Shared()
        : value(new (mmap(nullptr, sizeof(Value), PROT_READ | PROT_WRITE,
                          MAP_SHARED | MAP_ANONYMOUS, -1, 0)) Value())
    {
    }
    Shared(const Shared &) = delete;
    Shared &operator=(const Shared &) = delete;
    ~Shared() { munmap(value, sizeof(Value)); }

    Value &operator*() const { return *value; }
    Value *operator->() const { return value; }

private:
    Value *value;
};

// Waits outside the library.
inline void sleep_until(const std::function<bool()> &is_done)
{
    repeat_until(is_done, [] { usleep(500); });
}

inline bool is_stopped(pid_t process)
{
    std::ifstream stat("/proc/" + std::to_string(process) + "/stat");
    std::string line;

    return std::getline(stat, line) && contains(line, ") T ");
}

inline bool has_exited(pid_t process)
{
    std::ifstream stat("/proc/" + std::to_string(process) + "/stat");
    std::string line;

    return !std::getline(stat, line) || contains(line, ") Z ");
}

inline void place(Placement placement, int rank)
{
    if (placement == OWN_HOSTS || (placement == MIXED && rank % 3 == 1)) {
        const char *network = getenv("TEST_NETWORK");

        setenv("UCX_TLS", (std::string("self,") + (network != nullptr ? network : "tcp")).c_str(),
               1);
    }
}

// An id from a process of its own, since a process with threads should not fork.
class Id {
public:
    Id()
        : maker(start_child([&] {
              require(tw_unique_id(&quiet, &made->id));
              made->is_ready = true;
              pause();
          }))
    {
        sleep_until([&] { return made->is_ready.load(); });
    }
    Id(const Id &) = delete;
    Id &operator=(const Id &) = delete;
    ~Id()
    {
        kill(maker, SIGKILL);
        waitpid(maker, nullptr, 0);
    }

    const tw_unique_id_t *get() const { return &made->id; }

private:
    struct Made {
        tw_unique_id_t id;
        std::atomic<bool> is_ready;
    };
    Shared<Made> made;
    pid_t maker;
};

inline void join_or_bury(pid_t child)
{
    int status = -1;

    waitpid(child, &status, 0);
    EXPECT_TRUE(status == 0 || status == SIGKILL) << "a rank ended with " << status;
}

// The body may replace the group, or destroy it and leave NULL. A rank may kill itself.
inline void run_job(int size, Placement placement,
                    const std::function<void(tw_group_t *&, int)> &body,
                    const tw_group_options_t &options = quiet)
{
    std::vector<pid_t> ranks(size);
    Id id;

    for (int rank = 0; rank < size; rank++) {
        ranks[rank] = start_child([&] {
            tw_group_t *group = nullptr;

            place(placement, rank);
            ASSERT_OK(tw_group_from_id(id.get(), rank, size, &options, &group));
            body(group, rank);
            tw_group_destroy(group);
        });
    }
    std::for_each(ranks.begin(), ranks.end(), join_or_bury);
}

// Shows that a group works.
inline void expect_sum_of_ranks(tw_group_t *group)
{
    int size = tw_group_size(group);
    int sum = tw_group_rank(group);

    EXPECT_OK(tw_all_reduce(&sum, &sum, 1, TW_INT32, TW_SUM, group, nullptr));
    EXPECT_EQ(sum, size * (size - 1) / 2);
}

inline void shrink_in_place(tw_group_t *&group, const std::vector<int> &excluded = {})
{
    tw_group_t *smaller = nullptr;

    require(tw_group_shrink(group, excluded.data(), static_cast<int>(excluded.size()), &smaller));
    tw_group_destroy(std::exchange(group, smaller));
}

inline std::vector<int> former_ranks(const tw_group_t *group)
{
    std::vector<int> ranks(tw_group_size(group));

    for (int rank = 0; rank < tw_group_size(group); rank++) {
        ranks[rank] = tw_group_former_rank(group, rank);
    }
    return ranks;
}

inline int from_environment(const char *name, int otherwise)
{
    return getenv(name) != nullptr ? std::stoi(getenv(name)) : otherwise;
}

#endif
