/* Where a node takes each of its values from: the geometry of windows, gathers and reshapes. */
#pragma once

#include "graph/graph.h"

/* A window of the everyday kind. */
struct square {
    size_t side, stride, padding;
};

/* How many outputs it makes of a line of inputs that it fits. */
static inline size_t square_outputs(struct square square, size_t inputs)
{
    return (inputs + 2 * square.padding - square.side) / square.stride + 1;
}

/* With a side of 0, if the node's window is of any other kind. */
struct square window_as_square(const struct node *node);

/* The most that any output reads along an axis. */
size_t window_taps(const struct node *node, size_t axis);

struct reach {
    ptrdiff_t input; /* -1 in the padding. */
    double weight;   /* Where the node takes a weighted mean. */
};

/* Taps and positions count row by row. The position is before any pooling. */
struct reach window_reach(const struct node *node, size_t position, size_t tap);

/* Whether a tap only ever meets padding. */
bool window_tap_is_dead(const struct node *node, size_t tap);

/* Which of its source's values a reshape puts here. Both count in PyTorch's order. */
size_t reshape_source(const struct node *node, size_t element);

/* Which source a gather takes this channel from, and which of that one's channels it is. */
size_t gather_source(const struct node *node, size_t channel, size_t *source);
