/* Two ways to keep workers with unlike data from drifting apart during a round. */
#include "participant/plugins/plugin.h"

#define CONTROL "control."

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
static void update_controls(const struct plugin_context *context, const struct local_round *round,
                            const struct checkpoint *trained)
{
    for (size_t i = 0; i < round->model->count; i++) {
        const struct tensor *tensor = &round->model->tensors[i];
        if (tensor->role != ROLE_PARAMETER)
            continue;
        const float *x = tensor->data, *y = trained->tensors[i].data,
                    *common = checkpoint_floats(context->chain->current.server_state, CONTROL,
                                                tensor->name);
        float *own = checkpoint_floats(context->client_state, CONTROL, tensor->name),
              *change = checkpoint_floats(context->state_delta, CONTROL, tensor->name);
        for (size_t at = 0; at < tensor->count; at++) {
            change[at] = (float)(((double)x[at] - y[at]) / round->rate_sum - common[at]);
            own[at] += change[at];
        }
    }
}

const struct plugin scaffold_plugin = {.applies = has_controls,
                                       .prepare = declare_controls,
                                       .begin_round = set_offset,
                                       .end_round = update_controls};
