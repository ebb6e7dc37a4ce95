#include "worker/choices.h"

#include "base/random.h"

static int64_t milliseconds(double seconds)
{
    return seconds < 0 ? -1 : llround(seconds * 1000);
}

struct strategy_options strategy_options_from(const struct config *config)
{
    return (struct strategy_options){
        .strategy = strategy_named(config->strategy),
        .learning_rate = config->server_learning_rate,
        .momentum = config->server_momentum,
        .nesterov = config->server_nesterov,
        .beta2 = config->server_beta2,
        .tau = config->server_tau,
        .trim_fraction = config->trim_fraction,
    };
}

bool federation_options_from(struct federation_options *options, const struct config *config,
                             struct error *err)
{
    *options = (struct federation_options){
        .workers = config->num_partitions,
        .min_workers = config->min_workers == UNSET ? config->num_partitions : config->min_workers,
        .epochs = config->num_epochs,
        .worker_timeout_ms = milliseconds(config->worker_timeout),
        .round_timeout_ms = milliseconds(config->round_timeout),
        .give_up_ms = milliseconds(config->give_up_after),
        .keep_rounds = config->keep_rounds,
        .strategy = strategy_options_from(config),
        .equal_weights = config->weighting == WEIGHTING_EQUAL,
        .alone = config->exchange == EXCHANGE_NONE,
        .stepped = config_is_stepped(config),
        .identity = host_this_process(),
    };
    return (options->settings = config_settings(config, err)) &&
           (options->defaults = config_default_settings(err));
}

void federation_options_release(struct federation_options *options)
{
    json_decref(options->settings);
    json_decref(options->defaults);
    options->settings = options->defaults = NULL;
}

struct partition_options partition_options_from(const struct config *config)
{
    static const enum partition_kind kinds[] = {
        [PARTITION_IID] = SHARE_EVENLY,         [PARTITION_DIRICHLET] = SHARE_BY_DIRICHLET,
        [PARTITION_CLASSES] = SHARE_BY_CLASSES, [PARTITION_SIZES] = SHARE_BY_SIZES,
        [PARTITION_OWN] = SHARE_EVENLY,
    };
    return (struct partition_options){
        .kind = kinds[config->partition],
        .workers = config->partition == PARTITION_OWN ? 1 : (size_t)config->num_partitions,
        .seed = (uint64_t)config->seed,
        .validation_fraction = config->validation_fraction,
        .alpha = config->partition_alpha,
        .classes_each = (size_t)config->classes_per_partition,
        .sizes = config->partition_sizes.values,
    };
}

/* Knuth's selection sampling: every subset of the wanted size is equally likely. */
void draw_clients(const struct config *config, int64_t round, bool *takes_part)
{
    struct random random =
        random_stream((uint64_t)config->seed, 0, (uint64_t)round, PURPOSE_CLIENTS);
    const size_t workers = (size_t)config->num_partitions;
    size_t wanted = max_size((size_t)llround(config->client_fraction * (double)workers), 1);
    for (size_t id = 0; id < workers; id++) {
        takes_part[id] = random_below(&random, workers - id) < wanted;
        wanted -= takes_part[id];
    }
}
