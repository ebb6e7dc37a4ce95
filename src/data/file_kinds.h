/* The files in a data set that are not read as data, and what to say of each. */
#pragma once

#include "base/memory.h"

struct file_kind {
    const char *reason; /* Completes "skipped 3 files, such as NAME: ". NULL if it goes unsaid. */
    enum {
        WEIGHT_NONE,    /* Nobody would expect it to be read. */
        WEIGHT_UNKNOWN, /* It matters only where a class is expected. */
        WEIGHT_SET,     /* It may hold a whole data set. */
        WEIGHT_IMAGE    /* Without it, a class may be lost. */
    } weight;
    const char *extensions;
    struct {
        size_t offset;
        const char *text;
    } mark;
};

extern const struct file_kind table_kind, spreadsheet_kind, document_kind, store_kind, ignored_kind,
    hidden_image_kind, run_image_kind, run_file_kind, dangling_link_kind, unknown_kind;

/* By its name, and by its first KIND_HEAD_BYTES. */
enum { KIND_HEAD_BYTES = 132 };
const struct file_kind *file_kind_of(const char *name, const struct bytes *head);
