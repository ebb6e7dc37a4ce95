/* SCAFFOLD (Karimireddy et al., 2020) moves each step by the difference between everyone's usual
 * gradient, c, and this worker's own, c_i. The pipeline keeps both up with the sums. */
#include "checkpoint/derived.h"
#include "participant/plugins/plugin.h"

static bool applies(const struct config *config)
{
    return strategy_of(config)->has_controls;
}

static const struct tensor *common_control(const struct plugin_context *context,
                                           const struct tensor *sum)
{
    return checkpoint_find(context->chain->current.server_state, sum->name);
}

/* The sums are free until the round's end, so they hold c - c_i meanwhile. */
static bool set_offset(void *self, const struct plugin_context *context, struct local_round *round,
                       struct error *err)
{
    (void)self;
    round->offset = (struct tensor_set){context->sums, CONTROL_PREFIX};
    for (size_t i = 0; i < round->model->count; i++) {
        const struct tensor *sum =
            checkpoint_find_prefixed(context->sums, CONTROL_PREFIX, round->model->tensors[i].name);
        if (sum && !blend_into(sum,
                               (struct blend){NULL, 1, common_control(context, sum),
                                              checkpoint_find(context->client_state, sum->name)},
                               err))
            return false;
    }
    return true;
}

/* c_i changes by (x - y) / (the sum of the rates) - c. */
static bool find_changes(const struct plugin_context *context, const struct local_round *round,
                         const struct checkpoint *trained, struct error *err)
{
    for (size_t i = 0; i < round->model->count; i++) {
        const struct tensor *start = &round->model->tensors[i],
                            *sum = checkpoint_find_prefixed(context->sums, CONTROL_PREFIX,
                                                            start->name);
        if (sum &&
            !(blend_into(sum,
                         (struct blend){NULL, 1 / round->rate_sum, start, &trained->tensors[i]},
                         err) &&
              blend_into(sum, (struct blend){sum, -1, common_control(context, sum)}, err)))
            return false;
    }
    return true;
}

const struct plugin scaffold_plugin = {
    .applies = applies, .begin_round = set_offset, .end_round = find_changes};
