#include "run/options.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "config/load.h"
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
        .has_noisy_statistics = config_clips_updates(config),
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
    const bool has_own_data =
        !config->is_simulation && (caller_trains || config->partition == PARTITION_OWN);
    if (ids.first < ids.last && options->scheme->per_step_sync)
        return fail_usage(err, "with gradients, a ring or groups all workers take each step "
                               "together, so each needs a process of its own");
    if (has_own_data && config->privacy == PRIVACY_CENTRAL)
        return fail_usage(
            err, "privacy: central trusts whoever can read shared_dir, so it is for simulations "
                 "alone; real sites need privacy: client and secure_aggregation");
    if (!config_require_directory(config, err) || !config_check_for_worker(config, err) ||
        !private_dir_of(config, has_own_data, &options->private_dir, err) ||
        ((options->private_dir || config->privacy != PRIVACY_NONE) && !crypto_start(err)))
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
