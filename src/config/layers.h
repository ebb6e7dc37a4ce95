/* The key `layers`, whose value is a tree. */
#pragma once

#include <yaml.h>

#include "config/types.h"

/* NULL if the node is not a scalar. */
static inline const char *yaml_text(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : NULL;
}

static inline size_t yaml_line(const yaml_node_t *node)
{
    return node->start_mark.line + 1;
}

/* A list of layers, as JSON objects that each have a "type" and a "line". Sets `*line` on failure.
 */
json_t *layers_from_yaml(yaml_document_t *document, const yaml_node_t *list, size_t *line,
                         struct error *err);
