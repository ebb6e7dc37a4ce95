/* The CPU engine: a network of nn/ and an optimizer of train/, behind the engine table. */
#include "engine/cpu.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "nn/clipping.h"
#include "train/tensors.h"

#define STEPS_TENSOR "optimizer_steps"

/* Under clipping a batch goes through in pieces of this many images, which suit the cache. */
enum { CLIPPED_AT_ONCE = 32 };

static void destroy(struct engine *engine)
{
    struct cpu_engine *self = cpu_of(engine);
    pages_release(&self->clipped_sum);
    pages_release(&self->anchor);
    pages_release(&self->offset);
    pages_release(&self->gradient_sum);
    layout_release(&engine->layout);
    optimizer_destroy(self->optimizer);
    network_destroy(self->network);
    pool_destroy(self->cpu.pool);
    free(self);
}

static bool reserve_if(bool needed, struct pages *array, const struct network *network,
                       struct error *err)
{
    return !needed || array->start ||
           pages_reserve(array, network->parameter_floats * sizeof(float), err);
}

static bool build(struct cpu_engine *self, struct error *err)
{
    const struct engine_options *options = &self->options;
    if (strchr(options->device, ':'))
        return fail_usage(err, "device_name is '%s', but cpu takes no number", options->device);
    self->cpu.precision = options->precision;
    self->cpu.clips = options->clip_norm > 0;
    const size_t capacity =
        self->cpu.clips ? min_size(options->batch_size, CLIPPED_AT_ONCE) : options->batch_size;
    self->cpu.kernels = kernels_choose(err);
    self->cpu.pool = self->cpu.kernels ? pool_create(options->threads, err) : NULL;
    self->network = self->cpu.pool ? model_create(&options->model, self->cpu, capacity, err) : NULL;
    if (!self->network)
        return false;
    const struct value *output = self->network->output;
    const struct shape shape = {output->channels, output->height, output->width};
    self->engine = (struct engine){&cpu_engine, .batch_size = capacity, .classes = shape.channels,
                                   .kernels = self->cpu.kernels->name,
                                   .criterion = {shape, options->task, options->loss}};
    const size_t floats = size_product(capacity, shape_elements(shape));
    self->crops = network_allocate(self->network, capacity, sizeof *self->crops, err);
    if (!loss_check(&self->engine.criterion, err) ||
        !(self->outputs = network_allocate(self->network, floats, 3 * sizeof(float), err)))
        return false;
    self->slopes = self->outputs + floats;
    self->truth = self->slopes + floats;
    if (options->trains)
        self->optimizer = optimizer_create(self->network, options->optimizer, err);
    return self->crops && (self->optimizer || !options->trains) &&
           reserve_if(self->cpu.clips, &self->clipped_sum, self->network, err) &&
           layout_of_network(&self->engine.layout, self->network, err);
}

static struct engine *create(const struct engine_options *options, struct error *err)
{
    struct cpu_engine *self = allocate(1, sizeof *self, err);
    if (!self)
        return NULL;
    self->options = *options;
    if (build(self, err))
        return &self->engine;
    destroy(&self->engine);
    return NULL;
}

static bool share_threads(struct engine *engine, size_t shares, struct error *err)
{
    struct pool *pool = cpu_of(engine)->cpu.pool;
    return pool_resize(pool, pool_capacity(pool) / shares, err);
}

static void initialize(struct engine *engine, uint64_t seed)
{
    network_initialize(cpu_of(engine)->network, seed);
}

static void import_weights(struct engine *engine, const struct checkpoint *state_dict)
{
    const struct network *network = cpu_of(engine)->network;
    shadow_import(state_dict, "", network, network->values);
}

static bool export_weights(struct engine *engine, struct checkpoint *state_dict, struct error *err)
{
    (void)err;
    const struct network *network = cpu_of(engine)->network;
    shadow_export(state_dict, "", network, network->values);
    return true;
}

static void score_view(struct cpu_engine *self, const struct images *images, enum flip flip,
                       float *outputs)
{
    batch_fill(&self->network->input, &(struct batch){images, NULL, images->count, {.flip = flip}},
               &self->options.normalization, self->crops);
    network_forward(self->network, images->count, NULL);
    batch_read_outputs(self->network->output, images->count, outputs);
}

static const float *predict(struct engine *engine, const struct images *images, struct error *err)
{
    struct cpu_engine *self = cpu_of(engine);
    if (!images_fetch(images, NULL, images->count, err))
        return NULL;
    score_view(self, images, FLIP_NEVER, self->outputs);
    if (self->options.score_mirrored) {
        score_view(self, images, FLIP_ALWAYS, self->slopes);
        batch_average_mirrored(self->outputs, self->slopes, engine->criterion.shape, images->count);
    }
    engine->operations = network_operations(self->network);
    return self->outputs;
}

