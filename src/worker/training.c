#include "worker/training.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "data/people.h"
#include "evaluate/figures.h"
#include "participant/sampler.h"
#include "participant/schedule.h"
#include "worker/class_mix.h"

static const double seconds_between_frames = 0.1, seconds_between_shares = 0.05;

struct loop {
    struct participant *participant;
    const struct config *config;
    const struct local_data *data;
    struct engine *engine;
    struct checkpoint *shared; /* A view of its state dict. */
    size_t cores;
    double shown_at, threads_chosen_at;
};

/* One id's, in one round. */
struct client {
    struct images images;
    struct sampler sampler;
    double *class_weights;
    struct people people; /* Under privacy: person. */
};

static enum flip flip_in(const struct config *config, size_t epoch)
{
    if (config->augment & AUGMENT_ALTERNATING_FLIP)
        return epoch % 2 ? FLIP_ODD : FLIP_EVEN;
    return config->augment & AUGMENT_FLIP ? FLIP_AT_RANDOM : FLIP_NEVER;
}

static struct augmentation augmentation_in(const struct config *config,
                                           const struct local_round *round, struct random *random)
{
    return (struct augmentation){config->augment & AUGMENT_CROP ? (size_t)config->crop_padding : 0,
                                 flip_in(config, round->step / round->steps_per_epoch), random};
}

static struct batch next_batch(struct client *client, const struct config *config,
                               const struct local_round *round, struct random *random)
{
    const struct picked picked = sampler_pick(&client->sampler, round->step);
    images_expect(&client->images, picked.indices, min_size(2 * picked.count, picked.left));
    *random = random_stream((uint64_t)config->seed, (uint64_t)round->id, round->step, PURPOSE_STEP);
    return (struct batch){&client->images, picked.indices, picked.count,
                          augmentation_in(config, round, random), client->class_weights};
}

static bool draw_batch(struct loop *loop, struct client *client, const struct local_round *round,
                       struct random *random, struct batch *batch, struct error *err)
{
    struct drawn_batch drawn;
    if (!participant_draw_batch(loop->participant, (int64_t)client->images.count, &drawn, err))
        return false;
    const bool by_person = loop->config->privacy == PRIVACY_PERSON;
    if (by_person)
        drawn = (struct drawn_batch){client->people.drawn,
                                     people_draw(&client->people, drawn.indices, drawn.count),
                                     drawn.seed};
    images_expect(&client->images, drawn.indices, drawn.count);
    *random = (struct random){drawn.seed};
    *batch = (struct batch){&client->images,       drawn.indices,
                            drawn.count,           augmentation_in(loop->config, round, random),
                            client->class_weights, .by_person = by_person};
    return true;
}

/* Workers come, go and wait, so the share of the cores is worked out afresh all the time. */
static bool choose_threads(struct loop *loop, struct error *err)
{
    if (loop->config->threads != UNSET ||
        clock_seconds() < loop->threads_chosen_at + seconds_between_shares)
        return true;
    loop->threads_chosen_at = clock_seconds();
    const size_t neighbours =
        membership_neighbours(&participant_federation(loop->participant)->membership, loop->cores);
    return loop->engine->type->share_threads(loop->engine, neighbours, err);
}

static void show_progress(struct loop *loop, const struct local_round *round, double seconds)
{
    if (clock_seconds() < loop->shown_at + seconds_between_frames)
        return;
    loop->shown_at = clock_seconds();
    const size_t steps = round->steps_per_epoch, last = round->step - 1, done = last % steps + 1;
    const struct name accuracy = name_of("  %4.1f%%", 100 * metrics_accuracy(round->metrics));
    char text[160];
    snprintf(text, sizeof text, "epoch %zu/%" PRId64 " %s loss %s%s  %.0f pic/s  %s left",
             last / steps + 1, loop->config->num_epochs,
             format_bar((double)done / (double)steps, 12).text,
             describe_number(metrics_loss(round->metrics), 3).text,
             loop->config->task == TASK_MULTICLASS ? accuracy.text : "",
             (double)round->metrics.samples / seconds,
             format_duration(seconds / (double)(round->step - round->first_step) *
                             (double)(steps - done))
                 .text);
    terminal_draw(text);
    heartbeat_report(participant_federation(loop->participant)->heartbeat, "training", text);
}

