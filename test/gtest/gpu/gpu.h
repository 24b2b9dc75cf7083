// GPU memory for tests, on whichever libcuda.so.1 the loader finds: the double, or a real driver.
// A process cannot fork once it has started the driver, so each test runs in children.
#ifndef TEST_GPU_GPU_H
#define TEST_GPU_GPU_H

#include "../api/guest.h"
#include "device_double.h"

#include <cuda.h>
#include <dlfcn.h>

#define TEXT_OF(name) #name
#define DRIVER(name) driver_call<decltype(name)>(TEXT_OF(name))
#define CU(name, ...) ASSERT_EQ(DRIVER(name)(__VA_ARGS__), CUDA_SUCCESS)

#define ONLY_ON_THE_DOUBLE(why)                     \
    if (getenv("TEST_REAL_GPU") != nullptr) {       \
        GTEST_SKIP() << "only the double can " why; \
    }

template <typename Function>
Function *driver_call(const char *name)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);

    if (library == nullptr) {
        throw std::runtime_error(dlerror());
    }
    return reinterpret_cast<Function *>(dlsym(library, name));
}

// How often the double has seen this; see test/doubles/cuda/count.h.
inline unsigned long count_of(const char *name)
{
    return driver_call<unsigned long(const char *)>("cuda_double_count")(name);
}

inline void start_gpu(CUdevice device = 0)
{
    CUcontext context = nullptr;

    CU(cuInit, 0);
    CU(cuDevicePrimaryCtxRetain, &context, device);
    CU(cuCtxSetCurrent, context);
}

// SEGMENTS and POOL are created as shareable; the two PRIVATE kinds are not.
enum Kind { HOST, DEVICE, MANAGED, POOL, PRIVATE_POOL, SEGMENTS, PRIVATE_SEGMENTS };

class Memory {
public:
    Memory(Kind wanted, size_t length)
        : size(length), kind(wanted), own(kind == HOST ? size + 1 : 0, '\0')
    {
        allocate();
    }
    Memory(Kind wanted, const std::string &bytes) : Memory(wanted, bytes.size()) { fill(bytes); }
    Memory(const Memory &) = delete;
    Memory &operator=(const Memory &) = delete;
    ~Memory() { release(); }

    char *data() { return kind == HOST ? own.data() : reinterpret_cast<char *>(pointer); }

    void fill(const std::string &bytes) { copy(data(), bytes.data(), bytes.size()); }

    std::string text()
    {
        std::string bytes(size, '\0');

        copy(bytes.data(), data(), size);
        return bytes;
    }

    // Puts new physical memory behind the addresses, as an allocator that has shrunk and grown
    // does.
    void replace_segments()
    {
        unmap_segments();
        map_segments();
    }

