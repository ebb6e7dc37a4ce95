#include "engine/cpu.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "nn/clipping.h"

/* Under clipping a batch goes through in pieces of this many images, which suit the cache. */
enum { CLIPPED_AT_ONCE = 32 };

/* The norm of a unit that shares its piece costs something for each pair of its images. */
enum { LARGEST_PAIRED_UNIT = 8 };

enum { LARGE_SIDE = 64 };

static void destroy(struct engine *engine)
{
    struct cpu_engine *self = cpu_of(engine);
    pages_release(&self->clipped_sum);
    pages_release(&self->unit_sum);
    common_release(&self->common);
    network_destroy(self->network);
    pool_destroy(self->cpu.pool);
    free(self);
}

static bool build(struct cpu_engine *self, struct error *err)
{
    const struct engine_options *options = &self->common.options;
    struct cpu *cpu = &self->cpu;
    if (strchr(options->device, ':'))
        return fail_usage(err, "device_name is '%s', but cpu takes no number", options->device);
    *cpu = (struct cpu){kernels_choose(err), NULL, options->precision, options->clip_norm > 0};
    if (!cpu->kernels || !(cpu->pool = pool_create(options->threads, err)))
        return false;
    struct graph *graph = model_graph(&options->model, err);
    const size_t capacity =
        cpu->clips ? min_size(options->batch_size, CLIPPED_AT_ONCE) : options->batch_size;
    cpu->large_images = graph && graph_input(graph).width >= LARGE_SIDE;
    if (!(self->network = network_create(graph, *cpu, capacity, err)))
        return false;
    self->common.engine =
        (struct engine){&cpu_engine, .batch_size = capacity, .kernels = cpu->kernels->name};
    self->common.weights = self->network->weights;
    const size_t bytes = self->common.weights->floats * sizeof(float);
    return common_start(&self->common, cpu, err) &&
           (!cpu->clips || (pages_reserve(&self->clipped_sum, bytes, err) &&
                            pages_reserve(&self->unit_sum, bytes, err)));
}

static struct engine *create(const struct engine_options *options, struct error *err)
{
    struct cpu_engine *self = allocate(1, sizeof *self, err);
    if (!self)
        return NULL;
    self->common.options = *options;
    if (build(self, err))
        return &self->common.engine;
    destroy(&self->common.engine);
    return NULL;
}

static bool share_threads(struct engine *engine, size_t shares, struct error *err)
{
    struct pool *pool = cpu_of(engine)->cpu.pool;
    return pool_resize(pool, pool_capacity(pool) / shares, err);
}

static bool view(struct engine *engine, const struct batch *batch, float *outputs,
                 struct error *err)
{
    (void)err;
    const struct cpu_engine *self = cpu_of(engine);
    batch_fill(self->network->input, batch, &self->common.options.normalization, self->common.crops,
               self->cpu.kernels);
    network_forward(self->network, batch->count, batch->augmentation.random);
    batch_read_outputs(self->network->output, batch->count, outputs);
    engine->operations = network_operations(self->network);
    return true;
}

static const float *predict(struct engine *engine, const struct images *images, struct error *err)
{
    return common_predict(engine, images, view, err);
}

static bool begin_round(struct engine *engine, const struct local_round *round, struct error *err)
{
    network_freeze(cpu_of(engine)->network, round->frozen_blocks);
    return common_begin_round(engine, round, err);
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
    struct common_engine *common = &self->common;
    double mark = clock_seconds();
    if (!images_fetch(batch->images, batch->indices, batch->count, err) ||
        !view(&common->engine, batch, common->outputs, err))
        return false;
    common_loss(common, batch, self->cpu.pool, metrics);
    batch_write_gradient(self->network->output, batch->count, common->slopes);
    common->engine.seconds.forward += clock_lap(&mark);
    return true;
}

static struct clipping clipping_of(const struct cpu_engine *self, const uint8_t *leaders)
{
    const struct engine_options *options = &self->common.options;
    return (struct clipping){options->clip_norm, 1 / (double)options->batch_size,
                             self->clipped_sum.start, leaders};
}

static struct batch part_of(const struct batch *batch, size_t first, size_t end)
{
    struct batch part = *batch;
    part.indices += first;
    part.count = end - first;
    return part;
}

/* Where the unit ends that begins at `first`. */
static size_t unit_end(const struct batch *batch, size_t first)
{
    const uint64_t *people = batch->images->people;
    size_t end = first + 1;
    while (batch->by_person && end < batch->count &&
           people[batch->indices[end]] == people[batch->indices[first]])
        end++;
    return end;
}

