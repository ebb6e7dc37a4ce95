#include "evaluate/intervals.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "evaluate/class_scores.h"
#include "evaluate/resampling.h"

enum kind { SHARE, AT_THRESHOLD, AREA, MEAN, ACCURACY };

static const struct figure {
    const char *key;
    enum kind kind;
    int which; /* A rate or a row; or for a mean, the place of the class's figure in this table. */
} figures[] = {
    {"sensitivity", SHARE, SENSITIVITY},
    {"auc", AREA, AUC_PARTS},
    {"specificity", SHARE, SPECIFICITY},
    {"ppv", SHARE, PPV},
    {"npv", SHARE, NPV},
    {"average_precision", AREA, PRECISION_PARTS},
    {"sensitivity", AT_THRESHOLD, SENSITIVITY},
    {"specificity", AT_THRESHOLD, SPECIFICITY},
    {"ppv", AT_THRESHOLD, PPV},
    {"npv", AT_THRESHOLD, NPV},
    {"accuracy", ACCURACY},
    {"balanced_accuracy", MEAN, 0},
    {"auc", MEAN, 1},
};

#define FOR_EACH_FIGURE(each) \
    for (const struct figure *(each) = figures; (each) < figures + COUNT_OF(figures); (each)++)

struct resampled {
    const json_t *scores;
    const double *sums;
    size_t classes;
};

/* The object that has the figure, or NULL. Those of all classes go by the first. */
static json_t *home_of(const json_t *scores, const struct figure *figure, size_t label)
{
    json_t *entry = json_array_get(json_object_get(scores, PER_CLASS_KEY), label);
    if (figure->kind >= MEAN)
        return label == 0 ? (json_t *)scores : NULL;
    return figure->kind == AT_THRESHOLD ? json_object_get(entry, "at_threshold") : entry;
}

/* An area is known only up to a constant. Its `whole` is the rarer side. */
static struct share share_in(struct resampled self, const struct figure *figure, size_t label,
                             size_t replicate)
{
    const double *sums = self.sums + replicate, all = *sums,
                 present = sums[row_start(label, PRESENT)];
    if (figure->kind == AREA) {
        const double *first = self.sums + row_start(label, PRESENT),
                     whole = 2 * *first < *self.sums ? present : all - present;
        return (struct share){whole * part_unit * sums[row_start(label, figure->which)], whole};
    }
    const bool at_threshold = figure->kind == AT_THRESHOLD;
    return rate_of(figure->which,
                   (struct two_by_two){all, present,
                                       sums[row_start(label, at_threshold ? ABOVE : PREDICTED)],
                                       sums[row_start(label, at_threshold ? FOUND : RIGHT)]});
}

static bool has_figure(struct resampled self, const struct figure *figure, size_t label)
{
    return json_is_number(json_object_get(home_of(self.scores, figure, label), figure->key));
}

/* A mean's `whole` is that of its rarest class. */
static struct share replicate_of(struct resampled self, const struct figure *figure, size_t label,
                                 size_t replicate)
{
    if (figure->kind < MEAN)
        return share_in(self, figure, label, replicate);
    const struct figure *of_class = &figures[figure->which];
    double right = 0, sum = 0, count = 0, fewest = INFINITY, whole = 0;
    for (label = 0; label < self.classes; label++) {
        right += self.sums[row_start(label, RIGHT) + replicate];
        if (!has_figure(self, of_class, label))
            continue;
        const struct share share = share_in(self, of_class, label, replicate);
        const double size = share_in(self, of_class, label, 0).whole;
        sum += share.part / share.whole;
        count++;
        whole = size < fewest ? share.whole : whole;
        fewest = fmin(fewest, size);
    }
    return figure->kind == ACCURACY ? (struct share){right, self.sums[replicate]}
                                    : (struct share){whole * sum / count, whole};
}

struct series {
    double values[REPLICATES], wholes[REPLICATES];
};

static struct series series_of(struct resampled self, const struct figure *figure, size_t label)
{
    struct series series;
    for (size_t i = 0; i < REPLICATES; i++) {
        const struct share share = replicate_of(self, figure, label, i);
        series.values[i] = share.part / share.whole;
        series.wholes[i] = share.whole;
    }
    return series;
}

