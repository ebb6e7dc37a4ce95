#include "engine/common.h"

#include <string.h>

#include "train/tensors.h"

#define STEPS_TENSOR "optimizer_steps"

bool common_start(struct common_engine *self, const struct cpu *cpu, struct error *err)
{
    const struct engine_options *options = &self->options;
    struct engine *engine = &self->engine;
    const struct shape shape = graph_output(self->weights->graph);
    const size_t floats = size_product(engine->batch_size, shape_elements(shape));
    engine->classes = shape.channels;
    engine->criterion = (struct criterion){shape, options->task, options->loss};
    if (!loss_check(&engine->criterion, err) ||
        !(self->crops =
              weights_allocate(self->weights, engine->batch_size, sizeof *self->crops, err)) ||
        !(self->outputs = weights_allocate(self->weights, floats, 3 * sizeof(float), err)))
        return false;
    self->slopes = self->outputs + floats;
    self->truth = self->slopes + floats;
    return (!options->trains ||
            (self->optimizer = optimizer_create(self->weights, cpu, options->optimizer, err))) &&
           layout_of_weights(&engine->layout, self->weights, err);
}

void common_release(struct common_engine *self)
{
    pages_release(&self->anchor);
    pages_release(&self->offset);
    pages_release(&self->gradient_sum);
    layout_release(&self->engine.layout);
    optimizer_destroy(self->optimizer);
}

const float *common_predict(struct engine *engine, const struct images *images, view_function *view,
                            struct error *err)
{
    const struct common_engine *self = common_of(engine);
    struct batch batch = {images, NULL, images->count};
    if (!images_fetch(images, NULL, images->count, err) ||
        !view(engine, &batch, self->outputs, err))
        return NULL;
    if (self->options.score_mirrored) {
        batch.augmentation.flip = FLIP_ALWAYS;
        if (!view(engine, &batch, self->slopes, err))
            return NULL;
        batch_average_mirrored(self->outputs, self->slopes, engine->criterion.shape, images->count);
    }
    return self->outputs;
}

void common_loss(struct common_engine *self, const struct batch *batch, struct pool *pool,
                 struct metrics *metrics)
{
    struct criterion criterion = self->engine.criterion;
    criterion.label_smoothing = self->options.label_smoothing;
    criterion.class_weights = batch->class_weights;
    criterion.by_example = self->options.clip_norm > 0;
    batch_truth(batch, self->crops, self->truth);
    loss_train(&criterion, pool, self->outputs, self->truth, batch->count, self->slopes, metrics);
}

static bool reserve_if(bool needed, struct pages *array, const struct model_weights *weights,
                       struct error *err)
{
    return !needed || array->start || pages_reserve(array, weights->floats * sizeof(float), err);
}

void common_initialize(struct engine *engine, uint64_t seed)
{
    weights_initialize(common_of(engine)->weights, seed);
}

void common_import_weights(struct engine *engine, const struct checkpoint *state_dict)
{
    const struct model_weights *weights = common_of(engine)->weights;
    shadow_import(state_dict, "", weights, weights->values);
}

bool common_export_weights(struct engine *engine, struct checkpoint *state_dict, struct error *err)
{
    (void)err;
    const struct model_weights *weights = common_of(engine)->weights;
    shadow_export(state_dict, "", weights, weights->values);
    return true;
}

static size_t kept_moments(const struct common_engine *self)
{
    return self->options.keeps_optimizer_state ? self->optimizer->moment_count : 0;
}

static struct name moment_prefix(const struct common_engine *self, size_t moment)
{
    return name_of("%s.", self->optimizer->moment_names[moment]);
}

bool common_declare_state(struct engine *engine, struct checkpoint *client_state, struct error *err)
{
    const struct common_engine *self = common_of(engine);
    for (size_t i = 0; i < kept_moments(self); i++)
        if (!checkpoint_add_per_parameter(client_state, moment_prefix(self, i).text,
                                          engine->layout.state_dict, err))
            return false;
    return kept_moments(self) == 0 ||
           checkpoint_add(client_state, "", STEPS_TENSOR, dtype_i64, 0, NULL, err);
}

bool common_begin_round(struct engine *engine, const struct local_round *round, struct error *err)
{
    struct common_engine *self = common_of(engine);
    struct model_weights *weights = self->weights;
    if (!reserve_if(round->proximal_mu >= 0, &self->anchor, weights, err) ||
        !reserve_if(round->offset.checkpoint, &self->offset, weights, err) ||
        !reserve_if(round->mean_gradient.checkpoint, &self->gradient_sum, weights, err))
        return false;
    common_import_weights(engine, round->model);
    weights_freeze(weights, round->frozen_blocks);
    if (self->anchor.start)
        memcpy(self->anchor.start, weights->values, weights->floats * sizeof(float));
    if (self->offset.start)
        shadow_import(round->offset.checkpoint, round->offset.prefix, weights, self->offset.start);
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
            shadow_import(round->client_state, moment_prefix(self, i).text, weights,
                          self->optimizer->moments[i]);
        self->optimizer->steps =
            *(int64_t *)checkpoint_find(round->client_state, STEPS_TENSOR)->data;
    }
    return true;
}

void common_end_round(struct engine *engine, const struct local_round *round)
{
    const struct common_engine *self = common_of(engine);
    if (self->gradient_sum.start)
        shadow_export(round->mean_gradient.checkpoint, round->mean_gradient.prefix, self->weights,
                      self->gradient_sum.start);
    if (!round->state_is_wanted || kept_moments(self) == 0)
        return;
    for (size_t i = 0; i < kept_moments(self); i++)
        shadow_export(round->client_state, moment_prefix(self, i).text, self->weights,
                      self->optimizer->moments[i]);
    *(int64_t *)checkpoint_find(round->client_state, STEPS_TENSOR)->data = self->optimizer->steps;
}

/* In our own order a part is its live taps, padding and all. */
size_t common_read(struct engine *engine, struct tensor_part part, float *to)
{
    const struct parameter *parameter = &common_of(engine)->weights->parameters[part.entry];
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

size_t common_write(struct engine *engine, struct tensor_part part, const float *from)
{
    const struct parameter *parameter = &common_of(engine)->weights->parameters[part.entry];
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
