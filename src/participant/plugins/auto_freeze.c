/* Freezes for good the blocks before the one whose movement has settled most. The movement is an
 * epoch's mean gradient, or its change in the global model. Whoever closes the round decides, and
 * the decision travels with the model, so all workers agree on it even after a restart. */
#include <string.h>

#include "checkpoint/compare.h"
#include "participant/plugins/plugin.h"

#define FROZEN_KEY "frozen_blocks"
#define MOVEMENT "movement."
#define EARLIER_MOVEMENT "earlier_movement."

static bool applies(const struct config *config)
{
    return config->auto_freeze;
}

static bool prepare(void *self, const struct plugin_context *context, struct error *err)
{
    (void)self;
    const struct checkpoint *model = context->trainer->layout->state_dict;
    return checkpoint_add_per_parameter(context->server_state, MOVEMENT, model, err) &&
           checkpoint_add_per_parameter(context->server_state, EARLIER_MOVEMENT, model, err) &&
           (!scheme_of(context->config)->averages_gradients ||
            checkpoint_add_per_parameter(context->sums, MOVEMENT, model, err));
}

static size_t frozen_blocks(const struct plugin_context *context)
{
    const double decided = checkpoint_number(context->chain->current.model, FROZEN_KEY, 0);
    return (size_t)fmin(fmax(decided, (double)context->trainer->frozen_blocks),
                        (double)context->trainer->layout->head);
}

static bool begin_round(void *self, const struct plugin_context *context, struct local_round *round,
                        struct error *err)
{
    (void)self;
    (void)err;
    round->frozen_blocks = frozen_blocks(context);
    if (scheme_of(context->config)->averages_gradients)
        round->mean_gradient = (struct tensor_set){context->sums, MOVEMENT};
    return true;
}

static void add_change(const struct tensor *tensor, const struct checkpoint *before,
                       struct global_model after)
{
    const float *from = checkpoint_floats(before, "", tensor->name),
                *to = checkpoint_floats(after.model, "", tensor->name);
    float *movement = checkpoint_floats(after.server_state, MOVEMENT, tensor->name);
    for (size_t at = 0; at < tensor->count; at++)
        movement[at] += to[at] - from[at];
}

/* Returns how far this epoch's movement is from the last one's, and starts a new epoch. */
static double turn_epoch(const struct tensor *tensor, struct checkpoint *server_state)
{
    float *movement = checkpoint_floats(server_state, MOVEMENT, tensor->name),
          *earlier = checkpoint_floats(server_state, EARLIER_MOVEMENT, tensor->name);
    struct comparison comparison = {0};
    compare_slices(&comparison, dtype_f32, movement, dtype_f32, earlier, tensor->count);
    memcpy(earlier, movement, tensor->count * sizeof *movement);
    memset(movement, 0, tensor->count * sizeof *movement);
    return sqrt(comparison.difference_squares);
}

static bool decide(const struct plugin_context *context, struct global_model *candidate,
                   struct error *err)
{
    const struct layout *layout = context->trainer->layout;
    const struct run *run = context->chain->run;
    const size_t epoch = schedule_epoch_ended(&run->schedule, (size_t)run->round),
                 frozen = frozen_blocks(context);
    double scores[MAX_BLOCKS] = {0};
    bool trains[MAX_BLOCKS] = {0};
    for (size_t i = 0; i < layout->state_dict->count; i++) {
        const struct layout_entry entry = layout->entries[i];
        if (entry.tensor->role != ROLE_PARAMETER || entry.block < frozen)
            continue;
        if (!scheme_of(context->config)->averages_gradients)
            add_change(entry.tensor, context->chain->current.model, *candidate);
        trains[entry.block] = true;
        scores[entry.block] += epoch > 0 ? turn_epoch(entry.tensor, candidate->server_state) : 0;
    }
    if (epoch <= run->schedule.local_epochs)
        return true;
    size_t calmest = layout->head, first = calmest;
    for (size_t block = calmest; block-- > 0;) {
        first = trains[block] ? block : first;
        calmest = trains[block] && scores[block] <= scores[calmest] ? block : calmest;
    }
    if (calmest == first)
        return true;
    emit(run->events, EVENT_FROZEN, "freezing the blocks before position %zu %s", calmest + 1,
         layout->block_names[calmest]);
    return checkpoint_set_number(candidate->model, FROZEN_KEY, (double)calmest, err);
}

const struct plugin auto_freeze_plugin = {.applies = applies,
                                          .prepare = prepare,
                                          .begin_round = begin_round,
                                          .on_aggregate = decide,
                                          .needs_models = true};
