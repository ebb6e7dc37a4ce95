#include "checkpoint/stored.h"

#include <stdlib.h>

struct stored {
    struct input input;
    struct backing backing;
    struct tensor_checksum *checksums; /* Of what has been read; NULL if the file has none. */
    uint32_t *checked;                 /* Each tensor's, once the file is known to be sound. */
};

static bool fail_changed(const struct stored *stored, struct error *err)
{
    return fail_stale(err, "%s has changed while it was in use", stored->input.path);
}

static bool read_slice(void *context, const struct tensor *tensor, struct slice slice, void *into,
                       struct error *err)
{
    struct stored *stored = context;
    const size_t start = bytes_of(tensor, slice.first), size = bytes_of(tensor, slice.count);
    if (!input_read(&stored->input, into, size, tensor->offset + start, err))
        return stored->checked && (err->kind == ERROR_DAMAGED || error_is_absence(err)) &&
               fail_changed(stored, err);
    if (!stored->checksums)
        return true;
    struct tensor_checksum *sum = &stored->checksums[tensor->place];
    if (stored->checked && start == 0)
        *sum = (struct tensor_checksum){0};
    if (sum->bytes == start)
        checksum_extend(sum, into, size);
    return !stored->checked || sum->bytes < tensor->bytes ||
           sum->value == stored->checked[tensor->place] || fail_changed(stored, err);
}

static void release(void *owned)
{
    struct stored *stored = owned;
    free(stored->checksums);
    free(stored->checked);
    input_close(&stored->input);
    free(stored);
}

struct checkpoint *checkpoint_open_input(struct input *input, struct error *err)
{
    struct checkpoint *header = safetensors_read_header(input, err);
    struct stored *stored = header ? allocate(1, sizeof *stored, err) : NULL;
    if (!stored) {
        checkpoint_destroy(header);
        input_close(input);
        return NULL;
    }
    *stored = (struct stored){*input, {read_slice, .context = stored}};
    checkpoint_own(header, stored, release);
    for (size_t i = 0; i < header->count; i++) {
        header->tensors[i].backing = &stored->backing;
        header->tensors[i].place = i;
    }
    header->file_bytes = input->size;
    if (!safetensors_is_stamped(header))
        return header;
    stored->checksums = allocate(header->count, sizeof *stored->checksums, err);
    return checkpoint_keep_if(header, stored->checksums != NULL);
}

struct checkpoint *checkpoint_open(struct storage *storage, const char *name, struct error *err)
{
    struct input input;
    return input_open(&input, storage, name, err) ? checkpoint_open_input(&input, err) : NULL;
}

const char *checkpoint_path(const struct checkpoint *file)
{
    return ((const struct stored *)file->owned)->input.path;
}

bool checkpoint_has_checksum(const struct checkpoint *file)
{
    return file->release == release && ((const struct stored *)file->owned)->checksums;
}

bool checkpoint_verify(const struct checkpoint *file, struct error *err)
{
    struct stored *stored = file->owned;
    if (!checkpoint_has_checksum(file) || stored->checked)
        return true;
    struct bytes room = {0};
    bool read = true;
    for (size_t i = 0; i < file->count; i++) {
        const struct tensor *tensor = &file->tensors[i];
        struct slice rest = {stored->checksums[i].bytes * 8 / tensor->dtype->bits};
        while (read && slice_next(tensor, &rest))
            read = tensor_view(tensor, rest, &room, err) != NULL;
    }
    uint32_t checksum;
    const bool sound = read && checksum_join(file, stored->checksums, &checksum, err) &&
                       safetensors_check_stamp(&stored->input, file, checksum, err);
    free(room.data);
    if (!sound || !(stored->checked = allocate(file->count, sizeof *stored->checked, err)))
        return false;
    for (size_t i = 0; i < file->count; i++)
        stored->checked[i] = stored->checksums[i].value;
    return true;
}
