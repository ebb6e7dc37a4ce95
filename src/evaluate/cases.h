/* The scored examples one by one. They never leave their site. */
#pragma once

#include "base/json.h"

/* With more classes there are only people here, and a site's scores have neither a confusion matrix
 * nor histograms. */
enum { MAX_SENT_CLASSES = 256 };

/* In a final model's scores, where there are groups: the same for each person. */
#define PER_PERSON_KEY "per_person"

struct cases {
    size_t count, classes;
    bool is_multilabel;
    uint64_t *people;      /* NULL if each is a person of its own. */
    bool *truths;          /* [case][class], or NULL. */
    double *probabilities; /* Likewise. */
    uint64_t secret;       /* Something of the data that nobody else knows, or 0. */
};

/* Set the first three members. It copies the people, who may be NULL. Release whether it succeeds
 * or not. */
bool cases_reserve(struct cases *self, const uint64_t *people, bool has_probabilities,
                   struct error *err);
void cases_release(struct cases *self);

static inline uint64_t case_person(const struct cases *self, size_t index)
{
    return self->people ? self->people[index] : index;
}

/* Whether the model chooses the class: the most probable one, or each label above a half. */
void cases_choose(const struct cases *self, size_t index, bool *choices);

/* As class_scores_describe() gives them, with histograms. */
json_t *cases_describe(const struct cases *self, const json_t *names, struct error *err);

bool cases_add_histograms(const struct cases *self, json_t *scores, struct error *err);

/* Makes one case of a person's that have the same truth, with their mean probabilities. */
bool cases_by_person(const struct cases *self, struct cases *joined, struct error *err);

struct head_count {
    size_t all;
    size_t fewest; /* Who have some class, or who lack some label, if anyone does; or SIZE_MAX. */
};

bool cases_count_people(const struct cases *self, struct head_count *count, struct error *err);
