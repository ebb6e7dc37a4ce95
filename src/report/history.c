#include "report/history.h"

#include <stdlib.h>
#include <string.h>

#include "checkpoint/safetensors.h"
#include "evaluate/class_scores.h"
#include "evaluate/clinical.h"
#include "evaluate/figures.h"
#include "evaluate/pooling.h"
#include "evaluate/small_cells.h"
#include "federation/incidents.h"
#include "offline/audit.h"
#include "offline/final_metrics.h"
#include "report/status.h"
#include "run/branch.h"
#include "run/sampling.h"
#include "update/update.h"

enum { MAX_RECORD_BYTES = 1 << 30 };

/* Takes it over. A round that was trained again is recorded again; but after a rollback, later
 * rounds whose updates could be used again are not. */
static bool place_record(json_t *records, json_t *record)
{
    const int64_t round = json_integer_at(record, "round");
    size_t low = 0, high = json_array_size(records);
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (json_integer_at(json_array_get(records, middle), "round") < round)
            low = middle + 1;
        else
            high = middle;
    }
    const bool again = low < json_array_size(records) &&
                       json_integer_at(json_array_get(records, low), "round") == round;
    return (again ? json_array_set_new : json_array_insert_new)(records, low, record) == 0;
}

/* A crash can tear the last line. */
static bool parse_records(const struct history *history, const struct bytes *text, json_t *records)
{
    for (size_t at = 0, length; at < text->size; at += length + 1) {
        const uint8_t *end = memchr(text->data + at, '\n', text->size - at);
        length = end ? (size_t)(end - text->data) - at : text->size - at;
        struct error torn;
        json_t *record = json_parse(text->data + at, length, &torn);
        if (!record && torn.kind != ERROR_DAMAGED)
            return false;
        if (strcmp(json_text_at(record, "run"), history->run.name) != 0) {
            json_decref(record);
            continue;
        }
        if (!place_record(records, record))
            return false;
    }
    return true;
}

/* `home` may be NULL. An id may have gone on with private_dir, or without. */
static bool read_records(const struct history *history, struct storage *home, struct file_name name,
                         json_t *lists, struct error *err)
{
    struct storage *const places[] = {history->run.storage, home};
    struct bytes text = {0};
    json_t *records = json_array();
    bool read = json_array_append_new(lists, records) == 0 || fail_memory(err);
    for (size_t i = 0; read && i < COUNT_OF(places) && places[i]; i++)
        read = file_read(places[i], name.text, MAX_RECORD_BYTES, &text, err)
                   ? parse_records(history, &text, records) || fail_memory(err)
                   : error_is_absence(err);
    free(text.data);
    return read;
}

static bool read_all_records(struct history *history, struct storage *home, struct error *err)
{
    for (int64_t id = 0; id < history->run.config->num_partitions; id++)
        if (!read_records(history, home, file_name(RECORDS_FOLDER "/" RECORDS_PATTERN, id),
                          history->workers, err) ||
            !read_records(history, home, file_name(RECORDS_FOLDER "/" LEADING_PATTERN, id),
                          history->leading, err))
            return false;
    return true;
}

static bool has_private_dir(const struct history *history, int64_t id)
{
    json_t *beat = stored_run_record(&history->run, heartbeat_name(id).text);
    const bool has =
        starts_with(json_text_at(beat, "host"), PRIVATE_HOST) && json_integer_at(beat, "pid") == 0;
    json_decref(beat);
    return has;
}

/* A round's record is written once the round has closed, so a kill can lose it. */
static bool count_missing_records(struct history *history, const json_t *incidents, int64_t rounds,
                                  struct error *err)
{
    const struct config *config = history->run.config;
    int64_t *drawn = count_draws(config, rounds, err), lost = 0;
    if (!drawn)
        return false;
    for (int64_t id = 0; id < config->num_partitions; id++) {
        const int64_t read = (int64_t)json_array_size(json_array_get(history->workers, (size_t)id)),
                      missing = drawn[id] -
                                json_integer_at(incidents_of(incidents, id), "left_out") - read;
        lost += missing > 0 ? missing : 0;
        history->lacks_records |= read == 0 && (config->client_fraction == 1 || drawn[id] > 0) &&
                                  has_private_dir(history, id);
    }
    if (history->is_finished && !history->run.branch && !history->lacks_records &&
        !config_is_asynchronous(config))
        history->lost_records = lost;
    free(drawn);
    return true;
}

