/* What every engine keeps and does on the host: the weights and the optimizer's state as
 * checkpoints and rounds need them, and the loss. */
#pragma once

#include "engine/engine.h"

#define CLIPPING_EPSILON 1e-6 /* Is added to the norm, as by PyTorch's clip_grad_norm_(). */

struct common_engine {
    struct engine engine;
    struct engine_options options;
    struct model_weights *weights; /* Borrowed. */
    struct optimizer *optimizer;
    struct crop *crops;
    float *outputs, *slopes, *truth; /* As train/loss.h has them. */

    /* What the scheme adds to each step. An array is laid out like the weights' values, and is
     * reserved when a round first needs it. */
    struct pages anchor, offset, gradient_sum;
    float proximal_mu, gradient_share;
    const struct checkpoint *shared; /* Names the parameters that the anchor pulls. */
};

static inline struct common_engine *common_of(struct engine *engine)
{
    return (struct common_engine *)engine;
}

/* The engine's type and batch size, the options and the weights must be set. `cpu` is the
 * optimizer's. Release whether it succeeds or not. */
bool common_start(struct common_engine *self, const struct cpu *cpu, struct error *err);
void common_release(struct common_engine *self);

/* Fills `outputs` for the images, mirrored or not. */
typedef bool view_function(struct engine *, const struct batch *, float *outputs, struct error *);
const float *common_predict(struct engine *engine, const struct images *images, view_function *view,
                            struct error *err);

/* From `outputs` and `crops` to `slopes`. The pool may be NULL. */
void common_loss(struct common_engine *self, const struct batch *batch, struct pool *pool,
                 struct metrics *metrics);

static inline bool common_pulls(const struct common_engine *self, const struct parameter *parameter)
{
    return self->anchor.start && parameter->trains &&
           checkpoint_find(self->shared, parameter->name);
}

/* As in the engine table, on the host's copy. */
void common_initialize(struct engine *engine, uint64_t seed);
void common_import_weights(struct engine *engine, const struct checkpoint *state_dict);
bool common_export_weights(struct engine *engine, struct checkpoint *state_dict, struct error *err);
bool common_declare_state(struct engine *engine, struct checkpoint *client_state,
                          struct error *err);
bool common_begin_round(struct engine *engine, const struct local_round *round, struct error *err);
void common_end_round(struct engine *engine, const struct local_round *round);
size_t common_read(struct engine *engine, struct tensor_part part, float *to);
size_t common_write(struct engine *engine, struct tensor_part part, const float *from);
