/* Two ways to keep workers with unlike data from drifting apart during a round. */
#include <stdlib.h>

#include "participant/plugins/plugin.h"

#define CONTROL "control."

enum { PIECE = 1024 };

/* FedProx (Li et al., 2020) pulls each weight back towards the global model. */
static bool is_proximal(const struct config *config)
{
    return strategy_named(config->strategy)->correction == CORRECT_PROXIMAL;
}

static void set_pull(void *self, const struct plugin_context *context, struct local_round *round)
{
    (void)self;
    round->proximal_mu = context->config->proximal_mu;
}

const struct plugin fedprox_plugin = {.applies = is_proximal, .begin_round = set_pull};

/* SCAFFOLD (Karimireddy et al., 2020) moves each step by the difference between everyone's usual
 * gradient, c, and this worker's own, c_i. */
static bool has_controls(const struct config *config)
{
    return strategy_named(config->strategy)->correction == CORRECT_CONTROL_VARIATES;
}

static bool declare_controls(void *self, const struct plugin_context *context,
                             struct checkpoint *server_state, struct error *err)
{
    (void)self;
    const struct checkpoint *model = context->trainer->layout->state_dict;
    return checkpoint_add_per_parameter(context->client_state, CONTROL, model, err) &&
           checkpoint_add_per_parameter(context->state_delta, CONTROL, model, err) &&
           checkpoint_add_per_parameter(server_state, CONTROL, model, err);
}

/* The state delta is free until the round's end, so it holds c - c_i meanwhile. */
static void set_offset(void *self, const struct plugin_context *context, struct local_round *round)
{
    (void)self;
    for (size_t i = 0; i < round->model->count; i++) {
        const struct tensor *tensor = &round->model->tensors[i];
        if (tensor->role != ROLE_PARAMETER)
            continue;
        const float *common = checkpoint_floats(context->chain->current.server_state, CONTROL,
                                                tensor->name),
                    *own = checkpoint_floats(context->client_state, CONTROL, tensor->name);
        float *offset = checkpoint_floats(context->state_delta, CONTROL, tensor->name);
        for (size_t at = 0; at < tensor->count; at++)
            offset[at] = common[at] - own[at];
    }
    round->offset = (struct tensor_set){context->state_delta, CONTROL};
}

/* c_i changes by (x - y) / (the sum of the rates) - c. */
static void update_control(const struct plugin_context *context, const struct tensor *start,
                           struct slice slice, const char *trained, double rate_sum)
{
    const float *common =
        checkpoint_floats(context->chain->current.server_state, CONTROL, start->name);
    float *own = checkpoint_floats(context->client_state, CONTROL, start->name),
          *change = checkpoint_floats(context->state_delta, CONTROL, start->name);
    for (size_t done = 0; done < slice.count; done += PIECE) {
        double x[PIECE], y[PIECE];
        const size_t first = slice.first + done, count = min_size(PIECE, slice.count - done);
        dtype_decode(start->dtype, x, (const char *)start->data + bytes_of(start, first), count);
        dtype_decode(start->dtype, y, trained + bytes_of(start, done), count);
        for (size_t i = 0, at = first; i < count; i++, at++) {
            change[at] = (float)((x[i] - y[i]) / rate_sum - common[at]);
            own[at] += change[at];
        }
    }
}

static bool update_controls(const struct plugin_context *context, const struct local_round *round,
                            const struct checkpoint *trained, struct error *err)
{
    struct bytes room = {0};
    bool read = true;
    for (size_t i = 0; i < round->model->count; i++) {
        const struct tensor *tensor = &round->model->tensors[i];
        for (struct slice slice = {0};
             read && tensor->role == ROLE_PARAMETER && slice_next(tensor, &slice);) {
            const char *values = tensor_view(&trained->tensors[i], slice, &room, err);
            read = values != NULL;
            if (read)
                update_control(context, tensor, slice, values, round->rate_sum);
        }
    }
    free(room.data);
    return read;
}

const struct plugin scaffold_plugin = {.applies = has_controls,
                                       .prepare = declare_controls,
                                       .begin_round = set_offset,
                                       .end_round = update_controls,
                                       .needs_models = true};
