/* A sum of the sites' counts, apart from any round. Its result is published once, so all have the
 * same, and so has a site that is started again. */
#pragma once

#include "federation/federation.h"

struct sum_plan {
    const char *purpose; /* Names it, in messages too. */
    const char *basis;   /* Tells it from others of that name, for the same global model. */
    bool is_masked;      /* Then it is among the ids that the next round would draw. */

    /* Without masks: who is waited for, or NULL for all; and for how long. */
    const bool *expected;
    struct quorum_rule rule;
};

/* It must not move. It borrows the federation's masking. */
struct site_sum {
    struct federation *federation;
    struct sum_plan plan;
    struct run run;
    struct pipeline pipeline; /* For a model without tensors. */
    struct write_ahead_log wal;
    struct intake intake;
    struct wait wait;
    struct checkpoint *own;   /* Without masks: what our one id has offered, or NULL. */
    bool *arrived;            /* For each id. With the total, those who are in it. */
    struct checkpoint *total; /* NULL until it is known, which may be from the start. */
};

/* Release whether it succeeds or not. That also accepts one that is all zeros. */
bool site_sum_start(struct site_sum *self, struct federation *federation, struct sum_plan plan,
                    struct error *err);
void site_sum_release(struct site_sum *self);

/* Each of our ids that takes part has to, if only with no counts. Its first offer stands. `charge`
 * is what their noise costs, or has no steps. */
bool site_sum_offer(struct site_sum *self, int64_t id, struct checkpoint *counts,
                    struct sampled_gaussian charge, struct error *err);

/* Finds the total, or else pauses. */
bool site_sum_poll(struct site_sum *self, struct error *err);