/* Gives each unit plain passes of its own. */
static bool add_apart(struct cpu_engine *self, const struct batch *batch, struct metrics *metrics,
                      struct error *err)
{
    struct network *network = self->network;
    for (size_t first = 0, end; first < batch->count; first = end) {
        end = unit_end(batch, first);
        for (size_t at = first; at < end; at += network->capacity) {
            const struct batch piece = part_of(batch, at, min_size(at + network->capacity, end));
            if (!run_forward(self, &piece, metrics, err))
                return false;
            if (at + piece.count < end)
                network_add_part(network, self->unit_sum.start);
            else
                network_add_unit(network, at > first ? self->unit_sum.start : NULL,
                                 clipping_of(self, NULL));
        }
    }
    return true;
}

/* A unit whose gradient is not finite counts as zero, and must not spoil the others. */
static bool add_together(struct cpu_engine *self, const struct batch *piece, const uint8_t *leaders,
                         struct metrics *metrics, struct error *err)
{
    return run_forward(self, piece, metrics, err) &&
           (network_add_clipped(self->network, clipping_of(self, leaders)) ||
            add_apart(self, piece, &(struct metrics){0}, err));
}

/* A piece is of as many whole units as fit, or else of one large one. */
static bool sum_clipped(struct cpu_engine *self, const struct batch *batch, struct metrics *metrics,
                        struct error *err)
{
    struct step_seconds *seconds = &self->common.engine.seconds;
    const double others = clock_seconds() - seconds->forward;
    for (size_t first = 0, end = 0; first < batch->count; first = end) {
        uint8_t leaders[CLIPPED_AT_ONCE];
        for (size_t next; end < batch->count; end = next) {
            next = unit_end(batch, end);
            if (next - first > self->network->capacity || next - end > LARGEST_PAIRED_UNIT)
                break;
            memset(&leaders[end - first], (int)(end - first), next - end);
        }
        const bool is_large = end == first;
        end = is_large ? unit_end(batch, first) : end;
        const struct batch piece = part_of(batch, first, end);
        if (!(is_large ? add_apart(self, &piece, metrics, err)
                       : add_together(self, &piece, leaders, metrics, err)))
            return false;
    }
    seconds->backward += clock_seconds() - seconds->forward - others;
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
    else if (batch->rate != 0 && !self->common.anchor.start && !self->common.gradient_sum.start &&
             self->common.options.clip_gradients == 0)
        network_backward(network, optimizer_begin_step(self->common.optimizer, batch->rate));
    else
        network_backward(network, NULL);
    FOR_EACH_PARAMETER (parameter, network->weights)
        if (common_pulls(&self->common, parameter))
            pull_towards(parameter, (float *)self->common.anchor.start + parameter->offset,
                         self->common.proximal_mu);
    engine->seconds.backward += clock_lap(&mark);
    engine->operations = network_operations(network);
    return true;
}

/* to = (or +=) factor * from, for the parameters that train. */
static void scale(const struct network *network, float *to, const float *from, float factor,
                  bool add)
{
    FOR_EACH_PARAMETER (parameter, network->weights)
        if (parameter->trains)
            network->cpu.kernels->window->scale(to + parameter->offset, from + parameter->offset,
                                                factor, add, parameter_size(parameter));
}

static void clip_gradients(const struct network *network, double most)
{
    double squares = 0;
    FOR_EACH_PARAMETER (parameter, network->weights)
        if (parameter->trains)
            squares += sum_of_squares(network->cpu.kernels, parameter->gradient,
                                      parameter_size(parameter));
    const double factor = most / (sqrt(squares) + CLIPPING_EPSILON);
    if (!(factor >= 1))
        scale(network, network->weights->gradients, network->weights->gradients, (float)factor,
              false);
}

static void step(struct engine *engine, double rate)
{
    const struct common_engine *self = common_of(engine);
    const struct network *network = cpu_of(engine)->network;
    double mark = clock_seconds();
    if (self->options.clip_gradients > 0)
        clip_gradients(network, self->options.clip_gradients);
    if (self->gradient_sum.start)
        scale(network, self->gradient_sum.start, self->weights->gradients, self->gradient_share,
              true);
    optimizer_step(self->optimizer, rate);
    if (self->offset.start)
        scale(network, self->weights->values, self->offset.start, -(float)rate, true);
    engine->seconds.optimizer += clock_lap(&mark);
}

const struct engine_type cpu_engine = {
    "cpu",
    create,
    destroy,
    share_threads,
    common_initialize,
    common_import_weights,
    common_export_weights,
    predict,
    common_declare_state,
    begin_round,
    compute_gradients,
    step,
    common_end_round,
    common_read,
    common_write,
    &blas_algebra,
};
