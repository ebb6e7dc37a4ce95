#include "federation/incidents.h"

#include "run/sampling.h"

#include <stdlib.h>

enum { MAX_SUMMARY_LINES = 10, SAMPLES_FACTOR = 1000 };

/* One id in the round that is being closed. */
struct conduct {
    int64_t samples;    /* 0 if it is not counted. */
    const char *excess; /* What an update of its did that was out of line, or NULL. */
    bool is_set_aside;  /* For that. */
    bool has_lost_one;  /* A late update of its cannot count. */
};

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

json_t *stored_run_incidents(const struct run *run, int64_t round, struct error *err)
{
    struct checkpoint *header =
        safetensors_peek(run->storage, run_model_name(run, round).text, err);
    json_t *incidents = incidents_read(header ? header : &(struct checkpoint){0}, err);
    checkpoint_destroy(header);
    return incidents;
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

/* "" if it is in line. One site may well have most of the samples, so that is only remarked on. */
static struct name find_excess(struct conduct own, int64_t samples)
{
    const int64_t others = samples - own.samples;
    if (own.excess)
        return name_of("%s", own.excess);
    if (others > 0 && own.samples > SAMPLES_FACTOR * others)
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

static bool note_absence(json_t *incidents, int64_t id, int64_t round, const char *kind)
{
    return count(
        incidents, id, kind,
        json_pack("{sI}", "since", (json_int_t)incidents_left_out_since(incidents, id, round)));
}

static bool note_outlier(json_t *incidents, int64_t id, const struct run *run, struct name excess)
{
    return count(incidents, id, "outliers",
                 json_pack("{sI ss++}", "outlier_round", (json_int_t)run->round, "outlier",
                           excess.text, ", in ", run_describe(run).text));
}

/* `sampled` is NULL if nobody is expected. */
static bool add_round(json_t *incidents, const struct run *run, const bool *sampled,
                      const struct conduct *contributions, struct error *err)
{
    const size_t workers = (size_t)run->config->num_partitions;
    int64_t samples = 0;
    for (size_t id = 0; id < workers; id++)
        samples += contributions[id].samples;
    for (int64_t id = 0; id < (int64_t)workers; id++) {
        const struct conduct own = contributions[id];
        const bool counts = own.samples > 0,
                   is_left_out =
                       sampled ? sampled[id] && !counts && !own.is_set_aside : own.has_lost_one;
        const struct name excess = find_excess(own, samples);
        if ((!sampled && !note_unheard(incidents, id, run->round, counts)) ||
            (is_left_out && !note_absence(incidents, id, run->round, "left_out")) ||
            (own.is_set_aside && !note_absence(incidents, id, run->round, "set_aside")) ||
            (*excess.text && !note_outlier(incidents, id, run, excess)))
            return fail_memory(err);
        if (counts)
            json_object_del(incidents_of(incidents, id), "since");
    }
    return true;
}

bool incidents_note_round(const struct backlog *backlog, const bool *sampled, const json_t *arrived,
                          struct checkpoint *model, struct error *err)
{
    const struct run *run = backlog->run;
    struct conduct *all = allocate((size_t)run->config->num_partitions, sizeof *all, err);
    if (!all)
        return false;
    json_t *incidents = incidents_read(run->model, err), *entry;
    size_t index;
    json_array_foreach (arrived, index, entry) {
        struct conduct *own = &all[json_integer_at(entry, "worker")];
        own->excess =
            json_object_get(entry, "excess") ? json_text_at(entry, "excess") : own->excess;
        if (json_object_get(entry, "set_aside"))
            own->is_set_aside = true;
        else
            own->samples = json_integer_at(entry, "samples");
    }
    for (size_t i = 0; i < backlog->count; i++)
        all[backlog->items[i].id].has_lost_one |= !backlog->items[i].is_usable;
    json_object_del(model->metadata, INCIDENTS_KEY); /* The parent's may have come to an end. */
    const bool noted =
        incidents &&
        add_round(incidents, run, config_is_asynchronous(run->config) ? NULL : sampled, all, err) &&
        (json_object_size(incidents) == 0 ||
         checkpoint_set_json(model, INCIDENTS_KEY, incidents, err));
    json_decref(incidents);
    free(all);
    return noted;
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
            emit(run->events, EVENT_OUTLIER, "worker %s is an outlier: it %s%s", key,
                 json_text_at(now, "outlier"),
                 json_integer_at(now, "set_aside") > json_integer_at(then, "set_aside")
                     ? "; its update has been set aside"
                     : "");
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
    if (!match_numbers(key, "#", &id) || id >= config->num_partitions ||
        !config_draws_openly(config))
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
                      outliers = json_integer_at(own, "outliers"),
                      set_aside = json_integer_at(own, "set_aside");
        if (json_array_size(lines) >= MAX_SUMMARY_LINES) {
            unlisted++;
            continue;
        }
        const char *unused = was_never_counted(config, incidents, key, rounds)
                                 ? ", so the model has learnt nothing from its data"
                                 : "";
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
            lines = json_appended(lines, json_sprintf("worker %s was left out of %" PRId64
                                                      " of %" PRId64 " rounds%s",
                                                      key, left_out, rounds, unused));
        if (outliers > 0)
            lines = json_appended(
                lines,
                json_sprintf(
                    "worker %s was an outlier in %" PRId64 " of %" PRId64 " rounds%s; it last %s",
                    key, outliers, rounds,
                    set_aside > 0
                        ? name_of(", and set aside in %" PRId64 "%s", set_aside, unused).text
                        : "",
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
        if (json_integer_at(own, "outliers") > json_integer_at(own, "set_aside") &&
            json_integer_at(own, "outlier_round") >= json_integer_at(latest, "outlier_round")) {
            latest = own;
            culprit = key;
        }
    }
    if (latest)
        error_append(err,
                     "; the likely cause is worker %s, which %s. Mend it, and go on in another "
                     "shared_dir",
                     culprit, json_text_at(latest, "outlier"));
    else
        error_append(err, "; %s", advice);
}
