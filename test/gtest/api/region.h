// A target's memory, with an origin's key to it.
#ifndef TEST_API_REGION_H
#define TEST_API_REGION_H

#include "fixture.h"

constexpr unsigned READ =
    UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE | UCP_MEM_MAP_PROT_REMOTE_READ;
constexpr unsigned READ_WRITE = READ | UCP_MEM_MAP_PROT_REMOTE_WRITE;

struct Region {
    // `at` is the memory to use or, if the library allocates, where it must. Without `ep`
    // there is no key.
    Region(const Peer &target, ucp_ep_h ep, size_t size, bool is_allocated,
           unsigned rights = READ_WRITE, void *at = nullptr)
        : context(target.context), own(is_allocated || at != nullptr ? 0 : size)
    {
        ucp_mem_map_params_t params{};
        ucp_mem_attr_t attr{UCP_MEM_ATTR_FIELD_ADDRESS, nullptr, 0, UCS_MEMORY_TYPE_HOST};

        params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                            UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_PROT;
        params.address = own.empty() ? at : own.data();
        params.length = size;
        if (is_allocated) {
            params.flags = UCP_MEM_MAP_ALLOCATE | (at != nullptr ? UCP_MEM_MAP_FIXED : 0);
        }
        params.prot = rights;
        require(ucp_mem_map(context, &params, &memh));
        require(ucp_mem_query(memh, &attr));
        bytes = static_cast<char *>(attr.address);
        address = reinterpret_cast<uintptr_t>(bytes);
        rkey = ep != nullptr ? unpack_for(ep) : nullptr;
    }
    Region(const Region &) = delete;
    Region &operator=(const Region &) = delete;
    ~Region()
    {
        if (rkey != nullptr) {
            ucp_rkey_destroy(rkey);
        }
        unmap();
    }

    std::string packed_key() const
    {
        void *packed = nullptr;
        size_t size = 0;

        require(ucp_rkey_pack(context, memh, &packed, &size));
        EXPECT_LT(size, 256U);
        std::string key(static_cast<char *>(packed), size);
        ucp_rkey_buffer_release(packed);
        return key;
    }

    ucp_rkey_h unpack_for(ucp_ep_h ep) const
    {
        ucp_rkey_h key = nullptr;

        require(ucp_ep_rkey_unpack(ep, packed_key().data(), &key));
        return key;
    }

    void unmap()
    {
        if (memh != nullptr) {
            EXPECT_EQ(ucp_mem_unmap(context, std::exchange(memh, nullptr)), UCS_OK);
        }
    }

    template <typename Word>
    Word &word()
    {
        return *reinterpret_cast<Word *>(bytes);
    }

    ucp_context_h context;
    std::vector<char> own;
    ucp_mem_h memh = nullptr;
    ucp_rkey_h rkey = nullptr;
    char *bytes = nullptr;
    uint64_t address = 0;
};

#endif
