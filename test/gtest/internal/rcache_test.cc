// The registration cache over a double of a device, which notes what a range held when it was
// pinned.
#include "../support.h"

#include <atomic>
#include <fstream>
#include <linux/userfaultfd.h>
#include <malloc.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <thread>

extern "C" {
#include <ucs/memory/rcache.h>
}

namespace {

constexpr size_t SIZE = 64 * KiB;

std::atomic<int> pins;
std::atomic<int> pinned;

void *pin_double(ucs_rcache_t *, ucs_range_t pages, unsigned)
{
    pins++;
    pinned++;
    return new int(*reinterpret_cast<int *>(pages.start));
}

void unpin_double(void *handle)
{
    pinned--;
    delete static_cast<int *>(handle);
}

char *fill(void *address, int mark, size_t size = SIZE)
{
    std::fill_n(static_cast<int *>(address), size / sizeof(mark), mark);
    return static_cast<char *>(address);
}

char *map(int mark, void *at = nullptr, size_t size = SIZE)
{
    return fill(mmap(at, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | (at != nullptr ? MAP_FIXED : 0), -1, 0),
                mark, size);
}

char *page_of(char *address)
{
    return address - reinterpret_cast<uintptr_t>(address) % getpagesize();
}

// By the flag that the kernel shows for a userfaultfd's write-protect mode.
bool is_watched(const void *address)
{
    std::ifstream mappings("/proc/self/smaps");
    const auto wanted = reinterpret_cast<uintptr_t>(address);
    bool is_inside = false;

    for (std::string line; std::getline(mappings, line);) {
        char *dash = nullptr;
        uintptr_t start = strtoul(line.c_str(), &dash, 16);

        if (*dash == '-') {
            is_inside = start <= wanted && wanted < strtoul(dash + 1, nullptr, 16);
        } else if (is_inside && contains(line, "VmFlags")) {
            return contains(line, " uw");
        }
    }
    return false;
}

} // namespace

// It watches any mapping, so that tests can replace pages in every way.
class Rcache : public testing::Test {
protected:
    virtual const char *watches_all() const { return "y"; }

    void SetUp() override
    {
        pins = 0;
        require(ucs_config_add(&config, ucs_rcache_settings));
        ucs_config_set(&config, "RCACHE_ALL_MAPPINGS", watches_all(), "test");
        if (open("y", "1g") != UCS_OK) {
            GTEST_SKIP() << reason.text;
        }
    }

    void TearDown() override
    {
        ucs_rcache_purge(&cache);
        ucs_config_cleanup(&config);
        EXPECT_EQ(pinned, 0);
    }

    ucs_status_t open(const char *enable, const char *max_size)
    {
        require(ucs_config_set(&config, "RCACHE_ENABLE", enable, "test"));
        require(ucs_config_set(&config, "RCACHE_MAX_SIZE", max_size, "test"));
        return ucs_rcache_init(&cache, &config, &reason);
    }

    // What a device would send from there.
    int seen_at(const char *address, size_t length = SIZE, unsigned rights = 0)
    {
        ucs_rcache_entry_t *entry = ucs_rcache_get(&cache, address, length, rights);
        int mark = *static_cast<int *>(entry->handle);

        ucs_rcache_put(entry, true);
        return mark;
    }

    ucs_config_t config{};
    ucs_reason_t reason{};
    ucs_rcache_t cache{pin_double, unpin_double};
};

TEST_F(Rcache, ARangeIsPinnedOnceForItselfAndItsParts)
{
    char *bytes = map(1);

    seen_at(bytes, SIZE, 3);
    seen_at(bytes + 5000, 100, 1);
    EXPECT_EQ(pins, 1);
    seen_at(bytes, SIZE, 4);
    EXPECT_EQ(pins, 2) << "it lacked a right";
    munmap(bytes, SIZE);
}