static bool read_warnings(struct history *history, struct error *err)
{
    int64_t newest;
    json_t *incidents = stored_run_newest(&history->run, GLOBAL_PATTERN, INT64_MAX, &newest, err)
                            ? stored_run_incidents(&history->run, newest, err)
                            : NULL;
    if (!incidents)
        return false;
    history->warnings = incidents_summary(history->run.config, incidents, newest + 1);
    history->has_incidents = json_array_size(history->warnings) > 0;
    char remark[1024];
    if (class_scores_find_warning(history->outcome, remark, sizeof remark))
        history->warnings = json_appended(history->warnings, json_string(remark));
    if (describe_small_cells(history->outcome, remark, sizeof remark))
        history->warnings = json_appended(history->warnings, json_string(remark));
    const bool read = json_or_fail(history->warnings, err) &&
                      count_missing_records(history, incidents, newest + 1, err);
    json_decref(incidents);
    return read;
}

static bool read_metrics(struct history *history, struct error *err)
{
    struct rounds rounds;
    bool read = stored_run_list(&history->run, METRICS_PATTERN, &rounds, err);
    for (size_t i = 0; read && i < rounds.count; i++) {
        json_t *metrics =
            stored_run_record(&history->run, file_name(METRICS_PATTERN, rounds.items[i]).text);
        read = !metrics ||
               (json_array_append_new(history->metrics, metrics) == 0 &&
                scores_name_means(metrics, history->run.config)) ||
               fail_memory(err);
    }
    free(rounds.items);
    return read;
}

/* A site that has no figures is left out, as it is when the sites federate. */
static bool read_finals_alone(struct history *history, struct storage *home, struct error *err)
{
    json_t *sites = json_array();
    history->final = json_array();
    history->epsilon = NAN;
    for (int64_t id = 0; id < history->run.config->num_partitions; id++) {
        json_t *own = final_metrics_read(&history->run, home, id);
        history->epsilon = fmax(history->epsilon, json_number_or_nan(own, EPSILON_KEY));
        if (scores_count(own) > 0 || json_object_get(own, SMALL_CELLS_KEY))
            sites = json_appended(sites, scores_of_site(id, own, err));
        history->final = json_appended(
            history->final, own && is_of_test_data(own) ? json_incref(own) : json_null());
        json_decref(own);
    }
    const bool read = (sites && history->final) || fail_memory(err),
               pools = read && history->is_finished && json_array_size(sites) > 0;
    history->outcome = pools ? scores_pool(sites, history->run.config, err) : NULL;
    json_object_set(history->outcome, "data", json_object_get(json_array_get(sites, 0), "data"));
    if (history->run.config->privacy != PRIVACY_NONE)
        json_object_set_new(history->outcome, EPSILON_KEY, json_real_or_null(history->epsilon));
    for (size_t id = 0; id < json_array_size(history->final); id++)
        scores_drop_histograms(json_array_get(history->final, id));
    json_decref(sites);
    return pools ? history->outcome != NULL : read;
}

static bool read_final(struct history *history, struct storage *home, struct error *err)
{
    json_t *final = final_metrics_read(&history->run, home, -1),
           *last = json_array_get(history->metrics, json_array_size(history->metrics) - 1);
    if (json_integer_at(last, "round") != json_integer_at(final, "round"))
        last = NULL;
    history->epsilon = json_number_or_nan(final, EPSILON_KEY);
    const bool named = scores_name_means(final, history->run.config);
    history->final = is_of_test_data(final) ? json_incref(final) : NULL;
    history->outcome =
        history->is_finished
            ? json_incref(scores_count(final) > 0 || has_small_cells(final) ? final : last)
            : NULL;
    json_decref(final);
    return named || fail_memory(err);
}

/* A site's file may be left from before the run was extended. */
static bool read_cross_site(struct history *history, struct error *err)
{
    const struct run *run = &history->run;
    const bool alone = !scheme_of(run->config)->aggregates;
    bool read = true;
    for (int64_t id = 0; read && run->config->cross_site && history->is_finished &&
                         id < run->config->num_partitions;
         id++) {
        json_t *file = stored_run_record(run, file_name(CROSS_SITE_PATTERN, id).text),
               *final = stored_run_record(run, final_metrics_name(alone ? id : -1).text),
               *cells = json_object_get(file, "cells");
        if (json_is_array(cells) && strcmp(json_text_at(file, "model_" CHECKSUM_KEY),
                                           json_text_at(final, "model_" CHECKSUM_KEY)) == 0)
            read = json_array_extend(history->cross_site, cells) == 0 || fail_memory(err);
        json_decref(file);
        json_decref(final);
    }
    return read;
}

static json_t *with_flat_tags(json_t *settings)
{
    const char *name;
    json_t *tags = json_incref(json_object_get(settings, "tags")), *value;
    json_object_del(settings, "tags");
    json_object_foreach (tags, name, value)
        settings = json_with(settings, name_of("tags.%s", name).text, json_incref(value));
    json_decref(tags);
    return settings;
}

