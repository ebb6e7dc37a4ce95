/* When, and with whom, workers average inside an epoch: all gradients, groups, or a ring. */
#include <stdlib.h>

#include "participant/plugins/averager.h"

#define GRADIENT_STREAM "gradient"
#define RESYNC_STREAM "resync"

struct step_exchange {
    const struct config *config;
    const struct scheme *scheme;
    struct averager averager;
    bool *members, *donor;
    uint32_t *order;
    const char *gradient_stream; /* NULL unless PowerSGD compresses them. */
    float *anchor;               /* For low-rank resync: the last common model. */
};

static bool applies(const struct config *config)
{
    return scheme_of(config)->per_step_sync;
}

static bool prepare(void *plugin, const struct plugin_context *context, struct error *err)
{
    struct step_exchange *self = plugin;
    const struct config *config = context->config;
    const size_t workers = (size_t)config->num_partitions;
    *self = (struct step_exchange){config, scheme_of(config),
                                   .members = allocate(workers, sizeof(bool), err),
                                   .donor = allocate(workers, sizeof(bool), err),
                                   .order = allocate(workers, sizeof(uint32_t), err)};
    if (!self->members || !self->donor || !self->order ||
        !averager_create(&self->averager, context, err))
        return false;
    self->gradient_stream = config->compression == COMPRESSION_POWERSGD ? GRADIENT_STREAM : NULL;
    if (self->gradient_stream && !averager_declare(&self->averager, GRADIENT_STREAM, err))
        return false;
    if (config->resync == RESYNC_EXACT)
        return true;
    self->anchor = allocate(context->trainer->layout->native_floats, sizeof(float), err);
    return self->anchor && averager_declare(&self->averager, RESYNC_STREAM, err);
}

static void release(void *plugin)
{
    struct step_exchange *self = plugin;
    averager_release(&self->averager);
    free(self->members);
    free(self->donor);
    free(self->order);
    free(self->anchor);
}

static struct averaging resync_of(const struct step_exchange *self, const struct local_round *round)
{
    return (struct averaging){false,
                              round->frozen_blocks,
                              self->members,
                              self->anchor,
                              self->anchor ? RESYNC_STREAM : NULL,
                              round->step / (size_t)self->config->resync_every};
}

static bool begin_round(void *plugin, const struct plugin_context *context,
                        struct local_round *round, struct error *err)
{
    struct step_exchange *self = plugin;
    const bool is_first = round->index == run_branch_round(context->chain->run) + 1;
    if (is_first && self->gradient_stream)
        averager_seed(&self->averager, GRADIENT_STREAM);
    if (is_first && self->anchor)
        averager_seed(&self->averager, RESYNC_STREAM);
    return allreduce_begin_round(context->allreduce, err);
}

static void choose_everyone(struct step_exchange *self)
{
    for (int64_t id = 0; id < self->config->num_partitions; id++)
        self->members[id] = true;
}

static void choose_neighbours(struct step_exchange *self, int64_t own)
{
    for (int64_t id = 0, workers = self->config->num_partitions; id < workers; id++)
        self->members[id] = id == own || id == (own + 1) % workers || own == (id + 1) % workers;
}

static void choose_group(struct step_exchange *self, const struct local_round *round)
{
    const struct config *config = self->config;
    const size_t workers = (size_t)config->num_partitions, groups = (size_t)config->num_groups;
    struct random random = random_stream((uint64_t)config->seed, 0, round->step, PURPOSE_GROUPS);
    random_permutation(&random, self->order, workers);
    const size_t own_group = self->order[round->id] * groups / workers;
    bool found = false;
    for (size_t id = 0; id < workers; id++) {
        self->members[id] = self->order[id] * groups / workers == own_group;
        self->donor[id] = self->members[id] && !found;
        found |= self->members[id];
    }
}

/* Whether the workers' models can differ after this step. */
static bool drifts(const struct step_exchange *self, size_t step)
{
    return self->scheme->peers == PEERS_NEIGHBOURS ||
           (self->scheme->peers == PEERS_GROUP && step >= (size_t)self->config->groups_after_step);
}

static void before_step(void *plugin, const struct local_round *round)
{
    struct step_exchange *self = plugin;
    if (!self->anchor || !drifts(self, round->step))
        return;
    const struct averaging resync = resync_of(self, round);
    if (round->step == round->first_step || !drifts(self, round->step - 1))
        averager_set_anchor(&self->averager, &resync);
}

static bool after_gradients(void *plugin, struct local_round *round, struct error *err)
{
    struct step_exchange *self = plugin;
    const struct config *config = self->config;
    const bool drifting = drifts(self, round->step);
    if (!self->scheme->averages_gradients)
        return true;
    if (drifting)
        choose_group(self, round);
    else
        choose_everyone(self);
    const char *stream =
        round->step >= (size_t)config->powersgd_after_step ? self->gradient_stream : NULL;
    const struct averaging averaging = {
        true,        round->frozen_blocks,         self->members, NULL, stream,
        round->step, drifting ? self->donor : NULL};
    return averager_run(&self->averager, &averaging, &round->abandoned, err);
}

static bool after_step(void *plugin, struct local_round *round, struct error *err)
{
    struct step_exchange *self = plugin;
    const struct config *config = self->config;
    const size_t done = round->step + 1;
    if (!drifts(self, round->step) ||
        done == round->end_step) /* The round's own average follows. */
        return true;
    struct averaging averaging = {false, round->frozen_blocks, self->members};
    if (config->resync_every != UNSET && done % (size_t)config->resync_every == 0) {
        choose_everyone(self);
        averaging = resync_of(self, round);
    } else if (self->scheme->peers == PEERS_NEIGHBOURS &&
               done % max_size((size_t)config->local_steps, 1) == 0) {
        choose_neighbours(self, round->id);
    } else {
        return true;
    }
    return averager_run(&self->averager, &averaging, &round->abandoned, err);
}

const struct plugin step_exchange_plugin = {sizeof(struct step_exchange),
                                            applies,
                                            prepare,
                                            release,
                                            begin_round,
                                            before_step,
                                            after_gradients,
                                            after_step};
