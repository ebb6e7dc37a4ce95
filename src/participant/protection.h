/* What privacy does to a round's training, for every kind of trainer. */
#pragma once

#include "federation/trainer.h"
#include "participant/budget.h"

/* Starts as {{federation}, trainer}. */
struct protection {
    struct budget budget;
    const struct trainer *trainer;
    struct bytes room, indices;

    /* Of the round, under privacy: example. */
    int64_t samples;
    size_t drawn, noised; /* Steps. */
    bool has_overflowed;
};

void protection_release(struct protection *self);

bool protection_begin_round(struct protection *self, const struct local_round *round,
                            struct error *err);

/* Under privacy: example, each step needs these two in turn. */
bool protection_draw(struct protection *self, const struct local_round *round, int64_t samples,
                     struct drawn_batch *batch, struct error *err);
bool protection_add_noise(struct protection *self, const struct local_round *round,
                          struct error *err);
bool protection_check_step(const struct protection *self, const struct local_round *round,
                           struct error *err);

/* Whether to go on after a loss that is not finite. To stop would give an example away. */
bool protection_bears_overflow(struct protection *self);

/* Gives the update its cost, and the source of its noise. */
bool protection_charge(struct protection *self, const struct local_round *round,
                       struct update *update, struct error *err);
