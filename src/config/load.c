#include "config/load.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"
#include "config/direction.h"
#include "config/inherit.h"
#include "config/scheme.h"
#include "config/tags.h"
#include "config/yaml.h"
#include "privacy/keyring.h"

void config_destroy(struct config *config)
{
    const struct key *key;
    for (size_t i = 0; config && (key = key_at(i)); i++)
        if (key->type->release)
            key->type->release(key_field(key, config));
    free(config);
}

struct config *config_create(struct error *err)
{
    struct config *config = allocate(1, sizeof *config, err);
    const struct key *key;
    for (size_t i = 0; config && (key = key_at(i)); i++) {
        if (key->fallback && !key_set_text(key, config, key->fallback, err)) {
            config_destroy(config);
            return NULL;
        }
        config->given[i] = false;
    }
    return config;
}

static char *folder_of(const char *path, struct error *err)
{
    return format_text(err, "%.*s", (int)(base_name(path) - path), path);
}

bool config_read_file(struct config *config, const char *path, struct error *err)
{
    struct bytes text = {0};
    char *folder = folder_of(path, err);
    bool read = folder && file_read(user_paths(), path, MAX_CONFIG_BYTES, &text, err) &&
                yaml_read_config(config, text.data, text.size, path, folder, err);
    if (!read && err->code == ENOENT)
        error_append(err, "; copy config.yml.example there, or name a file with -c");
    free(text.data);
    free(folder);
    return read;
}

static bool set_by_name(struct config *config, const char *name, const char *text,
                        struct error *err)
{
    if (starts_with(name, "tags."))
        return tags_set(config, name + strlen("tags."), text, err);
    const struct key *key = key_named(name, err);
    return key && yaml_read_value(config, key, text, err);
}

bool config_override(struct config *config, const char *override, struct error *err)
{
    char name[96] = "";
    size_t length = strcspn(override, "=");
    append_text(name, sizeof name, "%.*s", (int)length, override);
    return (override[length] == '=' ? set_by_name(config, name, override + length + 1, err)
                                    : fail_usage(err, "expected KEY=VALUE")) ||
           fail_within(err, "--set %.200s", override);
}

bool config_require_data(const struct config *config, struct error *err)
{
    return config->data_path ||
           fail_usage(err, "data_path is missing; set it to the data's folder, archive or table");
}

bool config_require_directory(const struct config *config, struct error *err)
{
    return config->shared_dir ||
           fail_usage(err, "shared_dir is missing; set it to the run's folder or bucket");
}

static bool derive_paths(struct config *config, struct error *err)
{
    const char *data = config->data_path;
    if (!data) /* A worker written with the library brings its own data. */
        return true;
    struct stat status;
    if (!config->shared_dir && stat(data, &status) == 0 && !S_ISDIR(status.st_mode))
        config->shared_dir = format_text(err, "%.*soutput", (int)(base_name(data) - data), data);
    else if (!config->shared_dir)
        config->shared_dir = format_text(err, "%s/output", data);
    return config->shared_dir != NULL;
}

/* Those that depend on other keys. */
static bool settle_defaults(struct config *config, struct error *err)
{
    static const char *const figures[] = {"accuracy", "auc", "mse", "dice"};
    /* A server optimizer goes with FedProx's pull only if that is asked for. */
    if (strategy_of(config)->moment_count > 0 && !config_gives(config, "proximal_mu"))
        config->proximal_mu = 0;
    /* One spelling, so that a worker that names the task's loss agrees with one that does not. */
    if (config->loss == loss_of_task((enum task)config->task))
        config->loss = LOSS_OF_TASK;
    if (config_gives(config, "best_by"))
        return true;
    free(config->best_by);
    return (config->best_by = duplicate(figures[config->task], err)) != NULL;
}

bool config_complete(struct config *config, bool for_engine, struct error *err)
{
    keyring_add(config->private_dir);
    const bool is_sound = derive_paths(config, err) &&
                          (!for_engine || config->shared_dir || config_require_data(config, err)) &&
                          config_inherit(config, err) && settle_defaults(config, err) &&
                          config_find_direction(config, err) && config_check(config, err) &&
                          (!for_engine || config_check_for_engine(config, err));
    if (!is_sound)
        err->kind = ERROR_USAGE;
    return is_sound;
}

/* Takes over the config, which may be NULL. */
static struct config *load_over(struct config *config, const char *path,
                                const char *const *overrides, size_t override_count,
                                bool for_engine, struct error *err)
{
    bool loaded = config && (!path || config_read_file(config, path, err));
    for (size_t i = 0; loaded && i < override_count; i++)
        loaded = config_override(config, overrides[i], err);
    if (loaded && (config_complete(config, for_engine, err) ||
                   /* A fault that spans keys has no line, so this names all that they came from. */
                   fail_within(err, "%s%s", path ? path : "--set",
                               path && override_count > 0 ? " with --set" : "")))
        return config;
    err->kind = ERROR_USAGE;
    config_destroy(config);
    return NULL;
}

struct config *config_load_over(struct config *base, const char *path, const char *const *overrides,
                                size_t override_count, struct error *err)
{
    return load_over(base, path, overrides, override_count, true, err);
}

struct config *config_load(const char *path, const char *const *overrides, size_t override_count,
                           struct error *err)
{
    return load_over(config_create(err), path, overrides, override_count, true, err);
}

struct config *config_load_without_engine(const char *path, const char *const *overrides,
                                          size_t override_count, struct error *err)
{
    return load_over(config_create(err), path, overrides, override_count, false, err);
}
