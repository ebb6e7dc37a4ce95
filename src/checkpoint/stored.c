#include "checkpoint/stored.h"

#include <stdlib.h>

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

bool stored_read_header(struct stored *stored, struct error *err)
{
    struct checkpoint *header = stored->checkpoint = safetensors_read_header(&stored->input, err);
    if (!header)
        return false;
    stored->backing = (struct backing){read_slice, .context = stored};
    for (size_t i = 0; i < header->count; i++) {
        header->tensors[i].backing = &stored->backing;
        header->tensors[i].place = i;
    }
    header->file_bytes = stored->input.size;
    stored->has_checksum = safetensors_is_stamped(header);
    return !stored->has_checksum ||
           (stored->checksums = allocate(header->count, sizeof *stored->checksums, err));
}

bool stored_check(struct stored *stored, struct error *err)
{
    const struct checkpoint *header = stored->checkpoint;
    if (!stored->checksums || stored->checked)
        return true;
    struct bytes room = {0};
    bool read = true;
    for (size_t i = 0; i < header->count; i++) {
        const struct tensor *tensor = &header->tensors[i];
        struct slice rest = {stored->checksums[i].bytes * 8 / tensor->dtype->bits};
        while (read && slice_next(tensor, &rest))
            read = tensor_view(tensor, rest, &room, err) != NULL;
    }
    uint32_t checksum;
    const bool sound = read && checksum_join(header, stored->checksums, &checksum, err) &&
                       safetensors_check_stamp(&stored->input, header, checksum, err);
    free(room.data);
    if (!sound || !(stored->checked = allocate(header->count, sizeof *stored->checked, err)))
        return false;
    for (size_t i = 0; i < header->count; i++)
        stored->checked[i] = stored->checksums[i].value;
    return true;
}

void stored_close(struct stored *stored)
{
    checkpoint_destroy(stored->checkpoint);
    free(stored->checksums);
    free(stored->checked);
    input_close(&stored->input);
    *stored = (struct stored){0};
}

static void release(void *owned)
{
    struct stored *stored = owned;
    stored->checkpoint = NULL;
    stored_close(stored);
    free(stored);
}

struct checkpoint *checkpoint_open(struct storage *storage, const char *name, struct error *err)
{
    struct stored *stored = allocate(1, sizeof *stored, err);
    if (!stored)
        return NULL;
    if (input_open(&stored->input, storage, name, err) && stored_read_header(stored, err)) {
        checkpoint_own(stored->checkpoint, stored, release);
        return stored->checkpoint;
    }
    stored_close(stored);
    free(stored);
    return NULL;
}
