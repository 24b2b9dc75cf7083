// The library's own threads.
#include "../support.h"

#include <csignal>

extern "C" {
#include <ucs/sys/thread.h>
}

TEST(OwnThread, BlocksTheProgramsSignalsButNotItsOwnFaults)
{
    auto read_mask = [](void *mask) -> void * {
        pthread_sigmask(SIG_SETMASK, nullptr, static_cast<sigset_t *>(mask));
        return nullptr;
    };
    pthread_t thread{};
    sigset_t blocked{};

    ASSERT_TRUE(ucs_thread_start(&thread, "test", read_mask, &blocked));
    pthread_join(thread, nullptr);
    for (int number : {SIGINT, SIGTERM, SIGALRM, SIGUSR1, SIGCHLD, SIGPIPE}) {
        EXPECT_EQ(sigismember(&blocked, number), 1) << number;
    }
    for (int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) {
        EXPECT_EQ(sigismember(&blocked, number), 0) << number;
    }
}
