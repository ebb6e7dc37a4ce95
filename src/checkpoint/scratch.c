#include "checkpoint/scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct scratch {
    struct backing backing;
    int file;
};

/* /tmp is often memory. */
static const char *scratch_folder(void)
{
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : "/var/tmp";
}

/* With a file's own code, ENOENT would pass for a file of the run that has gone. */
static bool fail_scratch(int code, struct error *err)
{
    error_set(err, ERROR_FAILED, code,
              "cannot keep a large model's tensors in %s, which TMPDIR can change",
              scratch_folder());
    err->code = EIO;
    return false;
}

static bool read_slice(void *context, const struct tensor *tensor, struct slice slice, void *into,
                       struct error *err)
{
    const size_t size = bytes_of(tensor, slice.count);
    const ssize_t done = pread(((struct scratch *)context)->file, into, size,
                               (off_t)(tensor->offset + bytes_of(tensor, slice.first)));
    return (size_t)done == size || fail_scratch(done < 0 ? errno : EIO, err);
}

static bool write_slice(void *context, const struct tensor *tensor, struct slice slice,
                        const void *from, struct error *err)
{
    const size_t size = bytes_of(tensor, slice.count);
    const ssize_t done = pwrite(((struct scratch *)context)->file, from, size,
                                (off_t)(tensor->offset + bytes_of(tensor, slice.first)));
    return (size_t)done == size || fail_scratch(done < 0 ? errno : ENOSPC, err);
}

static void release(void *scratch)
{
    close(((struct scratch *)scratch)->file);
    free(scratch);
}

bool checkpoint_make_room(struct checkpoint *checkpoint, bool spills, struct error *err)
{
    if (!spills || checkpoint->count == 0)
        return checkpoint_allocate(checkpoint, err);
    struct scratch *self = allocate(1, sizeof *self, err);
    char *path = self ? format_text(err, "%s/fedavg.XXXXXX", scratch_folder()) : NULL;
    if (!path) {
        free(self);
        return false;
    }
    *self = (struct scratch){{read_slice, write_slice, self}, mkostemp(path, O_CLOEXEC)};
    checkpoint_own(checkpoint, self, release);
    uint64_t size = 0;
    for (size_t i = 0; i < checkpoint->count; size += checkpoint->tensors[i++].bytes) {
        checkpoint->tensors[i].backing = &self->backing;
        checkpoint->tensors[i].offset = size;
    }
    const bool made =
        (self->file >= 0 && unlink(path) == 0 && ftruncate(self->file, (off_t)size) == 0) ||
        fail_scratch(errno, err);
    free(path);
    return made && checkpoint_sort(checkpoint, err);
}

struct checkpoint *checkpoint_room(const struct checkpoint *layout, bool spills, struct error *err)
{
    struct checkpoint *room = checkpoint_outline(layout, err);
    return checkpoint_keep_if(room, room && checkpoint_make_room(room, spills, err));
}
