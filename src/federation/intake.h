/* The one way in for a round's updates, whether plain, encoded, late, summed or masked: each
 * becomes a term for the reducer, and entries in a list. The leader, the audit and a partial sum
 * use it. */
#pragma once

#include "aggregate/running_sum.h"
#include "federation/transcript.h"
#include "update/pipeline.h"

struct intake {
    const struct run *run; /* In the round that is to be closed. */
    const struct pipeline *pipeline;
    bool sums_early; /* Else the terms stay open until the round is closed. */

    /* An entry for each update, as update_describe() gives it, with how far it has moved the model.
     */
    json_t *members;
    json_t *notes;             /* What the updates say about the model, which its parent may not. */
    struct checkpoint *counts; /* The sums of the updates' own, or NULL. */

    struct running_sum sum;
    struct contribution whole;
    struct bytes terms, held; /* The second has the checkpoints that those rest on. */
    struct checkpoint *summed[PARTS], *inboxes[2][PARTS];
};

/* Release whether it succeeds or not. That also accepts one that is all zeros. */
bool intake_start(struct intake *self, const struct run *run, const struct pipeline *pipeline,
                  bool sums_early, struct error *err);
void intake_release(struct intake *self);
void intake_reset(struct intake *self);

/* Checks and adds the id's file of that round. The order of these calls decides the last bits. */
enum load_result intake_add_file(struct intake *self, int64_t id, int64_t round, struct error *err);

/* The same for an update of our own, that is labelled and has no file. */
bool intake_add_own(struct intake *self, int64_t id, struct checkpoint *const *parts,
                    struct error *err);

/* Adds the survivors of a complete transcript as one term. ERROR_STALE if an update has gone. */
bool intake_add_masked(struct intake *self, const struct transcript *transcript, struct error *err);

/* What a global model records of these members. */
json_t *contributors_of(const json_t *members, struct error *err);

/* Holds the members against such a record. Fails as ERROR_DAMAGED. */
bool intake_check(const struct intake *self, const json_t *contributors, struct error *err);

/* Starts afresh with the files that such a record names. The notes stay. */
enum load_result intake_replay(struct intake *self, const json_t *contributors, struct error *err);

/* With the terms and the parent filled in. */
struct reduction intake_reduction(struct intake *self, struct strategy_options options);
