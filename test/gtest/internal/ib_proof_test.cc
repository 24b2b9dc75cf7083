// The proofs and challenges of the RDMA handshake, which need no device.
#include "../support.h"

#include <memory>

extern "C" {
#define _Atomic // NOLINT(bugprone-reserved-identifier): nothing here uses those members
#include <uct/ib/ib_proof.h>
#undef _Atomic
}

class IbProof : public testing::Test {
protected:
    // A shared secret of 0 stands for none.
    static ib_keys_t keys_of(uint8_t address_secret, uint8_t shared_secret)
    {
        const uct_security_t security{shared_secret != 0, true, {{shared_secret}}};
        const uct_secret_t secret{{address_secret}};
        ucs_reason_t reason;
        ib_keys_t keys;

        require(ib_keys_derive(&security, &secret, &keys, &reason));
        return keys;
    }

    static ib_control_t signed_by(const ib_keys_t &keys, size_t length = sizeof(ib_control_t))
    {
        ib_control_t control{};

        memcpy(&control, pattern(length).data(), length);
        EXPECT_TRUE(ib_sign(&keys, &control, length));
        return control;
    }

    std::unique_ptr<ib_challenges_t> challenges = std::make_unique<ib_challenges_t>();
};

TEST_F(IbProof, CoversEveryByteAndTheLength)
{
    for (const ib_keys_t &keys : {keys_of(1, 0), keys_of(1, 2)}) {
        const ib_control_t control = signed_by(keys);

        EXPECT_EQ(ib_check(&keys, &control, sizeof(control)), IB_PROVED);
        for (size_t i = 0; i < sizeof(control); i++) {
            ib_control_t altered = control;

            reinterpret_cast<uint8_t *>(&altered)[i] ^= 1U << (i % 8);
            ASSERT_EQ(ib_check(&keys, &altered, sizeof(altered)), IB_UNPROVED) << i;
            ASSERT_EQ(ib_check(&keys, &control, i), IB_UNPROVED) << i;
        }
    }
}

TEST_F(IbProof, OneProofCannotStandInForTheOther)
{
    const ib_keys_t keys = keys_of(1, 0);
    ib_control_t control = signed_by(keys);

    control.address_proof = std::exchange(control.proof, {});
    EXPECT_EQ(ib_check(&keys, &control, sizeof(control)), IB_UNPROVED);
}

TEST_F(IbProof, TellsAnotherSharedSecretFromAStranger)
{
    const ib_keys_t keys = keys_of(1, 2);
    auto verdict_on = [&](const ib_keys_t &senders) {
        const ib_control_t control = signed_by(senders);

        return ib_check(&keys, &control, sizeof(control));
    };

    EXPECT_EQ(verdict_on(keys_of(1, 2)), IB_PROVED);
    EXPECT_EQ(verdict_on(keys_of(1, 3)), IB_OTHER_SHARED_SECRET);
    EXPECT_EQ(verdict_on(keys_of(1, 0)), IB_OTHER_SHARED_SECRET);
    EXPECT_EQ(verdict_on(keys_of(4, 2)), IB_UNPROVED);
}

TEST_F(IbProof, AChallengeIsSpentOnceAndInAnyOrder)
{
    uint64_t first = ib_challenge_issue(challenges.get());
    uint64_t second = ib_challenge_issue(challenges.get());

    for (uint64_t unissued : {first - 1, second + 1, first + IB_LIVE_CHALLENGES, UINT64_MAX}) {
        EXPECT_FALSE(ib_challenge_spend(challenges.get(), unissued)) << unissued;
    }
    for (uint64_t challenge : {second, first}) {
        EXPECT_TRUE(ib_challenge_spend(challenges.get(), challenge));
        EXPECT_FALSE(ib_challenge_spend(challenges.get(), challenge));
    }
}

TEST_F(IbProof, ASpentChallengeStaysSpentWhenItsBitIsReused)
{
    uint64_t spent = ib_challenge_issue(challenges.get());

    EXPECT_TRUE(ib_challenge_spend(challenges.get(), spent));
    for (int i = 0; i < IB_LIVE_CHALLENGES; i++) {
        ib_challenge_issue(challenges.get());
    }
    EXPECT_FALSE(ib_challenge_spend(challenges.get(), spent));
    EXPECT_TRUE(ib_challenge_spend(challenges.get(), spent + 1));
    EXPECT_TRUE(ib_challenge_spend(challenges.get(), spent + IB_LIVE_CHALLENGES));
}
