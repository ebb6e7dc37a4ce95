#include "aggregate/powersgd.h"
#include "aggregate/running_sum.h"
#include "support.h"

enum { WORKERS = 5, LENGTH = 3 };

/* In name order. */
enum { COUNTER, STATISTIC, FROZEN, WEIGHT };

static struct checkpoint *model_of(float weight, int64_t counter)
{
    struct checkpoint *model = vector_checkpoint("frozen", (float[]){-0.0F, 1e-42F, 0.1F}, LENGTH);
    MUST(checkpoint_add(model, "", "weight", dtype_f32, 0, NULL, &err) &&
         checkpoint_add(model, "", "bn.running_var", dtype_f32, 0, NULL, &err) &&
         checkpoint_add(model, "", "bn.num_batches_tracked", dtype_i64, 0, NULL, &err) &&
         checkpoint_allocate(model, &err));
    *(float *)model->tensors[WEIGHT].data = *(float *)model->tensors[STATISTIC].data = weight;
    *(int64_t *)model->tensors[COUNTER].data = counter;
    return model;
}

static const struct checkpoint no_sums;

static struct contribution term_of(const struct checkpoint *model, double weight)
{
    return (struct contribution){{model, &no_sums}, {weight, weight, weight}};
}

static struct checkpoint *state_for(const struct strategy *strategy, const struct checkpoint *model)
{
    struct checkpoint *state = checkpoint_create(&err);
    MUST(strategy_declare_state(strategy, model, state, &err) && checkpoint_allocate(state, &err));
    return state;
}

static struct running_sum sum_for(const struct checkpoint *model)
{
    struct running_sum sum = {{running_sum_outline(model, MODEL, &err), checkpoint_create(&err)}};
    MUST(checkpoint_allocate(sum.parts[MODEL], &err));
    return sum;
}

/* From x = 1, with a weighted mean of 4, so delta = 3; momentum 0.5, beta2 0.75, tau 0.5, rate 2.
 */
static const struct {
    const char *name;
    double wanted;
} results[] = {
    {"fedavg", 4},
    {"fedprox", 4},
    {"scaffold", 1 + 2 * 3},
    {"fednova", 4},
    {"fedadagrad", 1 + 2 * 3 / (3 + 0.5)},
    {"krum", 1}, /* It and 2 are equally near to their two nearest, and it comes first. */
    {"fedavgm", 1 + 2 * 3},
    {"fedadam", 1 + 2 * 1.5 / (1.5 + 0.5)},
    {"fedyogi", 1 + 2 * 1.5 / (1.5 + 0.5)},
    {"median", 2},
    {"trimmed_mean", (1 + 2 + 6) / 3.0},
};

START_TEST(each_strategy_follows_its_rule)
{
    const float values[WORKERS] = {6, -3, 1, 15, 2};
    const double weights[WORKERS] = {5, 1, 2, 1, 4};
    const struct strategy_options options = {
        strategy_named(results[_i].name), 2, 0.5, 0.75, 0.5, 0.2};
    struct checkpoint *model = model_of(1, 0), *result = model_of(0, 0),
                      *state = state_for(options.strategy, model), *updates[WORKERS];
    struct contribution terms[WORKERS];
    for (size_t i = 0; i < WORKERS; i++) {
        updates[i] = model_of(values[i], ((int64_t)1 << 60) + (int64_t)values[i]);
        terms[i] = term_of(updates[i], weights[i]);
    }
    MUST(reduce((struct reduction){options, terms, WORKERS, model, state, result, state}, &err));
    ck_assert_double_eq_tol(*(float *)result->tensors[WEIGHT].data, results[_i].wanted, 1e-6);
    ck_assert_double_eq_tol(*(float *)result->tensors[STATISTIC].data,
                            is_robust(options.strategy) ? results[_i].wanted : 4, 1e-6);
    ck_assert_int_eq(*(int64_t *)result->tensors[COUNTER].data,
                     ((int64_t)1 << 60) + (options.strategy->choose ? 1 : 15));
    ck_assert_mem_eq(result->tensors[FROZEN].data, model->tensors[FROZEN].data,
                     LENGTH * sizeof(float));
    for (size_t i = 0; i < WORKERS; i++)
        checkpoint_destroy(updates[i]);
    checkpoint_destroy(model);
    checkpoint_destroy(result);
    checkpoint_destroy(state);
}
END_TEST

