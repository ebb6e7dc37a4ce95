/* Making a config from its defaults, a file and overrides. */
#pragma once

#include "config/config.h"

/* Every key at its default. */
struct config *config_create(struct error *err);

/* Reads the file (none if `path` is NULL), applies each "KEY=VALUE", inherits what the first
 * weights ask for, and checks the whole. */
struct config *config_load(const char *path, const char *const *overrides, size_t override_count,
                           struct error *err);
struct config *config_load_without_engine(const char *path, const char *const *overrides,
                                          size_t override_count, struct error *err);
/* Takes KEY=VALUE, as --set gives it. */
bool config_override(struct config *config, const char *override, struct error *err);

void config_destroy(struct config *config);

bool config_require_data(const struct config *config, struct error *err);

/* Without the engine, a config may have neither shared_dir nor data_path. */
bool config_require_directory(const struct config *config, struct error *err);

/* Sets the keys that the file has, and checks nothing across keys. */
bool config_read_file(struct config *config, const char *path, struct error *err);

/* As config_load(), but the keys that are not given are those of `base`, which it takes over. */
struct config *config_load_over(struct config *base, const char *path, const char *const *overrides,
                                size_t override_count, struct error *err);

/* Once all keys are set: settles the defaults that depend on others, and checks across keys. */
bool config_complete(struct config *config, bool for_engine, struct error *err);
