#include "worker/doubts.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_SAMPLED = 256, MAX_NAMED = 3 };

struct scale {
    double squares, count, largest;
};

static void scales_add(struct scale *scales, size_t count, const float *values, size_t each)
{
    for (size_t i = 0; i < count * each; i++) {
        struct scale *scale = &scales[i / each];
        scale->squares += (double)values[i] * values[i];
        scale->count++;
        scale->largest = fmax(scale->largest, fabsf(values[i]));
    }
}

/* A column that is mostly zeros is not small. `names` may be NULL. */
static void warn_of_scales(const struct scale *scales, size_t count, const json_t *names,
                           const char *kind, const char *remedy, struct event_sink events)
{
    char list[512] = "";
    size_t far = 0;
    for (size_t i = 0; i < count; i++) {
        const double size = sqrt(scales[i].squares / scales[i].count);
        const char *name = json_string_value(json_array_get(names, i));
        if ((size > 10 || (size > 0 && scales[i].largest < 0.01)) && far++ < MAX_NAMED)
            append_text(list, sizeof list, "%s'%.80s' is about %g", *list ? ", " : "",
                        name ? name : name_of("%zu", i).text,
                        strtod(name_of("%.2g", size).text, NULL));
    }
    if (far > 0)
        emit(events, EVENT_WARNING,
             "%s are far from unit scale (%zu of %zu: %s), which trains badly; subtract a mean and "
             "divide by a deviation, the same at every site%s",
             kind, far, count, make_printable(list), remedy);
}

static void check_scales(const struct images *images, const struct dataset_index *dataset,
                         bool of_inputs, struct event_sink events)
{
    struct error ignored;
    const struct shape shape = images->form.shape;
    const size_t inputs = of_inputs ? shape.channels : 0,
                 targets = images->form.task == TASK_REGRESSION ? images->form.targets : 0;
    struct scale *scales = allocate(inputs + targets, sizeof *scales, &ignored);
    if (!scales)
        return;
    for (size_t i = 0; i < images->count; i += divide_up(images->count, MAX_SAMPLED)) {
        const struct images one = images_slice(images, i, 1);
        if (of_inputs && images_fetch(&one, NULL, 1, &ignored))
            scales_add(scales, inputs, (const void *)fetched_pixels(&one, NULL, 0),
                       shape_positions(shape));
        scales_add(scales + inputs, targets, one.targets, 1);
    }
    const bool are_columns = shape_positions(shape) == 1;
    warn_of_scales(scales, inputs, are_columns ? dataset->features : NULL,
                   are_columns ? "columns" : "channels", ", or begin the model with a batch norm",
                   events);
    warn_of_scales(scales + inputs, targets, dataset->classes, "targets", "", events);
    free(scales);
}

static bool are_masks_empty(const struct images *images)
{
    struct error ignored;
    for (size_t i = 0; i < images->count; i++) {
        const struct images one = images_slice(images, i, 1);
        if (!images_fetch(&one, NULL, 1, &ignored))
            return false;
        const uint8_t *mask = fetched_mask(&one, NULL, 0);
        for (size_t at = 0; at < shape_positions(images->form.shape); at++)
            if (mask[at] != 0 && mask[at] != IGNORED_PIXEL)
                return false;
    }
    return true;
}

void warn_of_doubtful_data(const struct local_data *data, const struct layout *model,
                           struct event_sink events)
{
    const size_t first = validation_count(data);
    const struct images images = images_slice(&data->images, first, data->images.count - first);
    /* A model that begins with a vector, such as a norm's, scales its input itself. */
    check_scales(&images, data->dataset, images.form.floats && model->entries->tensor->rank > 1,
                 events);
    if (images.form.task == TASK_SEGMENTATION && are_masks_empty(&images))
        emit(events, EVENT_WARNING,
             "all the training masks here are empty, so they teach the model to find nothing; "
             "see that they were saved with each class's number");
}
