/* CIFAR-10's official batches: the binary ones, and the pickled ones that torchvision downloads. */
#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/pickle.h"
#include "data/format.h"

enum { SIDE = 32, IMAGE_BYTES = 3 * SIDE * SIDE, RECORD_BYTES = 1 + IMAGE_BYTES };

static bool claims_any(struct data_file *file, const char *train, const char *test,
                       const char *names)
{
    const char *name = base_name(file->name);
    int64_t number;
    if (strcmp(name, test) == 0)
        file->split = SPLIT_TEST;
    return strcmp(name, test) == 0 || match_numbers(name, train, &number) ||
           strcmp(name, names) == 0;
}

static bool claims_binary(struct data_file *file)
{
    return claims_any(file, "data_batch_#.bin", "test_batch.bin", "batches.meta.txt");
}

static bool read_lines(const struct bytes *bytes, struct contents *contents, struct error *err)
{
    for (size_t at = 0, end; at < bytes->size; at = end + 1) {
        for (end = at; end < bytes->size && !iscntrl(bytes->data[end]);)
            end++;
        const struct span line = {(const char *)bytes->data + at, end - at};
        if (trimmed(line).length > 0 && !contents_add_class(contents, line.text, line.length, err))
            return false;
    }
    return true;
}

static bool read_binary(const char *name, const struct bytes *bytes, struct contents *contents,
                        struct error *err)
{
    if (starts_with(name, "batches"))
        return read_lines(bytes, contents, err);
    if (bytes->size == 0 || bytes->size % RECORD_BYTES != 0)
        return fail_damaged(err, "truncated (%zu bytes are no whole number of records)",
                            bytes->size);
    contents->image.raster = planar_raster(bytes->data + 1, SIDE, SIDE, false);
    contents->images = bytes->size / RECORD_BYTES;
    contents->image_step = RECORD_BYTES;
    return contents_take_labels(contents, bytes->data, RECORD_BYTES, contents->images, err);
}

const struct format cifar_binary_format = {"CIFAR-10 binary batches", claims_binary, read_binary};

static bool claims_python(struct data_file *file)
{
    return claims_any(file, "data_batch_#", "test_batch", "batches.meta");
}

static bool allows(const char *global)
{
    return is_among(global, "numpy.ndarray numpy.dtype numpy.core.multiarray._reconstruct "
                            "numpy._core.multiarray._reconstruct");
}

static bool read_pickled_names(const struct node *names, struct contents *contents,
                               struct error *err)
{
    for (size_t i = 0; i < names->count; i++) {
        const struct node *name = node_item(names, i, NODE_STRING);
        if (!name)
            return fail_damaged(err, "its label_names are not text");
        if (!contents_add_class(contents, name->bytes, name->size, err))
            return false;
    }
    return true;
}

/* An array's state is (version, shape, type, column-major?, bytes). */
static bool read_pickled_batch(const struct node *batch, struct contents *contents,
                               struct error *err)
{
    const struct node *labels = node_lookup(batch, "labels", NODE_LIST);
    const struct node *state = node_item(node_lookup(batch, "data", NODE_CALL), 2, NODE_LIST);
    const struct node *column_major = node_item(state, 3, NODE_INTEGER),
                      *data = node_item(state, 4, NODE_STRING);
    if (!labels || !data || !column_major || column_major->integer ||
        data->size != labels->count * IMAGE_BYTES)
        return fail_damaged(err, "not a batch of 32x32 pictures with their labels");
    if (!(contents->labels = allocate(labels->count, sizeof *contents->labels, err)))
        return false;
    for (size_t i = 0; i < labels->count; i++) {
        const struct node *label = node_item(labels, i, NODE_INTEGER);
        if (!label || label->integer < 0 || label->integer >= MAX_CLASSES)
            return fail_damaged(err, "label %zu is no class's number", i);
        contents->labels[i] = (uint32_t)label->integer;
    }
    contents->image.raster = planar_raster(data->bytes, SIDE, SIDE, false);
    contents->images = contents->label_count = labels->count;
    contents->image_step = IMAGE_BYTES;
    return true;
}

static bool read_python(const char *name, const struct bytes *bytes, struct contents *contents,
                        struct error *err)
{
    (void)name;
    struct pickle pickle;
    bool read = pickle_read(&pickle, bytes->data, bytes->size, allows, err);
    const struct node *names = node_lookup(pickle.root, "label_names", NODE_LIST);
    read = read && (names ? read_pickled_names(names, contents, err)
                          : read_pickled_batch(pickle.root, contents, err));
    pickle_release(&pickle);
    return read;
}

const struct format cifar_python_format = {"CIFAR-10 Python batches", claims_python, read_python};
