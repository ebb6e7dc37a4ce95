/* EfficientNet-B0 (Tan and Le, 2019), with torchvision's names. */
#include <string.h>

#include "base/text.h"
#include "graph/model.h"

struct stage {
    size_t expansion, side, stride, outputs, units;
};

static const struct stage stages[] = {
    {1, 3, 1, 16, 1},  {6, 3, 2, 24, 2},  {6, 5, 2, 40, 2},  {6, 3, 2, 80, 3},
    {6, 5, 1, 112, 3}, {6, 5, 2, 192, 4}, {6, 3, 1, 320, 1},
};

enum { UNIT_TOTAL = 16 };

/* A convolution, "<name>.0", and its normalization, "<name>.1". */
static struct node *normalized(struct graph *graph, const struct model_options *model,
                               struct node *x, struct convolution_options options,
                               enum activation activation)
{
    const struct name name = options.name;
    options.name = name_of("%s.0", name.text);
    options.start = START_FAN_OUT;
    x = add_convolution(graph, x, options);
    return add_activation(graph, add_normalization(graph, x, name_of("%s.1", name.text), model),
                          activation);
}

static struct convolution_options pointwise(struct name name, size_t outputs)
{
    return (struct convolution_options){name, outputs, {1, 1, 0}, .start = START_FAN_OUT};
}

static struct node *squeeze_and_excite(struct graph *graph, struct node *x, struct name name,
                                       size_t channels, size_t squeezed)
{
    struct convolution_options squeeze = pointwise(name_of("%s.fc1", name.text), squeezed);
    struct convolution_options excite = pointwise(name_of("%s.fc2", name.text), channels);
    squeeze.bias = excite.bias = true;
    struct node *gate = add_global_pool(graph, OP_AVERAGE_POOL, x);
    gate = add_activation(graph, add_convolution(graph, gate, squeeze), SILU);
    gate = add_activation(graph, add_convolution(graph, gate, excite), SIGMOID);
    return add_pair(graph, OP_MULTIPLY, x, gate);
}

static struct node *inverted_residual(struct graph *graph, const struct model_options *options,
                                      struct node *x, struct name name, struct stage stage,
                                      double drop_probability)
{
    if (!x)
        return NULL;
    const size_t width = x->shape.channels * stage.expansion;
    int part = 0;
    struct node *y = x;
    if (stage.expansion > 1)
        y = normalized(graph, options, y, pointwise(name_of("%s.%d", name.text, part++), width),
                       SILU);
    y = normalized(graph, options, y,
                   (struct convolution_options){name_of("%s.%d", name.text, part++),
                                                width,
                                                {stage.side, stage.stride, stage.side / 2},
                                                .depthwise = true},
                   SILU);
    y = squeeze_and_excite(graph, y, name_of("%s.%d", name.text, part++), width,
                           x->shape.channels / 4);
    y = normalized(graph, options, y, pointwise(name_of("%s.%d", name.text, part), stage.outputs),
                   IDENTITY);
    if (stage.stride > 1 || x->shape.channels != stage.outputs)
        return y;
    return add_pair(graph, OP_ADD, add_dropout(graph, y, drop_probability, true), x);
}

static void build(struct graph *graph, const struct model_options *options)
{
    graph_begin_block(graph, "features.0");
    struct node *x =
        normalized(graph, options, graph->nodes[0],
                   (struct convolution_options){
                       .name = name_of("features.0"), .outputs = 32, .window = {3, 2, 1}},
                   SILU);

    double deepest_drop = unless_negative(options->stochastic_depth, 0.2), depth = 0;
    for (size_t i = 0; i < COUNT_OF(stages); i++) {
        struct stage stage = stages[i];
        graph_begin_block(graph, name_of("features.%zu", i + 1).text);
        for (size_t unit = 0; unit < stage.units; unit++, stage.stride = 1)
            x = inverted_residual(graph, options, x, name_of("features.%zu.%zu.block", i + 1, unit),
                                  stage, deepest_drop * depth++ / UNIT_TOTAL);
    }
    graph_begin_block(graph, "features.8");
    x = normalized(graph, options, x, pointwise(name_of("features.8"), 1280), SILU);
    graph_begin_block(graph, "avgpool");
    x = add_global_pool(graph, OP_AVERAGE_POOL, x);
    graph_begin_block(graph, "classifier");
    x = add_dropout(graph, x, unless_negative(options->dropout, 0.2), false);
    add_linear(graph, x,
               (struct convolution_options){name_of("classifier.1"), options->classes, .bias = true,
                                            .start = START_CLASSIFIER});
}

/* Pairs of our name and timm's, ending in NULL. */
static const char *const outer_names[] = {"features.0.0",
                                          "conv_stem",
                                          "features.0.1",
                                          "bn1",
                                          "features.8.0",
                                          "conv_head",
                                          "features.8.1",
                                          "bn2",
                                          "classifier.1",
                                          "classifier",
                                          NULL};
static const char *const first_unit_names[] = {
    "0.0", "conv_dw", "0.1", "bn1", "1.fc1", "se.conv_reduce", "1.fc2", "se.conv_expand",
    "2.0", "conv_pw", "2.1", "bn2", NULL};
static const char *const unit_names[] = {"0.0",   "conv_pw",        "0.1",   "bn1",
                                         "1.0",   "conv_dw",        "1.1",   "bn2",
                                         "2.fc1", "se.conv_reduce", "2.fc2", "se.conv_expand",
                                         "3.0",   "conv_pwl",       "3.1",   "bn3",
                                         NULL};

static struct name timm_name(const char *name)
{
    const char *const *pairs = outer_names;
    struct name prefix = {""};
    int64_t numbers[2];
    if (match_numbers(name, "features.#.#.block.*", numbers)) {
        pairs = numbers[0] == 1 ? first_unit_names : unit_names;
        prefix = name_of("blocks.%d.%d.", (int)numbers[0] - 1, (int)numbers[1]);
        name = strstr(name, "block.") + strlen("block.");
    }
    for (; *pairs; pairs += 2)
        if (starts_with(name, pairs[0]))
            return name_of("%s%s%s", prefix.text, pairs[1], name + strlen(pairs[0]));
    return prefix;
}

const struct model efficientnet_model = {"enet0", "efficientnet_b0.", build, timm_name};
