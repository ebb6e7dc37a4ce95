#include "nn/clipping.h"

#include <math.h>
#include <string.h>

#include "nn/layer.h"

struct job {
    struct network *network;
    struct clipping clipping;
};

static float factor_for(double squares, struct clipping clipping)
{
    const double norm = sqrt(fmax(squares, 0));
    return (float)(clipping.share * (norm <= clipping.norm ? 1 : clipping.norm / norm));
}

/* The leader takes over the gradients of its unit. */
static void factor_task(void *context, size_t leader, size_t thread)
{
    (void)thread;
    const struct job *job = context;
    const struct pass *pass = job->network->pass;
    if (pass->leaders[leader] != leader)
        return;
    size_t end = leader + 1;
    for (; end < pass->batch && pass->leaders[end] == leader; end++)
        pass->squares[leader] += pass->squares[end];
    FOR_EACH_PARAMETER (parameter, job->network->weights) {
        if (!parameter->examples || !parameter->trains)
            continue;
        float *sum = parameter_example(parameter, leader);
        for (size_t image = leader + 1; image < end; image++)
            pass->kernels->window->scale(sum, parameter_example(parameter, image), 1, true,
                                         parameter_size(parameter));
        pass->squares[leader] += sum_of_squares(pass->kernels, sum, parameter_size(parameter));
    }
    const float factor = factor_for(pass->squares[leader], job->clipping);
    for (size_t at = leader * BLOCK; at < end * BLOCK; at++)
        pass->factors[at] = factor;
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
            if (pass->leaders[image] == image)
                pass->kernels->window->scale(sum, parameter_example(parameter, image) + at,
                                             pass->factors[image * BLOCK], true, size);
    }
}

bool network_add_clipped(struct network *network, struct clipping clipping)
{
    struct pass *pass = network->pass;
    struct job job = {network, clipping};
    memset(pass->squares, 0, pass->batch * sizeof *pass->squares);
    pass->leaders = clipping.leaders;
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

/* to += factor * from, but for what a backward pass does not write. Without `to`, it gives the sum
 * of the squares. */
static double add_live(const struct network *network, float *to, const float *from, float factor)
{
    double squares = 0;
    FOR_EACH_PARAMETER (parameter, network->weights) {
        const size_t size = parameter_tap_size(parameter);
        for (size_t tap = 0, at = parameter->offset; parameter->trains && tap < parameter->taps;
             tap++, at += size) {
            if (parameter_tap_is_dead(parameter, tap))
                continue;
            if (to)
                network->cpu.kernels->window->scale(to + at, from + at, factor, true, size);
            else
                squares += sum_of_squares(network->cpu.kernels, from + at, size);
        }
    }
    return squares;
}

void network_add_part(struct network *network, float *earlier)
{
    network_backward(network, NULL);
    add_live(network, earlier, network->weights->gradients, 1);
}

void network_add_unit(struct network *network, float *earlier, struct clipping clipping)
{
    float *gradients = network->weights->gradients;
    network_backward(network, NULL);
    if (earlier) {
        add_live(network, gradients, earlier, 1);
        memset(earlier, 0, network->weights->floats * sizeof *earlier);
    }
    const double squares = add_live(network, NULL, gradients, 0);
    if (isfinite(squares))
        add_live(network, clipping.sum, gradients, factor_for(squares, clipping));
}

void network_take_sum(struct network *network, float *sum)
{
    const size_t bytes = network->weights->floats * sizeof *sum;
    memcpy(network->weights->gradients, sum, bytes);
    memset(sum, 0, bytes);
}
