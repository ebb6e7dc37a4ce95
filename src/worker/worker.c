/* Joins training to the federation. */
#include "base/clock.h"
#include "base/text.h"
#include "worker/choices.h"
#include "worker/internal.h"

static bool initialize(void *context, struct checkpoint *model, struct error *err)
{
    struct worker *worker = context;
    if (!setup_initial_weights(worker, true, err))
        return false;
    state_dict_export(worker->network, model);
    return description_write(&worker->description, model, err);
}

static bool annotate(void *context, struct checkpoint *combined, struct checkpoint *state,
                     struct error *err)
{
    struct worker *worker = context;
    FOR_EACH_PLUGIN (each, worker)
        if (each->plugin->annotate &&
            !each->plugin->annotate(each->self, worker, combined, state, err))
            return false;
    return true;
}

static void draw(void *context, int64_t round, bool *takes_part)
{
    draw_clients(((struct worker *)context)->config, round, takes_part);
}

static bool is_durable(void *context, int64_t round)
{
    return ends_epoch(context, round);
}

static void notice(void *context, const char *text)
{
    journal(context, TONE_WARNING, "%s", text);
}

static void waiting(void *context, const char *text)
{
    /* A terminal shows it in place of the progress bar, where it leaves no trail. */
    if (terminal_is_live()) {
        terminal_draw(text);
        journal_quietly(context, text);
    } else {
        journal(context, TONE_PLAIN, "%s", text);
    }
}

static bool check_ids(const struct worker *worker, struct error *err)
{
    const struct config *config = worker->config;
    if (worker->ids.first == worker->ids.last)
        return true;
    if (config_is_stepped(config))
        return fail_usage(
            err,
            "with gradients, a ring or groups all workers take each step together, so each needs a "
            "process of its own");
    return config->partition != PARTITION_OWN ||
           fail_usage(err, "with partition: own each id has its own data_path, so each needs a "
                           "process of its own");
}

/* Everything that a config can get wrong is tried before the directory is touched. */
static bool check_locally(struct worker *worker, struct error *err)
{
    bool sound = check_ids(worker, err) &&
                 federation_options_from(&worker->options, worker->config, err) &&
                 site_scan(worker, err) && setup_model(worker, err) &&
                 (!worker->config->init_from || setup_initial_weights(worker, false, err));
    release_model(worker); /* The number of classes may yet change. */
    return sound;
}

static bool join(struct worker *worker, struct error *err)
{
    worker->options.first_id = worker->ids.first;
    worker->options.last_id = worker->ids.last;
    worker->options.stop = worker->stop;
    worker->options.hooks =
        (struct federation_hooks){worker, initialize, annotate, draw, is_durable, notice, waiting};
    return (worker->directory = directory_open(worker->config->shared_dir, true, err)) &&
           (worker->federation = federation_join(worker->directory, &worker->options, err)) &&
           site_agree(worker, err);
}

static bool is_finished(const struct worker *worker)
{
    const struct timetable timetable = site_timetable(worker, worker->ids.first);
    return (size_t)federation_round(worker->federation) >= timetable_rounds(&timetable) ||
           *checkpoint_text(federation_model(worker->federation), STOPPED_KEY);
}

static bool start(struct worker *worker, struct error *err)
{
    struct checkpoint *state = NULL;
    /* Our updates describe the model, in case a worker written with the library began the run. */
    bool started =
        setup_model(worker, err) && setup_training(worker, &state, err) &&
        description_write(&worker->description, worker->update, err) && site_load(worker, err) &&
        federation_start(worker->federation,
                         (struct federation_layout){worker->update, state, worker->increment}, err);
    checkpoint_destroy(state);
    if (!started)
        return false;
    const struct checkpoint *model = federation_model(worker->federation);
    worker->counted = federation_totals(worker->federation);
    if (is_finished(worker)) {
        journal(worker, TONE_PLAIN, "the run in %s is already finished%s", worker->directory->path,
                *checkpoint_text(model, STOPPED_KEY) ? "" : "; raise num_epochs to continue it");
        return true;
    }
    introduce(worker);
    if (federation_round(worker->federation) > 0)
        journal(worker, TONE_PLAIN, "resuming at round %" PRId64,
                federation_round(worker->federation));
    return federation_extend(worker->federation, err);
}