static size_t kept_moments(const struct cpu_engine *self)
{
    return self->options.keeps_optimizer_state ? self->optimizer->moment_count : 0;
}

static struct name moment_prefix(const struct cpu_engine *self, size_t moment)
{
    return name_of("%s.", self->optimizer->moment_names[moment]);
}

static bool declare_state(struct engine *engine, struct checkpoint *client_state, struct error *err)
{
    const struct cpu_engine *self = cpu_of(engine);
    for (size_t i = 0; i < kept_moments(self); i++)
        if (!checkpoint_add_per_parameter(client_state, moment_prefix(self, i).text,
                                          engine->layout.state_dict, err))
            return false;
    return kept_moments(self) == 0 ||
           checkpoint_add(client_state, "", STEPS_TENSOR, dtype_i64, 0, NULL, err);
}

static bool begin_round(struct engine *engine, const struct local_round *round, struct error *err)
{
    struct cpu_engine *self = cpu_of(engine);
    struct network *network = self->network;
    if (!reserve_if(round->proximal_mu >= 0, &self->anchor, network, err) ||
        !reserve_if(round->offset.checkpoint, &self->offset, network, err) ||
        !reserve_if(round->mean_gradient.checkpoint, &self->gradient_sum, network, err))
        return false;
    import_weights(engine, round->model);
    network_freeze(network, round->frozen_blocks);
    if (self->anchor.start)
        memcpy(self->anchor.start, network->values, self->anchor.size);
    if (self->offset.start)
        shadow_import(round->offset.checkpoint, round->offset.prefix, network, self->offset.start);
    if (self->gradient_sum.start)
        memset(self->gradient_sum.start, 0, self->gradient_sum.size);
    self->shared = round->model;
    self->proximal_mu = (float)round->proximal_mu;
    self->gradient_share = 1 / (float)round->steps_per_epoch;
    engine->seconds = (struct step_seconds){0};

    if (kept_moments(self) == 0) {
        optimizer_reset(self->optimizer);
    } else if (round->state_is_loaded) {
        for (size_t i = 0; i < kept_moments(self); i++)
            shadow_import(round->client_state, moment_prefix(self, i).text, network,
                          self->optimizer->moments[i]);
        self->optimizer->steps =
            *(int64_t *)checkpoint_find(round->client_state, STEPS_TENSOR)->data;
    }
    return true;
}

static void end_round(struct engine *engine, const struct local_round *round)
{
    const struct cpu_engine *self = cpu_of(engine);
    if (self->gradient_sum.start)
        shadow_export(round->mean_gradient.checkpoint, round->mean_gradient.prefix, self->network,
                      self->gradient_sum.start);
    if (!round->state_is_wanted || kept_moments(self) == 0)
        return;
    for (size_t i = 0; i < kept_moments(self); i++)
        shadow_export(round->client_state, moment_prefix(self, i).text, self->network,
                      self->optimizer->moments[i]);
    *(int64_t *)checkpoint_find(round->client_state, STEPS_TENSOR)->data = self->optimizer->steps;
}

/* The backward pass never writes a dead tap's gradient, so there is nothing to add to. */
static void pull_towards(const struct parameter *parameter, const float *anchor, float mu)
{
    const size_t tap_size = parameter_tap_size(parameter);
    for (size_t tap = 0; tap < parameter->taps; tap++) {
        const bool dead = parameter_tap_is_dead(parameter, tap);
        for (size_t at = tap * tap_size; at < (tap + 1) * tap_size; at++)
            parameter->gradient[at] =
                (dead ? 0 : parameter->gradient[at]) + mu * (parameter->values[at] - anchor[at]);
    }
}

static bool run_forward(struct cpu_engine *self, const struct batch *batch, struct metrics *metrics,
                        struct error *err)
{
    struct network *network = self->network;
    double mark = clock_seconds();
    if (!images_fetch(batch->images, batch->indices, batch->count, err))
        return false;
    batch_fill(&network->input, batch, &self->options.normalization, self->crops);
    batch_truth(batch, self->crops, self->truth);
    network_forward(network, batch->count, batch->augmentation.random);
    batch_read_outputs(network->output, batch->count, self->outputs);
    struct criterion criterion = self->engine.criterion;
    criterion.label_smoothing = self->options.label_smoothing;
    criterion.class_weights = batch->class_weights;
    criterion.by_example = self->cpu.clips;
    loss_train(&criterion, self->cpu.pool, self->outputs, self->truth, batch->count, self->slopes,
               metrics);
    batch_write_gradient(network->output, batch->count, self->slopes);
    self->engine.seconds.forward += clock_lap(&mark);
    return true;
}

static bool add_clipped(struct cpu_engine *self)
{
    double mark = clock_seconds();
    const bool added =
        network_add_clipped(self->network, (struct clipping){self->options.clip_norm,
                                                             1 / (double)self->options.batch_size,
                                                             self->clipped_sum.start});
    self->engine.seconds.backward += clock_lap(&mark);
    return added;
}