static bool take_steps(struct loop *loop, const struct local_round *round, struct client *client,
                       struct error *err)
{
    struct engine *engine = loop->engine;
    const double start = clock_seconds();
    while (participant_next_step(loop->participant)) {
        struct random random;
        struct metrics metrics = {0};
        struct batch batch;
        if (!config_is_dp_sgd(loop->config))
            batch = next_batch(client, loop->config, round, &random);
        else if (!draw_batch(loop, client, round, &random, &batch, err))
            return false;
        const double rate = schedule_rate(loop->config, round->steps_per_epoch, round->step);
        batch.rate = participant_touches_gradients(loop->participant) ? 0 : rate;
        if (!choose_threads(loop, err) ||
            !engine->type->compute_gradients(engine, &batch, &metrics, err))
            return false;
        if (!participant_after_gradients(loop->participant, metrics.loss, err))
            return false;
        if (round->abandoned)
            break;
        engine->type->step(engine, rate);
        if (!participant_after_step(loop->participant, metrics, rate, err))
            return false;
        show_progress(loop, round, clock_seconds() - start);
    }
    return true;
}

/* NULL where the engine cannot tell the parts of a step apart. */
static json_t *part_of(struct step_seconds all, double part)
{
    return all.undivided > 0 ? NULL : json_real(part);
}

static bool hand_in(struct loop *loop, const struct local_round *round, const struct images *images,
                    struct error *err)
{
    struct engine *engine = loop->engine;
    const struct step_seconds seconds = engine->seconds;
    engine->type->end_round(engine, round);
    if (!engine->type->export_weights(engine, engine->layout.state_dict, err))
        return false;
    const bool counts =
        round->end_step % round->steps_per_epoch == 0 && loop->config->task == TASK_MULTICLASS;
    const struct local_result result = {
        loop->shared, (int64_t)images->count,
        seconds.forward + seconds.backward + seconds.optimizer + seconds.undivided,
        json_pack("{so* so* so* so*}", "forward_seconds", part_of(seconds, seconds.forward),
                  "backward_seconds", part_of(seconds, seconds.backward), "optimizer_seconds",
                  part_of(seconds, seconds.optimizer), "class_counts",
                  counts ? count_labels(images->labels, NULL, images->count, engine->classes)
                         : NULL)};
    const bool sent = participant_end_round(loop->participant, result, err);
    json_decref(result.details);
    return sent;
}

static bool train_round(struct loop *loop, const struct local_round *round, struct error *err)
{
    const struct images images = training_images(loop->data, round->id);
    struct client client = {
        images, {loop->config, round->id, images.count, epoch_length(loop->data, round->id)}};
    const bool trained =
        sampler_start(&client.sampler, err) &&
        (loop->config->privacy != PRIVACY_PERSON || people_list(&client.people, &images, err)) &&
        class_weights_for(loop->data, &images, &client.class_weights, err) &&
        loop->engine->type->begin_round(loop->engine, round, err) &&
        participant_score_model(loop->participant, err) && take_steps(loop, round, &client, err);
    free(client.sampler.order);
    free(client.class_weights);
    people_release(&client.people);
    return trained && (round->abandoned || hand_in(loop, round, &images, err));
}

bool train(struct participant *participant, struct image_trainer *trainer, struct error *err)
{
    struct loop loop = {participant,     trainer->options->config,   &trainer->data,
                        trainer->engine, trainer->shared.state_dict, host_usable_cores()};
    for (struct local_round *round; participant_next_round(participant, &round, err);) {
        if (!round)
            return true;
        if (!train_round(&loop, round, err))
            break;
    }
    /* A device that has failed reads as NaN, which is no fault of the learning rate. */
    struct engine *engine = loop.engine;
    if (err->kind == ERROR_DIVERGED)
        engine->type->export_weights(engine, engine->layout.state_dict, err);
    return false;
}
