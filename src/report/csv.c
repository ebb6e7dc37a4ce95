/* One row for each worker and round, and one for each score of a model. */
#include <stdlib.h>
#include <string.h>

#include "base/csv.h"
#include "evaluate/pooling.h"
#include "report/writers.h"

static const char *const columns[] = {
    "round",           "epoch",           "samples",
    "steps",           "learning_rate",   "loss",
    "accuracy",        "validation_loss", "validation_accuracy",
    "precision",       "recall",          "f1",
    "bytes_written",   "compute_seconds", "exchange_seconds",
    "waiting_seconds", "drift",           "bytes_sent",
    "bytes_received",  "pictures",        "validation_samples",
};

struct table {
    FILE *out;
    json_t *figures, *settings; /* The names of the columns after the fixed ones. */
    const struct history *run;
};

static void write_number(FILE *out, const json_t *value)
{
    fputc(',', out);
    if (json_is_number(value))
        fprintf(out, "%.12g", json_number_value(value));
}

static void write_settings(const struct table *table)
{
    size_t index;
    const json_t *key;
    json_array_foreach (table->settings, index, key) {
        const json_t *value = json_object_get(table->run->settings, json_string_value(key));
        char *list =
            json_is_array(value) ? json_dumps(value, JSON_COMPACT | JSON_REAL_PRECISION(15)) : NULL;
        fputc(',', table->out);
        if (json_is_number(value))
            fputs(setting_text(value).text, table->out);
        else
            csv_write_text(table->out, "", list ? list : setting_text(value).text);
        free(list);
    }
}

/* A site's entry has its round and its epoch from the `whole` that lists it. */
static void write_row(const struct table *table, const char *data, const json_t *record,
                      const json_t *whole)
{
    FILE *out = table->out;
    csv_write_text(out, "", table->run->name);
    fprintf(out, ",%s", data);
    write_number(out, json_object_get(record, "worker"));
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        write_number(out,
                     is_among(columns[i], "samples pictures validation_samples") &&
                             json_integer_at(record, columns[i]) == 0
                         ? NULL
                         : json_object_get(is_among(columns[i], "round epoch") ? whole : record,
                                           columns[i]));
    write_number(out, starts_with(data, "cross_site") ? json_object_get(record, "model") : NULL);
    for (size_t i = 0; i < json_array_size(table->figures); i++)
        write_number(out,
                     json_object_get(record, json_string_value(json_array_get(table->figures, i))));
    write_settings(table);
    fputs("\r\n", out);
}

static void write_scores(const struct table *table, const char *data, const json_t *record)
{
    size_t index;
    const json_t *site;
    if (json_is_object(record))
        write_row(table, data, record, record);
    json_array_foreach (json_object_get(record, "sites"), index, site)
        if (site_has_scores(site))
            write_row(table, ends_with(data, "test") ? "site_test" : "site_validation", site,
                      record);
}

static void write_rows(const struct table *table, const char *data, const json_t *records)
{
    for (size_t i = 0; i < json_array_size(records); i++)
        write_scores(table, data, json_array_get(records, i));
}

static void write_finals(const struct table *table, const struct history *run)
{
    size_t index;
    const json_t *record;
    json_array_foreach (run->final, index, record)
        if (json_is_object(record))
            write_row(table, "test", record, record);
    if (!json_is_array(run->final))
        write_scores(table, "test", run->final);
    else if (run->outcome)
        write_scores(table, is_of_test_data(run->outcome) ? "pooled_test" : "pooled_validation",
                     run->outcome);
    json_array_foreach (run->cross_site, index, record)
        write_row(table, is_of_test_data(record) ? "cross_site_test" : "cross_site_validation",
                  record, record);
}

static bool is_taken(const struct table *table, const char *fixed, const json_t *name)
{
    for (size_t i = 0; i < json_array_size(table->figures); i++)
        if (json_equal(json_array_get(table->figures, i), name))
            return true;
    return is_among(json_string_value(name), fixed);
}

static void write_head(const struct table *table, const char *fixed)
{
    size_t index;
    const json_t *name;
    fputs("run,data,worker", table->out);
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        fprintf(table->out, ",%s", columns[i]);
    fputs(",model_of", table->out);
    json_array_foreach (table->figures, index, name) {
        fputc(',', table->out);
        csv_write_text(table->out, "", json_string_value(name));
    }
    json_array_foreach (table->settings, index, name)
        fprintf(table->out, ",%s%s", is_taken(table, fixed, name) ? "setting_" : "",
                json_string_value(name));
    fputs("\r\n", table->out);
}

bool write_csv(FILE *out, const struct study *study, struct error *err)
{
    char fixed[512] = "";
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        append_text(fixed, sizeof fixed, "%s%s", i ? " " : "", columns[i]);
    struct table table = {out, histories_figures(study->all, fixed), varying_settings(study->all)};
    const bool has_columns = table.figures && table.settings;
    write_head(&table, fixed);
    FOR_EACH_HISTORY (run, study->all) {
        table.run = run;
        for (size_t id = 0; id < json_array_size(run->workers); id++)
            write_rows(&table, "training", json_array_get(run->workers, id));
        write_rows(&table, run->run.config->is_simulation ? "round_test" : "validation",
                   run->metrics);
        write_finals(&table, run);
    }
    json_decref(table.figures);
    json_decref(table.settings);
    return has_columns || fail_memory(err);
}
