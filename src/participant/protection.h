/* What privacy does to a round's training and to its update, for every kind of trainer. */
#pragma once

#include "participant/budget.h"
#include "participant/trainer.h"

/* Starts as {{federation}, trainer}. */
struct protection {
    struct budget budget;
    const struct trainer *trainer;
    struct checkpoint *outgoing;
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

/* If the run has a ledger, points the update at a copy that is fit to be sent. */
bool protection_seal(struct protection *self, const struct local_round *round,
                     struct update *update, struct error *err);
