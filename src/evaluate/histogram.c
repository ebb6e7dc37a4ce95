#include "evaluate/histogram.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { BINS_PER_LOGIT = 1 << 20, MAX_LOGIT = 1000, RUN_DIVISOR = 512 };

int32_t histogram_bin(double probability)
{
    const double logit = log(probability) - log1p(-probability);
    return (int32_t)floor(BINS_PER_LOGIT * fmin(fmax(logit, -MAX_LOGIT), MAX_LOGIT));
}

double bin_probability(double bin)
{
    return 1 / (1 + exp(-bin / BINS_PER_LOGIT));
}

bool is_certain_bin(double bin)
{
    return bin <= -MAX_LOGIT * BINS_PER_LOGIT || bin_probability(bin) == 1;
}

struct writer {
    struct bytes text;
    int64_t bin;
    bool has_failed;
};

static void write_bin(struct writer *self, int64_t bin, double count)
{
    const struct name entry = name_of("%" PRId64 ":%.0f ", bin - self->bin, count);
    self->has_failed |=
        !bytes_append(&self->text, entry.text, strlen(entry.text), &(struct error){0});
    self->bin = bin;
}

static json_t *finish(struct writer *self)
{
    json_t *text = json_stringn(self->text.data ? (char *)self->text.data : "", self->text.size);
    free(self->text.data);
    return json_keep_if(text, !self->has_failed);
}

static int ascending(const void *first, const void *second)
{
    const int32_t a = *(const int32_t *)first, b = *(const int32_t *)second;
    return (a > b) - (a < b);
}

/* Each run of neighbours goes into the bin of its middle one. For the AUC, that moves no example
 * past more than 1 / 1024 of all; and for the precision, past 1 / 512 of those above it. */
json_t *histogram_of(int32_t *bins, size_t count)
{
    struct writer writer = {0};
    qsort(bins, count, sizeof *bins, ascending);
    for (size_t first = 0, end; first < count; first = end) {
        end = first + 2 * (min_size(count / 2, count - first) / RUN_DIVISOR) + 1;
        const int32_t bin = bins[first + (end - first) / 2];
        while (end < count && bins[end] == bin)
            end++;
        write_bin(&writer, bin, (double)(end - first));
    }
    return finish(&writer);
}

bool histogram_next(struct histogram_reader *reader)
{
    char *end = NULL;
    if (reader->text)
        reader->bin += (double)strtoll(reader->text, &end, 10);
    if (!end || *end != ':')
        return false;
    reader->count = (double)strtoull(end + 1, &end, 10);
    reader->text = end;
    return true;
}

/* They are narrowest around a logit of 0. */
void histogram_to_dense(const json_t *histogram, double *dense, size_t bins)
{
    for (struct histogram_reader reader = {json_string_value(histogram)};
         histogram_next(&reader);) {
        const double place = (1 + asinh(reader.bin / BINS_PER_LOGIT) / asinh(MAX_LOGIT)) / 2;
        dense[min_size((size_t)(fmax(place, 0) * (double)bins), bins - 1)] += reader.count;
    }
}

/* Each goes by its lower edge. */
json_t *histogram_from_dense(const double *dense, size_t bins)
{
    struct writer writer = {0};
    for (size_t at = 0; at < bins; at++)
        if (dense[at] > 0)
            write_bin(&writer,
                      llround(BINS_PER_LOGIT *
                              sinh((2 * (double)at / (double)bins - 1) * asinh(MAX_LOGIT))),
                      dense[at]);
    return finish(&writer);
}
