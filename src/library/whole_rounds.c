/* For a caller that trains each round by itself, and hands in only the result. */

#include "checkpoint/scratch.h"
#include "config/load.h"
#include "federation/client_state.h"
#include "library/run.h"

static const char *setting_within_rounds(const struct config *config)
{
    if (config_proximal_mu(config) >= 0)
        return strategy_of(config) == &fedprox_strategy ? "strategy: fedprox" : "proximal_mu";
    if (config->local_epochs > 1)
        return "local_epochs";
    return config->optimizer_state == STATE_RESET ? "optimizer_state: reset"
                                                  : setting_that_counts_steps(config);
}

static bool check_whole_rounds(const struct config *config, struct error *err)
{
    const struct trainer stepless = {.is_external = true};
    const char *setting = setting_within_rounds(config);
    if (setting)
        return fail_usage(err, "a loop over whole rounds cannot honour %s; go by epochs and steps",
                          setting);
    struct config without_verdicts = *config;
    without_verdicts.patience = UNSET;
    without_verdicts.target_accuracy = UNSET;
    without_verdicts.cross_site = false;
    return participant_check(&without_verdicts, &stepless, err) ||
           (error_append(err, ", unless it goes by epochs and steps"), false);
}

bool fedavg_by_whole_rounds(struct fedavg_run *run, struct fedavg_error *error)
{
    return run_conclude(run, check_whole_rounds(run->config, &run->failure), error);
}

/* The context is the tensors of the call in progress. */
static bool give_kept(void *context, struct fedavg_tensors *kept)
{
    *kept = *(const struct fedavg_tensors *)context;
    return true;
}

static bool check_plain(const struct fedavg_options *options, struct error *err)
{
    struct config *config = config_from_options(options, err);
    const bool plain = config && check_whole_rounds(config, err) &&
                       (json_array_size(config->local_tensors) == 0 ||
                        fail_usage(err, "local_tensors needs fedavg_enter(), not fedavg_join()"));
    config_destroy(config);
    return plain;
}

struct fedavg_run *fedavg_join(const struct fedavg_options *options, struct fedavg_tensors model,
                               struct fedavg_error *error)
{
    const struct fedavg_trainer trainer = {.model = model, .save = give_kept};
    struct error err;
    struct fedavg_run *run = check_plain(options, &err) || report_error(error, &err)
                                 ? fedavg_enter(options, &trainer, error)
                                 : NULL;
    if (run && fedavg_by_whole_rounds(run, error) && fedavg_next_epoch(run, &(int64_t){0}, error))
        return run;
    fedavg_leave(run);
    return NULL;
}

struct fedavg_checkpoint *fedavg_restore(struct fedavg_run *run, struct fedavg_error *error)
{
    struct error err;
    struct checkpoint *state = NULL;
    int64_t saved;
    const struct run *joined = &federation_of(run)->run;
    struct checkpoint *own = checkpoint_room(participant_own_state(run->participant),
                                             run->caller.trainer.is_large, &err);
    if (own &&
        client_state_load(joined, run->options.ids.first, joined->round, own, &state, &saved,
                          &err) &&
        !state)
        state = checkpoint_create(&err);
    checkpoint_destroy(own);
    return hand_over(state, &err, error);
}

/* The caller's tensors may be somewhere else at each call. */
static bool point_at(struct checkpoint *own, struct fedavg_tensors model, struct error *err)
{
    struct checkpoint *view = view_create(model, NULL, err);
    const bool fits = view && checkpoint_check_layout(view, own, err);
    for (size_t i = 0; fits && i < own->count; i++)
        own->tensors[i].data = view->tensors[i].data;
    checkpoint_destroy(view);
    return fits;
}

bool fedavg_exchange(struct fedavg_run *run, struct fedavg_tensors model, int64_t samples,
                     struct fedavg_tensors kept, struct fedavg_error *error)
{
    const bool joined = run->caller.calls.save == give_kept ||
                        fail_usage(&run->failure, "fedavg_exchange() needs fedavg_join()");
    if (!run_conclude(run, joined && point_at(run->caller.layout.state_dict, model, &run->failure),
                      error))
        return false;
    /* An earlier call may have delivered the update, and failed while it waited. */
    const bool is_delivered = !run->round && !run->has_finished;
    if (is_delivered)
        federation_of(run)->sent_at_move = 0;
    run->caller.calls.context = &kept;
    const bool exchanged = (is_delivered || (fedavg_begin_epoch(run, samples, 0, error) &&
                                             fedavg_end_epoch(run, error))) &&
                           fedavg_next_epoch(run, &(int64_t){0}, error);
    run->caller.calls.context = NULL;
    return exchanged;
}
