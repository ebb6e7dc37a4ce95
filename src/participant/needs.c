#include "participant/needs.h"

#include "participant/plugins/plugin.h"

/* Rounding to so few bits would swallow a share of the noise, or undo the clipping. */
static bool check_wide(const struct config *config, const struct checkpoint *model,
                       struct error *err)
{
    for (size_t i = 0; i < model->count; i++)
        if (model->tensors[i].dtype->kind == NUMBER_FLOAT && model->tensors[i].dtype->bits < 32)
            return fail_usage(
                err, "privacy: %s needs what is shared in float32 or wider, but %s is %s",
                config_privacy_name(config), model->tensors[i].name, model->tensors[i].dtype->name);
    return true;
}

bool participant_check(const struct config *config, const struct trainer *trainer,
                       struct error *err)
{
    const struct scheme *scheme = scheme_of(config);
    const bool steps = trainer->steps_per_epoch != NULL, evaluates = trainer->evaluate != NULL;
    const struct {
        bool unmet;
        const char *setting;
    } needs[] = {
        {!(steps && trainer->read) && scheme->per_step_sync, scheme->setting},
        {!trainer->algebra && config->compression == COMPRESSION_POWERSGD, "compression: powersgd"},
        {!trainer->algebra && config->resync == RESYNC_LOW_RANK, "resync: low_rank"},
        {!steps && config->local_steps > 0, "local_steps"},
        {!steps && strategy_of(config)->has_controls, "strategy: scaffold"},
        {!steps && strategy_of(config)->divides_by_steps, "strategy: fednova"},
        {trainer->is_external && config->auto_freeze, "auto_freeze"},
        {!steps && !scheme->aggregates, scheme->setting},
        {!evaluates && config->target_accuracy != UNSET, "target_accuracy"},
        {!evaluates && config->patience != UNSET, "patience"},
        {!evaluates && config->cross_site, "cross_site"},
        {!(steps && trainer->read) && config->privacy == PRIVACY_EXAMPLE, "privacy: example"},
        {(trainer->is_external || config->is_simulation) && config->privacy == PRIVACY_PERSON,
         "privacy: person, which is for fedavg_worker"},
    };
    for (size_t i = 0; i < COUNT_OF(needs); i++)
        if (needs[i].unmet)
            return fail_usage(err, "this kind of worker cannot take part with %s",
                              needs[i].setting);
    if (config_is_asynchronous(config) && config_stops_early(config) &&
        (!trainer_has_common_data(trainer, config) || config_personalizes(config)))
        return fail_usage(err,
                          "with async_buffer each model is scored by other sites, so "
                          "target_accuracy and patience cannot judge a run whose sites evaluate");
    return config->privacy == PRIVACY_NONE || !trainer->layout ||
           check_wide(config, trainer->layout->state_dict, err);
}
