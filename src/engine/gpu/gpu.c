#include "engine/gpu/gpu.h"

#include <stdlib.h>

#include "base/clock.h"
#include "engine/agreement.h"
#include "graph/passes.h"

static struct gpu_engine *gpu_of(struct engine *engine)
{
    return (struct gpu_engine *)engine;
}

enum work { WORK_NONE, WORK_SCORE, WORK_FORWARD, WORK_BACKWARD, WORKS };

/* All that one recording does: the step that is owed, and then a pass over `count` images. */
struct job {
    struct gpu_engine *self;
    enum work work;
    size_t count;
};

static void queue_job(void *context)
{
    const struct job *job = context;
    struct gpu_engine *self = job->self;
    if (self->owes_step)
        gpu_optimizer_step(&self->optimizer);
    if (job->work == WORK_BACKWARD) {
        gpu_network_backward(&self->network, job->count);
        gpu_optimizer_pull(&self->optimizer);
    } else if (job->work != WORK_NONE) {
        feed_crop(&self->feed, job->count);
        gpu_network_forward(&self->network, job->count, job->work == WORK_FORWARD);
    }
}

static void run_job(struct gpu_engine *self, enum work work, size_t count)
{
    const uint64_t key = (count * WORKS + work) * 2 + self->owes_step;
    recordings_run(&self->recordings, key, queue_job, &(struct job){self, work, count});
    self->host_is_behind |= self->owes_step || work == WORK_FORWARD;
    self->owes_step = false;
    self->common.engine.operations = self->device->operations;
}

static void settle(struct gpu_engine *self)
{
    if (self->owes_step)
        run_job(self, WORK_NONE, 0);
}

static void fetch_weights(struct gpu_engine *self)
{
    const struct gpu_parameters *parameters = &self->network.parameters;
    settle(self);
    if (self->host_is_behind)
        gpu_parameters_download(parameters, ALL_PARAMETERS, parameters->values,
                                self->common.weights->values);
    self->host_is_behind = false;
}

static void send_weights(struct gpu_engine *self)
{
    const struct gpu_parameters *parameters = &self->network.parameters;
    gpu_parameters_upload(parameters, ALL_PARAMETERS, parameters->values,
                          self->common.weights->values);
}

static void destroy(struct engine *engine)
{
    struct gpu_engine *self = gpu_of(engine);
    recordings_forget(&self->recordings);
    common_release(&self->common);
    weights_destroy(self->common.weights);
    if (self->owns_device)
        device_close(self->device);
    else
        device_release_all(self->device);
    free(self);
}

static bool build(struct gpu_engine *self, struct error *err)
{
    struct common_engine *common = &self->common;
    const struct engine_options *options = &common->options;
    struct graph *graph = model_graph(&options->model, err);
    if (!graph || !graph_lower(graph, (struct abilities){0}, err)) {
        graph_destroy(graph);
        return false;
    }
    if (!(common->weights = weights_create(graph, err)) || !common_start(common, NULL, err))
        return false;
    self->network = (struct gpu_network){self->device, common->weights, options->batch_size,
                                         options->trains, options->precision == PRECISION_MIXED};
    if (!gpu_network_plan(&self->network, err) ||
        !feed_plan(&self->feed, &self->network, &options->normalization, err))
        return false;
    if (options->trains)
        gpu_optimizer_plan(&self->optimizer, &self->network.parameters, common);
    if (!device_reserve(self->device, err))
        return fail_within(err, "the model does not fit with batches of %zu", options->batch_size);
    self->device->operations = 0;
    return true;
}

/* A device holds one engine at a time. */
static struct engine *create_on(struct device *device, const struct engine_type *type,
                                const struct engine_options *options, struct error *err)
{
    struct gpu_engine *self = allocate(1, sizeof *self, err);
    if (!self)
        return NULL;
    *self = (struct gpu_engine){{{type, .batch_size = options->batch_size,
                                  .kernels = device->name.text, .caveat = device->caveat},
                                 *options},
                                device,
                                .recordings = {device}};
    if (build(self, err))
        return &self->common.engine;
    destroy(&self->common.engine);
    return NULL;
}

