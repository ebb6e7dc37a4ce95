/* What the library offers the Python package alone. The two change together. */
#pragma once

#include <fedavg/fedavg.h>

/* As in evaluate/cases.h. */
struct fedavg_py_cases {
    size_t count, classes;
    bool is_multilabel;
    const double *probabilities;
    const bool *truths;
    const uint64_t *people;
};

struct fedavg_py_method {
    bool trains, selects, aggregates, needs_updates;

    /* As federation/method.h says. It releases the question, and the answer lasts until the next
     * callback. The context is the trainer's. */
    const struct fedavg_checkpoint *(*ask)(void *context, struct fedavg_checkpoint *question);

    /* In a simulation, as in run/options.h; else NULL. The id may then be a range. */
    const uint64_t *sizes;

    /* As the trainer's evaluate, on the test data; or NULL. Both leave any cases here. */
    const char *(*test)(void *context);
    const struct fedavg_py_cases *cases;
};

FEDAVG_API struct fedavg_run *fedavg_py_enter(const struct fedavg_options *options,
                                              const struct fedavg_trainer *trainer,
                                              const struct fedavg_py_method *method,
                                              struct fedavg_error *error);

/* One id's training in one round. It takes the place of epochs and steps. */
struct fedavg_py_turn {
    int64_t id; /* Or -1, once the final model is loaded. */
    int64_t round, first_step, end_step;
    double proximal_mu;
    struct fedavg_tensors offsets; /* As in struct fedavg_step. */
};

/* Waits for one, and loads its model and state. `samples` is a site's, outside a simulation. */
FEDAVG_API bool fedavg_py_next_turn(struct fedavg_run *run, int64_t samples,
                                    struct fedavg_py_turn *turn, struct fedavg_error *error);

/* The state that the method has left with the global model. It may be empty. */
FEDAVG_API struct fedavg_checkpoint *fedavg_py_server_state(struct fedavg_run *run,
                                                            struct fedavg_error *error);

/* The examples of one of the turn's steps, as the engine would take them. Gives its learning rate.
 */
FEDAVG_API double fedavg_py_plan_step(struct fedavg_run *run, int64_t step,
                                      struct fedavg_batch *batch);

/* `rates` is the sum of those of the steps that were taken. The messages are F64 vectors. */
FEDAVG_API bool fedavg_py_end_turn(struct fedavg_run *run, int64_t samples, int64_t steps,
                                   double rates, struct fedavg_tensors messages,
                                   struct fedavg_error *error);

/* Gives nothing but metadata: {metrics: those of the rounds after that one, finished}. */
FEDAVG_API struct fedavg_checkpoint *fedavg_py_progress(const char *shared_dir, int64_t after,
                                                        struct fedavg_error *error);

/* Offers a simulation's first model and its facts. Gives those that its directory then has. */
FEDAVG_API struct fedavg_checkpoint *fedavg_py_first_model(const char *shared_dir,
                                                           const struct fedavg_checkpoint *offered,
                                                           bool replaces,
                                                           struct fedavg_error *error);

/* As in run/partition.h, by the settings. With partition: group the labels are the groups. */
FEDAVG_API bool fedavg_py_partition(const struct fedavg_options *options, const uint32_t *labels,
                                    size_t count, size_t classes, uint32_t *indices, size_t *starts,
                                    struct fedavg_error *error);

/* This process's place among those that srun, mpirun or torchrun has started; else 0 of 1. */
FEDAVG_API void fedavg_py_rank(int64_t *rank, int64_t *count);
