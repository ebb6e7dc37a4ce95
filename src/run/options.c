#include "run/options.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/random.h"
#include "privacy/private_dir.h"

static int64_t milliseconds(double seconds)
{
    return seconds < 0 ? -1 : llround(seconds * 1000);
}

struct strategy_options strategy_options_from(const struct config *config)
{
    return (struct strategy_options){
        .strategy = strategy_of(config),
        .learning_rate = config->server_learning_rate,
        .momentum = config->server_momentum,
        .nesterov = config->server_nesterov,
        .beta2 = config->server_beta2,
        .tau = config->server_tau,
        .trim_fraction = config->trim_fraction,
        .workers = (double)config->num_partitions,
        .has_noisy_statistics = config->privacy == PRIVACY_CLIENT,
    };
}

static struct hex hash_texts(const char *first, const char *second)
{
    struct hasher hasher;
    hash_begin(&hasher, "fedavg host");
    hash_text(&hasher, first);
    hash_text(&hasher, second);
    return hash_end(&hasher);
}

/* Others need only know whether they share our machine. With the process, they see at once that it
 * has died. */
static struct process_identity disguised(struct process_identity real, bool shows_process)
{
    struct process_identity shown = shows_process ? real : (struct process_identity){0};
    snprintf(shown.host, sizeof shown.host, PRIVATE_HOST "%.8s", hash_texts(real.system, "").text);
    snprintf(shown.cores, sizeof shown.cores, "%.16s", hash_texts(real.system, real.cores).text);
    return shown;
}

bool private_dir_of(const struct config *config, bool has_own_data, char **path, struct error *err)
{
    *path = NULL;
    if (config->private_dir)
        return (*path = duplicate(config->private_dir, err)) != NULL;
    return !has_own_data || config_gives(config, "private_dir") ||
           (*path = private_dir_default(err));
}

bool federation_options_from(struct federation_options *options, const struct config *config,
                             struct id_range ids, bool caller_trains,
                             const volatile sig_atomic_t *stop, struct error *err)
{
    *options = (struct federation_options){
        .config = config,
        .scheme = scheme_of(config),
        .ids = ids,
        .workers = (size_t)config->num_partitions,
        .worker_timeout_ms = milliseconds(config->worker_timeout),
        .round_timeout_ms = milliseconds(config->round_timeout),
        .give_up_ms = milliseconds(config->give_up_after),
        .identity = host_this_process(),
        .caller_trains = caller_trains,
        .stop = stop,
    };
    if (ids.first < ids.last && options->scheme->per_step_sync)
        return fail_usage(err, "with gradients, a ring or groups all workers take each step "
                               "together, so each needs a process of its own");
    if (!config_check_for_worker(config, err) ||
        !private_dir_of(config, caller_trains || config->partition == PARTITION_OWN,
                        &options->private_dir, err) ||
        (options->private_dir && !crypto_start(err)))
        return false;
    if (options->private_dir)
        options->identity = disguised(options->identity, !config->private_dir);
    return (options->settings = config_settings(config, err)) != NULL;
}

void federation_options_release(struct federation_options *options)
{
    json_decref(options->settings);
    free(options->private_dir);
    options->settings = NULL;
    options->private_dir = NULL;
}

/* Knuth's selection sampling: every subset of the wanted size is equally likely. It goes up to
 * `last`, and says whether that one was chosen. */
static bool sample_up_to(const struct config *config, int64_t round, size_t last, bool *sampled)
{
    struct random random =
        random_stream((uint64_t)config->seed, 0, (uint64_t)round, PURPOSE_CLIENTS);
    const size_t workers = (size_t)config->num_partitions;
    size_t wanted = (size_t)config_drawn_workers(config);
    bool chosen = false;
    for (size_t id = 0; id <= last; id++) {
        chosen = random_below(&random, workers - id) < wanted;
        wanted -= chosen;
        if (sampled)
            sampled[id] = chosen;
    }
    return chosen;
}

void sample_clients(const struct config *config, int64_t round, bool *sampled)
{
    sample_up_to(config, round, (size_t)config->num_partitions - 1, sampled);
}

bool is_sampled(const struct config *config, int64_t round, int64_t id)
{
    return sample_up_to(config, round, (size_t)id, NULL);
}

int64_t *count_draws(const struct config *config, int64_t rounds, struct error *err)
{
    const size_t workers = (size_t)config->num_partitions;
    bool *sampled = allocate(workers, sizeof *sampled, err);
    int64_t *drawn = sampled ? allocate(workers, sizeof *drawn, err) : NULL;
    for (int64_t round = 0; drawn && round < rounds; round++) {
        sample_clients(config, round, sampled);
        for (size_t id = 0; id < workers; id++)
            drawn[id] += sampled[id];
    }
    free(sampled);
    return drawn;
}
