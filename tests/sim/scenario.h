/* Real participants with a toy trainer, in a simulated world. SIMULATION_TRACE prints their events.
 */
#pragma once

#include "sim/observer.h"
#include "sim/reference.h"

enum { MAX_ROUNDS = 8 };

struct scenario {
    struct world world; /* First, so that a process can find its scenario. */
    struct plan plan;
    struct config *config;
    struct federation_options options;
    char agreed[MAX_PROCESSES][MAX_ROUNDS + 1][16]; /* For each chain, each round's parent. */
    size_t agreed_at_cut[MAX_PROCESSES][MAX_ROUNDS + 1];
    size_t late_updates;
    struct use { /* The last model seen to count each round's update of each id. */
        int64_t round;
        char model[16];
    } used[MAX_ROUNDS][MAX_PROCESSES];
    float results[MAX_PROCESSES];
    bool is_deceived;  /* By its directory. Then only the secrets have to be safe. */
    bool is_unwatched; /* For a test that makes allocations fail. */
    bool closed_short, was_compared;
    struct observer observer;
    struct reference reference;
    size_t events[EVENT_TYPES];
    struct error last_failure;
    char violation[2304];
};

/* Chooses the faults, and a plan that has these choices. False if there is none. */
bool scenario_plan(struct scenario *scenario, uint64_t seed, const struct choice *forced,
                   size_t count);

/* Runs it, with faults until `storm_ms`, and holds the result against an undisturbed run's, and
 * each round against the reference. Returns the first violation, or "". */
const char *scenario_run(struct scenario *scenario, int64_t storm_ms);
