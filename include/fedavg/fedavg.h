/* libfedavg: take part in a federated run with a model of your own. See libfedavg(3). */
#ifndef FEDAVG_FEDAVG_H
#define FEDAVG_FEDAVG_H

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FEDAVG_API __attribute__((visibility("default")))

enum { FEDAVG_FAILED = 1, FEDAVG_USAGE = 2, FEDAVG_STOPPED = 3 };

/* Filled in by a call that returns false or NULL. */
struct fedavg_error {
    int status;
    char message[2048];
};

struct fedavg_tensor {
    const char *name;
    const char *dtype; /* As safetensors spells it: "F32", "BF16", "I64" and so on. */
    size_t rank;
    const size_t *shape;
    void *data; /* Contiguous and row-major. */
};

struct fedavg_tensors {
    const struct fedavg_tensor *items;
    size_t count;
};

/* A checkpoint in memory. Everything in it lives until fedavg_release(). */
struct fedavg_checkpoint {
    struct fedavg_tensors tensors;
    const char *metadata; /* A JSON object of strings. */
};

/* Reads a safetensors or .pth file, and checks its checksum if it has one. */
FEDAVG_API struct fedavg_checkpoint *fedavg_read(const char *path, struct fedavg_error *error);
FEDAVG_API void fedavg_release(struct fedavg_checkpoint *checkpoint);

/* Replaces the file whole, in the format that its extension names. The metadata may be NULL. */
FEDAVG_API bool fedavg_write(const char *path, const struct fedavg_checkpoint *checkpoint,
                             struct fedavg_error *error);

struct fedavg_run;

struct fedavg_options {
    const char *config_path;           /* NULL for none. */
    const char *const *settings;       /* "KEY=VALUE", ending in NULL; or NULL. */
    const char *id;                    /* NULL: from FEDAVG_ID, the scheduler or a prompt. */
    const volatile sig_atomic_t *stop; /* Set it to end a call with FEDAVG_STOPPED. May be NULL. */
};

/* The simple way to take part, for rounds of whole epochs. */

/* Joins or resumes a run. `model` is offered as the initial model, and then overwritten with the
 * one to train from. Like fedavg_exchange(), this returns once there is work or the run has ended.
 */
FEDAVG_API struct fedavg_run *fedavg_join(const struct fedavg_options *options,
                                          struct fedavg_tensors model, struct fedavg_error *error);

/* The round to train, from 0; or -1 once the run is finished. */
FEDAVG_API int64_t fedavg_round(const struct fedavg_run *run);

/* The `kept` tensors of this id's latest exchange before the current round; none if it made none.
 */
FEDAVG_API struct fedavg_checkpoint *fedavg_restore(struct fedavg_run *run,
                                                    struct fedavg_error *error);

/* Delivers `model`, trained on `samples` examples, and overwrites it with the combined one. `kept`,
 * such as an optimizer's state, is saved for this id alone and may be empty. */
FEDAVG_API bool fedavg_exchange(struct fedavg_run *run, struct fedavg_tensors model,
                                int64_t samples, struct fedavg_tensors kept,
                                struct fedavg_error *error);

/* Accepts NULL. */
FEDAVG_API void fedavg_leave(struct fedavg_run *run);

/* The way to take part in every scheme:
 *
 *     enter
 *     while next_epoch gives one:
 *         begin_epoch
 *         while next_step:
 *             compute gradients; after_gradients; take the step; after_step
 *         end_epoch
 *     leave */

/* What a tensor of floats is. Only a parameter takes a step at the server, and only an unbounded
 * buffer, such as a mask, may hold infinities. */
enum { FEDAVG_PARAMETER, FEDAVG_BUFFER, FEDAVG_UNBOUNDED };

enum { FEDAVG_VALUES, FEDAVG_GRADIENTS, FEDAVG_KEPT };

/* Elements of one tensor, in row-major order. A tensor is gone through from its start to its end.
 */
struct fedavg_slice {
    int part;      /* FEDAVG_VALUES or FEDAVG_GRADIENTS of the model, or FEDAVG_KEPT. */
    size_t tensor; /* Its place in that list. */
    size_t first, count;
};

/* One worker's version of a tensor. */
struct fedavg_update {
    int64_t worker, samples;
    const char *logged,
        *evaluated; /* JSON objects: its figures for the round, and for the parent. */
    void *data;
};

/* All but `model` may be NULL. The structure is copied, but the tensors' data must stay where they
 * are. A callback runs inside a call of yours, makes none itself, and fails it with false or NULL.
 */
struct fedavg_trainer {
    void *context; /* For the callbacks. */
    struct fedavg_tensors model;
    const int *roles;       /* One for each tensor. Without them, roles are guessed from names. */
    void *const *gradients; /* Likewise, each in its parameter's type. */
    const char *metadata;   /* A JSON object of strings about the model, on which all must agree. */

