#include "engine/gpu/parameters.h"

#include <string.h>

static size_t taps_of(const struct parameter *parameter)
{
    return parameter->taps * parameter->flat_taps;
}

static size_t inputs_of(const struct parameter *parameter)
{
    return parameter->inputs / parameter->flat_taps;
}

static size_t live_before(const struct parameter *weight, size_t end)
{
    size_t count = end;
    for (size_t tap = 0; weight->dead_taps && tap < end; tap++)
        count -= weight->dead_taps[tap];
    return count;
}

size_t tap_rank(const struct parameter *weight, size_t tap)
{
    const size_t live = live_before(weight, tap);
    return parameter_tap_is_dead(weight, tap) ? live_before(weight, weight->taps) + tap - live
                                              : live;
}

static size_t dense_index(const struct parameter *parameter, size_t output, size_t input,
                          size_t tap)
{
    return (tap_rank(parameter, tap) * inputs_of(parameter) + input) * parameter->outputs + output;
}

static void place_all(struct gpu_parameters *self, bool trained)
{
    for (size_t i = 0; i < self->weights->total; i++) {
        const struct parameter *parameter = &self->weights->parameters[i];
        if ((parameter->role == ROLE_PARAMETER && !parameter->lender) != trained)
            continue;
        /* A product needs some depth, even if it sees only padding. */
        const size_t live = max_size(live_before(parameter, taps_of(parameter)), 1);
        self->places[i] =
            (struct placement){parameter, self->floats, live, live * inputs_of(parameter)};
        self->floats += round_up(parameter_elements(parameter), ALIGNED_FLOATS);
    }
}

static bool plan_loans(const struct gpu_parameters *self, struct placement *place,
                       struct error *err)
{
    const size_t lent = parameter_elements(place->parameter->lender),
                 own = parameter_elements(place->parameter);
    struct link_range loans;
    struct links links;
    if (!weights_list_loans(self->weights, place->parameter, dense_index, &loans, err) ||
        !links_group(&links, loans, lent, own, &self->weights->graph->allocations, err))
        return false;
    place->loans = gpu_links_plan(self->device, &links, lent, own);
    return true;
}

bool gpu_parameters_plan(struct gpu_parameters *self, struct device *device,
                         const struct model_weights *weights, bool trains, struct error *err)
{
    size_t largest = 0;
    FOR_EACH_PARAMETER (parameter, weights)
        largest = max_size(largest, parameter_elements(parameter));
    *self = (struct gpu_parameters){
        device, weights, weights_allocate(weights, weights->total, sizeof *self->places, err),
        .staging = weights_allocate(weights, largest, sizeof(float), err)};
    if (!self->places || !self->staging)
        return false;
    place_all(self, true);
    self->trained_floats = self->floats;
    place_all(self, false);
    self->values = device_plan(device, self->floats, sizeof(float));
    self->gradients = trains ? device_plan(device, self->floats, sizeof(float)) : NULL;
    for (size_t i = weights->count; i < weights->total; i++)
        if (!plan_loans(self, &self->places[i], err))
            return false;
    return true;
}

static uint32_t lender_offset(const struct gpu_parameters *self, const struct placement *place)
{
    return (uint32_t)self->places[place->parameter->lender - self->weights->parameters].offset;
}

void gpu_parameters_borrow(const struct gpu_parameters *self)
{
    for (const struct placement *place = self->places + self->weights->count;
         place < self->places + self->weights->total; place++)
        gpu_links_combine(
            self->device, &place->loans, 1,
            (struct combine_arguments){1, lender_offset(self, place), (uint32_t)place->offset},
            self->values, self->values);
}

void gpu_parameters_return(const struct gpu_parameters *self)
{
    const struct placement *const first = self->places + self->weights->count;
    for (const struct placement *place = first; place < self->places + self->weights->total;
         place++) {
        const struct placement *earliest = first;
        while (earliest->parameter->lender != place->parameter->lender)
            earliest++;
        if (place->parameter->trains)
            gpu_links_combine(
                self->device, &place->loans, 1,
                (struct combine_arguments){1, (uint32_t)place->offset, lender_offset(self, place),
                                           .is_backward = true, .add = earliest < place},
                self->gradients, self->gradients);
    }
}

struct buffer *gpu_parameters_plan_shadow(const struct gpu_parameters *self)
{
    return device_plan(self->device, self->trained_floats, sizeof(float));
}

/* Copies between the two layouts, from the one that is not the target. */
static void convert(const struct parameter *parameter, float *dense, float *blocked, bool to_dense)
{
    const size_t outputs = parameter->outputs;
    for (size_t tap = 0; tap < taps_of(parameter); tap++) {
        float *row = dense + dense_index(parameter, 0, 0, tap);
        for (size_t input = 0; input < inputs_of(parameter); input++, row += outputs) {
            float *first = blocked + parameter_index(parameter, 0, input, tap);
            for (size_t output = 0; output < outputs; output += BLOCK) {
                float *ours = row + output, *theirs = first + output * parameter->inputs;
                memcpy(to_dense ? ours : theirs, to_dense ? theirs : ours,
                       min_size(BLOCK, outputs - output) * sizeof *ours);
            }
        }
    }
}

static void transfer(const struct gpu_parameters *self, size_t index, const struct buffer *buffer,
                     float *host, bool uploads)
{
    const bool all = index == ALL_PARAMETERS;
    for (size_t i = all ? 0 : index; i < (all ? self->weights->count : index + 1); i++) {
        const struct placement *place = &self->places[i];
        const size_t offset = place->offset * sizeof(float),
                     bytes = parameter_elements(place->parameter) * sizeof(float);
        if (bytes == 0 || offset >= buffer->bytes)
            continue;
        if (!uploads)
            device_download(self->device, buffer, offset, self->staging, bytes);
        convert(place->parameter, self->staging, host + place->parameter->offset, uploads);
        if (uploads)
            device_upload(self->device, buffer, offset, self->staging, bytes);
    }
}

void gpu_parameters_upload(const struct gpu_parameters *self, size_t index, const struct buffer *to,
                           const float *host)
{
    transfer(self, index, to, (float *)host, true);
}

void gpu_parameters_download(const struct gpu_parameters *self, size_t index,
                             const struct buffer *from, float *host)
{
    transfer(self, index, from, host, false);
}
