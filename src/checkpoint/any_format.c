#include "checkpoint/any_format.h"

#include <errno.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/checksum.h"
#include "checkpoint/pth.h"

static bool is_pth(const struct input *input)
{
    uint8_t start[9];
    struct error too_short;
    return input_read(input, start, sizeof start, 0, &too_short) && pth_recognises(start);
}

/* Other tools take a run's directory, so it is easily given in place of its model. */
static bool open_input(struct input *input, struct storage *storage, const char *name,
                       struct error *err)
{
    if (input_open(input, storage, name, err))
        return true;
    if (storage == user_paths() && input->handle == -EISDIR)
        error_append(err, "; name a checkpoint in it, such as model_final.safetensors");
    return false;
}

bool stored_open_unchecked(struct stored *stored, struct storage *storage, const char *name,
                           struct error *err)
{
    stored->checkpoint = NULL;
    stored->has_checksum = stored->unchecked = false;
    if (!open_input(&stored->input, storage, name, err)) {
        stored->input.storage = NULL;
        return false;
    }
    if (is_pth(&stored->input))
        return (stored->checkpoint = pth_read(&stored->input, err));
    stored->checkpoint = safetensors_read_header(&stored->input, err);
    stored->has_checksum = stored->checkpoint && safetensors_is_stamped(stored->checkpoint);
    stored->unchecked = stored->has_checksum;
    return stored->checkpoint && checksum_begin(stored->checkpoint, &stored->checksum, err);
}

bool stored_check(struct stored *stored, struct error *err)
{
    const bool due = stored->unchecked;
    struct error incomplete;
    stored->unchecked = false;
    return !due ||
           safetensors_check_stamp(&stored->input, stored->checkpoint, stored->checksum,
                                   &incomplete) ||
           safetensors_read_data(&stored->input, stored->checkpoint, NULL, err);
}

bool stored_open(struct stored *stored, struct storage *storage, const char *name,
                 struct error *err)
{
    return stored_open_unchecked(stored, storage, name, err) && stored_check(stored, err);
}

bool stored_read(struct stored *stored, const struct tensor *tensor, size_t first, size_t count,
                 void *into, struct error *err)
{
    size_t start = first * tensor->dtype->bits / 8, size = count * tensor->dtype->bits / 8;
    if (!tensor->data) {
        const bool read = input_read(&stored->input, into, size, tensor->offset + start, err);
        if (read && stored->unchecked)
            stored->checksum = checksum_add(stored->checksum, into, size);
        return read;
    }
    memcpy(into, (const char *)tensor->data + start, size);
    return true;
}

void stored_close(struct stored *stored)
{
    checkpoint_destroy(stored->checkpoint);
    stored->checkpoint = NULL;
    input_close(&stored->input);
}

struct checkpoint *checkpoint_load(const char *path, struct error *err)
{
    struct input input;
    if (!open_input(&input, user_paths(), path, err))
        return NULL;
    struct checkpoint *checkpoint =
        is_pth(&input) ? pth_read(&input, err) : safetensors_read(&input, err);
    input_close(&input);
    return checkpoint;
}

bool names_pth_file(const char *path)
{
    return ends_with_ignoring_case(path, ".pth") || ends_with_ignoring_case(path, ".pt");
}

bool checkpoint_save(const char *path, struct checkpoint *checkpoint, struct error *err)
{
    if (!names_pth_file(path))
        return safetensors_publish(user_paths(), path, checkpoint, PUT_REPLACE, NULL, err);
    struct output output;
    return output_begin(&output, user_paths(), path, err) &&
           output_finish(&output, pth_write(&output, checkpoint, err), PUT_REPLACE, err);
}
