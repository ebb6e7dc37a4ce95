#include "offline/predictions.h"

#include <stdlib.h>
#include <string.h>

#include "base/csv.h"
#include "engine/score.h"

enum { IN_MASK, IN_PREDICTION, IN_BOTH };

struct rows {
    struct predictions *table;
    struct named_examples examples;
};

static void write_figure(FILE *out, double value, bool is_known)
{
    const struct name brief = name_of("%.7g", value); /* So that a target reads as it was given. */
    fputc(',', out);
    if (is_known)
        fprintf(out, "%.*g", strtof(brief.text, NULL) == (float)value ? 7 : 9, value);
}

static void write_class(const struct predictions *self, size_t label, bool is_known)
{
    fputc(',', self->out);
    if (is_known)
        csv_write_text(self->out, "", json_string_value(json_array_get(self->classes, label)));
}

static void write_scores(struct predictions *self, struct named_examples examples, size_t example,
                         const float *outputs)
{
    const struct criterion *criterion = &self->engine->criterion;
    const struct images *images = examples.images;
    const size_t count = json_array_size(self->classes);
    const bool is_known = !examples.is_unlabelled;
    loss_predictions(criterion->task, outputs, count, self->scores);
    if (criterion->task == TASK_MULTICLASS) {
        write_class(self, images->labels[example], is_known);
        write_class(self, loss_choice(criterion, outputs, 0), !isnan(self->scores[0]));
    }
    for (size_t i = 0; criterion->task != TASK_MULTICLASS && i < count; i++)
        write_figure(self->out, is_known ? images->targets[example * count + i] : 0, is_known);
    for (size_t i = 0; i < count; i++)
        write_figure(self->out, self->scores[i], true);
}

/* As "CLASS LENGTH CLASS LENGTH ...", row after row. */
static void write_runs(FILE *out, const struct criterion *criterion, const float *outputs)
{
    const size_t positions = shape_positions(criterion->shape);
    for (size_t start = 0, end = 0; start < positions; start = end) {
        const size_t label = loss_choice(criterion, outputs, start);
        while (++end < positions && loss_choice(criterion, outputs, end) == label)
            ;
        fprintf(out, "%c%zu %zu", start ? ' ' : ',', label, end - start);
    }
}

/* `mask` is NULL if there is none. */
static void write_areas(struct predictions *self, const uint8_t *mask, const float *outputs)
{
    const struct criterion *criterion = &self->engine->criterion;
    const size_t count = json_array_size(self->classes);
    memset(self->areas, 0, count * sizeof *self->areas);
    for (size_t at = 0; at < shape_positions(criterion->shape); at++) {
        const size_t choice = loss_choice(criterion, outputs, at), truth = mask ? mask[at] : choice;
        if (truth == IGNORED_PIXEL)
            continue;
        self->areas[truth][IN_MASK]++;
        self->areas[choice][IN_PREDICTION]++;
        self->areas[truth][IN_BOTH] += choice == truth;
    }
    for (size_t kind = IN_MASK; kind <= IN_BOTH; kind++)
        for (size_t i = 0; i < count; i++)
            write_figure(self->out, (double)self->areas[i][kind], mask || kind == IN_PREDICTION);
    write_runs(self->out, criterion, outputs);
}

static bool write_row(void *context, size_t example, const float *outputs, struct error *err)
{
    struct predictions *self = ((struct rows *)context)->table;
    const struct named_examples examples = ((struct rows *)context)->examples;
    const struct images one = images_slice(examples.images, example, 1);
    csv_write_text(self->out, "", json_string_value(json_array_get(examples.names, example)));
    if (self->engine->criterion.task != TASK_SEGMENTATION)
        write_scores(self, examples, example, outputs);
    else if (images_fetch(&one, NULL, 1, err))
        write_areas(self, examples.is_unlabelled ? NULL : fetched_mask(&one, NULL, 0), outputs);
    else
        return false;
    fputc('\n', self->out);
    return true;
}

bool predictions_add(struct predictions *self, struct named_examples examples, struct error *err)
{
    return predict_each(self->engine, examples.images, write_row, &(struct rows){self, examples},
                        NULL, err);
}

static void write_headings(const struct predictions *self)
{
    static const struct {
        const char *first, *for_each_class[4], *last;
    } tasks[] = {
        [TASK_MULTICLASS] = {"name,target,prediction", {"score_"}, "\n"},
        [TASK_MULTILABEL] = {"name", {"target_", "score_"}, "\n"},
        [TASK_REGRESSION] = {"name", {"target_", "prediction_"}, "\n"},
        [TASK_SEGMENTATION] = {"name", {"target_", "prediction_", "overlap_"}, ",mask\n"},
    };
    const enum task task = self->engine->criterion.task;
    fputs(tasks[task].first, self->out);
    for (const char *const *prefix = tasks[task].for_each_class; *prefix; prefix++) {
        for (size_t i = 0; i < json_array_size(self->classes); i++) {
            fputc(',', self->out);
            csv_write_text(self->out, *prefix, json_string_value(json_array_get(self->classes, i)));
        }
    }
    fputs(tasks[task].last, self->out);
}

static ssize_t pass_on(void *context, const char *data, size_t size)
{
    struct predictions *self = context;
    return output_write(&self->output, data, size, &self->failure) ? (ssize_t)size : 0;
}

bool predictions_begin(struct predictions *self, const char *path, struct engine *engine,
                       const json_t *classes, struct error *err)
{
    *self = (struct predictions){engine, classes};
    if (!output_begin(&self->output, user_paths(), path, err))
        return false;
    self->scores = allocate(json_array_size(classes), sizeof *self->scores, err);
    self->areas = allocate(json_array_size(classes), sizeof *self->areas, err);
    self->out = fopencookie(self, "w", (cookie_io_functions_t){.write = pass_on});
    if (!self->scores || !self->areas || !self->out)
        return predictions_finish(self, fail_memory(err), err);
    write_headings(self);
    return true;
}

bool predictions_finish(struct predictions *self, bool is_whole, struct error *err)
{
    if (self->out)
        fclose(self->out);
    if (is_whole && *self->failure.message) {
        *err = self->failure;
        is_whole = false;
    }
    free(self->scores);
    free(self->areas);
    return output_finish(&self->output, is_whole, PUT_REPLACE, err);
}
