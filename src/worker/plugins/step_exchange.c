/* When, and with whom, workers average inside an epoch: all gradients, groups, or a ring. */
#include <stdlib.h>
#include <string.h>

#include "worker/plugins/averager.h"

#define GRADIENT_STREAM "gradient"
#define RESYNC_STREAM "resync"

struct step_exchange {
    struct averager averager;
    bool *members, *donor;
    uint32_t *order;
    float *anchor, *drift; /* For low-rank resync: the last common model, and the way from it. */
};

static bool prepare(void *context, struct worker *worker, struct declarations declare,
                    struct error *err)
{
    struct step_exchange *self = context;
    const struct config *config = worker->config;
    const size_t workers = (size_t)config->num_partitions,
                 floats = worker->network->parameter_floats;
    return averager_create(&self->averager, worker, err) &&
           (self->members = allocate(workers, sizeof(bool), err)) &&
           (self->donor = allocate(workers, sizeof(bool), err)) &&
           (self->order = allocate(workers, sizeof(uint32_t), err)) &&
           (config->compression == COMPRESSION_NONE ||
            averager_declare(&self->averager, GRADIENT_STREAM, declare.kept, err)) &&
           (config->resync == RESYNC_EXACT ||
            ((self->anchor = allocate(floats, sizeof(float), err)) &&
             (self->drift = allocate(floats, sizeof(float), err)) &&
             averager_declare(&self->averager, RESYNC_STREAM, declare.kept, err)));
}

static void release(void *context)
{
    struct step_exchange *self = context;
    averager_release(&self->averager);
    free(self->members);
    free(self->donor);
    free(self->order);
    free(self->anchor);
    free(self->drift);
}

static void drop_anchor(struct step_exchange *self, const struct network *network)
{
    if (self->anchor)
        memcpy(self->anchor, network->values, network->parameter_floats * sizeof(float));
}

static void begin(void *context, struct worker *worker, const struct lesson *lesson)
{
    struct step_exchange *self = context;
    drop_anchor(self, worker->network);
    if (lesson->round == 0 && worker->config->compression != COMPRESSION_NONE)
        averager_start(&self->averager, GRADIENT_STREAM);
    if (lesson->round == 0 && self->anchor)
        averager_start(&self->averager, RESYNC_STREAM);
}

static void choose_everyone(struct step_exchange *self, const struct config *config)
{
    for (int64_t id = 0; id < config->num_partitions; id++)
        self->members[id] = true;
}

static void choose_neighbours(struct step_exchange *self, const struct config *config, int64_t own)
{
    for (int64_t id = 0, workers = config->num_partitions; id < workers; id++)
        self->members[id] = id == own || id == (own + 1) % workers || own == (id + 1) % workers;
}

static void choose_group(struct step_exchange *self, const struct config *config,
                         const struct lesson *lesson)
{
    const size_t workers = (size_t)config->num_partitions, groups = (size_t)config->num_groups;
    struct random random = random_stream((uint64_t)config->seed, 0, lesson->step, PURPOSE_GROUPS);
    random_permutation(&random, self->order, workers);
    const size_t own_group = self->order[lesson->id] * groups / workers;
    bool found = false;
    for (size_t id = 0; id < workers; id++) {
        self->members[id] = self->order[id] * groups / workers == own_group;
        self->donor[id] = self->members[id] && !found;
        found |= self->members[id];
    }
}

/* Whether the workers' models can differ after this step. */
static bool drifts(const struct config *config, size_t step)
{
    return config->topology == TOPOLOGY_RING ||
           (config->topology == TOPOLOGY_GROUPS && step >= (size_t)config->groups_after_step);
}

static bool average_gradients(void *context, struct worker *worker, struct lesson *lesson,
                              struct error *err)
{
    struct step_exchange *self = context;
    const struct config *config = worker->config;
    if (config->exchange != EXCHANGE_GRADIENTS)
        return true;
    const bool grouped = drifts(config, lesson->step);
    if (grouped)
        choose_group(self, config, lesson);
    else
        choose_everyone(self, config);
    const struct compression compression = {GRADIENT_STREAM, lesson->step,
                                            grouped ? self->donor : NULL};
    const bool compressed = config->compression != COMPRESSION_NONE &&
                            lesson->step >= (size_t)config->powersgd_after_step;
    return averager_run(&self->averager,
                        (struct averaging){worker->network->gradients, self->members, false,
                                           compressed ? &compression : NULL},
                        &lesson->interrupted, err);
}

static bool average_models(struct step_exchange *self, struct worker *worker, struct lesson *lesson,
                           struct error *err)
{
    return averager_run(&self->averager,
                        (struct averaging){worker->network->values, self->members, true},
                        &lesson->interrupted, err);
}

static bool resync_at_low_rank(struct step_exchange *self, struct worker *worker,
                               struct lesson *lesson, struct error *err)
{
    struct network *network = worker->network;
    const struct compression compression = {RESYNC_STREAM,
                                            lesson->step / (size_t)worker->config->resync_every};
    for (size_t at = 0; at < network->parameter_floats; at++)
        self->drift[at] = network->values[at] - self->anchor[at];
    if (!averager_run(&self->averager,
                      (struct averaging){self->drift, self->members, true, &compression},
                      &lesson->interrupted, err))
        return false;
    for (size_t at = 0; at < network->parameter_floats; at++)
        if (self->drift[at] != 0 ||
            network->values[at] != self->anchor[at]) /* Even -0.0 stays frozen. */
            network->values[at] = self->anchor[at] += self->drift[at];
    return true;
}

static bool after_step(void *context, struct worker *worker, struct lesson *lesson,
                       struct error *err)
{
    struct step_exchange *self = context;
    const struct config *config = worker->config;
    const size_t done = lesson->step + 1;
    if (!drifts(config, lesson->step)) {
        if (drifts(config, done))
            drop_anchor(self, worker->network);
        return true;
    }
    if (done % site_timetable(worker, lesson->id).steps_per_epoch == 0)
        return true; /* The round's own exact average follows. */
    if (config->resync_every != UNSET && done % (size_t)config->resync_every == 0) {
        choose_everyone(self, config);
        return self->anchor ? resync_at_low_rank(self, worker, lesson, err)
                            : average_models(self, worker, lesson, err);
    }
    if (config->topology != TOPOLOGY_RING || done % max_size((size_t)config->local_steps, 1) != 0)
        return true;
    choose_neighbours(self, config, lesson->id);
    return average_models(self, worker, lesson, err);
}

static bool applies(const struct config *config)
{
    return config_is_stepped(config);
}

const struct plugin step_exchange_plugin = {
    sizeof(struct step_exchange), applies, prepare, release, begin, average_gradients, after_step};