TEST_F(Rcache, PagesThatHaveGoneAreNeverHandedOut)
{
    char *elsewhere = map(0);
    char *bytes = map(0);
    int mark = 0;

    for (const std::function<void()> &replace : std::vector<std::function<void()>>{
             [&] { munmap(bytes, SIZE), map(mark, bytes); }, [&] { map(mark, bytes); },
             [&] { map(0, bytes + SIZE / 2, SIZE / 2), fill(bytes, mark); },
             [&] { madvise(bytes, SIZE, MADV_DONTNEED), fill(bytes, mark); },
             [&] { madvise(bytes, SIZE, MADV_FREE), fill(bytes, mark); },
             [&] {
                 map(mark - 1, bytes), seen_at(bytes);
                 mremap(bytes, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere);
                 map(mark, bytes);
             },
             [&] { mremap(map(mark), SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, bytes); }}) {
        EXPECT_EQ(seen_at(bytes), mark);
        mark++;
        replace();
    }
    EXPECT_EQ(seen_at(bytes), mark);
    EXPECT_EQ(pinned, 1);
    munmap(bytes, SIZE);
    munmap(elsewhere, SIZE);
}

TEST_F(Rcache, SharedMemoryIsNotKept)
{
    void *at = nullptr;

    for (int mark : {1, 2}) {
        int segment = shmget(IPC_PRIVATE, SIZE, 0600);

        at = shmat(segment, at, 0);
        shmctl(segment, IPC_RMID, nullptr);
        EXPECT_EQ(seen_at(fill(at, mark)), mark);
        EXPECT_EQ(pinned, 0);
        shmdt(at);
    }
}

TEST_F(Rcache, AnAddressThatAnotherThreadHasJustUnmappedIsFresh)
{
    // Under emulation, each of these takes milliseconds.
    const int mappings = getenv("TEST_IN_GUEST") != nullptr ? 200 : 2000;
    std::atomic<int> stale{0};
    std::vector<std::thread> threads;

    threads.reserve(4);
    for (int thread = 0; thread < 4; thread++) {
        threads.emplace_back([&, thread] {
            for (int mark = thread; mark < mappings; mark += 4) {
                char *bytes = map(mark, nullptr, 4 * KiB);

                stale += seen_at(bytes, 4 * KiB) != mark;
                munmap(bytes, 4 * KiB);
            }
        });
    }
    for (std::thread &thread : threads) {
        thread.join();
    }
    EXPECT_EQ(stale, 0);
}

TEST_F(Rcache, TheOldestIdleEntriesMakeRoom)
{
    char *bytes = map(1, nullptr, 8 * SIZE);

    require(open("y", "192k"));
    ucs_rcache_entry_t *in_use = ucs_rcache_get(&cache, bytes, SIZE, 0);
    for (int i = 1; i < 8; i++) {
        seen_at(bytes + i * SIZE);
    }
    EXPECT_EQ(pinned, 3);
    seen_at(bytes);
    seen_at(bytes + 7 * SIZE);
    EXPECT_EQ(pins, 8);
    seen_at(bytes, 8 * SIZE);
    EXPECT_EQ(pinned, 3) << "one that is too large is not kept";
    ucs_rcache_purge(&cache);
    EXPECT_EQ(pinned, 1);
    ucs_rcache_put(in_use, false);
    EXPECT_EQ(pinned, 0);
    munmap(bytes, 8 * SIZE);
}

TEST_F(Rcache, WithoutUserfaultfdEachUseIsPinned)
{
    char *bytes = map(1);

    seen_at(bytes);
    in_child([&] {
        forbid_system_call(SYS_userfaultfd);
        EXPECT_NE(open("y", "auto"), UCS_OK);
        EXPECT_CONTAINS(reason.text, "userfaultfd");
        EXPECT_EQ(open("try", "auto"), UCS_OK);
        EXPECT_EQ(seen_at(map(2, bytes)), 2);
        EXPECT_EQ(seen_at(map(3, bytes)), 3);
    });
    munmap(bytes, SIZE);
}

TEST_F(Rcache, TheProgramCanStillResizeAMappingOfWhichPartIsOrWasKept)
{
    size_t size = 4 * SIZE;
    char *bytes = map(1, nullptr, size);

    for (bool is_evicted : {false, true}) {
        seen_at(bytes + SIZE);
        EXPECT_EQ(pinned, 1);
        if (is_evicted) {
            ucs_rcache_purge(&cache);
        }
        bytes = static_cast<char *>(mremap(bytes, size, 64 * size, MREMAP_MAYMOVE));
        ASSERT_NE(bytes, MAP_FAILED) << strerror(errno);
        size *= 64;
    }
    munmap(bytes, size);
}

