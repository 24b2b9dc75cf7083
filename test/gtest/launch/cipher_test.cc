#include "rank.h"

namespace {

std::string applied(std::string bytes, const std::string &secret, uint64_t nonce)
{
    ucs_reason_t reason;

    require(
        tw_cipher_apply(secret.data(), secret.size(), nonce, bytes.data(), bytes.size(), &reason));
    return bytes;
}

// From: openssl enc -aes-256-ctr -K SHA256(secret) -iv 00000000000000070000000000000000
TEST(Cipher, IsAes256CtrUnderTheHashOfTheSecret)
{
    EXPECT_EQ(
        applied("a card, of two blocks", "secret", 7),
        std::string(
            "\x3f\xef\x2a\xe8\xc8\x84\x91\xea\xbb\x5b\x29\x58\x01\xbe\x8a\x9f\x4c\xdd\x6a\x03\x19",
            21));
}

TEST(Cipher, UndoesItself)
{
    for (size_t length : {0, 1, 16, 1088, 100000}) {
        EXPECT_EQ(applied(applied(pattern(length), "secret", 1), "secret", 1), pattern(length));
    }
}

TEST(Cipher, NeighboringNoncesShareNoKeyStream)
{
    std::string zeros(1024, '\0');

    EXPECT_FALSE(contains(applied(zeros, "secret", 1), applied(zeros, "secret", 2).substr(0, 16)));
}

} // namespace
