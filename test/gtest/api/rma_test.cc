#include "guest.h"
#include "region.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <ucp/api/ucpx.h>

class Rma : public Pair {
protected:
    void *put(const std::string &bytes, const Region &region, size_t offset = 0)
    {
        return ucp_put_nbx(ep, bytes.data(), bytes.size(), region.address + offset, region.rkey,
                           Param().get());
    }

    void *get(std::string &bytes, const Region &region, size_t offset = 0)
    {
        return ucp_get_nbx(ep, bytes.data(), bytes.size(), region.address + offset, region.rkey,
                           Param().get());
    }

    ucs_status_t flush() { return wait(ucp_ep_flush_nbx(ep, Param().get())); }

    // Then an access that it refuses ends the connection.
    static bool has_device() { return GetParam().name == "rc" || GetParam().name == "dc"; }

    // The error of a write, wherever it shows.
    ucs_status_t result_of(void *write)
    {
        ucs_status_t status = wait(write);

        return status != UCS_OK ? status : flush();
    }

    template <typename Word>
    void check_atomics(Region &region)
    {
        const Word start = Word{0xf0} << (8 * sizeof(Word) - 8) | 0b1100;
        const Word operand = Word{0x30} << (8 * sizeof(Word) - 8) | 0b1010;
        const std::pair<ucp_atomic_op_t, Word> cases[] = {
            {UCP_ATOMIC_OP_ADD, start + operand}, {UCP_ATOMIC_OP_AND, start & operand},
            {UCP_ATOMIC_OP_OR, start | operand},  {UCP_ATOMIC_OP_XOR, start ^ operand},
            {UCP_ATOMIC_OP_SWAP, operand},        {UCP_ATOMIC_OP_CSWAP, start}};
        Param plain = Param().with_type(ucp_dt_make_contig(sizeof(Word)));
        Word reply = 0;
        Param fetching = Param(plain).with_reply(&reply);

        for (auto [op, expected] : cases) {
            region.word<Word>() = start;
            EXPECT_EQ(wait(ucp_atomic_op_nbx(ep, op, &operand, 1, region.address, region.rkey,
                                             &fetching)),
                      UCS_OK);
            EXPECT_EQ(reply, start);
            EXPECT_EQ(region.word<Word>(), expected) << op;
            if (op != UCP_ATOMIC_OP_SWAP && op != UCP_ATOMIC_OP_CSWAP) {
                region.word<Word>() = start;
                EXPECT_EQ(result_of(ucp_atomic_op_nbx(ep, op, &operand, 1, region.address,
                                                      region.rkey, &plain)),
                          UCS_OK);
                EXPECT_EQ(region.word<Word>(), expected) << op;
            }
        }
        reply = 5;
        EXPECT_EQ(wait(ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_CSWAP, &start, 1, region.address,
                                         region.rkey, &fetching)),
                  UCS_OK);
        EXPECT_EQ(region.word<Word>(), 5U);
        EXPECT_EQ(region.bytes[sizeof(Word)], 0);
    }
};
ON_PATHS(Rma, transports());

