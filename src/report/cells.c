#include "report/cells.h"

#include <string.h>

#include "evaluate/figures.h"

struct name format_cell(struct cell cell, double scale, enum style style)
{
    const double mean = scale * cell.spread.mean, deviation = scale * spread_deviation(cell.spread);
    const bool is_extreme = scale == 1 && is_beyond_decimals(mean);
    const int decimals = scale == 1 ? 4 : 2;
    if (cell.spread.weight == 0)
        return name_of("%s", cell.runs > 0 ? UNKNOWN : "");
    struct name text = is_extreme ? name_of("%.3g", mean) : name_of("%.*f", decimals, mean);
    if (style == SIGNED && mean >= 0)
        text = name_of("+%s", text.text);
    if (cell.spread.weight > 1)
        text = is_extreme ? name_of("%s ± %.2g", text.text, deviation)
                          : name_of("%s ± %.*f", text.text, decimals, deviation);
    return cell.spread.weight < (double)cell.runs
               ? name_of("%s (%.0f of %zu)", text.text, cell.spread.weight, cell.runs)
               : text;
}

json_t *with_notes(json_t *list, const struct note *notes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (notes[i].applies)
            list = with_text(list, notes[i].text);
    return list;
}

static bool says_nothing(const char *cell)
{
    return !*cell || strcmp(cell, UNKNOWN) == 0;
}

void drop_empty_columns(json_t *rows)
{
    for (size_t column = json_array_size(json_array_get(rows, 0)); column-- > 0;) {
        bool is_empty = true;
        for (size_t row = 1; row < json_array_size(rows); row++)
            is_empty &=
                says_nothing(json_string_value(json_array_get(json_array_get(rows, row), column)));
        for (size_t row = 0; is_empty && row < json_array_size(rows); row++)
            json_array_remove(json_array_get(rows, row), column);
    }
}

json_t *make_table(const char *what, const char *whose, json_t *rows, json_t *notes)
{
    char caption[1024] = "";
    append_text(caption, sizeof caption, "%s: %s", what, whose);
    return json_pack("{so so so}", "caption", json_safe_string(caption), "rows", rows, "notes",
                     notes);
}

struct name shortened(const char *text, size_t most)
{
    const size_t length = strlen(text);
    if (length <= most)
        return name_of("%s", text);
    size_t head = most / 3, tail = length - 2 * most / 3;
    while ((text[head] & 0xc0) == 0x80)
        head++;
    while ((text[tail] & 0xc0) == 0x80)
        tail++;
    return name_of("%.*s…%s", (int)head, text, text + tail);
}
