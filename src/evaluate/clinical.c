#include "evaluate/clinical.h"

#include <stdlib.h>

#include "evaluate/class_scores.h"
#include "evaluate/histogram.h"
#include "evaluate/intervals.h"
#include "evaluate/resampling.h"
#include "update/counts.h"

enum { MAX_CURVED_CLASSES = 20 };

static const char by_example[] = "by_example", by_person[] = "by_person";

json_t *scores_per_person(const json_t *sites)
{
    json_t *list = json_array(), *site;
    size_t index;
    json_array_foreach (sites, index, site)
        if (json_object_get(site, PER_PERSON_KEY))
            list = json_appended(list, json_incref(json_object_get(site, PER_PERSON_KEY)));
    if (json_array_size(list) < json_array_size(sites))
        json_array_clear(list);
    return list;
}

/* Release it with forget(). */
static struct evidence per_person(struct evidence evidence)
{
    return (struct evidence){scores_per_person(evidence.sites),
                             scores_per_person(evidence.validation)};
}

static void forget(struct evidence evidence)
{
    json_decref(evidence.sites);
    json_decref(evidence.validation);
}

bool clinical_score_people(const struct cases *cases, json_t *scores, struct error *err)
{
    if (!cases->people || !json_object_get(scores, HISTOGRAMS_KEY))
        return true;
    struct cases joined = {0};
    json_t *names = class_names_of(scores, err),
           *own = names && cases_by_person(cases, &joined, err)
                      ? cases_describe(&joined, names, err)
                      : NULL;
    json_object_del(own, "loss"); /* It need not be the kind that the run has. */
    json_decref(names);
    cases_release(&joined);
    return own && (json_object_set_new(scores, PER_PERSON_KEY, own) == 0 || fail_memory(err));
}

/* How many have histograms at every site, or 0. */
static size_t ranked_classes(const json_t *sites)
{
    const size_t classes =
        json_array_size(json_object_get(json_array_get(sites, 0), HISTOGRAMS_KEY));
    for (size_t i = 1; i < json_array_size(sites); i++)
        if (json_array_size(json_object_get(json_array_get(sites, i), HISTOGRAMS_KEY)) != classes)
            return 0;
    return classes;
}

bool clinical_is_resampled(struct evidence evidence)
{
    const size_t classes = ranked_classes(evidence.sites);
    return classes > 0 && classes <= MAX_RESAMPLED_CLASSES;
}

struct rankings {
    size_t classes; /* 0 unless they can be resampled. */
    struct ranking of[MAX_RESAMPLED_CLASSES];
    double thresholds[MAX_RESAMPLED_CLASSES];
};

/* Release whether it succeeds or not. */
static bool rankings_read(struct rankings *self, struct evidence evidence, struct error *err)
{
    *self = (struct rankings){clinical_is_resampled(evidence) ? ranked_classes(evidence.sites) : 0};
    const json_t *validation =
        ranked_classes(evidence.validation) == self->classes ? evidence.validation : NULL;
    bool read = (evidence.sites && evidence.validation) || fail_memory(err);
    for (size_t label = 0; read && label < self->classes; label++) {
        struct ranking chosen_on;
        read = ranking_read(&chosen_on, validation, label, err) &&
               ranking_read(&self->of[label], evidence.sites, label, err);
        self->thresholds[label] = ranking_threshold(&chosen_on);
        free(chosen_on.ranks);
    }
    return read;
}

static void rankings_release(struct rankings *self)
{
    for (size_t label = 0; label < self->classes; label++)
        free(self->of[label].ranks);
}

static bool resample_as(const char *name, const struct cases *cases, int64_t site,
                        struct evidence evidence, struct checkpoint *counts, struct error *err)
{
    struct rankings rankings;
    bool done = rankings_read(&rankings, evidence, err);
    if (done && rankings.classes == cases->classes) {
        double *sums = counts_add_zeros(counts, name, resampled_count(cases->classes), err);
        done = sums && resample(cases, site, rankings.of, rankings.thresholds, sums, err);
    }
    rankings_release(&rankings);
    return done;
}

bool clinical_resample(const struct cases *cases, int64_t site, struct evidence evidence,
                       struct checkpoint *counts, struct error *err)
{
    if (!cases->probabilities)
        return true;
    const struct evidence people = per_person(evidence);
    struct cases joined = {0};
    const bool done =
        resample_as(by_example, cases, site, evidence, counts, err) &&
        (!cases->people || (cases_by_person(cases, &joined, err) &&
                            resample_as(by_person, &joined, site, people, counts, err)));
    cases_release(&joined);
    forget(people);
    return done;
}

