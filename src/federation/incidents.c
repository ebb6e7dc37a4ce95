#include "federation/incidents.h"

#include <stdlib.h>

/* An outlier is this many times beyond the others. Honest sites with skewed data stay well within.
 */
static const double outlier_factor = 100, samples_factor = 1000;

enum { MAX_SUMMARY_LINES = 10 };

json_t *incidents_read(const struct checkpoint *model, struct error *err)
{
    json_t *incidents;
    if (!checkpoint_get_json(model, INCIDENTS_KEY, &incidents, err))
        return NULL;
    if (json_is_object(incidents))
        return incidents;
    json_decref(incidents);
    return json_or_fail(json_object(), err);
}

json_t *incidents_of(const json_t *incidents, int64_t id)
{
    return json_object_get(incidents, name_of("%" PRId64, id).text);
}

int64_t incidents_left_out_since(const json_t *incidents, int64_t id, int64_t round)
{
    const json_t *since = json_object_get(incidents_of(incidents, id), "since");
    return since && json_integer_value(since) < round ? json_integer_value(since) : round;
}

/* Counts one more of this kind, and takes over `details`. */
static bool count(json_t *incidents, int64_t id, const char *kind, json_t *details)
{
    if (!incidents_of(incidents, id))
        json_object_set_new(incidents, name_of("%" PRId64, id).text, json_object());
    json_t *own = incidents_of(incidents, id);
    const bool counted =
        json_object_set_new(own, kind, json_integer(json_integer_at(own, kind) + 1)) == 0 &&
        json_merge(own, details, REPLACE_EXISTING);
    json_decref(details);
    return counted;
}

static int by_change(const void *first, const void *second)
{
    const double a = ((const struct contribution *)first)->largest_change,
                 b = ((const struct contribution *)second)->largest_change;
    return (a > b) - (a < b);
}

/* The one with the lower median of the changes, so that of two it is the smaller. */
static bool find_typical(const struct contribution *all, size_t workers,
                         struct contribution *typical, int64_t *samples, struct error *err)
{
    struct contribution *counted = allocate(workers, sizeof *counted, err);
    if (!counted)
        return false;
    size_t length = 0;
    for (size_t id = 0; id < workers; id++) {
        *samples += all[id].samples;
        if (all[id].samples > 0)
            counted[length++] = all[id];
    }
    qsort(counted, length, sizeof *counted, by_change);
    *typical = counted[length > 0 ? (length - 1) / 2 : 0];
    free(counted);
    return true;
}

/* "" if it is in line. A larger site takes more steps, and may move further. */
static struct name find_excess(struct contribution own, struct contribution typical,
                               int64_t samples)
{
    const double size =
        fmin(fmax((double)own.samples / (double)typical.samples, 1), outlier_factor);
    const int64_t others = samples - own.samples;
    if (typical.largest_change > 0 &&
        own.largest_change > outlier_factor * size * typical.largest_change)
        return name_of("changed a value by %.3g, against a typical %.3g", own.largest_change,
                       typical.largest_change);
    if (others > 0 && (double)own.samples > samples_factor * (double)others)
        return name_of("claimed %" PRId64 " samples, against the others' %" PRId64, own.samples,
                       others);
    return (struct name){""};
}

/* To be late is no incident, but never to have counted is. */
static bool note_unheard(json_t *incidents, int64_t id, int64_t round, bool counts)
{
    if (!counts)
        return round > 0 || count(incidents, id, "unheard", json_object());
    json_object_del(incidents_of(incidents, id), "unheard");
    if (json_object_size(incidents_of(incidents, id)) == 0)
        json_object_del(incidents, name_of("%" PRId64, id).text);
    return true;
}

bool incidents_add_round(json_t *incidents, const struct run *run, const bool *sampled,
                         const struct contribution *contributions, size_t workers,
                         struct error *err)
{
    struct contribution typical;
    int64_t samples = 0;
    if (!find_typical(contributions, workers, &typical, &samples, err))
        return false;
    for (int64_t id = 0; id < (int64_t)workers; id++) {
        const bool counts = contributions[id].samples > 0;
        json_t *details = NULL;
        if (!sampled && !note_unheard(incidents, id, run->round, counts))
            return fail_memory(err);
        if (sampled ? sampled[id] && !counts : contributions[id].has_lost_one) {
            details = json_pack("{sI}", "since",
                                (json_int_t)incidents_left_out_since(incidents, id, run->round));
            if (!count(incidents, id, "left_out", details))
                return fail_memory(err);
        }
        if (!counts)
            continue;
        json_object_del(incidents_of(incidents, id), "since");
        const struct name excess = find_excess(contributions[id], typical, samples);
        if (!*excess.text)
            continue;
        details =
            json_pack("{sI ss++}", "outlier_round", (json_int_t)run->round, "outlier", excess.text,
                      ", in ", schedule_describe(&run->schedule, run->round).text);
        if (!count(incidents, id, "outliers", details))
            return fail_memory(err);
    }
    return true;
}

