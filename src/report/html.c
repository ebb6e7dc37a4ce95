/* The report's page. */
#include <inttypes.h>

#include "base/json.h"
#include "base/terminal.h"
#include "report/history.h"
#include "report/plot.h"

enum { MAX_SHOWN_CLASSES = 30 };

static const char page_start[] =
    "<!DOCTYPE html>\n"
    "<html lang=\"en\"><meta charset=\"utf-8\"><title>fedavg report</title>\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\"\n"
    "  content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<style>\n"
    "body { font: 14px/1.4 system-ui, sans-serif; color: #0f172a; background: #fff }\n"
    "body { max-width: 1000px; margin: 2em auto; padding: 0 1em }\n"
    "h2 { margin-top: 1.6em; overflow-wrap: anywhere }\n"
    "h3 { font-size: 14px; margin: 0 0 .4em }\n"
    "section { display: grid; gap: 1.6em 2em }\n"
    "section { grid-template-columns: repeat(auto-fill, minmax(380px, 1fr)) }\n"
    "figure { margin: 0; overflow-x: auto }\n"
    "figcaption { font-size: 12px; color: #475569 }\n"
    "figcaption span { display: inline-block; margin-right: .6em }\n"
    "i { display: inline-block; width: .8em; height: .8em; margin-right: .3em }\n"
    "svg text { font-size: 11px; fill: #475569 }\n"
    "svg path { stroke: #e2e8f0 }\n"
    "polyline { fill: none; stroke-linejoin: round; stroke-linecap: round }\n"
    ".bold { stroke-width: 2.5 }\n"
    ".faint { stroke-width: 1.2; opacity: .5 }\n"
    "table { border-collapse: collapse }\n"
    "td, th { padding: .25em .8em; text-align: right }\n"
    "th { font-weight: 600 }\n"
    "td:first-child, th:first-child { text-align: left; padding-left: 0 }\n"
    "tr { border-bottom: 1px solid #e2e8f0 }\n"
    ".matrix { font-size: 11px }\n"
    ".matrix td, .matrix th { padding: .35em .5em }\n"
    ".matrix thead th { writing-mode: vertical-rl; rotate: 180deg; text-align: left }\n"
    "</style>\n"
    "<h1>fedavg report</h1>\n";

static const char *const computing = "#2563eb", *const exchanging = "#ea580c",
                         *const waiting = "#cbd5e1";

/* A quantity by epoch, for all runs: bold for the global model and faint for each worker. */
struct curves {
    const char *title, *combined_key, *worker_key;
    double scale;
    bool cumulative;
    const struct history *histories;
    size_t count;
};

static void draw_curve(struct plot *plot, const struct curves *curves, const json_t *records,
                       const char *key, const char *colour, bool faint)
{
    size_t index;
    const json_t *record;
    double value = 0;
    json_array_foreach (records, index, record) {
        if (json_is_number(json_object_get(record, key))) {
            value = (curves->cumulative ? value : 0) + curves->scale * json_number_at(record, key);
            plot_point(plot, json_number_at(record, "epoch"), value, colour, faint);
        }
    }
    plot_end_line(plot);
}

static void draw_curves(struct plot *plot, const void *context)
{
    const struct curves *curves = context;
    for (size_t i = 0; i < curves->count; i++) {
        const struct history *history = &curves->histories[i];
        for (size_t id = 0; id < json_array_size(history->workers); id++)
            draw_curve(plot, curves, json_array_get(history->workers, id), curves->worker_key,
                       plot_colour(i), true);
        draw_curve(plot, curves, history->metrics, curves->combined_key, plot_colour(i), false);
    }
}

static void write_figure(FILE *out, struct curves curves, const struct history *histories,
                         size_t count)
{
    curves.histories = histories;
    curves.count = count;
    if (!plot_begin(out, (struct plot){.title = curves.title, .x_label = "epoch"}, draw_curves,
                    &curves))
        return;
    for (size_t i = 0; count > 1 && i < count; i++)
        plot_legend(out, plot_colour(i), histories[i].name);
    plot_end(out);
}

/* Those that workers with their own code have logged or evaluated. */
static void write_own_figures(FILE *out, const struct history *histories, size_t count)
{
    json_t
        *names = histories_figures(
            histories, count,
            "loss accuracy validation_loss validation_accuracy learning_rate precision recall f1"),
        *name;
    size_t index;
    json_array_foreach (names, index, name) {
        const char *key = json_string_value(name);
        write_figure(out, (struct curves){name_of("Validation %s", key).text, key, "", 1},
                     histories, count);
        write_figure(out, (struct curves){name_of("Training %s", key).text, "", key, 1}, histories,
                     count);
    }
    json_decref(names);
}

