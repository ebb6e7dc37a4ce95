/* Each id's lines in workers/. A lack of memory or of room loses a line, and nothing more. */
#pragma once

#include "federation/chain.h"
#include "federation/trainer.h"
#include "participant/log.h"
#include "update/update.h"

struct records {
    struct log *log;
    const struct chain *chain;
    json_t *pending;                     /* This round's, written once it has ended. */
    const struct checkpoint *last_model; /* The last one's, if it ended an epoch. */
    json_t *tally,
        *step_tally; /* Of the trainer's own figures, since the last record of each kind. */
    uint64_t charged_written, charged_sent, charged_received;
    int64_t charged_waiting_ms;
    double charged_at;
};

/* Their means go into the next record of each kind. */
bool record_figures(struct records *self, json_t *figures, struct error *err);
void records_forget_figures(struct records *self);

/* `validation` is of the id's own model, and `combined` of the round's. Either may be NULL. */
void record_step(struct records *self, const struct local_round *round, struct metrics batch,
                 const json_t *validation);
void record_round(struct records *self, const struct local_round *round, struct local_result result,
                  const json_t *validation, json_t *combined, const struct update *sent,
                  double scoring_seconds);

/* Adds the wait for the round's end, and writes. */
void records_flush(struct records *self);
