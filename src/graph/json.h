/* A graph as the JSON of docs/graph.md. It may come from any file, so nothing is taken on trust. */
#pragma once

#include "graph/graph.h"

struct graph *graph_from_json(const json_t *json, struct error *err);

/* Before graph_lower(). */
json_t *graph_to_json(const struct graph *graph, struct error *err);
