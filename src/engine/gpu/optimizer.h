/* The optimizers of train/, and what a scheme adds to them, on the device. */
#pragma once

#include "engine/common.h"
#include "engine/gpu/parameters.h"

/* Muon's room: two of its matrices, and two squares of their shorter side. */
struct muon_room {
    struct buffer *matrices[2], *gram, *factor;
};

struct gpu_optimizer {
    const struct gpu_parameters *parameters;
    const struct common_engine *host; /* Has the settings, and counts the steps. */
    struct buffer *rates, *moments[2];
    struct buffer *anchor, *offset, *gradient_sum; /* Each is NULL until the host has its own. */
    struct muon_room muon;
    struct buffer *sums, *totals; /* For long sums. */
};

void gpu_optimizer_plan(struct gpu_optimizer *self, const struct gpu_parameters *parameters,
                        const struct common_engine *host);

/* Each follows the host's function of that name, or goes before it, and copies what that needs. */
bool gpu_optimizer_begin_round(struct gpu_optimizer *self, const struct local_round *round,
                               struct error *err);
void gpu_optimizer_end_round(const struct gpu_optimizer *self, const struct local_round *round);

/* Counts a step, and sends the numbers that the next one queued will read. */
void gpu_optimizer_advance(const struct gpu_optimizer *self, double rate);

/* These two only queue work, so they can be recorded. The first adds FedProx's pull, if any. */
void gpu_optimizer_pull(const struct gpu_optimizer *self);
void gpu_optimizer_step(const struct gpu_optimizer *self);
