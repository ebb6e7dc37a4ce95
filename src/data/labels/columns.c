#include "data/labels/columns.h"

#include <float.h>
#include <string.h>

#include "config/types.h"
#include "data/class_names.h"
#include "data/codecs/decode.h"
#include "data/labels/json_lines.h"

/* The rows that decide the delimiter and the images' column. */
enum { SAMPLED_ROWS = 500 };

const char *column_heading(const struct label_table *self, size_t column)
{
    return self->header == NO_PLACE ? "" : table_cell(&self->table, self->header, column);
}

size_t find_heading(const struct label_table *self, enum heading heading)
{
    for (size_t column = 0; column < self->table.width; column++)
        if (heading_of(column_heading(self, column)) == heading)
            return column;
    return NO_PLACE;
}

struct name column_name(const struct label_table *self, size_t column)
{
    return *column_heading(self, column) ? name_of("'%.60s'", column_heading(self, column))
                                         : name_of("%zu", column + 1);
}

void append_columns(struct error *err, const struct label_table *self)
{
    enum { AT_EACH_END = 6 };
    for (size_t column = 0; column < self->table.width; column++)
        if (column < AT_EACH_END || column + AT_EACH_END >= self->table.width)
            error_append(err, "%s %s", column ? "," : "", column_name(self, column).text);
        else if (column == AT_EACH_END)
            error_append(err, ", ...");
}

bool find_column(const struct label_table *self, const char *key, const char *wanted, size_t *found,
                 struct error *err)
{
    *found = NO_PLACE;
    for (size_t column = 0; column < self->table.width; column++) {
        if (!spelt_alike(column_heading(self, column), wanted))
            continue;
        if (*found != NO_PLACE)
            return fail_usage(
                err, "%s is '%s', and both columns %zu and %zu are headed so; give the number", key,
                wanted, *found + 1, column + 1);
        *found = column;
    }
    int64_t number;
    if (*found == NO_PLACE && match_numbers(wanted, "#", &number) && number >= 1 &&
        (size_t)number <= self->table.width)
        *found = (size_t)number - 1;
    if (*found != NO_PLACE)
        return true;
    error_set(err, ERROR_USAGE, 0, "%s is '%s', but the columns are", key, wanted);
    append_columns(err, self);
    return false;
}

bool check_width(const struct label_table *self, size_t row, struct error *err)
{
    const size_t width = self->table.rows[row].width,
                 most = self->header == NO_PLACE ? width : self->table.rows[self->header].width;
    return width <= most ||
           fail_damaged(err, "it has %zu cells, and the header only %zu", width, most);
}

/* How well a column names images. */
struct aptness {
    size_t hits, first_hit;
    bool has_extensions;
};

static struct aptness aptness_of(const struct label_table *self, size_t column,
                                 const struct finder *finder)
{
    const size_t rows = min_size(self->table.row_count, SAMPLED_ROWS);
    const struct data_file *seen[SAMPLED_ROWS];
    struct aptness apt = {0, NO_PLACE};
    for (size_t row = 0; row < rows; row++) {
        const char *cell = table_cell(&self->table, row, column);
        const struct match match = finder_find(finder, cell, self->name);
        size_t earlier = 0;
        while (match.image && earlier < apt.hits && seen[earlier] != match.image)
            earlier++;
        if (!match.image || earlier < apt.hits || (match.rival && !names_image(cell)))
            continue;
        seen[apt.hits++] = match.image;
        apt.first_hit = min_size(apt.first_hit, row);
        apt.has_extensions |= names_image(cell);
    }
    /* Bare numbers and words can name an image by chance, and prose can mention one. */
    const bool may_be_prose = has_extension(self->name, "txt");
    if (may_be_prose && 4 * apt.hits < rows)
        return (struct aptness){0};
    return apt.has_extensions || (apt.hits > 0 && 2 * apt.hits >= rows - apt.first_hit)
               ? apt
               : (struct aptness){0};
}

static bool is_better(struct aptness apt, struct aptness other)
{
    return apt.has_extensions != other.has_extensions ? apt.has_extensions : apt.hits > other.hits;
}

static struct aptness find_best_column(struct label_table *self, const struct finder *finder)
{
    struct aptness best = {0};
    self->file = NO_PLACE;
    for (size_t column = 0; column < self->table.width; column++) {
        const struct aptness apt = aptness_of(self, column, finder);
        if (is_better(apt, best)) {
            best = apt;
            self->file = column;
        }
    }
    return best;
}

static size_t count_filled(const struct table *table, size_t row)
{
    size_t count = 0;
    for (size_t column = 0; column < table->rows[row].width; column++)
        count += *table_cell(table, row, column) != '\0';
    return count;
}

