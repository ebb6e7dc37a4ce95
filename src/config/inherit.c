#include "config/inherit.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "checkpoint/any_format.h"
#include "config/yaml.h"
#include "privacy/keyring.h"

static const char *const inherited[] = {"normalize_mean", "normalize_std", "channels",
                                        "image_size",     "pixel_range",   "fit"};

/* NULL if the folder holds no run. */
static json_t *settings_of_run(const char *folder)
{
    struct error ignored;
    struct storage *storage = folder ? keyring_open_storage(folder, &ignored) : NULL;
    json_t *file = storage ? file_read_json(storage, "run.json", &ignored) : NULL,
           *settings = json_incref(json_object_get(file, "settings"));
    json_decref(file);
    storage_close(storage);
    return settings;
}

static json_t *settings_of_parent_run(const char *model)
{
    struct error ignored;
    char *folder = format_text(&ignored, "%.*s", (int)(base_name(model) - model), model);
    json_t *settings = settings_of_run(base_name(model) == model ? "." : folder);
    free(folder);
    return settings;
}

/* A file has a value for each channel, where a config has one for all. Workers compare the lists.
 */
static void shorten(json_t *values)
{
    if (json_array_size(values) == 3 &&
        json_equal(json_array_get(values, 0), json_array_get(values, 1)) &&
        json_equal(json_array_get(values, 0), json_array_get(values, 2))) {
        json_array_remove(values, 2);
        json_array_remove(values, 1);
    }
}

/* From what train/description.c writes. */
static bool read_metadata(const struct checkpoint *weights, json_t **settings, struct error *err)
{
    if (!checkpoint_get_json(weights, "preparation", settings, err) ||
        (!*settings && !(*settings = json_or_fail(json_object(), err))))
        return false;
    for (size_t i = 0; i < COUNT_OF(inherited); i++) {
        json_t *value;
        if (!checkpoint_get_json(weights, inherited[i], &value, err))
            return false;
        shorten(value);
        if (value && json_object_set_new(*settings, inherited[i], value) != 0)
            return fail_memory(err);
    }
    return true;
}

static bool read_weights(const char *path, json_t **settings, struct error *err)
{
    struct error ignored;
    struct checkpoint *file = checkpoint_open_any(user_paths(), path, &ignored);
    const bool read = !file || read_metadata(file, settings, err);
    checkpoint_destroy(file);
    return read;
}

static bool take(struct config *config, const json_t *settings, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(inherited); i++) {
        const struct key *key = key_named(inherited[i], err);
        const json_t *value = json_object_get(settings, key->name);
        if (!value || config_gives(config, key->name))
            continue;
        /* run.json has the defaults too, even where the data had no use for them. */
        json_t *fallback = key->type->to_json(key, key_field(key, config));
        const bool is_default = json_equal(value, fallback);
        json_decref(fallback);
        if (!is_default && !yaml_read_json(config, key, value, err))
            return false;
    }
    return true;
}

static bool take_input(struct config *config, const json_t *graph, struct error *err)
{
    const struct config asked = *config;
    json_int_t channels, height, width;
    if (json_unpack(json_array_get(json_object_get(graph, "nodes"), 0), "{s[III!]}", "shape",
                    &channels, &height, &width) != 0)
        return fail_usage(err, "it has no sound graph; write one with fedavg.export, or give mere "
                               "weights as init_from");
    const struct name size = name_of("[%lld, %lld]", height, width);
    if (!yaml_read_value(config, key_named("channels", err), name_of("%lld", channels).text, err) ||
        !yaml_read_value(config, key_named("image_size", err), size.text, err))
        return fail_within(err, "its input is too large or empty");
    if (config_gives(&asked, "channels") && asked.channels != channels)
        return fail_usage(err, "its input has channels: %lld; leave that key out", channels);
    return !config_gives(&asked, "image_size") ||
           (asked.image_size.height == height && asked.image_size.width == width) ||
           fail_usage(err, "its input has image_size: %s; leave that key out", size.text);
}

static bool take_model(struct config *config, struct error *err)
{
    struct checkpoint *file = checkpoint_open_any(user_paths(), config->model_path, err);
    json_t *graph = NULL;
    /* A run's checkpoint has a graph too. What it has learnt, and how, must not go unnoticed. */
    const bool taken = file && checkpoint_get_json(file, "graph", &graph, err) &&
                       take_input(config, graph, err) &&
                       (config->init_from || !*checkpoint_text(file, "classes") ||
                        (config->init_from = duplicate(config->model_path, err)));
    if (!taken)
        error_prefix(err, "model_path%s%s", file ? ": " : "", file ? config->model_path : "");
    json_decref(graph);
    checkpoint_destroy(file);
    return taken;
}

bool config_inherit(struct config *config, struct error *err)
{
    if (config->model_path && !take_model(config, err))
        return false;
    if (!config->init_from && !config->branch_from)
        return true;
    /* A run that has begun keeps its values, wherever it had them from. No signature is checked
     * here, so a site that does not trust the store goes by the weights. */
    const char *source = config->shared_dir;
    const bool is_wary = (config->encrypt || config->run_name) && !config->branch_from;
    json_t *settings = is_wary ? NULL : settings_of_run(source);
    if (!settings && config->branch_from)
        settings = settings_of_parent_run(source = config->branch_from);
    const bool taken = (settings || !config->init_from ||
                        read_weights(source = config->init_from, &settings, err)) &&
                       take(config, settings, err);
    json_decref(settings);
    return taken || fail_within(err, "what %s records", source);
}
