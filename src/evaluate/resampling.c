#include "evaluate/resampling.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"

/* What a case of one bin adds to each area, for each truth. */
struct parts {
    struct areas of[TRUTHS];
};

/* A case counts in the precision of its bin and of all below. */
static void find_parts(const struct ranking *ranking, struct parts *parts)
{
    const struct areas all = ranking_areas(ranking, false);
    const double own = ranking->all[OWN], others = ranking->all[OTHERS];
    double raised = 0, lowered = 0;
    for (size_t i = ranking->count; own * others > 0 && i-- > 0;) {
        const struct rank *rank = &ranking->ranks[i];
        const double precision = rank_precision(rank),
                     share = rank->count[OWN] / (rank->above[OWN] + rank->count[OWN] +
                                                 rank->above[OTHERS] + rank->count[OTHERS]);
        raised += share * (1 - precision);
        lowered += share * precision;
        parts[i].of[OWN] = (struct areas){
            (1 - (rank->above[OTHERS] + rank->count[OTHERS] / 2) / others - all.auc) / own,
            (precision - all.average_precision + raised) / own};
        parts[i].of[OTHERS] = (struct areas){
            ((rank->above[OWN] + rank->count[OWN] / 2) / own - all.auc) / others, -lowered / own};
    }
}

static uint64_t seed_of(const struct cases *cases)
{
    uint64_t seed = cases->secret;
    for (size_t at = 0; at < cases->count * cases->classes; at++)
        if (cases->truths[at])
            seed += random_stream(cases->secret, case_person(cases, at / cases->classes),
                                  at % cases->classes, PURPOSE_RESAMPLING)
                        .state;
    return seed;
}

static void draw_weights(struct random random, double weights[REPLICATES])
{
    /* Poisson's distribution function for a mean of 1, in 65536ths. */
    static const uint16_t steps[] = {24109, 48219, 60273, 64292, 65296, 65497, 65531};
    uint64_t bits = 0;
    weights[0] = 1;
    for (size_t i = 1; i < REPLICATES; i++, bits >>= 16) {
        bits = i % 4 == 1 ? random_bits(&random) : bits;
        int weight = 0;
        for (size_t step = 0; step < COUNT_OF(steps); step++)
            weight += (uint16_t)bits >= steps[step];
        weights[i] = weight;
    }
}

static void add_weighted(double *restrict row, const double *restrict weights, double value)
{
    for (size_t i = 0; value != 0 && i < REPLICATES; i++)
        row[i] += value * weights[i];
}

bool resample(const struct cases *cases, int64_t site, const struct ranking *rankings,
              const double *thresholds, double *sums, struct error *err)
{
    const size_t classes = cases->classes;
    struct allocations memory = {0};
    struct parts *parts[MAX_RESAMPLED_CLASSES];
    bool done = true;
    for (size_t label = 0; done && label < classes; label++)
        if ((done = (parts[label] = allocate_in(&memory, rankings[label].count + 1,
                                                sizeof(struct parts), err))))
            find_parts(&rankings[label], parts[label]);
    const uint64_t seed = seed_of(cases);
    for (size_t index = 0; done && index < cases->count; index++) {
        double weights[REPLICATES];
        bool choices[MAX_RESAMPLED_CLASSES];
        draw_weights(
            random_stream(seed, (uint64_t)site, case_person(cases, index), PURPOSE_RESAMPLING),
            weights);
        cases_choose(cases, index, choices);
        add_weighted(sums, weights, 1);
        for (size_t label = 0; label < classes; label++) {
            const double probability = cases->probabilities[index * classes + label];
            const bool is_own = cases->truths[index * classes + label],
                       is_above = probability >= thresholds[label];
            const struct areas part =
                parts[label][ranking_find(&rankings[label], probability)].of[is_own ? OWN : OTHERS];
            const double values[ROWS] = {is_own,
                                         choices[label],
                                         is_own && choices[label],
                                         is_above,
                                         is_own && is_above,
                                         part.auc / part_unit,
                                         part.average_precision / part_unit};
            for (enum row row = 0; row < ROWS; row++)
                add_weighted(sums + row_start(label, row), weights, values[row]);
        }
    }
    for (size_t i = 0; i < resampled_count(classes); i++)
        sums[i] = round(sums[i]);
    allocations_release(&memory);
    return done;
}
