/* Between a participant and whoever trains for it. The participant says what is to be done, and the
 * trainer does it where the tensors live. */
#pragma once

#include "aggregate/powersgd.h"
#include "aggregate/strategy.h"
#include "base/metrics.h"
#include "checkpoint/layout.h"
#include "federation/local_tensors.h"
#include "federation/method.h"

/* A tensor "<prefix><name>" for each parameter. Unused if `checkpoint` is NULL. */
struct tensor_set {
    struct checkpoint *checkpoint;
    const char *prefix;
};

/* One id's training in one round. */
struct local_round {
    /* Set by the participant. Steps count from 0 over the whole run. */
    int64_t id, index;
    size_t first_step, step, end_step, steps_per_epoch;
    bool abandoned;                 /* Another worker needs the round to begin again. */
    const struct checkpoint *model; /* To start from. */
    struct checkpoint *client_state;
    bool state_is_loaded; /* It is not what the trainer has in memory, so import it. */
    bool state_is_wanted; /* It will be saved, so export it. */

    /* How the scheme changes each step. */
    size_t frozen_blocks;
    double proximal_mu;       /* gradient += mu * (weight - model's). Negative: not at all. */
    struct tensor_set offset; /* After the optimizer's step, weight -= rate * offset. */
    struct tensor_set mean_gradient; /* To fill, with the sum of gradient / steps_per_epoch. */

    /* Kept by the participant. */
    struct metrics metrics;
    size_t steps_taken;
    double started, rate, rate_sum;
};

/* One step's examples under privacy: example. There may be none. */
struct drawn_batch {
    const uint32_t *indices;
    size_t count;
    uint64_t seed; /* A secret one, for augmentation and dropout. */
};

/* What a trainer hands in. Everything is borrowed until participant_next_round() returns. */
struct local_result {
    struct checkpoint *model;
    int64_t samples;
    double compute_seconds;
    json_t *details;                   /* More fields for the round's record. May be NULL. */
    const struct checkpoint *messages; /* Of a user's method, as counts; or NULL. */
};

/* One of the layout's entries, for averaging inside a round. */
struct tensor_part {
    size_t entry;
    bool gradient; /* Else its values. */
    bool
        plain; /* In the state dict's order. Else in any, and perhaps without what never changes. */
};

enum evaluation_data { ON_VALIDATION, ON_TEST };
enum { EVERY_ID = -1 };

struct scoring {
    int64_t id;                     /* For whom, where the data are common to all; or EVERY_ID. */
    const struct checkpoint *model; /* It may overwrite the weights in training. NULL for those. */
    enum evaluation_data data;
    struct cases *cases; /* Empty, and to be filled as far as the trainer can; or NULL. */
    bool is_open;        /* The scores are published even where others are masked. */
};

/* Any function may be NULL. A setting that needs a missing one is refused. */
struct trainer {
    void *context;
    const struct layout *layout;
    size_t frozen_blocks;
    bool has_validation_data;

    bool (*initialize)(void *context, struct checkpoint *model, struct error *err);
    bool (*declare_state)(void *context, struct checkpoint *client_state, struct error *err);

    /* A trainer that has these calls the participant at each step.
     * Both copies return the number of floats, and reading to NULL only counts them. */
    size_t (*steps_per_epoch)(void *context, int64_t id);
    size_t (*read)(void *context, struct tensor_part part, float *to);
    size_t (*write)(void *context, struct tensor_part part, const float *from);
    const struct algebra *algebra;

    json_t *(*evaluate)(void *context, struct scoring scoring, struct error *err);

    /* For a trainer with code and data of the user's own. */
    bool is_external; /* It is given each global model in its state dict, and scores it there. */
    bool is_large;    /* The model is not to be held in memory again. */
    struct own_rule own_rule;
    struct asker asker;
    bool tests; /* It can evaluate ON_TEST. */

    const struct local_tensors *local; /* Those that the layout leaves out, or NULL. */

    /* Client state whose layout changes. The first adds to a view. The second takes over what is
     * not the participant's, or is given NULL if there is no state to go on from. */
    bool (*save)(void *context, struct checkpoint *view, struct error *err);
    bool (*restore)(void *context, struct checkpoint *state, struct error *err);
};

/* As in a simulation: it holds the validation and test data of every id. */
static inline bool trainer_has_common_data(const struct trainer *trainer,
                                           const struct config *config)
{
    return config->is_simulation || (!trainer->is_external && config->partition != PARTITION_OWN);
}

/* It may be none. Else its test is the user's own, if it has any. */
static inline bool trainer_has_test_data(const struct trainer *trainer, const struct config *config)
{
    return config->is_simulation || !trainer->is_external;
}

/* What its final figures are of. */
static inline enum evaluation_data trainer_final_data(const struct trainer *trainer,
                                                      const struct config *config)
{
    return trainer->tests || trainer_has_test_data(trainer, config) ? ON_TEST : ON_VALIDATION;
}
