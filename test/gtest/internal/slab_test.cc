// The allocator of a flood's messages.
#include "../support.h"

#include <random>
#include <sys/mman.h>

extern "C" {
#include <ucs/memory/slab.h>
#include <ucs/sys/sys.h>
}

TEST(Slab, BlocksOfAnySizeKeepTheirBytesAndAllSlabsGoBack)
{
    std::mt19937 chance(1);
    std::vector<std::pair<char *, size_t>> blocks;
    ucs_slabs_t slabs{};
    auto free_one = [&] {
        std::swap(blocks[chance() % blocks.size()], blocks.back());
        auto [bytes, size] = blocks.back();

        EXPECT_EQ(std::count(bytes, bytes + size, static_cast<char>(size)), size);
        ucs_slab_free(bytes);
        blocks.pop_back();
    };

    for (int i = 0; i < 20000; i++) {
        size_t size = i % 500 == 0 ? chance() % (3 * MiB) : chance() % (1 << chance() % 13);
        auto *bytes = static_cast<char *>(ucs_slab_alloc(i % 7 != 0 ? &slabs : nullptr, size));

        ASSERT_EQ(reinterpret_cast<uintptr_t>(bytes) % alignof(max_align_t), 0);
        std::fill_n(bytes, size, static_cast<char>(size));
        blocks.emplace_back(bytes, size);
        if (chance() % 3 == 0) {
            free_one();
        }
    }
    while (!blocks.empty()) {
        free_one();
    }
    EXPECT_GT(slabs.spare_count, 0);
    ucs_slabs_trim(&slabs);
    EXPECT_EQ(slabs.spare_count, 0);
    EXPECT_EQ(ucs_slab_alloc(&slabs, SIZE_MAX), nullptr);
    ucs_slabs_cleanup(&slabs);
}

TEST(Slab, ABurstsBlocksAreZeroedAndItsPagesGoBackWithTheLast)
{
    constexpr size_t LENGTH = 2000;
    const uintptr_t page = ucs_page_size();
    std::vector<char *> blocks;
    ucs_burst_t burst{};
    unsigned char is_resident;

    for (int i = 0; i < 1000; i++) {
        if (i % 3 == 2) {
            ucs_burst_free(&burst, blocks.back());
            blocks.pop_back();
        }
        blocks.push_back(static_cast<char *>(ucs_burst_alloc(&burst, LENGTH)));
        ASSERT_EQ(std::string(blocks.back(), LENGTH), std::string(LENGTH, '\0'));
        memset(blocks.back(), '!', LENGTH);
    }
    void *last_page = blocks.back() - reinterpret_cast<uintptr_t>(blocks.back()) % page;

    ASSERT_EQ(mincore(last_page, page, &is_resident), 0);
    for (char *block : blocks) {
        ucs_burst_free(&burst, block);
    }
    EXPECT_EQ(mincore(last_page, page, &is_resident), -1);
}
