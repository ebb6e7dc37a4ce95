#include "train/description.h"

#include <string.h>

static bool set_triple(struct checkpoint *checkpoint, const char *key, const double values[3],
                       struct error *err)
{
    json_t *list = json_pack("[fff]", values[0], values[1], values[2]);
    bool set = checkpoint_set_json(checkpoint, key, list, err);
    json_decref(list);
    return set;
}

static bool set_preparation(struct checkpoint *checkpoint, const struct preparation *preparation,
                            struct error *err)
{
    json_t *json = json_or_fail(preparation_to_json(preparation), err);
    const bool set = json && (json_object_size(json) == 0 ||
                              checkpoint_set_json(checkpoint, "preparation", json, err));
    json_decref(json);
    return set;
}

static bool get_preparation(const struct checkpoint *checkpoint, struct preparation *preparation,
                            struct error *err)
{
    json_t *json;
    const bool got = checkpoint_get_json(checkpoint, "preparation", &json, err) &&
                     (!json || preparation_from_json(preparation, json, err));
    json_decref(json);
    return got;
}

bool description_write(const struct description *description, struct checkpoint *checkpoint,
                       struct error *err)
{
    return checkpoint_set_text(checkpoint, "model", description->model, err) &&
           (json_array_size(description->layers) == 0 ||
            checkpoint_set_json(checkpoint, "layers", description->layers, err)) &&
           checkpoint_set_json(checkpoint, "classes", description->classes, err) &&
           checkpoint_set_number(checkpoint, "image_size", (double)description->image_size, err) &&
           set_triple(checkpoint, "normalize_mean", description->normalization.mean, err) &&
           set_triple(checkpoint, "normalize_std", description->normalization.deviation, err) &&
           set_preparation(checkpoint, &description->preparation, err) &&
           (!description->group_norm ||
            checkpoint_set_text(checkpoint, "normalization", "group", err)) &&
           (!description->score_mirrored ||
            checkpoint_set_text(checkpoint, "score_mirrored", "true", err));
}

static bool get_triple(const struct checkpoint *checkpoint, const char *key, double values[3],
                       struct error *err)
{
    json_t *list;
    const bool got = checkpoint_get_json(checkpoint, key, &list, err);
    if (json_unpack(list, "[FFF!]", &values[0], &values[1], &values[2]) != 0)
        values[0] = values[1] = values[2] = NAN;
    json_decref(list);
    return got;
}

static bool is_list_of_names(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_string(json_array_get(list, i)))
            return false;
    return json_array_size(list) > 0 && json_array_size(list) <= MAX_CLASSES;
}

bool description_read_partial(struct description *description, const struct checkpoint *checkpoint,
                              struct error *err)
{
    const struct model *model = model_find(checkpoint_text(checkpoint, "model"));
    const double side = checkpoint_number(checkpoint, "image_size", 0);
    *description =
        (struct description){.model = model ? model->name : NULL,
                             .image_size = side >= 1 && side <= MAX_IMAGE_SIZE ? (size_t)side : 0};
    description->group_norm = strcmp(checkpoint_text(checkpoint, "normalization"), "group") == 0;
    description->score_mirrored =
        strcmp(checkpoint_text(checkpoint, "score_mirrored"), "true") == 0;
    if (!checkpoint_get_json(checkpoint, "layers", &description->layers, err) ||
        !checkpoint_get_json(checkpoint, "classes", &description->classes, err))
        return false;
    if (!is_list_of_names(description->classes)) {
        json_decref(description->classes);
        description->classes = NULL;
    }
    return get_preparation(checkpoint, &description->preparation, err) &&
           get_triple(checkpoint, "normalize_mean", description->normalization.mean, err) &&
           get_triple(checkpoint, "normalize_std", description->normalization.deviation, err);
}

bool description_read(struct description *description, const struct checkpoint *checkpoint,
                      struct error *err)
{
    if (!description_read_partial(description, checkpoint, err))
        return false;
    return (description->model && description->image_size > 0 && description->classes &&
            !isnan(description->normalization.mean[0]) &&
            !isnan(description->normalization.deviation[0])) ||
           fail_usage(err, "it does not say which model, classes and preprocessing it is for");
}

void description_release(struct description *description)
{
    json_decref(description->layers);
    json_decref(description->classes);
    *description = (struct description){0};
}

static void append_difference(char *buffer, size_t size, const char *key, struct name theirs,
                              struct name ours)
{
    if (strcmp(theirs.text, ours.text) != 0)
        append_text(buffer, size, "%s%s: %s (here %s)", *buffer ? ", " : "", key, theirs.text,
                    ours.text);
}

/* Values are compared as they are shown, so setting what is shown always settles it. */
static struct name triple_text(const double values[3])
{
    return name_of("[%g, %g, %g]", values[0], values[1], values[2]);
}

static struct name range_text(const struct preparation *preparation)
{
    return has_pixel_range(preparation)
               ? name_of("[%g, %g]", preparation->range.low, preparation->range.high)
               : name_of("[]");
}

void description_append_differences(char *buffer, size_t size, const struct description *theirs,
                                    const struct description *ours)
{
    const struct normalization *then = &theirs->normalization, *now = &ours->normalization;
    if (!isnan(then->mean[0]))
        append_difference(buffer, size, "normalize_mean", triple_text(then->mean),
                          triple_text(now->mean));
    if (!isnan(then->deviation[0]))
        append_difference(buffer, size, "normalize_std", triple_text(then->deviation),
                          triple_text(now->deviation));
    if (theirs->image_size == 0)
        return;
    append_difference(buffer, size, "image_size", name_of("%zu", theirs->image_size),
                      name_of("%zu", ours->image_size));
    append_difference(buffer, size, "normalization",
                      name_of(theirs->group_norm ? "group" : "batch"),
                      name_of(ours->group_norm ? "group" : "batch"));
    append_difference(buffer, size, "fit", name_of("%s", fit_name(theirs->preparation.fit)),
                      name_of("%s", fit_name(ours->preparation.fit)));
    append_difference(buffer, size, "pixel_range", range_text(&theirs->preparation),
                      range_text(&ours->preparation));
}