TEST_P(Rma, AScatterGatherListIsWrittenWholeOrRefusedWhole)
{
    ONLY_TAGWIRE("checks and their messages");
    Region plain(*receiver, ep, SIZES.back() + 8, false);
    Region allocated(*receiver, ep, 100, true);
    std::string large = pattern(SIZES.back(), 1), small = pattern(100, 2), word = "abcd";
    void *buffers[] = {large.data(), nullptr, small.data(), word.data()};
    size_t lengths[] = {large.size(), 0, small.size(), word.size()};
    size_t other_lengths[] = {large.size(), 0, small.size(), 3};
    uint64_t addresses[] = {plain.address + 8, 0, allocated.address, plain.address - 1};
    ucp_rkey_h rkeys[] = {plain.rkey, nullptr, allocated.rkey, plain.rkey};
    ucp_dt_local_sgl_t local = {UCP_DT_LOCAL_SGL_FIELD_BUFFERS | UCP_DT_LOCAL_SGL_FIELD_LENGTHS,
                                buffers, lengths};
    ucp_dt_remote_sgl_t remote = {UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS |
                                      UCP_DT_REMOTE_SGL_FIELD_LENGTHS |
                                      UCP_DT_REMOTE_SGL_FIELD_RKEYS,
                                  addresses, lengths, rkeys};
    Param param = Param().with_type(ucp_dt_make_sgl());
    auto put_list = [&](size_t count) {
        return result_of(
            ucp_put_nbx(ep, &local, count, UCP_REMOTE_ADDR_INVALID, UCP_RKEY_INVALID, &param));
    };
    auto refusal_of = [&](size_t count, ucs_status_t status) {
        return log_of([&] { EXPECT_EQ(put_list(count), status); });
    };

    param.op_attr_mask |= UCP_OP_ATTR_FIELD_REMOTE_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE |
                          UCP_OP_ATTR_FIELD_REMOTE_COUNT;
    param.remote_datatype = ucp_dt_make_sgl();
    param.remote = &remote;
    param.remote_count = 4;
    memset(plain.bytes, '.', large.size() + 8);
    EXPECT_CONTAINS(refusal_of(4, UCS_ERR_INVALID_ADDR), "outside");
    addresses[3] = plain.address + 2;
    EXPECT_CONTAINS(refusal_of(3, UCS_ERR_INVALID_PARAM), "3 local and 4 remote");
    remote.lengths = other_lengths;
    EXPECT_CONTAINS(refusal_of(4, UCS_ERR_INVALID_PARAM), "element 3");
    remote.lengths = lengths;
    EXPECT_EQ(flush(), UCS_OK);
    EXPECT_EQ(std::string(plain.bytes, 16), std::string(16, '.'));

    EXPECT_EQ(put_list(4), UCS_OK);
    EXPECT_TRUE(std::string(plain.bytes, large.size() + 8) == "..abcd.." + large);
    EXPECT_EQ(std::string(allocated.bytes, small.size()), small);
}

TEST_P(Rma, PutsAndGetsMoveEveryByte)
{
    for (bool is_allocated : {false, true}) {
        Region region(*receiver, ep, SIZES.back() + 2, is_allocated);

        for (size_t size : SIZES) {
            std::string sent = pattern(size, size);
            std::string got(size, '\0');

            memset(region.bytes, '.', size + 2);
            EXPECT_EQ(result_of(put(sent, region, 1)), UCS_OK);
            EXPECT_TRUE(std::string(region.bytes, size + 2) == "." + sent + ".") << size;
            EXPECT_EQ(wait(get(got, region, 1)), UCS_OK);
            EXPECT_TRUE(got == sent) << size;
        }
    }
}

TEST_P(Rma, ScatteredBuffersWork)
{
    ONLY_TAGWIRE("puts and gets take any datatype");
    for (bool is_allocated : {false, true}) {
        std::string sent = pattern(300 * KiB);
        std::string got(sent.size(), '\0');
        std::vector<ucp_dt_iov_t> iov = iov_over(got);
        Region region(*receiver, ep, sent.size(), is_allocated);
        GenericType generic;

        EXPECT_EQ(result_of(ucp_put_nbx(ep, &sent, 1, region.address, region.rkey,
                                        Param().with_type(generic.datatype).get())),
                  UCS_OK);
        EXPECT_EQ(wait(ucp_get_nbx(ep, iov.data(), iov.size(), region.address, region.rkey,
                                   Param().with_type(ucp_dt_make_iov()).get())),
                  UCS_OK);
        EXPECT_TRUE(got == sent);
    }
}

TEST_P(Rma, AtomicsOfBothWidthsComputeAndFetch)
{
    for (bool is_allocated : {false, true}) {
        Region region(*receiver, ep, 16, is_allocated);

        memset(region.bytes, 0, 16);
        check_atomics<uint32_t>(region);
        check_atomics<uint64_t>(region);
    }
}

