/* What an id keeps to itself from round to round: its optimizer's state, and the plugins'. */
#include "worker/internal.h"

#define STEPS_TENSOR "optimizer_steps"

static bool keeps_optimizer(const struct worker *worker)
{
    return worker->config->optimizer_state == STATE_KEEP && worker->optimizer->moment_count > 0;
}

static struct name prefix_of(const struct optimizer *optimizer, size_t moment)
{
    return name_of("%s.", optimizer->moment_names[moment]);
}

bool kept_declare(struct worker *worker, struct error *err)
{
    const struct optimizer *optimizer = worker->optimizer;
    for (size_t i = 0; keeps_optimizer(worker) && i < optimizer->moment_count; i++)
        if (!shadow_declare(worker->kept, prefix_of(optimizer, i).text, worker->network, err))
            return false;
    return (!keeps_optimizer(worker) ||
            checkpoint_add(worker->kept, "", STEPS_TENSOR, dtype_i64, 0, NULL, err)) &&
           checkpoint_allocate(worker->kept, err);
}

static bool load(struct worker *worker, int64_t id, struct error *err)
{
    const struct config *config = worker->config;
    struct optimizer *optimizer = worker->optimizer;
    const int64_t round = federation_round(worker->federation);
    int64_t saved;
    if (!federation_load_private(worker->federation, id, worker->kept, &saved, err))
        return false;
    if (saved < 0)
        checkpoint_zero(worker->kept);
    bool never_misses =
        config->client_fraction == 1 && worker->options.min_workers == config->num_partitions;
    if (never_misses && round > 0 && saved != round - 1 && ends_epoch(worker, round - 1))
        journal(worker, TONE_WARNING,
                "the private state of round %" PRId64 " is lost, so the result will differ "
                "a little from an undisturbed run's",
                round - 1);

    for (size_t i = 0; keeps_optimizer(worker) && i < optimizer->moment_count; i++)
        shadow_import(worker->kept, prefix_of(optimizer, i).text, worker->network,
                      optimizer->moments[i]);
    if (keeps_optimizer(worker))
        optimizer->steps = *(int64_t *)checkpoint_find(worker->kept, STEPS_TENSOR)->data;
    return true;
}

bool kept_restore(struct worker *worker, int64_t id, struct error *err)
{
    bool in_memory =
        worker->kept_id == id && worker->kept_round < federation_round(worker->federation);
    worker->kept_id = -1; /* Until it is saved, it belongs to no round's end. */
    if (!keeps_optimizer(worker))
        optimizer_reset(worker->optimizer);
    return in_memory || worker->kept->count == 0 || load(worker, id, err);
}

bool kept_save(struct worker *worker, int64_t id, struct error *err)
{
    const struct optimizer *optimizer = worker->optimizer;
    worker->kept_id = id;
    worker->kept_round = federation_round(worker->federation);
    /* Inside an epoch it is written only to make room for another id's. */
    if (worker->kept->count == 0 ||
        (worker->ids.first == worker->ids.last && !ends_epoch(worker, worker->kept_round)))
        return true;
    for (size_t i = 0; keeps_optimizer(worker) && i < optimizer->moment_count; i++)
        shadow_export(worker->kept, prefix_of(optimizer, i).text, worker->network,
                      optimizer->moments[i]);
    if (keeps_optimizer(worker))
        *(int64_t *)checkpoint_find(worker->kept, STEPS_TENSOR)->data = optimizer->steps;
    return federation_save_private(worker->federation, id, worker->kept, err);
}
