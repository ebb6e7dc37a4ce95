#include "train/description.h"

#include <string.h>

#include "checkpoint/any_format.h"
#include "config/keys.h"

#define EXPORTED "exported"

static bool read_graph(const char *path, json_t **graph, struct error *err)
{
    struct checkpoint *file = checkpoint_open_any(user_paths(), path, err);
    const bool read = file && checkpoint_get_json(file, "graph", graph, err);
    checkpoint_destroy(file);
    return read;
}

bool description_from_config(struct description *description, const struct config *config,
                             struct error *err)
{
    *description =
        (struct description){config->model_path ? EXPORTED : model_find(config->model_name)->name,
                             json_incref(config->layers),
                             .shape = config_shape(config),
                             .score_mirrored = config->score_mirrored,
                             .group_norm = config->normalization == NORMALIZE_GROUP,
                             .preparation = preparation_from(config),
                             .task = (enum task)config->task,
                             .loss = config_loss(config)};
    for (size_t channel = 0; channel < 3; channel++) {
        description->normalization.mean[channel] =
            config->normalize_mean.values[channel % config->normalize_mean.count];
        description->normalization.deviation[channel] =
            config->normalize_std.values[channel % config->normalize_std.count];
    }
    return !config->model_path || read_graph(config->model_path, &description->graph, err);
}

/* Takes over `json`, which is NULL if memory was short. */
static bool set_new(struct checkpoint *checkpoint, const char *key, json_t *json, struct error *err)
{
    const bool set = json_or_fail(json, err) && checkpoint_set_json(checkpoint, key, json, err);
    json_decref(json);
    return set;
}

static bool set_any(struct checkpoint *checkpoint, const char *key, const json_t *json,
                    struct error *err)
{
    return json_array_size(json) + json_object_size(json) == 0 ||
           checkpoint_set_json(checkpoint, key, json, err);
}

static bool set_choice(struct checkpoint *checkpoint, const char *name, const char *key,
                       int64_t choice, struct error *err)
{
    const struct span word = word_at(key_named(key, err)->words, choice);
    return checkpoint_set_text(checkpoint, name, name_of("%.*s", SPAN(word)).text, err);
}

/* Leaves `*choice` alone if none is recorded. */
static bool get_choice(const struct checkpoint *checkpoint, const char *name, const char *key,
                       int64_t *choice, struct error *err)
{
    const char *word = checkpoint_text(checkpoint, name);
    return !*word || (*choice = find_word(span_of(word), key_named(key, err)->words)) >= 0 ||
           fail(err, "its %s is '%.80s', which this program does not know", name, word);
}

static json_t *per_channel(const double values[3], size_t channels)
{
    return json_pack(channels == 3 ? "[fff]" : "[f]", values[0], values[1], values[2]);
}

static bool set_input(struct checkpoint *checkpoint, const struct description *description,
                      struct error *err)
{
    const struct shape shape = description->shape;
    const struct extent size = {(int64_t)shape.height, (int64_t)shape.width};
    const struct normalization *normalization = &description->normalization;
    if (!set_new(checkpoint, "image_size", extent_type.to_json(NULL, &size), err) ||
        (shape.channels != 3 &&
         !checkpoint_set_number(checkpoint, "channels", (double)shape.channels, err)))
        return false;
    if (description->floats)
        return checkpoint_set_text(checkpoint, "input", "floats", err);
    return set_new(checkpoint, "normalize_mean", per_channel(normalization->mean, shape.channels),
                   err) &&
           set_new(checkpoint, "normalize_std",
                   per_channel(normalization->deviation, shape.channels), err);
}

static bool set_preparation(struct checkpoint *checkpoint, const struct preparation *preparation,
                            struct error *err)
{
    json_t *json = json_or_fail(preparation_to_json(preparation), err);
    const bool set = json && set_any(checkpoint, "preparation", json, err);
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
    json_t *layers = json_or_fail(layers_type.to_json(NULL, &description->layers), err);
    const bool has_layers = layers && set_any(checkpoint, "layers", layers, err);
    json_decref(layers);
    return has_layers && checkpoint_set_text(checkpoint, "model", description->model, err) &&
           set_any(checkpoint, "graph", description->graph, err) &&
           checkpoint_set_json(checkpoint, "classes", description->classes, err) &&
           set_any(checkpoint, "features", description->features, err) &&
           set_any(checkpoint, "label_column", description->label_column, err) &&
           (!description->names_numbers ||
            checkpoint_set_text(checkpoint, "labels", "numbers", err)) &&
           set_input(checkpoint, description, err) &&
           (description->task == TASK_MULTICLASS ||
            set_choice(checkpoint, "task", "task", description->task, err)) &&
           (description->loss == loss_of_task(description->task) ||
            set_choice(checkpoint, "loss_function", "loss", description->loss, err)) &&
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
    const size_t count = json_array_size(list);
    if (json_unpack(list, count == 1 ? "[F!]" : "[FFF!]", &values[0], &values[1], &values[2]) != 0)
        values[0] = NAN;
    if (count == 1 || isnan(values[0]))
        values[1] = values[2] = values[0];
    json_decref(list);
    return got;
}

static bool get_names(const struct checkpoint *checkpoint, const char *key, size_t most,
                      json_t **list, struct error *err)
{
    const bool got = checkpoint_get_json(checkpoint, key, list, err);
    bool is_sound = json_array_size(*list) > 0 && json_array_size(*list) <= most;
    for (size_t i = 0; i < json_array_size(*list); i++)
        is_sound &= json_is_string(json_array_get(*list, i));
    *list = json_keep_if(*list, is_sound);
    return got;
}

