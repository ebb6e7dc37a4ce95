/* NumPy's arrays, as MedMNIST and Keras put them into an .npz: train_images.npy, y_test.npy. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "data/codecs/codec.h"
#include "data/format.h"

enum { MAX_RANK = 8, MAX_DESCRIPTION = 1024 };

struct array {
    enum sample_type type;
    size_t rank, shape[MAX_RANK];
    struct records_shape records;
};

static bool claims(struct data_file *file)
{
    static const char *const names[SPLIT_COUNT] = {
        "train_images.npy train_labels.npy x_train.npy y_train.npy",
        "test_images.npy test_labels.npy x_test.npy y_test.npy",
        "val_images.npy val_labels.npy x_val.npy y_val.npy x_valid.npy y_valid.npy",
    };
    for (enum split split = 0; split < SPLIT_COUNT; split++) {
        if (span_is_among(span_of(base_name(file->name)), names[split])) {
            file->split = split;
            return true;
        }
    }
    return false;
}

static bool holds_labels(const char *name)
{
    return strcasestr(name, "labels") || *name == 'y' || *name == 'Y';
}

/* What follows a key in {'descr': '|u1', 'fortran_order': False, 'shape': (6, 28, 28), }. */
static const char *value_of(const char *description, const char *key)
{
    const char *value = strstr(description, key);
    return value ? value + strlen(key) + strspn(value + strlen(key), "': (") : "";
}

static bool read_header(struct array *array, const struct bytes *bytes, struct error *err)
{
    const size_t start = bytes->size > 12 && bytes->data[6] == 1 ? 10 : 12,
                 length = bytes->size > 12 ? read_little_endian(bytes->data + 8, start - 8) : 0;
    if (length == 0 || memcmp(bytes->data, "\x93NUMPY", 6) != 0 || length >= MAX_DESCRIPTION ||
        start + length > bytes->size)
        return fail_damaged(err, "not a NumPy array of numbers");
    char description[MAX_DESCRIPTION] = "", *end;
    memcpy(description, bytes->data + start, length);

    const char *type = value_of(description, "descr");
    *array = (struct array){SAMPLE_TYPES};
    if (*type && strchr("<|", *type) && type[1])
        array->type = sample_type_of(type[1] == 'b' ? 'u' : type[1], strtoul(type + 2, NULL, 10));
    if (array->type == SAMPLE_TYPES)
        return fail_damaged(err, "its values are of the type '%.*s', and not little-endian numbers",
                            (int)strcspn(type, "'"), type);

    size_t values = 1;
    for (const char *next = value_of(description, "shape");
         *next >= '0' && *next <= '9' && array->rank < MAX_RANK; next = end + strspn(end, "L, ")) {
        array->shape[array->rank] = strtoull(next, &end, 10);
        values = array->rank++ ? size_product(values, array->shape[array->rank - 1]) : 1;
    }
    array->records = (struct records_shape){
        start + length, size_product(values, sample_bytes(array->type)), array->shape[0]};
    if (array->rank == 0 || values == 0 || array->records.record_bytes > MAX_DATA_FILE_BYTES)
        return fail_damaged(err, "its rows are empty, or above the limit of %d bytes",
                            MAX_DATA_FILE_BYTES);
    return values == 1 || *value_of(description, "fortran_order") == 'F' ||
           fail_damaged(err, "it is in Fortran's order; save numpy.ascontiguousarray() of it");
}

static bool read_labels(const struct array *array, const uint8_t *data, size_t count,
                        struct contents *contents, struct error *err)
{
    const size_t step = sample_bytes(array->type);
    if (array->records.record_bytes != step)
        return fail_damaged(
            err,
            "it has %zu labels for each picture, and only one class each can be learnt; "
            "if they are one-hot, save their argmax",
            array->records.record_bytes / step);
    if (!(contents->labels = allocate(count, sizeof *contents->labels, err)))
        return false;
    for (size_t i = 0; i < count; i++) {
        const double label = sample_value(data + i * step, array->type);
        if (!(label >= 0 && label < MAX_CLASSES) || label != floor(label))
            return fail_damaged(err, "the label %g is no class's number", label);
        contents->labels[i] = (uint32_t)label;
    }
    contents->label_count = count;
    return true;
}

static bool read_images(const struct array *array, const uint8_t *data, size_t count,
                        struct contents *contents, struct error *err)
{
    const size_t *shape = array->shape;
    const bool grey = array->rank == 3,
               last = array->rank == 4 && (shape[3] == 1 || shape[3] == 3 || shape[3] == 4),
               first = array->rank == 4 && !last && (shape[1] == 1 || shape[1] == 3);
    if (!grey && !last && !first)
        return fail_damaged(err,
                            "its rows are no grey or RGB pictures; of volumes, save the slices");
    const size_t height = shape[1 + first], width = shape[2 + first],
                 sample = sample_bytes(array->type), channels = grey ? 1 : shape[last ? 3 : 1],
                 pixel = last ? channels * sample : sample,
                 plane = last ? sample : width * height * sample;
    if (!check_image_size(width, height, err))
        return false;
    contents->image.raster = (struct raster){data,
                                             width,
                                             height,
                                             (ptrdiff_t)pixel,
                                             (ptrdiff_t)(width * pixel),
                                             channels == 1 ? 0 : (ptrdiff_t)plane,
                                             array->type};
    contents->images = count;
    contents->image_step = array->records.record_bytes;
    return true;
}

static bool read_array(const char *name, const struct bytes *bytes, struct contents *contents,
                       struct error *err)
{
    struct array array;
    if (!read_header(&array, bytes, err))
        return false;
    const struct records_shape records = array.records;
    return (holds_labels(name) ? read_labels : read_images)(
        &array, bytes->data + records.header_bytes,
        (bytes->size - records.header_bytes) / records.record_bytes, contents, err);
}

static bool measure(const struct bytes *head, struct records_shape *shape, struct error *err)
{
    struct array array;
    if (!read_header(&array, head, err))
        return false;
    *shape = array.records;
    return true;
}

const struct format npy_format = {"NumPy arrays", claims, read_array, check_one_pair_each, measure};
