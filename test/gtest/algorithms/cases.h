// Layouts and calls for the simulator.
#ifndef TEST_ALGORITHMS_CASES_H
#define TEST_ALGORITHMS_CASES_H

#include "simulator.h"
#include <algorithm>
#include <cmath>
#include <gtest/gtest.h>
#include <random>
#include <string>
#include <vector>

class Layout : public tw_layout_t {
public:
    explicit Layout(const std::vector<uint64_t> &keys) : tw_layout_t()
    {
        EXPECT_EQ(tw_layout_init(this, static_cast<int>(keys.size()), keys.data()), UCS_OK);
        local = {0.4e-6, 8e9};
        network = {10e-6, 3e9};
    }
    Layout(int hosts, int each) : Layout(in_blocks(hosts, each)) {}
    Layout(const Layout &) = delete;
    ~Layout() { tw_layout_cleanup(this); }

private:
    static std::vector<uint64_t> in_blocks(int hosts, int each)
    {
        std::vector<uint64_t> keys;
        for (int host = 0; host < hosts; host++) {
            keys.insert(keys.end(), each, host);
        }
        return keys;
    }
};

inline std::vector<const tw_algorithm_t *> all_algorithms()
{
    std::vector<const tw_algorithm_t *> list;
    for (const tw_algorithm_t *const *algorithm = tw_algorithms; *algorithm; algorithm++) {
        list.push_back(*algorithm);
    }
    return list;
}

inline std::vector<tw_call_kind_t> all_kinds()
{
    std::vector<tw_call_kind_t> list(TW_CALL_KINDS);
    for (int kind = 0; kind < TW_CALL_KINDS; kind++) {
        list[kind] = static_cast<tw_call_kind_t>(kind);
    }
    return list;
}

inline bool is_among(tw_call_kind_t kind, std::initializer_list<tw_call_kind_t> kinds)
{
    return std::find(kinds.begin(), kinds.end(), kind) != kinds.end();
}

inline bool runs_slow_tests()
{
    return getenv("TEST_SLOW") != nullptr;
}

inline bool is_all_to_all(tw_call_kind_t kind)
{
    return is_among(kind, {TW_CALL_ALL_TO_ALL, TW_CALL_ALL_TO_ALL_V});
}

// Whether the ranks' buffers together grow with the square of their number.
inline bool is_quadratic(tw_call_kind_t kind)
{
    return is_among(kind, {TW_CALL_REDUCE_SCATTER, TW_CALL_ALL_GATHER, TW_CALL_ALL_GATHER_V,
                           TW_CALL_ALL_TO_ALL, TW_CALL_ALL_TO_ALL_V});
}

// The seed picks the root and the uneven counts, which are at most `count`.
class Case : public sim_case_t {
public:
    Case(const Layout &ranks, tw_call_kind_t kind, size_t count, tw_type_t type = TW_FLOAT32,
         tw_op_t op = TW_SUM, uint64_t first_seed = 1)
        : sim_case_t(), random(first_seed)
    {
        layout = &ranks;
        seed = first_seed;
        call.kind = kind;
        call.type = kind == TW_CALL_BARRIER ? tw_type_t() : type;
        if (is_among(kind, {TW_CALL_ALL_REDUCE, TW_CALL_REDUCE, TW_CALL_REDUCE_SCATTER})) {
            call.op = op;
        }
        if (is_among(kind, {TW_CALL_REDUCE, TW_CALL_BROADCAST, TW_CALL_GATHER, TW_CALL_SCATTER})) {
            call.root = static_cast<int>(random() % layout->size);
        }
        if (kind == TW_CALL_ALL_GATHER_V) {
            make_uneven_blocks(count);
        } else if (kind == TW_CALL_ALL_TO_ALL_V) {
            make_uneven_pairs(count);
        } else if (kind != TW_CALL_BARRIER) {
            call.count = count;
        }
    }
    Case(const Case &) = delete;

    double cost(const tw_algorithm_t *of) const { return of->cost(layout, &call); }
    const tw_algorithm_t *choice() const { return tw_algorithm_choose(layout, &call, nullptr); }

    std::vector<const tw_algorithm_t *> candidates() const
    {
        std::vector<const tw_algorithm_t *> list;
        for (const tw_algorithm_t *candidate : all_algorithms()) {
            if (std::isfinite(cost(candidate))) {
                list.push_back(candidate);
            }
        }
        return list;
    }

    // Expects no fault.
    sim_report_t run(const tw_algorithm_t *with)
    {
        algorithm = with;
        sim_report_t report = sim_run(this);
        EXPECT_STREQ(report.fault, "") << text();
        // The fixed part is for a chain's messages.
        EXPECT_LE(report.most_actions, 6U * layout->size + 100) << text();
        return report;
    }

    // The formulas leave out that copies overlap messages, and that some messages stay on their
    // host.
    void run_and_check_cost(const tw_algorithm_t *with)
    {
        constexpr double factor = 3;
        double ratio = run(with).seconds / cost(with);

        EXPECT_LT(ratio, factor) << text();
        EXPECT_GT(ratio, 1 / factor) << text();
    }

    std::string text() const
    {
        return (testing::Message()
                << (algorithm ? algorithm->name : "") << ": kind " << call.kind << ", "
                << call.count << " " << tw_types[call.type].name << ", " << tw_op_names[call.op]
                << ", root " << call.root << ", " << layout->size << " ranks on "
                << layout->host_count << " hosts, seed " << seed)
            .GetString();
    }

private:
    size_t uneven_count(size_t most)
    {
        return random() % 4 == 0 ? 0 : most - random() % (most / 2 + 1);
    }

    void make_uneven_blocks(size_t most)
    {
        outputs.assign(1, 0);
        for (int rank = 0; rank < layout->size; rank++) {
            outputs.push_back(outputs.back() + uneven_count(most));
        }
        call.output_offsets = outputs.data();
    }

    void make_uneven_pairs(size_t most)
    {
        size_t size = layout->size;
        size_t period = std::min<size_t>(size, SIM_COUNT_PERIOD);
        std::vector<size_t> counts(period * period);

        std::generate(counts.begin(), counts.end(), [&] { return uneven_count(most); });
        inputs.resize(period * (size + 1));
        outputs.resize(inputs.size());
        call.input_offsets = all_input_offsets = inputs.data();
        call.output_offsets = all_output_offsets = outputs.data();
        for (size_t rank = 0; rank < period; rank++) {
            for (size_t peer = 0; peer < size; peer++) {
                size_t at = rank * (size + 1) + peer;
                inputs[at + 1] = inputs[at] + counts[rank * period + peer % period];
                outputs[at + 1] = outputs[at] + counts[peer % period * period + rank];
            }
        }
    }

    std::mt19937_64 random;
    std::vector<size_t> inputs;
    std::vector<size_t> outputs;
};

#endif
