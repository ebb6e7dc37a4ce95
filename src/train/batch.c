#include "train/batch.h"

/* Where each row and column of one image is taken from. */
struct view {
    const uint8_t *pixels;
    uint16_t rows[MAX_IMAGE_SIZE], columns[MAX_IMAGE_SIZE];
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

static void shift_lines(uint16_t *lines, size_t side, ptrdiff_t line, bool mirrored)
{
    const ptrdiff_t last = (ptrdiff_t)side - 1;
    for (size_t i = 0; i < side; i++, line++) {
        ptrdiff_t reflected = line > last ? 2 * last - line : line;
        lines[mirrored ? side - 1 - i : i] = (uint16_t)(reflected < 0 ? -reflected : reflected);
    }
}

/* A row of all the block's images at a time, since they share the input's cache lines. */
static void fill_block(float *to, const struct view *views, size_t lanes, size_t side,
                       float levels[3][256])
{
    for (size_t channel = 0; channel < 3; channel++) {
        for (size_t row = 0; row < side; row++, to += side * BLOCK) {
            for (size_t lane = 0; lane < lanes; lane++) {
                const struct view *view = &views[lane];
                const uint8_t *line = view->pixels + (channel * side + view->rows[row]) * side;
                for (size_t column = 0; column < side; column++)
                    to[column * BLOCK + lane] = levels[channel][line[view->columns[column]]];
            }
        }
    }
}

void batch_fill(struct value *input, const struct images *images, const uint32_t *indices,
                size_t count, const struct normalization *normalization,
                struct augmentation augmentation)
{
    float levels[3][256];
    normalization_levels(normalization, levels);

    const size_t side = images->form.shape.width;
    struct view views[BLOCK];
    for (size_t first = 0; first < count; first += BLOCK) {
        const size_t lanes = min_size(BLOCK, count - first);
        for (size_t lane = 0; lane < lanes; lane++) {
            const size_t index = indices ? indices[first + lane] : first + lane;
            const struct crop crop = draw_crop(augmentation, index);
            views[lane].pixels = fetched_pixels(images, indices, first + lane);
            shift_lines(views[lane].rows, side, crop.top, false);
            shift_lines(views[lane].columns, side, crop.left, crop.mirrored);
        }
        fill_block(input->data + first / BLOCK * input->plane, views, lanes, side, levels);
    }
}
