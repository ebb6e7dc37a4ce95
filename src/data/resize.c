/* From an image of any shape to a square, along the rows and then down the columns. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/raster.h"

/* Weights are rounded as finely as Pillow's are, so that halves round the same way. */
enum { WHOLE = 1 << 22 };

/* One pixel of the result, as a weighted mean of `count` neighbours. */
struct taps {
    size_t first, count;
    const uint32_t *weights;
};

struct axis {
    struct taps *taps; /* For each pixel of the side. Padding has none. */
    uint32_t *weights;
};

/* How long one side becomes before it is cut or padded: as in torchvision's Resize for a crop, and
 * as in Pillow's ImageOps.pad. */
static size_t scaled_length(size_t length, size_t other, size_t side, enum fit fit)
{
    if (fit == FIT_CROP && length > other)
        return side * length / other;
    if (fit == FIT_PAD && length < other)
        return max_size((size_t)nearbyint((double)length / (double)other * (double)side), 1);
    return side;
}

/* The filter is a triangle as wide as the reduction. */
static bool axis_plan(struct axis *axis, size_t length, size_t scaled, size_t side,
                      struct error *err)
{
    const double scale = (double)length / (double)scaled, reach = fmax(scale, 1),
                 shift = nearbyint(((double)scaled - (double)side) / 2);
    const size_t most = 2 * (size_t)reach + 3;
    if (!(axis->taps = allocate(side, sizeof *axis->taps, err)) ||
        !(axis->weights = allocate(min_size(side, scaled) * most, sizeof *axis->weights, err)))
        return false;
    uint32_t *next = axis->weights;
    for (size_t i = 0; i < side; i++) {
        const double place = (double)i + shift, centre = (place + 0.5) * scale;
        struct taps *taps = &axis->taps[i];
        if (place < 0 || place >= (double)scaled)
            continue;
        const size_t end = min_size((size_t)(centre + reach + 0.5), length);
        *taps = (struct taps){(size_t)fmax(centre - reach + 0.5, 0), .weights = next};
        double total = 0;
        for (size_t at = taps->first; at < end; at++)
            total += reach - fabs((double)at + 0.5 - centre);
        for (size_t at = taps->first; at < end; at++, taps->count++)
            *next++ = (uint32_t)lround((reach - fabs((double)at + 0.5 - centre)) / total * WHOLE);
    }
    return true;
}

static void resample(uint8_t *to, size_t to_step, const uint8_t *from, ptrdiff_t from_step,
                     const struct axis *axis, size_t side)
{
    for (const struct taps *taps = axis->taps; taps < axis->taps + side; taps++, to += to_step) {
        const uint8_t *first = from + (ptrdiff_t)taps->first * from_step;
        uint32_t sum = WHOLE / 2;
        for (size_t i = 0; i < taps->count; i++)
            sum += taps->weights[i] * first[(ptrdiff_t)i * from_step];
        *to = (uint8_t)min_size(sum / WHOLE, UINT8_MAX);
    }
}

struct resizer {
    struct axis across, down;
    uint8_t *line;   /* A row as bytes, if its values have to be converted. */
    uint8_t *narrow; /* [height][side] */
};

static void fit_channel(const struct resizer *self, const struct raster *raster,
                        const uint8_t *from, const struct preparation *preparation, uint8_t *square,
                        size_t side)
{
    for (size_t row = 0; row < raster->height; row++) {
        const uint8_t *line = from + (ptrdiff_t)row * raster->row_step;
        for (size_t i = 0; self->line && i < raster->width; i++)
            self->line[i] =
                level_of(sample_value(line + (ptrdiff_t)i * raster->pixel_step, raster->type),
                         raster->type, preparation);
        resample(self->narrow + row * side, 1, self->line ? self->line : line,
                 self->line ? 1 : raster->pixel_step, &self->across, side);
    }
    for (size_t column = 0; column < side; column++)
        resample(square + column, side, self->narrow + column, (ptrdiff_t)side, &self->down, side);
}

static void copy_square(const struct raster *raster, uint8_t *square, ptrdiff_t side)
{
    for (ptrdiff_t channel = 0; channel < 3; channel++)
        for (ptrdiff_t row = 0; row < side; row++)
            for (ptrdiff_t column = 0; column < side; column++)
                *square++ = raster->origin[channel * raster->channel_step + row * raster->row_step +
                                           column * raster->pixel_step];
}

bool raster_fit(const struct raster *raster, const struct preparation *preparation, uint8_t *square,
                struct shape shape, struct error *err)
{
    const size_t side = shape.width;
    const size_t width = raster->width, height = raster->height, area = side * side;
    const bool converts = raster->type != SAMPLE_U8 || pixel_range_applies(preparation, SAMPLE_U8);
    if (!converts && width == side && height == side) {
        copy_square(raster, square, (ptrdiff_t)side);
        return true;
    }
    const enum fit fit = preparation->fit;
    struct resizer self = {0};
    const bool ready =
        raster_check_range(raster, preparation, err) &&
        axis_plan(&self.across, width, scaled_length(width, height, side, fit), side, err) &&
        axis_plan(&self.down, height, scaled_length(height, width, side, fit), side, err) &&
        (!converts || (self.line = allocate(width, 1, err))) &&
        (self.narrow = allocate(height, side, err));
    for (size_t channel = 0; ready && channel < 3; channel++) {
        if (channel > 0 && raster->channel_step == 0)
            memcpy(square + channel * area, square, area);
        else
            fit_channel(&self, raster, raster->origin + (ptrdiff_t)channel * raster->channel_step,
                        preparation, square + channel * area, side);
    }
    free(self.across.taps);
    free(self.across.weights);
    free(self.down.taps);
    free(self.down.weights);
    free(self.line);
    free(self.narrow);
    return ready;
}
