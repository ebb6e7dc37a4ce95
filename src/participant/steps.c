/* A participant's part in each step of a round. */
#include <assert.h>

#include "participant/internal.h"
#include "participant/participant.h"

void participant_resize_epoch(struct participant *self, size_t epoch, size_t steps)
{
    struct local_round *round = &self->round;
    assert(self->is_training && !config_keeps_in_step(self->context.config));
    round->first_step = round->first_step / round->steps_per_epoch * steps;
    round->end_step = round->end_step / round->steps_per_epoch * steps;
    round->step = epoch * steps;
    round->steps_per_epoch = steps;
}

bool participant_log(struct participant *self, json_t *figures, struct error *err)
{
    return record_figures(&self->records, figures, err);
}

bool participant_next_step(struct participant *self)
{
    assert(self->is_training);
    if (self->round.abandoned || self->round.step == self->round.end_step)
        return false;
    FOR_EACH_PLUGIN (each, self)
        if (each->plugin->before_step)
            each->plugin->before_step(each->self, &self->round);
    return true;
}

bool participant_draw_batch(struct participant *self, int64_t samples, struct drawn_batch *batch,
                            struct error *err)
{
    assert(self->is_training);
    return protection_draw(&self->protection, &self->round, samples, batch, err);
}

bool participant_touches_gradients(const struct participant *self)
{
    bool touches = config_is_dp_sgd(self->context.config);
    FOR_EACH_PLUGIN (each, self)
        touches = touches || each->plugin->after_gradients;
    return touches;
}

bool participant_after_gradients(struct participant *self, double loss, struct error *err)
{
    const struct local_round *round = &self->round;
    if (!isfinite(loss) && !protection_bears_overflow(&self->protection)) {
        error_set(err, ERROR_DIVERGED, 0,
                  "the loss is not finite at step %zu of epoch %zu, so nothing is published",
                  round->step % round->steps_per_epoch + 1,
                  round->step / round->steps_per_epoch + 1);
        return explain(self, err);
    }
    FOR_EACH_PLUGIN (each, self)
        if (each->plugin->after_gradients &&
            !each->plugin->after_gradients(each->self, &self->round, err))
            return explain(self, err);
    return protection_add_noise(&self->protection, round, err);
}

bool participant_after_step(struct participant *self, struct metrics batch, double rate,
                            struct error *err)
{
    const struct config *config = self->context.config;
    struct local_round *round = &self->round;
    assert(self->is_training && !round->abandoned && round->step < round->end_step);
    if (!protection_check_step(&self->protection, round, err))
        return false;
    round->steps_taken++;
    round->rate = rate;
    round->rate_sum += rate;
    round->metrics.loss += batch.loss;
    round->metrics.correct += batch.correct;
    round->metrics.samples += batch.samples;
    FOR_EACH_PLUGIN (each, self)
        if (each->plugin->after_step && !each->plugin->after_step(each->self, round, err))
            return explain(self, err);

    const bool validates =
        config->validate_every != UNSET && (round->step + 1) % (size_t)config->validate_every == 0;
    json_t *validation = validates ? validate(self, err) : NULL;
    if (validates && !validation)
        return false;
    if (validates || config->record_steps)
        record_step(&self->records, round, batch, validation);
    json_decref(validation);
    round->step++;
    return check_cancelled(self->federation.heartbeat, err);
}
