#include "evaluate/cases.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

#include "evaluate/class_scores.h"
#include "evaluate/histogram.h"

bool cases_reserve(struct cases *self, const uint64_t *people, bool has_probabilities,
                   struct error *err)
{
    const size_t count = self->count, classes = self->classes;
    if (people && !(self->people = allocate(count, sizeof *people, err)))
        return false;
    if (people)
        memcpy(self->people, people, count * sizeof *people);
    return classes == 0 ||
           ((self->truths = allocate(count, classes * sizeof(bool), err)) &&
            (!has_probabilities ||
             (self->probabilities = allocate(count, classes * sizeof(double), err))));
}

void cases_release(struct cases *self)
{
    free(self->people);
    free(self->truths);
    free(self->probabilities);
    *self = (struct cases){0};
}

void cases_choose(const struct cases *self, size_t index, bool *choices)
{
    const double *probabilities = self->probabilities + index * self->classes;
    size_t best = 0;
    for (size_t label = 1; label < self->classes; label++)
        best = probabilities[label] > probabilities[best] ? label : best;
    for (size_t label = 0; label < self->classes; label++)
        choices[label] = self->is_multilabel ? probabilities[label] > 0.5 : label == best;
}

static json_t *list_histograms(const struct cases *self, struct error *err)
{
    int32_t *bins = allocate(self->count, sizeof *bins, err);
    json_t *list = bins ? json_array() : NULL;
    for (size_t label = 0; list && label < self->classes; label++) {
        size_t own = 0, others = self->count;
        for (size_t at = label; at < self->count * self->classes; at += self->classes)
            bins[self->truths[at] ? own++ : --others] = histogram_bin(self->probabilities[at]);
        list = json_appended(list, json_pack("[oo]", histogram_of(bins, own),
                                             histogram_of(bins + own, self->count - own)));
    }
    free(bins);
    return list;
}

bool cases_add_histograms(const struct cases *self, json_t *scores, struct error *err)
{
    return json_object_set_new(scores, HISTOGRAMS_KEY, list_histograms(self, err)) == 0 ||
           fail_memory(err);
}

/* The loss is the cross-entropy, or its mean over the labels. */
static void count_case(struct class_scores *scores, const struct cases *self, size_t index)
{
    const size_t classes = self->classes;
    bool choices[MAX_SENT_CLASSES];
    cases_choose(self, index, choices);
    for (size_t label = 0; label < classes; label++) {
        const bool is_present = self->truths[index * classes + label];
        const double probability = self->probabilities[index * classes + label];
        class_counts_add(&scores->counts[label], is_present, choices[label]);
        scores->metrics.correct += is_present && choices[label];
        if (is_present || self->is_multilabel)
            scores->metrics.loss -=
                log(fmax(is_present ? probability : 1 - probability, DBL_EPSILON)) /
                (self->is_multilabel ? (double)classes : 1);
        for (size_t guess = 0; is_present && scores->confusion && guess < classes; guess++)
            scores->confusion[label * classes + guess] += choices[guess];
    }
    scores->metrics.samples++;
}

json_t *cases_describe(const struct cases *self, const json_t *names, struct error *err)
{
    struct class_scores counts;
    json_t *ranked = json_object(), *scores = NULL;
    if (class_scores_create(&counts, self->classes, !self->is_multilabel, err) &&
        cases_add_histograms(self, ranked, err)) {
        counts.is_multilabel = self->is_multilabel;
        for (size_t index = 0; index < self->count; index++)
            count_case(&counts, self, index);
        scores = class_scores_with_histograms(&counts, names,
                                              json_object_get(ranked, HISTOGRAMS_KEY), false, err);
    }
    json_decref(ranked);
    class_scores_release(&counts);
    return scores;
}

static int by_person_and_truth(const void *first, const void *second, void *context)
{
    const struct cases *self = context;
    const size_t one = *(const size_t *)first, other = *(const size_t *)second;
    if (case_person(self, one) != case_person(self, other))
        return case_person(self, one) < case_person(self, other) ? -1 : 1;
    return self->truths ? memcmp(self->truths + one * self->classes,
                                 self->truths + other * self->classes, self->classes)
                        : 0;
}

/* Their indices. Release with free(). */
static size_t *sort_cases(const struct cases *self, struct error *err)
{
    size_t *order = allocate(self->count, sizeof *order, err);
    for (size_t i = 0; order && i < self->count; i++)
        order[i] = i;
    if (order && self->people)
        qsort_r(order, self->count, sizeof *order, by_person_and_truth, (void *)self);
    return order;
}

bool cases_by_person(const struct cases *self, struct cases *joined, struct error *err)
{
    const size_t classes = self->classes;
    *joined = (struct cases){self->count, classes, self->is_multilabel, .secret = self->secret};
    size_t *order = cases_reserve(joined, self->people, true, err) ? sort_cases(self, err) : NULL;
    joined->count = 0;
    for (size_t first = 0, end = 0; order && first < self->count; first = end) {
        const size_t at = joined->count * classes;
        while (end < self->count &&
               by_person_and_truth(order + first, order + end, (void *)self) == 0)
            end++;
        for (size_t label = 0; label < classes; label++) {
            double sum = 0;
            for (size_t i = first; i < end; i++)
                sum += self->probabilities[order[i] * classes + label];
            joined->probabilities[at + label] = sum / (double)(end - first);
        }
        memcpy(joined->truths + at, self->truths + order[first] * classes, classes);
        joined->people[joined->count++] = self->people[order[first]];
    }
    const bool made = order != NULL;
    free(order);
    return made;
}

/* Of those with any case whose truth for that label is as wanted; without a label, of all. */
static size_t count_people(const struct cases *self, const size_t *order, size_t label, bool wanted)
{
    size_t count = 0;
    uint64_t last = 0;
    for (size_t i = 0; i < self->count; i++) {
        if (label < self->classes && self->truths[order[i] * self->classes + label] != wanted)
            continue;
        count += count == 0 || case_person(self, order[i]) != last;
        last = case_person(self, order[i]);
    }
    return count;
}

bool cases_count_people(const struct cases *self, struct head_count *count, struct error *err)
{
    size_t *order = sort_cases(self, err);
    if (!order)
        return false;
    *count = (struct head_count){count_people(self, order, SIZE_MAX, true), SIZE_MAX};
    for (size_t label = 0; label < self->classes; label++) {
        const size_t with = count_people(self, order, label, true),
                     without = self->is_multilabel ? count_people(self, order, label, false) : 0;
        count->fewest =
            min_size(count->fewest, min_size(with ? with : SIZE_MAX, without ? without : SIZE_MAX));
    }
    free(order);
    return true;
}
