/* As probe.c, for the GPU engine on the config's device. It gives no "rates". */
#include "checkpoint/any_format.h"
#include "config/load.h"
#include "engine/common.h"
#include "train/tensors.h"

#include "oracle/probe.h"

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    const struct config *config = config_load(argv[1], NULL, 0, &err);
    const struct checkpoint *in = checkpoint_load(argv[2], &err);
    require(config && in);
    const struct tensor *input = checkpoint_find(in, "input");
    const size_t batch = input->shape[0];
    struct engine *engine =
        engine_create(&(struct engine_options){config->device_name,
                                               probed_model(config, in),
                                               {{0}, {1, 1, 1}},
                                               (size_t)config->batch_size,
                                               1,
                                               precision_of(config),
                                               .trains = true,
                                               optimizer_of(config),
                                               .label_smoothing = config->label_smoothing},
                      &err);
    require(engine);
    struct common_engine *host = common_of(engine);
    struct checkpoint *out = state_dict_create(host->weights, &err);
    struct images images;
    require(out &&
            checkpoint_add_per_parameter(out, "gradient.", engine->layout.state_dict, &err) &&
            images_reserve(&images, batch, (struct example_form){host->options.model.input, true},
                           &err));
    memcpy(images.pixels, input->data, input->count * sizeof(float));
    memcpy(images.labels, checkpoint_find(in, "labels")->data, batch * sizeof *images.labels);
    engine->type->import_weights(engine, in);
    weights_freeze(host->weights, probed_frozen_blocks(config));

    const size_t count = batch * engine->classes;
    struct metrics metrics = {0};
    require(engine->type->predict(engine, &images, &err));
    memcpy(add_floats(out, "scores", count), host->outputs, count * sizeof(float));
    require(engine->type->compute_gradients(engine,
                                            &(struct batch){&images,
                                                            NULL,
                                                            batch,
                                                            {.random = &(struct random){0}},
                                                            config->class_weights.listed.values},
                                            &metrics, &err));
    memcpy(add_floats(out, "logits", count), host->outputs, count * sizeof(float));
    *add_floats(out, "loss", 1) = (float)metrics_loss(metrics);
    for (size_t i = 0; i < host->weights->count; i++) {
        const struct tensor *gradient =
            checkpoint_find_prefixed(out, "gradient.", host->weights->parameters[i].name);
        if (gradient)
            engine->type->read(engine, (struct tensor_part){i, true, true}, gradient->data);
    }
    for (int step = 0; step < STEPS; step++)
        engine->type->step(engine, config->learning_rate);
    require(engine->type->export_weights(engine, out, &err) && checkpoint_save(argv[3], out, &err));
    engine_destroy(engine);
    return EXIT_SUCCESS;
}