/* About the first replicate, and over those in which both are defined. */
static double covariance(const double *first, const double *second)
{
    double sum = 0, count = 0;
    for (size_t i = 1; i < REPLICATES; i++) {
        const double product = (first[i] - *first) * (second[i] - *second);
        sum += isnan(product) ? 0 : product;
        count += !isnan(product);
    }
    return sum / count;
}

/* Student's 97.5% point, to 1% from four degrees of freedom on. */
static double quantile(double freedom)
{
    const double step = 1 / fmax(freedom, 1);
    return 1.959964 + step * (2.372272 + step * 2.822499);
}

static double lower_bound(double value, double size, double z)
{
    const double count = value * size;
    return value > 0
               ? (count + z * z / 2 - z * sqrt(count * (1 - value) + z * z / 4)) / (size + z * z)
               : 0;
}

/* The variance is itself uncertain, by how few people there are and how few of them the model gets
 * wrong. So a share's is drawn towards that of two errors of a whole person each, and the others
 * have only as many degrees of freedom as errors. */
static json_t *interval_of(double value, const struct series *series, const struct figure *figure)
{
    const double examples = *series->wholes,
                 people = examples * examples / covariance(series->wholes, series->wholes),
                 variance = covariance(series->values, series->values),
                 rarer = fmin(value, 1 - value);
    double size = people, z = quantile(INFINITY);
    if (variance > 1e-16 && rarer > 0) {
        size = value * (1 - value) / variance;
        const double errors = size * rarer;
        const bool is_share = figure->kind != AREA && figure->kind != MEAN;
        z = quantile(is_share ? people - 1 : fmin(people - 1, fmax(errors, 4)));
        size = is_share ? fmin((errors + 2) / (rarer + 2 / people), examples) : size;
    }
    return json_pack("[oo]", json_real_or_null(lower_bound(value, size, z)),
                     json_real_or_null(1 - lower_bound(1 - value, size, z)));
}

static bool set_interval(json_t *home, const char *key, json_t *interval)
{
    if (!json_object_get(home, INTERVALS_KEY))
        json_object_set_new(home, INTERVALS_KEY, json_object());
    return json_object_set_new(json_object_get(home, INTERVALS_KEY), key, interval) == 0;
}

static json_t *sums_as_text(const double *sums, size_t count)
{
    struct bytes text = {0};
    bool written = true;
    for (size_t i = 0; written && i < count; i++) {
        const struct name number = name_of("%lld ", llround(sums[i]));
        written = bytes_append(&text, number.text, strlen(number.text), &(struct error){0});
    }
    json_t *string = written ? json_stringn((char *)text.data, text.size) : NULL;
    free(text.data);
    return string;
}

bool resampled_read(const json_t *scores, size_t classes, double *sums)
{
    const char *text = json_text_at(scores, RESAMPLED_KEY);
    for (size_t i = 0; i < resampled_count(classes); i++) {
        char *end;
        sums[i] += (double)strtoll(text, &end, 10);
        if (end == text)
            return false;
        text = end;
    }
    return strcmp(text, " ") == 0;
}

static size_t class_count(const json_t *scores)
{
    return json_array_size(json_object_get(scores, PER_CLASS_KEY));
}

/* Where a site has withheld its classes, the accuracy is of more examples than the sums are. */
static bool is_covered(struct resampled self, const struct figure *figure, bool knows_ranking)
{
    if (figure->kind == ACCURACY)
        return *self.sums == json_number_at(self.scores, "pictures");
    return knows_ranking || (figure->kind == MEAN ? figures[figure->which] : *figure).kind != AREA;
}

