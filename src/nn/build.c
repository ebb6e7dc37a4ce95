/* Collects layers and parameters into a graph. */
#include "nn/build.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "nn/layer.h"

/* Indices of positions and rows are kept in 32 bits. */
static const size_t most_elements = (size_t)1 << 28;

void *build_abandon(struct network *network)
{
    network->build_failed = true;
    return NULL;
}

void *build_fail(struct network *network, const char *format, ...)
{
    if (!network->build_failed) {
        struct error *err = network->build_error;
        *err = (struct error){.kind = ERROR_USAGE};
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(err->message, sizeof err->message, format, arguments);
        va_end(arguments);
    }
    return build_abandon(network);
}

void *build_allocate(struct network *network, size_t count, size_t size)
{
    void *memory =
        network->build_failed ? NULL : network_allocate(network, count, size, network->build_error);
    return memory ? memory : build_abandon(network);
}

struct network *network_begin(struct cpu cpu, size_t capacity, size_t channels, size_t height,
                              size_t width, struct error *err)
{
    struct network *network = allocate(1, sizeof *network, err);
    struct pass *pass = network ? network_allocate(network, 1, sizeof *pass, err) : NULL;
    if (!pass) {
        free(network);
        return NULL;
    }
    pass->kernels = cpu.kernels;
    pass->pool = cpu.pool;
    pass->capacity = capacity;
    network->cpu = cpu;
    network->capacity = capacity;
    network->large_images = width >= 64;
    network->pass = pass;
    network->build_error = err;
    network->input = (struct value){.channels = channels,
                                    .height = height,
                                    .width = width,
                                    .plane = slab_stride(channels * height * width + 2),
                                    .is_input = true};
    return network;
}

void begin_block(struct network *network, const char *name)
{
    if (network->block_count == MAX_BLOCKS)
        build_fail(network, "a model has at most %d top-level layers", MAX_BLOCKS);
    else
        snprintf(network->block_names[network->block_count++], sizeof network->block_names[0], "%s",
                 name);
}

void *layer_append(struct network *network, const struct layer_type *type, size_t size,
                   struct value *input, struct value shape)
{
    if (network->build_failed)
        return NULL;
    size_t positions = size_product(shape.height, shape.width);
    if (size_product(positions, shape.channels) > most_elements)
        return build_fail(network, "a layer's output of %zu x %zu x %zu is too large",
                          shape.channels, shape.height, shape.width);

    struct layer **layers =
        grow(network->layers, &network->layer_capacity, network->layer_count + 1,
             sizeof(struct layer *), network->build_error);
    if (!layers)
        return build_abandon(network);
    network->layers = layers;
    struct layer *layer = build_allocate(network, 1, size);
    struct value *output = build_allocate(network, 1, sizeof *output);
    if (!layer || !output)
        return NULL;

    *output = (struct value){.channels = shape.channels,
                             .height = shape.height,
                             .width = shape.width,
                             .slab = slab_stride(network->capacity),
                             .producer = network->layer_count};
    output->plane = slab_stride(size_product(positions, output->slab / BLOCK));
    *layer = (struct layer){.type = type,
                            .first_parameter = network->parameter_count,
                            .pass = network->pass,
                            .input = input,
                            .output = output,
                            .block = max_size(network->block_count, 1) - 1};
    const struct layer *previous = network->layer_count ? layers[network->layer_count - 1] : NULL;
    const bool chained = previous && previous->type->forward_block && type->forward_block &&
                         previous->output->channels == output->channels;
    layer->chain = chained ? previous->chain : network->layer_count;
    layers[network->layer_count++] = layer;
    return layer;
}

struct parameter *layer_add_parameter(struct network *network, const char *prefix,
                                      const char *suffix, struct parameter model)
{
    if (network->build_failed)
        return NULL;
    struct parameter **parameters =
        grow(network->parameters, &network->parameter_capacity, network->parameter_count + 1,
             sizeof(struct parameter *), network->build_error);
    if (!parameters)
        return build_abandon(network);
    network->parameters = parameters;
    struct parameter *parameter = build_allocate(network, 1, sizeof *parameter);
    if (!parameter)
        return NULL;

    struct layer *layer = network->layers[network->layer_count - 1];
    layer->has_weights = true;
    *parameter = model;
    snprintf(parameter->name, sizeof parameter->name, "%s.%s", prefix, suffix);
    parameter->block = layer->block;
    parameter->offset = network->parameter_floats;
    network->parameter_floats = size_sum(network->parameter_floats, parameter_size(parameter));
    parameters[network->parameter_count++] = parameter;
    return parameter;
}

struct parameter *layer_add_vector(struct network *network, const char *prefix, const char *suffix,
                                   enum tensor_role role, struct initializer initializer)
{
    size_t length = network->layers[network->layer_count - 1]->output->channels;
    struct parameter model = {.role = role, .inputs = 1, .taps = 1, .initializer = initializer};
    if (role != ROLE_COUNTER) {
        model.rank = 1;
        model.shape[0] = model.outputs = length;
    }
    return layer_add_parameter(network, prefix, suffix, model);
}
