// The registration cache over a double of a device, which notes what a range held when it was
// pinned.
#ifndef TEST_INTERNAL_RCACHE_H
#define TEST_INTERNAL_RCACHE_H

#include "../support.h"

#include <atomic>
#include <fstream>
#include <sys/mman.h>

extern "C" {
#include <ucs/memory/rcache.h>
}

constexpr size_t SIZE = 64 * KiB;

inline std::atomic<int> pins;
inline std::atomic<int> pinned;

inline void *pin_double(ucs_rcache_t *, ucs_range_t pages, unsigned)
{
    pins++;
    pinned++;
    return new int(*reinterpret_cast<int *>(pages.start));
}

inline void unpin_double(void *handle)
{
    pinned--;
    delete static_cast<int *>(handle);
}

inline char *fill(void *address, int mark, size_t size = SIZE)
{
    std::fill_n(static_cast<int *>(address), size / sizeof(mark), mark);
    return static_cast<char *>(address);
}

inline char *map(int mark, void *at = nullptr, size_t size = SIZE)
{
    return fill(mmap(at, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | (at != nullptr ? MAP_FIXED : 0), -1, 0),
                mark, size);
}

inline char *page_of(char *address)
{
    return address - reinterpret_cast<uintptr_t>(address) % getpagesize();
}

// By the flag that the kernel shows for a userfaultfd's write-protect mode.
inline bool is_watched(const void *address)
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

#endif
