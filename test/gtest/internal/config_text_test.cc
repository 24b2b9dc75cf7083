// A value stays what it is when its config is copied, or printed and read again.
#include "../support.h"

extern "C" {
#include <ucs/config/config.h>
}

class ConfigText : public testing::Test {
protected:
    ~ConfigText() override
    {
        ucs_config_cleanup(&config);
        ucs_config_cleanup(&other);
    }

    void set(const std::string &typed)
    {
        require(ucs_config_add(&config, group));
        require(ucs_config_set(&config, "PATH", typed.c_str(), "test"));
    }

    std::string copied()
    {
        ucs_config_cleanup(&other);
        require(ucs_config_copy(&other, &config));
        return other.entries->text;
    }

    std::string printed()
    {
        return printed_by([&](FILE *stream) {
            ucs_config_print(&config, stream, nullptr, UCS_CONFIG_PRINT_CONFIG, nullptr);
        });
    }

    std::string read_again()
    {
        std::string text = printed();
        int file = memfd_create("ucx.conf", MFD_CLOEXEC);

        EXPECT_EQ(write(file, text.data(), text.size()), static_cast<ssize_t>(text.size()));
        ucs_config_cleanup(&other);
        require(ucs_config_add(&other, group));
        EXPECT_EQ(ucs_config_read_file(&other, ("/proc/self/fd/" + std::to_string(file)).c_str()),
                  UCS_OK);
        close(file);
        return other.entries->text;
    }

    const ucs_setting_t path{"PATH", "default", &ucs_syntax_text, "A path."};
    const ucs_setting_t *const group[2] = {&path, nullptr};
    ucs_config_t config{};
    ucs_config_t other{};
};

TEST_F(ConfigText, QuotesAndCommentSignsSurvive)
{
    const std::string longest = std::string(4095, 'x') + "#";
    const std::pair<std::string, std::string> cases[] = {
        {R"("'a'")", "'a'"},    {R"('"a"')", R"("a")"},         {R"("''")", "''"},
        {"it's #1", "it's #1"}, {R"(it's "a")", R"(it's "a")"}, {longest, longest}};

    for (const auto &[typed, meant] : cases) {
        set(typed);
        EXPECT_EQ(config.entries->text, meant);
        EXPECT_EQ(copied(), meant);
        EXPECT_EQ(read_again(), meant);
    }
}

TEST_F(ConfigText, AValueThatNoQuotesCanHoldIsPrintedAsAComment)
{
    set(R"(it's "a" #1)");
    EXPECT_EQ(copied(), R"(it's "a" #1)");
    EXPECT_CONTAINS(printed(), "give it in the environment:\n# UCX_PATH=it's \"a\" #1\n");
    EXPECT_EQ(read_again(), "default");
}

extern "C" int uct_position_in(const char *patterns, const char *name, const char *other);

TEST(DeviceList, BracketsMayHoldARangeOfNumbers)
{
    EXPECT_EQ(uct_position_in("eth0,mlx5_[8-11]:1", "mlx5_10:1", nullptr), 1);
    EXPECT_EQ(uct_position_in("eth0,mlx5_[8-11]:1", "mlx5_8:1", nullptr), 1);
    for (const char *name : {"mlx5_1:1", "mlx5_12:1", "mlx5_9:2"}) {
        EXPECT_EQ(uct_position_in("mlx5_[8-11]:1", name, nullptr),
                  uct_position_in("eth0", name, nullptr))
            << name;
    }
    EXPECT_EQ(uct_position_in("eth[0-3]*", "eth2.100", nullptr), 0);
}
