/* Real participants with a toy trainer, in a simulated world. SIMULATION_TRACE prints their events.
 */
#pragma once

#include "sim/observer.h"

enum { MAX_ROUNDS = 8 };

/* What kind of run a seed stands for. */
struct plan {
    size_t workers, ids_each; /* A process serves so many ids. */
    size_t min_workers;
    enum { PARAMETERS, LOCAL_STEPS, GRADIENTS, GROUPS, RING, ALONE } scheme;
    enum { FEDAVG, FEDAVGM, MEDIAN, SCAFFOLD, FEDNOVA } strategy;
    bool samples_clients, evaluates, stops_early, transforms;
    size_t keep_rounds;        /* 0 for auto. */
    bool is_external, streams; /* As a worker written with the library, and with a large model. */
    bool has_own_data;         /* The sites pool their scores, and score each other's models. */
    int privacy;
    bool signs, masks;
    bool compresses, sums, is_in_bucket;
    bool is_asynchronous; /* Then min_workers is its buffer. */
    bool has_outlier;     /* Id 1's second update is wild. */
    bool drifts;          /* No two tries at a round give quite the same, as with other kernels. */
};

static inline bool plan_is_private(const struct plan *plan)
{
    return plan->privacy != PRIVACY_NONE || plan->signs;
}

struct scenario {
    struct world world; /* First, so that a process can find its scenario. */
    struct plan plan;
    struct config *config;
    struct federation_options options;
    char agreed[MAX_PROCESSES][MAX_ROUNDS + 1][16]; /* For each chain, each round's parent. */
    size_t agreed_at_cut[MAX_PROCESSES][MAX_ROUNDS + 1];
    bool counted[MAX_ROUNDS][MAX_PROCESSES];
    float controls[MAX_ROUNDS][MAX_PROCESSES]; /* Under SCAFFOLD, each id's after each round. */
    size_t late_updates;
    struct use { /* The last model seen to count each round's update of each id. */
        int64_t round;
        char model[16];
    } used[MAX_ROUNDS][MAX_PROCESSES];
    float results[MAX_PROCESSES];
    bool is_deceived; /* By its directory. Then only the secrets have to be safe. */
    bool is_patient;  /* It waits for everyone, though it need not. */
    bool closed_short, was_compared;
    struct observer observer;
    size_t events[EVENT_TYPES];
    struct error last_failure;
    char violation[2304];
};

/* Chooses the plan and the faults. */
void scenario_plan(struct scenario *scenario, uint64_t seed);

/* The same with noise, signatures or masks, in a directory that may deceive. */
void scenario_plan_private(struct scenario *scenario, uint64_t seed);

/* Makes `config` and `options` from the plan. scenario_run calls it. */
void scenario_configure(struct scenario *scenario);

/* Runs it, with faults until `storm_ms`, and holds the result against an undisturbed run's. Returns
 * the first violation, or "". */
const char *scenario_run(struct scenario *scenario, int64_t storm_ms);
