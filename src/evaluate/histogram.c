#include "evaluate/histogram.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum { BINS_PER_LOGIT = 1 << 20, MAX_LOGIT = 1000, MAX_BINS = 1024, MAX_BIN_TEXT = 32 };

int32_t histogram_bin(double probability)
{
    const double logit = log(probability) - log1p(-probability);
    return (int32_t)floor(BINS_PER_LOGIT * fmin(fmax(logit, -MAX_LOGIT), MAX_LOGIT));
}

static int ascending(const void *first, const void *second)
{
    const int32_t a = *(const int32_t *)first, b = *(const int32_t *)second;
    return (a > b) - (a < b);
}

/* Of many images, each run of neighbours goes into the bin of its middle one. That moves no image
 * past more than 1 / MAX_BINS of them, however the scores are spread. */
json_t *histogram_of(int32_t *bins, size_t count)
{
    char text[MAX_BINS * MAX_BIN_TEXT];
    const size_t run = 2 * (count / MAX_BINS) + 1;
    size_t length = 0;
    int64_t previous = 0;
    qsort(bins, count, sizeof *bins, ascending);
    for (size_t first = 0, end; first < count; first = end) {
        end = min_size(first + run, count);
        const int32_t bin = bins[first + (end - first) / 2];
        while (end < count && bins[end] == bin)
            end++;
        length += (size_t)snprintf(text + length, MAX_BIN_TEXT, "%" PRId64 ":%zu ", bin - previous,
                                   end - first);
        previous = bin;
    }
    return json_stringn(text, length);
}

enum truth { OWN, OTHERS, TRUTHS };

struct bin {
    double place, count;
    enum truth truth;
};

static bool read_bins(struct bytes *bins, const char *text, enum truth truth, struct error *err)
{
    struct bin bin = {.truth = truth};
    for (char *end; text && *text; text = end) {
        bin.place += (double)strtoll(text, &end, 10);
        if (*end != ':')
            break;
        bin.count = (double)strtoull(end + 1, &end, 10);
        if (!bytes_append(bins, &bin, sizeof bin, err))
            return false;
    }
    return true;
}

static int by_place(const void *first, const void *second)
{
    const double a = ((const struct bin *)first)->place, b = ((const struct bin *)second)->place;
    return (a > b) - (a < b);
}

/* The share of pairs in which the class's own image ranks higher. A tie is a half. */
static double rank_pairs(const struct bin *bins, size_t count, double own, double others)
{
    double below[TRUTHS] = {0}, pairs = 0;
    for (size_t at = 0; at < count;) {
        double here[TRUTHS] = {0};
        for (const double place = bins[at].place; at < count && bins[at].place == place; at++)
            here[bins[at].truth] += bins[at].count;
        pairs += here[OWN] * (below[OTHERS] + here[OTHERS] / 2);
        below[OWN] += here[OWN];
        below[OTHERS] += here[OTHERS];
    }
    return below[OWN] == own && below[OTHERS] == others ? pairs / (own * others) : NAN;
}

static bool read_pair(struct bytes *bins, const json_t *site, size_t label, struct error *err)
{
    const json_t *pair = json_array_get(json_object_get(site, HISTOGRAMS_KEY), label);
    return read_bins(bins, json_string_value(json_array_get(pair, OWN)), OWN, err) &&
           read_bins(bins, json_string_value(json_array_get(pair, OTHERS)), OTHERS, err);
}

/* They are narrowest around a logit of 0. */
bool histograms_to_dense(const json_t *site, size_t label, double *dense, size_t count,
                         struct error *err)
{
    struct bytes bins = {0};
    const bool read = read_pair(&bins, site, label, err);
    for (size_t i = 0; i < bins.size / sizeof(struct bin); i++) {
        const struct bin bin = ((const struct bin *)bins.data)[i];
        const double place = (1 + asinh(bin.place / BINS_PER_LOGIT) / asinh(MAX_LOGIT)) / 2;
        dense[bin.truth * count + min_size((size_t)(fmax(place, 0) * (double)count), count - 1)] +=
            bin.count;
    }
    free(bins.data);
    return read;
}

/* The outermost bins hold probabilities of just 0 and 1, which are true ties. */
double dense_auc(const double *dense, size_t bins)
{
    const double *others = dense + bins;
    double own = 0, below = 0, pairs = 0, ties = 0;
    for (size_t bin = 0; bin < bins; bin++) {
        pairs += dense[bin] * (below + others[bin] / 2);
        ties += bin > 0 && bin + 1 < bins ? dense[bin] * others[bin] : 0;
        own += dense[bin];
        below += others[bin];
    }
    return ties / 2 <= 0.002 * own * below ? pairs / (own * below) : NAN;
}

bool histograms_auc(const json_t *sites, size_t label, size_t own, size_t others, double *auc,
                    struct error *err)
{
    struct bytes bins = {0};
    bool read = true;
    for (size_t i = 0; read && i < json_array_size(sites); i++)
        read = read_pair(&bins, json_array_get(sites, i), label, err);
    const size_t count = bins.size / sizeof(struct bin);
    if (count > 0)
        qsort(bins.data, count, sizeof(struct bin), by_place);
    *auc = rank_pairs((const void *)bins.data, count, (double)own, (double)others);
    free(bins.data);
    return read;
}