static void write_curves(FILE *out, const struct history *histories, size_t count)
{
    const struct curves all[] = {
        {"Validation accuracy, %", "accuracy", "validation_accuracy", 100},
        {"Validation loss", "loss", "validation_loss", 1},
        {"Training accuracy, %", "", "accuracy", 100},
        {"Training loss", "", "loss", 1},
        {"Written by each worker so far, MB", "", "bytes_written", 1e-6, true},
        {"Drift: each worker's distance from the combined model", "", "drift", 1},
    };
    fputs("<h2>By epoch</h2><p>Thick lines are the combined model; thin ones are single "
          "workers.</p><section>\n",
          out);
    for (size_t i = 0; i < COUNT_OF(all); i++)
        write_figure(out, all[i], histories, count);
    write_own_figures(out, histories, count);
    fputs("</section>\n", out);
}

static void draw_class_mix(struct plot *plot, const void *context)
{
    size_t id, index;
    const json_t *records, *count;
    json_array_foreach (((const struct history *)context)->workers, id, records) {
        const json_t *counts = NULL;
        for (size_t i = 0; i < json_array_size(records) && !counts; i++)
            counts = json_object_get(json_array_get(records, i), "class_counts");
        double reached = 0;
        json_array_foreach (counts, index, count) {
            plot_bar(plot, id, reached, reached + json_number_value(count), plot_colour(index));
            reached += json_number_value(count);
        }
    }
}

static void draw_timeline(struct plot *plot, const void *context)
{
    const json_t *workers = ((const struct history *)context)->workers, *records, *record;
    size_t id, index;
    double start = INFINITY;
    json_array_foreach (workers, id, records)
        if (json_array_size(records) > 0)
            start = fmin(start, json_number_at(json_array_get(records, 0), "started"));
    json_array_foreach (workers, id, records) {
        json_array_foreach (records, index, record) {
            const double began = json_number_at(record, "started") - start,
                         computed = began + json_number_at(record, "compute_seconds");
            const double exchanged = computed + json_number_at(record, "exchange_seconds");
            plot_bar(plot, id, began, computed, computing);
            plot_bar(plot, id, computed, exchanged, exchanging);
            plot_bar(plot, id, exchanged, exchanged + json_number_at(record, "waiting_seconds"),
                     waiting);
        }
    }
}

static void write_cell(FILE *out, const char *tag, const char *text)
{
    fprintf(out, "<%s>", tag);
    html_text(out, text);
    fprintf(out, "</%s>", tag);
}

static void write_confusion(FILE *out, const json_t *metrics)
{
    const json_t *matrix = json_object_get(metrics, "confusion_matrix"),
                 *classes = json_object_get(metrics, "classes"), *row, *cell;
    size_t label, guess;
    if (json_array_size(matrix) == 0 || json_array_size(matrix) > MAX_SHOWN_CLASSES)
        return;
    fputs("<figure><h3>Confusion on the ", out);
    html_text(out, json_text_at(metrics, "data"));
    fputs(" pictures</h3><table class=\"matrix\"><thead><tr><td></td>", out);
    json_array_foreach (classes, label, cell)
        write_cell(out, "th", json_text_at(cell, "name"));
    fputs("</tr></thead>\n", out);
    json_array_foreach (matrix, label, row) {
        fputs("<tr>", out);
        write_cell(out, "th", json_text_at(json_array_get(classes, label), "name"));
        json_array_foreach (row, guess, cell)
            fprintf(out, "<td style=\"background:rgba(37,99,235,%.2f)\">%.0f</td>",
                    0.6 * sqrt(json_number_value(cell) /
                               fmax(json_number_at(json_array_get(classes, label), "pictures"), 1)),
                    json_number_value(cell));
        fputs("</tr>\n", out);
    }
    fputs("</table><figcaption>Rows are true classes, and columns the model's "
          "choices.</figcaption></figure>\n",
          out);
}

