#include "participant/announce.h"

#include "evaluate/evaluation.h"
#include "evaluate/figures.h"
#include "evaluate/own_models.h"
#include "participant/budget.h"

static void announce_privacy(const struct federation *federation)
{
    const struct config *config = federation->options->config;
    const struct checkpoint *model = federation->chain.current.model;
    const struct event_sink events = federation->run.events;
    bool has_variance = false;
    for (size_t i = 0; i < model->count; i++)
        has_variance |= is_variance(&model->tensors[i]);
    if (config_clips_updates(config) && has_variance)
        emit(events, EVENT_WARNING,
             "privacy: %s clips batch norm's statistics and adds noise to them, which they "
             "bear badly; "
             "use group norm, or keep them in local_tensors",
             config_privacy_name(config));
    if (config->secure_aggregation)
        emit(events, EVENT_PRIVACY,
             "secure_aggregation: a reader of the directory sees only sums of %" PRId64
             " or more updates, less those of members who help it. Showing members different files "
             "gains it nothing unless more than %" PRId64 " of them help",
             config_quorum(config), 2 * config_quorum(config) - config_drawn_workers(config) - 1);
}

void announce_start(const struct federation *federation, bool validates)
{
    const struct federation_options *options = federation->options;
    const struct run *run = &federation->run;
    char unread[1024];
    config_list_unread(options->config, !options->caller_trains, unread, sizeof unread);
    if (*unread)
        emit(run->events, EVENT_WARNING, "%s", unread);
    if (validates && options->config->client_fraction < 1 &&
        !config_withholds_scores(options->config) && sites_evaluate(&federation->chain))
        emit(run->events, EVENT_WARNING,
             "with client_fraction each epoch is scored only by the sites that are drawn, "
             "so " BEST_FILE " and any early stop go partly by the luck of the draw");
    if (is_robust(strategy_of(options->config)) && options->config->compression == COMPRESSION_TOPK)
        emit(run->events, EVENT_WARNING,
             "strategy: %s drops the entries that few sites send, so under topk it learns more "
             "slowly; prefer int8",
             options->config->strategy);
    announce_privacy(federation);
    if (run->round > 0)
        emit(run->events, EVENT_RESUMED, "resuming at %s", run_describe(run).text);
}

void announce_epoch(const struct federation *federation, const struct local_round *round,
                    const json_t *validation)
{
    const struct id_range ids = federation->options->ids;
    const struct config *config = federation->options->config;
    char figures[256] = "";
    if (config->task == TASK_MULTICLASS)
        append_text(figures, sizeof figures, ", accuracy %.1f%%",
                    100 * metrics_accuracy(round->metrics));
    if (scores_count(validation) > 0) /* An accuracy has just been named. */
        append_text(figures, sizeof figures, ", validation %s",
                    *figures ? describe_figure(validation, headline_of(validation), 1).text
                             : describe_headline(validation, 1).text);
    emit(federation->run.events, EVENT_EPOCH_ENDED, "%sepoch %zu/%" PRId64 ": loss %s%s%s",
         ids.first < ids.last ? name_of("id %" PRId64 ", ", round->id).text : "",
         round->end_step / round->steps_per_epoch, config->num_epochs,
         describe_number(metrics_loss(round->metrics), 3).text, figures,
         federation->sent.delta > 0
             ? name_of(", epsilon %g", epsilon_rounded(federation->sent.epsilon)).text
             : "");
}

void announce_end(const struct federation *federation, const json_t *metrics)
{
    const struct federation_options *options = federation->options;
    const struct run *run = &federation->run;
    const int64_t id = options->ids.first, owner = chain_owner(options);
    struct storage *home = private_view(run).storage;
    const struct file_name best = file_name(OWN_BEST_PATTERN, id);
    if (config_personalizes(options->config)) {
        emit(run->events, EVENT_FINISHED, "this site's model is %s/%s",
             own_final_storage(&federation->chain)->path, final_model_name(id).text);
        if (file_exists(home, best.text))
            emit(run->events, EVENT_FINISHED, "its best is %s/%s", home->path, best.text);
    } else if (metrics && (id == 0 || owner >= 0)) {
        emit(run->events, EVENT_FINISHED, "the model is %s/%s", run->storage->path,
             final_model_name(owner).text);
    }
    if (run->config->privacy != PRIVACY_NONE)
        emit(run->events, EVENT_PRIVACY, "the %s model has epsilon %g at delta %g",
             options->scheme->aggregates ? "combined" : "final",
             epsilon_rounded(checkpoint_number(federation->chain.current.model, EPSILON_KEY, 0)),
             options->config->privacy_delta);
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
