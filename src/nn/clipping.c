#include "nn/clipping.h"

#include <math.h>
#include <string.h>

#include "nn/layer.h"

struct job {
    struct network *network;
    struct clipping clipping;
};

static void factor_task(void *context, size_t image, size_t thread)
{
    (void)thread;
    const struct job *job = context;
    const struct network *network = job->network;
    double squares = network->pass->squares[image];
    FOR_EACH_PARAMETER (parameter, network->weights)
        if (parameter->examples && parameter->trains)
            squares += sum_of_squares(network->cpu.kernels, parameter_example(parameter, image),
                                      parameter_size(parameter));
    network->pass->squares[image] = squares;
    const double norm = sqrt(squares), most = job->clipping.norm,
                 factor = job->clipping.share * (norm <= most ? 1 : most / norm);
    for (size_t lane = 0; lane < BLOCK; lane++)
        network->pass->factors[image * BLOCK + lane] = (float)factor;
}

static void scale_task(void *context, size_t block, size_t thread)
{
    (void)thread;
    const struct layer *layer = context;
    const struct pass *pass = layer->pass;
    for (size_t position = 0; position < value_positions(layer->output); position++) {
        const size_t at = value_offset(layer->output, block, position);
        pass->kernels->window->multiply(layer->output->gradient + at, layer->replayed + at,
                                        pass->factors, false, pass->batch * BLOCK);
    }
}

static void replay(struct layer *layer)
{
    const bool wanted = layer->input->wants_gradient;
    layer_run(layer, value_blocks(layer->output), scale_task);
    layer->input->wants_gradient = false;
    layer->type->backward(layer);
    layer->input->wants_gradient = wanted;
}

static void add_task(void *context, size_t index, size_t thread)
{
    (void)thread;
    const struct job *job = context;
    const struct pass *pass = job->network->pass;
    const struct parameter *parameter = &job->network->weights->parameters[index];
    const size_t size = parameter_tap_size(parameter);
    if (!parameter->trains)
        return;
    for (size_t tap = 0, at = 0; tap < parameter->taps; tap++, at += size) {
        float *sum = job->clipping.sum + parameter->offset + at;
        if (parameter_tap_is_dead(parameter, tap))
            continue;
        if (parameter->is_replayed)
            pass->kernels->window->scale(sum, parameter->gradient + at, 1, true, size);
        for (size_t image = 0; parameter->examples && image < pass->batch; image++)
            pass->kernels->window->scale(sum, parameter_example(parameter, image) + at,
                                         pass->factors[image * BLOCK], true, size);
    }
}

bool network_add_clipped(struct network *network, struct clipping clipping)
{
    struct pass *pass = network->pass;
    struct job job = {network, clipping};
    memset(pass->squares, 0, pass->batch * sizeof *pass->squares);
    pass->by_example = true;
    network_backward(network, NULL);
    pass->by_example = false;
    pool_run(pass->pool, pass->batch, factor_task, &job);
    for (size_t image = 0; image < pass->batch; image++)
        if (!isfinite(pass->squares[image]))
            return false;
    for (size_t i = 1; i < network->node_count; i++)
        if (network->layers[i]->is_replayed && network->layers[i]->tensors[AT_WEIGHT]->trains)
            replay(network->layers[i]);
    pool_run(pass->pool, network->weights->count, add_task, &job);
    return true;
}

void network_take_sum(struct network *network, float *sum)
{
    const size_t bytes = network->weights->floats * sizeof *sum;
    memcpy(network->weights->gradients, sum, bytes);
    memset(sum, 0, bytes);
}
