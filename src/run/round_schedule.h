/* Which steps make up each round. Steps count from 0 over the whole run. */
#pragma once

#include "base/json.h"

enum { MAX_EPOCH_STEPS = INT32_MAX };

struct round_schedule {
    size_t epochs, steps_per_epoch;
    size_t local_epochs; /* A round lasts this many epochs... */
    size_t
        local_steps; /* ...or, if this is not 0, until the next multiple of it or an epoch's end. */
};

size_t schedule_rounds(const struct round_schedule *schedule);

/* The round's first step. */
size_t schedule_first_step(const struct round_schedule *schedule, size_t round);

/* The number of epochs completed by the end of a round, or 0 if it ends in the middle of one. */
size_t schedule_epoch_ended(const struct round_schedule *schedule, size_t round);

/* For people, who count epochs from 1 and are spared the rounds: "epoch 3/10". */
struct name schedule_describe(const struct round_schedule *schedule, int64_t round);

/* The steps of an epoch where all keep in step, by the run's record of its data or of its sites. */
size_t steps_in_record(const json_t *record, size_t batch_size);
