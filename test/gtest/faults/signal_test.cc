// The program's signals are its own, and may interrupt any call.
#include "call_double.h"
#include "conversation.h"

#include <csignal>
#include <fstream>
#include <sys/time.h>
#include <thread>

namespace {

class Signals : public testing::TestWithParam<Path> {
protected:
    // From the making of the workers to their end.
    static void run_both_meetings(const std::function<void()> &between_steps = progress_a_little)
    {
        const PeerOptions options{GetParam().settings, DATA_FEATURES | UCP_FEATURE_WAKEUP};

        EXPECT_EQ(log_of([&] {
                      signal(SIGABRT, SIG_DFL); // log_of's handler would pass for the library's
                      Peer first(options);
                      Peer second(options);

                      for (Meeting meeting : {Meeting::BY_ADDRESS, Meeting::AT_LISTENER}) {
                          EXPECT_TRUE(converse(first, second, meeting, [&] {
                              between_steps();
                              ucp_worker_arm(first.worker);
                          }));
                      }
                  }),
                  "");
    }

    // The kernel's own record of what is blocked, ignored and caught.
    static std::string dispositions()
    {
        std::ifstream status("/proc/self/status");
        std::string lines;

        for (std::string line; std::getline(status, line);) {
            for (const char *name : {"SigBlk", "SigIgn", "SigCgt"}) {
                lines += contains(line, name) ? line + "\n" : "";
            }
        }
        return lines;
    }
};
ON_PATHS(Signals, conversation_paths(transports_between_workers()));

TEST_P(Signals, DispositionsAndTheMaskAreNeverChanged)
{
    // With its first thread, glibc starts to catch a signal of its own.
    static const std::string at_first = (std::thread([] {}).join(), dispositions());
    unsigned steps = 0;

    in_child([&] {
        run_both_meetings([&] {
            progress_all();
            if (steps++ % 64 == 0) {
                EXPECT_EQ(dispositions(), at_first);
            }
        });
        EXPECT_CONTAINS(at_first, "SigCgt");
        EXPECT_EQ(dispositions(), at_first);
    });
}

TEST_P(Signals, AnyCallMayFailWithEintr)
{
    for (unsigned seed = 0; seed < (rdma_devices() == nullptr ? 12 : 2) && !HasFailure(); seed++) {
        call_double_interrupt(seed);
        EXPECT_NO_THROW(run_both_meetings());
        EXPECT_NE(call_double_rest(), nullptr);
    }
}

TEST_P(Signals, ARealStormChangesNothing)
{
    static volatile sig_atomic_t count;

    in_child([] {
        const suseconds_t pause = rdma_devices() == nullptr ? 100 : 2000;
        const itimerval storm{{0, pause}, {0, pause}};
        struct sigaction action {}; // without SA_RESTART
        Peer sleeper({GetParam().settings, UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP});

        action.sa_handler = [](int) { count = count + 1; };
        ASSERT_EQ(sigaction(SIGALRM, &action, nullptr), 0);
        ASSERT_EQ(setitimer(ITIMER_REAL, &storm, nullptr), 0);
        while (count < 500 && !HasFailure()) {
            run_both_meetings();
            EXPECT_EQ(ucp_worker_wait(sleeper.worker), UCS_OK);
        }
    });
}

} // namespace
