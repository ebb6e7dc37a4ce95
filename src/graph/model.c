#include "graph/model.h"

#include <strings.h>

#include "graph/check.h"

static const struct model *const models[] = {
    &simple_cnn_model, &resnet18_model, &resnet50_model, &efficientnet_model, &custom_model,
};

const struct model *model_at(size_t index)
{
    return index < COUNT_OF(models) ? models[index] : NULL;
}

const struct model *model_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(models); i++)
        if (strcasecmp(models[i]->name, name) == 0)
            return models[i];
    return NULL;
}

/* One logit z for two classes stands for the logits 0 and z. */
static void add_other_class(struct graph *graph, struct node *z)
{
    struct node *zero =
        graph_add(graph, (struct node){OP_AFFINE, z->name, z->shape, z->block, &z, 1});
    graph_add(graph, (struct node){
                         OP_GATHER, z->name, {2, 1, 1}, z->block, (struct node *[]){zero, z}, 2});
}

/* The losses take logits, so only a regression applies the module's last function. */
static struct graph *exported_graph(const struct model_options *options, struct error *err)
{
    struct graph *graph = graph_from_json(options->graph, err);
    if (!graph)
        return NULL;
    struct node *last = graph->nodes[graph->node_count - 1];
    const bool wants_softmax = last->shape.channels > 1 && (options->task == TASK_MULTICLASS ||
                                                            options->task == TASK_SEGMENTATION);
    graph->error = err;
    if (graph->ending != ENDS_PLAIN && wants_softmax == (graph->ending == ENDS_IN_SIGMOID))
        graph_fail(graph,
                   "the model ends in a %s, which does not suit this task; export it without",
                   wants_softmax ? "sigmoid" : "softmax");
    if (options->task == TASK_REGRESSION && graph->ending == ENDS_IN_SIGMOID)
        add_activation(graph, last, SIGMOID);
    if (options->task == TASK_MULTICLASS && options->classes == 2 &&
        shape_elements(last->shape) == 1)
        add_other_class(graph, last);
    return graph_finish(graph);
}

static struct graph *named_graph(const struct model_options *options, struct error *err)
{
    const struct model *model = options->unlisted ? options->unlisted : model_find(options->name);
    if (!model) {
        error_set(err, ERROR_USAGE, 0, "there is no model '%s'; choose from", options->name);
        for (size_t i = 0; i < COUNT_OF(models); i++)
            error_append(err, "%s %s", i ? "," : "", models[i]->name);
        return NULL;
    }
    struct graph *graph = graph_begin_with(options->input, err);
    if (graph) {
        model->build(graph, options);
        graph = graph_finish(graph);
    }
    if (!graph)
        error_prefix(err, "model %s on inputs of %zux%zux%zu", model->name, options->input.channels,
                     options->input.height, options->input.width);
    return graph;
}

struct graph *model_graph(const struct model_options *options, struct error *err)
{
    return (options->graph ? exported_graph : named_graph)(options, err);
}
