/* tags: the user's own settings, which fedavg only compares and shows. */
#pragma once

#include <yaml.h>

#include "config/config.h"

/* These keep the other tags. */
bool tags_set(struct config *config, const char *name, const char *text, struct error *err);
bool tags_from_yaml(struct config *config, yaml_document_t *document, const yaml_node_t *mapping,
                    struct error *err);
