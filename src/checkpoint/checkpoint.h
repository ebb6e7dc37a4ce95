/* Named tensors and their metadata, in memory. */
#pragma once

#include "base/json.h"
#include "base/memory.h"
#include "checkpoint/dtype.h"

enum { MAX_RANK = 16, MAX_TENSORS = 1 << 18 };

/* What a tensor is to its model. Whatever treats tensors differently reads this, not their names.
 */
enum tensor_role {
    ROLE_PARAMETER, /* Learned by gradient. */
    ROLE_STATISTIC, /* Any other float, such as a running mean. */
    ROLE_UNBOUNDED, /* A statistic that may be infinite, such as a mask. */
    ROLE_COUNTER,   /* An integer. */
};

struct tensor {
    char *name;
    const struct dtype *dtype;
    size_t rank, shape[MAX_RANK];
    size_t count, bytes;
    void *data;      /* Row-major. NULL if it is not in memory. */
    uint64_t offset; /* Where its file, or its backing, has the data. */
    enum tensor_role role;
    const struct backing *backing; /* Without `data`, the way to it, or NULL. See slices.h. */
    size_t place;                  /* Among the tensors of that backing. */
};

struct checkpoint {
    struct tensor *tensors; /* Sorted by name once checkpoint_sort() has run. */
    size_t count, capacity;
    json_t *metadata;    /* An object of strings. */
    uint64_t file_bytes; /* Of the run's file that it was last loaded from. */
    bool is_view;        /* Its tensors' data belong to others. */
    void *owned;         /* What backs them, if it goes with the checkpoint. */
    void (*release)(void *owned);
};

struct checkpoint *checkpoint_create(struct error *err);
void checkpoint_destroy(struct checkpoint *checkpoint);

/* Ends the making of one: gives it back if that succeeded, and else destroys it and gives NULL. */
static inline struct checkpoint *checkpoint_keep_if(struct checkpoint *checkpoint, bool succeeded)
{
    if (succeeded)
        return checkpoint;
    checkpoint_destroy(checkpoint);
    return NULL;
}

/* By PyTorch's names for batch norm. A trainer declares its own, and a file may record them. */
enum tensor_role guess_role(const char *name, const struct dtype *dtype);

/* Adds a tensor without data, named `prefix` followed by `name`. Valid until the next change. */
struct tensor *checkpoint_add(struct checkpoint *checkpoint, const char *prefix, const char *name,
                              const struct dtype *dtype, size_t rank, const size_t *shape,
                              struct error *err);

/* The same for one that shares another's role, and its data or backing. A checkpoint of such
 * tensors is a view. */
bool view_add(struct checkpoint *view, const char *prefix, const struct tensor *tensor,
              struct error *err);
bool view_add_all(struct checkpoint *view, const struct checkpoint *from, struct error *err);

/* Makes a tensor of a view share those of one that is laid out alike. */
void tensor_share(struct tensor *tensor, const struct tensor *source);

/* Adds an F32 tensor "<prefix><name>" for each of the model's parameters: a moment, say. */
bool checkpoint_add_per_parameter(struct checkpoint *checkpoint, const char *prefix,
                                  const struct checkpoint *model, struct error *err);

/* Fails if a name occurs twice. */
bool checkpoint_sort(struct checkpoint *checkpoint, struct error *err);

/* Sorts, and gives zeros to each tensor that has neither data nor a backing. */
bool checkpoint_allocate(struct checkpoint *checkpoint, struct error *err);

/* The same names, types, shapes and roles, and no metadata. The first has no data, and the second
 * has zeros. */
struct checkpoint *checkpoint_outline(const struct checkpoint *model, struct error *err);
struct checkpoint *checkpoint_like(const struct checkpoint *model, struct error *err);

static inline size_t checkpoint_bytes(const struct checkpoint *checkpoint)
{
    size_t bytes = 0;
    for (size_t i = 0; i < checkpoint->count; i++)
        bytes += checkpoint->tensors[i].bytes;
    return bytes;
}

/* Releases what it has owned before. */
void checkpoint_own(struct checkpoint *checkpoint, void *owned, void (*release)(void *));

/* NULL, which stands for zeros, if the checkpoint is. */
static inline const struct tensor *tensor_at(const struct checkpoint *checkpoint, size_t index)
{
    return checkpoint ? &checkpoint->tensors[index] : NULL;
}

/* Borrowed: valid until the checkpoint changes. NULL if absent. */
struct tensor *checkpoint_find(const struct checkpoint *checkpoint, const char *name);
struct tensor *checkpoint_find_prefixed(const struct checkpoint *checkpoint, const char *prefix,
                                        const char *name);

/* The data of an F32 tensor that is known to be there. */
static inline float *checkpoint_floats(const struct checkpoint *checkpoint, const char *prefix,
                                       const char *name)
{
    return checkpoint_find_prefixed(checkpoint, prefix, name)->data;
}

bool tensor_same_shape(const struct tensor *first, const struct tensor *second);

struct shape_text {
    char text[24 * MAX_RANK];
};

json_t *tensor_shape_json(const struct tensor *tensor);

/* As "F32[64, 3]". */
struct shape_text tensor_describe(const struct tensor *tensor);

/* Fails as ERROR_DAMAGED, listing what is missing, extra or different in `found`. */
bool checkpoint_check_layout(const struct checkpoint *found, const struct checkpoint *wanted,
                             struct error *err);

/* "" if absent. */
static inline const char *checkpoint_text(const struct checkpoint *checkpoint, const char *key)
{
    return json_text_at(checkpoint->metadata, key);
}

double checkpoint_number(const struct checkpoint *checkpoint, const char *key, double otherwise);

/* A value that is itself JSON; NULL if it is absent or is not. Fails only for lack of memory.
 * Release with json_decref(). */
bool checkpoint_get_json(const struct checkpoint *checkpoint, const char *key, json_t **json,
                         struct error *err);

bool checkpoint_set_text(struct checkpoint *checkpoint, const char *key, const char *text,
                         struct error *err);
bool checkpoint_set_number(struct checkpoint *checkpoint, const char *key, double number,
                           struct error *err);
bool checkpoint_set_json(struct checkpoint *checkpoint, const char *key, const json_t *json,
                         struct error *err);
bool checkpoint_copy_metadata(struct checkpoint *to, const struct checkpoint *from,
                              struct error *err);
