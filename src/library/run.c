/* A participant whose trainer is the caller, who hands in whole rounds. */
#include <stdlib.h>

#include "base/clock.h"
#include "checkpoint/any_format.h"
#include "config/load.h"
#include "federation/client_state.h"
#include "library/bridge.h"
#include "participant/identity.h"
#include "participant/participant.h"

struct fedavg_run {
    struct config *config;
    struct federation_options options;
    struct storage *storage;
    struct participant *participant;
    struct trainer trainer;
    struct layout layout;      /* The caller's tensors, during fedavg_join(). */
    struct local_round *round; /* NULL once the run is finished. */
    bool has_failed;
    struct error failure, misfit;
};

/* Only a fedavg_worker can rename tensors, or fit a head to the data's classes. */
static bool load_initial_weights(const struct config *config, struct checkpoint *model,
                                 bool copying, struct error *err)
{
    struct checkpoint *weights = checkpoint_load(config->init_from, err);
    bool fits = weights && checkpoint_check_layout(weights, model, err);
    if (fits && config->data_path && *checkpoint_text(weights, "classes"))
        fits = fail(err, "its classes have to be matched with those of data_path");
    if (fits && copying)
        checkpoint_copy_data(model, weights);
    checkpoint_destroy(weights);
    return fits ||
           fail_within(err, "a library worker takes init_from only as it is, but %s does not fit",
                       config->init_from);
}

static bool initialize(void *context, struct checkpoint *model, struct error *err)
{
    const struct fedavg_run *run = context;
    if (run->config->init_from)
        return load_initial_weights(run->config, model, true, err);
    if (!run->layout.state_dict)
        return fail(err, "the run has lost all its models; join it again to start over");
    checkpoint_copy_data(model, run->layout.state_dict);
    return true;
}

/* The screen is the caller's, so only waits and warnings are shown, and nothing is redrawn. */
static void tell(void *unused, struct event event)
{
    (void)unused;
    const struct event_traits traits = event_traits[event.type];
    if (traits.kind == PASSING || traits.tone != TONE_PLAIN)
        terminal_say(TONE_PLAIN, "%s: %s", event.speaker, event.text);
}

static bool configure(struct fedavg_run *run, const struct fedavg_options *options,
                      struct error *err)
{
    size_t count = 0;
    while (options->settings && options->settings[count])
        count++;
    run->config = config_load(options->config_path, options->settings, count, err);
    if (!run->config)
        return false;
    run->trainer = (struct trainer){run, &run->layout, .initialize = initialize};
    if (run->config->partition == PARTITION_OWN)
        return fail_usage(
            err, "a library worker lists no classes, so it cannot take part with partition: own");
    struct id_range ids;
    if (!participant_check(run->config, &run->trainer, err) ||
        !identity_find(&ids, options->id, run->config->num_partitions, err))
        return false;
    if (ids.first < ids.last)
        return fail_usage(err, "%s: a library worker serves one id, not a range", ids.origin);
    if (!federation_options_from(&run->options, run->config, ids, options->stop, err))
        return false;
    run->options.caller_trains = true;
    return true;
}

/* Waits until we have a round to train or the run is over, and gives the caller that model. */
static bool advance(struct fedavg_run *run, struct checkpoint *model, struct error *err)
{
    json_t *no_metrics;
    if (!participant_next_round(run->participant, &run->round, err))
        return false;
    if (!run->round && !participant_finish(run->participant, &no_metrics, err))
        return false;
    checkpoint_copy_data(model, participant_federation(run->participant)->chain.current.model);
    return true;
}

static bool join(struct fedavg_run *run, struct error *err)
{
    if (run->config->init_from &&
        !load_initial_weights(run->config, run->layout.state_dict, false, &run->misfit)) {
        run->trainer.initialize = NULL;
        run->options.cannot_initialize = run->misfit.message;
    }
    run->storage = storage_open(run->config->shared_dir, true, err);
    if (run->storage)
        run->participant =
            participant_join(run->storage, &run->options, (struct event_sink){tell}, err);
    return run->participant &&
           participant_start(run->participant, &run->trainer, transforms, err) &&
           advance(run, run->layout.state_dict, err);
}

struct fedavg_run *fedavg_join(const struct fedavg_options *options, struct fedavg_tensors model,
                               struct fedavg_error *error)
{
    struct error shortage;
    struct fedavg_run *run = allocate(1, sizeof *run, &shortage);
    if (!run) {
        report_error(error, &shortage);
        return NULL;
    }
    struct error *err = &run->failure;
    run->layout.state_dict = view_create(model, err);
    run->has_failed = !(run->layout.state_dict && configure(run, options, err) && join(run, err));
    view_destroy(run->layout.state_dict);
    run->layout.state_dict = NULL;
    if (!run->has_failed)
        return run;
    report_error(error, err);
    fedavg_leave(run);
    return NULL;
}

int64_t fedavg_round(const struct fedavg_run *run)
{
    return participant_is_finished(run->participant)
               ? -1
               : participant_federation(run->participant)->run.round;
}

struct fedavg_checkpoint *fedavg_restore(struct fedavg_run *run, struct fedavg_error *error)
{
    struct error err;
    struct checkpoint *state = NULL;
    int64_t saved;
    const struct run *joined = &participant_federation(run->participant)->run;
    if (client_state_load(joined, run->options.ids.first, joined->round, &state, &saved, &err) &&
        !state)
        state = checkpoint_create(&err);
    return hand_over(state, &err, error);
}

static bool exchange(struct fedavg_run *run, struct checkpoint *model, int64_t samples,
                     struct checkpoint *state, struct error *err)
{
    if (fedavg_round(run) < 0)
        return fail_usage(err, "the run is finished, so there is nothing to exchange");
    if (!run->round) { /* An earlier call delivered the update, and failed while it waited. */
        participant_federation(run->participant)->sent.tensors = NULL;
        return advance(run, model, err);
    }
    run->round->client_state = state; /* Its layout is the caller's, and may change. */
    const struct local_result result = {model, samples, clock_seconds() - run->round->started};
    return participant_end_round(run->participant, result, err) && advance(run, model, err);
}

bool fedavg_exchange(struct fedavg_run *run, struct fedavg_tensors model, int64_t samples,
                     struct fedavg_tensors kept, struct fedavg_error *error)
{
    struct error *err = &run->failure;
    struct checkpoint *model_view = view_create(model, err), *state_view = view_create(kept, err);
    run->has_failed =
        !(model_view && state_view && exchange(run, model_view, samples, state_view, err));
    view_destroy(model_view);
    view_destroy(state_view);
    return !run->has_failed || report_error(error, err);
}

void fedavg_leave(struct fedavg_run *run)
{
    if (!run)
        return;
    if (!run->has_failed)
        run->failure = (struct error){ERROR_STOPPED};
    participant_leave(run->participant, run->has_failed || run->round ? &run->failure : NULL);
    storage_close(run->storage);
    federation_options_release(&run->options);
    config_destroy(run->config);
    free(run);
}
