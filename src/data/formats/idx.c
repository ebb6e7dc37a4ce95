/* MNIST's format: a count of dimensions, their sizes, and then bytes. */
#include <string.h>

#include "base/text.h"
#include "data/format.h"

enum { UNSIGNED_BYTES = 0x08 };

static bool claims(struct data_file *file)
{
    const char *name = base_name(file->name);
    if (!strstr(name, "idx") || (!ends_with(name, "ubyte") && !ends_with(name, "ubyte.gz")))
        return false;
    bool test = strstr(name, "t10k") || strstr(name, "test");
    file->split = test ? SPLIT_TEST : SPLIT_TRAIN;
    return test || strstr(name, "train");
}

static bool read_idx(const char *name, const struct bytes *bytes, struct contents *contents,
                     struct error *err)
{
    (void)name;
    size_t rank = bytes->size >= 4 ? bytes->data[3] : 0, start = 4 + 4 * rank, shape[3] = {1, 1, 1};
    if ((rank != 1 && rank != 3) || bytes->size < start ||
        read_big_endian(bytes->data, 3) != UNSIGNED_BYTES)
        return fail_damaged(err, "not an IDX file of labels or of grey pictures");
    for (size_t i = 0; i < rank; i++)
        shape[i] = read_big_endian(bytes->data + 4 + 4 * i, 4);
    size_t area = size_product(shape[1], shape[2]),
           size = size_sum(start, size_product(shape[0], area));
    if (area == 0 || size != bytes->size)
        return fail_damaged(err, "truncated or damaged (%zu bytes, where its header says %zu)",
                            bytes->size, size);
    if (rank == 1)
        return contents_take_labels(contents, bytes->data + start, 1, shape[0], err);
    contents->image.raster = planar_raster(bytes->data + start, shape[2], shape[1], true);
    contents->images = shape[0];
    contents->image_step = area;
    return true;
}

/* What stands before "train" or "test", as in emnist-digits-train-images-idx3-ubyte. */
static struct span set_of(const struct data_file *file)
{
    const char *name = base_name(file->name), *end = name;
    while (*end && !starts_with(end, "train") && !starts_with(end, "test") &&
           !starts_with(end, "t10k"))
        end++;
    return (struct span){name, (size_t)(end - name)};
}

static bool finish(struct dataset_index *dataset, struct error *err)
{
    FOR_EACH_FILE (file, &dataset->files)
        if (!spans_equal(set_of(file), set_of(dataset->files.items)))
            return fail_two_sets(dataset->files.items, file, err);
    return check_one_pair_each(dataset, err);
}

const struct format idx_format = {"IDX files", claims, read_idx, finish};
