#include "nn/build.h"
#include "nn/model.h"

static struct value *linear_block(struct network *network, struct value *x, const char *name,
                                  size_t outputs)
{
    begin_block(network, name);
    return add_linear(network, x,
                      (struct convolution_options){name_of("%s", name), outputs, .bias = true});
}

static struct value *build(struct network *network, const struct model_options *options)
{
    struct value *x = &network->input;
    for (size_t i = 0; i < 3; i++) {
        struct name name = name_of("conv%zu", i + 1);
        begin_block(network, name.text);
        x = add_convolution(network, x,
                            (struct convolution_options){name, (size_t)32 << i, square(3, 1, 1),
                                                         .bias = true, .then = THEN_RELU_AND_POOL});
    }
    x = add_activation(network, linear_block(network, x, "fc1", 512), NULL, RELU);
    x = add_dropout(network, x, unless_negative(options->dropout, 0.5), false);
    return linear_block(network, x, "fc2", options->classes);
}

const struct model simple_cnn_model = {.name = "SimpleCNN", .build = build};
