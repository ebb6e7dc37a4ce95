/* Reading files, and publishing them so that a visible name is always a whole file. */
#pragma once

#include <errno.h>
#include <jansson.h>
#include <limits.h>

#include "base/memory.h"
#include "fs/directory.h"

#define TEMPORARY_FOLDER "tmp"

/* Whether a read failed because the file is not there, or was removed under the reader. */
static inline bool error_is_absence(const struct error *err)
{
    return err->code == ENOENT || err->code == ESTALE;
}

/* A file being read, or bytes in memory that stand for one. */
struct input {
    struct directory *directory;
    int handle;
    const uint8_t *memory;
    uint64_t size;
    char path[PATH_MAX]; /* For messages. */
};

/* Anything but a regular file is ERROR_DAMAGED. Close on success only. */
bool input_open(struct input *input, struct directory *directory, const char *name,
                struct error *err);
void input_from_memory(struct input *input, const char *name, const uint8_t *data, size_t size);
bool input_read(const struct input *input, void *data, size_t size, uint64_t offset,
                struct error *err);
void input_close(struct input *input);

bool file_exists(struct directory *directory, const char *name);

/* Fails if two of the user's paths lead to the same file. */
bool refuse_same_file(const char *input, const char *output, struct error *err);

/* Replaces the content of `bytes`. */
bool file_read(struct directory *directory, const char *name, size_t limit, struct bytes *bytes,
               struct error *err);

/* The file must hold an object. */
json_t *file_read_json(struct directory *directory, const char *name, struct error *err);

enum publish_flags {
    PUBLISH_ONCE = 0, /* The first writer wins, and a later one succeeds without effect. */
    PUBLISH_REPLACE = 1,
    PUBLISH_UNSYNCED = 2, /* Need not survive a power cut. */
};

/* A file being written under a temporary name. */
struct output {
    struct directory *directory;
    int handle;
    uint64_t size;
    char name[PATH_MAX], temporary[PATH_MAX];
};

/* After success, end with output_publish() or output_discard(). */
bool output_begin(struct output *output, struct directory *directory, const char *name,
                  struct error *err);
bool output_write(struct output *output, const void *data, size_t size, struct error *err);
bool output_write_at(struct output *output, const void *data, size_t size, uint64_t offset,
                     struct error *err);
bool output_publish(struct output *output, unsigned flags, struct error *err);
void output_discard(struct output *output);

/* Publishes if `written`, and otherwise discards and returns false. */
bool output_finish(struct output *output, bool written, unsigned flags, struct error *err);

bool file_publish(struct directory *directory, const char *name, const void *data, size_t size,
                  unsigned flags, struct error *err);
bool file_publish_json(struct directory *directory, const char *name, const json_t *json,
                       unsigned flags, struct error *err);

/* Tries a hard link, and sets directory->lacks_links. Fails if the directory cannot be written. */
bool directory_probe(struct directory *directory, struct error *err);

bool directory_list(struct directory *directory, const char *folder, entry_visitor *visit,
                    void *context, struct error *err);
bool directory_make_folder(struct directory *directory, const char *folder, struct error *err);
