#include <stdlib.h>
#include <string.h>

#include "checkpoint/checksum.h"
#include "checkpoint/safetensors.h"

/* Wide types first, so that every tensor is aligned for readers that map the file. */
static void assign_offsets(struct checkpoint *checkpoint)
{
    uint64_t next = 0;
    for (size_t bits = 64; bits >= 8; bits /= 2) {
        for (size_t i = 0; i < checkpoint->count; i++) {
            struct tensor *tensor = &checkpoint->tensors[i];
            if (max_size(tensor->dtype->bits, 8) == bits) {
                tensor->offset = next;
                next += tensor->bytes;
            }
        }
    }
}

static json_t *describe(const struct tensor *tensor)
{
    return json_pack("{ss so s[II]}", "dtype", tensor->dtype->name, "shape",
                     tensor_shape_json(tensor), "data_offsets", (json_int_t)tensor->offset,
                     (json_int_t)tensor->offset + (json_int_t)tensor->bytes);
}

/* A file that we would refuse to read must not be written, least of all over a sound one. */
static bool check_readable(const char *header, size_t length, struct error *err)
{
    if ((length <= MAX_HEADER_BYTES ||
         fail(err, "above the limit of %d MiB", MAX_HEADER_BYTES >> 20)) &&
        json_check_size(header, length, err))
        return true;
    err->kind = ERROR_FAILED;
    return fail_within(err, "cannot make a header for so many names and so much metadata");
}

/* The length, then the JSON, padded with spaces to a multiple of eight. */
static bool encode_header(const struct checkpoint *checkpoint, struct bytes *bytes,
                          struct error *err)
{
    json_t *header = json_pack("{sO}", "__metadata__", checkpoint->metadata);
    bool built = header != NULL;
    for (size_t i = 0; built && i < checkpoint->count; i++)
        built = strcmp(checkpoint->tensors[i].name, "__metadata__") != 0 &&
                json_object_set_new(header, checkpoint->tensors[i].name,
                                    describe(&checkpoint->tensors[i])) == 0;
    char *text = built ? json_format(header, JSON_COMPACT, err) : NULL;
    json_decref(header);
    if (!text)
        return fail(err, "cannot make a header: a tensor's name is not usable, or memory is short");
    size_t length = strlen(text), padded = round_up(length, 8);
    bool encoded = check_readable(text, length, err) && bytes_reserve(bytes, 8 + padded, err);
    if (encoded) {
        bytes->size = 8 + padded;
        write_little_endian(bytes->data, 8, padded);
        memset(bytes->data + 8, ' ', padded);
        memcpy(bytes->data + 8, text, length);
    }
    free(text);
    return encoded;
}

static bool begin_stamp(struct checkpoint *checkpoint, uint32_t *checksum, struct error *err)
{
    /* Hugging Face's loaders insist on "format". */
    return checkpoint_set_text(checkpoint, "format", "pt", err) &&
           checkpoint_set_number(checkpoint, FORMAT_KEY, CHECKPOINT_FORMAT, err) &&
           checkpoint_set_text(checkpoint, CHECKSUM_KEY, checksum_format(0).text, err) &&
           checksum_begin(checkpoint, checksum, err);
}

bool safetensors_stamp(struct checkpoint *checkpoint, struct error *err)
{
    uint32_t checksum;
    if (!begin_stamp(checkpoint, &checksum, err))
        return false;
    for (size_t i = 0; i < checkpoint->count; i++)
        checksum =
            checksum_add(checksum, checkpoint->tensors[i].data, checkpoint->tensors[i].bytes);
    return checkpoint_set_text(checkpoint, CHECKSUM_KEY, checksum_format(checksum).text, err);
}

static bool write_tensor(struct output *output, const struct tensor *tensor, uint64_t start,
                         slice_source *source, void *context, uint32_t *checksum, struct error *err)
{
    const size_t step = source ? SLICE_ELEMENTS : tensor->count, bits = tensor->dtype->bits;
    for (size_t first = 0; first < tensor->count; first += step) {
        size_t count = min_size(step, tensor->count - first);
        const void *data = source ? source(context, tensor, first, count, err) : tensor->data;
        if (!data || !output_write_at(output, data, count * bits / 8,
                                      start + tensor->offset + first * bits / 8, err))
            return false;
        *checksum = checksum_add(*checksum, data, count * bits / 8);
    }
    return true;
}

bool safetensors_write(struct output *output, struct checkpoint *checkpoint, slice_source *source,
                       void *context, struct error *err)
{
    /* The header is made twice: first for its length, and again once the checksum is known. */
    struct bytes header = {0};
    uint32_t checksum;
    assign_offsets(checkpoint);
    bool written =
        begin_stamp(checkpoint, &checksum, err) && encode_header(checkpoint, &header, err);
    for (size_t i = 0; written && i < checkpoint->count; i++)
        written = write_tensor(output, &checkpoint->tensors[i], header.size, source, context,
                               &checksum, err);
    written = written &&
              checkpoint_set_text(checkpoint, CHECKSUM_KEY, checksum_format(checksum).text, err) &&
              encode_header(checkpoint, &header, err) &&
              output_write_at(output, header.data, header.size, 0, err);
    free(header.data);
    return written;
}

bool safetensors_publish(struct storage *storage, const char *name, struct checkpoint *checkpoint,
                         unsigned flags, uint64_t *bytes, struct error *err)
{
    struct output output;
    if (!output_begin(&output, storage, name, err) ||
        !output_finish(&output, safetensors_write(&output, checkpoint, NULL, NULL, err), flags,
                       err))
        return false;
    if (bytes)
        *bytes += output.size;
    return true;
}