/* By a familiar heading, or by a word above a number. */
static bool looks_like_header(const struct label_table *self, size_t row, size_t first_hit)
{
    double number;
    for (size_t column = 0; column < self->table.width; column++) {
        const char *cell = table_cell(&self->table, row, column),
                   *below = table_cell(&self->table, first_hit, column);
        if (column != self->file && *cell && strcmp(cell, below) != 0 &&
            (heading_of(cell) != HEADING_UNKNOWN ||
             (!parse_number(cell, &number) && parse_number(below, &number))))
            return true;
    }
    return false;
}

/* Goes up from the first image that was found, past the rows of images that are missing. */
static void find_header(struct label_table *self, size_t first_hit, const char *file_column)
{
    self->header = NO_PLACE;
    for (self->first_row = first_hit; self->first_row > 0; self->first_row--) {
        const size_t row = self->first_row - 1;
        const char *cell = table_cell(&self->table, row, self->file);
        const bool is_wide = count_filled(&self->table, row) >= 2,
                   is_named = file_column && spelt_alike(cell, file_column);
        const bool may_name_image =
            is_wide && strpbrk(cell, "0123456789") && !looks_like_header(self, row, first_hit);
        if (is_named || !(names_image(cell) || may_name_image)) {
            self->header = is_wide || is_named ? row : NO_PLACE;
            return;
        }
    }
}

static bool name_same_images(const struct label_table *self, size_t column,
                             const struct finder *finder)
{
    for (size_t row = self->first_row; row < min_size(self->table.row_count, SAMPLED_ROWS); row++) {
        const struct data_file
            *one = finder_find(finder, table_cell(&self->table, row, column), self->name).image,
            *other =
                finder_find(finder, table_cell(&self->table, row, self->file), self->name).image;
        if (one && other && one != other)
            return false;
    }
    return true;
}

static bool check_no_rival(const struct label_table *self, struct aptness best,
                           const struct finder *finder, struct error *err)
{
    for (size_t column = 0; column < self->table.width; column++) {
        const struct aptness apt = aptness_of(self, column, finder);
        if (apt.has_extensions == best.has_extensions && 2 * apt.hits > best.hits &&
            !name_same_images(self, column, finder))
            return fail_usage(err,
                              "both the columns %s and %s name pictures; set file_column to one",
                              column_name(self, self->file).text, column_name(self, column).text);
    }
    return true;
}

/* The delimiter that lets a column name the most images, and then the one that gives the most
 * columns. A space must name more than the others, since names and labels may hold spaces. */
static char choose_delimiter(struct label_table *self, const struct bytes *text,
                             const struct finder *finder)
{
    struct aptness best = {0};
    size_t most_cells = 0;
    char chosen = ',';
    struct error ignored;
    for (const char *delimiter = ",;\t "; *delimiter; delimiter++) {
        table_parse(&self->table, text, *delimiter, SAMPLED_ROWS, &ignored);
        const struct aptness apt = find_best_column(self, finder);
        if (is_better(apt, best) ||
            (*delimiter != ' ' && !is_better(best, apt) && self->table.cells.size > most_cells)) {
            best = apt;
            most_cells = self->table.cells.size;
            chosen = *delimiter;
        }
        table_release(&self->table);
    }
    return chosen;
}

static struct label_table blank_table(const struct data_file *file)
{
    return (struct label_table){file->name,        .label = NO_PLACE, .group = NO_PLACE,
                                .split = NO_PLACE, .file = NO_PLACE,  .part = SPLIT_COUNT};
}

bool label_table_open(struct label_table *self, const struct data_file *file,
                      const char *file_column, const struct finder *finder, struct error *err)
{
    *self = blank_table(file);
    if (file->fault)
        return fail_damaged(err, "%s", file->fault);
    const bool is_json = has_extension(file->name, "jsonl ndjson");
    self->delimiter = (char)(is_json ? ',' : choose_delimiter(self, &file->text, finder));
    if (is_json ? !json_lines_parse(&self->table, &file->text, err)
                : !table_parse(&self->table, &file->text, self->delimiter, 0, err))
        return false;
    const struct aptness best = find_best_column(self, finder);
    if (self->file == NO_PLACE) {
        while (self->header + 1 < self->table.row_count &&
               count_filled(&self->table, self->header) < 2)
            self->header++;
        self->first_row = self->header + 1;
        self->header = self->table.row_count > 0 ? self->header : NO_PLACE;
        return true;
    }
    self->first_row = 1;
    if (!is_json)
        find_header(self, best.first_hit, file_column);
    return file_column ? find_column(self, "file_column", file_column, &self->file, err)
                       : check_no_rival(self, best, finder, err);
}

