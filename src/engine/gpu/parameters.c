#include "engine/gpu/parameters.h"

#include <string.h>

/* The tensor cores want their matrices aligned. The gaps stay zero under every optimizer. */
enum { ALIGNED_FLOATS = 64 };

/* A linear layer's weight has them too, past its rank. A vector has one tap. */
static size_t window_height(const struct parameter *parameter)
{
    return max_size(parameter->shape[2], 1);
}

static size_t window_width(const struct parameter *parameter)
{
    return max_size(parameter->shape[3], 1);
}

static size_t inputs_of(const struct parameter *parameter)
{
    return parameter->inputs * parameter->taps / window_height(parameter) / window_width(parameter);
}

static void widen(struct tap_range *range, size_t tap)
{
    *range = (struct tap_range){min_size(range->first, tap), max_size(range->end, tap + 1)};
}

static struct placement place(const struct parameter *parameter, size_t offset)
{
    const size_t height = window_height(parameter), width = window_width(parameter);
    struct placement place = {parameter, offset, {height, 0}, {width, 0}};
    for (size_t tap = 0; tap < height * width; tap++) {
        if (!parameter_tap_is_dead(parameter, tap)) {
            widen(&place.down, tap / width);
            widen(&place.across, tap % width);
        }
    }
    if (place.down.end == 0) /* A product needs some depth, even if it sees only padding. */
        place.down = place.across = (struct tap_range){0, 1};
    place.live_rows = (place.down.end - place.down.first) *
                      (place.across.end - place.across.first) * inputs_of(parameter);
    return place;
}

static void place_role(struct gpu_parameters *self, const struct network *network,
                       enum tensor_role role)
{
    for (size_t i = 0; i < self->count; i++) {
        if (network->parameters[i]->role != role)
            continue;
        self->places[i] = place(network->parameters[i], self->floats);
        self->floats += round_up(parameter_elements(network->parameters[i]), ALIGNED_FLOATS);
    }
}

bool gpu_parameters_plan(struct gpu_parameters *self, struct device *device,
                         struct network *network, bool trains, struct error *err)
{
    size_t largest = 0;
    for (size_t i = 0; i < network->parameter_count; i++)
        largest = max_size(largest, parameter_elements(network->parameters[i]));
    *self = (struct gpu_parameters){
        device, network_allocate(network, network->parameter_count, sizeof *self->places, err),
        network->parameter_count,
        .staging = network_allocate(network, largest, sizeof(float), err)};
    if (!self->places || !self->staging)
        return false;
    place_role(self, network, ROLE_PARAMETER);
    self->trained_floats = self->floats;
    place_role(self, network, ROLE_STATISTIC);
    place_role(self, network, ROLE_COUNTER); /* They have no elements. */
    self->values = device_plan(device, self->floats, sizeof(float));
    self->gradients = trains ? gpu_parameters_plan_shadow(self) : NULL;
    return true;
}

struct buffer *gpu_parameters_plan_shadow(const struct gpu_parameters *self)
{
    return device_plan(self->device, self->trained_floats, sizeof(float));
}

static bool is_live(const struct placement *place, size_t tap)
{
    const size_t row = tap / window_width(place->parameter),
                 column = tap % window_width(place->parameter);
    return row >= place->down.first && row < place->down.end && column >= place->across.first &&
           column < place->across.end;
}

/* Copies between the two layouts, from the one that is not the target. */
static void convert(const struct placement *place, float *dense, float *blocked, bool to_dense)
{
    const struct parameter *parameter = place->parameter;
    const size_t taps = window_height(parameter) * window_width(parameter),
                 inputs = inputs_of(parameter), outputs = parameter->outputs;
    /* The host gives a convolution of the images a single tap, with a row for each [input][tap]. */
    const bool is_flat = parameter->taps < taps;
    float *live = dense, *dead = dense + place->live_rows * outputs;
    for (size_t tap = 0; tap < taps; tap++) {
        float **row = is_live(place, tap) ? &live : &dead;
        for (size_t input = 0; input < inputs; input++, *row += outputs) {
            float *first =
                blocked + (is_flat ? (input * taps + tap) * BLOCK
                                   : tap * parameter_tap_size(parameter) + input * BLOCK);
            for (size_t output = 0; output < outputs; output += BLOCK) {
                float *ours = *row + output, *theirs = first + output * parameter->inputs;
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
    for (size_t i = all ? 0 : index; i < (all ? self->count : index + 1); i++) {
        const struct placement *place = &self->places[i];
        const size_t offset = place->offset * sizeof(float),
                     bytes = parameter_elements(place->parameter) * sizeof(float);
        if (offset >= buffer->bytes)
            continue;
        if (!uploads)
            device_download(self->device, buffer, offset, self->staging, bytes);
        convert(place, self->staging, host + place->parameter->offset, uploads);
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
