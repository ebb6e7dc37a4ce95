#include "library/run.h"

#include <stdio.h>
#include <stdlib.h>

#include "config/launched.h"
#include "config/load.h"
#include "participant/epoch_length.h"
#include "participant/identity.h"

/* The screen is the caller's, so little is shown, and nothing is redrawn. */
static void tell(void *context, struct event event)
{
    const struct caller *caller = context;
    const struct fedavg_trainer *calls = &caller->calls;
    const struct event_traits traits = event_traits[event.type];
    const bool is_simulation = caller->config->is_simulation; /* It chooses by the event's name. */
    if (!is_simulation && traits.kind != PASSING && traits.tone == TONE_PLAIN &&
        event.type != EVENT_ALREADY_FINISHED && event.type != EVENT_STOPPED_EARLY &&
        event.type != EVENT_PRIVACY && !(event.type == EVENT_FINISHED && caller->trainer.local))
        return;
    char line[4096];
    snprintf(line, sizeof line, "%s: %s", is_simulation ? traits.name : event.speaker, event.text);
    if (calls->say)
        calls->say(calls->context, make_printable(line));
    else
        terminal_say(TONE_PLAIN, "%s", line);
}

struct config *config_from_options(const struct fedavg_options *options, struct error *err)
{
    json_t *settings = json_array();
    for (size_t i = 0; i < count_settings(options); i++)
        settings = json_appended(settings, json_string_nocheck(options->settings[i]));
    struct config *config = json_or_fail(settings, err)
                                ? config_load_launched(options->config_path, settings, false, err)
                                : NULL;
    json_decref(settings);
    return config;
}

/* Everything that a config can get wrong is tried before the directory is touched. */
static bool prepare(struct fedavg_run *run, const struct fedavg_options *options,
                    const struct fedavg_trainer *calls, const struct fedavg_py_method *method)
{
    struct error *err = &run->failure;
    struct caller *caller = &run->caller;
    struct id_range ids;
    if (!(run->config = config_from_options(options, err)))
        return false;
    run->config->has_own_rule = calls->aggregate != NULL;
    run->config->is_simulation = method->sizes != NULL;
    run->config->method = (struct method_traits){method->trains, method->selects,
                                                 method->aggregates, method->needs_updates};
    if (!config_check_combination(run->config, err) ||
        (method->sizes && !check_turns(run->config, err)) ||
        !caller_start(caller, calls, method, run->config, err))
        return false;
    if (config_stops_early(run->config) && !calls->evaluate)
        return fail_usage(err, "this worker evaluates nothing, so it cannot take part with %s",
                          run->config->patience != UNSET ? "patience" : "target_accuracy");
    if (!participant_check(run->config, &caller->trainer, err) ||
        !identity_find(&ids, options->id, run->config->num_partitions, err))
        return false;
    if (ids.first < ids.last && !method->sizes)
        return fail_usage(err, "%s: a library worker serves one id, not a range", ids.origin);
    if (!federation_options_from(&run->options, run->config, ids, true, options->stop, err))
        return false;
    run->options.trainer_rules = caller_rules(caller);
    run->options.sizes = method->sizes;
    if (!method->sizes) /* A program that chooses its id starts its other workers itself. */
        tell_launcher(run->config, options->id ? 1 : run->config->num_partitions);
    if (run->config->init_from && !caller_read_init_from(caller, NULL, &run->misfit)) {
        caller->trainer.initialize = NULL;
        run->options.cannot_initialize = run->misfit.message;
    }
    return true;
}

static bool join(struct fedavg_run *run)
{
    struct error *err = &run->failure;
    if (!(run->storage = storage_open(run->config->shared_dir, true, err)) ||
        !(run->participant = participant_join(run->storage, &run->options,
                                              (struct event_sink){tell, &run->caller}, err)))
        return false;
    const struct federation *federation = federation_of(run);
    if (!caller_check_rules(&run->caller, federation->run.rules, err))
        return false;
    /* Sizes play no part then, but a fedavg_worker waits to hear of every site. */
    return run->config->partition != PARTITION_OWN || config_keeps_in_step(run->config) ||
           epoch_length_offer(&federation->waiter, 1, 1, err);
}

/* What the caller says of its model must be what the others have said. */
static bool check_metadata(const struct fedavg_run *run, struct error *err)
{
    const struct checkpoint *global = federation_of(run)->chain.current.model;
    const char *key;
    const json_t *ours;
    json_object_foreach (run->caller.layout.state_dict->metadata, key, ours) {
        const json_t *theirs = json_object_get(global->metadata, key);
        if (theirs && !json_equal(theirs, ours))
            return fail_usage(err,
                              "the model in %s is not this worker's: its %s is %.600s there and "
                              "%.600s here",
                              run->storage->path, key, json_string_value(theirs),
                              json_string_value(ours));
    }
    return true;
}

bool run_start(struct fedavg_run *run)
{
    run->has_started =
        participant_start(run->participant, &run->caller.trainer, stages, &run->failure) &&
        check_metadata(run, &run->failure);
    run->is_broken = !run->has_started;
    return run->has_started;
}

bool run_conclude(struct fedavg_run *run, bool succeeded, struct fedavg_error *error)
{
    if (run->caller.has_failed)
        run->failure = run->caller.failure;
    run->has_failed = !succeeded || run->caller.has_failed;
    return !run->has_failed || report_error(error, &run->failure);
}

struct fedavg_run *fedavg_py_enter(const struct fedavg_options *options,
                                   const struct fedavg_trainer *trainer,
                                   const struct fedavg_py_method *method,
                                   struct fedavg_error *error)
{
    struct error shortage;
    struct fedavg_run *run = allocate(1, sizeof *run, &shortage);
    if (!run)
        report_error(error, &shortage);
    else if (run_conclude(run, prepare(run, options, trainer, method) && join(run), error))
        return run;
    fedavg_leave(run);
    return NULL;
}

struct fedavg_run *fedavg_enter(const struct fedavg_options *options,
                                const struct fedavg_trainer *trainer, struct fedavg_error *error)
{
    return fedavg_py_enter(options, trainer, &(struct fedavg_py_method){0}, error);
}

int64_t fedavg_id(const struct fedavg_run *run)
{
    return run->options.ids.first;
}

int64_t fedavg_round(const struct fedavg_run *run)
{
    if (!run->has_started)
        return 0;
    return participant_is_finished(run->participant) ? -1 : federation_of(run)->run.round;
}

void fedavg_abandon(struct fedavg_run *run, const char *reason)
{
    if (run && !run->has_finished) {
        error_set(&run->failure, reason ? ERROR_FAILED : ERROR_STOPPED, 0, "%s",
                  reason ? reason : "");
        run->has_failed = true;
    }
    fedavg_leave(run);
}

void fedavg_leave(struct fedavg_run *run)
{
    if (!run)
        return;
    if (!run->has_failed)
        run->failure = (struct error){ERROR_STOPPED};
    participant_leave(run->participant, run->has_finished ? NULL : &run->failure);
    storage_close(run->storage);
    federation_options_release(&run->options);
    caller_release(&run->caller);
    config_destroy(run->config);
    free(run->offsets);
    free(run->sampler.order);
    free(run);
}
