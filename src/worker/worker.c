#include "worker/worker.h"

#include <stdlib.h>

#include "data/class_names.h"
#include "data/for_run.h"
#include "data/scan.h"
#include "evaluate/evaluation.h"
#include "worker/class_mix.h"
#include "worker/doubts.h"
#include "worker/local_data.h"
#include "worker/training.h"

/* Everything that a config can get wrong is tried before the directory is touched. */
static bool check_locally(struct image_trainer *trainer, struct error *err)
{
    const struct federation_options *options = trainer->options;
    if (!(trainer->simulator ? simulator_lend(trainer->simulator, &trainer->data, err)
                             : local_data_scan(&trainer->data, options, err)) ||
        !image_trainer_build(trainer, err) ||
        !participant_check(options->config, &trainer->trainer, err))
        return false;
    return check_class_weights(&trainer->data, err) &&
           (!(options->config->init_from || options->config->model_path) ||
            image_trainer_initialize(trainer, err));
}

static bool has_shared_groups(const struct dataset_index *dataset)
{
    struct error ignored;
    bool *seen =
        dataset->groups ? allocate(dataset->counts[SPLIT_TRAIN], sizeof *seen, &ignored) : NULL;
    bool shared = dataset->groups && !seen;
    for (size_t i = 0; seen && i < dataset->counts[SPLIT_TRAIN]; i++) {
        shared |= seen[dataset->groups[i]];
        seen[dataset->groups[i]] = true;
    }
    free(seen);
    return shared;
}

/* What a worker says about its data before it trains. Whatever could name a site's own files goes
 * to `private_events`. */
static void report_startup(const struct image_trainer *trainer, struct event_sink private_events)
{
    const struct event_sink events = trainer->events;
    const struct local_data *data = &trainer->data;
    const struct dataset_index *dataset = data->dataset;
    const char *unit = dataset->floats ? "example" : "picture";
    const struct event_sink about_files =
        data->config->partition == PARTITION_OWN ? private_events : events;
    emit(about_files, EVENT_DATA_FOUND, "%s: %s", dataset->path, dataset_format_name(dataset));
    emit(about_files, EVENT_DATA_FOUND, "%zu %s: %s; labels from %s",
         json_array_size(dataset->classes),
         has_targets(dataset->options.task) ? "targets" : "classes",
         sample_classes(dataset->classes).text, dataset->labelled_by);
    if (dataset->counts[SPLIT_VALIDATION] > 0)
        emit(about_files, EVENT_DATA_FOUND, "validating on the set's own %zu validation %ss",
             dataset->counts[SPLIT_VALIDATION], unit);
    if (data->images.cache)
        emit(about_files, EVENT_DATA_FOUND,
             "the %ss are many for this memory, so %s of them stream from a cache in %s", unit,
             format_bytes((double)(data->images.count * data->images.cache->image_bytes)).text,
             data->images.cache->folder);
    dataset_emit_warnings(dataset, about_files);
    warn_of_doubtful_data(data, &trainer->engine->layout, private_events);
    if (data->config->privacy == PRIVACY_EXAMPLE && has_shared_groups(dataset))
        emit(about_files, EVENT_WARNING,
             "some of the groups of group_column have several %ss, and privacy: example "
             "protects one %s, not a whole group as privacy: person does",
             unit, unit);
    emit(events, EVENT_TRAINING_STARTED, "training %s on %zu of %zu %ss, with %s kernels",
         trainer->description.graph ? base_name(data->config->model_path)
                                    : trainer->description.model,
         data->images.count - validation_count(data), dataset->counts[SPLIT_TRAIN], unit,
         trainer->engine->kernels);
    if (trainer->description.graph && !dataset->floats && !data->config->init_from &&
        !config_first_given(data->config, "normalize_mean normalize_std"))
        emit(events, EVENT_DATA_FOUND,
             "pixels reach the model from -1 to 1; for ToTensor's 0 to 1, set normalize_mean: 0 "
             "and normalize_std: 1");
}

static bool take_part(struct participant *participant, struct image_trainer *trainer,
                      json_t **metrics, struct error *err)
{
    struct federation *federation = participant_federation(participant);
    const struct federation_options *options = trainer->options;
    trainer->events = federation->run.events;
    const bool has_data =
        trainer->simulator || (local_data_agree(&trainer->data, &federation->waiter, err) &&
                               local_data_load(&trainer->data, err));
    if (!has_data || !participant_start(participant, &trainer->trainer, stages, err))
        return false;
    if (!participant_is_finished(participant) && !trainer->simulator)
        report_startup(trainer, participant_private_events(participant));
    if (!participant_is_finished(participant) && trainer->engine->caveat)
        emit(trainer->events, EVENT_WARNING, "%s", trainer->engine->caveat);
    if (!train(participant, trainer, err))
        return false;
    /* Only one worker tests a global model, so the others' cores are free. */
    if (options->scheme->aggregates && !sites_evaluate(&federation->chain) &&
        !options->config->cross_site &&
        !trainer->engine->type->share_threads(trainer->engine, 1, err))
        return false;
    return participant_finish(participant, metrics, err);
}

static json_t *serve(const struct federation_options *options, const struct simulator *simulator,
                     struct event_sink events, struct error *err)
{
    struct image_trainer trainer = {.options = options, simulator};
    struct storage *storage =
        check_locally(&trainer, err) ? storage_open(options->config->shared_dir, true, err) : NULL;
    struct participant *participant =
        storage ? participant_join(storage, options, events, err) : NULL;
    json_t *metrics = NULL;
    const bool finished = participant && take_part(participant, &trainer, &metrics, err);
    terminal_draw("");
    participant_leave(participant, finished ? NULL : err);
    storage_close(storage);
    image_trainer_release(&trainer);
    local_data_release(&trainer.data);
    return metrics;
}

json_t *worker_run(const struct config *config, const struct simulator *simulator,
                   struct id_range ids, const volatile sig_atomic_t *stop, struct event_sink events,
                   struct error *err)
{
    if (ids.first < ids.last && config->partition == PARTITION_OWN) {
        error_set(err, ERROR_USAGE, 0,
                  "with partition: own each id has its own data_path, so each needs a process of "
                  "its own");
        return NULL;
    }
    /* Ids that train alone have no rounds in common, so each gets a whole run in turn. */
    const int64_t span = scheme_of(config)->aggregates ? ids.last - ids.first : 0;
    json_t *results = json_or_fail(json_array(), err);
    for (int64_t id = ids.first; results && id <= ids.last; id += span + 1) {
        struct id_range served = ids;
        served.first = id;
        served.last = id + span;
        struct federation_options options;
        const bool prepared = federation_options_from(&options, config, served, false, stop, err);
        options.sizes = simulator ? simulator_sizes(simulator) : NULL;
        if (config_stops_early(config) &&
            (config->partition == PARTITION_OWN || config_personalizes(config)))
            options.trainer_rules = RULE_SITE_EVALUATION;
        json_t *metrics = prepared ? serve(&options, simulator, events, err) : NULL;
        federation_options_release(&options);
        results = json_appended(results, metrics);
        if (metrics && !results)
            error_set_memory(err);
    }
    return results;
}
