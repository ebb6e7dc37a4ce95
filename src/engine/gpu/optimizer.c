#include "engine/gpu/optimizer.h"

#include <math.h>

#include "engine/gpu/products.h"
#include "engine/gpu/sums.h"
#include "train/muon.h"

struct matrix_shape {
    size_t rows, columns;
};

static struct matrix_shape shape_of(const struct parameter *weight)
{
    return (struct matrix_shape){weight->taps * weight->inputs, weight->outputs};
}

static void plan_room(struct gpu_optimizer *self)
{
    struct device *device = self->parameters->device;
    size_t elements = 0, side = 0,
           sums = chunks_room(ALIGNED_FLOATS, self->parameters->trained_floats / ALIGNED_FLOATS),
           columns = 1 + ALIGNED_FLOATS;
    for (size_t i = 0; i < self->parameters->weights->count; i++) {
        const struct parameter *weight = self->parameters->places[i].parameter;
        const struct matrix_shape shape = shape_of(weight);
        if (!belongs_to_muon(self->host->optimizer, weight))
            continue;
        elements = max_size(elements, shape.rows * shape.columns);
        side = max_size(side, min_size(shape.rows, shape.columns));
        /* No product of Muon's, and no sum, needs more than this one. */
        sums = max_size(
            sums, product_room(shape.rows, shape.columns, max_size(shape.rows, shape.columns)));
        columns = max_size(columns, 1 + shape.columns);
    }
    const size_t size = sizeof(float);
    self->muon = (struct muon_room){
        {device_plan(device, elements, size), device_plan(device, elements, size)},
        device_plan(device, side * side, size),
        device_plan(device, side * side, size)};
    self->sums = device_plan(device, sums, size);
    self->totals = device_plan(device, columns, size);
}

void gpu_optimizer_plan(struct gpu_optimizer *self, const struct gpu_parameters *parameters,
                        const struct common_engine *host)
{
    *self = (struct gpu_optimizer){parameters, host,
                                   device_plan(parameters->device, RATES, sizeof(float))};
    for (size_t i = 0; i < host->optimizer->moment_count; i++)
        self->moments[i] = gpu_parameters_plan_shadow(parameters);
    plan_room(self);
}

static void plan_like(const struct gpu_optimizer *self, struct buffer **buffer, struct pages host)
{
    if (host.start && !*buffer)
        *buffer = gpu_parameters_plan_shadow(self->parameters);
}

bool gpu_optimizer_begin_round(struct gpu_optimizer *self, const struct local_round *round,
                               struct error *err)
{
    const struct gpu_parameters *parameters = self->parameters;
    const struct common_engine *host = self->host;
    plan_like(self, &self->anchor, host->anchor);
    plan_like(self, &self->offset, host->offset);
    plan_like(self, &self->gradient_sum, host->gradient_sum);
    if (!device_reserve(parameters->device, err))
        return false;
    if (self->anchor)
        gpu_parameters_upload(parameters, ALL_PARAMETERS, self->anchor, host->anchor.start);
    if (self->offset)
        gpu_parameters_upload(parameters, ALL_PARAMETERS, self->offset, host->offset.start);
    if (self->gradient_sum)
        device_clear(parameters->device, self->gradient_sum);
    for (size_t i = 0; i < host->optimizer->moment_count; i++) {
        if (!host->options.keeps_optimizer_state)
            device_clear(parameters->device, self->moments[i]);
        else if (round->state_is_loaded)
            gpu_parameters_upload(parameters, ALL_PARAMETERS, self->moments[i],
                                  host->optimizer->moments[i]);
    }
    return device_check(parameters->device, err);
}

void gpu_optimizer_end_round(const struct gpu_optimizer *self, const struct local_round *round)
{
    const struct common_engine *host = self->host;
    if (self->gradient_sum)
        gpu_parameters_download(self->parameters, ALL_PARAMETERS, self->gradient_sum,
                                host->gradient_sum.start);
    if (!round->state_is_wanted || !host->options.keeps_optimizer_state)
        return;
    for (size_t i = 0; i < host->optimizer->moment_count; i++)
        gpu_parameters_download(self->parameters, ALL_PARAMETERS, self->moments[i],
                                host->optimizer->moments[i]);
}

