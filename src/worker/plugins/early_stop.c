/* target_accuracy and patience. The verdict travels with the model, so everyone stops together. */
#include "worker/internal.h"

static bool applies(const struct config *config)
{
    return config->target_accuracy != UNSET || config->patience != UNSET;
}

static bool judge(void *self, struct worker *worker, struct checkpoint *combined,
                  struct checkpoint *state, struct error *err)
{
    (void)self;
    (void)state;
    const struct config *config = worker->config;
    if (!ends_epoch(worker, federation_round(worker->federation)) ||
        site_validation(worker).count == 0)
        return true;
    state_dict_import(worker->network, combined);
    json_t *validation = review_network(worker, err);
    if (!validation)
        return false;
    const double accuracy = json_number_at(validation, "accuracy"),
                 best = checkpoint_number(combined, "best_accuracy", -1);
    const double stale = accuracy > best ? 0
                                         : checkpoint_number(combined, "epochs_since_best", 0) +
                                               (double)config->local_epochs;
    json_decref(validation);

    struct name reason = {""};
    if (config->target_accuracy != UNSET && accuracy >= config->target_accuracy)
        reason = name_of("validation accuracy %.1f%% has reached target_accuracy", 100 * accuracy);
    else if (config->patience != UNSET && stale >= (double)config->patience)
        reason = name_of("validation accuracy has not passed %.1f%% within patience", 100 * best);
    return checkpoint_set_number(combined, "best_accuracy", fmax(accuracy, best), err) &&
           checkpoint_set_number(combined, "epochs_since_best", stale, err) &&
           (!*reason.text || checkpoint_set_text(combined, STOPPED_KEY, reason.text, err));
}

const struct plugin early_stop_plugin = {.applies = applies, .annotate = judge};