TEST_P(Rma, AFenceOrdersPutsAndGetsOnEveryRoute)
{
    ONLY_TAGWIRE("a fence orders across mapped memory, copies and messages");
    Region plain(*receiver, ep, 2 * MiB, false);
    Region mapped(*receiver, ep, 1, true);
    std::string first = pattern(2 * MiB, 1);
    std::string second = pattern(2 * MiB, 2);
    std::string patch = "patch";
    std::string flag = "!";
    std::string got(first.size(), '\0');
    std::vector<void *> requests;

    for (const std::function<void *()> &post : std::vector<std::function<void *()>>{
             [&] { return put(patch, plain); }, [&] { return put(first, plain); },
             [&] { return get(got, plain); }, [&] { return put(second, plain); },
             [&] { return put(patch, plain); }, [&] { return put(flag, mapped); }}) {
        requests.push_back(post());
        EXPECT_EQ(ucp_worker_fence(sender->worker), UCS_OK);
    }
    progress_until([&] { return mapped.bytes[0] == '!'; });
    EXPECT_TRUE(std::string(plain.bytes, second.size()) == patch + second.substr(patch.size()));
    EXPECT_TRUE(got == first);
    for (void *request : requests) {
        EXPECT_EQ(wait(request), UCS_OK);
    }
}

TEST_P(Rma, AWorkerFlushCoversEveryEndpoint)
{
    ucp_ep_h eps[] = {ep, sender->connect(receiver->address())};
    Region regions[] = {{*receiver, eps[0], 8, false}, {*receiver, eps[1], 8, false}};

    for (int i = 0; i < 4000; i++) {
        EXPECT_EQ(ucp_atomic_post(eps[i % 2], UCP_ATOMIC_POST_OP_ADD, 1, 8, regions[i % 2].address,
                                  regions[i % 2].rkey),
                  UCS_OK);
    }
    EXPECT_EQ(wait(ucp_worker_flush_nbx(sender->worker, Param().get())), UCS_OK);
    EXPECT_EQ(regions[0].word<uint64_t>(), 2000U);
    EXPECT_EQ(regions[1].word<uint64_t>(), 2000U);
}

TEST_P(Rma, AccessesAreHeldToTheKey)
{
    ONLY_TAGWIRE("every access is checked");
    std::string log = log_of([&] {
        for (bool is_allocated : {false, true}) {
            for (size_t size : {size_t{8}, MiB}) {
                open({});
                Region readable(*receiver, ep, size, is_allocated, READ);
                Region gone(*receiver, ep, size, is_allocated);
                std::string bytes = pattern(size);

                EXPECT_EQ(wait(get(bytes, readable, 1)), UCS_ERR_INVALID_ADDR);
                EXPECT_EQ(wait(get(bytes, readable, -1)), UCS_ERR_INVALID_ADDR);
                EXPECT_EQ(result_of(put(bytes, readable)), UCS_ERR_REJECTED);
                EXPECT_EQ(ucp_atomic_add64(ep, 1, readable.address, readable.rkey),
                          UCS_ERR_REJECTED);
                EXPECT_EQ(ucp_atomic_add32(ep, 1, gone.address + 1, gone.rkey),
                          UCS_ERR_INVALID_PARAM);
                gone.unmap();
                Region successor(*receiver, ep, size, is_allocated);
                EXPECT_EQ(result_of(put(bytes, gone)), UCS_ERR_REJECTED);
                EXPECT_EQ(wait(get(bytes, gone)), UCS_ERR_REJECTED);
                EXPECT_EQ(result_of(put(bytes, successor)),
                          has_device() ? UCS_ERR_REJECTED : UCS_OK);
                EXPECT_EQ(readable.word<uint64_t>(), 0U);
            }
        }
    });
    EXPECT_CONTAINS(log, "outside the key's 8");
    EXPECT_CONTAINS(log, "without UCP_MEM_MAP_PROT_REMOTE_WRITE");
}

TEST_P(Rma, AKeyThatHasWorkedStopsWorkingAtTheUnmap)
{
    ONLY_TAGWIRE("every access is checked");
    for (bool is_put : {false, true}) {
        open({});
        Region region(*receiver, ep, MiB, false);
        std::string bytes(MiB, 'x');
        auto access = [&] { return result_of(is_put ? put(bytes, region) : get(bytes, region)); };

        EXPECT_EQ(access(), UCS_OK);
        region.unmap();
        std::fill_n(region.bytes, MiB, '!');
        log_of([&] { EXPECT_EQ(access(), UCS_ERR_REJECTED); });
        EXPECT_TRUE(region.own == std::vector<char>(MiB, '!'));
    }
}

