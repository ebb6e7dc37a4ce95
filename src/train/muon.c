/* The Newton-Schulz iteration takes X to X p(X'X), again and again, for a polynomial p that drives
 * the singular values towards 1. Here it runs on the square X'X alone and gathers the factors, so
 * that the far larger X is multiplied only once at each end. */
#include "train/muon.h"

#include <assert.h>
#include <math.h>
#include <string.h>

enum { SQUARES = 4 };

/* With zeros in the padding, and no gap between the blocks. */
static struct submatrix matrix_at(float *data, size_t rows, size_t columns)
{
    return (struct submatrix){data, rows, columns, rows * BLOCK};
}

static size_t floats_of(struct submatrix matrix)
{
    return matrix.rows * round_up(matrix.columns, BLOCK);
}

static void swap(struct submatrix *a, struct submatrix *b)
{
    const struct submatrix first = *a;
    *a = *b;
    *b = first;
}

/* c = a b, or a' b. */
static void multiply(const struct kernels *kernels, struct submatrix c, struct submatrix a,
                     struct submatrix b, bool a_transposed)
{
    const struct term term = {a.data, b.data};
    kernels->matrix->multiply(
        &(struct product){c, b.rows, a.stride, b.stride, &term, 1, .a_transposed = a_transposed});
}

/* From X'X, which it overwrites, finds the factor that makes X nearly orthogonal. */
static struct submatrix find_factor(const struct kernels *kernels, struct submatrix gram)
{
    const size_t side = gram.rows, floats = floats_of(gram);
    struct submatrix factor = matrix_at(gram.data + floats, side, side);
    struct submatrix latest = matrix_at(gram.data + 2 * floats, side, side);
    struct submatrix spare = matrix_at(gram.data + 3 * floats, side, side);

    /* Dividing X by its norm brings every singular value below 1. */
    double trace = 0;
    for (size_t i = 0; i < side; i++)
        trace += *element_of(gram, i, i);
    const float shrink = (float)(1 / (sqrt(trace) + MUON_EPSILON));
    kernels->window->scale(gram.data, gram.data, shrink * shrink, false, floats);

    for (size_t iteration = 0; iteration < MUON_ITERATIONS; iteration++) {
        multiply(kernels, latest, gram, gram, false);
        kernels->window->scale(latest.data, latest.data, muon_polynomial[2], false, floats);
        kernels->window->scale(latest.data, gram.data, muon_polynomial[1], true, floats);
        for (size_t i = 0; i < side; i++)
            *element_of(latest, i, i) += muon_polynomial[0];

        if (iteration == 0)
            kernels->window->scale(spare.data, latest.data, shrink, false, floats);
        else
            multiply(kernels, spare, factor, latest, false);
        swap(&factor, &spare);
        if (iteration + 1 < MUON_ITERATIONS) {
            multiply(kernels, spare, gram, latest, false);
            multiply(kernels, gram, latest, spare, true);
        }
    }
    return factor;
}

/* Overwrites `spare` for SQUARES squares of x's shorter side. */
static void orthogonalize(const struct kernels *kernels, struct submatrix result,
                          struct submatrix x, float *spare)
{
    const bool wide = x.rows < x.columns;
    const struct submatrix tall =
        wide ? matrix_at(result.data, round_up(x.columns, BLOCK), x.rows) : x;
    if (wide)
        kernels->layout->transpose(tall.data, tall.stride, x);
    const struct submatrix gram = matrix_at(spare, tall.columns, tall.columns);
    multiply(kernels, gram, tall, tall, true);
    const struct submatrix factor = find_factor(kernels, gram);
    multiply(kernels, result, wide ? factor : x, wide ? x : factor, wide);
}

/* All the taps as one matrix, with a column for each output. */
static struct submatrix matrix_like(const struct parameter *weight, float *data)
{
    return matrix_at(data, weight->taps * weight->inputs, weight->outputs);
}

/* Where the weight's slab with this index is in that matrix. */
static float *slab_in(struct submatrix matrix, const struct parameter *weight, size_t index)
{
    const size_t blocks = divide_up(weight->outputs, BLOCK);
    assert(blocks > 0);
    return element_of(matrix, index / blocks * weight->inputs, index % blocks * BLOCK);
}

/* Room for that matrix or its transpose. */
static size_t room_for(const struct parameter *weight)
{
    return round_up(weight->taps * weight->inputs, BLOCK) * round_up(weight->outputs, BLOCK);
}

size_t muon_scratch_floats(const struct parameter *weight)
{
    const size_t side = min_size(weight->taps * weight->inputs, weight->outputs);
    return 2 * room_for(weight) + SQUARES * floats_of(matrix_at(NULL, side, side));
}

/* What SGD would move along. */
static void find_direction(const struct kernels *kernels, struct submatrix direction,
                           const struct parameter *weight, float *velocity,
                           const struct step_options *update)
{
    const size_t slab = weight->inputs * BLOCK;
    const struct step_options adding = {-1, .momentum = update->momentum,
                                        .nesterov = update->nesterov};
    for (size_t at = 0; at < parameter_size(weight); at += slab) {
        float *to = memset(slab_in(direction, weight, at / slab), 0, slab * sizeof *to);
        kernels->update->sgd(to, weight->gradient + at, velocity + at, &adding, slab);
    }
}

/* Makes the mean square of the outputs' norms 1. Weights that are all zero stay so. */
static void normalize(const struct kernels *kernels, const struct parameter *weight)
{
    const size_t size = parameter_size(weight);
    const double sum = sum_of_squares(kernels, weight->values, size);
    if (sum > 0)
        kernels->window->scale(weight->values, weight->values,
                               (float)sqrt((double)weight->outputs / sum), false, size);
}

float muon_gain(const struct parameter *weight)
{
    return sqrtf(fmaxf(1, (float)weight->outputs / (float)(weight->taps * weight->inputs)));
}

void muon_step(const struct kernels *kernels, const struct parameter *weight, float *velocity,
               const struct step_options *update, float *scratch)
{
    const size_t slab = weight->inputs * BLOCK, room = room_for(weight);
    const struct submatrix direction = matrix_like(weight, scratch);
    const struct submatrix change = matrix_like(weight, scratch + room);
    find_direction(kernels, direction, weight, velocity, update);
    orthogonalize(kernels, change, direction, scratch + 2 * room);
    normalize(kernels, weight);

    const float gain = muon_gain(weight);
    for (size_t at = 0; at < parameter_size(weight); at += slab)
        kernels->window->scale(weight->values + at, slab_in(change, weight, at / slab),
                               -update->rate * gain, true, slab);
}
