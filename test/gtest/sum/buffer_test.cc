// Where a sum reads and writes.
#include "support.h"

TEST(Buffers, NothingOutsideThemIsTouched)
{
    GuardedPage pages[3];

    for (const Sum &sum : every_sum(2)) {
        std::vector<Bytes> inputs = random_inputs(sum, 2, every_path(sum));
        Bytes wanted = expected(sum, inputs);

        for (size_t count : {size_t(0), size_t(1), size_t(2), size_t(3), every_path(sum)}) {
            for (bool at_end : {false, true}) {
                size_t length = count * sum.input_size;
                void *a = memcpy(pages[0].place(length, at_end), inputs[0].data(), length);
                void *b = memcpy(pages[1].place(length, at_end), inputs[1].data(), length);
                char *output = pages[2].place(count * sum.output_size, at_end);

                for (const tw_isa_t *isa : isas()) {
                    memset(output, '?', count * sum.output_size);
                    run(isa, sum, {output}, {a, b}, count);
                    ASSERT_TRUE(has(output, wanted.substr(0, count * sum.output_size), isa, sum));
                }
            }
        }
    }
}

TEST(Buffers, MayHaveAnyLengthAndAlignment)
{
    for (const Sum &sum : every_sum(2)) {
        if (sum.op != TW_SUM && sum.op != TW_AVG) {
            continue; // the other operations share the loops of these
        }
        std::vector<Bytes> inputs = random_inputs(sum, 2, every_path(sum));
        Bytes wanted = expected(sum, inputs);

        for (size_t count = 1; count <= every_path(sum); count += 1 + count / 16) {
            Bytes before(count % 17, '?'), after(64, '?');
            Bytes a = before + inputs[0], b = before + "?" + inputs[1];
            Bytes result = wanted.substr(0, count * sum.output_size) + after;

            for (const tw_isa_t *isa : isas()) {
                Bytes output(before.size() + result.size(), '?');

                run(isa, sum, {&output[before.size()]}, {&a[before.size()], &b[before.size() + 1]},
                    count);
                ASSERT_TRUE(has(&output[before.size()], result, isa, sum));
                ASSERT_EQ(output.substr(0, before.size()), before);
            }
        }
    }
}

TEST(Buffers, OutputsMayBeInputs)
{
    for (const Sum &sum : every_sum(2)) {
        if (sum.input_size != sum.output_size) {
            continue;
        }
        for (size_t count : {size_t(1), size_t(2), every_path(sum)}) {
            std::vector<Bytes> inputs = random_inputs(sum, 2, count);
            Bytes wanted = expected(sum, inputs);

            for (const tw_isa_t *isa : isas()) {
                std::vector<Bytes> one = inputs, both = inputs;

                run(isa, sum, {one[1].data()}, addresses(one), count);
                run(isa, sum, {both[0].data(), both[1].data()}, addresses(both), count);
                ASSERT_EQ(one[0], inputs[0]);
                for (const Bytes &output : {one[1], both[0], both[1]}) {
                    ASSERT_TRUE(has(output.data(), wanted, isa, sum));
                }
            }
        }
    }
}

TEST(Buffers, ThereMayBeAThousandOnEachSide)
{
    const unsigned many = 1024;

    for (tw_type_t type : {TW_INT32, TW_UINT64, TW_BFLOAT16, TW_FLOAT64}) {
        Sum sum{type, TW_AVG, 0, many};
        std::vector<Bytes> inputs = random_inputs(sum, many, every_path(sum));
        Bytes wanted = expected(sum, inputs);

        for (const tw_isa_t *isa : isas()) {
            Bytes all(many * wanted.size(), '?');
            std::vector<void *> outputs(many);

            for (unsigned i = 0; i < many; i++) {
                outputs[i] = &all[i * wanted.size()];
            }
            run(isa, sum, outputs, addresses(inputs), every_path(sum));
            for (void *output : outputs) {
                ASSERT_TRUE(has(static_cast<char *>(output), wanted, isa, sum));
            }
        }
    }
}
