#include "worker/described_engine.h"

#include "data/class_names.h"

static bool check_outputs(const struct description *description, struct shape output,
                          struct error *err)
{
    const struct shape input = description->shape;
    const size_t classes = json_array_size(description->classes);
    const bool masks = description->task == TASK_SEGMENTATION;
    if (classes == 0)
        return true;
    if (masks && (output.height != input.height || output.width != input.width))
        return fail_usage(err,
                          "task: segmentation needs an output for each of the input's %zux%zu "
                          "positions, but the model gives %zux%zu",
                          input.height, input.width, output.height, output.width);
    if (!masks && shape_positions(output) > 1)
        return fail_usage(err,
                          "the model gives outputs for %zux%zu positions, which suits only task: "
                          "segmentation; for another, end it with a flatten",
                          output.height, output.width);
    if (output.channels == classes || (masks && output.channels == 1 && classes == 2))
        return true;
    error_set(err, ERROR_USAGE, 0, "the model has %zu output%s, but the data need %zu (%s)",
              output.channels, output.channels == 1 ? "" : "s", classes,
              sample_classes(description->classes).text);
    if (description->task == TASK_MULTICLASS && output.channels == 1)
        error_append(err, "; one output suits two classes, or task: multilabel or regression");
    else if (output.channels > classes && (masks || description->task == TASK_MULTICLASS))
        error_append(err, "; if some classes have no examples here, list them all in classes");
    return false;
}

struct engine *described_engine(const struct description *description,
                                struct engine_options options, struct error *err)
{
    const struct model_options asked = options.model;
    options.model = description_model(description);
    options.model.dropout = asked.dropout;
    options.model.stochastic_depth = asked.stochastic_depth;
    options.normalization = description->normalization;
    options.score_mirrored = description->score_mirrored;
    options.task = description->task;
    options.loss = description->loss;
    struct engine *engine = engine_create(&options, err);
    if (!engine || check_outputs(description, engine->criterion.shape, err))
        return engine;
    engine_destroy(engine);
    return NULL;
}