static bool agrees_with_cpu(struct device *device, const struct engine_type *type,
                            struct engine_options options, struct error *err)
{
    struct engine *ours = create_on(device, type, &options, err);
    if (!ours)
        return false;
    const bool agrees = check_agreement(ours, &options, err);
    destroy(ours);
    return agrees || fail_within(err, "the check of %s failed", device->name.text);
}

/* Rounding for the tensor cores would hide a small fault, so float32 is always checked too. */
static bool check_device(struct device *device, const struct engine_type *type,
                         const struct engine_options *options, struct error *err)
{
    const bool mixed = options->precision == PRECISION_MIXED;
    if (mixed && !device->has_tensor_cores)
        return fail_usage(err,
                          "precision: mixed needs CUDA and a GPU with bfloat16 (compute capability "
                          "8.0 or later), which %s is not; set precision: float32",
                          device->name.text);
    return agrees_with_cpu(device, type, agreement_options(options, PRECISION_FLOAT32), err) &&
           (!mixed ||
            agrees_with_cpu(device, type, agreement_options(options, PRECISION_MIXED), err));
}

static struct engine *create(const struct runtime *runtime, const struct engine_type *type,
                             const struct engine_options *options, struct error *err)
{
    if (options->clip_norm > 0) {
        error_set(err, ERROR_USAGE, 0,
                  "privacy: example or person needs device_name: cpu; the GPU engine "
                  "cannot clip each example's gradient");
        return NULL;
    }
    struct device *device = device_open(runtime, options->device, err);
    struct engine *engine = device && check_device(device, type, options, err)
                                ? create_on(device, type, options, err)
                                : NULL;
    if (engine)
        gpu_of(engine)->owns_device = true;
    else
        device_close(device);
    return engine;
}

/* One thread queues all the work. */
static bool share_threads(struct engine *engine, size_t shares, struct error *err)
{
    (void)engine, (void)shares, (void)err;
    return true;
}

static void initialize(struct engine *engine, uint64_t seed)
{
    struct gpu_engine *self = gpu_of(engine);
    fetch_weights(self);
    common_initialize(engine, seed);
    send_weights(self);
}

static void import_weights(struct engine *engine, const struct checkpoint *state_dict)
{
    struct gpu_engine *self = gpu_of(engine);
    fetch_weights(self);
    common_import_weights(engine, state_dict);
    send_weights(self);
}

static bool export_weights(struct engine *engine, struct checkpoint *state_dict, struct error *err)
{
    struct gpu_engine *self = gpu_of(engine);
    fetch_weights(self);
    return device_check(self->device, err) && common_export_weights(engine, state_dict, err);
}

static bool view(struct engine *engine, const struct batch *batch, float *outputs,
                 struct error *err)
{
    struct gpu_engine *self = gpu_of(engine);
    feed_send(&self->feed, batch, self->common.crops);
    run_job(self, batch->augmentation.random ? WORK_FORWARD : WORK_SCORE, batch->count);
    feed_read_outputs(&self->feed, batch->count, outputs);
    return device_check(self->device, err);
}

static const float *predict(struct engine *engine, const struct images *images, struct error *err)
{
    return common_predict(engine, images, view, err);
}

/* A recording holds what is frozen, and what the scheme adds. */
static bool changes_recordings(const struct gpu_engine *self, const struct local_round *round)
{
    const struct gpu_optimizer *optimizer = &self->optimizer;
    return round->frozen_blocks != self->common.weights->frozen_blocks ||
           (float)round->proximal_mu != optimizer->host->proximal_mu ||
           (round->proximal_mu >= 0 && !optimizer->anchor) ||
           (round->offset.checkpoint && !optimizer->offset) ||
           (round->mean_gradient.checkpoint && !optimizer->gradient_sum);
}

