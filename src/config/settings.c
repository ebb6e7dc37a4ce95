/* A config as run.json holds it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/any_format.h"
#include "checkpoint/checksum.h"
#include "config/load.h"
#include "config/yaml.h"

/* Covers the tensors alone, so either format and any metadata give the same; and a graph, if the
 * file is to give that too. */
static json_t *identify_file(const char *key, const char *path, bool with_graph, struct error *err)
{
    struct checkpoint *file = checkpoint_open_any(user_paths(), path, err);
    const char *graph = file && with_graph ? checkpoint_text(file, "graph") : "";
    uint32_t checksum = checksum_add(0, graph, strlen(graph));
    const bool read =
        file && checksum_add_tensors(file, &checksum, err) && checkpoint_verify(file, err);
    checkpoint_destroy(file);
    if (read)
        return json_sprintf("%s with CRC-32 %s", with_graph ? "a model" : "tensors",
                            checksum_format(checksum).text);
    if (err->code == ENOENT) {
        err->kind = ERROR_USAGE;
        error_append(err, "; name a checkpoint file, such as one from fedavg_fetch");
    }
    error_prefix(err, "%s", key);
    return NULL;
}

json_t *config_settings(const struct config *config, struct error *err)
{
    json_t *settings = json_object();
    const struct key *key;
    error_set_memory(err);
    for (size_t i = 0; (key = key_at(i)); i++) {
        const void *field = key_field(key, config);
        if (key->local)
            continue;
        const char *path = key->type == &path_type ? *(char *const *)field : NULL;
        json_t *value = path ? identify_file(key->name, path, field == &config->model_path, err)
                             : key->type->to_json(key, field);
        if (json_object_set_new(settings, key->name, value) != 0) {
            json_decref(settings);
            return NULL;
        }
    }
    return settings;
}

bool settings_agree(const json_t *first, const json_t *second)
{
    if (json_is_real(first) && json_is_real(second))
        return strcmp(name_of("%.15g", json_real_value(first)).text,
                      name_of("%.15g", json_real_value(second)).text) == 0;
    if (!json_is_array(first) || !json_is_array(second))
        return json_equal(first, second);
    bool agree = json_array_size(first) == json_array_size(second);
    for (size_t i = 0; agree && i < json_array_size(first); i++)
        agree = settings_agree(json_array_get(first, i), json_array_get(second, i));
    return agree;
}

bool config_has_default(const struct config *config, const char *name)
{
    struct error ignored;
    const struct key *key = key_named(name, &ignored);
    struct config *fresh = config_create(&ignored);
    json_t *value = key->type->to_json(key, key_field(key, config)),
           *fallback = fresh ? key->type->to_json(key, key_field(key, fresh)) : NULL;
    const bool has = json_equal(value, fallback);
    json_decref(value);
    json_decref(fallback);
    config_destroy(fresh);
    return has;
}

void config_forget_defaults(struct config *config)
{
    const struct key *key;
    for (size_t i = 0; (key = key_at(i)); i++)
        if (config->given[i] && !is_among(key->name, "proximal_mu best_by best_is"))
            config->given[i] = !config_has_default(config, key->name);
}

static bool restore(struct config *config, const struct key *key, json_t *value, struct error *err)
{
    if (key->type == &layers_type)
        config->layers = json_incref(value);
    return key->type == &layers_type || key->type == &path_type ||
           yaml_read_json(config, key, value, err);
}

struct config *config_from_settings(const json_t *settings, struct error *err)
{
    struct config *config = config_create(err);
    const struct key *key;
    bool restored = config != NULL;
    for (size_t i = 0; restored && (key = key_at(i)); i++)
        if (json_object_get(settings, key->name))
            restored = restore(config, key, json_object_get(settings, key->name), err);
    if (restored && config_check(config, err))
        return config;
    config_destroy(config);
    return NULL;
}
