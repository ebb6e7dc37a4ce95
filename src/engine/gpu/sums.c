#include "engine/gpu/sums.h"

#include <math.h>

size_t chunks_for(size_t rows)
{
    return (size_t)ceil(sqrt((double)rows));
}

void sum_columns(struct device *device, struct column_arguments matrix, const struct buffer *from,
                 const struct buffer *sums, const struct buffer *to)
{
    /* A launch takes longer than adding so few. */
    enum { FEW_ROWS = 64 };
    if (matrix.rows > FEW_ROWS) {
        const uint32_t chunks = (uint32_t)chunks_for(matrix.rows), target = matrix.to;
        matrix.to = 0;
        LAUNCH(device, sum_columns, chunks * matrix.columns, matrix, from, sums);
        matrix = (struct column_arguments){chunks, matrix.columns, .to = target};
        from = sums;
    }
    LAUNCH(device, sum_columns, matrix.columns, matrix, from, to);
}

bool plan_sums(struct gpu_layer *layer, struct error *err)
{
    (void)err;
    const struct gpu_network *network = layer->network;
    const struct shape y = layer->node->shape;
    device_grow(network->device, network->sums,
                chunks_for(network->capacity * shape_positions(y)) * y.channels, sizeof(float));
    return true;
}

void sum_gradient(const struct gpu_layer *layer, enum slot slot)
{
    const struct gpu_network *network = layer->network;
    const struct shape y = layer->node->shape;
    if (layer->tensors[slot])
        sum_columns(network->device,
                    (struct column_arguments){(uint32_t)(network->batch * shape_positions(y)),
                                              (uint32_t)y.channels, .to = offset_of(layer, slot)},
                    layer->y.gradient, network->sums, network->parameters.gradients);
}
