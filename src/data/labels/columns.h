/* Making sense of a table: its delimiter, its header, and which column says what. */
#pragma once

#include "base/text.h"
#include "data/labels/finder.h"
#include "data/labels/table.h"

#define NO_PLACE SIZE_MAX

struct label_table {
    const char *name;
    struct table table;
    size_t header;                    /* A row, or NO_PLACE. */
    size_t first_row;                 /* Of data. */
    size_t file, label, group, split; /* Columns, or NO_PLACE. */
    enum split part;                  /* That all its rows are for, if not SPLIT_TRAIN. */
    bool is_sure_of_label; /* By the config or the header, and not just for lack of others. */
};

/* Reads enough to find the column that names the pictures. If there is none, `file` is NO_PLACE
 * and the first row is taken for the header. Release the table whether it succeeds or not. */
bool label_table_open(struct label_table *self, const struct data_file *file,
                      const char *file_column, const struct finder *finder, struct error *err);

/* Finds the other columns. If none could hold labels, or none is wanted, `label` is NO_PLACE. */
bool label_table_find_columns(struct label_table *self, const struct data_options *options,
                              struct error *err);

/* "" if there is no header. */
const char *column_heading(const struct label_table *self, size_t column);

/* Its header in quotes, or its number. */
struct name column_name(const struct label_table *self, size_t column);

/* The first column that is headed like labels, or like patients; or NO_PLACE. */
size_t find_label_heading(const struct label_table *self);
size_t find_patient_heading(const struct label_table *self);

/* Whether the heading of its split column leaves no doubt. */
bool is_headed_split(const struct label_table *self);
