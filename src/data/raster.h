/* A decoded image, and its way into the shape that the model takes. */
#pragma once

#include "base/memory.h"
#include "base/shape.h"
#include "config/config.h"

enum { MAX_PIXELS = 1 << 27 };

/* In a mask, a pixel that has no class. */
enum { IGNORED_PIXEL = 255 };

/* All are little-endian. */
enum sample_type {
    SAMPLE_U8,
    SAMPLE_I8,
    SAMPLE_U16,
    SAMPLE_I16,
    SAMPLE_U32,
    SAMPLE_I32,
    SAMPLE_U64,
    SAMPLE_I64,
    SAMPLE_F32,
    SAMPLE_F64,
    SAMPLE_F16,
    SAMPLE_TYPES
};

/* `kind` is 'u', 'i' or 'f'. Gives SAMPLE_TYPES if there is no such type. */
enum sample_type sample_type_of(int kind, size_t bytes);
size_t sample_bytes(enum sample_type type);
/* Floats and wide integers have none of their own. */
bool sample_has_white(enum sample_type type);
double sample_value(const uint8_t *at, enum sample_type type);

/* Steps are in bytes and may be negative, so grey, planar and rotated images need no copy. */
struct raster {
    const uint8_t *origin; /* Red, at the top left. */
    size_t width, height;
    ptrdiff_t pixel_step, row_step, channel_step;
    enum sample_type type;
};

static inline struct raster planar_raster(const uint8_t *pixels, size_t width, size_t height,
                                          bool grey)
{
    return (struct raster){
        pixels, width, height, 1, (ptrdiff_t)width, grey ? 0 : (ptrdiff_t)(width * height)};
}

static inline const uint8_t *raster_pixel(const struct raster *raster, size_t row, size_t column)
{
    return raster->origin + (ptrdiff_t)row * raster->row_step +
           (ptrdiff_t)column * raster->pixel_step;
}

struct value_range {
    double low, high;
};

/* The keys fit and pixel_range. All zero is their default. */
struct preparation {
    enum fit fit;
    struct value_range range;
};

struct preparation preparation_from(const struct config *config);

const char *fit_name(enum fit fit);

static inline bool has_pixel_range(const struct preparation *preparation)
{
    return preparation->range.low < preparation->range.high;
}

/* An object with those of the two keys that are off their default, and the way back. */
json_t *preparation_to_json(const struct preparation *preparation);
bool preparation_from_json(struct preparation *preparation, const json_t *json, struct error *err);

/* A range that reaches beyond a byte's is meant for deeper images, and leaves bytes alone. */
bool pixel_range_applies(const struct preparation *preparation, enum sample_type type);

/* Fails if neither the type nor a pixel_range says what is white. */
bool raster_check_range(const struct raster *raster, const struct preparation *preparation,
                        struct error *err);

/* The lowest and highest values on a grid over the image. */
struct value_range raster_extent(const struct raster *raster);

/* The byte that a value becomes. */
uint8_t level_of(double value, enum sample_type type, const struct preparation *preparation);

static inline bool is_picture_shape(struct shape shape)
{
    return shape.channels == 1 || shape.channels == 3;
}

/* Whether the values of one can be read as the other: they are equal but for axes of 1, or one is
 * the other flattened. */
bool shapes_match(struct shape first, struct shape second);

/* As PyTorch has it for one example: [784], [12, 1000] or [3, 32, 32]. */
struct name shape_name(struct shape shape);

/* Writes to[channel][row][column]. Turns grey and resizes as Pillow does: bilinear, and
 * antialiased. A shape that is no picture's must match the raster as it is. */
bool raster_fit(const struct raster *raster, const struct preparation *preparation, uint8_t *to,
                struct shape shape, struct error *err);

/* Writes to[row][column], with the class of each nearest value. Padding is IGNORED_PIXEL. */
void mask_fit(const struct raster *mask, enum fit fit, const uint8_t classes[256], uint8_t *to,
              struct shape shape);
