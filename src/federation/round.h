/* The one state machine that waits for a round to close. Whoever turns out to lead does the
 * leader's work inside these calls.
 *
 *     look for a newer model -> await the inputs -> await the leader, or close -> commit */
#pragma once

#include "federation/federation.h"

enum round_turn {
    TURN_WAITED,    /* Poll again. */
    TURN_WORK,      /* There is a newer model, or an update to make again. */
    TURN_CANDIDATE, /* We have aggregated the round into chain.spare; commit that. */
    TURN_FAILED,
};

/* `wait` starts as {""} for each spell of polling. */
enum round_turn round_poll(struct federation *federation, struct wait *wait, struct error *err);
enum round_turn round_commit(struct federation *federation, struct wait *wait, struct error *err);

/* In place of the commit, if a file that the candidate rests on has changed. */
enum round_turn round_withdraw(struct federation *federation, struct wait *wait, struct error *err);
