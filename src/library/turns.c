/* For a caller that trains a round at a time, by a method, and perhaps for many ids. */

#include <stdlib.h>

#include "library/run.h"
#include "participant/schedule.h"

bool check_turns(const struct config *config, struct error *err)
{
    const char *setting = scheme_of(config)->per_step_sync     ? scheme_of(config)->setting
                          : config->privacy == PRIVACY_EXAMPLE ? "privacy: example"
                                                               : setting_that_counts_steps(config);
    return !setting ||
           fail_usage(err, "%s needs the engine, or a Worker's loop over epochs() and batches()",
                      setting);
}

static bool start(struct fedavg_run *run, int64_t samples)
{
    const size_t steps = divide_up((size_t)samples, (size_t)run->config->batch_size);
    if (run->has_started || run->is_broken)
        return run->has_started;
    run->samples = samples;
    return config_keeps_in_step(run->config) && !run->config->is_simulation ? run_agree(run, steps)
                                                                            : run_start(run);
}

static bool prepare_batches(struct fedavg_run *run, int64_t samples)
{
    const struct config *config = run->config;
    const struct local_round *round = run->round;
    const size_t batch = (size_t)config->batch_size;
    run->samples = config->is_simulation ? (int64_t)run->options.sizes[round->id] : samples;
    size_t length = (size_t)run->samples;
    if (config_keeps_in_step(config))
        length = config->is_simulation ? run->caller.largest : round->steps_per_epoch * batch;
    else
        participant_resize_epoch(run->participant, (size_t)run->epoch, divide_up(length, batch));
    free(run->sampler.order);
    run->sampler = (struct sampler){config, round->id, (size_t)run->samples, length};
    return sampler_start(&run->sampler, &run->failure);
}

static bool find_turn(struct fedavg_run *run, int64_t samples)
{
    if (run->has_finished)
        return true;
    if (!check_turns(run->config, &run->failure) || !check_samples(samples, &run->failure) ||
        !start(run, samples) || !(run->round || run_take_round(run)) || !run_settle(run))
        return false;
    run->caller.has_trained = true;
    return run->has_finished || prepare_batches(run, samples);
}

bool fedavg_py_next_turn(struct fedavg_run *run, int64_t samples, struct fedavg_py_turn *turn,
                         struct fedavg_error *error)
{
    const bool found = find_turn(run, samples);
    const struct local_round *round = run->round;
    *turn = (struct fedavg_py_turn){-1};
    if (found && round)
        *turn = (struct fedavg_py_turn){round->id,
                                        round->index,
                                        (int64_t)round->first_step,
                                        (int64_t)round->end_step,
                                        run->step.proximal_mu,
                                        run->step.offsets};
    return run_conclude(run, found, error);
}

struct fedavg_checkpoint *fedavg_py_server_state(struct fedavg_run *run, struct fedavg_error *error)
{
    const struct checkpoint *state = federation_of(run)->chain.current.method_state;
    struct error err;
    return hand_over(state ? copy_whole(state, &err) : checkpoint_create(&err), &err, error);
}

double fedavg_py_plan_step(struct fedavg_run *run, int64_t step, struct fedavg_batch *batch)
{
    const struct picked picked = sampler_pick(&run->sampler, (size_t)step);
    *batch = (struct fedavg_batch){picked.indices, picked.count};
    return schedule_rate(run->config, run->round->steps_per_epoch, (size_t)step);
}

bool fedavg_py_end_turn(struct fedavg_run *run, int64_t samples, int64_t steps, double rates,
                        struct fedavg_tensors messages, struct fedavg_error *error)
{
    struct checkpoint *view = view_create(messages, NULL, &run->failure);
    run->samples = samples;
    run->round->steps_taken = (size_t)steps;
    run->round->rate_sum = rates;
    run->round->rate = steps > 0 ? rates / (double)steps : 0;
    const bool delivered = view && run_deliver(run, view);
    checkpoint_destroy(view);
    /* What the method has kept may share memory with the model, which is about to change. */
    participant_forget_state(run->participant);
    return run_conclude(run, delivered, error);
}