void gpu_optimizer_advance(const struct gpu_optimizer *self, double rate)
{
    struct optimizer *host = self->host->optimizer;
    optimizer_advance(host, rate);
    const float rates[RATES] = {[RATE] = host->update.rate,
                                [MINUS_RATE] = -host->update.rate,
                                [ADAM_RATE] = host->adam_rate,
                                [ADAM_SHRINK] = host->update.shrink,
                                [ADAM_CORRECTION] = host->update.correction,
                                [GRADIENT_SHARE] = self->host->gradient_share};
    device_upload(self->parameters->device, self->rates, 0, rates, sizeof rates);
}

void gpu_optimizer_pull(const struct gpu_optimizer *self)
{
    const struct gpu_parameters *parameters = self->parameters;
    const struct common_engine *host = self->host;
    for (size_t i = 0; self->anchor && i < parameters->weights->count; i++) {
        const struct placement *place = &parameters->places[i];
        const struct scheme_arguments a = {(uint32_t)place->offset,
                                           (uint32_t)(place->live_rows * place->parameter->outputs),
                                           .mu = host->proximal_mu};
        if (common_pulls(host, place->parameter))
            LAUNCH(parameters->device, pull_towards, parameter_elements(place->parameter), a,
                   parameters->values, self->anchor, parameters->gradients);
    }
}

static struct update_arguments update_from(const struct gpu_optimizer *self, size_t first,
                                           float factor)
{
    const struct step_options *update = &self->host->optimizer->update;
    return (struct update_arguments){(uint32_t)first,         factor,
                                     update->decay,           update->momentum,
                                     update->nesterov,        (float)(1 - ADAM_BETA1),
                                     (float)(1 - ADAM_BETA2), (float)ADAM_BETA2,
                                     (float)ADAM_EPSILON};
}

static void step_adam(const struct gpu_optimizer *self, size_t first, size_t count, float factor)
{
    const struct gpu_parameters *parameters = self->parameters;
    LAUNCH(parameters->device, adam, count, update_from(self, first, factor), self->rates,
           parameters->values, parameters->gradients, self->moments[0], self->moments[1]);
}

/* Leaves the sum of the squares in totals[0], and the columns' after it. */
static void measure(const struct gpu_optimizer *self, const struct buffer *matrix,
                    struct matrix_shape shape, uint32_t first)
{
    struct device *device = self->parameters->device;
    const uint32_t columns = (uint32_t)shape.columns;
    sum_columns(device, (struct column_arguments){(uint32_t)shape.rows, columns, first, 1, true},
                matrix, self->sums, self->totals);
    sum_columns(device, (struct column_arguments){columns, 1, .from = 1}, self->totals, self->sums,
                self->totals);
}

static void rescale(const struct gpu_optimizer *self, const struct buffer *matrix,
                    struct matrix_shape shape, struct muon_arguments a)
{
    measure(self, matrix, shape, a.first);
    LAUNCH(self->parameters->device, muon_rescale, shape.rows * shape.columns, a, self->totals,
           matrix);
}

/* One step of Newton and Schulz: to = x p(x'x), or p(xx') x if that square is the smaller. */
static void even_out(const struct gpu_optimizer *self, struct matrix_shape shape,
                     const struct buffer *x, const struct buffer *to)
{
    struct device *device = self->parameters->device;
    const struct buffer *gram = self->muon.gram, *factor = self->muon.factor;
    const bool wide = shape.rows < shape.columns;
    const size_t side = min_size(shape.rows, shape.columns);
    const struct muon_arguments polynomial = {0, (uint32_t)side, muon_polynomial[0],
                                              muon_polynomial[1], muon_polynomial[2]};
    device_multiply(device, (struct matrix_product){side,
                                                    side,
                                                    max_size(shape.rows, shape.columns),
                                                    {x, 0, !wide},
                                                    {x, 0, wide},
                                                    {gram},
                                                    self->sums});
    device_multiply(
        device, (struct matrix_product){side, side, side, {gram}, {gram}, {factor}, self->sums});
    LAUNCH(device, muon_combine, side * side, polynomial, gram, factor);
    device_multiply(device, (struct matrix_product){shape.rows,
                                                    shape.columns,
                                                    side,
                                                    {wide ? factor : x},
                                                    {wide ? x : factor},
                                                    {to},
                                                    self->sums});
}

