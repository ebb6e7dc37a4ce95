/* Two ways to keep workers with unlike data from drifting apart during a round. */
#include <string.h>

#include "worker/internal.h"

#define CONTROL "control."

/* An array laid out like the network's values. */
struct correction {
    struct pages memory;
};

static bool reserve(void *self, struct worker *worker, struct declarations declare,
                    struct error *err)
{
    (void)declare;
    return pages_reserve(&((struct correction *)self)->memory,
                         worker->network->parameter_floats * sizeof(float), err);
}

static void release(void *self)
{
    pages_release(&((struct correction *)self)->memory);
}

static float *array_of(void *self)
{
    return ((struct correction *)self)->memory.start;
}

/* FedProx (Li et al., 2020) pulls each weight back towards the global model. */
static bool is_fedprox(const struct config *config)
{
    return strcmp(config->strategy, "fedprox") == 0;
}

static void remember_model(void *self, struct worker *worker, const struct lesson *lesson)
{
    (void)lesson;
    memcpy(array_of(self), worker->network->values,
           worker->network->parameter_floats * sizeof(float));
}

static bool pull_back(void *self, struct worker *worker, struct lesson *lesson, struct error *err)
{
    (void)lesson;
    (void)err;
    const float mu = (float)worker->config->proximal_mu;
    for (size_t i = 0; i < worker->network->parameter_count; i++) {
        const struct parameter *parameter = worker->network->parameters[i];
        const float *start = array_of(self) + parameter->offset;
        const size_t tap_size = parameter_tap_size(parameter);
        if (!network_trains(worker->network, parameter))
            continue;
        /* The backward pass never writes a dead tap's gradient, so there is nothing to add to. */
        for (size_t tap = 0; tap < parameter->taps; tap++) {
            const bool dead = parameter_tap_is_dead(parameter, tap);
            for (size_t at = tap * tap_size; at < (tap + 1) * tap_size; at++)
                parameter->gradient[at] =
                    (dead ? 0 : parameter->gradient[at]) + mu * (parameter->values[at] - start[at]);
        }
    }
    return true;
}

const struct plugin fedprox_plugin = {
    sizeof(struct correction),  is_fedprox, reserve, release, remember_model,
    .after_backward = pull_back};

/* SCAFFOLD (Karimireddy et al., 2020) moves each step by the difference between everyone's usual
 * gradient, c, and this worker's own, c_i. */
static bool is_scaffold(const struct config *config)
{
    return strcmp(config->strategy, "scaffold") == 0;
}

static bool declare_controls(void *self, struct worker *worker, struct declarations declare,
                             struct error *err)
{
    return reserve(self, worker, declare, err) &&
           shadow_declare(declare.kept, CONTROL, worker->network, err) &&
           shadow_declare(declare.state, CONTROL, worker->network, err) &&
           shadow_declare(declare.increment, CONTROL, worker->network, err);
}

static void take_difference(void *self, struct worker *worker, const struct lesson *lesson)
{
    (void)lesson;
    for (size_t i = 0; i < worker->network->parameter_count; i++) {
        const struct parameter *parameter = worker->network->parameters[i];
        if (parameter->role != ROLE_PARAMETER)
            continue;
        const float *common = shadow_of(federation_state(worker->federation), CONTROL, parameter);
        const float *own = shadow_of(worker->kept, CONTROL, parameter);
        float *difference =
            shadow_of(worker->increment, CONTROL, parameter); /* Free until the end. */
        for (size_t at = 0; at < parameter_elements(parameter); at++)
            difference[at] = common[at] - own[at];
    }
    shadow_import(worker->increment, CONTROL, worker->network, array_of(self));
}

static bool correct_step(void *self, struct worker *worker, struct lesson *lesson,
                         struct error *err)
{
    (void)err;
    for (size_t i = 0; i < worker->network->parameter_count; i++) {
        const struct parameter *parameter = worker->network->parameters[i];
        if (network_trains(worker->network, parameter))
            worker->cpu.kernels->window->scale(
                parameter->values, array_of(self) + parameter->offset, -(float)lesson->rate, true,
                parameter_size(parameter));
    }
    return true;
}

/* c_i changes by (x - y) / (the sum of the rates) - c. */
static void update_controls(void *self, struct worker *worker, const struct lesson *lesson)
{
    (void)self;
    for (size_t i = 0; i < worker->network->parameter_count; i++) {
        const struct parameter *parameter = worker->network->parameters[i];
        if (parameter->role != ROLE_PARAMETER)
            continue;
        const float *x = shadow_of(federation_model(worker->federation), "", parameter);
        const float *y = shadow_of(worker->update, "", parameter);
        const float *common = shadow_of(federation_state(worker->federation), CONTROL, parameter);
        float *own = shadow_of(worker->kept, CONTROL, parameter),
              *change = shadow_of(worker->increment, CONTROL, parameter);
        for (size_t at = 0; at < parameter_elements(parameter); at++) {
            change[at] = (float)(((double)x[at] - y[at]) / lesson->rate_sum - common[at]);
            own[at] += change[at];
        }
    }
}

const struct plugin scaffold_plugin = {
    sizeof(struct correction),  is_scaffold,           declare_controls, release, take_difference,
    .after_step = correct_step, .end = update_controls};
