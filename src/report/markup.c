#include "report/markup.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "config/config.h"

/* Gives what stands for the character at `at`, or NULL if that can stand for itself. */
typedef const char *escape_function(const char *text, const char *at);

static void write_escaped(FILE *out, const char *text, escape_function *escape)
{
    for (const char *at = text; *at;) {
        const size_t length = utf8_length(at);
        const bool is_control = (unsigned char)*at < ' ' || *at == 0x7f ||
                                (*at == '\xc2' && (unsigned char)at[1] < 0xa0),
                   is_no_character =
                       starts_with(at, "\xef\xbf\xbe") || starts_with(at, "\xef\xbf\xbf");
        const char *replacement =
            length == 0 || is_control || is_no_character ? "?" : escape(text, at);
        if (replacement)
            fputs(replacement, out);
        else
            fwrite(at, 1, length, out);
        at += max_size(length, 1);
    }
}

static const char *pick(const char *at, const char *special, const char *const *replacements)
{
    const char *found = strchr(special, *at);
    return found ? replacements[found - special] : NULL;
}

static const char *escape_nothing(const char *text, const char *at)
{
    (void)text;
    (void)at;
    return NULL;
}

static const char *escape_html(const char *text, const char *at)
{
    (void)text;
    return pick(at, "<>&\"'", (const char *const[]){"&#60;", "&#62;", "&#38;", "&#34;", "&#39;"});
}

static const char *escape_markdown(const char *text, const char *at)
{
    (void)text;
    return pick(at, "<>&\\`*_[]|~$",
                (const char *const[]){"&lt;", "&gt;", "&amp;", "\\\\", "\\`", "\\*", "\\_", "\\[",
                                      "\\]", "\\|", "\\~", "\\$"});
}

/* After the end of a row, [ and * would be taken for its options. */
static const char *escape_latex(const char *text, const char *at)
{
    if (starts_with(at, "±"))
        return "$\\pm$";
    if (starts_with(at, "–"))
        return "--";
    if (*at == '-')
        return (at == text || strchr(" (", at[-1])) && isdigit((unsigned char)at[1]) ? "$-$"
               : at[1] == '-'                                                        ? "-{}"
                                                                                     : NULL;
    return pick(at, "\\{}$&#_%^~<>|[*`",
                (const char *const[]){"\\textbackslash{}", "\\{", "\\}", "\\$", "\\&", "\\#", "\\_",
                                      "\\%", "\\textasciicircum{}", "\\textasciitilde{}",
                                      "\\textless{}", "\\textgreater{}", "\\textbar{}", "{[}",
                                      "{*}", "{}`"});
}

void html_text(FILE *out, const char *text)
{
    write_escaped(out, text, escape_html);
}

static const json_t *rows_of(const json_t *table)
{
    return json_object_get(table, "rows");
}

static const char *cell_at(const json_t *table, size_t row, size_t column)
{
    return json_string_value(json_array_get(json_array_get(rows_of(table), row), column));
}

static size_t column_count(const json_t *table)
{
    return json_array_size(json_array_get(rows_of(table), 0));
}

/* Names go to the left, and numbers to the right. */
static bool is_name_column(const json_t *table, size_t column)
{
    return column == 0 || strcmp(cell_at(table, 0, column), "Method") == 0;
}

static void write_notes(FILE *out, const json_t *table, escape_function *escape, const char *before,
                        const char *after)
{
    size_t index;
    const json_t *note;
    json_array_foreach (json_object_get(table, "notes"), index, note) {
        fputs(before, out);
        write_escaped(out, json_string_value(note), escape);
        fputs(after, out);
    }
}

void write_html_table(FILE *out, const json_t *table)
{
    const double full = json_number_at(table, "shade");
    const size_t rows = json_array_size(rows_of(table));
    fputs("<figure class=\"table\"><h3>", out);
    html_text(out, json_text_at(table, "caption"));
    fputs("</h3><div><table>\n", out);
    for (size_t row = 0; row < rows; row++) {
        fputs("<tr>", out);
        for (size_t column = 0; column < column_count(table); column++) {
            const char *text = cell_at(table, row, column), *tag = row == 0 ? "th" : "td";
            fprintf(out, "<%s%s", tag, is_name_column(table, column) ? " class=\"name\"" : "");
            if (full > 0 && row > 0 && row + 1 < rows && column > 0)
                fprintf(out, " style=\"background:rgba(0,114,178,%.2f)\"",
                        0.55 * pow(fmin(fmax(strtod(text, NULL) / full, 0), 1), 2));
            fputc('>', out);
            html_text(out, text);
            fprintf(out, "</%s>", tag);
        }
        fputs("</tr>\n", out);
    }
    fputs("</table></div><figcaption>", out);
    write_notes(out, table, escape_html, "", " ");
    fputs("</figcaption></figure>\n", out);
}

