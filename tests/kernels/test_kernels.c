/* Each fast kernel against a plain loop. Winograd's and the pooling kernels are held against plain
 * layers in nn/test_layers.c. */
#include "base/random.h"
#include "kernels/sets.h"
#include "support.h"

enum { STRIDE = 161 * 16, FLOATS = 10 * STRIDE };

static _Alignas(64) float first[2][FLOATS], second[2][FLOATS], result[FLOATS], before[FLOATS];

static void fill(float *values, size_t count, struct random *random)
{
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(2 * random_uniform(random) - 1);
}

static size_t place(size_t row, size_t column)
{
    return column / BLOCK * STRIDE + row * BLOCK + column % BLOCK;
}

static double plain_product(const struct product *product, size_t row, size_t column)
{
    double sum = product->add ? before[place(row, column)] : 0;
    if (!product->add && product->bias)
        sum = product->bias[column];
    for (size_t t = 0; t < product->term_count; t++)
        for (size_t k = 0; k < product->depth; k++)
            sum +=
                (double)product->terms[t].a[product->a_transposed ? place(k, row) : place(row, k)] *
                product->terms[t].b[place(k, column)];
    return sum;
}

START_TEST(multiply_matches_a_plain_product)
{
    struct random random = {1};
    const struct term terms[] = {{first[0], second[0]}, {first[1], second[1]}};
    fill(first[0], FLOATS, &random);
    fill(first[1], FLOATS, &random);
    fill(second[0], FLOATS, &random);
    fill(second[1], FLOATS, &random);
    fill(before, FLOATS, &random);
    for (size_t trial = 0; trial < 240; trial++) {
        const size_t most = trial % 20 == 0 ? 150 : 40;
        const struct product product = {
            {result, 1 + random_below(&random, most), 1 + random_below(&random, 80), STRIDE},
            1 + random_below(&random, most),
            STRIDE,
            STRIDE,
            terms,
            trial % 3,
            random_below(&random, 2) ? first[1] : NULL,
            BLOCK * random_below(&random, 2),
            random_below(&random, 2),
            random_below(&random, 2)};
        memcpy(result, before, sizeof result);
        test_kernels(_i)->matrix->multiply(&product);
        size_t wrong = 0;
        for (size_t column = 0; column < product.c.columns; column++) {
            for (size_t row = 0; row < product.c.rows; row++)
                wrong += !(fabs(result[place(row, column)] - plain_product(&product, row, column)) <
                           1e-4);
            /* It must not write past its last row. */
            wrong += result[place(product.c.rows, column)] != before[place(product.c.rows, column)];
        }
        ck_assert_msg(wrong == 0, "%s, trial %zu: %zu wrong values", test_kernels(_i)->name, trial,
                      wrong);
    }
}
END_TEST

/* Multiplies first[0] by second[0] into result, packing each in one of the two ways. */
static void multiply_packed(const struct packed_kernels *packed, const struct product *product,
                            bool b_transposed)
{
    const size_t rows = product->c.rows, columns = product->c.columns, depth = product->depth;
    float *a = first[1], *b = second[1];
    ck_assert(packed->size(rows, depth) <= FLOATS && packed->size(columns, depth) <= FLOATS);
    if (product->a_transposed)
        packed->pack_columns(a, &(struct submatrix){first[0], depth, rows, STRIDE});
    else
        packed->pack_rows(a, &(struct submatrix){first[0], rows, depth, STRIDE});
    for (size_t k = 0; k < round_up(depth, BLOCK); k++)
        for (size_t column = 0; column < columns; column++)
            result[place(column, k)] = k < depth ? second[0][place(k, column)] : 0;
    if (b_transposed)
        packed->pack_rows(b, &(struct submatrix){result, columns, depth, STRIDE});
    else
        packed->pack_columns(b, &(struct submatrix){second[0], depth, columns, STRIDE});
    memcpy(result, before, sizeof result);
    packed->multiply(&(struct packed_product){
        {result, rows, columns, STRIDE}, a, b, depth, product->bias, .add = product->add});
}

