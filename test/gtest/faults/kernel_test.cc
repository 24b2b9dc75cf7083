// What the manual pages allow the kernel to do, and it seldom does.
#include "../api/region.h"
#include "call_double.h"
#include "conversation.h"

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
