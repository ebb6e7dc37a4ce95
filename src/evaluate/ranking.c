#include "evaluate/ranking.h"

#include <stdlib.h>

#include "evaluate/histogram.h"

static const double tolerance = 0.002;

/* A curve leaves out points that are nearer than this to the one before. */
static const double finest_step = 0.01;

enum { CALIBRATION_BINS = 10 };

static bool read_histogram(struct bytes *ranks, const json_t *text, enum truth truth,
                           struct error *err)
{
    struct histogram_reader reader = {json_string_value(text)};
    while (histogram_next(&reader)) {
        struct rank rank = {reader.bin};
        rank.count[truth] = reader.count;
        if (!bytes_append(ranks, &rank, sizeof rank, err))
            return false;
    }
    return true;
}

static int descending(const void *first, const void *second)
{
    const double a = ((const struct rank *)first)->bin, b = ((const struct rank *)second)->bin;
    return (a < b) - (a > b);
}

bool ranking_read(struct ranking *self, const json_t *sites, size_t label, struct error *err)
{
    struct bytes list = {0};
    bool read = true;
    for (size_t i = 0; i < json_array_size(sites); i++)
        for (enum truth truth = OWN; read && truth < TRUTHS; truth++)
            read = read_histogram(
                &list, json_array_get(histograms_of(json_array_get(sites, i), label), truth), truth,
                err);
    struct rank *ranks = (void *)list.data;
    const size_t count = read ? list.size / sizeof *ranks : 0;
    *self = (struct ranking){ranks};
    if (count > 0)
        qsort(ranks, count, sizeof *ranks, descending);
    for (size_t i = 0; i < count; i++) {
        const struct rank next = ranks[i];
        if (self->count == 0 || ranks[self->count - 1].bin != next.bin)
            ranks[self->count++] =
                (struct rank){next.bin, {0}, {self->all[OWN], self->all[OTHERS]}};
        for (enum truth truth = OWN; truth < TRUTHS; truth++) {
            ranks[self->count - 1].count[truth] += next.count[truth];
            self->all[truth] += next.count[truth];
        }
    }
    return read;
}

size_t ranking_find(const struct ranking *self, double probability)
{
    const double bin = histogram_bin(probability);
    size_t low = 0;
    for (size_t high = self->count; low + 1 < high;) {
        const size_t middle = low + (high - low) / 2;
        if (self->ranks[middle - 1].bin > bin)
            low = middle;
        else
            high = middle;
    }
    return low;
}

struct areas ranking_areas(const struct ranking *self, bool has_wide_bins)
{
    struct areas sums = {0};
    double tied = 0, best = 0, worst = 0; /* What another order within the bins could change. */
    for (const struct rank *rank = self->ranks; rank && rank < self->ranks + self->count; rank++) {
        const double own = rank->count[OWN], precision = rank_precision(rank),
                     last = rank->above[OWN] + own, middle = last - (own - 1) / 2;
        sums.auc += rank->count[OTHERS] * (rank->above[OWN] + own / 2);
        sums.average_precision += own * precision;
        if (has_wide_bins && own > 0 && !is_certain_bin(rank->bin)) {
            tied += own * rank->count[OTHERS] / 2;
            best += own * (last / (last + rank->above[OTHERS]) - precision);
            worst +=
                own * (precision - middle / (middle + rank->above[OTHERS] + rank->count[OTHERS]));
        }
    }
    const double own = self->all[OWN], pairs = own * self->all[OTHERS];
    return (struct areas){
        tied <= tolerance * pairs ? sums.auc / pairs : NAN,
        pairs > 0 && fmax(best, worst) <= tolerance * own ? sums.average_precision / own : NAN};
}

double ranking_threshold(const struct ranking *self)
{
    double best = 0, threshold = NAN;
    for (size_t i = 1; i < self->count; i++) {
        const struct rank *rank = &self->ranks[i];
        const double gain =
            rank->above[OWN] * self->all[OTHERS] - rank->above[OTHERS] * self->all[OWN];
        if (gain > best) {
            best = gain;
            threshold = (bin_probability(rank[-1].bin) + bin_probability(rank->bin)) / 2;
        }
    }
    return threshold;
}

struct curve {
    json_t *xs, *ys;
    double x, y; /* Of its last point. */
};

static struct curve curve_begin(void)
{
    return (struct curve){json_array(), json_array(), INFINITY};
}

static void curve_add(struct curve *curve, double x, double y, bool is_needed)
{
    if (is_needed || fabs(x - curve->x) + fabs(y - curve->y) >= finest_step)
        *curve =
            (struct curve){json_appended(curve->xs, json_real_or_null(round(1e4 * x) / 1e4)),
                           json_appended(curve->ys, json_real_or_null(round(1e4 * y) / 1e4)), x, y};
}

/* The share of its own examples, against their mean probability, in even bins of that. */
static struct curve calibration_of(const struct ranking *self)
{
    struct {
        double examples, own, probability;
    } sums[CALIBRATION_BINS] = {0};
    for (size_t i = 0; i < self->count; i++) {
        const struct rank *rank = &self->ranks[i];
        const double probability = bin_probability(rank->bin),
                     examples = rank->count[OWN] + rank->count[OTHERS];
        const size_t at = min_size((size_t)(probability * CALIBRATION_BINS), CALIBRATION_BINS - 1);
        sums[at].examples += examples;
        sums[at].own += rank->count[OWN];
        sums[at].probability += examples * probability;
    }
    struct curve curve = curve_begin();
    for (size_t at = 0; at < CALIBRATION_BINS; at++)
        if (sums[at].examples > 0)
            curve_add(&curve, sums[at].probability / sums[at].examples,
                      sums[at].own / sums[at].examples, true);
    return curve;
}

json_t *ranking_curves(const struct ranking *self)
{
    struct curve roc = curve_begin(), precision = curve_begin(), calibration = calibration_of(self);
    curve_add(&roc, 0, 0, true);
    for (size_t i = 0; i < self->count; i++) {
        const struct rank *rank = &self->ranks[i];
        const double recall = (rank->above[OWN] + rank->count[OWN]) / self->all[OWN];
        curve_add(&roc, (rank->above[OTHERS] + rank->count[OTHERS]) / self->all[OTHERS], recall,
                  i + 1 == self->count);
        curve_add(&precision, recall, rank_precision(rank), i + 1 == self->count);
    }
    return json_pack("{s[oo] s[oo] s[oo]}", "roc", roc.xs, roc.ys, "precision_recall", precision.xs,
                     precision.ys, "calibration", calibration.xs, calibration.ys);
}