/* Commas may be decimal, so they come after the others. */
static char delimiter_of_numbers(const struct bytes *text)
{
    const char *delimiter = "\t;,";
    for (struct error ignored; delimiter[1]; delimiter++) {
        struct table table;
        size_t divided = 0;
        table_parse(&table, text, *delimiter, SAMPLED_ROWS, &ignored);
        for (size_t row = 0; row < table.row_count; row++)
            divided += table.rows[row].width > 1;
        const bool divides = 2 * divided > table.row_count;
        table_release(&table);
        if (divides)
            break;
    }
    return *delimiter;
}

static bool is_number(const char *cell)
{
    return !cell[strspn(cell, DIGITS "+-.,eE")] && strpbrk(cell, DIGITS);
}

/* It has a word that stands above a number, or that no row below has. */
static bool is_header(const struct label_table *self)
{
    const struct table *table = &self->table;
    for (size_t column = 0; column < table->width; column++) {
        const char *heading = column_heading(self, column);
        size_t row = self->first_row;
        while (row < table->row_count && strcmp(table_cell(table, row, column), heading) != 0)
            row++;
        if (*heading && !is_number(heading) &&
            (row == table->row_count || is_number(table_cell(table, self->first_row, column))))
            return true;
    }
    return false;
}

bool number_table_open(struct label_table *self, const struct data_file *file, struct error *err)
{
    *self = blank_table(file);
    if (file->fault)
        return fail_damaged(err, "%s", file->fault);
    self->delimiter = delimiter_of_numbers(&file->text);
    if (!table_parse(&self->table, &file->text, self->delimiter, 0, err))
        return false;
    while (self->header < self->table.row_count &&
           2 * count_filled(&self->table, self->header) <= self->table.width)
        self->header++; /* Past a title. */
    self->first_row = self->header + 1;
    if (self->first_row >= self->table.row_count)
        return fail_damaged(err, "it needs a header and rows, with commas, semicolons or tabs");
    for (size_t row = self->first_row; row < self->table.row_count; row++)
        if (!check_width(self, row, err))
            return fail_within(err, "line %u", self->table.rows[row].line);
    return is_header(self) ||
           fail_damaged(err, "line %u looks like an example; put the columns' names above it",
                        self->table.rows[self->header].line);
}

/* As 1,099 may. A point can only where semicolons show that commas are for decimals. */
static bool may_be_thousands(const char *cell, char delimiter)
{
    cell += *cell == '-';
    const size_t digits = strspn(cell, DIGITS);
    return digits >= 1 && digits <= 3 && *cell != '0' &&
           (cell[digits] == ',' || (cell[digits] == '.' && delimiter == ';')) &&
           strspn(cell + digits + 1, DIGITS) == 3 && !cell[digits + 4];
}

/* Whether a number such as 0,5 shows that the mark is for decimals: in this column, or in the first
 * rows of another. A label's 1,2 is no number. */
static bool is_decimal_mark(const struct label_table *self, size_t column, char mark)
{
    for (size_t other = 0; other < self->table.width; other++) {
        const size_t rows = other == column ? SIZE_MAX : other == self->label ? 0 : SAMPLED_ROWS;
        for (size_t row = self->first_row; row < min_size(rows, self->table.row_count); row++) {
            const char *cell = table_cell(&self->table, row, other), *point = strpbrk(cell, ".,");
            if (point && *point == mark && !strpbrk(point + 1, ".,") && is_number(cell) &&
                !may_be_thousands(cell, self->delimiter))
                return true;
        }
    }
    return false;
}

bool cell_number(const struct label_table *self, size_t row, size_t column, char *mark,
                 double *number, struct error *err)
{
    const char *cell = table_cell(&self->table, row, column);
    struct name text = name_of("%s", cell);
    char *point = strpbrk(text.text, self->delimiter == ',' ? "." : ".,");
    const bool is_mixed = point && *mark && *mark != *point;
    const bool is_unclear = point && !*mark && may_be_thousands(cell, self->delimiter) &&
                            !is_decimal_mark(self, column, *point);
    if (point) {
        *mark = *point;
        *point = '.';
    }
    if (is_unclear)
        return fail_damaged(err,
                            "the column %s has '%s', whose mark may be for thousands or for "
                            "decimals; remove the marks for thousands, or add a 0 to this number",
                            column_name(self, column).text, cell);
    if (!strchr(cell, '_') && parse_number(text.text, number) && fabs(*number) <= FLT_MAX)
        return !is_mixed ||
               fail_damaged(err,
                            "the column %s has '%s', and an earlier number the other decimal mark; "
                            "use one, and none for thousands",
                            column_name(self, column).text, cell);
    *number = span_is_among(span_of(cell), "true yes");
    if (!*cell)
        return fail_damaged(err, "the column %s is empty; fill it in, or remove the row",
                            column_name(self, column).text);
    return *number == 1 || span_is_among(span_of(cell), "false no") ||
           fail_damaged(err, "the column %s has '%.80s', which is no finite number",
                        column_name(self, column).text, cell);
}