bool intervals_add(json_t *scores, const double *sums, bool knows_ranking, struct error *err)
{
    const struct resampled self = {scores, sums, class_count(scores)};
    bool added = true;
    for (size_t label = 0; label < self.classes; label++) {
        json_t *entry = json_array_get(json_object_get(scores, PER_CLASS_KEY), label);
        if (json_object_get(entry, "threshold"))
            added &= json_object_set_new(
                         entry, "at_threshold",
                         rates_describe((struct two_by_two){*sums, sums[row_start(label, PRESENT)],
                                                            sums[row_start(label, ABOVE)],
                                                            sums[row_start(label, FOUND)]})) == 0;
        FOR_EACH_FIGURE (figure) {
            if (!has_figure(self, figure, label) || !is_covered(self, figure, knows_ranking))
                continue;
            json_t *home = home_of(scores, figure, label);
            const struct series series = series_of(self, figure, label);
            added &= set_interval(home, figure->key,
                                  interval_of(json_number_at(home, figure->key), &series, figure));
        }
    }
    return (added && json_object_set_new(scores, RESAMPLED_KEY,
                                         sums_as_text(sums, resampled_count(self.classes))) == 0) ||
           fail_memory(err);
}

/* How far its interval reaches below the figure, or above. NaN if it has none. */
static double reach(const json_t *home, const char *key, bool upwards)
{
    const json_t *bound =
        json_array_get(json_object_get(json_object_get(home, INTERVALS_KEY), key), upwards);
    return json_is_number(bound) ? fabs(json_number_value(bound) - json_number_at(home, key)) : NAN;
}

/* From the two intervals and their correlation (Newcombe's square-and-add). */
static bool add_difference(json_t *into, const struct resampled both[2], bool are_paired,
                           const struct figure *figure, size_t label)
{
    const char *key = figure->key;
    const json_t *first = home_of(both[0].scores, figure, label),
                 *second = home_of(both[1].scores, figure, label);
    /* A stored figure has fifteen digits, and a pooled one more. */
    const double difference =
        round(1e12 * (json_number_or_nan(first, key) - json_number_or_nan(second, key))) / 1e12 +
        0.0;
    if (!into || !json_object_get(first, key))
        return true;
    if (json_object_set_new(into, key, json_real_or_null(difference)) != 0)
        return false;
    if (!are_paired || isnan(reach(first, key, true) + reach(second, key, true)))
        return true;
    const struct series one = series_of(both[0], figure, label),
                        other = series_of(both[1], figure, label);
    const double scale = sqrt(covariance(one.values, one.values) *
                              covariance(other.values, other.values)),
                 correlation = scale > 1e-16 ? covariance(one.values, other.values) / scale : 0;
    double reaches[2];
    for (int upwards = 0; upwards < 2; upwards++) {
        const double a = reach(first, key, upwards), b = reach(second, key, !upwards);
        reaches[upwards] = sqrt(fmax(a * a - 2 * correlation * a * b + b * b, 0));
    }
    return set_interval(into, key,
                        json_pack("[oo]", json_real_or_null(difference - reaches[0]),
                                  json_real_or_null(difference + reaches[1])));
}

/* The same people, and so the same weights, give each replicate the same number of each class. */
static bool have_same_people(const struct resampled both[2])
{
    bool same = true;
    for (size_t label = 0; label < both->classes; label++)
        for (size_t at = row_start(label, PRESENT); at < row_start(label, PRESENT + 1); at++)
            same &= both[0].sums[at] == both[1].sums[at];
    return same;
}

json_t *scores_difference(const json_t *first, const json_t *second, struct error *err)
{
    const size_t classes = class_count(first), count = resampled_count(classes);
    double *sums = allocate(classes <= MAX_RESAMPLED_CLASSES ? count : 0, 2 * sizeof *sums, err);
    if (!sums)
        return NULL;
    const bool are_read = classes <= MAX_RESAMPLED_CLASSES &&
                          resampled_read(first, classes, sums) &&
                          resampled_read(second, classes, sums + count);
    const struct resampled both[] = {{first, sums, classes},
                                     {second, are_read ? sums + count : NULL, classes}};
    const bool are_paired = are_read && have_same_people(both);
    json_t *difference = json_pack("{s[]}", PER_CLASS_KEY);
    bool made = difference != NULL;
    for (size_t label = 0; made && label < classes; label++) {
        made = json_array_append_new(
                   json_object_get(difference, PER_CLASS_KEY),
                   json_pack("{sO?}", "name",
                             json_object_get(home_of(first, figures, label), "name"))) == 0;
        FOR_EACH_FIGURE (figure)
            made = made && add_difference(home_of(difference, figure, label), both, are_paired,
                                          figure, label);
    }
    free(sums);
    return json_keep_if(difference, made || fail_memory(err));
}
