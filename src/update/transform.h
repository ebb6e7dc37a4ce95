/* What is done to an update on its way out, and undone on its way in. No I/O. */
#pragma once

#include "config/config.h"
#include "update/update.h"

/* One update passing through one transform. */
struct transform_call {
    const struct config *config;
    const struct update *update;     /* Its `tensors` are the input. */
    const struct checkpoint *base;   /* The global model that it was trained from. */
    struct checkpoint *client_state; /* The sender's; NULL on the way in. */
    struct checkpoint *result;
};

struct transform {
    const char *name; /* Recorded in each update. */
    bool (*applies)(const struct config *config);
    /* Adds to `encoded` the tensors that it makes of `plain`, and to `client_state` any that it
     * keeps from round to round. */
    bool (*declare)(const struct config *config, const struct checkpoint *plain,
                    struct checkpoint *encoded, struct checkpoint *client_state, struct error *err);
    /* Both must be deterministic, or a crash would change the result. */
    bool (*encode)(struct transform_call call, struct error *err);
    bool (*decode)(struct transform_call call, struct error *err);
};

/* Those of `table` that apply to a run, with their buffers. `model` gives the layout. */
struct codec *codec_create(const struct transform *const *table, const struct config *config,
                           const struct checkpoint *model, struct checkpoint *client_state,
                           struct error *err);
void codec_destroy(struct codec *codec);
bool codec_is_empty(const struct codec *codec);

/* Points the update at what is to be sent, which lasts until the next call. */
bool codec_encode(struct codec *codec, struct update *update, const struct checkpoint *base,
                  struct checkpoint *client_state, struct error *err);

/* To receive an update, load its file into the inbox, and then decode it into `plain`. */
struct checkpoint *codec_inbox(const struct codec *codec, struct checkpoint *plain);
bool codec_decode(struct codec *codec, struct update update, const struct checkpoint *base,
                  struct checkpoint *plain, struct error *err);