static void check_packed_products(const struct packed_kernels *packed, double tolerance)
{
    struct random random = {6};
    const struct term term = {first[0], second[0]};
    fill(first[0], FLOATS, &random);
    fill(second[0], FLOATS, &random);
    fill(before, FLOATS, &random);
    for (size_t trial = 0; trial < 120; trial++) {
        const size_t most = trial % 10 == 0 ? 140 : 40;
        const struct product product = {
            {NULL, 1 + random_below(&random, most), 1 + random_below(&random, 80)},
            trial % 20 == 0 ? 129 + trial % 7 : 1 + random_below(&random, most),
            .terms = &term,
            1,
            .bias = random_below(&random, 2) ? before : NULL,
            .a_transposed = random_below(&random, 2),
            .add = random_below(&random, 2)};
        multiply_packed(packed, &product, random_below(&random, 2));
        size_t wrong = 0;
        for (size_t column = 0; column < product.c.columns; column++) {
            for (size_t row = 0; row < product.c.rows; row++)
                wrong += !(fabs(result[place(row, column)] - plain_product(&product, row, column)) <
                           tolerance);
            wrong += result[place(product.c.rows, column)] != before[place(product.c.rows, column)];
        }
        ck_assert_msg(wrong == 0, "trial %zu: %zu wrong values", trial, wrong);
    }
}

START_TEST(packed_products_match_a_plain_one)
{
    if (test_kernels(_i)->float32)
        check_packed_products(test_kernels(_i)->float32, 1e-4);
    if (kernels_int16(test_kernels(_i)))
        check_packed_products(test_kernels(_i)->int16, 4e-3);
}
END_TEST

/* A line times itself makes the largest sum there is, and rounding may enlarge every value. */
START_TEST(int16_sums_do_not_overflow)
{
    const struct packed_kernels *packed = kernels_int16(test_kernels(_i));
    const float sizes[] = {1, -3e-15F, 7e17F};
    const struct term term = {first[0], second[0]};
    for (size_t trial = 0; packed && trial < 3 * PANEL_DEPTH; trial++) {
        const struct product product = {
            {NULL, 1, 1}, 1 + trial / 3, .terms = &term, 1, .a_transposed = trial % 2};
        for (size_t k = 0; k < product.depth; k++)
            first[0][place(0, k)] = first[0][place(k, 0)] = second[0][place(k, 0)] =
                sizes[trial % 3];
        multiply_packed(packed, &product, trial / 2 % 2);
        ck_assert_double_eq_tol(result[0] / plain_product(&product, 0, 0), 1, 4e-4);
    }
}
END_TEST

START_TEST(int16_passes_on_what_is_not_finite_and_keeps_zeros)
{
    const struct packed_kernels *packed = kernels_int16(test_kernels(_i));
    for (size_t trial = 0; packed && trial < 8; trial++) {
        const struct product product = {{NULL, 3, 3}, 131, .a_transposed = trial % 2};
        const float bad = trial / 4 ? NAN : -INFINITY;
        memset(first[0], 0, sizeof first[0]);
        fill(second[0], FLOATS, &(struct random){7});
        first[0][product.a_transposed ? place(130, 1) : place(1, 130)] = bad;
        second[0][place(5, 2)] = bad;
        multiply_packed(packed, &product, trial / 2 % 2);
        for (size_t i = 0; i < 9; i++) {
            const float found = result[place(i / 3, i % 3)];
            ck_assert(i / 3 == 1 || i % 3 == 2 ? !isfinite(found) : found == 0);
        }
    }
}
END_TEST

