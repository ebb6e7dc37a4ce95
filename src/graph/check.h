/* What must hold of a node, whoever made it. The back ends rely on this and check nothing. */
#pragma once

#include "graph/graph.h"

/* As graph_append(), if the node is sound. */
struct node *graph_add(struct graph *graph, struct node node);