static bool contribute(struct worker *worker, int64_t id, bool *interrupted, struct error *err)
{
    struct federation *federation = worker->federation;
    struct lesson lesson = {id, federation_round(federation), site_training(worker, id),
                            .started = clock_seconds()};
    bool done = (!federation_leads(federation) || review_combined(worker, err)) &&
                lesson_run(worker, &lesson, err);
    *interrupted = lesson.interrupted;
    if (!done || lesson.interrupted)
        return done;

    json_t *validation = NULL;
    const struct contribution update = {id, (int64_t)lesson.images.count, worker->update,
                                        worker->increment};
    /* By now the leader has reviewed the model that we began from, unless it died first. */
    done = (!ends_epoch(worker, lesson.round) || site_validation(worker).count == 0 ||
            (validation = review_network(worker, err))) &&
           review_combined(worker, err) && federation_check_update(update, err) &&
           kept_save(worker, id, err) && federation_submit(federation, update, err);
    if (done)
        journal_lesson(worker, &lesson, validation);
    json_decref(validation);
    return done;
}

static bool train(struct worker *worker, struct error *err)
{
    while (!is_finished(worker)) {
        bool interrupted = false, going = true;
        for (int64_t id = worker->ids.first; going && id <= worker->ids.last; id++)
            going = !federation_wants_update(worker->federation, id) ||
                    contribute(worker, id, &interrupted, err);
        going = going && (interrupted || federation_await(worker->federation, err));
        /* Even on the way out: what was delivered is not trained again. */
        journal_round_end(worker);
        if (!going)
            return false;
    }
    const char *reason = checkpoint_text(federation_model(worker->federation), STOPPED_KEY);
    if (*reason)
        journal(worker, TONE_PLAIN, "stopping early: %s", reason);
    return true;
}

static bool run(const struct config *config, struct id_range ids, const volatile sig_atomic_t *stop,
                json_t *results, struct error *err)
{
    struct worker worker = {config, ids, stop, .records = json_array()};
    json_t *metrics = NULL;
    if (check_locally(&worker, err) && join(&worker, err) && start(&worker, err) &&
        train(&worker, err))
        metrics = review_final(&worker, err);
    terminal_draw("");
    if (metrics && (ids.first == 0 || worker.options.alone))
        journal(&worker, TONE_PLAIN, "the model is %s/%s", worker.directory->path,
                federation_final_name(worker.federation).text);
    if (json_is_number(json_object_get(metrics, "accuracy")))
        journal_quietly(
            &worker,
            name_of("test accuracy %.2f%%", 100 * json_number_at(metrics, "accuracy")).text);
    else if (!metrics)
        journal_quietly(&worker, err->message);

    federation_leave(worker.federation, metrics ? NULL : err);
    directory_close(worker.directory);
    federation_options_release(&worker.options);
    release_model(&worker);
    site_release(&worker.site);
    json_decref(worker.records);
    return metrics && (json_array_append_new(results, metrics) == 0 || fail_memory(err));
}

json_t *worker_run(const struct config *config, struct id_range ids,
                   const volatile sig_atomic_t *stop, struct error *err)
{
    /* Ids that train alone have no rounds in common, so each gets a whole run in turn. */
    const int64_t span = config->exchange == EXCHANGE_NONE && config->partition != PARTITION_OWN
                             ? 0
                             : ids.last - ids.first;
    json_t *results = json_array();
    for (int64_t id = ids.first; id <= ids.last; id += span + 1) {
        if (!run(config, (struct id_range){id, id + span}, stop, results, err)) {
            json_decref(results);
            return NULL;
        }
    }
    return results;
}