static bool get_shape(const struct checkpoint *checkpoint, struct shape *shape, struct error *err)
{
    json_t *size;
    const bool got = checkpoint_get_json(checkpoint, "image_size", &size, err);
    const double channels = checkpoint_number(checkpoint, "channels", 3);
    double height = json_number_value(size), width = height;
    if (json_is_array(size) && json_unpack(size, "[FF!]", &height, &width) != 0)
        height = 0;
    json_decref(size);
    if (fmin(channels, fmin(height, width)) >= 1 && channels <= MAX_AXIS &&
        fmax(height, width) <= (height > 1 ? MAX_IMAGE_SIZE : MAX_AXIS))
        *shape = (struct shape){(size_t)channels, (size_t)height, (size_t)width};
    return got;
}

bool description_read_partial(struct description *description, const struct checkpoint *checkpoint,
                              struct error *err)
{
    const struct model *model = model_find(checkpoint_text(checkpoint, "model"));
    int64_t task = TASK_MULTICLASS, loss = LOSS_OF_TASK;
    *description = (struct description){
        .floats = strcmp(checkpoint_text(checkpoint, "input"), "floats") == 0,
        .score_mirrored = strcmp(checkpoint_text(checkpoint, "score_mirrored"), "true") == 0,
        .names_numbers = strcmp(checkpoint_text(checkpoint, "labels"), "numbers") == 0,
        .group_norm = strcmp(checkpoint_text(checkpoint, "normalization"), "group") == 0};
    if (!checkpoint_get_json(checkpoint, "graph", &description->graph, err) ||
        !get_choice(checkpoint, "task", "task", &task, err) ||
        !get_choice(checkpoint, "loss_function", "loss", &loss, err))
        return false;
    description->model = description->graph ? EXPORTED : model ? model->name : NULL;
    description->task = (enum task)task;
    description->loss = loss == LOSS_OF_TASK ? loss_of_task(description->task) : (enum loss)loss;
    return checkpoint_get_json(checkpoint, "layers", &description->layers, err) &&
           get_names(checkpoint, "classes", MAX_CLASSES, &description->classes, err) &&
           get_names(checkpoint, "features", MAX_AXIS, &description->features, err) &&
           get_names(checkpoint, "label_column", 1, &description->label_column, err) &&
           get_shape(checkpoint, &description->shape, err) &&
           get_preparation(checkpoint, &description->preparation, err) &&
           get_triple(checkpoint, "normalize_mean", description->normalization.mean, err) &&
           get_triple(checkpoint, "normalize_std", description->normalization.deviation, err);
}

bool description_read(struct description *description, const struct checkpoint *checkpoint,
                      struct error *err)
{
    if (!description_read_partial(description, checkpoint, err))
        return false;
    return (description->model && description->shape.channels > 0 && description->classes &&
            (description->floats || !isnan(description->normalization.mean[0] +
                                           description->normalization.deviation[0]))) ||
           fail_usage(err, "it does not say which model, classes and preprocessing it is for");
}

void description_release(struct description *description)
{
    json_decref(description->layers);
    json_decref(description->classes);
    json_decref(description->graph);
    json_decref(description->features);
    json_decref(description->label_column);
    *description = (struct description){0};
}

struct model_options description_model(const struct description *description)
{
    const bool has_one_logit =
        description->task == TASK_SEGMENTATION && description->loss == LOSS_BINARY_CROSS_ENTROPY;
    const size_t outputs = has_one_logit ? 1 : json_array_size(description->classes);
    return (struct model_options){.name = description->model,
                                  .layers = description->layers,
                                  .classes = outputs,
                                  .input = description->shape,
                                  .dropout = -1,
                                  .stochastic_depth = -1,
                                  .group_norm = description->group_norm,
                                  .task = description->task,
                                  .graph = description->graph};
}

static void append_difference(char *buffer, size_t size, const char *key, struct name theirs,
                              struct name ours)
{
    if (strcmp(theirs.text, ours.text) != 0)
        append_text(buffer, size, "%s%s: %s (here %s)", *buffer ? ", " : "", key, theirs.text,
                    ours.text);
}

/* Values are compared as they are shown, so setting what is shown always settles it. */
static struct name triple_text(const double values[3], struct shape shape)
{
    return shape.channels == 3 ? name_of("[%g, %g, %g]", values[0], values[1], values[2])
                               : name_of("%g", values[0]);
}

static struct name size_text(struct shape shape)
{
    return shape.height == shape.width ? name_of("%zu", shape.height)
                                       : name_of("[%zu, %zu]", shape.height, shape.width);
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
        append_difference(buffer, size, "normalize_mean", triple_text(then->mean, ours->shape),
                          triple_text(now->mean, ours->shape));
    if (!isnan(then->deviation[0]))
        append_difference(buffer, size, "normalize_std", triple_text(then->deviation, ours->shape),
                          triple_text(now->deviation, ours->shape));
    if (theirs->shape.channels == 0)
        return;
    append_difference(buffer, size, "channels", name_of("%zu", theirs->shape.channels),
                      name_of("%zu", ours->shape.channels));
    append_difference(buffer, size, "image_size", size_text(theirs->shape), size_text(ours->shape));
    append_difference(buffer, size, "normalization",
                      name_of(theirs->group_norm ? "group" : "batch"),
                      name_of(ours->group_norm ? "group" : "batch"));
    append_difference(buffer, size, "fit", name_of("%s", fit_name(theirs->preparation.fit)),
                      name_of("%s", fit_name(ours->preparation.fit)));
    append_difference(buffer, size, "pixel_range", range_text(&theirs->preparation),
                      range_text(&ours->preparation));
}
