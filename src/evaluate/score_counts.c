#include "evaluate/score_counts.h"

#include <stdlib.h>
#include <string.h>

#include "evaluate/class_scores.h"
#include "evaluate/figures.h"
#include "evaluate/histogram.h"
#include "evaluate/output_scores.h"
#include "evaluate/pooling.h"

/* A figure goes as its product with the samples, in a whole part and a fraction, and those samples.
 */
enum { WHOLE, FRACTION, WEIGHT, FIGURE_COUNTS };
enum { PRESENT, PREDICTED, RIGHT, CLASS_COUNTS };

/* The sum of a hundred is still exact as a double. */
#define LARGEST_COUNT 0x1p46

/* A sum of any size goes as so many digits to that base, half of them after the point. Those of the
 * outputs follow two others. */
enum { PLACES = 4 };
enum { SAMPLES, LOSS, FIRST_SUM };

static struct name prefix_of(enum evaluation_data data, const char *kind)
{
    return name_of("%s.%s", data_name(data), kind);
}

/* Zeros, or NULL. */
static double *add_counts(struct checkpoint *counts, struct name prefix, const char *name,
                          size_t length, struct error *err)
{
    struct tensor *tensor =
        checkpoint_add(counts, prefix.text, name, dtype_named("F64"), 1, &length, err);
    return tensor ? (tensor->data = allocate(length, sizeof(double), err)) : NULL;
}

static bool add_figures(json_t *scores, enum evaluation_data data, struct checkpoint *counts,
                        struct error *err)
{
    const double samples = json_number_at(scores, "samples");
    const char *name;
    const json_t *value;
    json_object_foreach (scores, name, value) {
        /* Zeros would count towards the threshold, and leave the others' sum bare. */
        if (!is_figure_name(name) || !json_is_number(value))
            continue;
        double *figure = add_counts(counts, prefix_of(data, "figure."), name, FIGURE_COUNTS, err);
        const double product = samples * json_number_value(value);
        if (!figure)
            return false;
        if (fabs(product) >= LARGEST_COUNT)
            return fail(err, "secure_aggregation cannot send a figure as large as this %s, %g",
                        name, json_number_value(value));
        figure[WHOLE] = floor(product);
        figure[FRACTION] = round((product - floor(product)) * LARGEST_COUNT);
        figure[WEIGHT] = samples;
    }
    return true;
}

static bool add_classes(json_t *scores, enum evaluation_data data, struct checkpoint *counts,
                        struct error *err)
{
    struct class_scores own = {0};
    json_t *list = json_build(err, "[O]", scores);
    const bool has_histograms = json_object_get(scores, HISTOGRAMS_KEY);
    bool added = list && class_scores_read(&own, list, err);
    json_decref(list);
    const size_t classes = own.classes, bins = dense_bins(classes),
                 cells = own.confusion ? classes * classes : 0;
    double *tallies = added ? add_counts(counts, prefix_of(data, "classes"), "",
                                         CLASS_COUNTS * classes, err)
                            : NULL,
           *confusion = add_counts(counts, prefix_of(data, "confusion"), "", cells, err),
           *histograms = add_counts(counts, prefix_of(data, "histograms"), "",
                                    has_histograms ? 2 * bins * classes : 0, err);
    added = tallies && confusion && histograms;
    for (size_t label = 0; added && label < classes; label++, tallies += CLASS_COUNTS) {
        tallies[PRESENT] = (double)own.counts[label].present;
        tallies[PREDICTED] = (double)own.counts[label].predicted;
        tallies[RIGHT] = (double)own.counts[label].right;
        added = !has_histograms ||
                histograms_to_dense(scores, label, histograms + 2 * bins * label, bins, err);
    }
    for (size_t cell = 0; added && cell < cells; cell++)
        confusion[cell] = (double)own.confusion[cell];
    class_scores_release(&own);
    return added;
}

