#include "graph/model.h"

#include <strings.h>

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

/* The losses take logits, so only a regression applies the module's last function. */
static struct graph *exported_graph(const struct model_options *options, struct error *err)
{
    struct graph *graph = graph_from_json(options->graph, err);
    if (!graph || graph->ending == ENDS_PLAIN)
        return graph;
    const bool chooses_one =
        options->task == TASK_MULTICLASS ||
        (options->task == TASK_SEGMENTATION && graph_output(graph).channels > 1);
    graph->error = err;
    if (chooses_one == (graph->ending == ENDS_IN_SIGMOID))
        graph_fail(graph,
                   "the model ends in a %s, which does not suit this task; export it without",
                   chooses_one ? "sigmoid" : "softmax");
    if (options->task == TASK_REGRESSION)
        add_activation(graph, graph->nodes[graph->node_count - 1], SIGMOID);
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
