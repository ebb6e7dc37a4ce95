/* From an image of any shape to the model's, along the rows and then down the columns. */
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
static size_t scaled_length(size_t length, size_t other, size_t side, size_t other_side,
                            enum fit fit)
{
    if (fit == FIT_CROP && length * other_side > other * side)
        return other_side * length / other;
    if (fit == FIT_PAD && length * other_side < other * side)
        return max_size((size_t)nearbyint((double)length / (double)other * (double)other_side), 1);
    return side;
}

static struct shape scaled_size(const struct raster *raster, struct shape shape, enum fit fit)
{
    return (struct shape){
        shape.channels,
        scaled_length(raster->height, raster->width, shape.height, shape.width, fit),
        scaled_length(raster->width, raster->height, shape.width, shape.height, fit)};
}

/* Where the side begins in the scaled image. */
static double shift_of(size_t scaled, size_t side)
{
    return nearbyint(((double)scaled - (double)side) / 2);
}

/* The filter is a triangle as wide as the reduction. */
static bool axis_plan(struct axis *axis, size_t length, size_t scaled, size_t side,
                      struct error *err)
{
    const double scale = (double)length / (double)scaled, reach = fmax(scale, 1),
                 shift = shift_of(scaled, side);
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
    const struct raster *raster;
    const struct preparation *preparation;
    struct shape shape;
    bool turns_grey;
    struct axis across, down;
    uint8_t *line;   /* A row as bytes, if its values have to be converted. */
    uint8_t *narrow; /* [raster's height][shape's width] */
};

static uint32_t level_at(const struct resizer *self, const uint8_t *sample)
{
    const enum sample_type type = self->raster->type;
    return type == SAMPLE_U8 && !has_pixel_range(self->preparation)
               ? *sample
               : level_of(sample_value(sample, type), type, self->preparation);
}

/* Grey is ITU-R 601's luma. */
static uint8_t convert(const struct resizer *self, const uint8_t *sample)
{
    const ptrdiff_t step = self->raster->channel_step;
    if (!self->turns_grey)
        return (uint8_t)level_at(self, sample);
    return (uint8_t)((19595 * level_at(self, sample) + 38470 * level_at(self, sample + step) +
                      7471 * level_at(self, sample + 2 * step) + 0x8000) >>
                     16);
}

static void fit_channel(const struct resizer *self, const uint8_t *from, uint8_t *to)
{
    const struct raster *raster = self->raster;
    const size_t width = self->shape.width;
    for (size_t row = 0; row < raster->height; row++) {
        const uint8_t *line = from + (ptrdiff_t)row * raster->row_step;
        for (size_t i = 0; self->line && i < raster->width; i++)
            self->line[i] = convert(self, line + (ptrdiff_t)i * raster->pixel_step);
        resample(self->narrow + row * width, 1, self->line ? self->line : line,
                 self->line ? 1 : raster->pixel_step, &self->across, width);
    }
    for (size_t column = 0; column < width; column++)
        resample(to + column, width, self->narrow + column, (ptrdiff_t)width, &self->down,
                 self->shape.height);
}

static void copy_pixels(struct raster raster, uint8_t *to, size_t channels)
{
    for (; channels-- > 0; raster.origin += raster.channel_step)
        for (size_t row = 0; row < raster.height; row++)
            for (size_t column = 0; column < raster.width; column++)
                *to++ = *raster_pixel(&raster, row, column);
}

static bool fit_picture(const struct raster *raster, const struct preparation *preparation,
                        uint8_t *to, struct shape shape, struct error *err)
{
    struct resizer self = {raster, preparation, shape, shape.channels == 1 && raster->channel_step};
    const bool converts =
        self.turns_grey || raster->type != SAMPLE_U8 || pixel_range_applies(preparation, SAMPLE_U8);
    if (!converts && raster->width == shape.width && raster->height == shape.height) {
        copy_pixels(*raster, to, shape.channels);
        return true;
    }
    const struct shape scaled = scaled_size(raster, shape, preparation->fit);
    const size_t area = shape_positions(shape);
    const bool ready = raster_check_range(raster, preparation, err) &&
                       axis_plan(&self.across, raster->width, scaled.width, shape.width, err) &&
                       axis_plan(&self.down, raster->height, scaled.height, shape.height, err) &&
                       (!converts || (self.line = allocate(raster->width, 1, err))) &&
                       (self.narrow = allocate(raster->height, shape.width, err));
    for (size_t channel = 0; ready && channel < shape.channels; channel++) {
        if (channel > 0 && raster->channel_step == 0)
            memcpy(to + channel * area, to, area);
        else
            fit_channel(&self, raster->origin + (ptrdiff_t)channel * raster->channel_step,
                        to + channel * area);
    }
    free(self.across.taps);
    free(self.across.weights);
    free(self.down.taps);
    free(self.down.weights);
    free(self.line);
    free(self.narrow);
    return ready;
}

bool raster_fit(const struct raster *raster, const struct preparation *preparation, uint8_t *to,
                struct shape shape, struct error *err)
{
    if (is_picture_shape(shape))
        return shape.height > 1 || shape.width == 1 || raster->height == 1
                   ? fit_picture(raster, preparation, to, shape, err)
                   : fail_usage(err,
                                "its %zux%zu pixels do not make the model's input of %s, which is "
                                "a sequence",
                                raster->width, raster->height, shape_name(shape).text);
    for (struct shape own = {1, raster->height, raster->width}; own.channels <= 3;
         own.channels += 2)
        if (shapes_match(own, shape))
            return fit_picture(raster, preparation, to, own, err);
    return fail_usage(err,
                      "its %zux%zu pixels do not make the model's input of %s, and pictures are "
                      "resized only for one of [1 or 3, height, width]",
                      raster->width, raster->height, shape_name(shape).text);
}

/* The nearest source of each pixel along a side. Pillow adds up its steps, which decides ties. */
struct stepper {
    double place, scaled, source, step;
};

static struct stepper stepper_of(size_t length, size_t scaled, size_t side)
{
    const double step = (double)length / (double)scaled;
    struct stepper self = {shift_of(scaled, side), (double)scaled, step / 2, step};
    for (size_t i = 0; (double)i < self.place; i++)
        self.source += step;
    return self;
}

/* SIZE_MAX in the padding. */
static size_t next_source(struct stepper *self)
{
    const double place = self->place++, source = self->source;
    if (place < 0 || place >= self->scaled)
        return SIZE_MAX;
    self->source += self->step;
    return (size_t)source;
}

void mask_fit(const struct raster *mask, enum fit fit, const uint8_t classes[256], uint8_t *to,
              struct shape shape)
{
    const struct shape scaled = scaled_size(mask, shape, fit);
    const struct stepper start = stepper_of(mask->width, scaled.width, shape.width);
    struct stepper down = stepper_of(mask->height, scaled.height, shape.height);
    for (size_t y = 0; y < shape.height; y++) {
        const size_t row = next_source(&down);
        struct stepper across = start;
        for (size_t x = 0; x < shape.width; x++) {
            const size_t column = next_source(&across);
            *to++ =
                row < mask->height && column < mask->width
                    ? classes[(uint8_t)sample_value(raster_pixel(mask, row, column), mask->type)]
                    : IGNORED_PIXEL;
        }
    }
}
