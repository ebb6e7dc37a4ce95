#include "participant/announce.h"

#include "participant/evaluation.h"

void announce_start(const struct federation *federation, bool validates)
{
    const struct federation_options *options = federation->options;
    const struct run *run = &federation->run;
    const unsigned lacking = rules_needed(options->config) & ~run->rules;
    char unread[1024];
    config_list_unread(options->config, options->settings, options->defaults,
                       !options->caller_trains, unread, sizeof unread);
    if (*unread)
        emit(run->events, EVENT_WARNING, "%s", unread);
    if (lacking & RULES_OF_STRATEGY)
        emit(run->events, EVENT_WARNING,
             "this run was begun by an older fedavg, and keeps its faulty rule for "
             "strategy: %s; see fedavg-protocol(7)",
             options->config->strategy);
    if ((lacking & RULE_POOLED_SCORES) && !options->caller_trains)
        emit(run->events, EVENT_WARNING,
             "this run was begun by an older fedavg, and keeps its faulty rule: the combined model "
             "is "
             "scored on the leader's pictures alone. For each site's figures, see branch_from in "
             "fedavg-config(5)");
    if (validates && options->config->client_fraction < 1 && sites_evaluate(&federation->chain))
        emit(run->events, EVENT_WARNING,
             "with client_fraction each epoch is scored only by the sites that are drawn, "
             "so " BEST_FILE " and any early stop go partly by the luck of the draw");
    if (run->round > 0)
        emit(run->events, EVENT_RESUMED, "resuming at %s",
             schedule_describe(&run->schedule, run->round).text);
}

void announce_epoch(const struct federation *federation, const struct local_round *round,
                    const json_t *validation)
{
    const struct id_range ids = federation->options->ids;
    const struct name id = name_of("id %" PRId64 ", ", round->id),
                      score = name_of(", validation %.1f%%",
                                      100 * json_number_at(validation, "accuracy"));
    emit(federation->run.events, EVENT_EPOCH_ENDED,
         "%sepoch %zu/%" PRId64 ": loss %.3f, accuracy %.1f%%%s",
         ids.first < ids.last ? id.text : "", round->end_step / round->steps_per_epoch,
         federation->options->config->num_epochs, metrics_loss(round->metrics),
         100 * metrics_accuracy(round->metrics), validation ? score.text : "");
}

void announce_end(const struct federation *federation, const json_t *metrics)
{
    const struct federation_options *options = federation->options;
    const struct run *run = &federation->run;
    const bool is_own = !options->scheme->aggregates || config_personalizes(options->config);
    if (metrics && (options->ids.first == 0 || is_own))
        emit(run->events, EVENT_FINISHED, "the model is %s/%s", run->storage->path,
             final_model_name(is_own ? options->ids.first : -1).text);
    if (json_is_number(json_object_get(metrics, "own_mix_accuracy")))
        emit(run->events, EVENT_EVALUATED, "on %s own mix of classes, test accuracy is %.2f%%%s",
             options->scheme->aggregates ? "each client's" : "its",
             100 * json_number_at(metrics, "own_mix_accuracy"),
             options->scheme->aggregates ? " on average" : "");
    json_t *summary = incidents_summary(options->config, federation->chain.incidents, run->round);
    for (size_t i = 0; i < json_array_size(summary); i++)
        emit(run->events, EVENT_WARNING, "%s", json_string_value(json_array_get(summary, i)));
    json_decref(summary);
}
