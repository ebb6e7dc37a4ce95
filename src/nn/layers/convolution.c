#include "nn/layers/convolution.h"

#include <stdlib.h>
#include <string.h>

void convolution_release(struct layer *layer)
{
    struct convolution *convolution = (struct convolution *)layer;
    links_release(&convolution->links);
    free(convolution->patch_offsets);
}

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
    const float *matrix = weight->values + tap * parameter_tap_size(weight);
    const struct layout_kernels *layout = convolution->layer.pass->kernels->layout;
    const size_t panel = convolution_transposed_panel(convolution);
    for (size_t output = 0; output < weight->outputs; output += BLOCK) {
        for (size_t i = 0; i < inputs.blocks; i++) {
            const size_t first = (inputs.first_block + i) * BLOCK;
            layout->transpose(to + i * panel + output * BLOCK,
                              matrix + output * weight->inputs + first * BLOCK,
                              min_size(BLOCK, weight->inputs - first));
        }
    }
}