// Before Linux 5.15, the kernel stops saying EAGAIN once the first of two events has been read.
TEST_F(Rcache, NothingIsKeptOnAKernelThatLosesCountOfItsEvents)
{
    in_child([&] {
        sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[1])),
                               BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, UFFDIO_WRITEPROTECT, 1, 0),
                               BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                               BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 0)};
        sock_fprog program{std::size(rules), rules};

        ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
        EXPECT_NE(open("y", "auto"), UCS_OK);
        EXPECT_CONTAINS(reason.text, "Linux 5.15");
        EXPECT_EQ(open("try", "auto"), UCS_OK);
        seen_at(map(1));
        EXPECT_EQ(pinned, 0);
    });
}

class DefaultRcache : public Rcache {
protected:
    const char *watches_all() const override { return "n"; }

    void expect_kept(const char *address)
    {
        ucs_rcache_purge(&cache);
        repeat_until([&] { return pinned == 1; }, [&] { seen_at(address); });
    }
};

// mremap takes one mapping, so each way relies on the kernel's merging the new half with the old.
TEST_F(DefaultRcache, TheProgramCanResizeAMappingThatItHasExtendedInAnyWay)
{
    constexpr int WRITABLE = PROT_READ | PROT_WRITE;
    constexpr int PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS;
    int way = 0;

    for (const std::function<void(char *)> &extend : std::vector<std::function<void(char *)>>{
             [](char *end) { mprotect(end, SIZE, WRITABLE); }, [](char *end) { map(2, end); },
             [](char *end) { munmap(end, SIZE), (void)mmap(end, SIZE, WRITABLE, PRIVATE, -1, 0); },
             [](char *end) { munmap(end, SIZE), mremap(end - SIZE, SIZE, 2 * SIZE, 0); }}) {
        auto *arena = static_cast<char *>(mmap(nullptr, 4 * SIZE, PROT_NONE, PRIVATE, -1, 0));
        char *bytes = map(1, arena + SIZE);

        EXPECT_EQ(seen_at(bytes), 1);
        extend(bytes + SIZE);
        void *moved = mremap(bytes, 2 * SIZE, 8 * SIZE, MREMAP_MAYMOVE);
        EXPECT_NE(moved, MAP_FAILED) << "way " << way << ": " << strerror(errno);
        munmap(moved, 8 * SIZE);
        munmap(arena, SIZE);
        munmap(arena + 3 * SIZE, SIZE);
        way++;
    }
}

class MallocRcache : public DefaultRcache {
protected:
    void SetUp() override
    {
        DefaultRcache::SetUp();
        if (mallinfo2().arena == 0) {
            GTEST_SKIP() << "the allocator is not glibc's, as under a sanitizer";
        }
    }

    static constexpr size_t MAPPED = 40 * MiB; // from 32 MiB, malloc always maps a block apart
};

TEST_F(MallocRcache, StaticMemoryAndWhatMallocGivesAnyThreadAreKept)
{
    static int in_bss[2 * SIZE];
    auto keep_each_kind = [&] {
        for (void *block : {malloc(SIZE), malloc(MAPPED), aligned_alloc(2 * MiB, MAPPED)}) {
            expect_kept(fill(block, 1));
            free(block);
        }
    };

    expect_kept(fill(in_bss + SIZE, 1));
    keep_each_kind();
    std::thread(keep_each_kind).join();
}

// NumPy advises huge pages for all but a block's first page, which splits its mapping.
TEST_F(MallocRcache, APartOfABlockIsKeptUntilThatIsFreed)
{
    std::vector<char> other(SIZE);

    for (int advice : {MADV_NORMAL, MADV_HUGEPAGE}) {
        auto *block = static_cast<char *>(malloc(MAPPED));
        char *second_page = page_of(block) + getpagesize();

        madvise(second_page, MAPPED / 2, advice);
        expect_kept(fill(second_page + MiB, advice));
        EXPECT_EQ(seen_at(second_page + MiB), advice);
        free(block);
        seen_at(other.data());
        EXPECT_EQ(pinned, 1) << "only the other";
    }
}

TEST_F(MallocRcache, ReallocMovesAKeptBlockAndItsNeighborStaysTheProgramsOwn)
{
    char *block = fill(malloc(MAPPED), 1);
    char *start = page_of(block);
    void *below = mmap(start - SIZE, SIZE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);

    expect_kept(block);
    EXPECT_FALSE(is_watched(start - SIZE));
    block = static_cast<char *>(realloc(block, 4 * MAPPED));
    EXPECT_TRUE(is_watched(block + 2 * MAPPED)) << "a copy would be in a new mapping";
    free(block);
    munmap(below, SIZE);
}
