/* Reading files from any storage, and publishing them so that a visible name is a whole file. */
#pragma once

#include <jansson.h>

#include "base/memory.h"
#include "storage/storage.h"

/* Anything but a regular file is ERROR_DAMAGED. After a failure, closing does nothing. */
bool input_open(struct input *input, struct storage *storage, const char *name, struct error *err);
void input_from_memory(struct input *input, const char *name, const uint8_t *data, size_t size);
bool input_read(const struct input *input, void *data, size_t size, uint64_t offset,
                struct error *err);
void input_close(struct input *input);

bool file_exists(struct storage *storage, const char *name);

/* Fails if two of the user's paths lead to the same file. */
bool refuse_same_file(const char *input, const char *output, struct error *err);

/* Whether one of the user's paths, which need not exist yet, is a folder or lies below it. */
bool path_is_within(const char *path, const char *folder);

/* Replaces the content of `bytes`. */
bool file_read(struct storage *storage, const char *name, size_t limit, struct bytes *bytes,
               struct error *err);

/* The file must hold an object. */
json_t *file_read_json(struct storage *storage, const char *name, struct error *err);

/* Lists a folder only so that what others have just put there can be opened. */
bool folder_refresh(struct storage *storage, const char *folder, struct error *err);

/* Adds each name in the folder to a JSON object, as a key. */
bool folder_names(struct storage *storage, const char *folder, json_t *names, struct error *err);

/* After success, end with output_finish(). */
bool output_begin(struct output *output, struct storage *storage, const char *name,
                  struct error *err);

/* For a put that cancel_puts must be able to stop. It may cost more. */
bool output_begin_fenced(struct output *output, struct storage *storage, const char *name,
                         struct error *err);

bool output_write(struct output *output, const void *data, size_t size, struct error *err);
bool output_write_at(struct output *output, const void *data, size_t size, uint64_t offset,
                     struct error *err);

/* Commits with these put_flags if `written`, and otherwise aborts and returns false. */
bool output_finish(struct output *output, bool written, unsigned flags, struct error *err);

bool file_publish(struct storage *storage, const char *name, const void *data, size_t size,
                  unsigned flags, struct error *err);
bool file_publish_json(struct storage *storage, const char *name, const json_t *json,
                       unsigned flags, struct error *err);
