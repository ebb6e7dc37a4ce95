/* What kind of run a seed stands for: a choice in each of many respects. */
#pragma once

#include "sim/world.h"

enum respect {
    /* Each pair of choices among these is tried. */
    SCHEME,
    STRATEGY,
    COMPRESSION,
    PRIVACY,
    MASKS,
    ROSTER,
    CLOSING,
    PARTIAL_SUMS,
    SAMPLING,
    OWN_RULE,
    CROSS_SITE,
    TUNING,
    LARGE, /* The model is kept out of memory. */
    PAIRED,

    EXTERNAL = PAIRED, /* As a worker written with the library. */
    OWN_DATA,          /* The sites pool their scores. */
    EVALUATES,
    STOPS_EARLY,
    IN_BUCKET,
    RESPECTS
};

/* The first choice is always to do without. */
enum { PARAMETERS, LOCAL_STEPS, GRADIENTS, GROUPS, RING, ALONE };
enum {
    FEDAVG,
    FEDAVGM,
    FEDADAM,
    FEDYOGI,
    FEDADAGRAD,
    FEDPROX,
    SCAFFOLD,
    FEDNOVA,
    MEDIAN,
    TRIMMED_MEAN,
    KRUM
};
enum { INT8 = 1, TOPK };
enum { ON_ALL, ON_QUORUM, ON_BUFFER };

struct plan {
    size_t workers, ids_each; /* A process serves so many ids. */
    size_t quorum;            /* Or the buffer. */
    size_t keep_rounds;       /* 0 for auto. */
    size_t choices[RESPECTS];
    bool has_outlier; /* Id 1's second update is wild. */
    bool drifts;      /* No two tries at a round give quite the same, as with other kernels. */
    bool is_patient;  /* It waits for everyone, though it need not. */
};

static inline bool plan_is_private(const struct plan *plan)
{
    return plan->choices[PRIVACY] || plan->choices[MASKS] || plan->choices[ROSTER];
}

/* NULL if the settings are refused, and `err` then says why. */
struct config *plan_config(const struct plan *plan);

struct choice {
    enum respect respect;
    size_t value;
};

/* Goes through each pair of choices, from {0}. False after the last. */
bool next_pair(struct choice pair[2]);

/* Draws one that has these choices and is accepted. False if they are refused even by themselves.
 */
bool plan_draw(struct plan *plan, struct random *random, const struct choice *forced, size_t count);

/* With noise, signatures or masks a run makes several times as many calls. */
struct faults faults_draw(struct random *random, const struct plan *plan);