/* Sums that lack a site would pass for those of all. */
static bool complete(json_t *pooled, struct evidence evidence, const struct tensor *sums,
                     bool knows_ranking, struct error *err)
{
    struct rankings rankings;
    bool done = rankings_read(&rankings, evidence, err), is_set = true;
    const bool is_whole =
        done && sums && rankings.classes > 0 && sums->count == resampled_count(rankings.classes) &&
        json_array_size(json_object_get(pooled, PER_CLASS_KEY)) == rankings.classes &&
        *(const double *)sums->data == rankings.of->all[OWN] + rankings.of->all[OTHERS];
    for (size_t label = 0; done && label < rankings.classes; label++) {
        json_t *entry = json_array_get(json_object_get(pooled, PER_CLASS_KEY), label);
        if (rankings.classes <= MAX_CURVED_CLASSES && json_is_number(json_object_get(entry, "auc")))
            is_set &=
                json_object_set_new(entry, "curves", ranking_curves(&rankings.of[label])) == 0;
        if (is_whole && !isnan(rankings.thresholds[label]))
            is_set &=
                json_object_set_new(entry, "threshold", json_real(rankings.thresholds[label])) == 0;
    }
    rankings_release(&rankings);
    return done && (is_set || fail_memory(err)) &&
           (!is_whole || intervals_add(pooled, sums->data, knows_ranking, err));
}

static bool complete_both(json_t *pooled, struct evidence evidence, const struct checkpoint *total,
                          bool knows_ranking, struct error *err)
{
    const struct evidence people = per_person(evidence);
    const bool done =
        complete(pooled, evidence, total ? checkpoint_find(total, by_example) : NULL, knows_ranking,
                 err) &&
        complete(json_object_get(pooled, PER_PERSON_KEY), people,
                 total ? checkpoint_find(total, by_person) : NULL, knows_ranking, err);
    forget(people);
    return done;
}

bool clinical_complete(json_t *pooled, struct evidence evidence, const struct checkpoint *total,
                       struct error *err)
{
    return complete_both(pooled, evidence, total, true, err);
}

bool clinical_complete_alone(json_t *scores, json_t *validation, const struct cases *cases,
                             int64_t site, struct error *err)
{
    const struct evidence evidence = {json_pack("[O]", scores), json_pack("[O*]", validation)};
    struct checkpoint *counts = checkpoint_create(err);
    const bool done = counts && clinical_resample(cases, site, evidence, counts, err) &&
                      clinical_complete(scores, evidence, counts, err);
    checkpoint_destroy(counts);
    forget(evidence);
    return done;
}

/* A site without any spoils the count of cases. */
static bool add_up(const char *name, const json_t *sites, struct checkpoint *total,
                   struct error *err)
{
    const size_t classes = min_size(ranked_classes(sites), MAX_RESAMPLED_CLASSES);
    double *sums = counts_add_zeros(total, name, resampled_count(classes), err);
    for (size_t i = 0; sums && i < json_array_size(sites); i++)
        if (!resampled_read(json_array_get(sites, i), classes, sums))
            *sums = NAN;
    return sums != NULL;
}

/* Several have each their own ranking and thresholds, so only their counts add up. */
bool clinical_pool(json_t *pooled, const json_t *sites, struct error *err)
{
    json_t *first = json_array_get(sites, 0);
    if (!json_object_get(first, RESAMPLED_KEY))
        return true;
    const struct evidence evidence = {json_incref((json_t *)sites), json_array()};
    const bool is_single = json_array_size(sites) == 1;
    json_t *people = scores_per_person(sites);
    struct checkpoint *total = checkpoint_create(err);
    bool done = total && add_up(by_example, sites, total, err) &&
                add_up(by_person, people, total, err) &&
                complete_both(pooled, evidence, total, is_single, err);
    static const char *const own[] = {PER_CLASS_KEY, PER_PERSON_KEY};
    for (size_t i = 0; is_single && i < COUNT_OF(own); i++)
        json_object_set(pooled, own[i], json_object_get(first, own[i]));
    json_decref(people);
    checkpoint_destroy(total);
    forget(evidence);
    return done;
}

void scores_drop_histograms(json_t *scores)
{
    json_object_del(scores, HISTOGRAMS_KEY);
    json_object_del(json_object_get(scores, PER_PERSON_KEY), HISTOGRAMS_KEY);
}
