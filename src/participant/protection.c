#include "participant/protection.h"

#include <stdlib.h>
#include <string.h>

#include "participant/gradient_noise.h"

static const struct config *config_of(const struct protection *self)
{
    return self->budget.federation->options->config;
}

void protection_release(struct protection *self)
{
    checkpoint_destroy(self->outgoing);
    free(self->room.data);
    free(self->indices.data);
}

bool protection_begin_round(struct protection *self, const struct local_round *round,
                            struct error *err)
{
    self->drawn = self->noised = 0;
    return config_of(self)->privacy != PRIVACY_CLIENT ||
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
    if (config_of(self)->privacy != PRIVACY_EXAMPLE)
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
    if (config->privacy != PRIVACY_EXAMPLE)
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
    return config_of(self)->privacy != PRIVACY_EXAMPLE || self->noised == round->steps_taken + 1 ||
           fail_order(err);
}

bool protection_bears_overflow(struct protection *self)
{
    if (config_of(self)->privacy != PRIVACY_EXAMPLE)
        return false;
    if (!self->has_overflowed)
        emit(self->budget.federation->run.events, EVENT_WARNING,
             "the loss is not finite. Under privacy: example training goes on without the examples "
             "whose gradient is not");
    self->has_overflowed = true;
    return true;
}

/* Only parameters have had noise. */
static bool check_examples(const struct protection *self, const struct local_round *round,
                           struct error *err)
{
    if (self->noised == 0 || self->noised != round->steps_taken || self->drawn != self->noised)
        return fail_order(err);
    for (size_t i = 0; i < self->outgoing->count; i++) {
        const struct tensor *tensor = &self->outgoing->tensors[i];
        if (tensor->role != ROLE_PARAMETER &&
            memcmp(tensor->data, round->model->tensors[i].data, tensor->bytes) != 0)
            return fail_usage(err,
                              "the buffer %s has changed in training, which privacy: example "
                              "cannot cover, so nothing is published",
                              tensor->name);
    }
    return true;
}

/* The other tensors go out as they came, whatever the data. */
static bool is_sent(struct layout_entry entry, const struct local_round *round)
{
    return (entry.tensor->role == ROLE_STATISTIC || entry.tensor->role == ROLE_PARAMETER) &&
           entry.block >= round->frozen_blocks;
}

enum { PIECE = 1024 };

struct piece {
    double before[PIECE], change[PIECE];
    size_t count, at;
};

static void read_piece(struct piece *piece, const struct tensor *trained,
                       const struct tensor *parent, size_t first)
{
    piece->count = min_size(PIECE, trained->count - first);
    piece->at = bytes_of(trained, first);
    dtype_decode(trained->dtype, piece->before, (char *)parent->data + piece->at, piece->count);
    dtype_decode(trained->dtype, piece->change, (char *)trained->data + piece->at, piece->count);
    for (size_t i = 0; i < piece->count; i++)
        piece->change[i] -= piece->before[i];
}

static double squared_change(const struct tensor *trained, const struct tensor *parent)
{
    struct piece piece;
    double squares = 0;
    for (size_t first = 0; first < trained->count; first += PIECE) {
        read_piece(&piece, trained, parent, first);
        for (size_t i = 0; i < piece.count; i++)
            squares += piece.change[i] * piece.change[i];
    }
    return squares;
}

static void perturb(const struct tensor *trained, const struct tensor *parent, double factor,
                    struct noise noise, double deviation)
{
    struct piece piece;
    for (size_t first = 0; first < trained->count; first += PIECE) {
        read_piece(&piece, trained, parent, first);
        for (size_t i = 0; i < piece.count; i++)
            piece.change[i] = piece.before[i] + factor * piece.change[i];
        noise_add(&noise, deviation, piece.change, piece.count);
        dtype_encode(trained->dtype, (char *)trained->data + piece.at, piece.change, piece.count);
    }
}

/* DP-FedAvg (McMahan et al., 2018), with the noise shared out so that all of it is in whatever
 * anyone can see. */
static void clip_and_perturb(const struct protection *self, const struct local_round *round)
{
    const struct config *config = config_of(self);
    const struct layout *layout = self->trainer->layout;
    const double deviation = self->budget.spent.noise * config->privacy_clip /
                             sqrt((double)unknown_noise_shares(config));
    double squares = 0;
    for (size_t i = 0; i < layout->state_dict->count; i++) {
        const char *name = layout->entries[i].tensor->name;
        if (is_sent(layout->entries[i], round))
            squares += squared_change(checkpoint_find(self->outgoing, name),
                                      checkpoint_find(round->model, name));
    }
    const double factor = fmin(config->privacy_clip / sqrt(squares), 1);
    for (size_t i = 0; i < layout->state_dict->count; i++) {
        const char *name = layout->entries[i].tensor->name;
        const struct tensor *trained = checkpoint_find(self->outgoing, name),
                            *parent = checkpoint_find(round->model, name);
        if (is_sent(layout->entries[i], round))
            perturb(trained, parent, factor,
                    (struct noise){secret_for(&self->budget.secret, "tensor", name)}, deviation);
        else
            memcpy(trained->data, parent->data, trained->bytes);
    }
}

bool protection_seal(struct protection *self, const struct local_round *round,
                     struct update *update, struct error *err)
{
    const struct config *config = config_of(self);
    if (!config_keeps_ledger(config))
        return true;
    if ((!self->outgoing && !(self->outgoing = checkpoint_like(round->model, err))) ||
        !checkpoint_copy(self->outgoing, update->tensors, err) ||
        !checkpoint_copy_metadata(self->outgoing, update->tensors, err))
        return false;
    update->tensors = self->outgoing;
    if (config->privacy == PRIVACY_EXAMPLE) {
        if (!check_examples(self, round, err))
            return false;
        budget_charge(&self->budget, (int64_t)self->noised, update);
    } else if (config->privacy == PRIVACY_CLIENT) {
        clip_and_perturb(self, round);
        update->samples = 1;
        budget_charge(&self->budget, 1, update);
    }
    return true;
}
