/* Long sums, in two stages and a fixed order. */
#pragma once

#include "engine/gpu/layer.h"

/* A sum over many rows is cut into this many chunks, which makes both stages equally long. */
size_t chunks_for(size_t rows);

/* The sum of each column of a matrix, or of its squares. `sums` needs a row for each chunk. */
void sum_columns(struct device *device, struct column_arguments matrix, const struct buffer *from,
                 const struct buffer *sums, const struct buffer *to);

/* A vector's gradient, as the sums of the columns of the output's, if the layer has that vector.
 * The first makes room for it. */
bool plan_sums(struct gpu_layer *layer, struct error *err);
void sum_gradient(const struct gpu_layer *layer, enum slot slot);