static void step_muon(const struct gpu_optimizer *self, const struct placement *place)
{
    const struct gpu_parameters *parameters = self->parameters;
    struct buffer *const *matrices = self->muon.matrices;
    const struct matrix_shape shape = shape_of(place->parameter);
    const size_t count = shape.rows * shape.columns;
    const struct muon_arguments weight = {(uint32_t)place->offset,
                                          .norm = sqrtf((float)shape.columns),
                                          .gain = muon_gain(place->parameter)};
    LAUNCH(parameters->device, muon_direction, count, update_from(self, place->offset, 1),
           parameters->gradients, self->moments[0], matrices[0]);
    rescale(self, matrices[0], shape,
            (struct muon_arguments){.norm = 1, .epsilon = (float)MUON_EPSILON});
    for (size_t i = 0; i < MUON_ITERATIONS; i++)
        even_out(self, shape, matrices[i % 2], matrices[(i + 1) % 2]);
    rescale(self, parameters->values, shape, weight);
    LAUNCH(parameters->device, muon_move, count, weight, self->rates, matrices[MUON_ITERATIONS % 2],
           parameters->values);
}

static void step_each_under_muon(const struct gpu_optimizer *self)
{
    for (size_t i = 0; i < self->parameters->weights->count; i++) {
        const struct placement *place = &self->parameters->places[i];
        const struct parameter *parameter = place->parameter;
        if (!parameter->trains)
            continue;
        if (belongs_to_muon(self->host->optimizer, parameter))
            step_muon(self, place);
        else
            step_adam(self, place->offset, parameter_elements(parameter),
                      share_beside_muon(parameter));
    }
}

static size_t first_trained(const struct gpu_optimizer *self)
{
    for (size_t i = 0; i < self->parameters->weights->count; i++)
        if (self->parameters->places[i].parameter->trains)
            return self->parameters->places[i].offset;
    return self->parameters->trained_floats;
}

void gpu_optimizer_step(const struct gpu_optimizer *self)
{
    const struct gpu_parameters *parameters = self->parameters;
    const enum optimizer_kind kind = self->host->optimizer->options.kind;
    const size_t first = first_trained(self), count = parameters->trained_floats - first;
    const struct scheme_arguments share = {(uint32_t)first, .rate = GRADIENT_SHARE},
                                  descent = {(uint32_t)first, .rate = MINUS_RATE};
    if (self->host->options.clip_gradients > 0)
        rescale(self, parameters->gradients,
                (struct matrix_shape){count / ALIGNED_FLOATS, ALIGNED_FLOATS},
                (struct muon_arguments){(uint32_t)first,
                                        .norm = (float)self->host->options.clip_gradients,
                                        .epsilon = (float)CLIPPING_EPSILON, .only_shrinks = true});
    if (self->gradient_sum)
        LAUNCH(parameters->device, add_scaled, count, share, self->rates, parameters->gradients,
               self->gradient_sum);
    if (kind == OPTIMIZER_SGD)
        LAUNCH(parameters->device, sgd, count, update_from(self, first, 1), self->rates,
               parameters->values, parameters->gradients, self->moments[0]);
    else if (kind == OPTIMIZER_MUON)
        step_each_under_muon(self);
    else
        step_adam(self, first, count, 1);
    if (self->offset)
        LAUNCH(parameters->device, add_scaled, count, descent, self->rates, self->offset,
               parameters->values);
}