static bool begin_round(struct engine *engine, const struct local_round *round, struct error *err)
{
    struct gpu_engine *self = gpu_of(engine);
    fetch_weights(self);
    if (changes_recordings(self, round))
        recordings_forget(&self->recordings);
    if (!common_begin_round(engine, round, err))
        return false;
    send_weights(self);
    feed_forget(&self->feed);
    engine->seconds = (struct step_seconds){0};
    return gpu_optimizer_begin_round(&self->optimizer, round, err);
}

static bool compute_gradients(struct engine *engine, const struct batch *batch,
                              struct metrics *metrics, struct error *err)
{
    struct gpu_engine *self = gpu_of(engine);
    double mark = clock_seconds();
    bool moved = false;
    if (!feed_keep(&self->feed, batch->images, &moved, err) ||
        !images_fetch(batch->images, batch->indices, batch->count, err))
        return false;
    if (moved)
        recordings_forget(&self->recordings);
    if (!view(engine, batch, self->common.outputs, err))
        return false;
    gpu_network_count_batch(&self->network, batch->count);
    common_loss(&self->common, batch, NULL, metrics);
    feed_write_gradient(&self->feed, batch->count, self->common.slopes);
    run_job(self, WORK_BACKWARD, batch->count);
    engine->seconds.undivided += clock_lap(&mark);
    return device_check(self->device, err);
}

static void step(struct engine *engine, double rate)
{
    struct gpu_engine *self = gpu_of(engine);
    settle(self);
    gpu_optimizer_advance(&self->optimizer, rate);
    self->owes_step = true;
}

static void end_round(struct engine *engine, const struct local_round *round)
{
    struct gpu_engine *self = gpu_of(engine);
    settle(self);
    feed_forget(&self->feed);
    gpu_optimizer_end_round(&self->optimizer, round);
    common_end_round(engine, round);
}

/* Parts pass through the host's copy, so that their order is the same for every worker. */
static void copy_part(struct gpu_engine *self, struct tensor_part part, bool to_device)
{
    const struct gpu_parameters *parameters = &self->network.parameters;
    const struct buffer *buffer = part.gradient ? parameters->gradients : parameters->values;
    float *host = part.gradient ? self->common.weights->gradients : self->common.weights->values;
    settle(self);
    if (to_device)
        gpu_parameters_upload(parameters, part.entry, buffer, host);
    else
        gpu_parameters_download(parameters, part.entry, buffer, host);
}

static size_t read_part(struct engine *engine, struct tensor_part part, float *to)
{
    if (to)
        copy_part(gpu_of(engine), part, false);
    return common_read(engine, part, to);
}

static size_t write_part(struct engine *engine, struct tensor_part part, const float *from)
{
    struct gpu_engine *self = gpu_of(engine);
    if (!part.plain && self->common.weights->parameters[part.entry].dead_taps)
        copy_part(self, part, false); /* The part leaves them out. */
    const size_t count = common_write(engine, part, from);
    copy_part(self, part, true);
    return count;
}

/* Workers are spread over the GPUs. Without one, they share the first device. */
static bool count_gpus(const struct runtime *runtime, size_t *count, struct error *err)
{
    size_t devices = 0, gpus = 0;
    const bool counted = runtime->count(&devices, &gpus, err);
    *count = max_size(gpus, 1);
    return counted;
}

#define GPU_ENGINE(name)                                                                         \
    static struct engine *create_##name(const struct engine_options *options, struct error *err) \
    {                                                                                            \
        return create(&name##_runtime, &name##_engine, options, err);                            \
    }                                                                                            \
    static bool count_##name(size_t *count, struct error *err)                                   \
    {                                                                                            \
        return count_gpus(&name##_runtime, count, err);                                          \
    }                                                                                            \
    const struct engine_type name##_engine = {                                                   \
        #name,          create_##name,     destroy,                                              \
        share_threads,  initialize,        import_weights,                                       \
        export_weights, predict,           common_declare_state,                                 \
        begin_round,    compute_gradients, step,                                                 \
        end_round,      read_part,         write_part,                                           \
        &blas_algebra,  count_##name}

GPU_ENGINE(cuda);
GPU_ENGINE(opencl);
