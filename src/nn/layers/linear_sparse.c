/* The backward pass of a linear layer whose output's gradient is mostly zeros, as it is behind a
 * ReLU and dropout. The zeros add nothing to any sum, so only the rest is multiplied. */
#include "nn/layers/convolution.h"

/* With more than one value in this many left, the full product is quicker. */
enum { MIN_THINNING = 3 };

struct sparse_pass {
    const struct convolution *linear;
    struct sparse_matrix by_image, by_output;
};

/* A list is cut off when it is too long, but only after a whole row. */
static size_t most_entries(size_t images, size_t outputs)
{
    return size_product(images, outputs) / MIN_THINNING + max_size(images, outputs) + 1;
}

static size_t matrix_floats(size_t images, size_t outputs)
{
    const size_t starts = max_size(images, outputs) + 1;
    return size_sum(size_product(most_entries(images, outputs), 2), starts);
}

static struct sparse_matrix matrix_at(float *memory, size_t images, size_t outputs)
{
    struct entry *entries = (struct entry *)memory;
    return (struct sparse_matrix){entries, (uint32_t *)(entries + most_entries(images, outputs))};
}

/* Lists the gradient as [image][output], or transposed. False if too little of it is zero. */
static inline bool list_entries(struct sparse_matrix matrix, const struct value *y, size_t batch,
                                bool transposed)
{
    const size_t rows = transposed ? y->channels : batch,
                 columns = transposed ? batch : y->channels;
    const float *gradient = y->gradient;
    const size_t plane = y->plane;
    uint32_t count = matrix.starts[0] = 0;
    for (size_t row = 0; row < rows; row++) {
        for (size_t column = 0; column < columns; column++) {
            const size_t image = transposed ? column : row, output = transposed ? row : column;
            const float value = gradient[output / BLOCK * plane + image * BLOCK + output % BLOCK];
            matrix.entries[count] = (struct entry){(uint32_t)column, value};
            count += value != 0; /* A branch here could not be predicted. */
        }
        matrix.starts[row + 1] = count;
        if (count > rows * columns / MIN_THINNING)
            return false;
    }
    return true;
}

/* Where the weights from some inputs to a block of outputs begin. */
static size_t piece_at(const struct parameter *weight, size_t position, struct group inputs,
                       size_t output)
{
    return position * parameter_tap_size(weight) + output * weight->inputs +
           inputs.first_block * BLOCK * BLOCK;
}

/* The entries make the gradient's transpose, so each block of outputs is turned as it is made. The
 * pieces go to `held`, one after the other, unless that is NULL. */
static void weight_gradient(const struct sparse_pass *self, size_t position, struct group inputs,
                            float *turned, float *held)
{
    const struct parameter *weight = self->linear->weight;
    const struct value *x = self->linear->layer.input;
    const struct kernels *kernels = self->linear->layer.pass->kernels;
    for (size_t output = 0; output < weight->outputs; output += BLOCK) {
        const size_t at = piece_at(weight, position, inputs, output);
        float *to = held ? held + output * inputs.columns : weight->gradient + at;
        const struct sparse_product product = {
            .fetch = {to, weight->values + at},
            .a = {self->by_output.entries, self->by_output.starts + output},
            .b = x->data + value_offset(x, inputs.first_block, position),
            .c = turned,
            .rows = min_size(BLOCK, weight->outputs - output),
            .blocks = inputs.blocks,
            .b_stride = x->plane,
            .c_stride = BLOCK * BLOCK,
        };
        kernels->sparse->multiply(&product);
        kernels->layout->transpose(
            to, 0, (struct submatrix){turned, product.rows, inputs.columns, BLOCK * BLOCK});
    }
}

static void input_gradient(const struct sparse_pass *self, size_t position, struct group inputs,
                           float *transposed)
{
    const struct layer *layer = &self->linear->layer;
    const struct value *x = layer->input;
    convolution_transpose_tap(self->linear, transposed, position, inputs);
    layer->pass->kernels->sparse->multiply(&(struct sparse_product){
        .a = self->by_image,
        .b = transposed,
        .c = x->gradient + value_offset(x, inputs.first_block, position),
        .rows = layer->pass->batch,
        .blocks = inputs.blocks,
        .b_stride = convolution_transposed_panel(self->linear),
        .c_stride = x->plane,
        .add = layer->add_to_input,
    });
}

/* For a task's weights, or their gradient. */
static size_t room_for_task(const struct convolution *linear)
{
    return SPARSE_BLOCKS * convolution_transposed_panel(linear);
}

static const struct fused_step *step_for(const struct convolution *linear)
{
    return linear->weight->trains && !linear->weight->lender ? linear->layer.pass->fused_step
                                                             : NULL;
}

static void backward_task(void *context, size_t task, size_t thread)
{
    const struct sparse_pass *self = context;
    const struct layer *layer = &self->linear->layer;
    const size_t positions = value_positions(layer->input),
                 first = task / positions * SPARSE_BLOCKS;
    const size_t blocks = min_size(SPARSE_BLOCKS, value_blocks(layer->input) - first);
    const struct group inputs = {first, blocks, blocks * BLOCK};
    const size_t products = self->by_image.starts[layer->pass->batch] * inputs.columns;
    const struct parameter *weight = self->linear->weight;
    const struct fused_step *step = step_for(self->linear);
    float *scratch = layer_scratch(layer, thread),
          *held = step ? scratch + room_for_task(self->linear) : NULL;
    if (!layer->pass->by_example)
        weight_gradient(self, task % positions, inputs, scratch, held);
    if (layer->input->wants_gradient) /* It needs the weights as they were. */
        input_gradient(self, task % positions, inputs, scratch);
    for (size_t output = 0; held && output < weight->outputs; output += BLOCK)
        step->move(step->context, weight, piece_at(weight, task % positions, inputs, output),
                   held + output * inputs.columns, BLOCK * inputs.columns);
    pass_count(layer->pass, layer->input->wants_gradient ? 2 * products : products);
}

/* Transposing writes whole blocks of inputs, and the entries are counted in 32 bits. */
static bool suits(const struct convolution *convolution)
{
    const struct value *y = convolution->layer.output;
    return convolution->layer.node->op == OP_LINEAR && convolution->weight->inputs % BLOCK == 0 &&
           size_product(y->slab / BLOCK, y->channels) < UINT32_MAX;
}

bool linear_sparse_backward(const struct convolution *convolution)
{
    const struct value *x = convolution->layer.input, *y = convolution->layer.output;
    const struct pass *pass = convolution->layer.pass;
    if (!suits(convolution))
        return false;
    float *second = pass->workspace + matrix_floats(pass->batch, y->channels);
    struct sparse_pass self = {convolution, matrix_at(pass->workspace, pass->batch, y->channels),
                               matrix_at(second, pass->batch, y->channels)};
    if (!list_entries(self.by_image, y, pass->batch, false) ||
        !list_entries(self.by_output, y, pass->batch, true))
        return false;
    pool_run(pass->pool, value_positions(x) * divide_up(value_blocks(x), SPARSE_BLOCKS),
             backward_task, &self);
    convolution->weight->has_moved = step_for(convolution) != NULL;
    return true;
}

void linear_sparse_prepare(const struct network *network, struct convolution *convolution)
{
    struct needs *needs = &convolution->layer.needs;
    if (!suits(convolution))
        return;
    needs->workspace =
        max_size(needs->workspace,
                 size_product(2, matrix_floats(network->capacity, convolution->weight->outputs)));
    needs->scratch = max_size(needs->scratch, 2 * room_for_task(convolution));
}
