#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/roles.h"
#include "checkpoint/safetensors.h"
#include "privacy/keyring.h"

/* Small enough that the checksum finds each piece still in the cache. */
enum { PIECE_BYTES = 1 << 17 };

static bool read_size(const json_t *json, size_t *size)
{
    *size = (size_t)json_integer_value(json);
    return json_is_integer(json) && json_integer_value(json) >= 0;
}

static bool parse_tensor(struct checkpoint *checkpoint, const char *name, const json_t *entry,
                         uint64_t data_start, struct error *err)
{
    const struct dtype *dtype = dtype_named(json_text_at(entry, "dtype"));
    const json_t *dimensions = json_object_get(entry, "shape");
    const json_t *offsets = json_object_get(entry, "data_offsets");
    if (!dtype)
        return fail_damaged(err, "tensor %s has the unknown type '%s'", name,
                            json_text_at(entry, "dtype"));
    size_t shape[MAX_RANK] = {0}, rank = json_array_size(dimensions), begin, end;
    bool valid = json_is_array(dimensions) && json_array_size(offsets) == 2 &&
                 read_size(json_array_get(offsets, 0), &begin) &&
                 read_size(json_array_get(offsets, 1), &end) && begin <= end;
    for (size_t i = 0; valid && i < min_size(rank, MAX_RANK); i++)
        valid = read_size(json_array_get(dimensions, i), &shape[i]);
    if (!valid)
        return fail_damaged(err, "tensor %s has no valid shape and offsets", name);

    struct tensor *tensor = checkpoint_add(checkpoint, "", name, dtype, rank, shape, err);
    if (!tensor)
        return false;
    tensor->offset = data_start + begin;
    return tensor->bytes == end - begin ||
           fail_damaged(err, "tensor %s is %s, but has %zu bytes", name,
                        tensor_describe(tensor).text, end - begin);
}

static bool parse_metadata(struct checkpoint *checkpoint, json_t *metadata, struct error *err)
{
    const char *key;
    json_t *value;
    if (!json_is_object(metadata) && !json_is_null(metadata))
        return fail_damaged(err, "its metadata is not a mapping");
    json_object_foreach (metadata, key, value) {
        if (!json_is_string(value))
            return fail_damaged(err, "the metadata '%s' is not text", key);
        if (json_object_set(checkpoint->metadata, key, value) != 0)
            return fail_memory(err);
    }
    return true;
}