    const size_t size;

private:
    void copy(void *to, const void *from, size_t length) const
    {
        if (kind == HOST) {
            memcpy(to, from, length);
        } else if (length > 0) {
            CU(cuMemcpy, reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from),
               length);
            CU(cuCtxSynchronize);
        }
    }

    void allocate()
    {
        CUmemPoolProps shareable{CU_MEM_ALLOCATION_TYPE_PINNED, BY_DESCRIPTOR, LOCATION};

        if (kind == DEVICE) {
            CU(cuMemAlloc, &pointer, size + 1);
        } else if (kind == MANAGED) {
            CU(cuMemAllocManaged, &pointer, size + 1, CU_MEM_ATTACH_GLOBAL);
        } else if (kind == POOL) {
            CU(cuMemPoolCreate, &pool, &shareable);
            CU(cuMemAllocFromPoolAsync, &pointer, size + 1, pool, nullptr);
        } else if (kind == PRIVATE_POOL) {
            CU(cuMemAllocAsync, &pointer, size + 1, nullptr);
        } else if (kind != HOST) {
            CU(cuMemAddressReserve, &pointer, reserved(), 0, 0, 0);
            map_segments();
        }
        if (kind != HOST) {
            CU(cuCtxSynchronize);
        }
    }

    void map_segments() const
    {
        CUmemAllocationProp properties{CU_MEM_ALLOCATION_TYPE_PINNED,
                                       kind == SEGMENTS ? BY_DESCRIPTOR : CU_MEM_HANDLE_TYPE_NONE,
                                       LOCATION};
        const CUmemAccessDesc access{LOCATION, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

        for (size_t at = 0; at < reserved(); at += SEGMENT) {
            CUmemGenericAllocationHandle segment = 0;

            CU(cuMemCreate, &segment, SEGMENT, &properties, 0);
            CU(cuMemMap, pointer + at, SEGMENT, 0, segment, 0);
            CU(cuMemRelease, segment);
        }
        CU(cuMemSetAccess, pointer, reserved(), &access, 1);
    }

    void unmap_segments() const
    {
        for (size_t at = 0; at < reserved(); at += SEGMENT) {
            CU(cuMemUnmap, pointer + at, SEGMENT);
        }
    }

    void release() const
    {
        if (kind >= SEGMENTS) {
            unmap_segments();
            CU(cuMemAddressFree, pointer, reserved());
        } else if (kind != HOST) {
            CU(cuMemFree, pointer);
        }
        if (pool != nullptr) {
            CU(cuMemPoolDestroy, pool);
        }
    }

    size_t reserved() const { return (size / SEGMENT + 1) * SEGMENT; }

    static constexpr size_t SEGMENT = 2 * MiB;
    static constexpr CUmemLocation LOCATION{CU_MEM_LOCATION_TYPE_DEVICE, 0};
    static constexpr auto BY_DESCRIPTOR = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    const Kind kind;
    std::string own;
    CUdeviceptr pointer = 0;
    CUmemoryPool pool = nullptr;
};

// One of two processes, with a worker and an endpoint to the other's.
struct Side {
    Side(int index, int socket, const Settings &settings)
        : is_first(index == 0), channel(socket),
          peer({settings, DATA_FEATURES | UCP_FEATURE_WAKEUP})
    {
        std::string address = peer.address();

        EXPECT_GT(write(channel, address.data(), address.size()), 0);
        address.resize(4096);
        EXPECT_GT(read(channel, address.data(), address.size()), 0);
        ep = peer.connect(address, &failure);
    }

    // Gives the other's text, once both have come this far.
    std::string exchange(const std::string &text = "")
    {
        void *send = start_send(ep, text, 1000);
        std::string other = receive(peer.worker, 4096, 1000);

        require(wait(send));
        return other;
    }

    ucs_status_t send(Memory &from)
    {
        return wait(ucp_tag_send_nbx(ep, from.data(), from.size, 1, Param().get()));
    }

    ucs_status_t take(Memory &to)
    {
        return wait(ucp_tag_recv_nbx(peer.worker, to.data(), to.size, 1, FULL_MASK, Param().get()));
    }

    // From the first to the second.
    void cross(Kind from, Kind to, size_t size, int seed = 0)
    {
        Memory memory(is_first ? from : to,
                      is_first ? pattern(size, seed) : std::string(size, '.'));

        EXPECT_EQ(is_first ? send(memory) : take(memory), UCS_OK);
        EXPECT_TRUE(memory.text() == pattern(size, seed)) << from << " to " << to << ", " << size;
    }

    // Returns once the other has come this far too. Only `is_progressing` lets messages move.
    void meet(bool is_progressing = false) const
    {
        char word = 0;

        EXPECT_EQ(write(channel, &word, 1), 1);
        if (is_progressing) {
            progress_until([&] { return recv(channel, &word, 1, MSG_DONTWAIT) == 1; });
        } else {
            EXPECT_EQ(read(channel, &word, 1), 1);
        }
    }

    const bool is_first;
    const int channel;
    Failure failure;
    Peer peer;
    ucp_ep_h ep = nullptr;
};

