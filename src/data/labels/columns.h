/* Making sense of a table: its delimiter, its header, and the column that names the images. */
#pragma once

#include "base/text.h"
#include "data/labels/finder.h"
#include "data/labels/headings.h"
#include "data/labels/table.h"

#define NO_PLACE SIZE_MAX

struct label_table {
    const char *name;
    struct table table;
    size_t header;                    /* A row, or NO_PLACE. */
    size_t first_row;                 /* Of data. */
    size_t file, label, group, split; /* Columns, or NO_PLACE. */
    uint16_t targets[MAX_COLUMNS];    /* Columns, if the task has targets. `label` is the first. */
    size_t target_count;
    char delimiter;
    enum split part;       /* That all its rows are for, or SPLIT_COUNT. */
    bool is_sure_of_label; /* By the config or the header, and not just for lack of others. */
    bool is_one_hot;       /* It had a column for each class; now `label` has their names. */
};

/* Reads enough to find the column that names the images. If there is none, `file` is NO_PLACE
 * and the first row is taken for the header. Release the table whether it succeeds or not. */
bool label_table_open(struct label_table *self, const struct data_file *file,
                      const char *file_column, const struct finder *finder, struct error *err);

/* The same for a table that holds the examples themselves, and so must have a header. */
bool number_table_open(struct label_table *self, const struct data_file *file, struct error *err);

/* Takes true and false too. `mark` is the decimal mark that the table has used so far, or 0. */
bool cell_number(const struct label_table *self, size_t row, size_t column, char *mark,
                 double *number, struct error *err);

/* By its heading, or else by its number from 1. `key` is for the message. */
bool find_column(const struct label_table *self, const char *key, const char *wanted, size_t *found,
                 struct error *err);

/* An unquoted delimiter in a cell moves all that follows it. */
bool check_width(const struct label_table *self, size_t row, struct error *err);

/* "" if there is no header. */
const char *column_heading(const struct label_table *self, size_t column);

/* Its header in quotes, or its number. */
struct name column_name(const struct label_table *self, size_t column);

/* The first column with such a heading, or NO_PLACE. */
size_t find_heading(const struct label_table *self, enum heading heading);

/* Their names; of many, only the first and the last few. */
void append_columns(struct error *err, const struct label_table *self);
