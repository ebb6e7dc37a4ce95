#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/safetensors.h"

/* Wide types first, so that every tensor is aligned for readers that map the file. */
static void assign_offsets(const struct checkpoint *checkpoint, uint64_t *offsets)
{
    uint64_t next = 0;
    for (size_t bits = 64; bits >= 8; bits /= 2) {
        for (size_t i = 0; i < checkpoint->count; i++) {
            const struct tensor *tensor = &checkpoint->tensors[i];
            if (max_size(tensor->dtype->bits, 8) == bits) {
                offsets[i] = next;
                next += tensor->bytes;
            }
        }
    }
}

static json_t *describe(const struct tensor *tensor, uint64_t offset)
{
    return json_pack("{ss so s[II]}", "dtype", tensor->dtype->name, "shape",
                     tensor_shape_json(tensor), "data_offsets", (json_int_t)offset,
                     (json_int_t)offset + (json_int_t)tensor->bytes);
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
static bool encode_header(const struct safetensors_writer *writer, struct bytes *bytes,
                          struct error *err)
{
    const struct checkpoint *checkpoint = writer->checkpoint;
    json_t *header = json_pack("{sO}", "__metadata__", checkpoint->metadata);
    bool built = header != NULL;
    for (size_t i = 0; built && i < checkpoint->count; i++)
        built = strcmp(checkpoint->tensors[i].name, "__metadata__") != 0 &&
                json_object_set_new(header, checkpoint->tensors[i].name,
                                    describe(&checkpoint->tensors[i], writer->offsets[i])) == 0;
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

static bool set_stamp(struct checkpoint *checkpoint, uint32_t checksum, struct error *err)
{
    /* Hugging Face's loaders insist on "format". */
    return checkpoint_set_text(checkpoint, "format", "pt", err) &&
           checkpoint_set_number(checkpoint, FORMAT_KEY, CHECKPOINT_FORMAT, err) &&
           checkpoint_set_text(checkpoint, CHECKSUM_KEY, checksum_format(checksum).text, err);
}

bool safetensors_stamp(struct checkpoint *checkpoint, struct error *err)
{
    uint32_t checksum;
    return set_stamp(checkpoint, 0, err) && checksum_begin(checkpoint, &checksum, err) &&
           checksum_add_tensors(checkpoint, &checksum, err) && set_stamp(checkpoint, checksum, err);
}

static bool write_slice(void *context, const struct tensor *tensor, struct slice slice,
                        const void *from, struct error *err)
{
    struct safetensors_writer *writer = context;
    const size_t index = (size_t)(tensor - writer->checkpoint->tensors),
                 start = bytes_of(tensor, slice.first), size = bytes_of(tensor, slice.count);
    assert(writer->checksums[index].bytes == start);
    checksum_extend(&writer->checksums[index], from, size);
    return output_write_at(writer->output, from, size,
                           writer->start + writer->offsets[index] + start, err);
}

/* The header is made twice: here for its length, and again once the checksum is known. */
static bool plan_file(struct safetensors_writer *writer, struct output *output,
                      struct checkpoint *checkpoint, struct error *err)
{
    *writer = (struct safetensors_writer){
        output, checkpoint, (struct backing){.write = write_slice, .context = writer},
        .offsets = allocate(checkpoint->count, sizeof *writer->offsets, err),
        .checksums = allocate(checkpoint->count, sizeof *writer->checksums, err)};
    if (!writer->offsets || !writer->checksums)
        return false;
    assign_offsets(checkpoint, writer->offsets);
    struct bytes header = {0};
    const bool planned = set_stamp(checkpoint, 0, err) && encode_header(writer, &header, err);
    writer->start = header.size;
    free(header.data);
    return planned;
}

bool safetensors_begin(struct safetensors_writer *writer, struct output *output,
                       struct checkpoint *checkpoint, struct error *err)
{
    for (size_t i = 0; i < checkpoint->count; i++)
        checkpoint->tensors[i].backing = &writer->backing;
    return plan_file(writer, output, checkpoint, err);
}

bool safetensors_end(struct safetensors_writer *writer, bool written, struct error *err)
{
    struct checkpoint *checkpoint = writer->checkpoint;
    struct bytes header = {0};
    uint32_t checksum;
    written = written && checksum_join(checkpoint, writer->checksums, &checksum, err) &&
              set_stamp(checkpoint, checksum, err) && encode_header(writer, &header, err);
    assert(!written || header.size == writer->start);
    written = written && output_write_at(writer->output, header.data, header.size, 0, err);
    for (size_t i = 0; checkpoint && i < checkpoint->count; i++)
        if (checkpoint->tensors[i].backing == &writer->backing)
            checkpoint->tensors[i].backing = NULL;
    free(header.data);
    free(writer->offsets);
    free(writer->checksums);
    return written;
}

bool safetensors_write(struct output *output, struct checkpoint *checkpoint, struct error *err)
{
    struct safetensors_writer writer;
    struct bytes room = {0};
    bool written = plan_file(&writer, output, checkpoint, err);
    for (size_t i = 0; i < checkpoint->count; i++) {
        const struct tensor *tensor = &checkpoint->tensors[i];
        for (struct slice slice = {0}; written && slice_next(tensor, &slice);) {
            const void *data = tensor_view(tensor, slice, &room, err);
            written = data && write_slice(&writer, tensor, slice, data, err);
        }
    }
    free(room.data);
    return safetensors_end(&writer, written, err);
}

bool safetensors_publish(struct storage *storage, const char *name, struct checkpoint *checkpoint,
                         unsigned flags, uint64_t *bytes, struct error *err)
{
    struct output output;
    if (!output_begin(&output, storage, name, err) ||
        !output_finish(&output, safetensors_write(&output, checkpoint, err), flags, err))
        return false;
    if (bytes)
        *bytes += output.size;
    return true;
}
