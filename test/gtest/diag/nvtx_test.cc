// NVTX ranges, as a profiler would get them.
#include "../api/fixture.h"
#include "../api/region.h"

#ifdef HAVE_NVTX3_NVTOOLSEXT_H
#include <future>
#include <nvtx3/nvToolsExt.h>

namespace {

std::vector<std::string> ranges;
std::string seen;
ucp_worker_h waiter; // is woken by the start of its range

nvtxRangeId_t start_range(const char *name)
{
    seen += std::string("<") + name + ">";
    ranges.emplace_back(name);
    if (waiter != nullptr) {
        ucp_worker_signal(waiter);
    }
    return ranges.size() - 1;
}

void end_range(nvtxRangeId_t range)
{
    seen += "</" + ranges.at(range) + ">";
}

void mark(const char *name)
{
    seen += std::string("[") + name + "]";
}

// The deadline only turns a missing range into a failure, where it would be a hang.
void wait_for_own_range(ucp_worker_h worker)
{
    std::promise<void> woken;
    auto deadline = std::async(std::launch::async, [worker, has_woken = woken.get_future()] {
        if (has_woken.wait_for(std::chrono::seconds(60)) == std::future_status::timeout) {
            ucp_worker_signal(worker);
        }
    });

    waiter = worker;
    EXPECT_EQ(ucp_worker_wait(worker), UCS_OK);
    waiter = nullptr;
    woken.set_value();
}

std::string seen_with(const std::string &groups)
{
    setenv("NVTX_INJECTION64_PATH", "", 1); // the program itself
    seen.clear();
    Peer peer({{{"NVTX", groups}}, DATA_FEATURES | UCP_FEATURE_WAKEUP});
    ucp_ep_h ep = peer.connect(peer.address());

    EXPECT_TRUE(crosses(ep, peer.worker, 8));
    Region region(peer, ep, 1, false);
    require(wait(ucp_put_nbx(ep, "x", 1, region.address, region.rkey, Param().get())));

    progress_until([&] { return ucp_worker_arm(peer.worker) == UCS_OK; });
    if (contains(groups, "wait") || groups == "all" || groups[0] == '^') {
        wait_for_own_range(peer.worker);
    }
    return seen;
}

} // namespace

// A test double: the entry point of a profiler's injection library.
extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table)
{
    const auto *callbacks =
        static_cast<const NvtxExportTableCallbacks *>(get_table(NVTX_ETID_CALLBACKS));
    NvtxFunctionTable table = nullptr;
    unsigned size = 0;

    callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size);
    *table[NVTX_CBID_CORE_RangeStartA] = reinterpret_cast<NvtxFunctionPointer>(start_range);
    *table[NVTX_CBID_CORE_RangeEnd] = reinterpret_cast<NvtxFunctionPointer>(end_range);
    *table[NVTX_CBID_CORE_MarkA] = reinterpret_cast<NvtxFunctionPointer>(mark);
    return 1;
}

TEST(Nvtx, EachGroupGivesItsOwnRanges)
{
    const std::string init = "<ucp_init></ucp_init><ucp_worker_create></ucp_worker_create>";
    const std::string tag = "<tag send><tag receive>[send]</tag send>[arrive]</tag receive>";
    const std::string rma = "<put></put>";
    const std::string wait = "<ucp_worker_wait></ucp_worker_wait>";

    EXPECT_EQ(seen_with("off"), "");
    EXPECT_EQ(seen_with("init"), init);
    EXPECT_EQ(seen_with("tag"), tag);
    EXPECT_EQ(seen_with("RMA, wait"), rma + wait);
    EXPECT_EQ(seen_with("^tag"), init + rma + wait);
    EXPECT_EQ(seen_with("all"), init + tag + rma + wait);
}
#else
TEST(Nvtx, IsBuiltIn)
{
    FAIL() << "configure did not find nvtx3/nvToolsExt.h";
}
#endif
