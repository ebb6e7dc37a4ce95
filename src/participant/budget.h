/* What an id may spend under privacy, and what that guarantees. */
#pragma once

#include "federation/federation.h"

/* What an id will spend if the run goes as it was first planned. `schedule` has those epochs, and
 * `samples` is read for DP-SGD only. */
bool budget_plan(const struct config *config, const struct round_schedule *schedule, int64_t id,
                 int64_t samples, struct sampled_gaussian *plan, struct error *err);

/* The guarantee of a plan, and against whom it holds, in words. */
void budget_describe(const struct config *config, struct sampled_gaussian plan, double epsilon,
                     char *text, size_t size);

/* As it is shown: a bound must not be rounded down. */
static inline double epsilon_rounded(double epsilon)
{
    return ceil(epsilon * 1e4) / 1e4;
}

/* One id's, in the round in progress. Starts as {federation}. */
struct budget {
    const struct federation *federation;
    bool has_spoken;
    double common_noise; /* Unless it goes by examples; once it is known. */

    int64_t id;
    struct round_schedule schedule;
    struct sampled_gaussian spent;
    struct spending step;
    int64_t allowance; /* Of steps, in the whole run. */
    int64_t cost;      /* The steps of this round. */
    struct secret secret;
    double signal, noise_share; /* As in struct update. */
};

/* Fails if the round would spend more than is left. The first call states the guarantee. */
bool budget_open(struct budget *self, int64_t id, size_t steps_per_epoch, int64_t samples,
                 struct error *err);

/* Fills in the update's part of it. */
void budget_charge(const struct budget *self, int64_t steps, struct update *update);

/* How many such steps this run may take in all, or INT64_MAX without a cap. */
int64_t budget_allowance(const struct config *config, const struct ledger *ledger,
                         const struct spending *step);
