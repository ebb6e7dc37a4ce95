/* The caller thinks in epochs and steps, and the participant in rounds. This goes between them. */

#include "base/clock.h"
#include "evaluate/figures.h"
#include "library/run.h"
#include "participant/epoch_length.h"

/* The length of an epoch whose caller has given none. */
enum { OPEN_ENDED = MAX_EPOCH_STEPS };

static int64_t epoch_of(const struct local_round *round)
{
    return (int64_t)(round->step / round->steps_per_epoch);
}

static void show_progress(const struct fedavg_run *run, json_t *figures)
{
    char text[256] = "";
    append_text(text, sizeof text, "epoch %" PRId64 "/%" PRId64 "%s", run->epoch + 1,
                run->config->num_epochs, json_object_size(figures) > 0 ? ": " : "");
    figures_describe(figures, text, sizeof text);
    heartbeat_report(federation_of(run)->heartbeat, "training", text);
}

static bool list_offsets(struct fedavg_run *run)
{
    const struct checkpoint *model = run->caller.layout.state_dict;
    const struct tensor_set set = run->round->offset;
    if (!set.checkpoint)
        return true;
    if (!run->offsets &&
        !(run->offsets = allocate(model->count, sizeof *run->offsets, &run->failure)))
        return false;
    run->step.offsets.items = run->offsets;
    for (const struct tensor *tensor = model->tensors; tensor < model->tensors + model->count;
         tensor++) {
        if (tensor->role != ROLE_PARAMETER)
            continue;
        struct fedavg_tensor *item = &run->offsets[run->step.offsets.count++];
        *item = describe_tensor(checkpoint_find_prefixed(set.checkpoint, set.prefix, tensor->name));
        item->name = tensor->name;
    }
    return true;
}

bool run_take_round(struct fedavg_run *run)
{
    if (!participant_next_round(run->participant, &run->round, &run->failure))
        return false;
    if (!run->round)
        return true;
    run->step =
        (struct fedavg_step){.begins_round = true,
                             .resets_optimizer = run->config->optimizer_state == STATE_RESET,
                             .proximal_mu = fmax(run->round->proximal_mu, 0)};
    run->round_is_new = true;
    run->began = clock_seconds();
    run->seconds_away = 0;
    return list_offsets(run);
}

bool run_settle(struct fedavg_run *run)
{
    struct error *err = &run->failure;
    json_t *metrics = NULL;
    if (!caller_restore(&run->caller, err))
        return false;
    if (!run->round) {
        run->has_finished = participant_finish(run->participant, &metrics, err);
        json_decref(metrics);
        return run->has_finished;
    }
    if (!participant_score_model(run->participant, err))
        return false;
    if (run->round_is_new)
        run->began = clock_seconds();
    if (run->round_is_new || config_keeps_in_step(run->config))
        run->epoch = epoch_of(run->round);
    show_progress(run, NULL);
    return true;
}

static bool start_if_agreed(struct fedavg_run *run)
{
    size_t *steps = &run->caller.steps_per_epoch;
    if (run->is_broken)
        return false;
    if (config_keeps_in_step(run->config) &&
        !epoch_length_find(&federation_of(run)->waiter, steps, &run->failure))
        return false;
    return *steps == 0 || run_start(run);
}

static bool find_epoch(struct fedavg_run *run)
{
    if (run->in_epoch && run->round && !run->is_cut_short) /* The caller has left its loop. */
        run->round->abandoned = true;
    run->in_epoch = false;
    if (!run->has_started && !start_if_agreed(run))
        return false;
    if (!run->has_started || run->has_finished)
        return true;
    return ((run->round && !run->round->abandoned) || run_take_round(run)) && run_settle(run);
}

bool fedavg_next_epoch(struct fedavg_run *run, int64_t *epoch, struct fedavg_error *error)
{
    const bool found = find_epoch(run);
    *epoch = run->has_finished ? -1 : run->epoch;
    return run_conclude(run, found, error);
}

