// ud's reliability, between two windows on a made-up network with a made-up clock.
#include "../support.h"

#include <cmath>
#include <map>
#include <random>

extern "C" {
#include <uct/ib/ud/ud_window.h>
}

namespace {

// The numbers wrap around soon after this.
constexpr uint32_t FIRST_NUMBER = 0xfffffe00;

struct Packet {
    ud_numbers_t numbers;
    bool is_ack;
    uint64_t content; // an ACK's mask, or the count of messages before this one
};

struct Weather {
    double loss;
    double duplication;
    double jitter;
};

// Uses its window as the transport does.
struct Side {
    Side() { ud_window_init(&window, FIRST_NUMBER); }

    bool send()
    {
        if (ud_window_in_flight(&window) == UD_WINDOW) {
            return false;
        }
        Packet packet{ud_window_send(&window), false, sent_count++};
        outbox.push_back(sent[packet.numbers.number % UD_WINDOW] = packet);
        return true;
    }

    void take(const Packet &packet)
    {
        uint32_t number = packet.numbers.number;

        ud_window_acknowledge(&window, packet.numbers.acknowledged,
                              packet.is_ack ? packet.content : 0);
        ud_verdict_t verdict = packet.is_ack ? UD_DROP : ud_window_receive(&window, number);
        if (verdict == UD_HOLD) {
            EXPECT_TRUE(held.emplace(number % UD_WINDOW, packet.content).second);
        } else if (verdict == UD_DELIVER) {
            delivered.push_back(packet.content);
            while (ud_window_release(&window, &number)) {
                delivered.push_back(held.at(number % UD_WINDOW));
                held.erase(number % UD_WINDOW);
            }
        }
        send_what_is_due(false);
    }

    void tick(double now)
    {
        ud_window_tick(&window, now);
        send_what_is_due(true);
    }

    void send_what_is_due(bool is_late)
    {
        for (uint32_t number = 0; ud_window_next_resend(&window, &number); resends++) {
            EXPECT_LT(number - window.oldest, ud_window_in_flight(&window));
            outbox.push_back(sent[number % UD_WINDOW]);
        }
        if (ud_window_owes_ack(&window, is_late)) {
            outbox.push_back({ud_window_ack(&window), true, window.held});
        }
    }

    void pass_to(Side &other)
    {
        for (const Packet &packet : std::exchange(outbox, {})) {
            other.take(packet);
        }
    }

    ud_window_t window{};
    uint64_t sent_count = 0;
    size_t resends = 0;
    Packet sent[UD_WINDOW]{};
    std::map<uint32_t, uint64_t> held;
    std::vector<Packet> outbox;
    std::vector<uint64_t> delivered;
};

constexpr double STEP = 1e-3;

// Returns how many packets were sent again.
size_t exchange_messages(const Weather &weather, unsigned seed, uint64_t count)
{
    std::mt19937 random(seed);
    std::uniform_real_distribution<double> chance;
    std::multimap<double, std::pair<int, Packet>> network;
    Side sides[2];
    auto is_done = [&](const Side &side) {
        return side.sent_count == count && ud_window_in_flight(&side.window) == 0;
    };

    for (int step = 1; step < 1000000 && !(is_done(sides[0]) && is_done(sides[1])); step++) {
        double now = step * STEP;

        for (; !network.empty() && network.begin()->first <= now; network.erase(network.begin())) {
            sides[network.begin()->second.first].take(network.begin()->second.second);
        }
        for (int from = 0; from < 2; from++) {
            Side &side = sides[from];

            for (unsigned i = random() % 40; i > 0 && side.sent_count < count && side.send(); i--) {
            }
            side.tick(now);
            for (const Packet &packet : std::exchange(side.outbox, {})) {
                for (int copies = 1 + (chance(random) < weather.duplication); copies > 0;
                     copies--) {
                    if (chance(random) >= weather.loss) {
                        network.emplace(now + weather.jitter * chance(random),
                                        std::pair(1 - from, packet));
                    }
                }
            }
        }
    }
    for (const Side &side : sides) {
        EXPECT_TRUE(is_done(side));
        EXPECT_EQ(side.delivered.size(), count);
        EXPECT_TRUE(std::adjacent_find(side.delivered.begin(), side.delivered.end(),
                                       [](uint64_t a, uint64_t b) { return b != a + 1; }) ==
                    side.delivered.end());
        EXPECT_TRUE(side.held.empty());
    }
    return sides[0].resends + sides[1].resends;
}

} // namespace

TEST(UdWindow, EachMessageArrivesOnceAndInOrderInAnyWeather)
{
    unsigned seed = 0;

    for (double loss : {0.0, 0.01, 0.05, 0.3, 0.6}) {
        for (double duplication : {0.0, 0.3}) {
            for (double jitter : {0.0, 3 * STEP, 100 * STEP}) {
                for (int round = 0; round < 3; round++) {
                    SCOPED_TRACE(++seed);
                    exchange_messages({loss, duplication, jitter}, seed, 1500);
                }
            }
        }
    }
}

TEST(UdWindow, LittleMoreThanWhatWasLostIsSentAgain)
{
    EXPECT_EQ(exchange_messages({0, 0, 0}, 1, 10000), 0U);
    EXPECT_LT(exchange_messages({0.05, 0, 0}, 1, 10000), 2 * 10000 * 0.05 * 1.5);
}

TEST(UdWindow, AHoleIsFilledWithNoTimeout)
{
    Side here;
    Side there;

    for (int i = 0; i < 5; i++) {
        here.send();
    }
    here.outbox.erase(here.outbox.begin() + 1);
    here.pass_to(there);
    there.pass_to(here);
    here.pass_to(there);
    EXPECT_EQ(there.delivered, (std::vector<uint64_t>{0, 1, 2, 3, 4}));
    EXPECT_EQ(here.resends, 1U);
}

TEST(UdWindow, ALostTailTakesOneTimeout)
{
    Side here;
    Side there;

    while (here.send()) {
    }
    here.outbox.clear();
    here.tick(1);
    EXPECT_TRUE(here.outbox.empty());
    here.tick(1 + UD_FIRST_TIMEOUT);
    here.pass_to(there);
    there.pass_to(here);
    here.pass_to(there);
    EXPECT_EQ(there.delivered.size(), size_t{UD_WINDOW});
}

TEST(UdWindow, SilenceLeavesOutTheTimeInWhichNobodyTicked)
{
    Side here;
    Side there;

    EXPECT_TRUE(std::isinf(ud_window_tick(&here.window, 1)));
    here.send();
    here.tick(1);
    here.tick(1000);
    EXPECT_EQ(here.window.silence, UD_FIRST_TIMEOUT);
    for (int step = 0; step < 10000; step++) {
        here.tick(1000 + step * STEP);
    }
    EXPECT_NEAR(here.window.silence, 10, 2 * UD_LONGEST_TIMEOUT);
    EXPECT_LT(here.resends, 10 / UD_LONGEST_TIMEOUT + 10);
    here.pass_to(there);
    there.pass_to(here);
    EXPECT_EQ(here.window.silence, 0);
}
