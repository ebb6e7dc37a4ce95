/* From YAML text to keys. */
#pragma once

#include "config/keys.h"

enum { MAX_CONFIG_BYTES = 1 << 20 };

/* Reads a mapping of keys. Messages start with `origin` and the line. */
bool yaml_read_config(struct config *config, const uint8_t *text, size_t size, const char *origin,
                      const char *folder, struct error *err);

/* Reads the value of one key, as --set gives it. */
bool yaml_read_value(struct config *config, const struct key *key, const char *text,
                     struct error *err);

/* The same as run.json holds it. JSON is YAML. */
bool yaml_read_json(struct config *config, const struct key *key, const json_t *value,
                    struct error *err);

/* A *tree* is YAML as JSON, with every scalar a text or null. Written out, it is that YAML again.
 */
json_t *yaml_parse_tree(const uint8_t *text, size_t size, size_t *line, struct error *err);

/* The file must hold a mapping. */
json_t *yaml_read_tree(const char *path, struct error *err);

bool yaml_read_keys(struct config *config, const json_t *tree, const char *folder,
                    struct error *err);
