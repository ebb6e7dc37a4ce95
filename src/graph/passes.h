/* Rewrites a graph for a back end. It computes the same afterwards, but is no longer for saving. */
#pragma once

#include "graph/graph.h"

/* What a back end can do beyond the plain operations. */
struct abilities {
    /* Whether this convolution can end in the maximum of 2x2. NULL for none. */
    bool (*takes_pooling)(const struct node *convolution, const void *context);
    const void *context;
    bool input_is_special; /* Only a reshape, or a dense convolution, can read its layout. */
};

bool graph_lower(struct graph *graph, struct abilities abilities, struct error *err);
