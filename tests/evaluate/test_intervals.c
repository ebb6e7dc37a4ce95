/* How often the intervals hold the truth, in studies of three unlike sites whose patients each have
 * several pictures that are much alike. */
#include <stdio.h>

#include "base/random.h"
#include "evaluate/class_scores.h"
#include "evaluate/clinical.h"
#include "evaluate/intervals.h"
#include "support.h"
#include "update/counts.h"

enum { SITES = 3, MODELS = 2, STUDIES = 600, MOST_PICTURES = 7, CROWD = 60000 };

static const struct design {
    size_t patients; /* At each site. */
    double prevalence, separation;
} designs[] = {{40, 0.4, 1.5}, {150, 0.1, 2.5}};

/* A patient's own offset is most of the error. The second model adds some of its own. */
static void draw_site(struct cases cases[MODELS], struct design design, size_t site,
                      struct random *random)
{
    static const uint64_t nobody[CROWD * MOST_PICTURES];
    for (size_t model = 0; model < MODELS; model++) {
        cases[model] = (struct cases){design.patients * MOST_PICTURES, 2};
        ck_assert(cases_reserve(&cases[model], nobody, true, &err));
        cases[model].count = 0;
    }
    for (size_t patient = 0; patient < design.patients; patient++) {
        const bool is_ill = random_uniform(random) < design.prevalence * (0.5 + 0.5 * (double)site);
        const double own = design.separation * (is_ill - 0.5) + 0.3 * ((double)site - 1) +
                           random_normal(random),
                     worse = 0.7 * random_normal(random);
        for (size_t left = 1 + random_below(random, MOST_PICTURES); left > 0; left--) {
            const double logit = own + 0.5 * random_normal(random);
            for (size_t model = 0; model < MODELS; model++) {
                struct cases *to = &cases[model];
                to->people[to->count] = patient;
                to->truths[2 * to->count + is_ill] = true;
                to->probabilities[2 * to->count + 1] =
                    1 / (1 + exp(-logit - (double)model * worse));
                to->probabilities[2 * to->count] = 1 - to->probabilities[2 * to->count + 1];
                to->count++;
            }
        }
    }
}

/* As the sites do at the end of a run. */
static json_t *pool(struct cases cases[SITES][MODELS], size_t model, bool with_intervals)
{
    json_t *names = json_pack("[ss]", "well", "ill");
    const struct evidence evidence = {json_array(), json_array()};
    struct checkpoint *total = checkpoint_create(&err);
    for (size_t site = 0; site < SITES; site++)
        json_array_append_new(evidence.sites, cases_describe(&cases[site][model], names, &err));
    json_t *pooled = class_scores_merge(evidence.sites, &err);
    for (size_t site = 0; site < SITES; site++) {
        struct checkpoint *counts = checkpoint_create(&err);
        ck_assert(!with_intervals ||
                  (clinical_resample(&cases[site][model], (int64_t)site, evidence, counts, &err) &&
                   counts_add(total, counts, &err)));
        checkpoint_destroy(counts);
        cases_release(&cases[site][model]);
    }
    ck_assert(clinical_complete(pooled, evidence, total, &err));
    checkpoint_destroy(total);
    json_decref(evidence.sites);
    json_decref(evidence.validation);
    json_decref(names);
    return pooled;
}

/* The first model's scores, and their difference from the second's. */
static json_t *study(struct design design, uint64_t seed, bool with_intervals)
{
    struct random random = random_stream(seed, 0, 0, PURPOSE_GENERATED_DATA);
    struct cases cases[SITES][MODELS];
    for (size_t site = 0; site < SITES; site++)
        draw_site(cases[site], design, site, &random);
    json_t *first = pool(cases, 0, with_intervals), *second = pool(cases, 1, with_intervals);
    json_t *both = json_pack("[oo]", first, scores_difference(first, second, &err));
    json_decref(second);
    return both;
}

static const struct {
    const char *key;
    bool is_of_class;
} figures[] = {{"accuracy"},          {"balanced_accuracy"},      {"auc"},
               {"sensitivity", true}, {"specificity", true},      {"ppv", true},
               {"npv", true},         {"average_precision", true}};

static const json_t *home_of(const json_t *both, size_t kind, size_t figure)
{
    const json_t *scores = json_array_get(both, kind);
    return figures[figure].is_of_class ? json_array_get(json_object_get(scores, PER_CLASS_KEY), 1)
                                       : scores;
}

START_TEST(intervals_cover_the_truth_about_95_times_in_100)
{
    struct design crowd = designs[_i];
    crowd.patients = CROWD;
    json_t *truth = study(crowd, STUDIES, false);
    double covered[2][COUNT_OF(figures)] = {0};
    for (uint64_t seed = 0; seed < STUDIES; seed++) {
        json_t *found = study(designs[_i], seed, true);
        for (size_t at = 0; at < 2 * COUNT_OF(figures); at++) {
            const size_t kind = at % 2, figure = at / 2;
            const char *key = figures[figure].key;
            const json_t *bounds =
                json_object_get(json_object_get(home_of(found, kind, figure), INTERVALS_KEY), key);
            const double wanted = json_number_or_nan(home_of(truth, kind, figure), key);
            covered[kind][figure] += json_number_value(json_array_get(bounds, 0)) <= wanted &&
                                     wanted <= json_number_value(json_array_get(bounds, 1));
        }
        json_decref(found);
    }
    json_decref(truth);
    bool are_right = true;
    for (size_t figure = 0; figure < COUNT_OF(figures); figure++) {
        const double own = 100 * covered[0][figure] / STUDIES,
                     apart = 100 * covered[1][figure] / STUDIES;
        printf("%zu patients, %-17s %.1f%%, and for a difference %.1f%%\n",
               SITES * designs[_i].patients, figures[figure].key, own, apart);
        are_right &= own >= 92 && own <= 98 && apart >= 92 && apart <= 98;
    }
    fflush(stdout);
    ck_assert(are_right);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, intervals_cover_the_truth_about_95_times_in_100, 0,
                        COUNT_OF(designs));
}
