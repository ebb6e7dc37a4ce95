#include <stdlib.h>
#include <string.h>

#include "base/terminal.h"
#include "base/text.h"
#include "command.h"
#include "report/class_curves.h"
#include "report/cohort.h"
#include "report/curves.h"
#include "report/tables.h"
#include "report/writers.h"

typedef bool writer(FILE *out, const struct study *study, struct error *err);

static bool publish(const char *path, writer *write, const struct study *study, struct error *err)
{
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return fail_memory(err);
    const bool written = write(out, study, err), whole = !ferror(out);
    const bool published = ((fclose(out) == 0 && whole) || fail_memory(err)) && written &&
                           file_publish(user_paths(), path, text, size, PUT_REPLACE, err);
    free(text);
    return published;
}

/* Takes over the plots, which may be NULL. Any but the first of their kind have its number. */
static bool publish_plots(const char *folder, size_t place, json_t *plots, struct error *err)
{
    bool published = plots != NULL;
    for (size_t i = 0; published && i < json_array_size(plots); i++) {
        const json_t *plot = json_array_get(plots, i);
        const char *svg = json_text_at(plot, "svg");
        char *path = format_text(err, "%s/%s%s.svg", folder,
                                 place > 0 ? name_of("%zu_", place + 1).text : "",
                                 json_text_at(plot, "name"));
        published = path && file_publish(user_paths(), path, svg, strlen(svg), PUT_REPLACE, err);
        free(path);
    }
    json_decref(plots);
    return published;
}

static bool publish_figures(const char *folder, const struct study *study, struct error *err)
{
    const json_t *cohorts = study->all->cohorts;
    struct storage *made = storage_open(folder, true, err);
    bool published = made != NULL;
    storage_close(made);
    for (size_t i = 0; published && i < json_array_size(cohorts); i++) {
        json_t *plots = json_or_fail(json_array(), err);
        published = publish_plots(
            folder, i,
            json_keep_if(plots, plots && cohort_add_plot(plots, json_array_get(cohorts, i), err)),
            err);
    }
    for (size_t i = 0; published && i < study->count; i++) {
        json_t *plots = panel_curves(&study->panels[i], study->all, err);
        published = publish_plots(
            folder, i,
            json_keep_if(plots, plots && add_class_curves(plots, &study->panels[i], err)), err);
        if (published && study->count > 1)
            terminal_say(TONE_PLAIN, "%s/%s*.svg: %s", folder,
                         i > 0 ? name_of("%zu_", i + 1).text : "[a-z]", study->panels[i].title);
    }
    return published;
}

/* Without any other output, the tables go to the terminal. */
static bool choose_table(const struct arguments *arguments, table_writer **write, struct error *err)
{
    static const struct {
        const char *name;
        table_writer *write;
    } formats[] = {{"text", write_text_table},
                   {"markdown", write_markdown_table},
                   {"latex", write_latex_table}};
    const char *name = argument(arguments, "table");
    size_t private_dirs = 0, rosters = 0;
    for (size_t i = 0; i < arguments->flag_count; i++) {
        private_dirs += strcmp(arguments->flags[i]->name, "private-dir") == 0;
        rosters += strcmp(arguments->flags[i]->name, "roster") == 0;
    }
    if (private_dirs > 1 || rosters > 1)
        return fail_usage(err, "give one --%s: that of the site that reports",
                          rosters > 1 ? "roster" : "private-dir");
    *write = arguments->flag_count == private_dirs + rosters ? write_text_table : NULL;
    for (size_t i = 0; name && i < COUNT_OF(formats); i++)
        *write = strcmp(name, formats[i].name) == 0 ? formats[i].write : *write;
    if (name && !*write)
        return fail_usage(err, "--table is '%.80s', but must be text, markdown or latex", name);
    return !name || !argument(arguments, "json") ||
           fail_usage(err, "--table and --json would share the standard output; give one");
}

static bool run(const struct arguments *arguments, struct error *err)
{
    const char *page = argument(arguments, "output"), *csv = argument(arguments, "csv"),
               *figures = argument(arguments, "figures");
    table_writer *table;
    if (!expect_operands(arguments, 1, SIZE_MAX, err) || !choose_table(arguments, &table, err) ||
        !check_output_name(page, ".html", err) || !check_output_name(csv, ".csv", err))
        return false;
    if (page && csv && strcmp(page, csv) == 0)
        return fail_usage(err, "-o and --csv name the same file");
    struct histories all = {.private_dir = argument(arguments, "private-dir"),
                            .roster = argument(arguments, "roster")};
    struct study study = {0};
    bool done = true;
    for (size_t i = 0; done && i < arguments->operand_count; i++)
        done = histories_add(&all, arguments->operands[i], err);
    done = done && study_create(&study, &all, err) &&
           (!page || publish(page, write_html, &study, err)) &&
           (!csv || publish(csv, write_csv, &study, err)) &&
           (!figures || publish_figures(figures, &study, err)) &&
           (!table || write_tables(stdout, &study, table, err)) &&
           (!argument(arguments, "json") || print_result(arguments, study_json(&study, err), NULL));
    study_release(&study);
    histories_release(&all);
    return done;
}

int main(int argc, char **argv)
{
    static const struct flag flags[] = {
        {"output", 'o', "FILE", "write one self-contained HTML page"},
        {"csv", 0, "FILE", "write the records as CSV"},
        {"table", 0, "FORMAT", "print the tables as text (the default), markdown or latex"},
        {"figures", 0, "FOLDER", "write the curves as SVG files"},
        {"private-dir", 0, "DIR", "read with its key, and the records that are kept there"},
        {"roster", 0, "FILE", "check the signatures against this roster"},
        JSON_FLAG,
        {0},
    };
    static const struct command command = {
        "fedavg_report", "DIR... [-o FILE.html] [--table FORMAT] [--figures FOLDER]",
        "Show the results of a run or a sweep, or compare several.", flags, run};
    return command_main(&command, argc, argv);
}
