/* Adam, AdamW and SGD, computing what PyTorch's do; and Muon, which leaves to Adam the head and
 * the biases. */
#pragma once

#include "nn/network.h"

enum optimizer_kind { OPTIMIZER_ADAM, OPTIMIZER_ADAMW, OPTIMIZER_SGD, OPTIMIZER_MUON };

struct optimizer_options {
    enum optimizer_kind kind;
    double weight_decay, momentum;
    bool nesterov;
};

struct optimizer {
    const struct model_weights *weights; /* Borrowed, like the cpu. */
    const struct cpu *cpu;
    struct optimizer_options options;
    int64_t steps;
    bool has_begun; /* The latest step. */
    size_t moment_count;
    float *moments[2]; /* Each laid out like weights->values. */
    const char *moment_names[2];

    struct pages memory;
    float *scratch; /* Muon's: `scratch_floats` for each thread. */
    size_t scratch_floats;
    struct step_options update;
    struct fused_step fused_step;
    float adam_rate; /* update.rate, corrected for the first moment's start at zero. */
    struct optimizer_piece *pieces;
    size_t piece_count, piece_capacity;
};

/* Without a cpu it only keeps the state, for an engine that moves the parameters itself. */
struct optimizer *optimizer_create(const struct model_weights *weights, const struct cpu *cpu,
                                   struct optimizer_options options, struct error *err);
void optimizer_destroy(struct optimizer *optimizer);

/* Forgets the moments and the count of steps. */
void optimizer_reset(struct optimizer *optimizer);

/* Moves every parameter that trains along its gradient. */
void optimizer_step(struct optimizer *optimizer, double learning_rate);

/* May come before the backward pass of a step at this rate, to let that move some weights. */
const struct fused_step *optimizer_begin_step(struct optimizer *optimizer, double learning_rate);

/* For an engine that moves the parameters itself. The first counts a step, and sets `update` and
 * `adam_rate` for it. The last is what Adam's rate is multiplied by, under Muon. */
void optimizer_advance(struct optimizer *optimizer, double learning_rate);
bool belongs_to_muon(const struct optimizer *optimizer, const struct parameter *parameter);
float share_beside_muon(const struct parameter *parameter);
