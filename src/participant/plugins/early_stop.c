/* target_accuracy and patience. The verdict travels with the model, so everyone stops together. */
#include "evaluate/figures.h"
#include "evaluate/small_cells.h"
#include "participant/plugins/plugin.h"

/* A verdict that falls inside an epoch waits here for its end. */
#define STOPPING_KEY "stopping"

static bool judge(const struct config *config, const json_t *validation, struct checkpoint *model,
                  struct error *err)
{
    const struct name key = patience_key(config);
    const double figure = deciding_figure(config, validation),
                 best = checkpoint_number(model, key.text, NAN),
                 accuracy = json_number_at(validation, "accuracy");
    const bool improved = is_better(config, figure, best);
    const double stale =
        improved ? 0 : checkpoint_number(model, STALE_EPOCHS_KEY, 0) + (double)config->local_epochs;

    const char *data = data_name(config->is_simulation ? ON_TEST : ON_VALIDATION);
    if (!json_object_get(validation,
                         config->target_accuracy != UNSET ? "accuracy" : config->best_by) &&
        config->is_simulation)
        return fail_usage(
            err,
            "target_accuracy or patience goes by a figure that test does not give; set best_by");
    if (has_small_cells(validation) &&
        isnan(config->patience != UNSET ? figure : json_number_or_nan(validation, "accuracy")))
        return fail_usage(
            err, "target_accuracy or patience goes by a figure that all sites withhold under "
                 "min_cell; begin again with more validation data, or with secure_aggregation");
    char reason[256] = "";
    if (config->target_accuracy != UNSET && accuracy >= config->target_accuracy)
        append_text(reason, sizeof reason, "%s accuracy %.1f%% has reached target_accuracy", data,
                    100 * accuracy);
    else if (config->patience != UNSET && stale >= (double)config->patience)
        append_text(reason, sizeof reason, "%s %s has not %s%s within patience", data,
                    config->best_by, isnan(best) ? "been finite" : "improved on ",
                    isnan(best) ? "" : describe_deciding(config, best).text);
    return (!improved || checkpoint_set_number(model, key.text, figure, err)) &&
           checkpoint_set_number(model, STALE_EPOCHS_KEY, stale, err) &&
           (!*reason || checkpoint_set_text(model, STOPPING_KEY, reason, err));
}

static bool carry_out(struct checkpoint *model, struct error *err)
{
    const char *reason = checkpoint_text(model, STOPPING_KEY);
    const bool set = !*reason || checkpoint_set_text(model, STOPPED_KEY, reason, err);
    json_object_del(model->metadata, STOPPING_KEY);
    return set;
}

/* Where the sites evaluate, the figures at hand are the parent's, so the verdict lags a round. */
static bool on_aggregate(const struct plugin_context *context, struct global_model *candidate,
                         struct error *err)
{
    const struct run *run = context->chain->run;
    json_t *validation = NULL;
    if (run->rules & RULE_SITE_EVALUATION) {
        if (!validation_read(context->chain, &validation, err))
            return false;
    } else if (run_ends_epoch(run, run->round) &&
               (context->trainer->has_validation_data || context->config->is_simulation)) {
        if (!(validation =
                  evaluate(context->evaluation,
                           (struct scoring){EVERY_ID, candidate->model, ON_VALIDATION}, err)))
            return false;
    }
    const bool judged = !validation || judge(context->config, validation, candidate->model, err);
    json_decref(validation);
    return judged && (!run_ends_epoch(run, run->round) || carry_out(candidate->model, err));
}

const struct plugin early_stop_plugin = {.applies = config_stops_early,
                                         .on_aggregate = on_aggregate};
