/* One row for each worker and round, and one for each score of the global model. */
#include <string.h>

#include "base/json.h"
#include "report/history.h"

static const char *const columns[] = {
    "round",           "epoch",           "samples",
    "steps",           "learning_rate",   "loss",
    "accuracy",        "validation_loss", "validation_accuracy",
    "precision",       "recall",          "f1",
    "bytes_written",   "compute_seconds", "exchange_seconds",
    "waiting_seconds", "drift",
};

/* A spreadsheet would take a cell that starts like a formula for one, even in quotes. */
static void write_text(FILE *out, const char *text)
{
    fputs(*text && strchr("=+-@\t\r", *text) ? "\"'" : "\"", out);
    for (; *text; text++) {
        if (*text == '"')
            fputc('"', out);
        fputc(*text, out);
    }
    fputc('"', out);
}

struct table {
    FILE *out;
    const char *run;
    json_t *figures; /* The names of the columns after the fixed ones. */
};

static void write_number(FILE *out, const json_t *value)
{
    fputc(',', out);
    if (json_is_number(value))
        fprintf(out, "%.12g", json_number_value(value));
}

static void write_row(const struct table *table, const char *data, const json_t *record)
{
    FILE *out = table->out;
    if (!json_is_object(record))
        return;
    write_text(out, table->run);
    fprintf(out, ",%s", data);
    write_number(out, json_object_get(record, "worker"));
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        write_number(out, json_object_get(record, columns[i]));
    for (size_t i = 0; i < json_array_size(table->figures); i++)
        write_number(out,
                     json_object_get(record, json_string_value(json_array_get(table->figures, i))));
    fputs("\r\n", out);
}

static void write_rows(const struct table *table, const char *data, const json_t *records)
{
    for (size_t i = 0; i < json_array_size(records); i++)
        write_row(table, data, json_array_get(records, i));
}

void write_csv(FILE *out, const struct history *histories, size_t count)
{
    char fixed[512] = "";
    fputs("run,data,worker", out);
    for (size_t i = 0; i < COUNT_OF(columns); i++) {
        fprintf(out, ",%s", columns[i]);
        append_text(fixed, sizeof fixed, "%s%s", i ? " " : "", columns[i]);
    }
    struct table table = {out, .figures = histories_figures(histories, count, fixed)};
    for (size_t i = 0; i < json_array_size(table.figures); i++) {
        fputc(',', out);
        write_text(out, json_string_value(json_array_get(table.figures, i)));
    }
    fputs("\r\n", out);
    for (const struct history *history = histories; history < histories + count; history++) {
        table.run = history->name;
        for (size_t id = 0; id < json_array_size(history->workers); id++)
            write_rows(&table, "training", json_array_get(history->workers, id));
        write_rows(&table, "validation", history->metrics);
        write_rows(&table, "test", history->final);
        write_row(&table, "test", history->final);
    }
    json_decref(table.figures);
}
