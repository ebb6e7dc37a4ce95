#include "evaluate/output_scores.h"

#include <stdlib.h>

#include "base/memory.h"
#include "evaluate/class_scores.h"

enum { ABSOLUTE_ERROR, SQUARED_ERROR, TARGET, SQUARED_TARGET };
enum { PRESENT, PREDICTED, DICE };

/* A variance below this share of the targets' mean square is lost in the rounding of the sums. */
static const double least_variance = 1e-10;

bool output_scores_create(struct output_scores *self, enum task task, size_t outputs,
                          struct error *err)
{
    *self = (struct output_scores){task, outputs,
                                   allocate(outputs, SUMS_PER_OUTPUT * sizeof(double), err)};
    return self->sums != NULL;
}

void output_scores_add_value(struct output_scores *self, size_t output, double value, double target)
{
    double *sums = self->sums + output * SUMS_PER_OUTPUT;
    sums[ABSOLUTE_ERROR] += fabs(value - target);
    sums[SQUARED_ERROR] += (value - target) * (value - target);
    sums[TARGET] += target;
    sums[SQUARED_TARGET] += target * target;
}

/* As in MONAI, a mask that lacks the class has no Dice for it. */
void output_scores_add_overlap(struct output_scores *self, size_t output, struct overlap overlap)
{
    double *sums = self->sums + output * SUMS_PER_OUTPUT;
    sums[PRESENT] += overlap.present > 0;
    sums[PREDICTED] += overlap.predicted > 0;
    if (overlap.present > 0)
        sums[DICE] += 2 * (double)overlap.right / (double)(overlap.present + overlap.predicted);
}

struct mean {
    double sum, count;
};

/* Gives the figure, which only counts towards the mean if it is defined. */
static json_t *include(struct mean *mean, double figure, bool is_defined)
{
    mean->sum += is_defined ? figure : 0;
    mean->count += is_defined;
    return json_real_or_null(is_defined ? figure : NAN);
}

static json_t *value_of(struct mean mean)
{
    return json_real_or_null(mean.sum / mean.count);
}

static json_t *describe_regression(const struct output_scores *self, const json_t *names)
{
    const double examples = (double)self->metrics.samples;
    struct mean mse = {0}, mae = {0}, r2 = {0};
    json_t *list = json_array();
    for (size_t i = 0; i < self->outputs; i++) {
        const double *sums = self->sums + i * SUMS_PER_OUTPUT,
                     spread = sums[SQUARED_TARGET] - sums[TARGET] * sums[TARGET] / examples;
        list = json_appended(list,
                             json_pack("{sO? sI so so so}", "name", json_array_get(names, i),
                                       "pictures", (json_int_t)self->metrics.samples, "mse",
                                       include(&mse, sums[SQUARED_ERROR] / examples, true), "mae",
                                       include(&mae, sums[ABSOLUTE_ERROR] / examples, true), "r2",
                                       include(&r2, 1 - sums[SQUARED_ERROR] / spread,
                                               spread > least_variance * sums[SQUARED_TARGET])));
    }
    return json_pack("{so so so so}", "mse", value_of(mse), "mae", value_of(mae), "r2",
                     value_of(r2), "classes", list);
}

/* Another site's sums may be anything. */
static json_int_t whole(double count)
{
    return (json_int_t)fmin(fmax(count, 0), 0x1p53);
}

/* The first class is the background, and has no part in the mean. */
static json_t *describe_segmentation(const struct output_scores *self, const json_t *names)
{
    struct mean dice = {0}, background = {0};
    json_t *list = json_array();
    for (size_t i = 0; i < self->outputs; i++) {
        const double *sums = self->sums + i * SUMS_PER_OUTPUT;
        list = json_appended(
            list, json_pack("{sO? sI sI so}", "name", json_array_get(names, i), "pictures",
                            whole(sums[PRESENT]), "predicted", whole(sums[PREDICTED]), "dice",
                            include(i > 0 ? &dice : &background, sums[DICE] / sums[PRESENT],
                                    sums[PRESENT] > 0)));
    }
    return json_pack("{so so}", "dice", value_of(dice), "classes", list);
}

json_t *output_scores_describe(const struct output_scores *self, const json_t *names,
                               struct error *err)
{
    const struct metrics metrics = self->metrics;
    json_t *sums = json_array(),
           *scores = json_pack("{sI so}", "pictures", (json_int_t)metrics.samples, "loss",
                               json_real_or_null(metrics.loss / (double)metrics.samples)),
           *figures = (self->task == TASK_REGRESSION ? describe_regression
                                                     : describe_segmentation)(self, names);
    for (size_t i = 0; i < self->outputs * SUMS_PER_OUTPUT; i++)
        sums = json_appended(sums, json_real_or_null(self->sums[i]));
    scores = json_keep_if(scores, scores && figures && json_merge(scores, figures, KEEP_EXISTING));
    json_decref(figures);
    return json_or_fail(json_with(scores, SUMS_KEY, sums), err);
}

json_t *output_scores_merge(enum task task, const json_t *descriptions, struct error *err)
{
    const json_t *classes = json_object_get(json_array_get(descriptions, 0), "classes"), *each;
    struct output_scores all;
    if (!output_scores_create(&all, task, json_array_size(classes), err))
        return NULL;
    size_t index;
    json_array_foreach (descriptions, index, each) {
        all.metrics.samples += (size_t)json_integer_at(each, "pictures");
        all.metrics.loss += json_number_or_nan(each, "loss") * json_number_at(each, "pictures");
        for (size_t i = 0; i < all.outputs * SUMS_PER_OUTPUT; i++) {
            const json_t *sum = json_array_get(json_object_get(each, SUMS_KEY), i);
            all.sums[i] += json_is_number(sum) ? json_number_value(sum) : NAN;
        }
    }
    json_t *names = class_names_of(json_array_get(descriptions, 0), err),
           *merged = names ? output_scores_describe(&all, names, err) : NULL;
    json_decref(names);
    free(all.sums);
    return merged;
}