    /* For tensors and gradients without data, such as those on a device. */
    bool (*read)(void *context, const struct fedavg_slice *slice, void *into);
    bool (*write)(void *context, const struct fedavg_slice *slice, const void *from);

    /* State for this id alone, such as an optimizer's. What `save` gives must last until the call
     * in progress returns. `restore` releases what it is given; NULL means to start afresh. */
    bool (*save)(void *context, struct fedavg_tensors *kept);
    bool (*restore)(void *context, struct fedavg_checkpoint *kept);

    /* Scores the model, as it now is, on data of your own. Gives a JSON object of numbers,
     * "samples" among them, which must last until the next callback. */
    const char *(*evaluate)(void *context);

    /* Takes the place of the mean, for each tensor of floats. The updates are in id order. */
    bool (*aggregate)(void *context, const struct fedavg_tensor *parent,
                      const struct fedavg_update *updates, size_t count, void *result);

    /* Takes a line about a wait or a fault, in place of standard error. */
    void (*say)(void *context, const char *line);
};

/* What the scheme asks of one step. */
struct fedavg_step {
    int64_t index, count;  /* Within the epoch. The index can jump ahead; the count may be 0. */
    bool begins_round;     /* The model is the global one, and what follows is new. */
    bool resets_optimizer; /* When a round begins. */
    double proximal_mu;    /* Add mu * (weight - the round's first) to each shared gradient. */
    struct fedavg_tensors offsets; /* F32, by name. After the step, weight -= rate * offset. */
};

/* Joins or resumes a run, without waiting for anyone. */
FEDAVG_API struct fedavg_run *fedavg_enter(const struct fedavg_options *options,
                                           const struct fedavg_trainer *trainer,
                                           struct fedavg_error *error);
FEDAVG_API int64_t fedavg_id(const struct fedavg_run *run);

/* Waits for an epoch to train, and loads the model and any saved state for it. Epochs count from 0,
 * and one may be passed over or come again. Gives -1, and loads the final model, at the end. */
FEDAVG_API bool fedavg_next_epoch(struct fedavg_run *run, int64_t *epoch,
                                  struct fedavg_error *error);

/* `samples` is this worker's weight, and `steps` how many batches it has. That may be 0, for
 * unknown, unless the workers keep in step; then all take as many as the longest has. */
FEDAVG_API bool fedavg_begin_epoch(struct fedavg_run *run, int64_t samples, int64_t steps,
                                   struct fedavg_error *error);

/* False once the epoch is over, or has to begin again. */
FEDAVG_API bool fedavg_next_step(struct fedavg_run *run, struct fedavg_step *step);

/* The examples of one step under privacy: example. There may be none. */
struct fedavg_batch {
    const uint32_t *indices; /* Below the epoch's `samples`. Valid until the next is drawn. */
    size_t count;
    uint64_t seed; /* A secret one, for augmentation and dropout. */
};

/* Call it once in each step. Make the gradient the sum of these examples' own, each scaled down to
 * the norm privacy_clip, over batch_size. fedavg_after_gradients() then adds the noise. */
FEDAVG_API bool fedavg_draw_batch(struct fedavg_run *run, struct fedavg_batch *batch,
                                  struct fedavg_error *error);

/* These may wait for others, and change the gradients or the model. `rate` is the step's. */
FEDAVG_API bool fedavg_after_gradients(struct fedavg_run *run, struct fedavg_error *error);
FEDAVG_API bool fedavg_after_step(struct fedavg_run *run, double rate, struct fedavg_error *error);

/* If that ends the round, saves the state and delivers the model. */
FEDAVG_API bool fedavg_end_epoch(struct fedavg_run *run, struct fedavg_error *error);

/* A JSON object of numbers, whose means go into the round's record. */
FEDAVG_API bool fedavg_log(struct fedavg_run *run, const char *figures, struct fedavg_error *error);

/* Refuses the settings that a caller without steps cannot honour, as the simple way does. */
FEDAVG_API bool fedavg_by_whole_rounds(struct fedavg_run *run, struct fedavg_error *error);

/* Leaves, and tells the others why. A NULL reason means that it was stopped on request. */
FEDAVG_API void fedavg_abandon(struct fedavg_run *run, const char *reason);

/* Waits for every site, and gives the sum of their tensors: I64, or U64 for U64, or F64 for floats.
 * It is masked if the config says so. Calls with the same `number` go together. */
FEDAVG_API struct fedavg_checkpoint *fedavg_sum(const struct fedavg_options *options,
                                                int64_t number, struct fedavg_tensors values,
                                                struct fedavg_error *error);

/* Looks without joining. Gives the tensors, without data, and the metadata of the run's model, or
 * else of init_from, or else none. The metadata also has "settings", a JSON object. */
FEDAVG_API struct fedavg_checkpoint *fedavg_preview(const struct fedavg_options *options,
                                                    struct fedavg_error *error);

#ifdef __cplusplus
}
#endif

#endif
