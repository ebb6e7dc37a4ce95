/* Reads Python's pickle format as data. Nothing is executed: a call in the file becomes a node
 * that records what would have been called. */
#pragma once

#include "base/memory.h"

enum node_kind {
    NODE_NONE,
    NODE_INTEGER, /* Booleans too. */
    NODE_FLOAT,   /* Or an integer wider than 64 bits. Its value is not kept. */
    NODE_STRING,  /* Text or bytes. */
    NODE_LIST,    /* Tuples too, and sets where no call makes them. */
    NODE_DICT,    /* Keys and values alternate. OrderedDict too. */
    NODE_GLOBAL,
    NODE_CALL,       /* Items: the global, its arguments, then any state. */
    NODE_PERSISTENT, /* One item: a reference to something outside the pickle. */
};

/* Nodes can be shared, and can contain themselves. */
struct node {
    enum node_kind kind;
    int64_t integer;
    const uint8_t *bytes; /* A string's, inside the input. */
    size_t size;
    char *name; /* A global's, as "module.name". */
    struct node **items;
    size_t count, capacity;
    struct node *older; /* Links all of a pickle's nodes, for release. */
};

struct pickle {
    struct node *root, *newest;
    size_t consumed;
};

/* Refuses by name any global that `allows` does not. `data` must outlive the pickle. Release the
 * pickle whether this succeeds or not. */
bool pickle_read(struct pickle *pickle, const uint8_t *data, size_t size,
                 bool (*allows)(const char *global), struct error *err);
void pickle_release(struct pickle *pickle);

/* These accept NULL, and give NULL unless they find a node of the kind asked for. */
const struct node *node_item(const struct node *node, size_t index, enum node_kind kind);
const struct node *node_lookup(const struct node *dict, const char *key, enum node_kind kind);
