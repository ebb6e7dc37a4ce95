/* An upload in parts. Until it is completed anyone can abort it, which fences its maker. Not every
 * store can list such uploads, so each has a marker in tmp/. */
#pragma once

#include "storage/bucket/s3.h"

struct upload {
    struct storage *storage;
    const char *name;
    char id[1024]; /* "" unless it has begun. */
    char marker[PATH_MAX];
    size_t parts;
    struct bytes manifest;
};

/* End it whether this succeeds or not. */
bool upload_begin(struct upload *upload, struct storage *storage, const char *name,
                  struct error *err);

/* These two fail with ENOENT if it has been aborted, or completed by a request whose reply was
 * lost. The second fails with EEXIST if it is not to replace what is there. */
bool upload_add(struct upload *upload, const void *part, size_t size, struct error *err);
bool upload_complete(struct upload *upload, unsigned flags, struct error *err);

/* Aborts it, unless it is complete. Accepts one that is all zeros. */
void upload_end(struct upload *upload);

/* Without an `id`, the marker is for whatever uploads `name` will have, which nobody may share. It
 * then also covers one whose maker is killed before it knows the id, if the store lists them. */
bool upload_mark(struct storage *storage, const char *marker, const char *name, const char *id,
                 struct error *err);

/* Removes the chosen files in tmp/, and first aborts the uploads that they mark. */
void uploads_cancel(struct storage *storage, put_filter *chosen, const void *context);
