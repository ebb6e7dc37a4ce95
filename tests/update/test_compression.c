/* int8 and topk, against what they are defined to be. */
#include "base/random.h"
#include "config/load.h"
#include "support.h"
#include "update/pipeline.h"

enum { COUNT = 3001 };

static struct config *config;
static struct pipeline pipeline;
static struct checkpoint *base, *model, *packed, *state, *result;

static void start(double fraction)
{
    const struct name setting = name_of("topk_fraction=%g", fraction);
    const char *settings[] = {"shared_dir=x",
                              fraction < 1 ? "compression=topk" : "compression=int8", setting.text};
    MUST(config = config_load_without_engine(NULL, settings, COUNT_OF(settings), &err));
    MUST(checkpoint_allocate(base, &err) &&
         pipeline_start(&pipeline, stages, config, base, false, &err));
    MUST((model = checkpoint_like(base, &err)) && (result = checkpoint_like(base, &err)));
    state = pipeline.client_state;
}

static void prepare_long(const char *dtype, double fraction, size_t count)
{
    MUST((base = checkpoint_create(&err)) &&
         checkpoint_add(base, "", "a.weight", dtype_named(dtype), 1, &count, &err) &&
         checkpoint_add(base, "", "b.running_var", dtype_f32, 1, &(size_t){COUNT}, &err));
    start(fraction);
}

static void prepare(const char *dtype, double fraction)
{
    prepare_long(dtype, fraction, COUNT);
}

static void release(void)
{
    checkpoint_destroy(base);
    checkpoint_destroy(model);
    checkpoint_destroy(result);
    pipeline_release(&pipeline);
    config_destroy(config);
}

static bool receive(void)
{
    return pipeline_apply(&pipeline, packed, base, result, &err) &&
           checkpoint_check_finite(result, &err);
}

static void send(void)
{
    struct update update = {{model, pipeline.plain[SUMS]}};
    MUST(pipeline_send(&pipeline, &update, base, &err));
    packed = update.parts[MODEL];
    MUST(receive());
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
    enum { LONG = 2 * SLICE_ELEMENTS + 77 };
    static double wanted[LONG], before[LONG], after[LONG];
    struct random random = {2};
    prepare_long(ways[_i].dtype, ways[_i].fraction, LONG);
    const struct dtype *dtype = base->tensors->dtype;
    for (int round = 0; round < 20; round++) {
        dtype_decode(dtype, before, base->tensors->data, LONG);
        for (size_t i = 0; i < LONG; i++)
            after[i] = before[i] + around_zero(&random);
        dtype_encode(dtype, model->tensors->data, after, LONG);
        dtype_decode(dtype, after, model->tensors->data, LONG);
        for (size_t i = 0; i < LONG; i++)
            wanted[i] += after[i] - before[i];
        send();
        MUST(checkpoint_copy(base, result, &err));
    }
    dtype_decode(dtype, after, base->tensors->data, LONG);
    for (size_t i = 0; i < LONG; i++)
        ck_assert_double_eq_tol(after[i] + weights_of(state)[i], wanted[i], 1e-5);

    MUST(checkpoint_copy(model, base, &err)); /* As if it were frozen now. */
    send();
    ck_assert_mem_eq(result->tensors->data, base->tensors->data, base->tensors->bytes);
}
END_TEST

START_TEST(the_smallest_tensors_go_in_full_up_to_a_tenth_of_the_elements)
{
    static const size_t counts[] = {1023, 2000, 7000, 9000, 82000};
    MUST(base = checkpoint_create(&err));
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        MUST(checkpoint_add(base, "", name_of("%zu", i).text, dtype_f32, 1, &counts[i], &err));
    start(0.25);
    packed = pipeline.encoded[MODEL];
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
    MUST_FAIL(receive(), "out of order or of range");
    counts[0]--;
    MUST_FAIL(receive(), "out of order or of range");
    counts[COUNT / 256]++; /* The last entry is now in the last piece, which is short. */
    places[60] = COUNT % 256;
    MUST_FAIL(receive(), "out of order or of range");
    places[60]--;
    MUST(receive());
    *checkpoint_floats(packed, "scales.", "a.weight") = 1e38F;
    MUST_FAIL(receive(), "an infinity");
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
