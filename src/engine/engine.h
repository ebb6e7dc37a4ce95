/* What trains the built-in models: one table, with a row for each kind of device. */
#pragma once

#include "config/config.h"
#include "federation/trainer.h"
#include "graph/model.h"
#include "train/batch.h"
#include "train/loss.h"
#include "train/optimizer.h"

struct engine_options {
    const char *device; /* As device_name spells it: "cpu", or "NAME:NUMBER". Not kept. */
    struct model_options model;
    struct normalization normalization;
    size_t batch_size, threads;
    enum precision precision;
    bool score_mirrored; /* A prediction is the mean of an image's logits and its mirror's. */

    bool trains; /* Else it only predicts, and the rest is not read. */
    struct optimizer_options optimizer;
    bool keeps_optimizer_state; /* From round to round. */
    double label_smoothing;

    /* If not 0, a batch may have any size. Its gradient is the sum of the images' own, each scaled
     * down to this norm, over batch_size. Batch norm keeps its statistics. */
    double clip_norm;

    enum task task;
    enum loss loss;        /* Scores need it too. */
    double clip_gradients; /* If not 0, a step's gradient is scaled down to this norm. */
};

static inline enum precision precision_of(const struct config *config)
{
    return config->precision == CHOSEN_MIXED ? PRECISION_MIXED : PRECISION_FLOAT32;
}

static inline struct optimizer_options optimizer_of(const struct config *config)
{
    static const enum optimizer_kind kinds[] = {[CHOSEN_ADAM] = OPTIMIZER_ADAM,
                                                [CHOSEN_ADAMW] = OPTIMIZER_ADAMW,
                                                [CHOSEN_SGD] = OPTIMIZER_SGD,
                                                [CHOSEN_MUON] = OPTIMIZER_MUON};
    return (struct optimizer_options){kinds[config->optimizer], config->weight_decay,
                                      config->momentum, config->nesterov};
}

static inline double clip_norm_of(const struct config *config)
{
    return config_is_dp_sgd(config) ? config->privacy_clip : 0;
}

struct step_seconds {
    double forward, backward, optimizer;
    double undivided; /* On a device that is given a whole step at once. */
};

/* Each engine's own struct starts with this. */
struct engine {
    const struct engine_type *type;
    struct layout layout; /* Its state dict has data, for the caller's use. */
    size_t batch_size;    /* The most that it predicts at once. */
    size_t classes;
    const char *kernels;         /* For messages. */
    const char *caveat;          /* What its user should be warned of, or NULL. */
    struct step_seconds seconds; /* Since the round began. */
    double operations;           /* Of floating point, in the matrix products so far. */
    struct criterion criterion;  /* Its output's shape, task and loss, as scores use them. */
};

/* A call without an error may only queue its work. If that fails, the next call with one does. */
struct engine_type {
    const char *name;
    struct engine *(*create)(const struct engine_options *, struct error *);
    void (*destroy)(struct engine *);

    /* Uses 1 / `shares` of the threads that it was created with. No result depends on it. */
    bool (*share_threads)(struct engine *, size_t shares, struct error *);

    /* Draws the weights as PyTorch would. */
    void (*initialize)(struct engine *, uint64_t seed);

    /* A tensor that the state dict lacks stays as it is; so too with a round's model. */
    void (*import_weights)(struct engine *, const struct checkpoint *state_dict);
    bool (*export_weights)(struct engine *, struct checkpoint *state_dict, struct error *);

    /* Gives outputs[image][channel][position] for up to batch_size images, valid until the next
     * call. */
    const float *(*predict)(struct engine *, const struct images *, struct error *);

    /* A round, with all that struct local_round asks of its steps and of the optimizer's state. */
    bool (*declare_state)(struct engine *, struct checkpoint *client_state, struct error *);
    bool (*begin_round)(struct engine *, const struct local_round *, struct error *);
    bool (*compute_gradients)(struct engine *, const struct batch *, struct metrics *,
                              struct error *);
    void (*step)(struct engine *, double rate);
    void (*end_round)(struct engine *, const struct local_round *);

    /* As in struct trainer. Without `algebra`, PowerSGD is refused. */
    size_t (*read)(struct engine *, struct tensor_part, float *to);
    size_t (*write)(struct engine *, struct tensor_part, const float *from);
    const struct algebra *algebra;

    /* How many devices workers can be spread over. NULL if its name takes no number. */
    bool (*count_devices)(size_t *count, struct error *);
};

/* Refuses a device that has no row. */
struct engine *engine_create(const struct engine_options *options, struct error *err);
void engine_destroy(struct engine *engine);

/* How many devices the name leaves to choose from, by adding ":NUMBER". 0 if it names one. */
bool engine_count_choices(const char *device, size_t *count, struct error *err);
