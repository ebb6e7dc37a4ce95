/* The models that users can name, or bring. */
#pragma once

#include "base/task.h"
#include "graph/build.h"
#include "graph/json.h"

struct model_options {
    const char *name;
    const json_t *layers; /* For the custom model. */
    size_t classes;
    struct shape input;
    double dropout, stochastic_depth; /* Negative: the model's own. */
    bool group_norm;                  /* In place of a built-in model's batch norm. */
    enum task task;
    const json_t *graph;          /* An exported model. Then only `task` and `classes` are read. */
    const struct model *unlisted; /* In place of the named one, unless NULL. */
};

struct model {
    const char *name;
    const char *saved_prefix; /* What the PyTorch script put before its tensors' names, or NULL. */
    void (*build)(struct graph *graph, const struct model_options *options);
    /* What timm calls one of our tensors. NULL if it uses the same names. */
    struct name (*timm_name)(const char *name);
};

extern const struct model simple_cnn_model, resnet18_model, resnet50_model, efficientnet_model,
    custom_model;

const struct model *model_at(size_t index); /* NULL past the last. */
const struct model *model_find(const char *name);

/* Its output is logits, or a regression's values. */
struct graph *model_graph(const struct model_options *options, struct error *err);

/* For the models' builders. */

static inline double unless_negative(double value, double otherwise)
{
    return value < 0 ? otherwise : value;
}

static inline struct node *add_normalization(struct graph *graph, struct node *x, struct name name,
                                             const struct model_options *options)
{
    return options->group_norm ? add_group_norm(graph, x, name, 0) : add_batch_norm(graph, x, name);
}
