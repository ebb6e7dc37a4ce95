/* Facts about checkpoint files, as JSON. Tensors are read a slice at a time. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* {file, checksum, elements, metadata, tensors: [{name, dtype, shape, min, max, mean, std, nan,
 * infinite, all_zero}]} */
json_t *inspect_checkpoint(const char *path, struct error *err);

/* {same, tensors: [{name, distance, relative, largest, cosine} or {name, mismatch}]}. Tensors are
 * the same if no element differs by more than `tolerance`. */
json_t *compare_checkpoints(const char *first, const char *second, double tolerance,
                            struct error *err);

/* As docs/graph.md describes it, of an exported model or of one that the engine has trained. */
json_t *inspect_graph(const char *path, struct error *err);