START_TEST(a_sparse_product_matches_a_plain_one)
{
    enum { ROWS = 9, DEPTH = 40 };
    struct random random = {4};
    struct entry entries[ROWS * DEPTH];
    uint32_t starts[ROWS + 1] = {0}, count = 0;
    fill(second[0], FLOATS, &random);
    fill(before, FLOATS, &random);
    for (uint32_t row = 0; row < ROWS; starts[++row] = count) {
        for (uint32_t k = 0; k < DEPTH; k++) {
            const bool kept = random_below(&random, ROWS) < row; /* So the first row is empty. */
            first[0][place(row, k)] = kept ? (float)random_normal(&random) : 0;
            if (kept)
                entries[count++] = (struct entry){k, first[0][place(row, k)]};
        }
    }
    const struct term term = {first[0], second[0]};
    for (size_t blocks = 1; blocks <= SPARSE_BLOCKS; blocks++) {
        const struct product plain = {.depth = DEPTH, .terms = &term, 1, .add = blocks % 2};
        memcpy(result, before, sizeof result);
        test_kernels(_i)->sparse->multiply(&(struct sparse_product){
            {entries, starts}, second[0], result, ROWS, blocks, STRIDE, STRIDE, plain.add});
        for (size_t row = 0; row < ROWS; row++)
            for (size_t column = 0; column < blocks * BLOCK; column++)
                ck_assert_double_eq_tol(result[place(row, column)],
                                        plain_product(&plain, row, column), 1e-5);
    }
}
END_TEST

/* More images than the kernel takes at once, and nothing a multiple of any tile. */
START_TEST(the_pooled_gradient_comes_from_the_chosen_corners)
{
    enum { IMAGES = 75, CHANNELS = 21, TAPS = 10, SOURCES = 30 };
    static uint8_t choices[2 * STRIDE];
    uint32_t offsets[TAPS][4];
    struct random random = {5};
    fill(first[0], FLOATS, &random);
    fill(second[0], FLOATS, &random);
    for (size_t i = 0; i < COUNT_OF(choices); i++)
        choices[i] = random_below(&random, 5) ? (uint8_t)random_below(&random, 4) : NO_CHOICE;
    for (size_t tap = 0; tap < TAPS; tap++)
        for (size_t corner = 0; corner < 4; corner++)
            offsets[tap][corner] = (uint32_t)(random_below(&random, SOURCES) * BLOCK);
    memset(result, 0, sizeof result);
    test_kernels(_i)->pooled->backward(&(struct pooled_window){first[0], offsets[0], second[0],
                                                               choices, IMAGES, CHANNELS, TAPS,
                                                               STRIDE, STRIDE},
                                       result);
    for (size_t channel = 0; channel < CHANNELS; channel++) {
        for (size_t tap = 0; tap < TAPS; tap++) {
            double sum = 0;
            for (size_t image = 0; image < IMAGES; image++) {
                const size_t at = place(image, channel);
                if (choices[at] != NO_CHOICE)
                    sum += second[0][at] * first[0][offsets[tap][choices[at]] + place(0, image)];
            }
            ck_assert_double_eq_tol(
                result[(channel / BLOCK * TAPS + tap) * BLOCK + channel % BLOCK], sum, 1e-5);
        }
    }
}
END_TEST

START_TEST(transpose_and_gather_move_the_right_values)
{
    const size_t columns = 2 * BLOCK;
    fill(before, FLOATS, &(struct random){2});
    for (size_t rows = 1; rows <= 2 * BLOCK; rows++) {
        test_kernels(_i)->layout->transpose(result, STRIDE,
                                            (struct submatrix){before, rows, columns, STRIDE});
        for (size_t row = 0; row < round_up(rows, BLOCK); row++)
            for (size_t column = 0; column < columns; column++)
                ck_assert(result[place(column, row)] ==
                          (row < rows ? before[place(row, column)] : 0));
    }
    const uint32_t offsets[] = {7 * BLOCK, 0, 7 * BLOCK, 15 * BLOCK};
    test_kernels(_i)->layout->gather(result, before, offsets, COUNT_OF(offsets));
    for (size_t i = 0; i < COUNT_OF(offsets) * BLOCK; i++)
        ck_assert(result[i] == before[offsets[i / BLOCK] + i % BLOCK]);
}
END_TEST

