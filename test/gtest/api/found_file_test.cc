// When a settings file that nobody has named is trusted.
#include "settings.h"

#include <grp.h>
#include <sys/stat.h>
#include <sys/xattr.h>

class FoundFile : public Setting {
protected:
    static constexpr uid_t STRANGER = 54321;

    void SetUp() override
    {
        Setting::SetUp();
        if (!IsSkipped()) {
            save("ucx.conf", LINE);
        }
    }

    // Each is in a child, since a process gives such a warning only once.
    static void expect_read()
    {
        in_child([] { EXPECT_EQ(log_of([] { EXPECT_CONTAINS(printed(), LINE); }), ""); });
    }

    static void expect_ignored(const std::string &why)
    {
        in_child([&] {
            EXPECT_CONTAINS(log_of([] { EXPECT_FALSE(contains(printed(), LINE)); }),
                            "ignoring ./ucx.conf: " + why);
        });
    }

    static constexpr const char *LINE = "UCX_CLOSE_TIMEOUT=17s\n";
};

TEST_F(FoundFile, ThatCannotBeTrustedAndNamesASecretStopsTheProgram)
{
    ucp_config_t *config = nullptr;

    save("ucx.conf", "UCX_SECRET_FILE=secret\n");
    ASSERT_EQ(chmod("ucx.conf", 0666), 0);
    EXPECT_CONTAINS(log_of([&] { EXPECT_NE(ucp_config_read(nullptr, nullptr, &config), UCS_OK); }),
                    "sets UCX_SECRET_FILE, and cannot be trusted");
}

TEST_F(FoundFile, IsIgnoredIfEveryoneCanWriteToItUnlessItIsNamed)
{
    expect_read();
    ASSERT_EQ(chmod("ucx.conf", 0646), 0);
    expect_ignored("everyone can write to it");
    in_child([] {
        ucp_config_t *config = nullptr;

        log_of([&] { require(ucp_config_read(nullptr, "ucx.conf", &config)); });
        EXPECT_CONTAINS(printed_by([&](FILE *stream) {
                            ucp_config_print(config, stream, "", UCS_CONFIG_PRINT_CONFIG);
                        }),
                        LINE);
        ucp_config_release(config);
    });
    set("UCX_CONFIG_DIR", ".");
    expect_read();
}

TEST_F(FoundFile, IsIgnoredWithoutWaitingIfItIsAFifo)
{
    fs::remove("ucx.conf");
    ASSERT_EQ(mkfifo("ucx.conf", 0600), 0);
    expect_ignored("it is not a regular file");
}

TEST_F(FoundFile, MayBeTheUsersOwnLinkToAFileThatPasses)
{
    fs::rename("ucx.conf", "real");
    fs::create_symlink("real", "ucx.conf");
    expect_read();
    ASSERT_EQ(chmod("real", 0666), 0);
    expect_ignored("everyone can write to it");
}

TEST_F(FoundFile, IsIgnoredIfItOrItsLinkIsAnotherUsers)
{
    if (chown("ucx.conf", STRANGER, STRANGER) != 0) {
        GTEST_SKIP() << "only root can give a file to another user";
    }
    expect_ignored("it belongs to user 54321");
    fs::remove("ucx.conf");
    save("real", LINE);
    fs::create_symlink("real", "ucx.conf");
    ASSERT_EQ(lchown("ucx.conf", STRANGER, STRANGER), 0);
    expect_ignored("it is a symbolic link of user 54321");
}

TEST_F(FoundFile, IsReadByAnyUserIfItIsRoots)
{
    if (chown(".", STRANGER, STRANGER) != 0) {
        GTEST_SKIP() << "only root can become another user";
    }
    ASSERT_EQ(chmod("ucx.conf", 0644), 0);
    in_child([] {
        ASSERT_EQ(seteuid(STRANGER), 0);
        expect_read();
    });
}

TEST_F(FoundFile, MayBeWritableByTheOwnersPrivateGroupAlone)
{
    if (chown("ucx.conf", 0, STRANGER) != 0 || getgrgid(0)->gr_mem[0] != nullptr) {
        GTEST_SKIP() << "it takes root, with a private group, to give a file to another group";
    }
    ASSERT_EQ(chmod("ucx.conf", 0644), 0);
    expect_read();
    ASSERT_EQ(chmod("ucx.conf", 0664), 0);
    expect_ignored("group 54321 can write to it");
    ASSERT_EQ(chown("ucx.conf", 0, 0), 0);
    expect_read();
}

TEST_F(FoundFile, IsIgnoredIfItsAccessListLetsAnotherUserWrite)
{
    // The kernel's format: a version, then the owner, one user, the group, the mask and the rest.
    const struct {
        uint32_t version;
        struct {
            uint16_t tag;
            uint16_t rights;
            uint32_t id;
        } entries[5];
    } list{2, {{1, 6, 0}, {2, 6, STRANGER}, {4, 4, 0}, {16, 6, 0}, {32, 4, 0}}};

    if (setxattr("ucx.conf", "system.posix_acl_access", &list, sizeof(list), 0) != 0) {
        GTEST_SKIP() << "the file system takes no such access control list";
    }
    expect_ignored("its access control list");
}
