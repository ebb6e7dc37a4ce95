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

#ifdef __cplusplus
}
#endif

#endif
