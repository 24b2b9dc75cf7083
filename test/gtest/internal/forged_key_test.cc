// A key comes from a peer, so whatever it says, it opens no more than its region.
#include "faulty_peer.h"

#include "../api/fixture.h"

class ForgedKey : public testing::Test {
protected:
    ~ForgedKey() override
    {
        ucp_rkey_destroy(rkey);
        ucp_rkey_buffer_release(packed);
    }

    // Returns the region's address. With no address given, the library allocates.
    uint64_t map(Peer &owner, void *address, unsigned rights)
    {
        ucp_mem_map_params_t params{};
        ucp_mem_attr_t attr{UCP_MEM_ATTR_FIELD_ADDRESS};
        size_t size = 0;

        params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                            UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_PROT;
        params.address = address;
        params.length = 16;
        params.flags = address == nullptr ? UCP_MEM_MAP_ALLOCATE : 0;
        params.prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE | rights;
        require(ucp_mem_map(owner.context, &params, &memh));
        require(ucp_rkey_pack(owner.context, memh, &packed, &size));
        require(ucp_mem_query(memh, &attr));
        return reinterpret_cast<uintptr_t>(attr.address);
    }

    // Through an endpoint to the region's own context.
    void expect_no_put_at(char *target)
    {
        ucp_ep_h ep = peer.connect(peer.address());
        ucs_status_t status = UCS_OK;

        require(ucp_ep_rkey_unpack(ep, packed, &rkey));
        log_of([&] {
            status = wait(
                ucp_put_nbx(ep, "!", 1, reinterpret_cast<uintptr_t>(target), rkey, Param().get()));
            status = status != UCS_OK ? status : wait(ucp_ep_flush_nbx(ep, Param().get()));
        });
        EXPECT_NE(status, UCS_OK);
        EXPECT_EQ(*target, '\0');
    }

    static constexpr unsigned BOTH = UCP_MEM_MAP_PROT_REMOTE_READ | UCP_MEM_MAP_PROT_REMOTE_WRITE;
    char memory[32] = "";
    Peer peer{PeerOptions{Settings{{"TLS", "self,posix"}}}};
    ucp_mem_h memh = nullptr;
    void *packed = nullptr;
    ucp_rkey_h rkey = nullptr;
};

TEST_F(ForgedKey, ItCannotMoveARegionOfThisContext)
{
    uint64_t address = map(peer, memory, BOTH);

    faulty_peer_forge_key(packed, FAULTY_KEY_ADDRESS, address + 16);
    expect_no_put_at(memory + 16);
}

TEST_F(ForgedKey, ItCannotLengthenOne)
{
    map(peer, memory, BOTH);
    faulty_peer_forge_key(packed, FAULTY_KEY_LENGTH, 32);
    expect_no_put_at(memory + 16);
}

TEST_F(ForgedKey, ItCannotAddRights)
{
    map(peer, memory, UCP_MEM_MAP_PROT_REMOTE_READ);
    faulty_peer_forge_key(packed, FAULTY_KEY_RIGHTS, BOTH);
    expect_no_put_at(memory);
}

TEST_F(ForgedKey, ItCannotReviveOneThatIsUnmapped)
{
    map(peer, memory, BOTH);
    require(ucp_mem_unmap(peer.context, memh));
    faulty_peer_forge_key(packed, FAULTY_KEY_SECRET, 0);
    expect_no_put_at(memory);
}

TEST_F(ForgedKey, ItCannotMisalignTheWordsOfAMapping)
{
    Peer owner({Settings{{"TLS", "posix"}}});
    uint64_t address = map(owner, nullptr, BOTH);
    void *pointer = nullptr;

    faulty_peer_forge_key(packed, FAULTY_KEY_ADDRESS, address - 4);
    require(ucp_ep_rkey_unpack(peer.connect(owner.address()), packed, &rkey));
    EXPECT_EQ(ucp_rkey_ptr(rkey, address, &pointer), UCS_ERR_UNREACHABLE);
    peer.close_all();
}
