/* Writes an uncompressed archive to an output. */
#pragma once

#include "storage/file.h"

struct archive_writer {
    struct archive *archive;
    struct output *output;
    struct error *err;
    bool failed; /* `err` already says why. */
};

enum archive_kind { ARCHIVE_TAR, ARCHIVE_ZIP };

/* Close whether this succeeds or not. */
bool archive_writer_open(struct archive_writer *writer, struct output *output,
                         enum archive_kind kind, struct error *err);
bool archive_writer_add(struct archive_writer *writer, const char *name, const void *data,
                        size_t size);

/* False unless all was `written`, and closing succeeds too. */
bool archive_writer_close(struct archive_writer *writer, bool written);
