// Long waits in a short time, by the double of the clock.
#ifndef TEST_FAULTS_HASTE_H
#define TEST_FAULTS_HASTE_H

#include "../api/fixture.h"
#include "call_double.h"

#include <ctime>

const Path OVER_SM = {"sm", {{"TLS", "sm"}}};
const Path OVER_TCP = {"tcp", {{"TLS", "tcp"}}};
const Path OVER_SELF = {"self", {{"TLS", "self"}}};

// The library's own time.
inline double library_seconds()
{
    timespec now{};

    clock_gettime(CLOCK_MONOTONIC, &now);
    return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

inline void progress_for(double seconds)
{
    double end = library_seconds() + seconds;

    progress_until([&] { return library_seconds() > end; });
}

class HastyPair : public Pair {
protected:
    HastyPair() { call_double_hasten_clock(50); }

    ~HastyPair() override
    {
        call_double_rest();
        call_double_hasten_clock(1);
        call_double_set_memory(0);
    }

    // A connect must not time out in the short time that this leaves it.
    void open_with(Settings settings)
    {
        settings["CONNECT_TIMEOUT"] = "inf";
        open({settings});
        ASSERT_TRUE(crosses(ep, receiver->worker, 8));
    }
};

#endif
