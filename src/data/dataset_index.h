/* What a data set holds, without its pixels: a worker loads only its own share of those. */
#pragma once

#include <jansson.h>
#include <signal.h>

#include "base/task.h"
#include "base/text.h"
#include "data/raster.h"

enum split { SPLIT_TRAIN, SPLIT_TEST, SPLIT_VALIDATION, SPLIT_COUNT };

/* "training", "test" or "validation". */
const char *split_name(enum split split);

enum { MAX_CLASSES = 1 << 16, MAX_DATA_FILE_BYTES = 1 << 30 };

/* How to read a set. All zero is the default. Everything is borrowed. */
struct data_options {
    const char *labels_path, *file_column, *label_column, *group_column, *split_column;
    const json_t *ignore;
    enum class_source class_from;
    struct preparation preparation;
    const json_t *label_columns; /* All of them. `label_column` is the first. */
    enum task task;
    bool groups_are_clients; /* Then they may be on both sides of a split. */
    bool takes_numbers;      /* The input is a sequence or a row, so no array is a picture. */
    bool names_numbers;      /* The model's classes may name a multiclass set's 0, 1 and so on. */
    bool is_unlabelled;      /* No labels, targets or masks are looked for. */
    const json_t *features;  /* The columns to take from a table of numbers; or NULL for all. */
    const json_t *outputs;   /* A model's, which name a table's targets if label_column does not. */
    const char *label_heading; /* A model's label_column, for a table that has it. Or NULL. */
    bool takes_any_pack;       /* Even one that was made with another preparation. */
    bool keeps_numbers;        /* As labels/numbers.h says. */
    const volatile sig_atomic_t *stop;
};

struct data_options data_options_from(const struct config *config);

const char *task_name(enum task task);

/* Whether an example has a number for each of the model's outputs. */
static inline bool has_targets(enum task task)
{
    return task == TASK_MULTILABEL || task == TASK_REGRESSION;
}

/* Fails unless a model of that task can learn it. */
bool check_target(double target, enum task task, struct error *err);

bool is_ignored(const struct data_options *options, const char *name);
bool is_ignored_column(const struct data_options *options, const char *heading);

/* Whether group_column or split_column is set, and to something other than none. */
bool names_column(const char *key);

/* What a few of a file's images looked like. */
struct sample_check {
    uint32_t rank; /* Only the files of the lowest ranks are looked at. */
    uint16_t images, flat, dark;
    enum sample_type type;
    struct value_range extent; /* Of the flat ones. */
};

struct number_column {
    const char *heading,
        *fault; /* The second is about its first cell that is no number, or NULL. */
    char decimal_mark;
    bool has_digits;
};

struct numbered_cell {
    size_t column; /* Its place among the set's `columns`. */
    double value;
};

struct data_file {
    char *name;                   /* From the top of the folder or archive. */
    char *source;                 /* If it is a link in an archive, the file with its content. */
    const struct format *format;  /* Either it is data, */
    const struct file_kind *kind; /* or it is something else. */
    size_t root_length;           /* How much of the name leads up to the data set. */
    enum split split;
    uint32_t checksum;
    size_t first, images;     /* It holds these of its split's images, */
    size_t first_mask, masks; /* and the masks of these. */

    struct bytes numbers; /* Its numbered cells. */

    /* The rest is needed only while the set is put together. */
    uint32_t *labels;
    size_t label_count;
    struct bytes targets;   /* Floats. */
    size_t outputs;         /* Targets for each example. */
    struct shape shape;     /* Of its examples, if they are numbers and no pictures. */
    uint64_t hash, *hashes; /* Of the content of its one image, or else of each. */
    json_t *class_names;
    struct bytes text; /* A table, a pack's notes, a document's start, or a row's floats. */
    char *fault;
    struct sample_check sample_check;
    bool is_left_out, has_more_frames, is_turned_png;

    /* An image's. */
    size_t inner; /* How much of the name leads up to its class's folder, or to itself. */
    struct data_file
        *mask; /* Among the set's masks, or NULL. While they are paired, a mask's is its image. */
    const char *class;                   /* From dataset_keep_name(), or NULL if unknown. */
    uint64_t group;                      /* The identity of its name, or 0 if unknown. */
    size_t line;                         /* In a table, or 0. */
    bool has_label_cell, has_split_cell; /* What a table has said of it. */
    bool is_relabelled;                  /* Its name alone would not give its class. */
    bool is_moved;                       /* Nor its split. */
};

struct file_list {
    struct data_file *items; /* Sorted by name. */
    size_t count, capacity;
};

#define FOR_EACH_FILE(file, list)                   \
    for (struct data_file * (file) = (list)->items; \
         (file) && (file) < (list)->items + (list)->count; (file)++)

/* Which of the training images validate. */
struct holdout {
    enum holdout_rule {
        HOLD_OUT_NONE,
        HOLD_OUT_IMAGES,
        HOLD_OUT_GROUPS,
        HOLD_OUT_SHUFFLED /* The first of a shuffled order, as runs of formats 1 and 2 have it. */
    } rule;
    json_t *exceptions; /* From a draw to whether it validates, where its size says otherwise. */
    bool *marks;        /* For each image; or NULL, under the first and the last rule. */
};

