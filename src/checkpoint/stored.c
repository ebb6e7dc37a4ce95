#include "checkpoint/stored.h"

#include <stdlib.h>

static bool read_slice(void *context, const struct tensor *tensor, struct slice slice, void *into,
                       struct error *err)
{
    struct stored *stored = context;
    const size_t start = bytes_of(tensor, slice.first), size = bytes_of(tensor, slice.count);
    if (!input_read(&stored->input, into, size, tensor->offset + start, err))
        return false;
    struct tensor_checksum *sum =
        stored->checksums ? &stored->checksums[tensor - stored->checkpoint->tensors] : NULL;
    if (sum && sum->bytes == start)
        checksum_extend(sum, into, size);
    return true;
}

bool stored_read_header(struct stored *stored, struct error *err)
{
    struct checkpoint *header = stored->checkpoint = safetensors_read_header(&stored->input, err);
    if (!header)
        return false;
    stored->backing = (struct backing){read_slice, .context = stored};
    for (size_t i = 0; i < header->count; i++)
        header->tensors[i].backing = &stored->backing;
    stored->has_checksum = safetensors_is_stamped(header);
    return !stored->has_checksum ||
           (stored->checksums = allocate(header->count, sizeof *stored->checksums, err));
}

bool stored_check(struct stored *stored, struct error *err)
{
    const struct checkpoint *header = stored->checkpoint;
    if (!stored->checksums)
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
    if (sound) {
        free(stored->checksums);
        stored->checksums = NULL;
    }
    return sound;
}

void stored_close(struct stored *stored)
{
    checkpoint_destroy(stored->checkpoint);
    free(stored->checksums);
    input_close(&stored->input);
    stored->checkpoint = NULL;
    stored->checksums = NULL;
    stored->input.storage = NULL;
}
