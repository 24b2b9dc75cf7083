// Tagged messages between two workers of RAPIDS's C++ library, compiled against our headers.
#include "check.h"

#include <ucxx/api.h>
#include <vector>

static void exchange()
{
    const ucxx::Tag tag{7};
    auto context = ucxx::contextBuilder(ucxx::Context::defaultFeatureFlags).build();
    auto sender = context->workerBuilder().build();
    auto receiver = context->workerBuilder().build();
    auto endpoint = sender->endpointBuilder(receiver->addressBuilder().build()).build();

    for (int count : counts) {
        std::vector<int> sent(count), received(count);
        size_t size = count * sizeof(int);

        fill(sent.data(), count, 1);
        auto send = endpoint->tagSendBuilder(sent.data(), size, tag).build();
        auto receive =
            receiver->tagRecvBuilder(received.data(), size, tag, ucxx::TagMaskFull).build();
        while (!send->isCompleted() || !receive->isCompleted()) {
            sender->progress();
            receiver->progress();
        }
        send->checkError();
        receive->checkError();
        CHECK(is_filled(received.data(), count, 1));
    }
}

int main()
{
    try {
        exchange();
    } catch (const std::exception &error) {
        puts(error.what());
        return 1;
    }
    puts("ok");
}