/* An example whose gradient is not finite counts as zero, and must not spoil the others. */
static bool add_singly(struct cpu_engine *self, struct batch piece, struct error *err)
{
    const size_t count = piece.count;
    piece.count = 1;
    for (size_t i = 0; i < count; i++, piece.indices++) {
        if (!run_forward(self, &piece, &(struct metrics){0}, err))
            return false;
        add_clipped(self);
    }
    return true;
}

static bool sum_clipped(struct cpu_engine *self, const struct batch *batch, struct metrics *metrics,
                        struct error *err)
{
    struct batch piece = *batch;
    for (size_t first = 0; first < batch->count; first += piece.count) {
        piece.indices = batch->indices + first;
        piece.count = min_size(batch->count - first, self->network->capacity);
        if (!run_forward(self, &piece, metrics, err) ||
            !(add_clipped(self) || add_singly(self, piece, err)))
            return false;
    }
    return true;
}

static bool compute_gradients(struct engine *engine, const struct batch *batch,
                              struct metrics *metrics, struct error *err)
{
    struct cpu_engine *self = cpu_of(engine);
    struct network *network = self->network;
    if (!(self->cpu.clips ? sum_clipped : run_forward)(self, batch, metrics, err))
        return false;
    double mark = clock_seconds();
    if (self->cpu.clips)
        network_take_sum(network, self->clipped_sum.start);
    else if (batch->rate != 0 && !self->anchor.start && !self->gradient_sum.start)
        network_backward(network, optimizer_begin_step(self->optimizer, batch->rate));
    else
        network_backward(network, NULL);
    for (size_t i = 0; self->anchor.start && i < network->parameter_count; i++)
        if (network_trains(network, network->parameters[i]) &&
            checkpoint_find(self->shared, network->parameters[i]->name))
            pull_towards(network->parameters[i],
                         (float *)self->anchor.start + network->parameters[i]->offset,
                         self->proximal_mu);
    engine->seconds.backward += clock_lap(&mark);
    engine->operations = network_operations(network);
    return true;
}

/* to += factor * from, for the parameters that train. */
static void add_scaled(const struct network *network, float *to, const float *from, float factor)
{
    for (size_t i = 0; i < network->parameter_count; i++) {
        const struct parameter *parameter = network->parameters[i];
        if (network_trains(network, parameter))
            network->cpu.kernels->window->scale(to + parameter->offset, from + parameter->offset,
                                                factor, true, parameter_size(parameter));
    }
}

static void step(struct engine *engine, double rate)
{
    const struct cpu_engine *self = cpu_of(engine);
    const struct network *network = self->network;
    double mark = clock_seconds();
    if (self->gradient_sum.start)
        add_scaled(network, self->gradient_sum.start, network->gradients, self->gradient_share);
    optimizer_step(self->optimizer, rate);
    if (self->offset.start)
        add_scaled(network, network->values, self->offset.start, -(float)rate);
    engine->seconds.optimizer += clock_lap(&mark);
}

/* In our own order a part is its live taps, padding and all. */
static size_t read_part(struct engine *engine, struct tensor_part part, float *to)
{
    const struct parameter *parameter = cpu_of(engine)->network->parameters[part.entry];
    const float *from = part.gradient ? parameter->gradient : parameter->values;
    if (part.plain && to)
        parameter_unpack(parameter, to, from);
    size_t count = part.plain ? parameter_elements(parameter) : 0;
    for (size_t tap = 0, size = parameter_tap_size(parameter); !part.plain && tap < parameter->taps;
         tap++) {
        if (parameter_tap_is_dead(parameter, tap))
            continue;
        if (to)
            memcpy(to + count, from + tap * size, size * sizeof *to);
        count += size;
    }
    return count;
}

static size_t write_part(struct engine *engine, struct tensor_part part, const float *from)
{
    const struct parameter *parameter = cpu_of(engine)->network->parameters[part.entry];
    float *to = part.gradient ? parameter->gradient : parameter->values;
    if (part.plain)
        parameter_pack(parameter, to, from);
    size_t count = part.plain ? parameter_elements(parameter) : 0;
    for (size_t tap = 0, size = parameter_tap_size(parameter); tap < parameter->taps; tap++) {
        const bool dead = parameter_tap_is_dead(parameter, tap);
        if (dead && part.plain && part.gradient) /* Nothing else would ever clear it. */
            memset(to + tap * size, 0, size * sizeof *to);
        if (!dead && !part.plain) {
            memcpy(to + tap * size, from + count, size * sizeof *to);
            count += size;
        }
    }
    return count;
}

const struct engine_type cpu_engine = {
    "cpu",          create,    destroy,       share_threads, initialize,        import_weights,
    export_weights, predict,   declare_state, begin_round,   compute_gradients, step,
    end_round,      read_part, write_part,    &blas_algebra,
};
