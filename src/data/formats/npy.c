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
    bool is_boolean;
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
    *array = (struct array){SAMPLE_TYPES, *type && type[1] == 'b'};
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

static size_t values_in_row(const struct array *array)
{
    return array->records.record_bytes / sample_bytes(array->type);
}

static bool read_labels(const struct array *array, const uint8_t *data, size_t count,
                        struct contents *contents, struct error *err)
{
    if (values_in_row(array) != 1)
        return fail_damaged(err,
                            "it has %zu labels for each example; if they are one-hot, save their "
                            "argmax, and else set task to multilabel, regression or segmentation",
                            values_in_row(array));
    if (!contents_reserve_labels(contents, count, 0, err))
        return false;
    for (size_t i = 0; i < count; i++) {
        const double label = sample_value(data + i * sample_bytes(array->type), array->type);
        if (!(label >= 0 && label < MAX_CLASSES) || label != floor(label))
            return fail_damaged(err, "the label %g is no class's number%s", label,
                                isfinite(label) ? " (task: regression takes any number)" : "");
        contents->labels[i] = (uint32_t)label;
    }
    return true;
}

static bool read_targets(const struct array *array, const uint8_t *data, size_t count,
                         struct contents *contents, struct error *err)
{
    const size_t outputs = values_in_row(array);
    if (outputs > MAX_CLASSES)
        return fail_damaged(err, "more than the limit of %d targets for each example", MAX_CLASSES);
    if (!contents_reserve_labels(contents, count, outputs, err))
        return false;
    for (size_t i = 0; i < count * outputs; i++) {
        const double target = sample_value(data + i * sample_bytes(array->type), array->type);
        if (!check_target(target, contents->task, err))
            return false;
        contents->targets[i] = (float)target;
    }
    return true;
}

static bool read_masks(const struct array *array, const uint8_t *data, size_t count,
                       struct contents *contents, struct error *err)
{
    const size_t *shape = array->shape, sample = sample_bytes(array->type),
                 values = values_in_row(array);
    if (array->rank < 2 || array->rank > 4 || (array->rank == 4 && shape[1] != 1 && shape[3] != 1))
        return fail_damaged(err,
                            "its rows are no masks of [height, width] with each pixel's class; "
                            "if they are one-hot, save their argmax");
    const size_t width = shape[array->rank - 1 - (array->rank == 4 && shape[3] == 1)];
    contents->mask = (struct raster){
        data, width,      values / width, (ptrdiff_t)sample, (ptrdiff_t)(width * sample),
        0,    array->type};
    contents->masks = count;
    return contents_reserve_labels(contents, count, 0, err);
}

/* In PyTorch's order. Rows of more than three axes are flattened. */
static struct shape shape_of_row(const struct array *array)
{
    const size_t *shape = array->shape;
    return array->rank == 4   ? (struct shape){shape[1], shape[2], shape[3]}
           : array->rank == 3 ? (struct shape){shape[1], 1, shape[2]}
                              : (struct shape){values_in_row(array), 1, 1};
}

/* Pictures have a picture's shape, and a black and a white. All else is numbers. */
static bool read_inputs(const struct array *array, const uint8_t *data, size_t count,
                        struct contents *contents, struct error *err)
{
    const size_t *shape = array->shape;
    const bool grey = array->rank == 3,
               last = array->rank == 4 && (shape[3] == 1 || shape[3] == 3 || shape[3] == 4),
               first = array->rank == 4 && !last && (shape[1] == 1 || shape[1] == 3),
               has_white = contents->has_pixel_range ||
                           (sample_has_white(array->type) && !array->is_boolean);
    contents->images = count;
    if (!(grey || last || first) || !has_white || contents->takes_numbers) {
        contents->shape = shape_of_row(array);
        contents->image.raster = (struct raster){data, .type = array->type};
        return true;
    }
    const size_t height = shape[1 + first], width = shape[2 + first],
                 sample = sample_bytes(array->type), channels = grey ? 1 : shape[last ? 3 : 1],
                 pixel = last ? channels * sample : sample,
                 plane = last ? sample : width * height * sample;
    contents->image.raster = (struct raster){data,
                                             width,
                                             height,
                                             (ptrdiff_t)pixel,
                                             (ptrdiff_t)(width * pixel),
                                             channels == 1 ? 0 : (ptrdiff_t)plane,
                                             array->type};
    return check_image_size(width, height, err);
}

static bool read_array(const char *name, const struct bytes *bytes, struct contents *contents,
                       struct error *err)
{
    struct array array;
    if (!read_header(&array, bytes, err))
        return false;
    const struct records_shape records = array.records;
    contents->image_step = records.record_bytes;
    return (!holds_labels(name)                   ? read_inputs
            : has_targets(contents->task)         ? read_targets
            : contents->task == TASK_SEGMENTATION ? read_masks
                                                  : read_labels)(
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

static bool finish(struct dataset_index *dataset, struct error *err)
{
    const struct data_options *options = &dataset->options;
    const struct data_file *deep = NULL, *last = NULL;
    FOR_EACH_FILE (file, &dataset->files) {
        const struct shape shape = file->shape;
        file->is_left_out = options->is_unlabelled && holds_labels(base_name(file->name));
        if (file->sample_check.type != SAMPLE_U8 && !has_pixel_range(&options->preparation))
            deep = file;
        if (!is_picture_shape(shape) && shape.height > 1 && (shape.width == 1 || shape.width == 3))
            last = file;
    }
    if (deep)
        dataset_warn(dataset,
                     "%s is read as pictures, and so resized and cut to 8 bits; if it holds other "
                     "numbers, save them as floats",
                     deep->name);
    if (last)
        dataset_warn(dataset,
                     "%s is read as %zu channels, in PyTorch's order; if its channels come last, "
                     "move them with numpy.moveaxis(x, -1, 1), or set pixel_range",
                     last->name, last->shape.channels);
    dataset_drop_left_out(dataset);
    return check_one_pair_each(dataset, err);
}

const struct format npy_format = {"NumPy arrays", claims, read_array, finish, measure};