static double plain_activation(enum activation activation, double z)
{
    const double gate = 1 / (1 + exp(-z)), hard = fmin(fmax(z / 6 + 0.5, 0), 1),
                 soft = log1p(exp(z));
    const double all[] = {[IDENTITY] = z,
                          [RELU] = fmax(z, 0),
                          [LEAKY_RELU] = fmax(z, z / 4),
                          [PRELU] = fmax(z, z / 4),
                          [CLAMP] = fmin(fmax(z, 0.25), 6),
                          [HARDSWISH] = z * hard,
                          [SILU] = z * gate,
                          [SIGMOID] = gate,
                          [GELU] = z * erfc(-z / sqrt(2)) / 2,
                          [TANH] = tanh(z),
                          [ELU] = z > 0 ? z : expm1(z) / 4,
                          [HARDSIGMOID] = hard,
                          [MISH] = z * tanh(soft),
                          [GELU_TANH] =
                              z * (1 + tanh(sqrt(2 / M_PI) * (z + 0.044715 * z * z * z))) / 2,
                          [SOFTPLUS] = soft,
                          [ABSOLUTE] = fabs(z),
                          [EXPONENTIAL] = exp(z),
                          [LOGARITHM] = log(z),
                          [SQUARE_ROOT] = sqrt(z),
                          [RECIPROCAL] = 1 / z};
    return all[activation];
}

/* No value lies on a kink. */
START_TEST(activations_and_their_slopes_match_the_math_library)
{
    enum { ROWS = 125 };
    const struct plane plane = {1, ROWS, 0};
    struct channel_map map = {.x = before, .beta = 6};
    for (map.activation = IDENTITY; map.activation <= RECIPROCAL; map.activation++) {
        if (map.activation == ROUGH_SILU || map.activation == ROUGH_GELU)
            continue;
        for (size_t i = 0; i < ROWS * BLOCK; i++) {
            before[i] = ((float)i - (map.activation < LOGARITHM ? 1000.0F : 0)) /
                            (map.activation == EXPONENTIAL ? 20.0F : 10) +
                        0.03F;
            first[0][i] = map.scale[i % BLOCK] = 1;
            map.alpha[i % BLOCK] = 0.25F;
        }
        test_kernels(_i)->channel->apply(result, &map, plane);
        test_kernels(_i)->channel->differentiate(&(struct channel_sums){0}, first[0], &map, plane);
        for (size_t i = 0; i < ROWS * BLOCK; i++) {
            const double z = before[i], wanted = plain_activation(map.activation, z),
                         slope = (plain_activation(map.activation, z + 1e-6) -
                                  plain_activation(map.activation, z - 1e-6)) /
                                 2e-6;
            ck_assert_double_eq_tol(result[i], wanted, 1e-6 * fmax(1, fmax(fabs(z), fabs(wanted))));
            ck_assert_double_eq_tol(first[0][i], slope, 1e-5 * fmax(1, fabs(slope)));
        }
    }
}
END_TEST

