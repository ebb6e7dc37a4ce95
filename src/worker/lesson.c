/* The training loop: one id, one round. Every scheme runs through it, by way of plugins. */
#include <stdlib.h>

#include "base/clock.h"
#include "train/schedule.h"
#include "worker/internal.h"

struct course {
    struct timetable timetable;
    struct schedule schedule;
    size_t length;    /* Images in an epoch. */
    uint32_t *order;  /* This epoch's, with room to wrap around. */
    uint32_t *labels; /* This batch's. */
};

static struct schedule schedule_of(const struct config *config, const struct timetable *timetable)
{
    static const enum schedule_kind kinds[] = {[RATE_CONSTANT] = SCHEDULE_CONSTANT,
                                               [RATE_STEP] = SCHEDULE_STEP,
                                               [RATE_COSINE] = SCHEDULE_COSINE,
                                               [RATE_ONE_CYCLE] = SCHEDULE_ONE_CYCLE};
    return (struct schedule){
        kinds[config->lr_schedule], config->learning_rate,          timetable->epochs,
        timetable->steps_per_epoch, (size_t)config->lr_step_epochs, config->lr_gamma};
}

/* A partition smaller than the epoch is shuffled again each time that it runs out. */
static void shuffle_epoch(const struct worker *worker, const struct lesson *lesson,
                          struct course *course)
{
    struct random random =
        random_stream((uint64_t)worker->config->seed, (uint64_t)lesson->id,
                      lesson->step / course->timetable.steps_per_epoch, PURPOSE_ORDER);
    for (size_t at = 0; at < course->length; at += lesson->images.count)
        random_permutation(&random, course->order + at, lesson->images.count);
}

static struct metrics compute_gradient(struct worker *worker, struct lesson *lesson,
                                       struct course *course)
{
    const struct config *config = worker->config;
    struct network *network = worker->network;
    const size_t first = lesson->step % course->timetable.steps_per_epoch * network->capacity;
    const size_t count = min_size(network->capacity, course->length - first);
    struct random random =
        random_stream((uint64_t)config->seed, (uint64_t)lesson->id, lesson->step, PURPOSE_STEP);
    const struct augmentation augmentation = {
        config->augment & AUGMENT_CROP ? (size_t)config->crop_padding : 0,
        config->augment & AUGMENT_FLIP, &random};
    struct metrics batch = {0};
    double mark = clock_seconds();
    for (size_t i = 0; i < count; i++)
        course->labels[i] = lesson->images.labels[course->order[first + i]];
    batch_fill(&network->input, &lesson->images, course->order + first, count,
               &worker->description.normalization, augmentation);
    network_forward(network, count, &random);
    loss_train(network->output, course->labels, count, config->label_smoothing, &batch);
    lesson->forward_seconds += clock_lap(&mark);
    network_backward(network);
    lesson->backward_seconds += clock_lap(&mark);
    return batch;
}

static bool record_step(struct worker *worker, struct lesson *lesson, struct metrics batch,
                        struct error *err)
{
    const struct config *config = worker->config;
    json_t *validation = NULL;
    lesson->metrics.loss += batch.loss;
    lesson->metrics.correct += batch.correct;
    lesson->metrics.images += batch.images;
    if (config->validate_every != UNSET &&
        (lesson->step + 1) % (size_t)config->validate_every == 0 &&
        !(validation = review_network(worker, err)))
        return false;
    if (config->record_steps || validation)
        journal_step(worker, lesson, batch, validation);
    json_decref(validation);
    return true;
}

static bool take_step(struct worker *worker, struct lesson *lesson, struct course *course,
                      struct error *err)
{
    if (!federation_may_go_on(worker->federation, err) || !choose_threads(worker, err))
        return false;
    const struct metrics batch = compute_gradient(worker, lesson, course);
    if (!isfinite(batch.loss))
        return fail(err,
                    "the loss is not finite at step %zu of round %" PRId64
                    ", so nothing is published; lower "
                    "learning_rate, in another shared_dir",
                    lesson->step, lesson->round);
    lesson->rate = schedule_rate(&course->schedule, lesson->step);
    lesson->rate_sum += lesson->rate;
    FOR_EACH_PLUGIN (each, worker)
        if (each->plugin->after_backward &&
            !each->plugin->after_backward(each->self, worker, lesson, err))
            return false;
    if (lesson->interrupted)
        return true;

    double mark = clock_seconds();
    optimizer_step(worker->optimizer, lesson->rate);
    lesson->optimizer_seconds += clock_lap(&mark);
    FOR_EACH_PLUGIN (each, worker)
        if (each->plugin->after_step && !each->plugin->after_step(each->self, worker, lesson, err))
            return false;
    return record_step(worker, lesson, batch, err);
}

static bool take_steps(struct worker *worker, struct lesson *lesson, struct course *course,
                       struct error *err)
{
    const size_t first = timetable_start(&course->timetable, (size_t)lesson->round);
    const size_t end = timetable_start(&course->timetable, (size_t)lesson->round + 1);
    const double start = clock_seconds();
    for (lesson->step = first; lesson->step < end && !lesson->interrupted; lesson->step++) {
        if (lesson->step == first || lesson->step % course->timetable.steps_per_epoch == 0)
            shuffle_epoch(worker, lesson, course);
        if (!take_step(worker, lesson, course, err))
            return false;
        journal_progress(worker, lesson, lesson->step + 1 - first, clock_seconds() - start);
    }
    return true;
}

static bool begin(struct worker *worker, struct lesson *lesson, struct error *err)
{
    state_dict_import(worker->network, federation_model(worker->federation));
    network_freeze(worker->network, frozen_blocks(worker));
    if (!kept_restore(worker, lesson->id, err) ||
        (worker->options.stepped && !federation_begin_steps(worker->federation, err)))
        return false;
    FOR_EACH_PLUGIN (each, worker)
        if (each->plugin->begin)
            each->plugin->begin(each->self, worker, lesson);
    return true;
}

bool lesson_run(struct worker *worker, struct lesson *lesson, struct error *err)
{
    struct course course = {site_timetable(worker, lesson->id),
                            .length = site_epoch_length(worker, lesson->id)};
    course.schedule = schedule_of(worker->config, &course.timetable);
    bool done = (course.order = allocate(round_up(course.length, lesson->images.count),
                                         sizeof(uint32_t), err)) &&
                (course.labels = allocate(worker->network->capacity, sizeof(uint32_t), err)) &&
                begin(worker, lesson, err) && take_steps(worker, lesson, &course, err);
    free(course.order);
    free(course.labels);
    if (!done || lesson->interrupted)
        return done;
    state_dict_export(worker->network, worker->update);
    FOR_EACH_PLUGIN (each, worker)
        if (each->plugin->end)
            each->plugin->end(each->self, worker, lesson);
    return true;
}
