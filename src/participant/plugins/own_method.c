/* What a user's method, or a simulation, adds to each global model. */
#include "evaluate/figures.h"
#include "participant/plugins/plugin.h"

static bool has_method(const struct config *config)
{
    return config->method.selects || config->method.aggregates;
}

static bool select_next(const struct plugin_context *context, struct global_model *candidate,
                        struct error *err)
{
    const struct method_traits method = context->config->method;
    const struct global_model *latest = method.aggregates ? candidate : &context->chain->current;
    return !method.selects || method_select(context->trainer->asker, context->chain->run->round + 1,
                                            latest->method_state, candidate, err);
}

const struct plugin own_method_plugin = {
    .applies = has_method, .on_aggregate = select_next, .needs_models = true};

static bool is_simulation(const struct config *config)
{
    return config->is_simulation;
}

static bool note_training(const struct plugin_context *context, struct global_model *candidate,
                          struct error *err)
{
    json_t *tally = json_object(), *figures = NULL, *entry;
    size_t index;
    bool noted = checkpoint_get_json(candidate->model, ROUND_FIGURES_KEY, &figures, err);
    json_array_foreach (context->members, index, entry)
        noted = noted && tally_add(tally, json_object_get(entry, "figures"),
                                   json_number_at(entry, "samples"), err);
    if (noted && json_object_size(tally) > 0) {
        figures = json_with(figures ? figures : json_object(), "training", tally_means(tally, err));
        noted = json_or_fail(figures, err) &&
                checkpoint_set_json(candidate->model, ROUND_FIGURES_KEY, figures, err);
    }
    json_decref(tally);
    json_decref(figures);
    return noted;
}

const struct plugin training_figures_plugin = {.applies = is_simulation,
                                               .on_aggregate = note_training};
