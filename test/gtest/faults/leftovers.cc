#include "leftovers.h"

#include "../support.h"

#include <filesystem>
#include <fstream>

std::map<int, std::string> open_descriptors()
{
    std::map<int, std::string> found;

    for (const auto &entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        std::string target = std::filesystem::read_symlink(entry);

        // Not this listing's own, nor the two that the registration cache keeps for good.
        if (target.rfind("/proc/", 0) != 0 && !contains(target, "userfaultfd")) {
            found[std::stoi(entry.path().filename())] = target;
        }
    }
    return found;
}

size_t mappings_of(const std::string &name)
{
    std::ifstream maps("/proc/self/maps");
    size_t count = 0;

    for (std::string line; std::getline(maps, line);) {
        count += contains(line, name);
    }
    return count;
}

namespace {

class LeftoverCheck : public testing::EmptyTestEventListener {
    void OnTestStart(const testing::TestInfo &) override
    {
        descriptors = open_descriptors();
        mappings = mappings_of(SHARED_MEMORY);
    }

    void OnTestEnd(const testing::TestInfo &) override
    {
        EXPECT_EQ(open_descriptors(), descriptors);
        EXPECT_EQ(mappings_of(SHARED_MEMORY), mappings);
    }

    static constexpr const char *SHARED_MEMORY = "memfd:tagwire";
    std::map<int, std::string> descriptors;
    size_t mappings = 0;
};

// Listeners hear of a test's end in reverse order, so this one must join after the printer.
class LeftoverEnvironment : public testing::Environment {
    void SetUp() override
    {
        if (!std::exchange(has_joined, true)) {
            testing::UnitTest::GetInstance()->listeners().Append(new LeftoverCheck);
        }
    }

    bool has_joined = false;
};

const testing::Environment *const environment =
    testing::AddGlobalTestEnvironment(new LeftoverEnvironment);

} // namespace
