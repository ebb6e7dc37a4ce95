#include "federation/screening.h"

#include <float.h>

#include "update/partial_sum.h"

/* The parent is read only if its size could clear a suspect. */
static bool find_outliers(const struct chain *chain, struct measured_update *updates, size_t count,
                          size_t *found, struct error *err)
{
    const struct federation_options *options = chain->waiter->options;
    struct yardstick yardstick = {
        options->config->outlier_factor, {DBL_MIN, DBL_MIN}, options->scheme->per_step_sync};
    *found = 0;
    /* Under privacy: client each update is clipped, and a verdict would bypass the others' noise.
     */
    if (yardstick.factor == UNSET || options->workers == 1 ||
        options->config->privacy == PRIVACY_CLIENT)
        return true;
    if (!outliers_find(updates, count, yardstick, found, err))
        return false;
    if (*found == 0)
        return true;
    struct reopened file = {0};
    const struct checkpoint *parent = chain_open(chain, &file, err);
    const bool measured = parent && largest_values(parent, &yardstick.parent, err) &&
                          store_confirm(chain->run, &file, err);
    stored_close(&file.stored);
    return measured && outliers_find(updates, count, yardstick, found, err);
}

/* Nobody can be blamed. */
static bool fail_round(const struct run *run, const struct measured_update *update,
                       struct error *err)
{
    return fail(err,
                "%s %s, so it is not combined. Either a worker is faulty or training has diverged: "
                "mend it or lower learning_rate, and go on in another shared_dir with branch_from. "
                "If such a change is meant, raise outlier_factor there",
                schedule_describe(&run->schedule, run->round).text, update->excess.text);
}

static bool fail_worker(const struct run *run, const struct measured_update *update,
                        const json_t *entry, struct error *err)
{
    const bool is_summed = json_object_get(entry, SUMMED_IN_KEY);
    return fail(
        err,
        "worker %" PRId64 " %s, in %s, and cannot be set aside: %s. Mend that worker, remove "
        "%s/%s, and start the run again. If such a change is meant, raise outlier_factor in "
        "another shared_dir, with branch_from",
        update->worker, update->excess.text, schedule_describe(&run->schedule, run->round).text,
        is_summed ? "its update is part of a sum" : "too few others are left to outvote it",
        run->storage->path,
        file_name(UPDATE_PATTERN, json_integer_at(entry, is_summed ? SUMMED_IN_KEY : "worker"),
                  run->round - json_integer_at(entry, STALENESS_KEY))
            .text);
}

bool screen_updates(const struct chain *chain, const struct strategy_options *strategy,
                    struct measured_update *updates, const json_t *contributors, json_t **kept,
                    struct error *err)
{
    const size_t count = json_array_size(contributors);
    size_t found, index;
    json_t *entry;
    *kept = NULL;
    if (!find_outliers(chain, updates, count, &found, err))
        return false;
    /* A robust strategy outvotes so many by itself, and a rule of the user's own is given all. */
    if (found <= trimmed_count(strategy, count) || strategy->own_rule.combine)
        return true;
    const bool are_outvoted = count - found > found;
    json_array_foreach (contributors, index, entry) {
        if (!*updates[index].excess.text)
            continue;
        if (chain->waiter->options->scheme->per_step_sync)
            return fail_round(chain->run, &updates[index], err);
        if (!are_outvoted || json_object_get(entry, SUMMED_IN_KEY))
            return fail_worker(chain->run, &updates[index], entry, err);
    }
    *kept = json_array();
    json_array_foreach (contributors, index, entry)
        if (!*updates[index].excess.text)
            *kept = json_appended(*kept, json_incref(entry));
    return json_or_fail(*kept, err) != NULL;
}

bool screen_mean(const struct chain *chain, const struct checkpoint *mean, struct error *err)
{
    struct measured_update all = {0};
    size_t found;
    return largest_change(chain->current.model, mean, &all.change, err) &&
           find_outliers(chain, &all, 1, &found, err) &&
           (found == 0 || fail_round(chain->run, &all, err));
}
