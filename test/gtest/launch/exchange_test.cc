#include "rank.h"

#include <condition_variable>
#include <map>

namespace {

// A double for the caller's store, shared by ranks that are threads.
struct StoreDouble {
    std::mutex mutex;
    std::condition_variable changed;
    std::map<std::string, std::string> values;

    void set(const std::string &key, const void *value, size_t bytes)
    {
        std::lock_guard lock(mutex);

        values[key].assign(static_cast<const char *>(value), bytes);
        changed.notify_all();
    }

    std::string get(const std::string &key)
    {
        std::unique_lock lock(mutex);

        changed.wait(lock, [&] { return values.count(key) > 0; });
        return values[key];
    }
};

struct StoreClient {
    StoreDouble &store;
    int place;
    int size;
    int calls = 0;

    tw_exchange_t by_keys()
    {
        return {nullptr,
                [](const char *key, const void *value, size_t bytes, void *self) {
                    EXPECT_EQ(std::string(key).rfind("tagwire/", 0), 0U);
                    static_cast<StoreClient *>(self)->store.set(key, value, bytes);
                    return 0;
                },
                [](const char *key, void *value, size_t *bytes, void *arg) {
                    auto *self = static_cast<StoreClient *>(arg);

                    self->calls++;
                    *bytes = self->store.get(key).copy(static_cast<char *>(value), *bytes);
                    return 0;
                },
                this};
    }

    tw_exchange_t by_gathering()
    {
        return {[](const void *own, void *all, size_t bytes, void *arg) {
                    auto *self = static_cast<StoreClient *>(arg);
                    std::string call = std::to_string(self->calls++) + "/";

                    self->store.set(call + std::to_string(self->place), own, bytes);
                    for (int i = 0; i < self->size; i++) {
                        std::string value = self->store.get(call + std::to_string(i));

                        EXPECT_EQ(value.size(), bytes);
                        value.copy(static_cast<char *>(all) + i * bytes, bytes);
                    }
                    return 0;
                },
                nullptr, nullptr, this};
    }
};

void on_store(int size, const std::function<void(StoreClient &)> &body)
{
    std::vector<std::thread> threads(size);
    StoreDouble store;

    for (int place = 0; place < size; place++) {
        threads[place] = std::thread([&, place] {
            StoreClient client{store, place, size};

            body(client);
        });
    }
    for (std::thread &thread : threads) {
        thread.join();
    }
    for (const auto &[key, value] : store.values) {
        for (int rank = 0; rank < size; rank++) {
            EXPECT_FALSE(contains(value, card_of(rank).substr(0, 16))) << key << " is in the clear";
        }
    }
}

TEST(Exchange, SetAndGetFetchFewRecords)
{
    for (int size : {1, 2, 3, 8, 70}) {
        on_store(size, [&](StoreClient &client) {
            tw_exchange_t exchange = client.by_keys();
            Rank self(client.place, size);

            self.expect_group(tw_launch_from_exchange(&self, &exchange), client.place, size);
            EXPECT_LE(client.calls, self.contact_count + 3 + std::log2(size));
        });
    }
}

TEST(Exchange, AllGather)
{
    for (int size : {1, 2, 7}) {
        on_store(size, [&](StoreClient &client) {
            tw_exchange_t exchange = client.by_gathering();
            Rank self(client.place, size);

            self.expect_group(tw_launch_from_exchange(&self, &exchange), client.place, size);
        });
    }
}

TEST(Exchange, EveryRankSeesARankThatIsGivenTwice)
{
    on_store(8, [](StoreClient &client) {
        tw_exchange_t exchange = client.by_gathering();
        Rank self(std::min(client.place, 6), 8);

        self.expect_failure(tw_launch_from_exchange(&self, &exchange), TW_ERR_MISMATCH,
                            "place 7 of the exchange says that it is rank 6", {7});
    });
}

TEST(Exchange, SizesThatDisagree)
{
    on_store(2, [](StoreClient &client) {
        tw_exchange_t exchange = client.by_keys();
        Rank self(client.place, 2 + client.place);

        self.expect_failure(tw_launch_from_exchange(&self, &exchange), TW_ERR_MISMATCH,
                            "says that the group has", {client.place, 1 - client.place});
    });
}

TEST(Exchange, KeysOfAnEarlierGroupGiveNoWrongCard)
{
    on_store(2, [](StoreClient &client) {
        tw_exchange_t exchange = client.by_keys();
        Rank self(client.place, 2);

        self.expect_group(tw_launch_from_exchange(&self, &exchange), client.place, 2);
        client.store.set("done" + std::to_string(client.place), "", 0);
        if (client.place == 1) {
            client.store.get("done0");
            self.expect_failure(tw_launch_from_exchange(&self, &exchange), TW_ERR_MISMATCH,
                                "another group", {0});
        }
    });
}

TEST(Exchange, BadArgumentsAndFailingCalls)
{
    tw_exchange_t exchange{};
    Rank self(1, 2);

    self.expect_failure(tw_launch_from_exchange(&self, &exchange), UCS_ERR_INVALID_PARAM,
                        "needs all_gather");
    exchange.set = [](const char *, const void *, size_t, void *) { return 0; };
    exchange.get = [](const char *, void *, size_t *, void *) { return 5; };
    self.expect_failure(tw_launch_from_exchange(&self, &exchange), UCS_ERR_IO_ERROR, "returned 5",
                        {0});
    self.rank = TW_ANY_RANK;
    self.expect_failure(tw_launch_from_exchange(&self, &exchange), UCS_ERR_INVALID_PARAM,
                        "rank -1");
}

} // namespace
