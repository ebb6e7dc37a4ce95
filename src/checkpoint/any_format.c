#include "checkpoint/any_format.h"

#include <string.h>

#include "base/text.h"
#include "checkpoint/pth.h"

static bool is_pth(const struct input *input)
{
    uint8_t start[9];
    struct error too_short;
    return input_read(input, start, sizeof start, 0, &too_short) && pth_recognises(start);
}

bool stored_open(struct stored *stored, struct directory *directory, const char *name,
                 struct error *err)
{
    stored->checkpoint = NULL;
    stored->has_checksum = false;
    if (!input_open(&stored->input, directory, name, err)) {
        stored->input.directory = NULL;
        return false;
    }
    if (is_pth(&stored->input))
        return (stored->checkpoint = pth_read(&stored->input, err));
    stored->checkpoint = safetensors_read_header(&stored->input, err);
    stored->has_checksum = stored->checkpoint && safetensors_is_stamped(stored->checkpoint);
    return stored->checkpoint &&
           (!stored->has_checksum ||
            safetensors_read_data(&stored->input, stored->checkpoint, NULL, err));
}

bool stored_read(const struct stored *stored, const struct tensor *tensor, size_t first,
                 size_t count, void *into, struct error *err)
{
    size_t start = first * tensor->dtype->bits / 8, size = count * tensor->dtype->bits / 8;
    if (!tensor->data)
        return input_read(&stored->input, into, size, tensor->offset + start, err);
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
    if (!input_open(&input, user_paths(), path, err))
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
        return safetensors_publish(user_paths(), path, checkpoint, PUBLISH_REPLACE, NULL, err);
    struct output output;
    return output_begin(&output, user_paths(), path, err) &&
           output_finish(&output, pth_write(&output, checkpoint, err), PUBLISH_REPLACE, err);
}