static void write_run(FILE *out, const struct history *history)
{
    const json_t *latest = json_is_array(history->final) ? NULL : history->final;
    if (json_integer_at(latest, "pictures") == 0)
        latest = json_array_get(history->metrics, json_array_size(history->metrics) - 1);
    const json_t *classes =
        json_object_get(latest ? latest : json_array_get(history->final, 0), "classes");
    write_cell(out, "h2", history->name);
    fputs("<section>\n", out);
    if (plot_begin(
            out, (struct plot){.title = "Class mix by worker", .x_label = "pictures", .rows = true},
            draw_class_mix, history)) {
        for (size_t i = 0; i < min_size(json_array_size(classes), MAX_SHOWN_CLASSES); i++)
            plot_legend(out, plot_colour(i), json_text_at(json_array_get(classes, i), "name"));
        plot_end(out);
    }
    if (plot_begin(out,
                   (struct plot){.title = "Timeline by worker",
                                 .x_label = "seconds, on each worker's own clock",
                                 .rows = true},
                   draw_timeline, history)) {
        plot_legend(out, computing, "computing");
        plot_legend(out, exchanging, "exchanging");
        plot_legend(out, waiting, "waiting");
        plot_end(out);
    }
    write_confusion(out, latest);
    fputs("</section>\n", out);
}

static double total_of(const struct history *history, const char *key)
{
    double total = 0;
    size_t id, index;
    const json_t *records, *record;
    json_array_foreach (history->workers, id, records)
        json_array_foreach (records, index, record)
            total += json_number_at(record, key);
    return total;
}

/* NaN if there is none. */
static double test_accuracy(const json_t *metrics)
{
    const json_t *accuracy = json_object_get(metrics, "accuracy");
    return json_is_number(accuracy) ? 100 * json_number_value(accuracy) : NAN;
}

static void write_summary(FILE *out, const struct history *history, size_t index)
{
    const struct config *config = history->run.config;
    const double waited = total_of(history, "waiting_seconds");
    const double all =
        waited + total_of(history, "compute_seconds") + total_of(history, "exchange_seconds");
    fputs("<tr><td>", out);
    plot_legend(out, plot_colour(index), history->name);
    fprintf(out,
            "</td><td>%s</td><td>%" PRId64 "</td><td>%" PRId64
            "</td><td>%s</td><td>%s</td><td>%.0f%%</td><td>",
            stored_run_model_name(&history->run), config->num_partitions, config->num_epochs,
            scheme_of(config)->aggregates ? config->strategy : "alone",
            format_bytes(total_of(history, "bytes_written")).text,
            all > 0 ? 100 * waited / all : 0);
    if (!isnan(test_accuracy(history->final)))
        fprintf(out, "%.2f%%", test_accuracy(history->final));
    fputs("</td></tr>\n", out);
}

static void write_warnings(FILE *out, const struct history *history)
{
    for (size_t i = 0; i < json_array_size(history->warnings); i++) {
        fputs("<p><strong>Warning</strong>, ", out);
        html_text(out, history->name);
        fputs(": ", out);
        html_text(out, json_string_value(json_array_get(history->warnings, i)));
        fputs("</p>\n", out);
    }
}

static void write_gains(FILE *out, const struct history *alone, const struct history *histories,
                        size_t count)
{
    size_t id;
    const json_t *own;
    fputs("<h2>Gain over training alone</h2><table><tr><th>Worker</th>", out);
    write_cell(out, "th", alone->name);
    for (size_t i = 0; i < count; i++)
        if (!isnan(test_accuracy(histories[i].final)))
            write_cell(out, "th", histories[i].name);
    fputs("</tr>\n", out);
    json_array_foreach (alone->final, id, own) {
        if (isnan(test_accuracy(own)))
            continue;
        fprintf(out, "<tr><td>%zu</td><td>%.2f%%</td>", id, test_accuracy(own));
        for (size_t i = 0; i < count; i++)
            if (!isnan(test_accuracy(histories[i].final)))
                fprintf(out, "<td>%+.2f points</td>",
                        test_accuracy(histories[i].final) - test_accuracy(own));
        fputs("</tr>\n", out);
    }
    fputs("</table>\n", out);
}

void write_html(FILE *out, const struct history *histories, size_t count)
{
    fputs(page_start, out);
    fputs("<table><tr><th>Run</th><th>Model</th><th>Workers</th><th>Epochs</th>"
          "<th>Strategy</th><th>Written</th><th>Waiting</th><th>Test accuracy</th></tr>\n",
          out);
    for (size_t i = 0; i < count; i++)
        write_summary(out, &histories[i], i);
    fputs("</table>\n", out);
    for (size_t i = 0; i < count; i++)
        write_warnings(out, &histories[i]);
    write_curves(out, histories, count);
    for (size_t i = 0; i < count; i++)
        if (json_is_array(histories[i].final))
            write_gains(out, &histories[i], histories, count);
    for (size_t i = 0; i < count; i++)
        write_run(out, &histories[i]);
    fputs("</html>\n", out);
}
