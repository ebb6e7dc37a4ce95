/* The report's page. */
#include <stdlib.h>

#include "base/terminal.h"
#include "evaluate/figures.h"
#include "evaluate/pooling.h"
#include "report/class_curves.h"
#include "report/cohort.h"
#include "report/curves.h"
#include "report/markup.h"
#include "report/measures.h"
#include "report/plot.h"
#include "report/tables.h"
#include "report/writers.h"

enum { MAX_SHOWN_CLASSES = 30 };

static const char page_start[] =
    "<!DOCTYPE html>\n"
    "<html lang=\"en\"><meta charset=\"utf-8\"><title>fedavg report</title>\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\"\n"
    "  content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<style>\n"
    "body { font: 14px/1.4 system-ui, sans-serif; color: #0f172a; background: #fff }\n"
    "body { max-width: 1100px; margin: 2em auto; padding: 0 1em }\n"
    "h2 { margin-top: 1.6em }\n"
    "h2, h3, p, summary { overflow-wrap: anywhere }\n"
    "h3 { font-size: 14px; margin: 0 0 .4em }\n"
    "section { display: flex; flex-wrap: wrap; gap: 1.6em 2em; margin: 1em 0 }\n"
    "summary { cursor: pointer; padding: .2em 0 }\n"
    "figure { margin: 0; max-width: 100%; overflow-x: auto }\n"
    "figcaption { font-size: 12px; color: #475569; margin-top: .4em }\n"
    "section figcaption { max-width: 420px }\n"
    "figcaption span { display: inline-block; margin-right: .6em }\n"
    "i { display: inline-block; width: .8em; height: .8em; margin-right: .3em }\n"
    "svg { max-width: 100%; height: auto }\n"
    ".table { margin: 1.6em 0; font-size: 13px }\n"
    ".table div { max-height: 32em; overflow: auto }\n"
    ".table th { position: sticky; top: 0; background: #fff }\n"
    "table { border-collapse: collapse; font-variant-numeric: tabular-nums }\n"
    "td, th { padding: .25em .5em; text-align: right }\n"
    "td { white-space: nowrap }\n"
    "th { font-weight: 600 }\n"
    ".name { text-align: left; white-space: normal }\n"
    "tr { border-bottom: 1px solid #e2e8f0 }\n"
    ".matrix { font-size: 11px }\n"
    ".matrix td, .matrix th { padding: .35em .5em }\n"
    ".matrix thead th { writing-mode: vertical-rl; rotate: 180deg; text-align: left }\n"
    "</style>\n"
    "<h1>fedavg report</h1>\n";

static const char *const computing = "#0072b2", *const exchanging = "#d55e00",
                         *const waiting = "#cbd5e1";

static void write_legend(FILE *out, const char *colour, const char *name)
{
    fprintf(out, "<span><i style=\"background:%s\"></i>", colour);
    html_text(out, name);
    fputs("</span> ", out);
}

static bool add_bar(struct bytes *bars, size_t row, double *reached, double length,
                    const char *colour, struct error *err)
{
    const struct bar bar = {row, *reached, *reached + length, colour};
    *reached = bar.to;
    return !isfinite(bar.to) || bytes_append(bars, &bar, sizeof bar, err);
}

/* Leaves the caption open, for a legend. */
static void begin_bars(FILE *out, const char *title, const char *x_title, const struct bytes *bars)
{
    fprintf(out, "<figure><h3>%s</h3>", title);
    plot_bars(out, (struct titles){x_title, "Worker", "", title}, (const void *)bars->data,
              bars->size / sizeof(struct bar));
    fputs("<figcaption>", out);
}

static bool write_class_mix(FILE *out, const struct history *run, struct error *err)
{
    struct bytes bars = {0};
    bool added = true;
    size_t id, label;
    const json_t *records, *item;
    json_array_foreach (run->workers, id, records) {
        const json_t *counts = NULL;
        for (size_t i = 0; i < json_array_size(records) && !counts; i++)
            counts = json_object_get(json_array_get(records, i), "class_counts");
        double reached = 0;
        json_array_foreach (counts, label, item)
            added = added &&
                    add_bar(&bars, id, &reached, json_number_value(item), plot_colour(label), err);
    }
    if (bars.size > 0) {
        begin_bars(out, "Class mix", "Training examples", &bars);
        json_array_foreach (run->classes, label, item)
            if (label < MAX_SHOWN_CLASSES && json_is_string(item))
                write_legend(out, plot_colour(label), json_string_value(item));
        fputs("</figcaption></figure>\n", out);
    }
    free(bars.data);
    return added;
}