/* From zero moments the two agree, so this takes a second round, whose delta is small: 0.5 after 3.
 * The first moment is then 1. The second, 2.25, moves a quarter of the way to 0.25 under Adam, and
 * falls by a quarter of 0.25 under Yogi. */
START_TEST(adam_and_yogi_part_in_the_second_round)
{
    const double second_moments[] = {1.75, 2.1875};
    const struct strategy_options options = {_i ? &fedyogi_strategy : &fedadam_strategy, 2, 0.5,
                                             0.75, 0.5};
    struct checkpoint *models[] = {model_of(1, 0), model_of(0, 0), model_of(0, 0)},
                      *updates[] = {model_of(4, 0), model_of(3, 0)},
                      *state = state_for(options.strategy, models[0]);
    for (size_t round = 0; round < 2; round++) {
        const struct contribution term = term_of(updates[round], 1);
        MUST(reduce(
            (struct reduction){options, &term, 1, models[round], state, models[round + 1], state},
            &err));
        checkpoint_destroy(updates[round]);
        checkpoint_destroy(models[round]);
    }
    ck_assert_double_eq(*checkpoint_floats(state, "second_moment.", "weight"), second_moments[_i]);
    ck_assert_double_eq_tol(*checkpoint_floats(models[2], "", "weight"),
                            2.5 + 2 / (sqrt(second_moments[_i]) + 0.5), 1e-6);
    checkpoint_destroy(models[2]);
    checkpoint_destroy(state);
}
END_TEST

START_TEST(equal_updates_come_back_bit_for_bit_whatever_their_counts)
{
    struct random random = {(uint64_t)_i};
    float values[2000];
    for (size_t i = 0; i < COUNT_OF(values); i++)
        values[i] = (float)ldexp(random_normal(&random), (int)random_below(&random, 200) - 140);
    struct checkpoint *update = vector_checkpoint("w", values, COUNT_OF(values)),
                      *result = checkpoint_like(update, &err);
    struct contribution terms[200];
    const size_t count = 1 + random_below(&random, COUNT_OF(terms));
    for (size_t i = 0; i < count; i++)
        terms[i] = term_of(update, (double)(1 + random_below(&random, 1000000)));
    MUST(reduce((struct reduction){{&fedavg_strategy}, terms, count, .result = result}, &err));
    ck_assert_mem_eq(result->tensors[0].data, values, sizeof values);
    checkpoint_destroy(update);
    checkpoint_destroy(result);
}
END_TEST

/* Only the last slice of "late" differs between two of these, and nothing of "still". */
static struct checkpoint *long_model(const struct dtype *dtype, struct random *random)
{
    static const char *const names[] = {"all", "bn.running_mean", "late", "still"};
    const size_t length = 2 * SLICE_ELEMENTS + 5;
    struct checkpoint *model = checkpoint_create(&err);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        MUST(checkpoint_add(model, "", names[i], dtype, 1, &length, &err));
    MUST(checkpoint_allocate(model, &err));
    for (size_t i = 0; i < COUNT_OF(names); i++)
        for (size_t at = 0; at < length; at++) {
            const double value = i < 2 || (i == 2 && at == length - 1) ? random_normal(random) : 1;
            dtype_encode(dtype, (char *)model->tensors[i].data + at * dtype->bits / 8, &value, 1);
        }
    return model;
}

