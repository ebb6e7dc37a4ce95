#include "data/formats/pack.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "data/format.h"
#include "fs/archive_writer.h"

enum { HEADER_BYTES = 8, PART_BYTES = 4 << 20 };

static bool claims(struct data_file *file)
{
    const char *name = base_name(file->name);
    file->split = starts_with(name, "test_") ? SPLIT_TEST : SPLIT_TRAIN;
    return ends_with(name, ".pack") && (starts_with(name, "train_") || starts_with(name, "test_") ||
                                        strcmp(name, "classes.pack") == 0);
}

static bool read_classes(const struct bytes *bytes, struct contents *contents, struct error *err)
{
    json_t *names = json_parse(bytes->data, bytes->size, err);
    if (!names)
        return false;
    bool read = json_is_array(names);
    for (size_t i = 0; read && i < json_array_size(names); i++) {
        const json_t *name = json_array_get(names, i);
        read = json_is_string(name) &&
               contents_add_class(contents, json_string_value(name), json_string_length(name), err);
    }
    json_decref(names);
    return read || fail_damaged(err, "not a list of class names");
}

static bool read_part(const char *name, const struct bytes *bytes, bool pixels,
                      struct contents *contents, struct error *err)
{
    (void)pixels;
    if (starts_with(name, "classes"))
        return read_classes(bytes, contents, err);
    size_t side = bytes->size >= HEADER_BYTES ? read_little_endian(bytes->data, 4) : 0;
    size_t count = side > 0 ? read_little_endian(bytes->data + 4, 4) : 0,
           step = size_product(side * side, 3);
    if (count == 0 || size_sum(HEADER_BYTES, size_product(count, size_sum(step, 4))) != bytes->size)
        return fail_damaged(err, "truncated or damaged");
    if (!(contents->labels = allocate(count, sizeof *contents->labels, err)))
        return false;
    memcpy(contents->labels, bytes->data + HEADER_BYTES, 4 * count);
    contents->raster = planar_raster(bytes->data + HEADER_BYTES + 4 * count, side, side, false);
    contents->images = contents->label_count = count;
    contents->image_step = step;
    return true;
}

const struct format pack_format = {"packed pictures", claims, read_part};

static bool write_split(struct archive_writer *tar, const char *split, const struct images *images,
                        struct error *err)
{
    const size_t size = image_bytes(images->side), most = divide_up(PART_BYTES, max_size(size, 1));
    struct bytes part = {0};
    bool written = true;
    for (size_t first = 0; written && first < images->count; first += most) {
        const struct images slice =
            images_slice(images, first, min_size(most, images->count - first));
        const uint32_t header[] = {(uint32_t)slice.side, (uint32_t)slice.count};
        char name[48];
        snprintf(name, sizeof name, "%s_%08zu.pack", split, first / most);
        part.size = 0;
        written = bytes_append(&part, header, sizeof header, err) &&
                  bytes_append(&part, slice.labels, 4 * slice.count, err) &&
                  bytes_append(&part, slice.pixels, size * slice.count, err) &&
                  archive_writer_add(tar, name, part.data, part.size);
    }
    free(part.data);
    return written;
}

bool pack_write(const char *path, const json_t *classes, const struct images splits[SPLIT_COUNT],
                struct error *err)
{
    struct output output;
    struct archive_writer tar;
    if (file_exists(user_paths(), path))
        return fail_usage(err, "%s exists; remove it first, or choose another name", path);
    if (!output_begin(&output, user_paths(), path, err))
        return false;
    char *names = json_dumps(classes, 0);
    bool written = archive_writer_open(&tar, &output, ARCHIVE_TAR, err) &&
                   (names || fail_memory(err)) &&
                   archive_writer_add(&tar, "classes.pack", names, strlen(names)) &&
                   write_split(&tar, "train", &splits[SPLIT_TRAIN], err) &&
                   write_split(&tar, "test", &splits[SPLIT_TEST], err);
    free(names);
    return output_finish(&output, archive_writer_close(&tar, written), PUT_REPLACE, err);
}