static bool write_timeline(FILE *out, const struct history *run, struct error *err)
{
    struct bytes bars = {0};
    bool added = true;
    size_t id, index;
    const json_t *records, *record;
    double start = INFINITY;
    json_array_foreach (run->workers, id, records)
        start = fmin(start, json_number_or_nan(json_array_get(records, 0), "started"));
    json_array_foreach (run->workers, id, records) {
        json_array_foreach (records, index, record) {
            double reached = json_number_at(record, "started") - start;
            added = added &&
                    add_bar(&bars, id, &reached, json_number_at(record, "compute_seconds"),
                            computing, err) &&
                    add_bar(&bars, id, &reached, json_number_at(record, "exchange_seconds"),
                            exchanging, err) &&
                    add_bar(&bars, id, &reached, json_number_at(record, "waiting_seconds"), waiting,
                            err);
        }
    }
    if (bars.size > 0) {
        begin_bars(out, "Timeline", "Seconds, on each worker's own clock", &bars);
        write_legend(out, computing, "computing");
        write_legend(out, exchanging, "exchanging");
        write_legend(out, waiting, "waiting");
        fputs("</figcaption></figure>\n", out);
    }
    free(bars.data);
    return added;
}

static void write_cell(FILE *out, const char *tag, const char *text)
{
    fprintf(out, "<%s>", tag);
    html_text(out, text);
    fprintf(out, "</%s>", tag);
}

static void write_confusion(FILE *out, const json_t *metrics, const struct config *config)
{
    const json_t *matrix = json_object_get(metrics, "confusion_matrix"),
                 *classes = json_object_get(metrics, "classes"), *row, *cell;
    size_t label, guess;
    if (json_array_size(matrix) == 0 || json_array_size(matrix) > MAX_SHOWN_CLASSES)
        return;
    fputs("<figure><h3>Confusion (", out);
    html_text(out, json_text_at(metrics, "data"));
    fprintf(out, ": %s)</h3><table class=\"matrix\"><thead><tr><td></td>",
            scores_basis(metrics, config).text);
    json_array_foreach (classes, label, cell)
        write_cell(out, "th", json_text_at(cell, "name"));
    fputs("</tr></thead>\n", out);
    json_array_foreach (matrix, label, row) {
        fputs("<tr>", out);
        write_cell(out, "th", json_text_at(json_array_get(classes, label), "name"));
        json_array_foreach (row, guess, cell)
            fprintf(out, "<td style=\"background:rgba(0,114,178,%.2f)\">%.0f</td>",
                    0.6 * sqrt(json_number_value(cell) /
                               fmax(json_number_at(json_array_get(classes, label), "pictures"), 1)),
                    json_number_value(cell));
        fputs("</tr>\n", out);
    }
    fputs("</table><figcaption>Rows are true classes, and columns the model's "
          "choices.</figcaption></figure>\n",
          out);
}

static bool write_run(FILE *out, const struct history *run, bool is_open, struct error *err)
{
    fputs(is_open ? "<details open>" : "<details>", out);
    write_cell(out, "summary", run->name);
    fputs("<section>\n", out);
    const bool written = write_class_mix(out, run, err) && write_timeline(out, run, err);
    write_confusion(out, last_metrics(run), run->run.config);
    fputs("</section></details>\n", out);
    return written;
}

