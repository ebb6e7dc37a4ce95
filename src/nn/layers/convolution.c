#include "nn/layers/convolution.h"

#include <string.h>

void convolution_bias_task(void *context, size_t block, size_t thread)
{
    (void)thread;
    const struct convolution *convolution = context;
    const struct pass *pass = convolution->layer.pass;
    const struct value *y = convolution->layer.output;
    float *sums = convolution->bias->gradient + block * BLOCK;
    memset(sums, 0, BLOCK * sizeof *sums);
    for (size_t position = 0; position < value_positions(y); position++)
        pass->kernels->window->sum_rows(sums, y->gradient + value_offset(y, block, position),
                                        pass->batch);
}

void convolution_transpose_tap(const struct convolution *convolution, float *to, size_t tap,
                               struct group inputs)
{
    const struct parameter *weight = convolution->weight;
    const size_t first = inputs.first_block * BLOCK;
    convolution->layer.pass->kernels->layout->transpose(
        to, convolution_transposed_panel(convolution),
        (struct submatrix){weight->values + tap * parameter_tap_size(weight) + first * BLOCK,
                           min_size(inputs.columns, weight->inputs - first), weight->outputs,
                           weight->inputs * BLOCK});
}
