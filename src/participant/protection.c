#include "participant/protection.h"

#include <stdlib.h>

#include "participant/gradient_noise.h"

static const struct config *config_of(const struct protection *self)
{
    return self->budget.federation->options->config;
}

void protection_release(struct protection *self)
{
    free(self->room.data);
    free(self->indices.data);
}

bool protection_begin_round(struct protection *self, const struct local_round *round,
                            struct error *err)
{
    self->drawn = self->noised = 0;
    return !config_clips_updates(config_of(self)) ||
           budget_open(&self->budget, round->id, round->steps_per_epoch, 1, err);
}

static bool fail_order(struct error *err)
{
    return fail_usage(
        err,
        "under privacy: example each step needs a batch that fedavg has drawn, and then its noise; "
        "in Python, go through batches(), with one optimizer.step() for each");
}

bool protection_draw(struct protection *self, const struct local_round *round, int64_t samples,
                     struct drawn_batch *batch, struct error *err)
{
    struct budget *budget = &self->budget;
    if (!config_is_dp_sgd(config_of(self)))
        return fail_usage(err, "batches are drawn only under privacy: example");
    if (round->steps_per_epoch >= MAX_EPOCH_STEPS || samples > UINT32_MAX)
        return fail_usage(err, "privacy: example needs to know how many steps an epoch has, and "
                               "fewer than 2^32 samples");
    if (self->drawn == 0 &&
        !budget_open(budget, round->id, round->steps_per_epoch, self->samples = samples, err))
        return false;
    if (self->drawn != self->noised || self->drawn != round->steps_taken)
        return fail_order(err);
    if (samples != self->samples || (int64_t)self->drawn == budget->cost)
        return fail_usage(err,
                          "under privacy: example every epoch needs the same samples and steps");
    if (!bytes_reserve(&self->indices, (size_t)samples * sizeof(uint32_t), err))
        return false;
    struct noise noise = {secret_numbered(&budget->secret, "batch", (int64_t)self->drawn++)};
    uint32_t *indices = (void *)self->indices.data;
    batch->seed = noise_bits(&noise);
    batch->count = noise_sample(&noise, budget->spent.sample_rate, indices, (size_t)samples);
    batch->indices = indices;
    return true;
}

bool protection_add_noise(struct protection *self, const struct local_round *round,
                          struct error *err)
{
    const struct config *config = config_of(self);
    if (!config_is_dp_sgd(config))
        return true;
    if (self->drawn != self->noised + 1)
        return fail_order(err);
    return add_gradient_noise(
        self->trainer, round->frozen_blocks,
        secret_numbered(&self->budget.secret, "noise", (int64_t)self->noised++),
        self->budget.spent.noise * config->privacy_clip / (double)config->batch_size, &self->room,
        err);
}

bool protection_check_step(const struct protection *self, const struct local_round *round,
                           struct error *err)
{
    return !config_is_dp_sgd(config_of(self)) || self->noised == round->steps_taken + 1 ||
           fail_order(err);
}

bool protection_bears_overflow(struct protection *self)
{
    if (!config_is_dp_sgd(config_of(self)))
        return false;
    if (!self->has_overflowed)
        emit(self->budget.federation->run.events, EVENT_WARNING,
             "the loss is not finite. Under privacy, training goes on without the examples "
             "whose gradient is not");
    self->has_overflowed = true;
    return true;
}

/* Only parameters have had noise. */
static bool check_examples(const struct protection *self, const struct local_round *round,
                           const struct checkpoint *trained, struct error *err)
{
    if (self->noised == 0 || self->noised != round->steps_taken || self->drawn != self->noised)
        return fail_order(err);
    for (size_t i = 0; i < trained->count; i++) {
        const struct tensor *before = &round->model->tensors[i];
        bool is_same = true;
        if (before->role != ROLE_PARAMETER &&
            !tensors_equal(&trained->tensors[i], before, &is_same, err))
            return false;
        if (!is_same)
            return fail_usage(err,
                              "the buffer %s has changed in training, which privacy: example "
                              "cannot cover, so nothing is published",
                              before->name);
    }
    return true;
}

bool protection_charge(struct protection *self, const struct local_round *round,
                       struct update *update, struct error *err)
{
    const struct config *config = config_of(self);
    if (config_is_dp_sgd(config)) {
        budget_charge(&self->budget, (int64_t)self->noised, update);
        return check_examples(self, round, update->parts[MODEL], err);
    }
    if (config_clips_updates(config)) {
        update->samples = 1;
        update->secret = &self->budget.secret;
        budget_charge(&self->budget, 1, update);
    }
    return true;
}
