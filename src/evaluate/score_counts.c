#include "evaluate/score_counts.h"

#include <stdlib.h>
#include <string.h>

#include "evaluate/class_scores.h"
#include "evaluate/clinical.h"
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

/* The sums of the outputs follow two others. */
enum { SAMPLES, LOSS, FIRST_SUM };

/* Zeros, or NULL. */
static double *add_counts(struct checkpoint *counts, const char *data, const char *kind,
                          const char *name, size_t length, struct error *err)
{
    struct tensor *tensor = checkpoint_add(counts, name_of("%s.%s", data, kind).text, name,
                                           dtype_named("F64"), 1, &length, err);
    return tensor ? (tensor->data = allocate(length, sizeof(double), err)) : NULL;
}

static bool add_figures(json_t *scores, const char *data, struct checkpoint *counts,
                        struct error *err)
{
    const double samples = json_number_at(scores, "samples");
    const char *name;
    const json_t *value;
    json_object_foreach (scores, name, value) {
        /* Zeros would count towards the threshold, and leave the others' sum bare. */
        if (!is_figure_name(name) || !json_is_number(value))
            continue;
        double *figure = add_counts(counts, data, "figure.", name, FIGURE_COUNTS, err);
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

static bool add_classes(json_t *scores, const char *data, struct checkpoint *counts,
                        struct error *err)
{
    struct class_scores own = {0};
    json_t *list = json_build(err, "[O]", scores);
    const bool has_histograms = json_object_get(scores, HISTOGRAMS_KEY);
    bool added = list && class_scores_read(&own, list, err);
    json_decref(list);
    const size_t classes = own.classes, bins = dense_bins(classes),
                 cells = own.confusion ? classes * classes : 0;
    double *tallies =
               added ? add_counts(counts, data, "classes", "", CLASS_COUNTS * classes, err) : NULL,
           *confusion = add_counts(counts, data, "confusion", "", cells, err),
           *histograms = add_counts(counts, data, "histograms", "",
                                    has_histograms ? 2 * bins * classes : 0, err);
    added = tallies && confusion && histograms;
    for (size_t label = 0; added && label < classes; label++, tallies += CLASS_COUNTS) {
        tallies[PRESENT] = (double)own.counts[label].present;
        tallies[PREDICTED] = (double)own.counts[label].predicted;
        tallies[RIGHT] = (double)own.counts[label].right;
        for (enum truth truth = OWN; has_histograms && truth < TRUTHS; truth++, histograms += bins)
            histogram_to_dense(json_array_get(histograms_of(scores, label), truth), histograms,
                               bins);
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

static bool add_sums(const json_t *scores, const char *data, struct checkpoint *counts,
                     struct error *err)
{
    const size_t count = FIRST_SUM + json_array_size(json_object_get(scores, SUMS_KEY));
    for (size_t i = 0; i < count; i++)
        if (isnan(sum_at(scores, i))) /* As with a figure, zeros are no stand-in. */
            return true;
    double *digits = add_counts(counts, data, "sums", "", count * WIDE_DIGITS, err);
    for (size_t i = 0; digits && i < count; i++)
        if (!wide_split(sum_at(scores, i), digits + i * WIDE_DIGITS))
            return fail(err,
                        "secure_aggregation cannot send a sum of errors or targets as large as %g",
                        sum_at(scores, i));
    return digits != NULL;
}

static struct name by_person(const char *data)
{
    return name_of(UNANIMOUS_PREFIX "%s." PER_PERSON_KEY, data);
}

static bool add_people(json_t *scores, const char *data, struct checkpoint *counts,
                       struct error *err)
{
    json_t *people = json_object_get(scores, PER_PERSON_KEY);
    double *size = people ? add_counts(counts, by_person(data).text, "size", "", 1, err) : NULL;
    if (size)
        *size = (double)scores_count(people);
    return !people || (size && add_classes(people, by_person(data).text, counts, err));
}

bool scores_to_counts(json_t *scores, enum evaluation_data which, const struct config *config,
                      struct checkpoint *counts, struct error *err)
{
    if (scores_count(scores) == 0)
        return true;
    const char *data = data_name(which);
    /* The last is of the samples. */
    double *sites = add_counts(counts, data, "sites", "", (size_t)config->num_partitions + 1, err);
    if (!sites)
        return false;
    sites[json_integer_at(scores, "worker")] = 1;
    sites[config->num_partitions] = json_number_at(scores, "samples");
    const bool is_exact =
        json_object_get(scores, "classes") &&
        (config->partition == PARTITION_OWN || json_object_get(scores, HISTOGRAMS_KEY));
    if (is_exact && json_object_get(scores, SUMS_KEY))
        return add_sums(scores, data, counts, err) && checkpoint_sort(counts, err);
    return add_figures(scores, data, counts, err) &&
           (!is_exact ||
            (add_classes(scores, data, counts, err) && add_people(scores, data, counts, err))) &&
           checkpoint_sort(counts, err);
}

/* Empty if there is none. */
static struct tensor find_counts(const struct checkpoint *counts, const char *data,
                                 const char *kind)
{
    const struct tensor *found = checkpoint_find(counts, name_of("%s.%s", data, kind).text);
    return found ? *found : (struct tensor){0};
}

static json_t *take_means(const struct checkpoint *counts, const char *data, struct error *err)
{
    const struct name prefix = name_of("%s.figure.", data);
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

static json_t *list_histograms(struct tensor dense, size_t classes)
{
    const size_t bins = dense_bins(classes);
    const double *pair = dense.data;
    json_t *list = json_array();
    for (size_t at = 0; dense.count == 2 * bins * classes && at < dense.count; at += 2 * bins)
        list = json_appended(list, json_pack("[oo]", histogram_from_dense(pair + at, bins),
                                             histogram_from_dense(pair + at + bins, bins)));
    return list;
}

static json_t *describe_classes(const struct run *run, const struct checkpoint *counts,
                                const char *data, const json_t *means, double samples,
                                struct error *err)
{
    const struct tensor tallies = find_counts(counts, data, "classes"),
                        confusion = find_counts(counts, data, "confusion");
    const size_t classes = tallies.count / CLASS_COUNTS;
    struct class_scores sum;
    json_t *histograms = list_histograms(find_counts(counts, data, "histograms"), classes),
           *names = NULL, *described = NULL;
    if (class_scores_create(&sum, classes, confusion.count == classes * classes, err) &&
        (names = class_names_for(run->model, run->config, classes, err))) {
        for (size_t label = 0; label < classes; label++) {
            const double *own = (const double *)tallies.data + CLASS_COUNTS * label;
            sum.counts[label] = (struct class_counts){(size_t)own[PRESENT], (size_t)own[PREDICTED],
                                                      (size_t)own[RIGHT]};
            sum.metrics.samples += sum.counts[label].present;
            sum.metrics.correct += sum.counts[label].right;
        }
        if ((sum.is_multilabel = !json_object_get(means, "accuracy")))
            sum.metrics.samples = (size_t)samples;
        for (size_t cell = 0; sum.confusion && cell < confusion.count; cell++)
            sum.confusion[cell] = (size_t)((const double *)confusion.data)[cell];
        sum.metrics.loss = json_number_or_nan(means, "loss") * (double)sum.metrics.samples;
        described = class_scores_with_histograms(&sum, names, histograms, true, err);
    }
    json_decref(histograms);
    json_decref(names);
    class_scores_release(&sum);
    return described;
}

static json_t *describe_classifier(const struct run *run, const struct checkpoint *counts,
                                   const char *data, json_t *means, double samples,
                                   struct error *err)
{
    const struct name people = by_person(data);
    const struct tensor size = find_counts(counts, people.text, "size");
    json_t *described = describe_classes(run, counts, data, means, samples, err);
    if (!described)
        return NULL;
    described =
        json_with(described, SITE_MEAN "auc", json_real_or_null(json_number_or_nan(means, "auc")));
    if (size.count == 1)
        described =
            json_with(described, PER_PERSON_KEY,
                      describe_classes(run, counts, people.text, means, *(double *)size.data, err));
    json_object_del(json_object_get(described, PER_PERSON_KEY), "loss");
    return json_or_fail(json_keep_if(described, scores_add_means(described, means, run->config)),
                        err);
}

static double read_sum(struct tensor sums, size_t index)
{
    return wide_join((const double *)sums.data + index * WIDE_DIGITS);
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
        const bool is_whole = sums.data && sums.count == (FIRST_SUM + count) * WIDE_DIGITS &&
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
static json_t *describe(const struct run *run, const struct checkpoint *counts, const char *data,
                        json_t *means, double samples, struct error *err)
{
    const struct config *config = run->config;
    const struct tensor sums = find_counts(counts, data, "sums");
    json_t *described = NULL;
    if (means && find_counts(counts, data, "classes").count > 0)
        described = describe_classifier(run, counts, data, means, samples, err);
    else if (means && is_scored_by_sums(config->task) &&
             (sums.count > 0 || json_object_size(means) == 0))
        described = describe_sums(run, sums, samples, err);
    else
        return means;
    json_decref(means);
    return described;
}

bool scores_from_counts(const struct run *run, const struct checkpoint *counts,
                        enum evaluation_data which, json_t **pooled, struct error *err)
{
    const char *data = data_name(which);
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