static void assert_same_data(const struct checkpoint *found, const struct checkpoint *wanted)
{
    for (size_t i = 0; i < wanted->count; i++)
        ck_assert_msg(
            memcmp(found->tensors[i].data, wanted->tensors[i].data, wanted->tensors[i].bytes) == 0,
            "%s differs", wanted->tensors[i].name);
}

START_TEST(a_running_sum_gives_the_bits_of_its_terms)
{
    const struct dtype *dtype = dtype_named((const char *[]){"F32", "BF16", "F16"}[_i % 3]);
    const struct strategy_options options = {strategy_at((size_t)_i / 3), 0.5, 0.5, 0.75, 0.5};
    const double weights[] = {3, 7};
    struct random random = {(uint64_t)_i};
    struct checkpoint *parent = long_model(dtype, &random),
                      *state = state_for(options.strategy, parent),
                      *updates[] = {long_model(dtype, &random), long_model(dtype, &random)};
    for (size_t i = 0; i < state->count; i++)
        for (size_t at = 0; at < state->tensors[i].count; at++)
            ((float *)state->tensors[i].data)[at] = (float)fabs(random_normal(&random));
    struct checkpoint *sliced = checkpoint_like(parent, &err),
                      *summed = checkpoint_like(parent, &err),
                      *next_state = checkpoint_like(state, &err);
    const struct contribution terms[] = {term_of(updates[0], weights[0]),
                                         term_of(updates[1], weights[1])};
    MUST(reduce((struct reduction){options, terms, 2, parent, state, sliced, next_state}, &err));
    struct running_sum sum = sum_for(parent);
    MUST(running_sum_add(&sum, &terms[0], &err) && running_sum_add(&sum, &terms[1], &err));
    const struct contribution whole = running_sum_term(&sum);
    MUST(reduce((struct reduction){options, &whole, 1, parent, state, summed, state}, &err));
    assert_same_data(sliced, summed);
    assert_same_data(next_state, state);
    struct checkpoint *all[] = {parent, state,      updates[0],       updates[1],     sliced,
                                summed, next_state, sum.parts[MODEL], sum.parts[SUMS]};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        checkpoint_destroy(all[i]);
}
END_TEST

START_TEST(powersgd_loses_nothing_and_recovers_from_zero_gradients)
{
    enum { ROWS = 7, COLUMNS = 11, RANK = 2, SIZE = ROWS * COLUMNS };
    float p[RANK * ROWS], q[RANK * COLUMNS], error[SIZE], matrix[SIZE];
    double given[SIZE] = {0}, passed[SIZE] = {0};
    const struct low_rank factors = {
        ROWS, COLUMNS, RANK, p, q, error, _i ? &blas_algebra : &plain_algebra};
    low_rank_start(&factors, &(struct random){1});
    for (size_t step = 0; step <= 12; step++) {
        for (size_t row = 0, i = 0; row < ROWS; row++)
            for (size_t column = 0; column < COLUMNS; column++, i++)
                given[i] += matrix[i] =
                    step < 3 ? 0 : (float)((row + 1) * (column + 2) + row % 2 * column);
        low_rank_compress(&factors, step, matrix);
        low_rank_expand(&factors, matrix);
        for (size_t i = 0; i < SIZE; i++)
            passed[i] += matrix[i];
    }
    /* The matrix has rank 2, and P spans its columns. So an even step drains the kept error. */
    ck_assert_double_lt(relative_error(passed, given, SIZE), 1e-4);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, each_strategy_follows_its_rule, 0, COUNT_OF(results));
    tcase_add_loop_test(tests, adam_and_yogi_part_in_the_second_round, 0, 2);
    tcase_add_loop_test(tests, equal_updates_come_back_bit_for_bit_whatever_their_counts, 0, 10);
    tcase_add_loop_test(tests, a_running_sum_gives_the_bits_of_its_terms, 0, 24);
    tcase_add_loop_test(tests, powersgd_loses_nothing_and_recovers_from_zero_gradients, 0, 2);
}
