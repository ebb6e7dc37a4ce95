/* A round from one member's side: deliver an update, and see the round closed. Whoever turns out to
 * lead does the leader's work inside these calls. */
#pragma once

#include "federation/federation.h"

/* Whether this id has to train the round. */
bool round_needs_update(struct federation *federation, int64_t id, bool *needs, struct error *err);

/* The update must be encoded. It is borrowed until the round ends, to be sent again. */
bool round_submit(struct federation *federation, const struct update *update, struct error *err);

enum round_turn {
    TURN_WAITED,    /* Poll again. */
    TURN_WORK,      /* There is a newer model, or an update to make again. */
    TURN_CANDIDATE, /* We have aggregated the round into chain.spare; commit that. */
    TURN_FAILED,
};

/* `wait` starts as {""} for each stretch of polling. */
enum round_turn round_poll(struct federation *federation, struct wait *wait, struct error *err);
enum round_turn round_commit(struct federation *federation, struct wait *wait, struct error *err);

/* In place of the commit, if a file that the candidate rests on has changed. */
enum round_turn round_withdraw(struct federation *federation, struct wait *wait, struct error *err);
