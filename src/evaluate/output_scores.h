/* The figures of a regression or a segmentation, from sums over the examples. Those add up, so
 * sites' figures can be pooled exactly. */
#pragma once

#include "base/json.h"
#include "base/metrics.h"
#include "base/task.h"

/* In scores: the sums, output after output. */
#define SUMS_KEY "score_sums"

enum { SUMS_PER_OUTPUT = 4 };

static inline bool is_scored_by_sums(enum task task)
{
    return task == TASK_REGRESSION || task == TASK_SEGMENTATION;
}

/* An output is a target, or a class of the masks. */
struct output_scores {
    enum task task;
    size_t outputs;
    double *sums; /* Release with free(). */
    struct metrics metrics;
};

bool output_scores_create(struct output_scores *self, enum task task, size_t outputs,
                          struct error *err);

/* How many pixels of one example have a class, are given it, and both. */
struct overlap {
    size_t present, predicted, right;
};

void output_scores_add_value(struct output_scores *self, size_t output, double value,
                             double target);
void output_scores_add_overlap(struct output_scores *self, size_t output, struct overlap overlap);

/* The fields that fedavg_eval(1) lists. Without any example, each figure is null. */
json_t *output_scores_describe(const struct output_scores *self, const json_t *names,
                               struct error *err);

/* The same for the union of the examples behind several such descriptions. */
json_t *output_scores_merge(enum task task, const json_t *descriptions, struct error *err);