/* Whichever back end has trained it, and from whichever first weights, it is the same model. */
static json_t *with_simulated_model(json_t *settings, const struct run *run)
{
    struct error ignored;
    struct checkpoint *facts = safetensors_peek(run->storage, SIMULATION_FILE, &ignored);
    json_object_del(settings, "model_path");
    json_object_del(settings, "channels");
    json_object_del(settings, "image_size");
    if (facts) {
        settings = json_with(settings, "model_name", json_string(checkpoint_text(facts, "model")));
        settings = json_with(settings, "method", json_string(checkpoint_text(facts, "method")));
    }
    checkpoint_destroy(facts);
    return settings;
}

static bool read_settings(struct history *history, struct error *err)
{
    const json_t *branch = history->run.branch;
    json_t *settings = json_deep_copy(json_object_get(history->run.file, "settings")),
           *origin =
               branch ? json_sprintf("epoch %" PRId64 " of %.4s", json_integer_at(branch, "epoch"),
                                     json_text_at(branch, "method"))
                      : json_null();
    settings = json_with(with_flat_tags(settings), "model_name",
                         json_string(stored_run_model_name(&history->run)));
    if (history->run.config->is_simulation)
        settings = with_simulated_model(settings, &history->run);
    history->settings = json_with(settings, "branch_from", origin);
    return history->settings || fail_memory(err);
}

/* Runs are compared only on the same data, so a checksum that is withheld is looked for at home.
 * Failing that, the sizes of the data have to serve. */
static void identify_withheld(const struct history *history, struct storage *home)
{
    const struct run *run = &history->run;
    for (size_t id = 0; id < json_array_size(history->data); id++) {
        if (strcmp(json_string_value(json_array_get(history->data, id)), WITHHELD) != 0)
            continue;
        const struct file_name name = data_record_name(run->config, (int64_t)id);
        struct error ignored;
        json_t *own = home ? file_read_json(home, name.text, &ignored) : NULL,
               *shared = stored_run_record(run, name.text);
        json_array_set_new(
            history->data, id,
            own ? json_string(json_text_at(own, "checksum"))
                : json_sprintf(
                      WITHHELD " %" PRId64 " %" PRId64,
                      json_integer_at(shared, json_object_get(shared, "training_pictures") ||
                                                      run->config->privacy != PRIVACY_NONE
                                                  ? "training_pictures"
                                                  : "largest_partition"),
                      json_integer_at(shared, "test_pictures")));
        json_decref(own);
        json_decref(shared);
    }
}

static bool read_data(struct history *history, struct storage *home, struct error *err)
{
    const struct run *run = &history->run;
    history->data = list_data_checksums(run->storage, run->config);
    identify_withheld(history, home);
    struct checkpoint *header = NULL;
    const struct file_name names[] = {final_model_name(-1), final_model_name(0),
                                      global_model_name(-1, -1)};
    for (size_t i = 0; !header && i < COUNT_OF(names); i++)
        header = safetensors_peek(run->storage, names[i].text, err);
    const bool read = !header || checkpoint_get_json(header, "classes", &history->classes, err);
    checkpoint_destroy(header);
    return read && json_or_fail(history->data, err);
}

static bool read_progress(struct history *history, struct error *err)
{
    struct status_watch watch = {0};
    json_t *status = status_of_run(&history->run, &watch, err);
    const bool read = status != NULL;
    history->sites = json_incref(json_object_get(status, "workers"));
    history->is_finished = json_is_true(json_object_get(status, "finished"));
    json_decref(status);
    free(watch.peers);
    return read;
}

static bool read_run(struct history *history, const struct histories *all, struct error *err)
{
    const char *private_dir = all->private_dir;
    struct private_folder folder;
    /* An altered file would otherwise be passed over as a missing one. */
    if (!stored_run_open(&history->run, history->name, err) ||
        !stored_run_verify(&history->run, all->roster, err) ||
        !audit_signatures(&history->run, "json", err) || !read_settings(history, err) ||
        (private_dir && !stored_run_home(&history->run, private_dir, &folder, err)))
        return false;
    history->has_own_roster = history->run.signer && !all->roster;
    struct storage *home = private_dir ? &folder.storage : NULL;
    if (!read_data(history, home, err) || !read_progress(history, err) ||
        !read_metrics(history, err) || !read_all_records(history, home, err))
        return false;
    return (scheme_of(history->run.config)->aggregates ? read_final
                                                       : read_finals_alone)(history, home, err) &&
           read_cross_site(history, err) && read_warnings(history, err);
}

/* Takes over the path, which may be NULL. A directory that is named twice counts once. */
static bool add_run(struct histories *all, char *path, struct error *err)
{
    struct error same;
    FOR_EACH_HISTORY (earlier, all) {
        if (path && !refuse_same_file(earlier->name, path, &same)) {
            free(path);
            return true;
        }
    }
    struct history *items =
        path ? grow(all->items, &all->capacity, all->count + 1, sizeof *items, err) : NULL;
    if (!items) {
        free(path);
        return false;
    }
    all->items = items;
    items[all->count] = (struct history){path, .metrics = json_array(), .workers = json_array(),
                                         .leading = json_array(), .cross_site = json_array()};
    return read_run(&items[all->count++], all, err);
}

