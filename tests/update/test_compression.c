/* int8 and topk, against what they are defined to be. */
#include "base/random.h"
#include "support.h"
#include "update/compression.h"

enum { COUNT = 3001 };

static struct checkpoint *base, *model, *packed, *state, *result;

static void prepare(const char *dtype, double fraction)
{
    MUST((base = checkpoint_create(&err)) && (packed = checkpoint_create(&err)) &&
         (state = checkpoint_create(&err)));
    MUST(checkpoint_add(base, "", "a.weight", dtype_named(dtype), 1, &(size_t){COUNT}, &err) &&
         checkpoint_add(base, "", "b.running_var", dtype_f32, 1, &(size_t){COUNT}, &err) &&
         checkpoint_allocate(base, &err));
    MUST((model = checkpoint_like(base, &err)) && (result = checkpoint_like(base, &err)));
    MUST(compression_declare(base, fraction, packed, &err) && checkpoint_allocate(packed, &err) &&
         compression_declare_unsent(base, state, &err) && checkpoint_allocate(state, &err));
}

static void release(void)
{
    struct checkpoint *const all[] = {base, model, packed, state, result};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        checkpoint_destroy(all[i]);
}

static void send(void)
{
    compression_pack(packed, model, base, state);
    MUST(compression_unpack(packed, base, result, &err));
}

static float *weights_of(const struct checkpoint *checkpoint)
{
    return checkpoint->tensors->data;
}

static double around_zero(struct random *random)
{
    return ((double)random_below(random, 20001) - 10000) / 10000;
}

START_TEST(int8_is_within_half_a_step_of_its_own_block_and_statistics_are_exact)
{
    struct random random = {1};
    prepare("F32", 1);
    for (size_t i = 0; i < COUNT; i++) {
        weights_of(model)[i] = (float)ldexp(around_zero(&random), -(int)(i / 256));
        checkpoint_floats(model, "", "b.running_var")[i] = (float)i / 7;
    }
    send();
    for (size_t i = 0; i < COUNT; i++)
        ck_assert_double_eq_tol(weights_of(result)[i], weights_of(model)[i],
                                ldexp(1.001 / 254, -(int)(i / 256)));
    ck_assert_mem_eq(result->tensors[1].data, model->tensors[1].data, COUNT * sizeof(float));
}
END_TEST

START_TEST(topk_sends_the_largest_and_of_equals_the_first)
{
    struct random random = {(uint64_t)_i};
    prepare("F32", 0.02);
    float *change = weights_of(model);
    for (size_t i = 0; i < COUNT; i++)
        change[i] = (float)(_i == 0 ? round(around_zero(&random) * 60) : around_zero(&random));
    send();
    for (size_t i = 0; i < COUNT; i++) {
        size_t rank = 0;
        for (size_t other = 0; other < COUNT; other++)
            rank += fabsf(change[other]) > fabsf(change[i]) ||
                    (fabsf(change[other]) == fabsf(change[i]) && other < i);
        ck_assert_int_eq(weights_of(result)[i] != 0, rank < 61);
    }
}
END_TEST

static const struct {
    const char *dtype;
    double fraction;
} ways[] = {{"F32", 1}, {"F32", 0.02}, {"BF16", 1}, {"F16", 0.1}, {"F64", 0.02}};

START_TEST(what_has_arrived_and_what_is_unsent_add_up_to_all_changes)
{
    static double wanted[COUNT], before[COUNT], after[COUNT];
    struct random random = {2};
    prepare(ways[_i].dtype, ways[_i].fraction);
    const struct dtype *dtype = base->tensors->dtype;
    for (int round = 0; round < 20; round++) {
        dtype_decode(dtype, before, base->tensors->data, COUNT);
        for (size_t i = 0; i < COUNT; i++)
            after[i] = before[i] + around_zero(&random);
        dtype_encode(dtype, model->tensors->data, after, COUNT);
        dtype_decode(dtype, after, model->tensors->data, COUNT);
        for (size_t i = 0; i < COUNT; i++)
            wanted[i] += after[i] - before[i];
        send();
        checkpoint_copy_data(base, result);
    }
    dtype_decode(dtype, after, base->tensors->data, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        ck_assert_double_eq_tol(after[i] + weights_of(state)[i], wanted[i], 1e-5);

    checkpoint_copy_data(model, base); /* As if it were frozen now. */
    send();
    ck_assert_mem_eq(result->tensors->data, base->tensors->data, base->tensors->bytes);
}
END_TEST

START_TEST(the_smallest_tensors_go_in_full_up_to_a_tenth_of_the_elements)
{
    static const size_t counts[] = {1023, 2000, 7000, 9000, 82000};
    MUST((base = checkpoint_create(&err)) && (packed = checkpoint_create(&err)));
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        MUST(checkpoint_add(base, "", name_of("%zu", i).text, dtype_f32, 1, &counts[i], &err));
    MUST(compression_declare(base, 0.25, packed, &err) && checkpoint_sort(packed, &err));
    ck_assert(checkpoint_find(packed, "whole.0"));
    for (size_t i = 1; i < COUNT_OF(counts); i++)
        ck_assert_uint_eq(checkpoint_find(packed, name_of("values.%zu", i).text)->count,
                          i < 3 ? counts[i] : counts[i] / 4);
}
END_TEST

START_TEST(a_damaged_change_is_refused)
{
    prepare("F32", 0.02);
    weights_of(model)[5] = 1;
    send();
    uint8_t *places = checkpoint_find(packed, "places.a.weight")->data;
    uint16_t *counts = checkpoint_find(packed, "counts.a.weight")->data;
    places[60] = places[59];
    MUST_FAIL(compression_unpack(packed, base, result, &err), "out of order or of range");
    counts[0]--;
    MUST_FAIL(compression_unpack(packed, base, result, &err), "out of order or of range");
    counts[COUNT / 256]++; /* The last entry is now in the last piece, which is short. */
    places[60] = COUNT % 256;
    MUST_FAIL(compression_unpack(packed, base, result, &err), "out of order or of range");
    places[60]--;
    MUST(compression_unpack(packed, base, result, &err));
    *checkpoint_floats(packed, "scales.", "a.weight") = 1e38F;
    MUST_FAIL(compression_unpack(packed, base, result, &err), "overflows");
    ck_assert_int_eq(err.kind, ERROR_DAMAGED);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, release);
    tcase_add_test(tests, int8_is_within_half_a_step_of_its_own_block_and_statistics_are_exact);
    tcase_add_loop_test(tests, topk_sends_the_largest_and_of_equals_the_first, 0, 2);
    tcase_add_loop_test(tests, what_has_arrived_and_what_is_unsent_add_up_to_all_changes, 0,
                        COUNT_OF(ways));
    tcase_add_test(tests, the_smallest_tensors_go_in_full_up_to_a_tenth_of_the_elements);
    tcase_add_test(tests, a_damaged_change_is_refused);
}