// Over tcp these lengths are gathered or borrowed, and over sm sent as messages or copied by both.
TEST_P(Rma, ABurstOfPutsLandsThoughEachBufferIsReusedAtOnce)
{
    constexpr size_t COUNT = 40;

    for (size_t size : {16 * KiB, 33 * KiB, 128 * KiB - 1, 128 * KiB, MiB + 1}) {
        Region region(*receiver, ep, COUNT * size, false);
        const std::string whole = pattern(COUNT * size, size);
        std::vector<std::string> parts;
        std::vector<void *> puts;

        parts.reserve(COUNT);
        for (size_t i = 0; i < COUNT; i++) {
            puts.push_back(put(parts.emplace_back(whole, i * size, size), region, i * size));
        }
        for (size_t i = 0; i < COUNT; i++) {
            EXPECT_EQ(wait(puts[i]), UCS_OK);
            std::fill(parts[i].begin(), parts[i].end(), '!');
        }
        EXPECT_EQ(flush(), UCS_OK);
        EXPECT_TRUE(std::string(region.bytes, whole.size()) == whole) << size;
    }
}

TEST_P(Rma, AGracefulCloseFlushes)
{
    Region region(*receiver, ep, 8, false);

    EXPECT_EQ(flush(), UCS_OK);
    EXPECT_EQ(wait(put("written", region)), UCS_OK);
    ucp_rkey_destroy(std::exchange(region.rkey, nullptr));
    EXPECT_EQ(wait(sender->start_close(ep)), UCS_OK);
    EXPECT_STREQ(region.bytes, "written");
}

TEST_P(Rma, APutThatIsUnderWayStopsAtTheUnmap)
{
    ONLY_TAGWIRE("every access is checked");
    if (sender == receiver) {
        GTEST_SKIP() << "within one context a put is done at once";
    }
    const std::string bytes = pattern(32 * MiB);
    Region region(*receiver, ep, bytes.size(), false);
    void *request = put(bytes, region);

    region.unmap();
    log_of([&] { EXPECT_EQ(result_of(request), UCS_ERR_REJECTED); });
    EXPECT_TRUE(region.own == std::vector<char>(bytes.size()));
}

TEST_P(Rma, APutThatHasPartlyLandedStopsAtTheUnmap)
{
    ONLY_TAGWIRE("every access is checked");
    if (GetParam().name != "tcp") {
        GTEST_SKIP() << "only tcp delivers a message in several reads";
    }
    const std::string bytes(32 * MiB, 'x');
    Region region(*receiver, ep, bytes.size(), false);
    Region other(*receiver, ep, MiB, false);

    EXPECT_EQ(flush(), UCS_OK);
    void *request = put(bytes, region);
    progress_until([&] { return region.bytes[0] == 'x'; });
    region.unmap();
    const std::vector<char> at_unmap = region.own;
    EXPECT_CONTAINS(log_of([&] { EXPECT_EQ(result_of(request), UCS_ERR_REJECTED); }),
                    "no mapped region allows it");
    EXPECT_TRUE(region.own == at_unmap);
    EXPECT_EQ(result_of(put(pattern(MiB), other)), UCS_OK);
    EXPECT_TRUE(std::string(other.bytes, MiB) == pattern(MiB));
}

TEST_P(Rma, AGetByACopyNeedsNoProgressAtTheTarget)
{
    if (GetParam().name != "sm" && !has_device()) {
        GTEST_SKIP() << "it has no copy";
    }
    NEEDS_SINGLE_COPY();
    Region region(*receiver, ep, 8, false);
    std::string got(4, '\0');

    strcpy(region.bytes, "read");
    EXPECT_EQ(flush(), UCS_OK);
    receiver->is_paused = true;
    EXPECT_EQ(wait(get(got, region)), UCS_OK);
    EXPECT_EQ(got, "read");
}

TEST_P(Rma, AForkedChildsUnmapLeavesTheParentsRegion)
{
    ONLY_TAGWIRE("a forked child may clean up");
    Region region(*receiver, ep, 8, true);
    pid_t child = fork();

    if (child == 0) {
        region.unmap();
        _exit(0);
    }
    EXPECT_EQ(waitpid(child, nullptr, 0), child);
    EXPECT_EQ(result_of(put("alive", region)), UCS_OK);
}

