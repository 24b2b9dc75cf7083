// Which memory the registration cache takes by default.
#include "rcache.h"

#include <malloc.h>
#include <thread>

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

TEST_F(DefaultRcache, DataThatLooksLikeABlocksHeaderBringsNoWatch)
{
    char *bytes = map(0, nullptr, 8 * SIZE);
    const size_t header[] = {0, 4 * SIZE + 2};

    memcpy(bytes + SIZE, header, sizeof(header));
    for (int round = 0; round < 1000; round++) { // some fall in the pause after another search
        seen_at(bytes + 2 * SIZE);
    }
    EXPECT_FALSE(is_watched(bytes + 2 * SIZE));
    munmap(bytes, 8 * SIZE);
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

// PyTorch's tensors are aligned blocks, and Python maps its arenas next to them.
TEST_F(MallocRcache, APartOfAnAlignedBlockIsKeptAboveAnotherAllocatorsMemory)
{
    std::vector<void *> blocks;
    void *arena = MAP_FAILED;

    while (arena == MAP_FAILED) {
        ASSERT_EQ(posix_memalign(&blocks.emplace_back(), 64, MAPPED), 0);
        arena =
            mmap(page_of(static_cast<char *>(blocks.back())) - 3 * MiB, 3 * MiB,
                 PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    }
    char *part = page_of(static_cast<char *>(blocks.back())) + 30 * MiB;

    fill(arena, 1, 2 * MiB);
    expect_kept(fill(part, 1));
    EXPECT_TRUE(ucs_rcache_would_keep(&cache, part + MiB, SIZE));
    EXPECT_FALSE(ucs_rcache_would_keep(&cache, arena, SIZE));
    EXPECT_FALSE(is_watched(arena));
    EXPECT_TRUE(ucs_rcache_would_keep(&cache, part - MiB, SIZE)) << "right after a search in vain";
    munmap(arena, 3 * MiB);
    for (void *block : blocks) {
        free(block);
    }
}

class DeclaredRcache : public DefaultRcache {
protected:
    static char *map_shared(int mark, void *at = nullptr)
    {
        return fill(mmap(at, 4 * SIZE, PROT_READ | PROT_WRITE,
                         MAP_SHARED | MAP_ANONYMOUS | (at != nullptr ? MAP_FIXED : 0), -1, 0),
                    mark, 4 * SIZE);
    }

    ucs_declared_t declared{};
};

TEST_F(DeclaredRcache, TheLibrarysMemoryIsPinnedOnceUntilItIsWithdrawn)
{
    char *bytes = map_shared(1);

    ucs_rcache_declare(&declared, bytes, 4 * SIZE, UCS_LIBRARY_MEMORY);
    EXPECT_TRUE(ucs_rcache_would_keep(&cache, bytes, SIZE));
    for (size_t offset : {SIZE, 0 * SIZE, 3 * SIZE}) {
        EXPECT_EQ(seen_at(bytes + offset), 1);
    }
    EXPECT_EQ(pins, 1);
    EXPECT_FALSE(is_watched(bytes));
    ucs_rcache_withdraw(&declared);
    EXPECT_EQ(pinned, 0);
    EXPECT_FALSE(ucs_rcache_would_keep(&cache, bytes, SIZE));
    EXPECT_EQ(seen_at(map_shared(2, bytes)), 2);
    munmap(bytes, 4 * SIZE);
}

TEST_F(DeclaredRcache, PagesThatAProgramDiscardsFromTheLibrarysMemoryAreNotSent)
{
    char *bytes = map(1);

    ucs_rcache_declare(&declared, bytes, SIZE, UCS_LIBRARY_MEMORY);
    EXPECT_EQ(seen_at(bytes) + seen_at(bytes), 2);
    EXPECT_EQ(pins, 1);
    madvise(bytes, SIZE, MADV_DONTNEED);
    EXPECT_EQ(seen_at(fill(bytes, 2)), 2);
    ucs_rcache_withdraw(&declared);
    munmap(bytes, SIZE);
}

TEST_F(DeclaredRcache, AnEntryThatIsInUseOutlastsTheWithdrawalButIsNotFoundAgain)
{
    char *bytes = map_shared(1);

    ucs_rcache_declare(&declared, bytes, 4 * SIZE, UCS_LIBRARY_MEMORY);
    ucs_rcache_entry_t *entry = ucs_rcache_get(&cache, bytes, SIZE, 0);
    ucs_rcache_withdraw(&declared);
    EXPECT_EQ(seen_at(map_shared(2, bytes)), 2);
    EXPECT_EQ(pinned, 1);
    ucs_rcache_put(entry, true);
    EXPECT_EQ(pinned, 0);
    munmap(bytes, 4 * SIZE);
}

TEST_F(DeclaredRcache, AProgramThatReplacesItsRegionsPagesSendsTheNewOnes)
{
    char *bytes = map(1, nullptr, 4 * SIZE);

    ucs_rcache_declare(&declared, bytes, 4 * SIZE, UCS_PROGRAM_MEMORY);
    EXPECT_EQ(seen_at(bytes + SIZE) + seen_at(bytes), 2);
    EXPECT_EQ(pins, 1);
    EXPECT_EQ(seen_at(map(2, bytes, 4 * SIZE)), 2);
    EXPECT_EQ(seen_at(map_shared(3, bytes)), 3);
    EXPECT_EQ(pinned, 0) << "shared pages can go unseen";
    EXPECT_FALSE(ucs_rcache_would_keep(&cache, bytes, SIZE));
    ucs_rcache_withdraw(&declared);
    munmap(bytes, 4 * SIZE);
}

TEST_F(DeclaredRcache, AProgramCanResizeTheMappingOfARegionThatItHasWithdrawn)
{
    auto *bytes =
        static_cast<char *>(mmap(nullptr, 8 * SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));

    map(1, bytes, 4 * SIZE);
    ucs_rcache_declare(&declared, bytes + SIZE, 2 * SIZE, UCS_PROGRAM_MEMORY);
    seen_at(bytes + SIZE);
    EXPECT_TRUE(is_watched(bytes + SIZE));
    ucs_rcache_withdraw(&declared);
    EXPECT_EQ(pinned, 0);
    map(2, bytes + 4 * SIZE, 4 * SIZE);
    void *moved = mremap(bytes, 8 * SIZE, 64 * SIZE, MREMAP_MAYMOVE);
    EXPECT_NE(moved, MAP_FAILED) << strerror(errno);
    munmap(moved, 64 * SIZE);
}

TEST_F(DeclaredRcache, AForkedChildsWithdrawalLeavesItsParentsWatch)
{
    char *bytes = map(1);

    ucs_rcache_declare(&declared, bytes, SIZE, UCS_PROGRAM_MEMORY);
    seen_at(bytes);
    in_child([&] {
        ucs_rcache_withdraw(&declared);
        EXPECT_EQ(pinned, 1);
    });
    EXPECT_EQ(seen_at(map(2, bytes)), 2);
    ucs_rcache_withdraw(&declared);
    munmap(bytes, SIZE);
}