bool run_agree(struct fedavg_run *run, size_t steps)
{
    struct waiter *waiter = &federation_of(run)->waiter;
    return epoch_length_offer(waiter, run->samples, steps, &run->failure) &&
           epoch_length_agree(waiter, &run->caller.steps_per_epoch, &run->failure) &&
           run_start(run);
}

/* The run may have gone on meanwhile without us, and then this was the wrong epoch to begin. */
static bool agree_and_start(struct fedavg_run *run, size_t steps)
{
    if (run->is_broken || !run_agree(run, steps) || !run_take_round(run))
        return false;
    run->is_cut_short = !run->round || run->round->step > 0 || run->caller.restore_is_due;
    run->caller.restore_is_due = run->is_cut_short; /* Its last lines will still move a schedule. */
    return run->is_cut_short || run_settle(run);
}

static bool begin_in_step(struct fedavg_run *run, size_t steps)
{
    if (steps == 0)
        return fail_usage(
            &run->failure, "with %s all workers must know how many steps an epoch has",
            run->config->local_steps > 0 ? "local_steps" : run->options.scheme->setting);
    if (!run->has_started && !agree_and_start(run, steps))
        return false;
    return steps <= run->caller.steps_per_epoch ||
           fail_usage(&run->failure,
                      "this run's epochs have %zu steps, and this worker now has %zu; give the "
                      "former as its steps, and shuffle so that all the data are used in turn",
                      run->caller.steps_per_epoch, steps);
}

static bool begin_epoch(struct fedavg_run *run, int64_t samples, int64_t steps)
{
    struct error *err = &run->failure;
    if (run->has_finished)
        return fail_usage(err, "the run is finished, so there is nothing to exchange");
    if (!run->in_epoch && run->has_started && (!run->round || run->round->abandoned))
        return fail_usage(err, "an epoch must be found before it is begun");
    if (!check_samples(samples, err))
        return false;
    if (steps < 0 || steps >= OPEN_ENDED)
        return fail_usage(err, "an epoch cannot have %" PRId64 " steps", steps);
    if (run->config->validate_every != UNSET && !run->caller.calls.evaluate)
        return fail_usage(err, "this worker evaluates nothing, so it cannot honour validate_every");
    run->samples = samples;
    run->is_cut_short &= run->in_epoch;
    if (!config_keeps_in_step(run->config))
        participant_resize_epoch(run->participant, (size_t)run->epoch,
                                 steps > 0 ? (size_t)steps : OPEN_ENDED);
    else if (!begin_in_step(run, (size_t)steps))
        return false;
    run->in_epoch = run->caller.has_trained = true;
    run->round_is_new &= run->is_cut_short;
    return true;
}

bool fedavg_begin_epoch(struct fedavg_run *run, int64_t samples, int64_t steps,
                        struct fedavg_error *error)
{
    return run_conclude(run, begin_epoch(run, samples, steps), error);
}

static bool has_step(const struct fedavg_run *run)
{
    return run->in_epoch && !run->is_cut_short && run->round && !run->round->abandoned &&
           epoch_of(run->round) == run->epoch;
}

bool fedavg_next_step(struct fedavg_run *run, struct fedavg_step *step)
{
    if (!has_step(run) || !participant_next_step(run->participant))
        return false;
    const size_t steps = run->round->steps_per_epoch;
    *step = run->step;
    step->index = (int64_t)(run->round->step % steps);
    step->count = steps == OPEN_ENDED ? 0 : (int64_t)steps;
    run->step.begins_round = false;
    return true;
}

static bool check_step(struct fedavg_run *run)
{
    return has_step(run) || fail_usage(&run->failure, "a step was taken outside the epoch's own");
}

bool fedavg_draw_batch(struct fedavg_run *run, struct fedavg_batch *batch,
                       struct fedavg_error *error)
{
    struct drawn_batch drawn = {0};
    const bool done = check_step(run) &&
                      participant_draw_batch(run->participant, run->samples, &drawn, &run->failure);
    *batch = (struct fedavg_batch){drawn.indices, drawn.count, drawn.seed};
    return run_conclude(run, done, error);
}

