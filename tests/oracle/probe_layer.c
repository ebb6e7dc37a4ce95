/* Lets the PyTorch oracle see one convolution in mixed precision, on values of its choice.
 *
 * Usage: probe_layer FILE. FILE holds "x", "weight" and "dy", and the metadata "stride" and
 * "padding". It is saved again with "y", "dx" and "dweight" overwritten. An x of three channels is
 * taken for the images, which have no gradient. */
#include "checkpoint/any_format.h"
#include "kernels/sets.h"
#include "nn/layer.h"

#include "oracle/probe.h"

/* Of a tensor's element, counted as PyTorch does. */
static size_t place(const struct value *value, size_t element)
{
    const size_t positions = value_positions(value);
    return value_index(value, element / positions / value->channels,
                       element / positions % value->channels, element % positions);
}

static void put(const struct value *value, float *to, const struct tensor *from)
{
    for (size_t i = 0; i < from->count; i++)
        to[place(value, i)] = ((float *)from->data)[i];
}

static void get(const struct value *value, const float *from, const struct tensor *to)
{
    for (size_t i = 0; i < to->count; i++)
        ((float *)to->data)[i] = from[place(value, i)];
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    struct checkpoint *file = checkpoint_load(argv[1], &err);
    struct cpu cpu = {oracle_kernels(&err), pool_create(2, &err), PRECISION_MIXED};
    require(file && cpu.kernels && cpu.pool);
    const struct tensor *input = checkpoint_find(file, "x"),
                        *weight = checkpoint_find(file, "weight");
    const size_t batch = input->shape[0], channels = input->shape[1], side = input->shape[2];
    const struct convolution_options options = {name_of("conv"),
                                                weight->shape[0],
                                                {weight->shape[2],
                                                 (size_t)checkpoint_number(file, "stride", 1),
                                                 (size_t)checkpoint_number(file, "padding", 0)}};

    struct graph *graph = graph_begin_with((struct shape){channels, side, side}, &err);
    require(graph);
    struct node *source = graph->nodes[0];
    add_convolution(
        graph,
        channels == 3 ? source : add_pool(graph, OP_AVERAGE_POOL, source, (struct square){1, 1, 0}),
        options);
    cpu.large_images = side >= 64;
    struct network *network = network_create(graph_finish(graph), cpu, batch, &err);
    require(network);
    struct layer *layer = network->layers[network->node_count - 1];
    struct value *x = layer->input;
    struct parameter *parameter = network->weights->parameters;
    parameter_pack(parameter, parameter->values, weight->data);
    put(network->input, network->input->data, input);
    x->wants_gradient = !x->is_input;

    network_forward(network, batch, &(struct random){0});
    get(layer->output, layer->output->data, checkpoint_find(file, "y"));
    put(layer->output, layer->output->gradient, checkpoint_find(file, "dy"));
    layer->type->backward(layer);
    if (x->wants_gradient)
        get(x, x->gradient, checkpoint_find(file, "dx"));
    parameter_unpack(parameter, checkpoint_find(file, "dweight")->data, parameter->gradient);
    require(checkpoint_save(argv[1], file, &err));
    return EXIT_SUCCESS;
}