static int by_offset(const void *first, const void *second)
{
    const struct tensor *a = first, *b = second;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static bool check_tiling(struct checkpoint *checkpoint, uint64_t start, uint64_t size,
                         struct error *err)
{
    if (checkpoint->count > 1)
        qsort(checkpoint->tensors, checkpoint->count, sizeof *checkpoint->tensors, by_offset);
    uint64_t end = start;
    for (size_t i = 0; i < checkpoint->count; i++) {
        if (checkpoint->tensors[i].offset != end)
            return fail_damaged(err, "tensor %s overlaps another or leaves a gap",
                                checkpoint->tensors[i].name);
        end = size_sum(end, checkpoint->tensors[i].bytes);
    }
    if (end > size)
        return fail_damaged(err, "truncated (%" PRIu64 " of %" PRIu64 " bytes)", size, end);
    return end == size || fail_damaged(err, "%" PRIu64 " stray bytes follow the data", size - end);
}

static bool parse_header(struct checkpoint *checkpoint, const char *text, size_t length,
                         uint64_t file_size, struct error *err)
{
    json_t *header = json_parse(text, length, err), *entry; /* It starts with a brace. */
    bool parsed = header || fail_within(err, "its header");
    const char *name;
    json_object_foreach (header, name, entry)
        parsed = parsed && (strcmp(name, "__metadata__") == 0
                                ? parse_metadata(checkpoint, entry, err)
                                : parse_tensor(checkpoint, name, entry, 8 + length, err));
    json_decref(header);
    return parsed && check_tiling(checkpoint, 8 + length, file_size, err) &&
           checkpoint_sort(checkpoint, err) && roles_read(checkpoint, err);
}

static char *read_header_text(const struct input *input, size_t *length, struct error *err)
{
    uint8_t start[9];
    if (!input_read(input, start, sizeof start, 0, err))
        return NULL;
    *length = read_little_endian(start, 8);
    if (start[8] != '{') {
        error_set(err, ERROR_DAMAGED, 0, "%s: not a safetensors file", input->path);
        return NULL;
    }
    if (*length > MAX_HEADER_BYTES) {
        error_set(err, ERROR_DAMAGED, 0, "%s: its header is above the limit of %d MiB", input->path,
                  MAX_HEADER_BYTES >> 20);
        return NULL;
    }
    char *text = allocate(*length, 1, err);
    if (text && input_read(input, text, *length, 8, err))
        return text;
    free(text);
    return NULL;
}

struct checkpoint *safetensors_read_header(const struct input *input, struct error *err)
{
    size_t length;
    char *text = read_header_text(input, &length, err);
    struct checkpoint *checkpoint = text ? checkpoint_create(err) : NULL;
    if (checkpoint && !parse_header(checkpoint, text, length, input->size, err)) {
        error_prefix(err, "%s", input->path);
        checkpoint_destroy(checkpoint);
        checkpoint = NULL;
    }
    free(text);
    return checkpoint;
}

/* A flipped bit in the name of our key must not pass the file off as another program's. */
bool safetensors_is_stamped(const struct checkpoint *header)
{
    const char *key;
    const json_t *value;
    json_object_foreach (header->metadata, key, value)
        if (edit_distance(key, FORMAT_KEY) <= 1)
            return true;
    return false;
}

/* The checksum comes first, so that a flipped bit in the version is still taken for damage. */
bool safetensors_check_stamp(const struct input *input, const struct checkpoint *header,
                             uint32_t checksum, struct error *err)
{
    if (!safetensors_is_stamped(header))
        return true;
    const char *recorded = checkpoint_text(header, CHECKSUM_KEY);
    if (strcmp(recorded, checksum_format(checksum).text) != 0) {
        error_set(err, ERROR_DAMAGED, 0, "%s: damaged (its checksum is %s, but it records '%s')",
                  input->path, checksum_format(checksum).text, recorded);
        /* A run's own files are never edited, and are of no use to it without a checksum. */
        if (input->storage == user_paths() && *checkpoint_text(header, FORMAT_KEY))
            error_append(err,
                         "; if it was edited on purpose, as with the safetensors library, the "
                         "old checksum was kept: save a copy without the metadata key '" FORMAT_KEY
                         "'");
        return false;
    }
    return checkpoint_number(header, FORMAT_KEY, INFINITY) <= CHECKPOINT_FORMAT ||
           fail(err, "%s: format %s is newer than this program; upgrade fedavg", input->path,
                checkpoint_text(header, FORMAT_KEY));
}

bool safetensors_read_data(const struct input *input, const struct checkpoint *header,
                           struct checkpoint *into, struct error *err)
{
    uint32_t checksum;
    uint8_t *spare = into ? NULL : allocate(PIECE_BYTES, 1, err);
    bool read = (into || spare) && checksum_begin(header, &checksum, err);
    for (size_t i = 0; read && i < header->count; i++) {
        const struct tensor *tensor = &header->tensors[i];
        for (size_t at = 0; read && at < tensor->bytes; at += PIECE_BYTES) {
            uint8_t *piece = into ? (uint8_t *)into->tensors[i].data + at : spare;
            size_t size = min_size(PIECE_BYTES, tensor->bytes - at);
            read = input_read(input, piece, size, tensor->offset + at, err);
            checksum = checksum_add(checksum, piece, size);
        }
    }
    free(spare);
    return read && safetensors_check_stamp(input, header, checksum, err) &&
           (!into || into == header || checkpoint_copy_metadata(into, header, err));
}

struct checkpoint *safetensors_read(const struct input *input, struct error *err)
{
    struct checkpoint *checkpoint = safetensors_read_header(input, err);
    if (checkpoint && checkpoint_allocate(checkpoint, err) &&
        safetensors_read_data(input, checkpoint, checkpoint, err))
        return checkpoint;
    checkpoint_destroy(checkpoint);
    return NULL;
}

struct checkpoint *safetensors_peek(struct storage *storage, const char *name, struct error *err)
{
    struct input input;
    if (!keyring_open_input(&input, storage, name, err))
        return NULL;
    struct checkpoint *header = safetensors_read_header(&input, err);
    input_close(&input);
    return header;
}

bool safetensors_load_into(struct storage *storage, const char *name, struct checkpoint *into,
                           struct error *err)
{
    struct input input;
    if (!input_open(&input, storage, name, err))
        return false;
    struct checkpoint *header = safetensors_read_header(&input, err);
    bool loaded =
        header &&
        (checkpoint_check_layout(header, into, err) || fail_within(err, "%s", input.path)) &&
        safetensors_read_data(&input, header, into, err);
    checkpoint_destroy(header);
    input_close(&input);
    return loaded;
}
