#include "data/format.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/checksum.h"

enum { MAX_HEADER_BYTES = 1 << 16, PIECE_BYTES = 4 << 20 };

void contents_release(struct contents *contents)
{
    free(contents->labels);
    free(contents->targets);
    free(contents->image.storage.data);
    json_decref(contents->class_names);
    *contents = (struct contents){0};
}

bool contents_reserve_labels(struct contents *contents, size_t count, size_t outputs,
                             struct error *err)
{
    contents->label_count = count;
    contents->outputs = outputs;
    return (contents->labels = allocate(count, sizeof *contents->labels, err)) &&
           (contents->targets = allocate(count, outputs * sizeof *contents->targets, err));
}

bool contents_take_labels(struct contents *contents, const uint8_t *first, size_t step,
                          size_t count, struct error *err)
{
    if (!contents_reserve_labels(contents, count, 0, err))
        return false;
    for (size_t i = 0; i < count; i++)
        contents->labels[i] = first[i * step];
    return true;
}

bool contents_add_class(struct contents *contents, const void *name, size_t length,
                        struct error *err)
{
    char text[256] = "";
    append_text(text, sizeof text, "%.*s", SPAN(trimmed((struct span){name, length})));
    if (!contents->class_names)
        contents->class_names = json_array();
    if (json_array_size(contents->class_names) == MAX_CLASSES)
        return fail_damaged(err, "more than the limit of %d classes", MAX_CLASSES);
    return json_array_append_new(contents->class_names, json_string(make_printable(text))) == 0 ||
           fail_memory(err);
}

static bool read_records(struct walk *walk, struct records_shape shape, piece_reader *take,
                         void *context, uint32_t *checksum, struct error *err)
{
    const size_t most = divide_up(PIECE_BYTES, shape.record_bytes), header = shape.header_bytes;
    for (size_t left = shape.count;;) {
        const size_t count = min_size(most, left), size = header + count * shape.record_bytes;
        /* At the end, one byte more shows whether anything is left over. */
        struct bytes *buffer = walk_fill(walk, size + (left == 0), err);
        if (!buffer)
            return false;
        if (buffer->size < size || (left == 0 && buffer->size > size))
            return fail_damaged(err, "truncated or damaged (it is not as long as its header says)");
        if (left == 0)
            return true;
        *checksum = checksum_add(*checksum, buffer->data, size);
        if (!take(context, &(struct bytes){buffer->data, size}, err))
            return false;
        memmove(buffer->data + header, buffer->data + size, buffer->size - size);
        buffer->size -= size - header;
        left -= count;
    }
}

bool format_read_pieces(const struct format *format, struct walk *walk, piece_reader *take,
                        void *context, uint32_t *checksum, struct error *err)
{
    const struct bytes *bytes = format->measure ? walk_fill(walk, MAX_HEADER_BYTES, err)
                                                : walk_read(walk, MAX_DATA_FILE_BYTES, err);
    if (!bytes)
        return false;
    struct records_shape shape;
    *checksum = format->measure ? 0 : checksum_add(0, bytes->data, bytes->size);
    return format->measure ? format->measure(bytes, &shape, err) &&
                                 read_records(walk, shape, take, context, checksum, err)
                           : take(context, bytes, err);
}

bool fail_two_sets(const struct data_file *first, const struct data_file *second, struct error *err)
{
    return fail_usage(err,
                      "it holds more than one data set (%s, %s); name the folder or file of one, "
                      "or move the other away",
                      first->name, second->name);
}

bool check_one_pair_each(struct dataset_index *dataset, struct error *err)
{
    const struct data_file *seen[SPLIT_COUNT][2] = {0};
    FOR_EACH_FILE (file, &dataset->files) {
        const struct data_file **earlier = &seen[file->split][file->images > 0];
        if (*earlier && !file->fault && !(*earlier)->fault)
            return fail_two_sets(*earlier, file, err);
        *earlier = file;
    }
    return true;
}