START_TEST(rough_activations_and_their_slopes_are_close)
{
    enum { ROWS = 250, COUNT = ROWS * BLOCK };
    const struct channel_kernels *kernels = test_kernels(_i)->channel;
    const enum activation pairs[][2] = {{SILU, ROUGH_SILU}, {GELU, ROUGH_GELU}};
    const struct plane plane = {1, ROWS, 0};
    struct channel_map map = {.x = before};
    for (size_t pair = 0; pair < COUNT_OF(pairs); pair++) {
        for (size_t i = 0; i < COUNT; i++) {
            before[i] = sinhf(((float)i - 2000) / 350);
            second[0][i] = second[1][i] = map.scale[i % BLOCK] = 1;
        }
        for (size_t rough = 0; rough < 2; rough++) {
            map.activation = pairs[pair][rough];
            kernels->apply(first[rough], &map, plane);
            kernels->differentiate(&(struct channel_sums){0}, second[rough], &map, plane);
        }
        for (size_t i = 0; i < COUNT; i++) {
            ck_assert_double_eq_tol(first[1][i], first[0][i], 3e-4);
            ck_assert_double_eq_tol(second[1][i], second[0][i], 3e-4);
        }
        before[0] = NAN;
        kernels->apply(result, &map, plane);
        ck_assert(isnan(result[0]));
    }
}
END_TEST

START_TEST(optimizer_kernels_match_their_formulas)
{
    enum { COUNT = 48 };
    struct random random = {3};
    const struct step_options update = {.rate = 0.1F,
                                        .decay = 0.2F,
                                        .shrink = 0.9F,
                                        .correction = 3,
                                        .momentum = 0.5F,
                                        .nesterov = true};
    float *weights = first[0], *gradients = first[1], *mean = second[0], *square = second[1];
    double adam[COUNT], sgd[COUNT];
    fill(weights, COUNT, &random);
    fill(gradients, COUNT, &random);
    for (size_t i = 0; i < COUNT; i++) {
        const double gradient = gradients[i] + 0.2 * weights[i];
        result[i] = weights[i];
        before[i] = mean[i] = square[i] = 0.25F;
        adam[i] = 0.9 * weights[i] - 0.1 * (0.225 + 0.1 * gradient) /
                                         (3 * sqrt(0.24975 + 0.001 * gradient * gradient) + 1e-8);
        sgd[i] = weights[i] - 0.1 * (gradient + 0.5 * (0.125 + gradient));
    }
    test_kernels(_i)->update->adam(weights, gradients, mean, square, &update, COUNT);
    test_kernels(_i)->update->sgd(result, gradients, before, &update, COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        ck_assert_double_eq_tol(weights[i], adam[i], 1e-6);
        ck_assert_double_eq_tol(result[i], sgd[i], 1e-6);
    }
}
END_TEST

START_TEST(a_path_can_be_forced_but_not_invented)
{
    setenv("FEDAVG_KERNELS", "BLAS", 1);
    ck_assert_str_eq(kernels_choose(&err)->name, "blas");
    setenv("FEDAVG_KERNELS", "mmx", 1);
    MUST_FAIL(kernels_choose(&err), "runs only");
    if (strcmp(kernels_available(0)->name, "avx512") != 0)
        puts("SKIPPED: this processor has no AVX-512; tests/avx512/run emulates one that has");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, multiply_matches_a_plain_product, 0, test_kernel_count());
    tcase_add_loop_test(tests, packed_products_match_a_plain_one, 0, test_kernel_count());
    tcase_add_loop_test(tests, int16_sums_do_not_overflow, 0, test_kernel_count());
    tcase_add_loop_test(tests, int16_passes_on_what_is_not_finite_and_keeps_zeros, 0,
                        test_kernel_count());
    tcase_add_loop_test(tests, a_sparse_product_matches_a_plain_one, 0, test_kernel_count());
    tcase_add_loop_test(tests, the_pooled_gradient_comes_from_the_chosen_corners, 0,
                        test_kernel_count());
    tcase_add_loop_test(tests, transpose_and_gather_move_the_right_values, 0, test_kernel_count());
    tcase_add_loop_test(tests, activations_and_their_slopes_match_the_math_library, 0,
                        test_kernel_count());
    tcase_add_loop_test(tests, rough_activations_and_their_slopes_are_close, 0,
                        test_kernel_count());
    tcase_add_loop_test(tests, optimizer_kernels_match_their_formulas, 0, test_kernel_count());
    tcase_add_test(tests, a_path_can_be_forced_but_not_invented);
}
