#include "data/raster.h"

#include <math.h>
#include <stdlib.h>

bool raster_reserve(struct raster *raster, struct bytes *storage, size_t width, size_t height,
                    size_t channels, struct error *err)
{
    if (size_product(width, height) > MAX_PIXELS)
        return fail_damaged(err, "%zux%zu is above the limit of %d pixels", width, height,
                            MAX_PIXELS);
    if (!bytes_reserve(storage, width * height * channels, err))
        return false;
    *raster = (struct raster){
        storage->data, width, height, (ptrdiff_t)channels, (ptrdiff_t)(width * channels), 1};
    return true;
}

/* Resamples one line with a triangle as wide as the reduction. */
static void resample(uint8_t *to, size_t to_count, size_t to_step, const uint8_t *from,
                     size_t from_count, ptrdiff_t from_step)
{
    const double scale = (double)from_count / (double)to_count, reach = fmax(scale, 1);
    for (size_t i = 0; i < to_count; i++) {
        if (from_count == to_count) {
            to[i * to_step] = from[(ptrdiff_t)i * from_step];
            continue;
        }
        const double centre = ((double)i + 0.5) * scale;
        const size_t end = min_size((size_t)(centre + reach + 0.5), from_count);
        double sum = 0, total = 0;
        for (size_t at = (size_t)fmax(centre - reach + 0.5, 0); at < end; at++) {
            double weight = reach - fabs((double)at + 0.5 - centre);
            sum += weight * from[(ptrdiff_t)at * from_step];
            total += weight;
        }
        to[i * to_step] = (uint8_t)lround(sum / total);
    }
}

bool raster_fit(const struct raster *raster, uint8_t *square, size_t side, struct error *err)
{
    uint8_t *narrow = allocate(raster->height, side, err);
    if (!narrow)
        return false;
    for (ptrdiff_t channel = 0; channel < 3; channel++, square += side * side) {
        for (size_t row = 0; row < raster->height; row++)
            resample(narrow + row * side, side, 1,
                     raster->origin + channel * raster->channel_step +
                         (ptrdiff_t)row * raster->row_step,
                     raster->width, raster->pixel_step);
        for (size_t column = 0; column < side; column++)
            resample(square + column, side, side, narrow + column, raster->height, (ptrdiff_t)side);
    }
    free(narrow);
    return true;
}
