#include "train/description.h"

static bool set_triple(struct checkpoint *checkpoint, const char *key, const double values[3],
                       struct error *err)
{
    json_t *list = json_pack("[fff]", values[0], values[1], values[2]);
    bool set = checkpoint_set_json(checkpoint, key, list, err);
    json_decref(list);
    return set;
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
           set_triple(checkpoint, "normalize_std", description->normalization.deviation, err);
}

static bool get_triple(const struct checkpoint *checkpoint, const char *key, double values[3])
{
    json_t *list = checkpoint_json(checkpoint, key);
    bool got = json_unpack(list, "[FFF!]", &values[0], &values[1], &values[2]) == 0;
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

bool description_read(struct description *description, const struct checkpoint *checkpoint,
                      struct error *err)
{
    const struct model *model = model_find(checkpoint_text(checkpoint, "model"));
    double side = checkpoint_number(checkpoint, "image_size", 0);
    *description = (struct description){.layers = checkpoint_json(checkpoint, "layers"),
                                        .classes = checkpoint_json(checkpoint, "classes")};
    if (!model || !(side >= 1 && side <= MAX_IMAGE_SIZE) ||
        !is_list_of_names(description->classes) ||
        !get_triple(checkpoint, "normalize_mean", description->normalization.mean) ||
        !get_triple(checkpoint, "normalize_std", description->normalization.deviation))
        return fail_usage(err, "it does not say which model, classes and preprocessing it is for");
    description->model = model->name;
    description->image_size = (size_t)side;
    return true;
}

void description_release(struct description *description)
{
    json_decref(description->layers);
    json_decref(description->classes);
    *description = (struct description){0};
}
