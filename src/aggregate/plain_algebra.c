/* PowerSGD's arithmetic without BLAS, which libfedavg must not load into its caller. The factors
 * are thin, so memory sets the pace. */
#include <string.h>

#include "aggregate/powersgd.h"

enum { LANES = 8 };

static double dot(size_t count, const float *x, const float *y)
{
    double lanes[LANES] = {0}, sum = 0;
    size_t at = 0;
    for (; at + LANES <= count; at += LANES)
        for (size_t i = 0; i < LANES; i++)
            lanes[i] += (double)x[at + i] * y[at + i];
    for (; at < count; at++)
        sum += (double)x[at] * y[at];
    for (size_t i = 0; i < LANES; i++)
        sum += lanes[i];
    return sum;
}

static void add_scaled(size_t count, float factor, const float *x, float *y)
{
    for (size_t i = 0; i < count; i++)
        y[i] += factor * x[i];
}

static void multiply(struct thin_product product)
{
    for (size_t row = 0; row < product.rows; row++) {
        float *line = product.c + row * product.columns;
        if (!product.adds)
            memset(line, 0, product.columns * sizeof *line);
        for (size_t column = 0; product.transposed == TRANSPOSE_B && column < product.columns;
             column++)
            line[column] +=
                product.scale * (float)dot(product.depth, product.a + row * product.depth,
                                           product.b + column * product.depth);
        for (size_t k = 0; product.transposed != TRANSPOSE_B && k < product.depth; k++) {
            const size_t at = product.transposed == TRANSPOSE_A ? k * product.rows + row
                                                                : row * product.depth + k;
            add_scaled(product.columns, product.scale * product.a[at],
                       product.b + k * product.columns, line);
        }
    }
}

const struct algebra plain_algebra = {dot, add_scaled, multiply};
