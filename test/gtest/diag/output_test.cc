// Logs and dumps that cannot be written, which must never end the program.
#include "diag.h"

#include <cinttypes>
#include <csignal>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

class Output : public testing::Test, protected InFolder {
protected:
    static void cause_a_log_line()
    {
        EXPECT_EQ(ucp_config_modify(nullptr, nullptr, nullptr), UCS_ERR_INVALID_PARAM);
    }

    static bool is_pending(int number)
    {
        sigset_t pending;

        sigpending(&pending);
        return sigismember(&pending, number) != 0;
    }

    // As ucx_doctor does. False if the worker hangs up without a dump.
    static bool gets_a_dump(const Peer &peer)
    {
        std::string address = peer.address();
        ucp_worker_address_attr_t attr{UCP_WORKER_ADDRESS_ATTR_FIELD_UID, 0};
        sockaddr_un name{AF_UNIX, ""};
        int asker = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0);
        ssize_t got = -1;
        char byte = 0;

        require(ucp_worker_address_query(reinterpret_cast<ucp_address_t *>(address.data()), &attr));
        int length = snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1,
                              "tagwire-doctor-%016" PRIx64, attr.worker_uid);
        EXPECT_EQ(connect(asker, reinterpret_cast<sockaddr *>(&name),
                          offsetof(sockaddr_un, sun_path) + 1 + length),
                  0);
        progress_until([&] { return (got = recv(asker, &byte, 1, 0)) >= 0; });
        close(asker);
        return got > 0;
    }

    // Room for a line of the log, and not for a dump.
    static std::string log_under_size_limit(const std::function<void()> &action)
    {
        return log_of([&] {
            Limit small(RLIMIT_FSIZE, KiB);

            action();
        });
    }
};

TEST_F(Output, ALogThatNobodyReadsRaisesNoSignalAndTakesNoneOfThePrograms)
{
    in_child([] {
        sigset_t broken_pipe;
        int ends[2];

        ASSERT_EQ(pipe(ends), 0);
        close(ends[0]);
        dup2(ends[1], STDERR_FILENO);
        signal(SIGPIPE, SIG_DFL);
        cause_a_log_line();

        sigemptyset(&broken_pipe);
        sigaddset(&broken_pipe, SIGPIPE);
        pthread_sigmask(SIG_BLOCK, &broken_pipe, nullptr);
        cause_a_log_line();
        EXPECT_FALSE(is_pending(SIGPIPE));
        raise(SIGPIPE);
        cause_a_log_line();
        EXPECT_TRUE(is_pending(SIGPIPE));
    });
}

TEST_F(Output, ALogGoesNowhereWhenAConnectionHasTakenTheNumberOfStderr)
{
    in_child([] {
        Peer sender(PeerOptions{{{"TLS", "tcp"}}});
        Peer receiver(PeerOptions{{{"TLS", "tcp"}}});
        ucp_ep_h ep = sender.connect(receiver.address());
        struct stat file {};

        close(STDERR_FILENO);
        EXPECT_TRUE(crosses(ep, receiver.worker, 8));
        ASSERT_TRUE(fstat(STDERR_FILENO, &file) == 0 && S_ISSOCK(file.st_mode));
        cause_a_log_line();
        EXPECT_TRUE(crosses(ep, receiver.worker, 8));
    });
}

TEST_F(Output, ALogGoesToAFileThatTheProgramHasOpenedInPlaceOfStderr)
{
    in_child([] {
        close(STDERR_FILENO);
        ASSERT_EQ(open("log", O_WRONLY | O_CREAT | O_CLOEXEC, 0600), STDERR_FILENO);
        cause_a_log_line();
    });
    EXPECT_CONTAINS(contents_of("log"), "UCX ERROR");
}

TEST_F(Output, ALogEndsAtTheSizeLimit)
{
    EXPECT_EQ(log_under_size_limit([] {
                  for (int i = 0; i < 50; i++) {
                      cause_a_log_line();
                  }
              }).size(),
              KiB);
}

TEST_F(Output, ADumpOverTheSizeLimitNamesItAndKeepsTheLastOne)
{
    Peer peer({});

    require(ucpx_worker_dump(peer.worker, "dump"));
    const std::string last = contents_of("dump");
    EXPECT_CONTAINS(log_under_size_limit([&] {
                        EXPECT_EQ(ucpx_worker_dump(peer.worker, "dump"), UCS_ERR_EXCEEDS_LIMIT);
                    }),
                    "dump: the file is too large; raise ulimit -f");
    EXPECT_EQ(contents_of("dump"), last);
    EXPECT_EQ(std::distance(fs::directory_iterator("."), {}), 1);
}

TEST_F(Output, TheDoctorsQuestionDoesNotKillAWorkerWithASizeLimit)
{
    Peer peer({});

    EXPECT_CONTAINS(log_under_size_limit([&] { EXPECT_FALSE(gets_a_dump(peer)); }),
                    "cannot answer ucx_doctor: the file is too large; raise ulimit -f");
    EXPECT_TRUE(gets_a_dump(peer));
}
