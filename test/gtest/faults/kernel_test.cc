// What the manual pages allow the kernel to do, and it seldom does.
#include "../api/region.h"
#include "call_double.h"
#include "conversation.h"

#include <csignal>
#include <poll.h>
#include <sys/epoll.h>

TEST(Kernel, AFixedRegionMayFillTheRoomThatTheNextMappingWouldTake)
{
    const size_t size = MiB;
    const size_t page = getpagesize();
    Peer target({});
    Peer origin({});
    auto reserve = [](size_t length) {
        return static_cast<char *>(
            mmap(nullptr, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    };
    char *room = reserve(size);
    std::vector<char *> plugs;

    munmap(room, size);
    do {
        plugs.push_back(reserve(page));
    } while (plugs.back() < room || plugs.back() >= room + size);
    munmap(plugs.back(), page);
    plugs.pop_back();

    Region region(target, nullptr, size, true, READ_WRITE, room);
    EXPECT_EQ(std::count(room, room + size, '\0'), static_cast<ptrdiff_t>(size));
    ucp_ep_h ep = origin.connect(target.address());
    region.rkey = region.unpack_for(ep);
    EXPECT_EQ(wait(ucp_put_nbx(ep, "!", 1, region.address, region.rkey, Param().get())), UCS_OK);
    origin.close_all();
    EXPECT_EQ(*room, '!');
    for (char *plug : plugs) {
        munmap(plug, page);
    }
}

TEST(Kernel, TheLimitOnLockedMemoryIsNamed)
{
    Peer sender(PeerOptions{{{"TLS", "sm,tcp"}}});
    Peer receiver(PeerOptions{{{"TLS", "sm,tcp"}}});
    ucp_ep_h ep = sender.connect(receiver.address());

    call_double_fail("mmap", EAGAIN);
    EXPECT_CONTAINS(log_of([&] { EXPECT_TRUE(crosses(ep, receiver.worker, 8)); }), "ulimit -l");
    EXPECT_EQ(transport_of(ep), "tcp");
    call_double_fail("mmap", EAGAIN);
    EXPECT_CONTAINS(log_of([&] { EXPECT_ANY_THROW(Region(receiver, nullptr, 8, true)); }),
                    "ulimit -l");
    sender.close_all();
}

class SleepingPeer : public testing::Test {
protected:
    void SetUp() override
    {
        ep = sender.connect(sleeper.address(), &failure);
        EXPECT_TRUE(crosses(ep, sleeper.worker, 8));
        progress_until([&] { return ucp_worker_arm(sleeper.worker) == UCS_OK; });
    }

    const PeerOptions options{{{"TLS", "sm"}}, UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP};
    Failure failure;
    Peer sender{options};
    Peer sleeper{options};
    ucp_ep_h ep = nullptr;
};

TEST_F(SleepingPeer, IsWokenThoughItsSocketTakesNothing)
{
    pollfd events{-1, POLLIN, 0};

    require(ucp_worker_get_efd(sleeper.worker, &events.fd));
    call_double_fail("send", ENOBUFS);
    EXPECT_EQ(start_send(ep, "", 1), nullptr);
    EXPECT_STREQ(call_double_rest(), "send");
    EXPECT_EQ(poll(&events, 1, 0), 1);
    EXPECT_EQ(receive(sleeper.worker, 0, 1), "");
    EXPECT_TRUE(crosses(ep, sleeper.worker, MiB));
    EXPECT_EQ(failure.calls, 0);
}

TEST_F(SleepingPeer, DoesNotTakeAShortageOfMemoryForTheSendersEnd)
{
    call_double_fail("recv", ENOMEM);
    EXPECT_TRUE(crosses(ep, sleeper.worker, 8));
    progress_until([&] { return ucp_worker_arm(sleeper.worker) == UCS_OK; });
    EXPECT_STREQ(call_double_rest(), "recv");
    EXPECT_TRUE(crosses(ep, sleeper.worker, 8));
    EXPECT_EQ(failure.calls, 0);
}

TEST(Kernel, ADestroyedWorkerLeavesTheProgramsEpollSetThoughAChildHasItsDescriptors)
{
    PeerOptions options{{{"TLS", "tcp"}, {"CONNECT_TIMEOUT", "10ms"}},
                        UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP};
    int set = epoll_create1(EPOLL_CLOEXEC);
    epoll_event event{};
    pid_t child = 0;

    options.worker.field_mask = UCP_WORKER_PARAM_FIELD_EVENT_FD;
    options.worker.event_fd = set;
    {
        Peer peer(options);

        child = start_child(pause);
        require(ucp_worker_signal(peer.worker));
        ucp_ep_h ep = peer.connect(peer.address());
        log_of([&] { EXPECT_TRUE(crosses(ep, peer.worker, 8)); }); // which sets the timer
        peer.close_all();
    }
    EXPECT_EQ(TEMP_FAILURE_RETRY(epoll_wait(set, &event, 1, 30)), 0);
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    close(set);
}