inline Settings with(Settings settings, const Settings &more)
{
    settings.insert(more.begin(), more.end());
    return settings;
}

inline void in_two_processes(const Settings &settings, const std::function<void(Side &)> &body,
                             const Settings &for_the_second = {})
{
    int sockets[2];
    pid_t children[2];

    ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets), 0);
    for (int index : {0, 1}) {
        children[index] = start_child([&] {
            prctl(PR_SET_PTRACER, getppid()); // so that Yama lets the two take descriptors
            auto side = std::make_unique<Side>(
                index, sockets[index], index == 0 ? settings : with(settings, for_the_second));

            start_gpu(); // after the worker, as a program may
            body(*side);
            if (side->failure.calls == 0 && side->ep != nullptr) {
                side->exchange();
            }
            side.reset();
            if (getenv("TEST_REAL_GPU") == nullptr) {
                EXPECT_EQ(count_of("live_objects"), 0U);
            }
        });
    }
    for (int index : {0, 1}) {
        join_child(children[index]);
        close(sockets[index]);
    }
}

// A worker that sends to itself.
struct Loop : Peer {
    explicit Loop(const Settings &settings = {})
        : Peer({settings, DATA_FEATURES | UCP_FEATURE_WAKEUP}), ep(connect(address(), &failure))
    {
    }

    ucs_status_t move(Memory &from, Memory &to, const Param &param = {})
    {
        void *send = ucp_tag_send_nbx(ep, from.data(), from.size, 1, &param);

        if (UCS_PTR_IS_ERR(send)) {
            return UCS_PTR_STATUS(send);
        }
        ucs_status_t status =
            wait(ucp_tag_recv_nbx(worker, to.data(), to.size, 1, FULL_MASK, Param().get()));
        wait(send);
        return status;
    }

    bool moves(Kind from_kind, Kind to_kind, size_t size = 3 * MiB)
    {
        Memory from(from_kind, pattern(size));
        Memory to(to_kind, size);

        return move(from, to) == UCS_OK && to.text() == pattern(size);
    }

    Failure failure;
    ucp_ep_h ep;
};

inline void with_gpu(const std::function<void()> &body)
{
    in_child([&] {
        start_gpu();
        body();
    });
}

struct Mapped {
    // Each side maps its memory, and gets the other's key.
    Mapped(Side &side, Memory &memory) : context(side.peer.context)
    {
        ucp_mem_map_params_t params{};
        void *packed = nullptr;
        size_t size = 0;

        params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
        params.address = memory.data();
        params.length = memory.size;
        require(ucp_mem_map(context, &params, &memh));
        require(ucp_rkey_pack(context, memh, &packed, &size));
        EXPECT_LT(size, 256U);
        require(ucp_ep_rkey_unpack(
            side.ep, side.exchange({static_cast<char *>(packed), size}).data(), &rkey));
        ucp_rkey_buffer_release(packed);
        address =
            std::stoull(side.exchange(std::to_string(reinterpret_cast<uintptr_t>(memory.data()))));
    }
    Mapped(const Mapped &) = delete;
    Mapped &operator=(const Mapped &) = delete;
    ~Mapped()
    {
        ucp_rkey_destroy(rkey);
        unmap();
    }

    void unmap()
    {
        if (memh != nullptr) {
            ucp_mem_unmap(context, std::exchange(memh, nullptr));
        }
    }

    void *put(Side &side, Memory &from) const
    {
        return ucp_put_nbx(side.ep, from.data(), from.size, address, rkey, Param().get());
    }

    void *get(Side &side, Memory &to) const
    {
        return ucp_get_nbx(side.ep, to.data(), to.size, address, rkey, Param().get());
    }

    ucp_context_h context;
    ucp_mem_h memh = nullptr;
    ucp_rkey_h rkey = nullptr;
    uint64_t address = 0;
};

#endif
