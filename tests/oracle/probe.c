/* Lets the PyTorch oracle see inside a training step.
 *
 * Usage: probe CONFIG IN OUT. IN holds a state dict, "input" and "labels". OUT gets "logits",
 * "loss", "gradient.<name>", "scores" (the logits when scoring), "rates" (the schedule over 3
 * epochs of 7 steps), and the state dict after STEPS optimizer steps along that one gradient. Under
 * privacy: example, that is the sum of the clipped gradients of the units in "leaders". */
#include "checkpoint/any_format.h"
#include "config/load.h"
#include "kernels/sets.h"
#include "nn/clipping.h"
#include "participant/schedule.h"
#include "train/loss.h"
#include "train/optimizer.h"
#include "train/tensors.h"

#include "oracle/probe.h"

enum { RATES = 21 };

static void copy_logits(struct checkpoint *out, const char *name, const struct value *logits,
                        size_t batch)
{
    batch_read_outputs(logits, batch, add_floats(out, name, batch * logits->channels));
}

/* Gives the mean loss, and leaves its gradient in the output. */
static double take_loss(struct value *output, const uint32_t *labels, size_t batch,
                        struct criterion criterion)
{
    const size_t count = batch * output->channels;
    float *logits = allocate(2 * count + batch, sizeof(float), &err);
    require(logits);
    float *slopes = logits + count, *truth = slopes + count;
    struct metrics metrics = {0};
    for (size_t i = 0; i < batch; i++)
        truth[i] = (float)labels[i];
    criterion.shape = (struct shape){output->channels, 1, 1};
    batch_read_outputs(output, batch, logits);
    loss_train(&criterion, NULL, logits, truth, batch, slopes, &metrics);
    batch_write_gradient(output, batch, slopes);
    free(logits);
    return metrics_loss(metrics);
}

/* Such a pass must add nothing, and leave nothing that spoils the next. */
static void overflow(struct network *network, size_t batch, size_t size)
{
    static const uint32_t labels[64];
    require(batch <= COUNT_OF(labels));
    for (size_t i = 0; i < batch * size; i++)
        network->input->data[value_index(network->input, i / size, 0, i % size)] = INFINITY;
    network_forward(network, batch, &(struct random){0});
    take_loss(network->output, labels, batch, (struct criterion){.by_example = true});
    require(!network_add_clipped(network, (struct clipping){1, 1, NULL, (uint8_t[64]){0}}));
}

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    const struct config *config = config_load(argv[1], NULL, 0, &err);
    const struct checkpoint *in = checkpoint_load(argv[2], &err);
    require(config && in);
    struct cpu cpu = {oracle_kernels(&err), pool_create(2, &err), precision_of(config),
                      config->privacy == PRIVACY_EXAMPLE};
    require(cpu.kernels && cpu.pool);
    const struct tensor *input = checkpoint_find(in, "input");
    cpu.large_images = input->shape[3] >= 64;
    const size_t batch = input->shape[0], size = input->count / batch;
    const struct model_options options = probed_model(config, in);
    struct network *network =
        network_create(model_graph(&options, &err), cpu, (size_t)config->batch_size, &err);
    require(network);
    struct checkpoint *out = state_dict_create(network->weights, &err);
    struct optimizer *optimizer =
        optimizer_create(network->weights, &cpu, optimizer_of(config), &err);
    require(out && optimizer &&
            checkpoint_add_per_parameter(out, "gradient.",
                                         state_dict_create(network->weights, &err), &err));

    shadow_import(in, "", network->weights, network->weights->values);
    network_freeze(network, probed_frozen_blocks(config));
    if (cpu.clips)
        overflow(network, batch + 3, size);
    for (size_t i = 0; i < input->count; i++)
        network->input->data[value_index(network->input, i / size, 0, i % size)] =
            ((float *)input->data)[i];
    network_forward(network, batch, NULL);
    copy_logits(out, "scores", network->output, batch);
    network_forward(network, batch, &(struct random){0});
    copy_logits(out, "logits", network->output, batch);
    *add_floats(out, "loss", 1) =
        (float)take_loss(network->output, checkpoint_find(in, "labels")->data, batch,
                         (struct criterion){.label_smoothing = config->label_smoothing,
                                            config->class_weights.listed.values,
                                            cpu.clips});
    if (cpu.clips) {
        struct pages sum = {0};
        require(pages_reserve(&sum, network->weights->floats * sizeof(float), &err));
        require(
            network_add_clipped(network, (struct clipping){config->privacy_clip, 1, sum.start,
                                                           checkpoint_find(in, "leaders")->data}));
        network_take_sum(network, sum.start);
    } else {
        network_backward(network, NULL);
    }
    shadow_export(out, "gradient.", network->weights, network->weights->gradients);
    for (int step = 0; step < STEPS; step++)
        optimizer_step(optimizer, config->learning_rate);
    shadow_export(out, "", network->weights, network->weights->values);

    struct config short_run = *config;
    short_run.num_epochs = 3;
    short_run.lr_step_epochs = 1;
    float *rates = add_floats(out, "rates", RATES);
    for (size_t step = 0; step < RATES; step++)
        rates[step] = (float)schedule_rate(&short_run, 7, step);
    require(checkpoint_save(argv[3], out, &err));
    return EXIT_SUCCESS;
}
