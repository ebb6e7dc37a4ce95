/* As probe.c, for the GPU engine on the config's device. It gives no "rates". */
#include "checkpoint/any_format.h"
#include "config/load.h"
#include "engine/gpu/gpu.h"
#include "train/tensors.h"

#include "oracle/probe.h"

/* From [image][channel][position]. */
static void send_input(const struct gpu_engine *gpu, const struct tensor *input)
{
    const size_t positions = input->shape[2] * input->shape[3];
    float *x = allocate(input->count, sizeof *x, &err);
    require(x);
    for (size_t i = 0; i < input->count; i++)
        x[i] =
            ((float *)input->data)[(i / 3 / positions * 3 + i % 3) * positions + i / 3 % positions];
    device_upload(gpu->device, gpu->network.input, 0, x, input->count * sizeof *x);
    free(x);
}

struct job {
    struct gpu_engine *gpu;
    size_t batch;
    bool is_training;
};

static void queue_pass(void *context)
{
    const struct job *job = context;
    gpu_network_forward(&job->gpu->network, job->batch, job->is_training);
    if (job->is_training) {
        feed_loss(&job->gpu->feed, job->batch);
        gpu_network_backward(&job->gpu->network);
    }
}

static void pass(struct job job, struct checkpoint *out, const char *name)
{
    struct gpu_engine *gpu = job.gpu;
    const size_t count = job.batch * gpu->engine.classes;
    recordings_run(&gpu->recordings, 0, queue_pass, &job);
    device_download(gpu->device, gpu->network.logits, 0, add_floats(out, name, count),
                    count * sizeof(float));
    recordings_forget(&gpu->recordings);
}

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
                                               probed_optimizer(config),
                                               .label_smoothing = config->label_smoothing},
                      &err);
    require(engine);
    struct gpu_engine *gpu = (struct gpu_engine *)engine;
    struct network *host = cpu_of(gpu->host)->network;
    struct checkpoint *out = state_dict_create(host, &err);
    require(out && checkpoint_add_per_parameter(out, "gradient.", engine->layout.state_dict, &err));

    /* These images only carry the labels. */
    struct images images;
    struct metrics metrics = {0};
    require(images_reserve(&images, batch, picture_form(input->shape[2]), &err));
    memcpy(images.labels, checkpoint_find(in, "labels")->data, batch * sizeof *images.labels);
    require(feed_send(&gpu->feed,
                      &(struct batch){&images,
                                      NULL,
                                      batch,
                                      {.random = &(struct random){0}},
                                      config->class_weights.listed.values},
                      &err));

    engine->type->import_weights(engine, in);
    network_freeze(host, probed_frozen_blocks(config));
    send_input(gpu, input);
    pass((struct job){gpu, batch, false}, out, "scores");
    pass((struct job){gpu, batch, true}, out, "logits");
    gpu_network_count_batch(&gpu->network, batch);
    require(feed_collect(&gpu->feed, batch, &metrics, &err));
    *add_floats(out, "loss", 1) = (float)(metrics.loss / (double)batch);
    gpu_parameters_download(&gpu->network.parameters, ALL_PARAMETERS,
                            gpu->network.parameters.gradients, host->gradients);
    shadow_export(out, "gradient.", host, host->gradients);
    for (int step = 0; step < STEPS; step++)
        engine->type->step(engine, config->learning_rate);
    require(engine->type->export_weights(engine, out, &err) && checkpoint_save(argv[3], out, &err));
    engine_destroy(engine);
    return EXIT_SUCCESS;
}
