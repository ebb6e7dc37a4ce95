/* Builds what a worker trains with. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "checkpoint/any_format.h"
#include "worker/internal.h"

/* They run in this order: a gradient is corrected, then exchanged, then observed. */
static const struct plugin *const plugins[MAX_PLUGINS] = {
    &fedprox_plugin,     &scaffold_plugin,   &step_exchange_plugin,
    &auto_freeze_plugin, &early_stop_plugin,
};

static bool find_frozen_blocks(struct worker *worker, struct error *err)
{
    const struct network *network = worker->network;
    const char *wanted = worker->config->freeze_before;
    int64_t position = strcmp(wanted, "none") == 0;
    if (!position && !match_numbers(wanted, "#", &position))
        for (size_t i = 0; i < network->block_count; i++)
            position = strcmp(network->block_names[i], wanted) == 0 ? (int64_t)i + 1 : position;
    worker->frozen_by_config = (size_t)position - 1;
    if (position >= 1 && worker->frozen_by_config <= network_head(network))
        return true;
    error_set(err, ERROR_USAGE, 0, "freeze_before is '%s', but must be a position from 1 to %zu",
              wanted, network_head(network) + 1);
    for (size_t i = 0; i <= network_head(network) && *network->block_names[i]; i++)
        error_append(err, "%s %s", i ? "," : ", or one of", network->block_names[i]);
    return false;
}

size_t frozen_blocks(const struct worker *worker)
{
    double decided = checkpoint_number(federation_model(worker->federation), FROZEN_KEY, 0);
    return (size_t)fmin(fmax(decided, (double)worker->frozen_by_config),
                        (double)network_head(worker->network));
}

bool setup_model(struct worker *worker, struct error *err)
{
    const struct config *config = worker->config;
    struct description *description = &worker->description;
    *description =
        (struct description){.model = model_find(config->model_name)->name,
                             .layers = json_object_get(worker->options.settings, "layers"),
                             .classes = worker->site.dataset->classes,
                             .image_size = (size_t)config->image_size};
    for (size_t channel = 0; channel < 3; channel++) {
        description->normalization.mean[channel] =
            config->normalize_mean.values[channel % config->normalize_mean.count];
        description->normalization.deviation[channel] =
            config->normalize_std.values[channel % config->normalize_std.count];
    }
    struct model_options options = description_model(description);
    options.layers = config->layers; /* These know their lines. */
    options.dropout = config->dropout;
    options.stochastic_depth = config->stochastic_depth;

    size_t threads = config->threads == UNSET ? host_usable_cores() : (size_t)config->threads;
    return (worker->cpu.kernels = kernels_choose(err)) &&
           (worker->cpu.pool = pool_create(threads, err)) &&
           (worker->network =
                model_create(&options, worker->cpu, (size_t)config->batch_size, err)) &&
           find_frozen_blocks(worker, err);
}

bool setup_initial_weights(struct worker *worker, bool announce, struct error *err)
{
    const char *path = worker->config->init_from;
    network_initialize(worker->network, (uint64_t)worker->config->seed);
    if (!path)
        return true;
    bool new_head = false;
    struct checkpoint *weights = checkpoint_load(path, err);
    bool loaded = weights &&
                  state_dict_import_foreign(worker->network, model_find(worker->config->model_name),
                                            weights, &new_head, err);
    if (weights && !loaded) {
        err->kind = ERROR_USAGE;
        error_prefix(err, "init_from: %s", path);
    }
    if (loaded && announce && new_head)
        journal(worker, TONE_WARNING,
                "%s has a head of another size, so the head is re-initialised for %zu classes",
                path, worker->network->output->channels);
    checkpoint_destroy(weights);
    return loaded;
}

static bool attach_plugins(struct worker *worker, struct declarations declare, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(plugins); i++) {
        const struct plugin *plugin = plugins[i];
        if (!plugin->applies(worker->config))
            continue;
        void *self = allocate(1, plugin->size, err);
        if (!self)
            return false;
        worker->plugins[worker->plugin_count++] = (struct attached){plugin, self};
        if (plugin->prepare && !plugin->prepare(self, worker, declare, err))
            return false;
    }
    return true;
}

bool setup_training(struct worker *worker, struct checkpoint **state, struct error *err)
{
    static const enum optimizer_kind kinds[] = {[CHOSEN_ADAM] = OPTIMIZER_ADAM,
                                                [CHOSEN_ADAMW] = OPTIMIZER_ADAMW,
                                                [CHOSEN_SGD] = OPTIMIZER_SGD};
    const struct config *config = worker->config;
    const struct optimizer_options options = {kinds[config->optimizer], config->weight_decay,
                                              config->momentum, config->nesterov};
    worker->kept_id = -1;
    return (worker->optimizer = optimizer_create(worker->network, options, err)) &&
           (worker->update = state_dict_create(worker->network, err)) &&
           (worker->kept = checkpoint_create(err)) &&
           (worker->increment = checkpoint_create(err)) && (*state = checkpoint_create(err)) &&
           attach_plugins(worker, (struct declarations){worker->kept, *state, worker->increment},
                          err) &&
           kept_declare(worker, err) && checkpoint_allocate(worker->increment, err);
}

/* Workers come and go, so the share of the cores is worked out afresh every second. */
bool choose_threads(struct worker *worker, struct error *err)
{
    struct pool *pool = worker->cpu.pool;
    if (worker->config->threads != UNSET || pool_capacity(pool) == 1 ||
        clock_seconds() < worker->threads_chosen_at + 1)
        return true;
    worker->threads_chosen_at = clock_seconds();
    return pool_resize(pool, pool_capacity(pool) / federation_neighbours(worker->federation), err);
}

void release_model(struct worker *worker)
{
    FOR_EACH_PLUGIN (each, worker) {
        if (each->plugin->release)
            each->plugin->release(each->self);
        free(each->self);
    }

    checkpoint_destroy(worker->update);
    checkpoint_destroy(worker->increment);
    checkpoint_destroy(worker->kept);
    optimizer_destroy(worker->optimizer);
    network_destroy(worker->network);
    pool_destroy(worker->cpu.pool);
    worker->plugin_count = 0;

    worker->update = worker->increment = worker->kept = NULL;
    worker->optimizer = NULL;
    worker->network = NULL;
    worker->cpu.pool = NULL;
}