enum likeness { UNKNOWN_DATA, SAME_DATA, OTHER_DATA };

/* For segmentation. Arrays and packs have their masks among the set's files. */
struct masks {
    struct file_list files;
    char *path;           /* If they lie outside the set. */
    bool occurs[256];     /* For each value. */
    uint8_t classes[256]; /* Likewise. */
    bool are_raw;         /* They come from the user, whose 255 may be a class. */
};

struct dataset_index {
    char *path;
    struct data_options options;
    const struct format *format;
    struct file_list files, others;
    json_t *classes;    /* The names of a model's outputs, in their order. */
    struct shape shape; /* Of an example. All zero for pictures, which are fitted to any. */
    bool floats;        /* They are no pictures. */
    json_t *features;   /* For a table of numbers: the names of an example's columns. */
    float *targets[SPLIT_COUNT]; /* [place][class], if the task has them. */
    struct masks masks;
    size_t counts[SPLIT_COUNT];
    uint32_t *labels[SPLIT_COUNT];
    uint64_t *identities[SPLIT_COUNT]; /* A hash of each image's group, or else of its content. */
    size_t copies[SPLIT_COUNT];        /* Of training images. They are not among the counts. */
    uint32_t
        *places[SPLIT_COUNT];  /* Of each image in its split's files, which hold the copies too. */
    enum likeness parent_data; /* In a branch: what its parent run had. */
    struct holdout holdout;
    bool has_test_folder;   /* Even if its images have no labels, and are left out. */
    bool has_run_classes;   /* They come from the config or a model, and not from this set alone. */
    bool is_numbered;       /* Its files have only numbers for classes. */
    bool is_named_by_place; /* A list of words has taken the place of its numbers. */
    uint32_t *groups;       /* Of the training images, each below their count; or NULL. */
    uint32_t checksum;      /* Equal for copies of a set, wherever they are and however archived. */

    char labelled_by[320];     /* Such as "the folders' names". */
    const char *label_heading; /* Of a multiclass set's label_column, or NULL. */
    struct bytes columns;      /* Number columns, if those are kept. */
    json_t *kept_names;
    json_t *inferences; /* The keys that would pass over what was read unasked, and their values. */
    json_t *warnings;   /* A list of sentences. */
    json_t *omissions;  /* For each reason to leave files out, their count and an example. */
    size_t skipped;
};

/* Some of a split's images, by distinct indices. NULL stands for the first `count`. */
struct selection {
    enum split split;
    const uint32_t *indices;
    size_t count;
};

static inline size_t selected(struct selection selection, size_t place)
{
    return selection.indices ? selection.indices[place] : place;
}

static inline struct selection whole_split(const struct dataset_index *dataset, enum split split)
{
    return (struct selection){split, NULL, dataset->counts[split]};
}

/* Whether an identity is a person's. Else each example counts as one. */
static inline bool has_people(const struct dataset_index *dataset)
{
    return dataset->groups && !dataset->options.groups_are_clients;
}

/* Refuses privacy: person without. */
bool check_knows_people(const struct dataset_index *dataset, const struct config *config,
                        struct error *err);

static inline const float *targets_of(const struct dataset_index *dataset, enum split split,
                                      size_t index)
{
    return dataset->targets[split] +
           dataset->places[split][index] * json_array_size(dataset->classes);
}

void data_file_release(struct data_file *file);
void file_list_release(struct file_list *list);

/* Takes over what the file owns, also on failure. */
bool file_list_add(struct file_list *list, struct data_file file, struct error *err);
void file_list_sort(struct file_list *list);

/* The first file whose name is not below `name`; the end if there is none. */
struct data_file *file_list_from(const struct file_list *list, const char *name);

void dataset_destroy(struct dataset_index *dataset);

/* One copy of the name for all its images, which lasts as long as the index. */
const char *dataset_keep_name(struct dataset_index *dataset, struct span name, struct error *err);

PRINTF_LIKE(2, 3) void dataset_warn(struct dataset_index *dataset, const char *format, ...);

/* Counts the file under that reason. It stays in its list until dataset_drop_left_out(). */
PRINTF_LIKE(3, 4)
void dataset_leave_out(struct dataset_index *dataset, struct data_file *file, const char *reason,
                       ...);
void dataset_drop_left_out(struct dataset_index *dataset);

/* Numbers the labels, targets or masks by another list of classes, which must include all that
 * occur. A set that has only numbers takes a list of words in its order; see `names_numbers`. */
bool dataset_relabel(struct dataset_index *dataset, json_t *classes, struct error *err);

/* A list of what to call each of the split's examples: 1.png, test.csv:17 or x_test.npy[16]. */
json_t *dataset_names(const struct dataset_index *dataset, enum split split, struct error *err);

/* A list of how many of the labels at these indices (or of the first `count`) are of each class. */
json_t *count_labels(const uint32_t *labels, const uint32_t *indices, size_t count, size_t classes);