static double sum_at(const json_t *scores, size_t index)
{
    if (index < FIRST_SUM)
        return json_number_at(scores, "samples") *
               (index == LOSS ? json_number_or_nan(scores, "loss") : 1);
    const json_t *sum = json_array_get(json_object_get(scores, SUMS_KEY), index - FIRST_SUM);
    return json_is_number(sum) ? json_number_value(sum) : NAN;
}

static bool add_sums(const json_t *scores, enum evaluation_data data, struct checkpoint *counts,
                     struct error *err)
{
    const size_t count = FIRST_SUM + json_array_size(json_object_get(scores, SUMS_KEY));
    for (size_t i = 0; i < count; i++)
        if (isnan(sum_at(scores, i))) /* As with a figure, zeros are no stand-in. */
            return true;
    double *digits = add_counts(counts, prefix_of(data, "sums"), "", count * PLACES, err);
    for (size_t i = 0; digits && i < count; i++) {
        double rest = sum_at(scores, i) / LARGEST_COUNT;
        if (fabs(rest) >= LARGEST_COUNT)
            return fail(err,
                        "secure_aggregation cannot send a sum of errors or targets as large as %g",
                        sum_at(scores, i));
        for (size_t place = 0; place < PLACES; place++)
            rest = modf(rest, &digits[i * PLACES + place]) * LARGEST_COUNT;
    }
    return digits != NULL;
}

bool scores_to_counts(json_t *scores, enum evaluation_data data, const struct config *config,
                      struct checkpoint *counts, struct error *err)
{
    if (scores_count(scores) == 0)
        return true;
    /* The last is of the samples. */
    double *sites =
        add_counts(counts, prefix_of(data, "sites"), "", (size_t)config->num_partitions + 1, err);
    if (!sites)
        return false;
    sites[json_integer_at(scores, "worker")] = 1;
    sites[config->num_partitions] = json_number_at(scores, "samples");
    const bool is_exact = json_object_get(scores, "classes") && config->partition == PARTITION_OWN;
    if (is_exact && is_scored_by_sums(config->task))
        return add_sums(scores, data, counts, err) && checkpoint_sort(counts, err);
    return add_figures(scores, data, counts, err) &&
           (!is_exact || add_classes(scores, data, counts, err)) && checkpoint_sort(counts, err);
}

/* Empty if there is none. */
static struct tensor find_counts(const struct checkpoint *counts, enum evaluation_data data,
                                 const char *kind)
{
    const struct tensor *found = checkpoint_find(counts, prefix_of(data, kind).text);
    return found ? *found : (struct tensor){0};
}

static json_t *take_means(const struct checkpoint *counts, enum evaluation_data data,
                          struct error *err)
{
    const struct name prefix = prefix_of(data, "figure.");
    json_t *means = json_object();
    for (size_t i = 0; i < counts->count; i++) {
        const struct tensor *each = &counts->tensors[i];
        const double *figure = each->data;
        if (starts_with(each->name, prefix.text) && each->count == FIGURE_COUNTS)
            means = json_with(means, each->name + strlen(prefix.text),
                              json_real_or_null((figure[WHOLE] + figure[FRACTION] / LARGEST_COUNT) /
                                                figure[WEIGHT]));
    }
    return json_or_fail(means, err);
}

