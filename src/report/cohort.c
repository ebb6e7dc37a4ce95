#include "report/cohort.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "evaluate/figures.h"
#include "offline/census.h"
#include "report/cells.h"
#include "report/plot.h"

enum { MAX_NAMED = 12 };

typedef struct name cell_writer(const json_t *entry, const json_t *split);

static struct name count_cell(const json_t *entry, const json_t *split, const char *unit)
{
    const double count = json_number_or_nan(entry, unit), all = json_number_at(split, unit);
    if (isnan(count))
        return name_of("withheld");
    return entry == split || count > all ? name_of("%.0f", count)
                                         : name_of("%.0f (%.1f%%)", count, 100 * count / all);
}

static struct name people_cell(const json_t *entry, const json_t *split)
{
    return count_cell(entry, split, "people");
}

static struct name examples_cell(const json_t *entry, const json_t *split)
{
    return count_cell(entry, split, "examples");
}

/* To three digits of the deviation. */
static struct name mean_cell(const json_t *entry, const json_t *split)
{
    const double mean = json_number_or_nan(entry, "mean"),
                 deviation = json_number_or_nan(entry, "deviation"),
                 count = json_number_at(entry, "examples");
    const int decimals = deviation > 0 ? (int)fmax(2 - floor(log10(deviation)), 0) : 0;
    if (isnan(mean))
        return name_of(UNKNOWN);
    const struct name text = isnan(deviation) ? name_of("%.6g", mean)
                             : deviation == 0 || decimals > 6 || fabs(mean) + deviation > 1e9
                                 ? name_of("%.6g ± %.3g", mean, deviation)
                                 : name_of("%.*f ± %.*f", decimals, mean, decimals, deviation);
    return count < json_number_at(split, "examples") ? name_of("%s (n = %.0f)", text.text, count)
                                                     : text;
}

/* A NULL list stands for the split itself. Only the last split is sure to have each entry. */
static json_t *with_row(json_t *rows, const json_t *splits, const char *title, const char *list,
                        size_t place, cell_writer *cell)
{
    json_t *row = with_text(json_array(), title), *split;
    size_t index;
    json_array_foreach (splits, index, split) {
        const json_t *entry = list ? json_array_get(json_object_get(split, list), place) : split;
        row = with_text(row, entry ? cell(entry, split).text : "0");
    }
    return json_appended(rows, row);
}

/* Bands that nobody has are left out. */
static json_t *with_rows(json_t *rows, const json_t *splits, const char *list, const char *before,
                         const char *after, cell_writer *cell)
{
    const json_t *entry;
    size_t place;
    json_array_foreach (json_object_get(json_array_get(splits, json_array_size(splits) - 1), list),
                        place, entry) {
        const char *name = json_string_value(json_object_get(entry, "name"));
        char title[400] = "";
        append_text(title, sizeof title, "%s%s%s", before,
                    name ? shortened(name, LONGEST_CLASS).text : "not given", name ? after : "");
        if (strcmp(list, "sizes") != 0 || json_integer_at(entry, "examples") > 0)
            rows = with_row(rows, splits, title, list, place, cell);
    }
    return rows;
}

static json_t *with_withheld(json_t *notes, const json_t *statistics)
{
    const json_t *list = json_object_get(statistics, "withheld"), *entry;
    char text[2048] = "";
    size_t index, count = 0;
    json_array_foreach (list, index, entry) {
        const char *what = json_text_at(entry, "what");
        const struct name whole = name_of("%.*s/all", (int)strcspn(what, "/"), what);
        bool is_implied = false;
        for (size_t i = 0; i < index; i++)
            is_implied |= strcmp(json_text_at(json_array_get(list, i), "what"), whole.text) == 0 &&
                          json_equal(json_object_get(json_array_get(list, i), "site"),
                                     json_object_get(entry, "site"));
        if (!is_implied && count++ < MAX_NAMED)
            append_text(text, sizeof text, "%s%.100s %s", *text ? "; " : "", what,
                        json_is_integer(json_object_get(entry, "site"))
                            ? name_of("at site %" PRId64, json_integer_at(entry, "site")).text
                            : "in the sum");
    }
    if (count > MAX_NAMED)
        append_text(text, sizeof text, "; and %zu more", count - MAX_NAMED);
    return count == 0
               ? notes
               : json_appended(
                     notes,
                     json_sprintf("Withheld, since a count there is of fewer than %" PRId64
                                  " people: %s.",
                                  json_integer_at(statistics, "min_cell"), make_printable(text)));
}

