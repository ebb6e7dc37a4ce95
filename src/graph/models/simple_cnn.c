#include "graph/model.h"

static struct node *linear_block(struct graph *graph, struct node *x, const char *name,
                                 size_t outputs)
{
    graph_begin_block(graph, name);
    return add_linear(graph, x,
                      (struct convolution_options){name_of("%s", name), outputs, .bias = true});
}

static void build(struct graph *graph, const struct model_options *options)
{
    struct node *x = graph->nodes[0];
    for (size_t i = 0; i < 3; i++) {
        struct name name = name_of("conv%zu", i + 1);
        graph_begin_block(graph, name.text);
        x = add_convolution(
            graph, x, (struct convolution_options){name, (size_t)32 << i, {3, 1, 1}, .bias = true});
        x = add_pool(graph, OP_MAX_POOL, add_activation(graph, x, RELU), (struct square){2, 2, 0});
    }
    x = add_activation(graph, linear_block(graph, x, "fc1", 512), RELU);
    x = add_dropout(graph, x, unless_negative(options->dropout, 0.5), false);
    linear_block(graph, x, "fc2", options->classes);
}

const struct model simple_cnn_model = {.name = "SimpleCNN", .build = build};
