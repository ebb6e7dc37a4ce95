#include "federation/screening.h"

#include <float.h>

#include "aggregate/outliers.h"
#include "run/id_ranges.h"
#include "update/update.h"

/* The parent is read only if its size could clear a suspect. */
static bool find_outliers(const struct run *run, json_t *members, size_t *found, struct error *err)
{
    const struct config *config = run->config;
    struct yardstick yardstick = {
        config->outlier_factor, {DBL_MIN, DBL_MIN}, config_mixes_updates(config)};
    *found = 0;
    /* Where each update is clipped, a verdict would bypass the others' noise.
     */
    if (yardstick.factor == UNSET || config->num_partitions == 1 || config_clips_updates(config))
        return true;
    return outliers_find(members, yardstick, found, err) &&
           (*found == 0 || (largest_values(run->model, &yardstick.parent, err) &&
                            outliers_find(members, yardstick, found, err)));
}

/* Nobody can be blamed. */
static bool fail_round(const struct run *run, const json_t *entry, struct error *err)
{
    return fail(err,
                "%s %s, so it is not combined. Either a worker is faulty or training has diverged: "
                "mend it or lower learning_rate, and go on in another shared_dir with branch_from. "
                "If such a change is meant, raise outlier_factor there",
                run_describe(run).text, json_text_at(entry, "excess"));
}

static bool fail_worker(const struct run *run, const json_t *entry, struct error *err)
{
    const bool is_summed = json_object_get(entry, SUMMED_IN_KEY);
    return fail(
        err,
        "worker %" PRId64 " %s, in %s, and cannot be set aside: %s. Mend that worker, remove "
        "%s/%s, and start the run again. If such a change is meant, raise outlier_factor in "
        "another shared_dir, with branch_from",
        json_integer_at(entry, "worker"), json_text_at(entry, "excess"), run_describe(run).text,
        is_summed ? "its update is part of a sum" : "too few others are left to outvote it",
        run->storage->path,
        file_name(UPDATE_PATTERN, json_integer_at(entry, is_summed ? SUMMED_IN_KEY : "worker"),
                  run->round - json_integer_at(entry, STALENESS_KEY))
            .text);
}

static bool set_aside(const struct run *run, json_t *entry, bool is_outvoted, struct error *err)
{
    if (config_mixes_updates(run->config))
        return fail_round(run, entry, err);
    if (!is_outvoted || json_object_get(entry, SUMMED_IN_KEY))
        return fail_worker(run, entry, err);
    return json_object_set_new(entry, "set_aside", json_true()) == 0 || fail_memory(err);
}

json_t *screen_updates(const struct run *run, const struct strategy_options *strategy,
                       json_t *members, struct error *err)
{
    const size_t count = json_array_size(members);
    size_t found, index;
    json_t *entry;
    if (!find_outliers(run, members, &found, err))
        return NULL;
    /* A robust strategy outvotes so many by itself, and a rule of the user's own is given all. */
    const bool are_left_in = found <= trimmed_count(strategy, count) ||
                             strategy->own_rule.combine || run->config->method.needs_updates;
    json_t *kept = json_array();
    json_array_foreach (members, index, entry) {
        if (are_left_in || !json_object_get(entry, "excess")) {
            kept = json_appended(kept, json_incref(entry));
        } else if (!set_aside(run, entry, count - found > found, err)) {
            json_decref(kept);
            return NULL;
        }
    }
    return json_or_fail(kept, err);
}