static bool read_cohort(struct histories *all, const char *path, const char *whose,
                        struct error *err)
{
    struct run run;
    json_t *statistics =
               stored_run_open(&run, path, err) && stored_run_verify(&run, all->roster, err)
                   ? file_read_json(run.storage, STATISTICS_FILE, err)
                   : NULL,
           *known;
    stored_run_close(&run);
    if (!statistics)
        return false;
    size_t index;
    bool is_new = true;
    json_array_foreach (all->cohorts, index, known)
        is_new &=
            !json_equal(json_object_get(known, "splits"), json_object_get(statistics, "splits"));
    if (is_new)
        all->cohorts =
            json_appended(all->cohorts ? all->cohorts : json_array(),
                          json_with(json_incref(statistics), "directory", json_safe_string(whose)));
    json_decref(statistics);
    return json_or_fail(all->cohorts, err) != NULL;
}

/* Adds what this folder of the storage has, which is at `path`, and counts it. Takes over the path.
 */
static bool add_folder(struct histories *all, struct storage *storage, const char *folder,
                       char *path, size_t *found, struct error *err)
{
    const bool is_cohort = file_exists(storage, file_name_in(folder, STATISTICS_FILE).text),
               has_cohort = file_exists(
                   storage, file_name_in(folder, STATISTICS_FOLDER "/" STATISTICS_FILE).text),
               is_run = !is_cohort && strcmp(folder, STATISTICS_FOLDER) != 0 &&
                        file_exists(storage, file_name_in(folder, RUN_FILE).text);
    char *inner = path && has_cohort ? format_text(err, "%s/" STATISTICS_FOLDER, path) : NULL;
    const bool added = path && (!has_cohort || (inner && read_cohort(all, inner, path, err))) &&
                       (!is_cohort || read_cohort(all, path, path, err)) &&
                       (!is_run || add_run(all, duplicate(path, err), err));
    *found += is_cohort || has_cohort || is_run;
    free(inner);
    free(path);
    return added;
}

bool histories_add(struct histories *all, const char *path, struct error *err)
{
    struct storage *storage = storage_open(path, false, err);
    json_t *names = json_object(), *sorted = NULL, *name;
    size_t found = 0, index;
    bool added = storage && add_folder(all, storage, "", duplicate(path, err), &found, err) &&
                 (file_exists(storage, RUN_FILE) || (folder_names(storage, "", names, err) &&
                                                     (sorted = json_sorted_keys(names, err))));
    json_array_foreach (sorted, index, name)
        added =
            added && add_folder(all, storage, json_string_value(name),
                                format_text(err, "%s%s%s", path, ends_with(path, "/") ? "" : "/",
                                            json_string_value(name)),
                                &found, err);
    json_decref(sorted);
    json_decref(names);
    storage_close(storage);
    return added && (found > 0 || add_run(all, duplicate(path, err), err));
}

static void note_figures(json_t *names, json_t *record, const char *known)
{
    const char *name;
    json_t *value;
    json_object_foreach (record, name, value)
        if (json_is_number(value) && is_figure_name(name) && !is_among(name, known))
            json_object_set_new(names, name, json_true());
}

static void note_all(json_t *names, const json_t *records, const char *known)
{
    for (size_t i = 0; i < json_array_size(records); i++)
        note_figures(names, json_array_get(records, i), known);
}

json_t *histories_figures(const struct histories *all, const char *known)
{
    struct error ignored;
    json_t *names = json_object();
    FOR_EACH_HISTORY (history, all) {
        note_figures(names, history->outcome, known);
        note_all(names, history->metrics, known);
        for (size_t id = 0; id < json_array_size(history->workers); id++)
            note_all(names, json_array_get(history->workers, id), known);
    }
    json_t *sorted = json_sorted_keys(names, &ignored);
    json_decref(names);
    return sorted;
}

bool history_has_own_data(const struct history *history)
{
    return history->run.config->partition == PARTITION_OWN ||
           !*json_string_value(json_array_get(history->data, 0));
}

void histories_release(struct histories *all)
{
    for (size_t run = 0; run < all->count; run++) {
        struct history *history = &all->items[run];
        json_t *const parts[] = {history->leading,    history->settings, history->data,
                                 history->classes,    history->metrics,  history->workers,
                                 history->warnings,   history->final,    history->outcome,
                                 history->cross_site, history->sites};
        for (size_t i = 0; i < COUNT_OF(parts); i++)
            json_decref(parts[i]);
        stored_run_close(&history->run);
        free(history->name);
    }
    free(all->items);
    json_decref(all->cohorts);
}
