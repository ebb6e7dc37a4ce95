/* How the learning rate changes over a run. */
#pragma once

#include <stddef.h>

enum schedule_kind {
    SCHEDULE_CONSTANT,
    SCHEDULE_STEP,
    SCHEDULE_COSINE,
    SCHEDULE_ONE_CYCLE,
    SCHEDULE_LINEAR,
    SCHEDULE_EXPONENTIAL /* Multiplies the rate by `gamma` after each epoch. */
};

struct schedule {
    enum schedule_kind kind;
    double rate; /* The highest. */
    size_t epochs, steps_per_epoch;
    size_t step_epochs; /* SCHEDULE_STEP multiplies the rate by `gamma` this often. */
    double gamma;
};

/* The rate for a step, counted from 0 over the whole run. */
double schedule_rate(const struct schedule *schedule, size_t step);