static json_t *describe_classes(const struct run *run, const struct checkpoint *counts,
                                enum evaluation_data data, const json_t *means, double samples,
                                struct error *err)
{
    const struct tensor tallies = find_counts(counts, data, "classes"),
                        confusion = find_counts(counts, data, "confusion"),
                        histograms = find_counts(counts, data, "histograms");
    const size_t classes = tallies.count / CLASS_COUNTS, bins = dense_bins(classes);
    struct class_scores sum;
    json_t *names = NULL, *described = NULL;
    if (class_scores_create(&sum, classes, confusion.count == classes * classes, err) &&
        checkpoint_get_json(run->model, "classes", &names, err)) {
        for (size_t label = 0; label < classes; label++) {
            const double *own = (const double *)tallies.data + CLASS_COUNTS * label;
            sum.counts[label] = (struct class_counts){
                (size_t)own[PRESENT], (size_t)own[PREDICTED], (size_t)own[RIGHT],
                histograms.count == 2 * bins * classes
                    ? dense_auc((const double *)histograms.data + 2 * bins * label, bins)
                    : NAN};
            sum.metrics.samples += sum.counts[label].present;
            sum.metrics.correct += sum.counts[label].right;
        }
        if ((sum.is_multilabel = run->config->task == TASK_MULTILABEL))
            sum.metrics.samples = (size_t)samples;
        for (size_t cell = 0; sum.confusion && cell < confusion.count; cell++)
            sum.confusion[cell] = (size_t)((const double *)confusion.data)[cell];
        sum.metrics.loss = json_number_or_nan(means, "loss") * (double)sum.metrics.samples;
        described = class_scores_describe(&sum, names, err);
    }
    if (described)
        described = json_or_fail(json_with(described, SITE_MEAN "auc",
                                           json_real_or_null(json_number_or_nan(means, "auc"))),
                                 err);
    json_decref(names);
    class_scores_release(&sum);
    return described;
}

static double read_sum(struct tensor sums, size_t index)
{
    double sum = 0;
    for (size_t place = PLACES; place-- > 0;)
        sum = sum / LARGEST_COUNT + ((const double *)sums.data)[index * PLACES + place];
    return sum * LARGEST_COUNT;
}

/* If a site's sums are missing, the others' would pass for those of all, so each figure is null. */
static json_t *describe_sums(const struct run *run, struct tensor sums, double samples,
                             struct error *err)
{
    struct output_scores all = {0};
    json_t *names = NULL, *described = NULL;
    if (checkpoint_get_json(run->model, "classes", &names, err) &&
        output_scores_create(&all, run->config->task, json_array_size(names), err)) {
        const size_t count = all.outputs * SUMS_PER_OUTPUT;
        const bool is_whole = sums.data && sums.count == (FIRST_SUM + count) * PLACES &&
                              read_sum(sums, SAMPLES) == samples;
        all.metrics =
            (struct metrics){is_whole ? read_sum(sums, LOSS) : NAN, .samples = (size_t)samples};
        for (size_t i = 0; i < count; i++)
            all.sums[i] = is_whole ? read_sum(sums, FIRST_SUM + i) : NAN;
        described = output_scores_describe(&all, names, err);
    }
    json_decref(names);
    free(all.sums);
    return described;
}

/* Takes over `means`, which may be NULL. */
static json_t *describe(const struct run *run, const struct checkpoint *counts,
                        enum evaluation_data data, json_t *means, double samples, struct error *err)
{
    const struct config *config = run->config;
    const struct tensor sums = find_counts(counts, data, "sums");
    json_t *described = NULL;
    if (means && find_counts(counts, data, "classes").count > 0)
        described = describe_classes(run, counts, data, means, samples, err);
    else if (means && is_scored_by_sums(config->task) &&
             (sums.count > 0 || json_object_size(means) == 0))
        described = describe_sums(run, sums, samples, err);
    else
        return means;
    json_decref(means);
    return described;
}

bool scores_from_counts(const struct run *run, const struct checkpoint *counts,
                        enum evaluation_data data, json_t **pooled, struct error *err)
{
    const struct tensor found = find_counts(counts, data, "sites");
    const double *sites = found.data;
    const size_t workers = (size_t)run->config->num_partitions;
    *pooled = NULL;
    if (!sites || found.count != workers + 1)
        return true;
    json_t *ids = json_array();
    for (size_t id = 0; id < workers; id++)
        if (sites[id] > 0)
            ids = json_appended(ids, json_pack("{sI}", "worker", (json_int_t)id));
    *pooled = describe(run, counts, data, take_means(counts, data, err), sites[workers], err);
    const bool is_listed = json_object_set_new(*pooled, "sites", ids) == 0;
    return *pooled && ((is_listed &&
                        json_object_set_new(*pooled, "samples",
                                            json_integer((json_int_t)sites[workers])) == 0 &&
                        scores_name_means(*pooled, run->config)) ||
                       fail_memory(err));
}
