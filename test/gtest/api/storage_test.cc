// The memory of messages that arrive before their receives.
#include "fixture.h"

#include <sys/mman.h>
#include <unistd.h>

class Storage : public Pair {
protected:
    static bool is_resident(void *address)
    {
        size_t page = sysconf(_SC_PAGESIZE);
        char *start = static_cast<char *>(address) - reinterpret_cast<uintptr_t>(address) % page;
        unsigned char state = 0;

        return mincore(start, page, &state) == 0 && (state & 1) != 0;
    }
};
ON_PATHS(Storage, (std::vector<Path>{{"tcp", {{"TLS", "tcp"}, {"RNDV_THRESH", "inf"}}}}));

// The heap would give such pages back at once, and each message would pay for them again.
TEST_P(Storage, LongMessagesLeaveTheirPagesForTheNextButNotForEver)
{
    ONLY_TAGWIRE("where unexpected messages lie");
    const std::string bytes = pattern(256 * KiB);
    std::vector<ucp_tag_message_h> messages(8);
    std::string got(bytes.size(), '\0');
    ucp_tag_recv_info_t info{};

    for (size_t i = 0; i < messages.size(); i++) {
        require(wait(start_send(ep, bytes, 1)));
    }
    ASSERT_TRUE(crosses(ep, receiver->worker, 8, 2));
    for (ucp_tag_message_h &message : messages) {
        message = ucp_tag_probe_nb(receiver->worker, 1, FULL_MASK, 1, &info);
        ASSERT_NE(message, nullptr);
    }
    for (ucp_tag_message_h message : messages) {
        got.assign(got.size(), '\0');
        ucs_status_ptr_t request =
            ucp_tag_msg_recv_nbx(receiver->worker, got.data(), got.size(), message, Param().get());

        ASSERT_TRUE(got == bytes);
        if (UCS_PTR_IS_PTR(request)) {
            ucp_request_free(request);
        }
    }
    EXPECT_TRUE(std::all_of(messages.begin(), messages.end(), is_resident));
    progress_until([&] { return std::none_of(messages.begin(), messages.end(), is_resident); });
}