static size_t width_of(const char *text)
{
    size_t width = 0;
    for (; *text; text++)
        width += (*text & 0xc0) != 0x80;
    return width;
}

static size_t column_width(const json_t *table, size_t column)
{
    size_t width = 0;
    for (size_t row = 0; row < json_array_size(rows_of(table)); row++)
        width = max_size(width, width_of(cell_at(table, row, column)));
    return width;
}

void write_text_table(FILE *out, const json_t *table)
{
    size_t widths[MAX_CROSSED_SITES + 16] = {0};
    for (size_t column = 0; column < min_size(column_count(table), COUNT_OF(widths)); column++)
        widths[column] = column_width(table, column);
    write_escaped(out, json_text_at(table, "caption"), escape_nothing);
    for (size_t row = 0; row < json_array_size(rows_of(table)); row++) {
        int owed = 0; /* Spaces, which the end of a line is spared. */
        fputc('\n', out);
        for (size_t column = 0; column < column_count(table); column++) {
            const char *text = cell_at(table, row, column);
            const int room = column < COUNT_OF(widths) ? (int)(widths[column] - width_of(text)) : 0,
                      before = is_name_column(table, column) ? 0 : room;
            owed += 2 + before;
            if (*text) {
                fprintf(out, "%*s", owed, "");
                write_escaped(out, text, escape_nothing);
                owed = 0;
            }
            owed += room - before;
        }
    }
    fputc('\n', out);
    write_notes(out, table, escape_nothing, "", "\n");
}

/* The columns before `names`, and then those from `first` up to `end`. */
struct columns {
    size_t names, first, end;
};

static bool is_shown(struct columns shown, size_t column)
{
    return column < shown.names || (column >= shown.first && column < shown.end);
}

static void write_row(FILE *out, const json_t *table, size_t row, struct columns shown,
                      escape_function *escape, const char *between)
{
    for (size_t column = 0; column < column_count(table); column++) {
        if (!is_shown(shown, column))
            continue;
        fputs(column > 0 ? between : "", out);
        write_escaped(out, cell_at(table, row, column), escape);
    }
}

void write_markdown_table(FILE *out, const json_t *table)
{
    write_escaped(out, json_text_at(table, "caption"), escape_markdown);
    fputs("\n\n", out);
    for (size_t row = 0; row < json_array_size(rows_of(table)); row++) {
        fputs("| ", out);
        write_row(out, table, row, (struct columns){column_count(table)}, escape_markdown, " | ");
        fputs(" |\n", out);
        for (size_t column = 0; row == 0 && column < column_count(table); column++)
            fputs(is_name_column(table, column) ? "|:--" : "|--:", out);
        fputs(row == 0 ? "|\n" : "", out);
    }
    fputs(json_array_size(json_object_get(table, "notes")) > 0 ? "\n" : "", out);
    write_notes(out, table, escape_markdown, "", "\n");
}

static void write_tabular(FILE *out, const json_t *table, struct columns shown)
{
    fputs("\\begin{tabular}{", out);
    for (size_t column = 0; column < column_count(table); column++)
        if (is_shown(shown, column))
            fputc(is_name_column(table, column) ? 'l' : 'r', out);
    fputs("}\n\\hline\n", out);
    for (size_t row = 0; row < json_array_size(rows_of(table)); row++) {
        write_row(out, table, row, shown, escape_latex, " & ");
        fputs(row == 0 ? " \\\\\n\\hline\n" : " \\\\\n", out);
    }
    fputs("\\hline\n\\end{tabular}\n", out);
}

/* It needs no package. Columns that a page has no room for go below, beside their names again. */
void write_latex_table(FILE *out, const json_t *table)
{
    enum { PAGE_LETTERS = 80, GAP = 2 };
    fputs("\\begin{table*}\n\\centering\\footnotesize\\setlength{\\tabcolsep}{3pt}\n\\caption{",
          out);
    write_escaped(out, json_text_at(table, "caption"), escape_latex);
    fputc('.', out);
    write_notes(out, table, escape_latex, "\n", "");
    fputs("}\n", out);
    size_t names = 0, names_width = 0;
    for (; names + 1 < column_count(table) && is_name_column(table, names); names++)
        names_width += GAP + column_width(table, names);
    for (struct columns shown = {names, names, names}; shown.end < column_count(table);
         shown.first = shown.end) {
        size_t width = names_width + GAP + column_width(table, shown.end++);
        while (shown.end < column_count(table) &&
               ((width += GAP + column_width(table, shown.end)) <= PAGE_LETTERS ||
                strcasestr(cell_at(table, 0, shown.end), "gain")))
            shown.end++;
        fputs(shown.first > names ? "\\par\\medskip\n" : "", out);
        write_tabular(out, table, shown);
    }
    fputs("\\end{table*}\n", out);
}
