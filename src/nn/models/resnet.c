/* ResNet-18 and ResNet-50 (He et al., 2016), with torchvision's names and strides. */
#include "nn/build.h"
#include "nn/model.h"

struct unit {
    struct name name;
    size_t width, stride;
};

typedef struct value *unit_builder(struct network *network, struct value *x, struct unit unit);

static struct value *convolve(struct network *network, struct value *x, struct name name,
                              size_t outputs, size_t side, size_t stride)
{
    return add_convolution(network, x,
                           (struct convolution_options){name, outputs,
                                                        square(side, stride, side / 2),
                                                        .start = START_FAN_OUT});
}

/* The unit's numbered convolution, normalization and ReLU. */
static struct value *stage(struct network *network, struct value *x, struct unit unit, int number,
                           size_t outputs, size_t side, size_t stride, struct value *shortcut)
{
    x = convolve(network, x, name_of("%s.conv%d", unit.name.text, number), outputs, side, stride);
    return add_normalization(network, x, name_of("%s.bn%d", unit.name.text, number), shortcut,
                             RELU);
}

static struct value *shortcut(struct network *network, struct value *x, struct unit unit,
                              size_t outputs)
{
    if (!x || (unit.stride == 1 && x->channels == outputs))
        return x;
    x = convolve(network, x, name_of("%s.downsample.0", unit.name.text), outputs, 1, unit.stride);
    return add_normalization(network, x, name_of("%s.downsample.1", unit.name.text), NULL,
                             IDENTITY);
}

static struct value *basic_unit(struct network *network, struct value *x, struct unit unit)
{
    struct value *y = stage(network, x, unit, 1, unit.width, 3, unit.stride, NULL);
    return stage(network, y, unit, 2, unit.width, 3, 1, shortcut(network, x, unit, unit.width));
}

static struct value *bottleneck_unit(struct network *network, struct value *x, struct unit unit)
{
    size_t outputs = 4 * unit.width;
    struct value *y = stage(network, x, unit, 1, unit.width, 1, 1, NULL);
    y = stage(network, y, unit, 2, unit.width, 3, unit.stride, NULL);
    return stage(network, y, unit, 3, outputs, 1, 1, shortcut(network, x, unit, outputs));
}

static struct value *build(struct network *network, const struct model_options *options,
                           unit_builder *add_unit, const size_t depths[4])
{
    begin_block(network, "conv1");
    struct value *x = convolve(network, &network->input, name_of("conv1"), 64, 7, 2);
    begin_block(network, "bn1");
    x = add_normalization(network, x, name_of("bn1"), NULL, IDENTITY);
    begin_block(network, "relu");
    begin_block(network, "maxpool");
    x = add_max_pool(network, x, square(3, 2, 1), true);

    for (size_t layer = 0; layer < 4; layer++) {
        begin_block(network, name_of("layer%zu", layer + 1).text);
        for (size_t i = 0; i < depths[layer]; i++)
            x = add_unit(network, x,
                         (struct unit){name_of("layer%zu.%zu", layer + 1, i), (size_t)64 << layer,
                                       layer > 0 && i == 0 ? 2 : 1});
    }
    begin_block(network, "avgpool");
    x = add_global_average_pool(network, x);
    begin_block(network, "fc");
    x = add_dropout(network, x, unless_negative(options->dropout, 0), false);
    return add_linear(network, x,
                      (struct convolution_options){name_of("fc"), options->classes, .bias = true});
}

static struct value *build_18(struct network *network, const struct model_options *options)
{
    return build(network, options, basic_unit, (size_t[]){2, 2, 2, 2});
}

static struct value *build_50(struct network *network, const struct model_options *options)
{
    return build(network, options, bottleneck_unit, (size_t[]){3, 4, 6, 3});
}

const struct model resnet18_model = {"Resnet18", "resnet18.", build_18};
const struct model resnet50_model = {"Resnet50", "resnet50.", build_50};