TEST_P(Rma, RegionsOutnumberDescriptors)
{
    ONLY_TAGWIRE("regions leave descriptors for connections");
    std::deque<Region> regions;
    rlimit limit{};

    getrlimit(RLIMIT_NOFILE, &limit);
    rlimit low{200, limit.rlim_max};
    setrlimit(RLIMIT_NOFILE, &low);
    for (int i = 0; i < 300; i++) {
        regions.emplace_back(*receiver, ep, 8, true);
    }
    EXPECT_EQ(result_of(put("last", regions.back())), UCS_OK);
    setrlimit(RLIMIT_NOFILE, &limit);
    EXPECT_EQ(std::string(regions.back().bytes, 4), "last");
}

TEST_P(Rma, ASignalFollowsItsData)
{
    ONLY_TAGWIRE("ucpx_put_signal_nbx");
    auto put_signal = reinterpret_cast<decltype(&ucpx_put_signal_nbx)>(
        dlsym(RTLD_DEFAULT, "ucpx_put_signal_nbx"));

    for (int kinds = 0; kinds < 4; kinds++) {
        open({});
        Region data(*receiver, ep, SIZES.back(), (kinds & 1) != 0);
        Region counter(*receiver, ep, 8, (kinds & 2) != 0);
        ucpx_signal_t signal{UCP_ATOMIC_OP_ADD, 1, counter.address, counter.rkey};
        uint64_t count = 0;

        for (size_t size : SIZES) {
            std::string sent = pattern(size, size);
            void *request =
                put_signal(ep, sent.data(), size, data.address, data.rkey, &signal, Param().get());

            count++;
            progress_until([&] { return counter.word<uint64_t>() == count; });
            EXPECT_TRUE(std::string(data.bytes, size) == sent) << size;
            EXPECT_EQ(wait(request), UCS_OK);
        }
        data.unmap();
        log_of([&] {
            EXPECT_EQ(
                result_of(put_signal(ep, "x", 1, data.address, data.rkey, &signal, Param().get())),
                UCS_ERR_REJECTED);
        });
        EXPECT_EQ(counter.word<uint64_t>(), count);
    }
}