static json_t *describe_run(const struct history *run, const struct group *group,
                            struct measure headline)
{
    const double figure = headline.scale * json_number_or_nan(run->outcome, headline.key),
                 waited = records_total(run->workers, "waiting_seconds", 0),
                 all = waited + records_total(run->workers, "compute_seconds", 0) +
                       records_total(run->workers, "exchange_seconds", 0);
    const bool has_figure = !isnan(figure), is_known = has_all_records(run) && all > 0;
    return json_pack("[o s s s s s s s]", json_safe_string(run->name), group->label,
                     setting_text(json_object_get(run->settings, "seed")).text,
                     json_text_at(run->settings, "model_name"),
                     setting_text(json_object_get(run->settings, "num_epochs")).text,
                     is_known ? format_bytes(records_total(run->workers, "bytes_written", 0)).text
                              : "",
                     is_known ? name_of("%.0f%%", 100 * waited / all).text : "",
                     has_figure ? describe_number(figure, headline.scale == 1 ? 4 : 2).text : "");
}

static json_t *runs_table(const struct panel *panel)
{
    const struct measure headline =
        measure_of(panel, headline_of(last_metrics(panel->groups->runs[0]))->key);
    json_t *rows = json_pack("[[ssssssss]]", "Directory", "Method", "Seed", "Model", "Epochs",
                             "Written", "Waiting", headline.title.text);
    FOR_EACH_GROUP (group, panel)
        for (size_t i = 0; i < group->count; i++)
            rows = json_appended(rows, describe_run(group->runs[i], group, headline));
    return json_pack("{ss so}", "caption", "Runs", "rows", rows);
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

static void write_plots(FILE *out, const json_t *curves)
{
    size_t index;
    const json_t *curve;
    fputs("<section>\n", out);
    json_array_foreach (curves, index, curve)
        fprintf(out, "<figure>%s</figure>\n", json_text_at(curve, "svg"));
    fputs("</section>\n", out);
}

static void write_curves(FILE *out, const struct panel *panel, const json_t *curves)
{
    write_plots(out, curves);
    fprintf(out,
            "<figcaption>Validation curves are the combined model's or, for workers that "
            "train "
            "alone, the mean of their own. %s</figcaption>\n",
            panel->count == 1 && panel->groups->count == 1
                ? "Any thin lines are single workers' own models."
                : "Bands are one standard deviation over the seeds.");
}

static bool write_panel(FILE *out, const struct study *study, const struct panel *panel,
                        struct error *err)
{
    json_t *tables = json_or_fail(json_appended(panel_tables(panel, true), runs_table(panel)), err),
           *curves = tables ? panel_curves(panel, study->all, err) : NULL;
    json_t *of_classes = curves ? json_or_fail(json_array(), err) : NULL;
    bool written = of_classes && add_class_curves(of_classes, panel, err);
    write_cell(out, "h2", panel->title);
    for (size_t i = 0; written && i < json_array_size(tables); i++) {
        write_html_table(out, json_array_get(tables, i));
        if (i == 0)
            write_curves(out, panel, curves);
    }
    write_plots(out, of_classes);
    json_decref(of_classes);
    FOR_EACH_GROUP (group, panel)
        for (size_t i = 0; written && i < group->count; i++)
            written = write_run(out, group->runs[i], group == panel->groups && i == 0, err);
    json_decref(tables);
    json_decref(curves);
    return written;
}

static bool write_cohort(FILE *out, const json_t *cohorts, size_t index, struct error *err)
{
    const json_t *statistics = json_array_get(cohorts, index);
    json_t *table = json_or_fail(cohort_table(statistics, json_array_size(cohorts) > 1), err),
           *plots = json_or_fail(json_array(), err);
    const bool written = table && plots && cohort_add_plot(plots, statistics, err);
    if (written) {
        write_html_table(out, table);
        write_plots(out, plots);
    }
    json_decref(table);
    json_decref(plots);
    return written;
}

bool write_html(FILE *out, const struct study *study, struct error *err)
{
    fputs(page_start, out);
    FOR_EACH_HISTORY (run, study->all)
        write_warnings(out, run);
    for (size_t i = 0; i < json_array_size(study->all->cohorts); i++)
        if (!write_cohort(out, study->all->cohorts, i, err))
            return false;
    if (study->count > 1)
        fputs("<p>These runs differ in their examples or partitions. Only those under one heading "
              "are compared.</p>\n",
              out);
    for (size_t i = 0; i < study->count; i++)
        if (!write_panel(out, study, &study->panels[i], err))
            return false;
    fputs("</html>\n", out);
    return true;
}
