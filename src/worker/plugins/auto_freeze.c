/* Freezes for good the blocks before the one whose movement has settled most. The movement is an
 * epoch's mean gradient, or its change in the global model. Whoever closes the round decides, and
 * the decision travels with the model, so all workers agree on it even after a restart. */
#include <string.h>

#include "checkpoint/compare.h"
#include "worker/internal.h"

#define MOVEMENT "movement."
#define EARLIER_MOVEMENT "earlier_movement."

struct freezer {
    struct pages gradient_sum; /* Only when gradients are exchanged. */
};

static bool applies(const struct config *config)
{
    return config->auto_freeze;
}

static bool prepare(void *context, struct worker *worker, struct declarations declare,
                    struct error *err)
{
    struct freezer *self = context;
    const struct network *network = worker->network;
    return shadow_declare(declare.state, MOVEMENT, network, err) &&
           shadow_declare(declare.state, EARLIER_MOVEMENT, network, err) &&
           (worker->config->exchange != EXCHANGE_GRADIENTS ||
            (shadow_declare(declare.increment, MOVEMENT, network, err) &&
             pages_reserve(&self->gradient_sum, network->parameter_floats * sizeof(float), err)));
}

static void release(void *context)
{
    pages_release(&((struct freezer *)context)->gradient_sum);
}

static void begin(void *context, struct worker *worker, const struct lesson *lesson)
{
    (void)worker;
    (void)lesson;
    struct freezer *self = context;
    if (self->gradient_sum.start)
        memset(self->gradient_sum.start, 0, self->gradient_sum.size);
}

static bool observe(void *context, struct worker *worker, struct lesson *lesson, struct error *err)
{
    (void)err;
    float *sum = ((struct freezer *)context)->gradient_sum.start;
    const float share = 1 / (float)site_timetable(worker, lesson->id).steps_per_epoch;
    for (size_t i = 0; sum && i < worker->network->parameter_count; i++) {
        const struct parameter *parameter = worker->network->parameters[i];
        if (network_trains(worker->network, parameter))
            worker->cpu.kernels->window->scale(sum + parameter->offset, parameter->gradient, share,
                                               true, parameter_size(parameter));
    }
    return true;
}

static void end(void *context, struct worker *worker, const struct lesson *lesson)
{
    (void)lesson;
    const float *sum = ((struct freezer *)context)->gradient_sum.start;
    if (sum)
        shadow_export(worker->increment, MOVEMENT, worker->network, sum);
}

static void add_change(const struct parameter *parameter, struct checkpoint *state,
                       const struct checkpoint *before, const struct checkpoint *after)
{
    const float *from = shadow_of(before, "", parameter), *to = shadow_of(after, "", parameter);
    float *movement = shadow_of(state, MOVEMENT, parameter);
    for (size_t at = 0; at < parameter_elements(parameter); at++)
        movement[at] += to[at] - from[at];
}

/* Returns how far this epoch's movement is from the last one's, and starts a new epoch. */
static double turn_epoch(const struct parameter *parameter, struct checkpoint *state)
{
    float *movement = shadow_of(state, MOVEMENT, parameter),
          *earlier = shadow_of(state, EARLIER_MOVEMENT, parameter);
    const size_t count = parameter_elements(parameter);
    struct comparison comparison = {0};
    compare_slices(&comparison, dtype_f32, movement, dtype_f32, earlier, count);
    memcpy(earlier, movement, count * sizeof *movement);
    memset(movement, 0, count * sizeof *movement);
    return sqrt(comparison.difference_squares);
}

static bool decide(void *context, struct worker *worker, struct checkpoint *combined,
                   struct checkpoint *state, struct error *err)
{
    const struct network *network = worker->network;
    const struct timetable timetable = site_timetable(worker, worker->ids.first);
    const size_t epoch =
        timetable_epoch_ended(&timetable, (size_t)federation_round(worker->federation));
    const size_t frozen = frozen_blocks(worker);
    double scores[MAX_BLOCKS] = {0};
    bool trains[MAX_BLOCKS] = {0};
    for (size_t i = 0; i < network->parameter_count; i++) {
        const struct parameter *parameter = network->parameters[i];
        if (parameter->role != ROLE_PARAMETER || parameter->block < frozen)
            continue;
        if (!((struct freezer *)context)->gradient_sum.start)
            add_change(parameter, state, federation_model(worker->federation), combined);
        trains[parameter->block] = true;
        scores[parameter->block] += epoch > 0 ? turn_epoch(parameter, state) : 0;
    }
    if (epoch <= timetable.local_epochs)
        return true;
    size_t calmest = network_head(network), first = calmest;
    for (size_t block = calmest; block-- > 0;) {
        first = trains[block] ? block : first;
        calmest = trains[block] && scores[block] <= scores[calmest] ? block : calmest;
    }
    if (calmest == first)
        return true;
    journal(worker, TONE_PLAIN, "freezing the blocks before position %zu %s", calmest + 1,
            network->block_names[calmest]);
    return checkpoint_set_number(combined, FROZEN_KEY, (double)calmest, err);
}

const struct plugin auto_freeze_plugin = {
    sizeof(struct freezer),    applies,    prepare,           release, begin,
    .after_backward = observe, .end = end, .annotate = decide};
