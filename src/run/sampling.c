#include "run/sampling.h"

#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "privacy/noise.h"

/* Knuth's selection sampling: every subset of the wanted size is equally likely. It goes up to
 * `last`, and says whether that one was chosen. */
static bool sample_up_to(const struct config *config, int64_t round, size_t last, bool *sampled)
{
    struct random random =
        random_stream((uint64_t)config->seed, 0, (uint64_t)round, PURPOSE_CLIENTS);
    const size_t workers = (size_t)config->num_partitions;
    size_t wanted = config_draws_openly(config) ? (size_t)config_drawn_workers(config) : 0;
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
    return config_draws_openly(config) && sample_up_to(config, round, (size_t)id, NULL);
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

struct secret_draw draw_secretly(const struct run *run, bool *sampled)
{
    struct secret secret = {0};
    hex_parse(json_text_at(run->file, SECRET_KEY), secret.bytes, sizeof secret.bytes);
    struct noise noise = {secret_numbered(&secret, "draw", run->round)};
    uint32_t ids[MAX_WORKERS] = {0};
    const size_t count = noise_sample(&noise, run->config->client_fraction, ids,
                                      (size_t)run->config->num_partitions);
    for (size_t i = 0; sampled && i < max_size(count, 1); i++)
        sampled[ids[i]] = true;
    /* A round that is made again from another parent must not have the same noise. */
    const struct secret of_round = secret_numbered(&secret, "noise", run->round);
    return (struct secret_draw){count, ids[0], secret_for(&of_round, "parent", run->parent)};
}

static void read_selection(const struct run *run, bool *sampled)
{
    char *rest = (char *)checkpoint_text(run->model, SELECTED_KEY);
    while (*rest == ' ' && rest[1] >= '0' && rest[1] <= '9')
        sampled[strtoull(rest, &rest, 10) % (size_t)run->config->num_partitions] = true;
}

void run_sample(const struct run *run, bool *sampled)
{
    sample_clients(run->config, run->round, sampled);
    if (run->config->privacy == PRIVACY_CENTRAL)
        draw_secretly(run, sampled);
    else if (run->config->method.selects && run->model)
        read_selection(run, sampled);
}

/* In a bucket, an id's records have to come from one process. */
bool shares_out_work(const struct federation_options *options)
{
    return options->sizes && options->scheme->aggregates && !options->scheme->per_step_sync &&
           config_waits_for_all(options->config) && !options->private_dir &&
           !strstr(options->config->shared_dir, "://");
}

/* The round's work is laid out in id order, after the test, which falls to the leader. A process
 * has the part of it that its own ids are of all, and trains those whose middle lies there. */
struct id_range share_of_work(const struct federation_options *options, const bool *sampled)
{
    if (!shares_out_work(options))
        return options->ids;
    const struct config *config = options->config;
    const uint64_t workers = options->workers, *sizes = options->sizes;
    const bool is_even = config_keeps_in_step(config);
    /* Scoring an example is about a third of training on it. */
    uint64_t done = is_even ? 0 : sizes[workers] / 3 / (uint64_t)config->local_epochs, total = done;
    for (size_t id = 0; id < workers; id++)
        total += sampled[id] ? (is_even ? 1 : sizes[id]) : 0;
    struct id_range share = {0, -1};
    for (size_t id = 0; id < workers; id++) {
        const uint64_t work = is_even ? 1 : sizes[id];
        if (!sampled[id])
            continue;
        if (is_own_id(options, (int64_t)((2 * done + work) * workers / (2 * total)))) {
            share.first = share.last < 0 ? (int64_t)id : share.first;
            share.last = (int64_t)id;
        }
        done += work;
    }
    return share;
}