bool fedavg_after_gradients(struct fedavg_run *run, struct fedavg_error *error)
{
    double mark = clock_seconds();
    const bool done =
        (run->round && run->round->abandoned) ||
        (check_step(run) && participant_after_gradients(run->participant, 0, &run->failure));
    run->seconds_away += clock_lap(&mark);
    return run_conclude(run, done, error);
}

bool run_deliver(struct fedavg_run *run, const struct checkpoint *messages)
{
    const size_t steps = run->round->steps_taken;
    const struct local_result result = {
        run->caller.layout.state_dict, run->samples,
        clock_seconds() - run->began - run->seconds_away,
        json_pack("{so* so*}", "steps", steps > 0 ? json_integer((json_int_t)steps) : NULL,
                  "learning_rate", run->round->rate > 0 ? json_real(run->round->rate) : NULL),
        messages};
    const bool delivered = participant_end_round(run->participant, result, &run->failure);
    json_decref(result.details);
    if (delivered)
        run->round = NULL;
    return delivered;
}

const char *setting_that_counts_steps(const struct config *config)
{
    if (config->validate_every != UNSET)
        return "validate_every";
    return config->record_steps ? "record_steps" : NULL;
}

static bool check_counted(struct fedavg_run *run)
{
    const char *setting = setting_that_counts_steps(run->config);
    return !setting || (run->round->steps_per_epoch != OPEN_ENDED) ||
           fail_usage(&run->failure, "%s needs to know how many steps an epoch has", setting);
}

/* A round that ends inside an epoch is exchanged on the spot. */
static bool end_step(struct fedavg_run *run, double rate)
{
    struct local_round *round = run->round;
    double mark = clock_seconds();
    if (round && round->abandoned)
        return true;
    if (!check_step(run) || !check_counted(run) ||
        !participant_after_step(run->participant, (struct metrics){0}, rate, &run->failure))
        return false;
    run->seconds_away += clock_lap(&mark);
    const size_t reached = round->step;
    if (round->abandoned || reached < round->end_step || reached % round->steps_per_epoch == 0)
        return true;
    if (!run_deliver(run, NULL) || !run_take_round(run))
        return false;
    run->is_cut_short = !run->round || run->caller.restore_is_due || run->round->step < reached ||
                        epoch_of(run->round) != run->epoch;
    run->round_is_new = run->is_cut_short;
    if (!run->is_cut_short)
        show_progress(run, NULL);
    return true;
}

bool fedavg_after_step(struct fedavg_run *run, double rate, struct fedavg_error *error)
{
    return run_conclude(run, end_step(run, rate), error);
}

static bool end_epoch(struct fedavg_run *run)
{
    const struct local_round *round = run->round;
    if (!run->in_epoch)
        return fail_usage(&run->failure, "an epoch must be begun before it is ended");
    if (run->is_cut_short || !round || round->abandoned)
        return true;
    if (config_keeps_in_step(run->config) && has_step(run))
        return fail_usage(
            &run->failure,
            "the epoch has ended after %zu of its %zu steps, but in this scheme every "
            "worker must take them all",
            round->step % round->steps_per_epoch, round->steps_per_epoch);
    if (!check_counted(run))
        return false;
    if ((run->epoch + 1) % run->config->local_epochs != 0) {
        run->epoch++;
        return true;
    }
    return run_deliver(run, NULL);
}

bool fedavg_end_epoch(struct fedavg_run *run, struct fedavg_error *error)
{
    const bool ended = end_epoch(run);
    run->in_epoch &= !ended;
    return run_conclude(run, ended, error);
}

bool fedavg_log(struct fedavg_run *run, const char *text, struct fedavg_error *error)
{
    struct error err;
    json_t *figures = figures_parse(text, NULL, &err);
    /* What is left of an epoch that was cut short belongs to no round. */
    const bool counts = run->round && !(run->in_epoch && run->is_cut_short),
               logged = figures && (!counts || participant_log(run->participant, figures, &err));
    if (logged && counts)
        show_progress(run, figures);
    json_decref(figures);
    return logged || report_error(error, &err);
}
