// What the registration cache keeps, and for how long.
#include "rcache.h"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <thread>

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
