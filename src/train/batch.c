#include "train/batch.h"

#include <string.h>

#include "train/loss.h"

enum { COLUMNS_AT_ONCE = 256 };

/* One example's record, and where some of its columns are taken from. */
struct view {
    const void *record;
    int32_t top;
    uint32_t columns[COLUMNS_AT_ONCE];
};

static bool is_mirrored(struct augmentation augmentation, size_t index)
{
    if (augmentation.flip == FLIP_AT_RANDOM)
        return random_below(augmentation.random, 2);
    return augmentation.flip == FLIP_ALWAYS ||
           augmentation.flip == (index % 2 ? FLIP_ODD : FLIP_EVEN);
}

static int32_t draw_shift(struct augmentation augmentation)
{
    const size_t padding = augmentation.crop_padding;
    return padding ? (int32_t)random_below(augmentation.random, 2 * padding + 1) - (int32_t)padding
                   : 0;
}

struct crop draw_crop(struct augmentation augmentation, size_t index)
{
    const bool mirrored = is_mirrored(augmentation, index);
    const int32_t top = draw_shift(augmentation);
    return (struct crop){top, draw_shift(augmentation), mirrored};
}

void normalization_levels(const struct normalization *normalization, float levels[3][256])
{
    for (size_t channel = 0; channel < 3; channel++)
        for (size_t byte = 0; byte < 256; byte++)
            levels[channel][byte] = (float)(((double)byte / 255 - normalization->mean[channel]) /
                                            normalization->deviation[channel]);
}

static size_t reflect(ptrdiff_t line, size_t size)
{
    const ptrdiff_t last = (ptrdiff_t)size - 1;
    while (last > 0 && (line < 0 || line > last))
        line = line < 0 ? -line : 2 * last - line;
    return last > 0 ? (size_t)line : 0;
}

static size_t source_column(struct crop crop, size_t column, size_t width)
{
    return reflect(crop.left + (ptrdiff_t)(crop.mirrored ? width - 1 - column : column), width);
}

/* A row of all the block's examples at a time, since they share the input's cache lines. */
static void fill_columns(float *to, const struct view *views, size_t lanes, size_t columns,
                         struct example_form form, float levels[3][256])
{
    const struct shape shape = form.shape;
    for (size_t channel = 0; channel < shape.channels; channel++) {
        const float *level = levels[channel % 3];
        for (size_t row = 0; row < shape.height; row++, to += shape.width * BLOCK) {
            for (size_t lane = 0; lane < lanes; lane++) {
                const struct view *view = &views[lane];
                const size_t line = channel * shape.height +
                                    reflect(view->top + (ptrdiff_t)row, shape.height),
                             start = line * shape.width;
                const float *floats = view->record;
                const uint8_t *bytes = view->record;
                for (size_t i = 0; i < columns; i++)
                    to[i * BLOCK + lane] = form.floats ? floats[start + view->columns[i]]
                                                       : level[bytes[start + view->columns[i]]];
            }
        }
    }
}

/* Floats that are not augmented only change places. */
static void transpose_floats(float *to, const struct batch *batch, size_t first, size_t lanes,
                             const struct kernels *kernels)
{
    const size_t size = shape_elements(batch->images->form.shape);
    const float *records[BLOCK];
    for (size_t lane = 0; lane < lanes; lane++)
        records[lane] = (const void *)fetched_pixels(batch->images, batch->indices, first + lane);
    _Alignas(64) float square[BLOCK][BLOCK];
    for (size_t next = 0; next < size; next += BLOCK) {
        const size_t at = min_size(next, size - BLOCK); /* The last square may overlap. */
        for (size_t lane = 0; lane < lanes; lane++) {
            memcpy(square[lane], records[lane] + at, sizeof square[lane]);
            __builtin_prefetch(records[lane] + min_size(at + 4 * BLOCK, size));
        }
        kernels->layout->transpose(to + at * BLOCK, 0, (struct submatrix){*square, lanes, BLOCK});
    }
}

static size_t index_at(const struct batch *batch, size_t place)
{
    return batch->indices ? batch->indices[place] : place;
}

