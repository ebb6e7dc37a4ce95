#include "report/history.h"

#include <stdlib.h>
#include <string.h>

#include "federation/incidents.h"
#include "participant/figures.h"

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

static bool read_worker(struct history *history, int64_t id, struct error *err)
{
    struct bytes text = {0};
    json_t *records = json_array();
    bool read =
        (file_read(history->run.storage, file_name(RECORDS_FOLDER "/" RECORDS_PATTERN, id).text,
                   MAX_RECORD_BYTES, &text, err) ||
         error_is_absence(err)) &&
        ((json_array_append(history->workers, records) == 0 &&
          parse_records(history, &text, records)) ||
         fail_memory(err));
    json_decref(records);
    free(text.data);
    if (!read || !json_is_array(history->final))
        return read;
    json_t *own = stored_run_record(&history->run, file_name(OWN_FINAL_METRICS_PATTERN, id).text);
    if (!is_of_test_data(own)) {
        json_decref(own);
        own = NULL;
    }
    return json_array_append_new(history->final, own ? own : json_null()) == 0 || fail_memory(err);
}

static bool read_warnings(struct history *history, struct error *err)
{
    struct rounds rounds;
    const bool listed = stored_run_list(&history->run, GLOBAL_PATTERN, &rounds, err);
    const int64_t newest = rounds.count > 0 ? rounds.items[rounds.count - 1] : -1;
    free(rounds.items);
    json_t *incidents = listed ? stored_run_incidents(&history->run, newest, err) : NULL;
    history->warnings =
        incidents ? json_or_fail(incidents_summary(history->run.config, incidents, newest + 1), err)
                  : NULL;
    json_decref(incidents);
    return history->warnings != NULL;
}

bool history_read(struct history *history, const char *path, struct error *err)
{
    struct rounds rounds = {0};
    *history = (struct history){path, .metrics = json_array(), .workers = json_array()};
    bool read = stored_run_open(&history->run, path, err) &&
                stored_run_list(&history->run, METRICS_PATTERN, &rounds, err);
    if (read)
        history->final = scheme_of(history->run.config)->aggregates
                             ? stored_run_record(&history->run, FINAL_METRICS_FILE)
                             : json_array();
    if (!is_of_test_data(history->final)) { /* It is the last of the validation metrics. */
        json_decref(history->final);
        history->final = NULL;
    }
    for (size_t i = 0; read && i < rounds.count; i++) {
        json_t *metrics =
            stored_run_record(&history->run, file_name(METRICS_PATTERN, rounds.items[i]).text);
        read =
            !metrics || json_array_append_new(history->metrics, metrics) == 0 || fail_memory(err);
    }
    for (int64_t id = 0; read && id < history->run.config->num_partitions; id++)
        read = read_worker(history, id, err);
    free(rounds.items);
    return read && read_warnings(history, err);
}

static void note_figures(json_t *names, const json_t *records, const char *known)
{
    size_t index;
    const char *name;
    json_t *record, *value;
    json_array_foreach (records, index, record)
        json_object_foreach (record, name, value)
            if (json_is_number(value) && is_figure_name(name) && !is_among(name, known))
                json_object_set_new(names, name, json_true());
}

json_t *histories_figures(const struct history *histories, size_t count, const char *known)
{
    struct error ignored;
    json_t *names = json_object();
    for (const struct history *history = histories; history < histories + count; history++) {
        note_figures(names, history->metrics, known);
        for (size_t id = 0; id < json_array_size(history->workers); id++)
            note_figures(names, json_array_get(history->workers, id), known);
    }
    json_t *sorted = json_sorted_keys(names, &ignored);
    json_decref(names);
    return sorted;
}

json_t *histories_json(const struct history *histories, size_t count, struct error *err)
{
    json_t *list = json_array();
    for (const struct history *history = histories; history < histories + count; history++)
        list = json_appended(list,
                             json_pack("{so ss sO sO sO? sO}", "directory",
                                       json_safe_string(history->name), "run", history->run.name,
                                       "training", history->workers, "validation", history->metrics,
                                       "test", history->final, "warnings", history->warnings));
    return json_or_fail(list, err);
}

void history_release(struct history *history)
{
    stored_run_close(&history->run);
    json_decref(history->metrics);
    json_decref(history->workers);
    json_decref(history->final);
    json_decref(history->warnings);
}
