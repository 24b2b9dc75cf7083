// What every test shares: test data, a deadline, and the log.
#ifndef TEST_SUPPORT_H
#define TEST_SUPPORT_H

#include <algorithm>
#include <chrono>
#include <cstring>
#include <functional>
#include <gtest/gtest.h>
#include <stdexcept>
#include <string>
#include <ucs/type/status.h>
#include <utility>
#include <vector>

constexpr size_t KiB = 1024;
constexpr size_t MiB = 1024 * KiB;

inline std::ostream &operator<<(std::ostream &stream, ucs_status_t status)
{
    return stream << ucs_status_string(status);
}

// TEST_RDMA_DEVICES, as UCX_NET_DEVICES takes them, turns the tests to rc, ud and dc.
inline const char *rdma_devices()
{
    return getenv("TEST_RDMA_DEVICES");
}

inline void require(ucs_status_t status)
{
    if (status != UCS_OK) {
        throw std::runtime_error(std::string("set-up failed: ") + ucs_status_string(status));
    }
}

// Bytes that differ with their position and with the seed.
inline std::string pattern(size_t length, uint64_t seed = 0)
{
    std::string bytes(length, '\0');

    for (size_t i = 0; i < length; i += sizeof(uint64_t)) {
        uint64_t word = (i + 1 + (seed << 20)) * 0x9e3779b97f4a7c15ULL;

        word ^= word >> 29;
        memcpy(&bytes[i], &word, std::min(sizeof(word), length - i));
    }
    return bytes;
}

// The deadline only turns a hang into a failure.
inline void repeat_until(const std::function<bool()> &is_done, const std::function<void()> &step)
{
    auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);

    while (!is_done()) {
        if (std::chrono::steady_clock::now() > deadline) {
            throw std::runtime_error("the test is stuck");
        }
        step();
    }
}

inline std::string log_of(const std::function<void()> &action)
{
    testing::internal::CaptureStderr();
    try {
        action();
    } catch (...) {
        std::cerr << testing::internal::GetCapturedStderr();
        throw;
    }
    return testing::internal::GetCapturedStderr();
}

inline std::string printed_by(const std::function<void(FILE *)> &print)
{
    char *text = nullptr;
    size_t length = 0;
    FILE *stream = open_memstream(&text, &length);

    print(stream);
    fclose(stream);
    std::string result(text, length);
    free(text);
    return result;
}

inline bool contains(const std::string &text, const std::string &part)
{
    return text.find(part) != std::string::npos;
}

#define EXPECT_CONTAINS(text, part) EXPECT_PRED2(contains, text, part)

#endif
