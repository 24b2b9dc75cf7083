// A key comes from a peer, so whatever it says, it opens no more than its region.
#include "faulty_peer.h"

#include "../api/region.h"

#include <optional>

class ForgedKey : public testing::Test {
protected:
    ~ForgedKey() override { ucp_rkey_destroy(rkey); }

    // Returns the region's address. With no address given, the library allocates.
    uint64_t map(Peer &owner, void *address, unsigned rights)
    {
        key = region.emplace(owner, nullptr, 16, address == nullptr, rights, address).packed_key();
        return region->address;
    }

    // Through an endpoint to the region's own context.
    void expect_no_put_at(char *target)
    {
        ucp_ep_h ep = peer.connect(peer.address());
        ucs_status_t status = UCS_OK;

        require(ucp_ep_rkey_unpack(ep, key.data(), &rkey));
        log_of([&] {
            status = wait(
                ucp_put_nbx(ep, "!", 1, reinterpret_cast<uintptr_t>(target), rkey, Param().get()));
            status = status != UCS_OK ? status : wait(ucp_ep_flush_nbx(ep, Param().get()));
        });
        EXPECT_NE(status, UCS_OK);
        EXPECT_EQ(*target, '\0');
    }

    char memory[32] = "";
    Peer peer{PeerOptions{Settings{{"TLS", "self,posix"}}}};
    Peer other{PeerOptions{Settings{{"TLS", "posix"}}}};
    std::optional<Region> region;
    std::string key;
    ucp_rkey_h rkey = nullptr;
};

TEST_F(ForgedKey, ItCannotMoveARegionOfThisContext)
{
    uint64_t address = map(peer, memory, READ_WRITE);

    faulty_peer_forge_key(key.data(), FAULTY_KEY_ADDRESS, address + 16);
    expect_no_put_at(memory + 16);
}

TEST_F(ForgedKey, ItCannotLengthenOne)
{
    map(peer, memory, READ_WRITE);
    faulty_peer_forge_key(key.data(), FAULTY_KEY_LENGTH, 32);
    expect_no_put_at(memory + 16);
}

TEST_F(ForgedKey, ItCannotAddRights)
{
    map(peer, memory, READ);
    faulty_peer_forge_key(key.data(), FAULTY_KEY_RIGHTS, READ_WRITE);
    expect_no_put_at(memory);
}

TEST_F(ForgedKey, ItCannotReviveOneThatIsUnmapped)
{
    map(peer, memory, READ_WRITE);
    region->unmap();
    faulty_peer_forge_key(key.data(), FAULTY_KEY_SECRET, 0);
    expect_no_put_at(memory);
}

TEST_F(ForgedKey, ItCannotMisalignTheWordsOfAMapping)
{
    uint64_t address = map(other, nullptr, READ_WRITE);
    void *pointer = nullptr;

    faulty_peer_forge_key(key.data(), FAULTY_KEY_ADDRESS, address - 4);
    require(ucp_ep_rkey_unpack(peer.connect(other.address()), key.data(), &rkey));
    EXPECT_EQ(ucp_rkey_ptr(rkey, address, &pointer), UCS_ERR_UNREACHABLE);
    peer.close_all();
}
