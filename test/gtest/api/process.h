// A worker here and one in a child process, which runs at the same time and can die.
#ifndef TEST_API_PROCESS_H
#define TEST_API_PROCESS_H

#include "fixture.h"

#include <csignal>

class TwoProcesses : public testing::TestWithParam<Path> {
protected:
    // Runs `body` in a child. Each side then has a worker, and an endpoint to the other.
    void start(const std::function<void()> &body, Failure *failure = nullptr,
               Settings settings = {})
    {
        int sockets[2];

        ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets), 0);
        child = fork();
        channel = sockets[child == 0];
        close(sockets[child != 0]);
        settings.insert(GetParam().settings.begin(), GetParam().settings.end());
        peer = std::make_unique<Peer>(PeerOptions{settings, features});
        tell(peer->address());
        peers_address = hear();
        ep = peer->connect(peers_address, child == 0 ? nullptr : failure);
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            EXPECT_NO_THROW(body());
            peer.reset();
            end_child(HasFailure() ? 1 : 0);
        }
    }

    void tell(const std::string &text) const
    {
        EXPECT_GT(write(channel, text.data(), text.size()), 0);
    }

    std::string hear() const
    {
        std::string text(4096, '\0');

        text.resize(std::max<ssize_t>(0, read(channel, text.data(), text.size())));
        return text;
    }

    int join()
    {
        int status = 0;

        progress_until([&] { return waitpid(child, &status, WNOHANG) == child; });
        child = -1;
        return status;
    }

    void TearDown() override
    {
        if (child > 0 && HasFailure()) {
            kill(child, SIGKILL);
        }
        if (child > 0) {
            EXPECT_EQ(join(), 0);
        }
        close(channel);
    }

    void send_every_size()
    {
        for (size_t size : SIZES) {
            EXPECT_EQ(wait(start_send(ep, pattern(size, size), 1)), UCS_OK);
        }
    }

    void receive_every_size()
    {
        for (size_t size : SIZES) {
            EXPECT_TRUE(receive(peer->worker, SIZES.back(), 1) == pattern(size, size)) << size;
        }
    }

    uint64_t features = DATA_FEATURES;
    std::unique_ptr<Peer> peer;
    std::string peers_address;
    ucp_ep_h ep = nullptr;
    pid_t child = -1;
    int channel = -1;

    // A device, unlike a kernel, tells of a death only by not answering.
    const Settings watchful = rdma_devices() != nullptr ? Settings{{"KEEPALIVE_INTERVAL", "100ms"},
                                                                   {"RC_TIMEOUT", "60ms"},
                                                                   {"UD_TIMEOUT", "2s"}}
                                                        : Settings{};
    const ucs_status_t death =
        rdma_devices() != nullptr ? UCS_ERR_ENDPOINT_TIMEOUT : UCS_ERR_CONNECTION_RESET;
};

#endif
