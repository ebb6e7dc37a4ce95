/* The stages that apply to a run, and the layouts that follow from them. No I/O. */
#pragma once

#include "update/encoding.h"

enum { MAX_STAGES = 8 };

/* Above this, even one who has the memory for training should not hold more copies of the model. */
enum { LARGE_MODEL_BYTES = 128 << 20 };

struct pipeline {
    const struct config *config;
    bool spills; /* The model is large, so its copies are kept in scratch files. */
    const struct stage *editors[MAX_STAGES], *encoder; /* The first end with NULL. */

    /* Others may add to these three until the run starts. The client state has its room. */
    struct checkpoint *client_state, *server_state, *plain[PARTS];
    struct checkpoint *encoded[PARTS], *change; /* With an encoder: of an update, and of a round. */

    struct checkpoint *edited, *packed[PARTS]; /* Room for what is sent. */
};

/* `table` is usually `stages`. Release whether it succeeds or not. */
bool pipeline_start(struct pipeline *self, const struct stage *const *table,
                    const struct config *config, const struct checkpoint *model, bool spills,
                    struct error *err);
void pipeline_release(struct pipeline *self);

/* The layout of an update's file. */
static inline const struct checkpoint *pipeline_sends(const struct pipeline *self, enum part part)
{
    return self->encoder ? self->encoded[part] : self->plain[part];
}

/* Whether an update is the trained model as it is, and nothing else. */
static inline bool pipeline_is_plain(const struct pipeline *self)
{
    return !*self->editors && !self->encoder && self->plain[SUMS]->count == 0;
}

/* Points the update at what is to be sent, which lasts until the next call. The client state grows
 * by each sum of the same name, as the leader will see it. */
bool pipeline_send(struct pipeline *self, struct update *update, const struct checkpoint *base,
                   struct error *err);

/* A view of what a file stands for. Fails as ERROR_DAMAGED if it has another encoding. */
struct checkpoint *pipeline_receive(const struct pipeline *self, enum part part,
                                    const struct checkpoint *file, const struct checkpoint *base,
                                    struct error *err);

/* Closes a round, for the leader and for the audit alike: reduces, takes the server's step or
 * lets a method do so, and with an encoder packs the way from the parent into `change`, which then
 * defines the result. */
bool pipeline_close(const struct pipeline *self, struct reduction reduction,
                    const struct checkpoint *change, struct error *err);

/* Makes the model that such a change defines. */
bool pipeline_apply(const struct pipeline *self, const struct checkpoint *change,
                    const struct checkpoint *parent, const struct checkpoint *model,
                    struct error *err);