static json_t *list_notes(const json_t *statistics, const json_t *all)
{
    const json_t *privacy = json_object_get(statistics, "privacy");
    const struct note notes[] = {
        {true, "Training includes the examples that a run holds out for validation."},
        {json_is_number(json_object_get(all, "people")),
         "A person counts in each class that one of their examples has."},
        {!privacy && all && json_is_null(json_object_get(all, "people")),
         "People are unknown, since not every site has a group_column."},
        {json_array_size(json_object_get(all, "sides")) +
                 json_array_size(json_object_get(all, "columns")) >
             0,
         "Mean ± sample standard deviation over the examples, or over the n that have given one."},
    };
    json_t *list = with_withheld(with_notes(json_array(), notes, COUNT_OF(notes)), statistics);
    return !privacy ? list
                    : json_appended(
                          list, json_sprintf("A split's counts have noise with a deviation of "
                                             "%.3g, for epsilon %g (%s, %g). "
                                             "A split of fewer than four times that is left out.",
                                             json_number_at(privacy, "deviation"),
                                             json_number_at(privacy, "epsilon"),
                                             json_text_at(privacy, "unit"),
                                             json_number_at(privacy, "delta")));
}

json_t *cohort_table(const json_t *statistics, bool names_directory)
{
    const json_t *splits = json_object_get(statistics, "splits"), *all = NULL;
    json_t *head = json_pack("[s]", "");
    for (size_t i = 0; i < json_array_size(splits); i++) {
        struct name title = name_of("%s", json_text_at(all = json_array_get(splits, i), "name"));
        *title.text = (char)toupper((unsigned char)*title.text);
        head = with_text(head, title.text);
    }
    json_t *rows = json_appended(json_array(), head);
    if (json_is_number(json_object_get(all, "people")))
        rows = with_rows(with_row(rows, splits, "People", NULL, 0, people_cell), splits, "classes",
                         "People: ", "", people_cell);
    if (json_is_number(json_object_get(all, "examples")))
        rows = with_rows(with_row(rows, splits, "Examples", NULL, 0, examples_cell), splits,
                         "classes", "Examples: ", "", examples_cell);
    rows = with_rows(rows, splits, "sizes", "Longer side: ", " pixels", examples_cell);
    rows = with_rows(rows, splits, "sides", "Picture ", "", mean_cell);
    rows = with_rows(rows, splits, "columns", "", "", mean_cell);
    const int64_t sites = (int64_t)json_array_size(json_object_get(statistics, "sites")),
                  listed = json_integer_at(statistics, "num_partitions");
    return make_table("Cohort",
                      name_of("%" PRId64 "%s site%s%s%s", sites,
                              sites < listed ? name_of(" of %" PRId64, listed).text : "",
                              listed == 1 ? "" : "s", names_directory ? ", in " : "",
                              names_directory ? json_text_at(statistics, "directory") : "")
                          .text,
                      rows, list_notes(statistics, all));
}

bool cohort_add_plot(json_t *list, const json_t *statistics, struct error *err)
{
    static const char *const names[COLOURS] = {"red", "green", "blue"};
    static const size_t styles[COLOURS] = {1, 2, 0};
    const json_t *colours = json_object_get(statistics, "intensities");
    const bool is_grey = json_equal(json_array_get(colours, 0), json_array_get(colours, 1)) &&
                         json_equal(json_array_get(colours, 0), json_array_get(colours, 2));
    struct point points[COLOURS][LEVELS];
    struct line lines[COLOURS];
    double pixels = 0;
    for (size_t level = 0; level < LEVELS; level++)
        pixels += json_number_value(json_array_get(json_array_get(colours, 0), level));
    for (size_t colour = 0; colour < COLOURS; colour++) {
        for (size_t level = 0; level < LEVELS; level++)
            points[colour][level] = (struct point){
                (double)level,
                100 * json_number_value(json_array_get(json_array_get(colours, colour), level)) /
                    pixels};
        lines[colour] = (struct line){points[colour], LEVELS, is_grey ? 0 : styles[colour],
                                      is_grey ? "grey" : names[colour]};
    }
    return pixels == 0 ||
           plot_append(list, "intensities",
                       (struct titles){"Intensity", "Pixels, %", "", "The cohort's pictures"},
                       lines, is_grey ? 1 : COLOURS, err);
}