void incidents_announce(const struct run *run, const struct federation_options *options,
                        const json_t *before, json_t *after)
{
    const char *key;
    const json_t *now;
    json_object_foreach (after, key, now) {
        const json_t *then = json_object_get(before, key);
        const int64_t left_out = json_integer_at(now, "left_out");
        int64_t id;
        if (!match_numbers(key, "#", &id))
            continue;
        if (json_integer_at(now, "outliers") > json_integer_at(then, "outliers"))
            emit(run->events, EVENT_OUTLIER, "worker %s is an outlier: it %s", key,
                 json_text_at(now, "outlier"));
        if (left_out <= json_integer_at(then, "left_out"))
            continue;
        if (config_is_asynchronous(options->config)) {
            emit(run->events, EVENT_LEFT_OUT,
                 "an update of worker %s has been left out: it was older than max_staleness, or it "
                 "or its parent was damaged",
                 key);
            continue;
        }
        /* The worker itself hears of each; the others, of the first in a row. */
        if (is_own_id(options, id))
            emit(run->events, EVENT_LEFT_OUT,
                 "worker %s is too late: %" PRId64 " of %" PRId64
                 " rounds have closed without it; raise min_workers, or the others' round_timeout",
                 key, left_out, run->round);
        else if (!json_object_get(then, "since"))
            emit(run->events, EVENT_LEFT_OUT, "%s closed without worker %s",
                 schedule_describe(&run->schedule,
                                   incidents_left_out_since(after, id, run->round - 1))
                     .text,
                 key);
    }
}

static bool was_never_counted(const struct config *config, const json_t *incidents, const char *key,
                              int64_t rounds)
{
    int64_t id;
    if (!match_numbers(key, "#", &id) || id >= config->num_partitions)
        return false;
    int64_t round = incidents_left_out_since(incidents, id, rounds) - 1;
    while (round >= 0 && !is_sampled(config, round, id))
        round--;
    return round < 0;
}

json_t *incidents_summary(const struct config *config, json_t *incidents, int64_t rounds)
{
    json_t *lines = json_array(), *own;
    const char *key;
    size_t unlisted = 0;
    json_object_foreach (incidents, key, own) {
        const int64_t left_out = json_integer_at(own, "left_out"),
                      outliers = json_integer_at(own, "outliers");
        if (json_array_size(lines) >= MAX_SUMMARY_LINES) {
            unlisted++;
            continue;
        }
        if (json_object_get(own, "unheard"))
            lines = json_appended(lines, json_sprintf("no update of worker %s has counted, so the "
                                                      "model has learnt nothing from its data",
                                                      key));
        else if (left_out > 0 && config_is_asynchronous(config))
            lines =
                json_appended(lines, json_sprintf("%" PRId64 " of %" PRId64
                                                  " rounds had to leave out an update of worker %s",
                                                  left_out, rounds, key));
        else if (left_out > 0)
            lines = json_appended(
                lines, json_sprintf("worker %s was left out of %" PRId64 " of %" PRId64 " rounds%s",
                                    key, left_out, rounds,
                                    was_never_counted(config, incidents, key, rounds)
                                        ? ", so the model has learnt nothing from its data"
                                        : ""));
        if (outliers > 0)
            lines = json_appended(lines, json_sprintf("worker %s was an outlier in %" PRId64
                                                      " of %" PRId64 " rounds; it last %s",
                                                      key, outliers, rounds,
                                                      json_text_at(own, "outlier")));
    }
    return unlisted == 0
               ? lines
               : json_appended(
                     lines, json_sprintf(
                                "%zu more were left out or were outliers; see fedavg_status --json",
                                unlisted));
}

void incidents_explain(json_t *incidents, const char *advice, struct error *err)
{
    const char *key, *culprit = NULL;
    const json_t *own, *latest = NULL;
    json_object_foreach (incidents, key, own) {
        if (json_object_get(own, "outlier") &&
            json_integer_at(own, "outlier_round") >= json_integer_at(latest, "outlier_round")) {
            latest = own;
            culprit = key;
        }
    }
    if (latest)
        error_append(err,
                     "; the likely cause is worker %s, which %s. Mend it, or use strategy: median, "
                     "in another shared_dir",
                     culprit, json_text_at(latest, "outlier"));
    else
        error_append(err, "; %s", advice);
}
