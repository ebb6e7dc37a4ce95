/* target_accuracy and patience. The verdict travels with the model, so everyone stops together. */
#include "base/text.h"
#include "participant/plugins/plugin.h"

static bool judge(const struct plugin_context *context, struct global_model candidate,
                  struct error *err)
{
    const struct config *config = context->config;
    const struct run *run = context->chain->run;
    struct checkpoint *model = candidate.model;
    if (!run_ends_epoch(run, run->round) || !context->trainer->has_validation_data)
        return true;
    json_t *validation = evaluate(context->evaluation, model, ON_VALIDATION, err);
    if (!validation)
        return false;
    const double accuracy = json_number_at(validation, "accuracy"),
                 best = checkpoint_number(model, "best_accuracy", -1);
    const double stale = accuracy > best ? 0
                                         : checkpoint_number(model, "epochs_since_best", 0) +
                                               (double)config->local_epochs;
    json_decref(validation);

    struct name reason = {""};
    if (config->target_accuracy != UNSET && accuracy >= config->target_accuracy)
        reason = name_of("validation accuracy %.1f%% has reached target_accuracy", 100 * accuracy);
    else if (config->patience != UNSET && stale >= (double)config->patience)
        reason = name_of("validation accuracy has not passed %.1f%% within patience", 100 * best);
    return checkpoint_set_number(model, "best_accuracy", fmax(accuracy, best), err) &&
           checkpoint_set_number(model, "epochs_since_best", stale, err) &&
           (!*reason.text || checkpoint_set_text(model, STOPPED_KEY, reason.text, err));
}

const struct plugin early_stop_plugin = {.applies = config_stops_early, .on_aggregate = judge};