void batch_fill(struct value *input, const struct batch *batch,
                const struct normalization *normalization, struct crop *crops,
                const struct kernels *kernels)
{
    const struct example_form form = batch->images->form;
    const bool is_plain = form.floats && shape_elements(form.shape) >= BLOCK &&
                          batch->augmentation.flip == FLIP_NEVER &&
                          batch->augmentation.crop_padding == 0;
    const size_t width = form.shape.width;
    float levels[3][256];
    if (!form.floats)
        normalization_levels(normalization, levels);
    for (size_t place = 0; place < batch->count; place++)
        crops[place] = draw_crop(batch->augmentation, index_at(batch, place));

    struct view views[BLOCK];
    for (size_t first = 0; first < batch->count; first += BLOCK) {
        const size_t lanes = min_size(BLOCK, batch->count - first);
        float *block = input->data + first / BLOCK * input->plane;
        if (is_plain)
            transpose_floats(block, batch, first, lanes, kernels);
        for (size_t left = 0; !is_plain && left < width; left += COLUMNS_AT_ONCE) {
            const size_t columns = min_size(COLUMNS_AT_ONCE, width - left);
            for (size_t lane = 0; lane < lanes; lane++) {
                const struct crop crop = crops[first + lane];
                views[lane].record = fetched_pixels(batch->images, batch->indices, first + lane);
                views[lane].top = crop.top;
                for (size_t i = 0; i < columns; i++)
                    views[lane].columns[i] = (uint32_t)source_column(crop, left + i, width);
            }
            fill_columns(block + left * BLOCK, views, lanes, columns, form, levels);
        }
    }
}

static float *append_mask(float *truth, const uint8_t *mask, struct shape shape, struct crop crop)
{
    for (size_t row = 0; row < shape.height; row++) {
        const uint8_t *line = mask + reflect(crop.top + (ptrdiff_t)row, shape.height) * shape.width;
        for (size_t column = 0; column < shape.width; column++) {
            const uint8_t label = line[source_column(crop, column, shape.width)];
            *truth++ = (float)(label == IGNORED_PIXEL ? NO_CLASS : label);
        }
    }
    return truth;
}

void batch_truth(const struct batch *batch, const struct crop *crops, float *truth)
{
    const struct images *images = batch->images;
    const struct example_form form = images->form;
    for (size_t place = 0; place < batch->count; place++) {
        const size_t index = index_at(batch, place);
        if (form.task == TASK_MULTICLASS)
            *truth++ = (float)images->labels[index];
        else if (form.task == TASK_SEGMENTATION)
            truth = append_mask(truth, fetched_mask(images, batch->indices, place), form.shape,
                                crops[place]);
        else
            for (size_t i = 0; i < form.targets; i++)
                *truth++ = images->targets[index * form.targets + i];
    }
}

/* A few positions at a time, so that both orders stay in the cache. */
static inline void move_outputs(const struct value *output, size_t count, float *to,
                                const float *from, bool to_plain)
{
    const size_t channels = output->channels, positions = value_positions(output),
                 slab = output->slab;
    for (size_t first = 0; first < positions; first += BLOCK) {
        const size_t length = min_size(BLOCK, positions - first);
        /* The channels that only fill the last block get zeros. */
        if (!to_plain)
            memset(to + value_offset(output, value_blocks(output) - 1, first), 0,
                   length * slab * sizeof *to);
        for (size_t example = 0; example < count; example++) {
            for (size_t channel = 0; channel < channels; channel++) {
                const size_t plain = (example * channels + channel) * positions + first,
                             blocked = value_index(output, example, channel, first);
                for (size_t i = 0; i < length; i++)
                    to[to_plain ? plain + i : blocked + i * slab] =
                        from[to_plain ? blocked + i * slab : plain + i];
            }
        }
    }
}

void batch_read_outputs(const struct value *output, size_t count, float *plain)
{
    move_outputs(output, count, plain, output->data, true);
}

void batch_write_gradient(struct value *output, size_t count, const float *plain)
{
    move_outputs(output, count, output->gradient, plain, false);
}

void batch_average_mirrored(float *outputs, const float *mirrored, struct shape shape, size_t count)
{
    const size_t width = shape.width;
    for (size_t start = 0; start < count * shape_elements(shape); start += width)
        for (size_t i = 0; i < width; i++)
            outputs[start + i] = (outputs[start + i] + mirrored[start + width - 1 - i]) / 2;
}