TEST_P(Rma, AllocatedMemoryIsReachedByPointerOnOneHost)
{
    void *place = mmap(nullptr, MiB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    Region fixed(*receiver, ep, MiB, true, READ_WRITE, place);
    Region region(*receiver, ep, MiB, true);
    void *pointer = nullptr;

    EXPECT_EQ(fixed.bytes, place);
    if (GetParam().name == "tcp" || rdma_devices() != nullptr) {
        EXPECT_EQ(ucp_rkey_ptr(region.rkey, region.address, &pointer), UCS_ERR_UNREACHABLE);
    } else if (GetParam().name != "self" || is_tagwire()) {
        ASSERT_EQ(ucp_rkey_ptr(region.rkey, region.address + 5, &pointer), UCS_OK);
        *static_cast<char *>(pointer) = 'p';
        EXPECT_EQ(region.bytes[5], 'p');
    }
}

TEST_P(Rma, AnEmptyRegionHasAKey)
{
    Region region(*receiver, ep, 0, false);

    EXPECT_EQ(result_of(put("", region)), UCS_OK);
}

TEST_P(Rma, TheOlderCallsWaitForTheirResults)
{
    ONLY_TAGWIRE("allocated memory needs no progress at the target");
    if (GetParam().name == "tcp" || rdma_devices() != nullptr) {
        GTEST_SKIP() << "a call that waits cannot drive a target in the same thread";
    }
    Region region(*receiver, ep, 16, true);
    uint64_t wide = 0;
    uint32_t narrow = 0;
    char text[4] = "";

    EXPECT_EQ(ucp_put(ep, "abc", 4, region.address + 12, region.rkey), UCS_OK);
    EXPECT_EQ(ucp_get(ep, text, 4, region.address + 12, region.rkey), UCS_OK);
    EXPECT_STREQ(text, "abc");
    EXPECT_EQ(ucp_atomic_swap64(ep, 5, region.address, region.rkey, &wide), UCS_OK);
    EXPECT_EQ(ucp_atomic_fadd64(ep, 2, region.address, region.rkey, &wide), UCS_OK);
    EXPECT_EQ(ucp_atomic_cswap64(ep, 7, 9, region.address, region.rkey, &wide), UCS_OK);
    EXPECT_EQ(wide, 7U);
    EXPECT_EQ(region.word<uint64_t>(), 9U);
    EXPECT_EQ(ucp_atomic_swap32(ep, 5, region.address + 8, region.rkey, &narrow), UCS_OK);
    EXPECT_EQ(ucp_atomic_cswap32(ep, 5, 6, region.address + 8, region.rkey, &narrow), UCS_OK);
    EXPECT_EQ(ucp_atomic_fadd32(ep, 1, region.address + 8, region.rkey, &narrow), UCS_OK);
    EXPECT_EQ(narrow, 6U);
}

// A context with only 64-bit atomics, on one device, leaves them to it.
class DeviceAtomic : public Rma {
protected:
    void SetUp() override
    {
        ONLY_IN_GUEST();
        open({{{"NET_DEVICES", "rxe0"}}, UCP_FEATURE_RMA | UCP_FEATURE_AMO64});
        require(flush());
    }
};
ON_PATHS(DeviceAtomic, (std::vector<Path>{rdma_path("rc"), rdma_path("dc")}));

TEST_P(DeviceAtomic, EveryOperationAndAShortPutNeedNoProgressAtTheTarget)
{
    Region region(*receiver, ep, 16, false);

    receiver->is_paused = true;
    check_atomics<uint64_t>(region);
    EXPECT_EQ(result_of(put("put", region, 8)), UCS_OK);
    EXPECT_STREQ(region.bytes + 8, "put");
}

TEST_P(DeviceAtomic, ThoseThatRetryLoseNoUpdate)
{
    ucp_ep_h own = receiver->connect(receiver->address());
    Region region(*receiver, ep, 8, false);
    ucp_rkey_h own_key = region.unpack_for(own);

    for (int bit = 0; bit < 32; bit++) {
        const uint64_t operand = uint64_t{1} << bit;

        EXPECT_EQ(ucp_atomic_post(bit % 2 == 0 ? ep : own, UCP_ATOMIC_POST_OP_XOR, operand, 8,
                                  region.address, bit % 2 == 0 ? region.rkey : own_key),
                  UCS_OK);
    }
    EXPECT_EQ(flush(), UCS_OK);
    EXPECT_EQ(wait(ucp_ep_flush_nbx(own, Param().get())), UCS_OK);
    EXPECT_EQ(region.word<uint64_t>(), UINT32_MAX);
    ucp_rkey_destroy(own_key);
}

TEST_P(DeviceAtomic, AFencedOneOrASignalWaitsForAPutThatWentAsMessages)
{
    auto put_signal = reinterpret_cast<decltype(&ucpx_put_signal_nbx)>(
        dlsym(RTLD_DEFAULT, "ucpx_put_signal_nbx"));
    std::string bytes = pattern(100);
    std::vector<ucp_dt_iov_t> iov = iov_over(bytes);
    const Param scattered = Param().with_type(ucp_dt_make_iov());

    for (bool is_signal : {false, true}) {
        Region region(*receiver, ep, 8 + bytes.size(), false);
        ucpx_signal_t signal{UCP_ATOMIC_OP_ADD, 1, region.address, region.rkey};

        receiver->is_paused = true;
        if (is_signal) {
            wait(put_signal(ep, iov.data(), iov.size(), region.address + 8, region.rkey, &signal,
                            &scattered));
        } else {
            wait(ucp_put_nbx(ep, iov.data(), iov.size(), region.address + 8, region.rkey,
                             &scattered));
            ucp_worker_fence(sender->worker);
            ucp_atomic_add64(ep, 1, region.address, region.rkey);
        }
        progress_for(std::chrono::milliseconds(100));
        EXPECT_EQ(region.word<uint64_t>(), 0U);
        receiver->is_paused = false;
        EXPECT_EQ(flush(), UCS_OK);
        EXPECT_EQ(region.word<uint64_t>(), 1U);
        EXPECT_EQ(std::string(region.bytes + 8, bytes.size()), bytes);
    }
}
