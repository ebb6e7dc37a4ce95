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

static void write_row(FILE *out, const struct history *history, const char *data,
                      const json_t *record)
{
    if (!json_is_object(record))
        return;
    write_text(out, history->name);
    fprintf(out, ",%s,", data);
    if (json_object_get(record, "worker"))
        fprintf(out, "%.0f", json_number_at(record, "worker"));
    for (size_t i = 0; i < COUNT_OF(columns); i++) {
        fputc(',', out);
        if (json_is_number(json_object_get(record, columns[i])))
            fprintf(out, "%.12g", json_number_at(record, columns[i]));
    }
    fputs("\r\n", out);
}

static void write_rows(FILE *out, const struct history *history, const char *data,
                       const json_t *records)
{
    for (size_t i = 0; i < json_array_size(records); i++)
        write_row(out, history, data, json_array_get(records, i));
}

void write_csv(FILE *out, const struct history *histories, size_t count)
{
    fputs("run,data,worker", out);
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        fprintf(out, ",%s", columns[i]);
    fputs("\r\n", out);
    for (const struct history *history = histories; history < histories + count; history++) {
        for (size_t id = 0; id < json_array_size(history->workers); id++)
            write_rows(out, history, "training", json_array_get(history->workers, id));
        write_rows(out, history, "validation", history->metrics);
        write_rows(out, history, "test", history->final);
        write_row(out, history, "test", history->final);
    }
}
