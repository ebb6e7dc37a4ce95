/* From an image's values to bytes. */
#include "data/raster.h"

#include <math.h>
#include <string.h>

#include "base/json.h"

static const struct {
    char kind;
    size_t bytes;
} types[SAMPLE_TYPES] = {{'u', 1}, {'i', 1}, {'u', 2}, {'i', 2}, {'u', 4}, {'i', 4},
                         {'u', 8}, {'i', 8}, {'f', 4}, {'f', 8}, {'f', 2}};

static const char *const fit_names[] = {"stretch", "crop", "pad"};

enum sample_type sample_type_of(int kind, size_t bytes)
{
    enum sample_type type = 0;
    while (type < SAMPLE_TYPES && (types[type].kind != kind || types[type].bytes != bytes))
        type++;
    return type;
}

size_t sample_bytes(enum sample_type type)
{
    return types[type].bytes;
}

static double half_value(uint64_t bits)
{
    const int exponent = (int)(bits >> 10 & 31), fraction = (int)(bits & 1023);
    const double size = exponent == 31  ? (fraction ? NAN : INFINITY)
                        : exponent == 0 ? ldexp(fraction, -24)
                                        : ldexp(1024 + fraction, exponent - 25);
    return bits >> 15 ? -size : size;
}

bool sample_has_white(enum sample_type type)
{
    return types[type].bytes <= 2 && types[type].kind != 'f';
}

double sample_value(const uint8_t *at, enum sample_type type)
{
    const union {
        uint64_t bits;
        float single;
        double twice;
    } value = {read_little_endian(at, types[type].bytes)};
    const uint64_t sign = (uint64_t)1 << (8 * types[type].bytes - 1);
    if (types[type].kind == 'f')
        return type == SAMPLE_F16   ? half_value(value.bits)
               : type == SAMPLE_F32 ? value.single
                                    : value.twice;
    return types[type].kind == 'u' ? (double)value.bits
                                   : (double)(int64_t)((value.bits ^ sign) - sign);
}

struct preparation preparation_from(const struct config *config)
{
    const struct numbers range = config->pixel_range;
    struct preparation preparation = {(enum fit)config->fit};
    if (range.count == 2)
        preparation.range = (struct value_range){range.values[0], range.values[1]};
    return preparation;
}

const char *fit_name(enum fit fit)
{
    return fit_names[fit];
}

json_t *preparation_to_json(const struct preparation *preparation)
{
    const struct value_range range = preparation->range;
    return json_pack(
        "{ss* so*}", "fit", preparation->fit ? fit_names[preparation->fit] : NULL, "pixel_range",
        has_pixel_range(preparation) ? json_pack("[ff]", range.low, range.high) : NULL);
}

bool preparation_from_json(struct preparation *preparation, const json_t *json, struct error *err)
{
    json_t *range = json_object_get(json, "pixel_range");
    *preparation = (struct preparation){0};
    for (enum fit fit = 0; fit < COUNT_OF(fit_names); fit++)
        if (strcmp(json_text_at(json, "fit"), fit_names[fit]) == 0)
            preparation->fit = fit;
    json_unpack(range, "[FF!]", &preparation->range.low, &preparation->range.high);
    return (json_is_object(json) &&
            (size_t)(preparation->fit != FIT_STRETCH) + has_pixel_range(preparation) ==
                json_object_size(json)) ||
           fail_damaged(err, "its fit or pixel_range is not one that this program knows");
}

bool pixel_range_applies(const struct preparation *preparation, enum sample_type type)
{
    return has_pixel_range(preparation) &&
           (type != SAMPLE_U8 || (preparation->range.low >= 0 && preparation->range.high <= 255));
}

bool raster_check_range(const struct raster *raster, const struct preparation *preparation,
                        struct error *err)
{
    if (sample_has_white(raster->type) || has_pixel_range(preparation))
        return true;
    const struct value_range extent = raster_extent(raster);
    return fail_usage(err,
                      "its values are %zu-bit %s, here from %g to %g; say which are black and "
                      "white with pixel_range: [low, high]",
                      8 * types[raster->type].bytes,
                      types[raster->type].kind == 'f' ? "floats" : "integers", extent.low,
                      extent.high);
}

struct value_range raster_extent(const struct raster *raster)
{
    enum { GRID = 128 };
    struct value_range extent = {INFINITY, -INFINITY};
    for (size_t row = 0; row < raster->height; row += divide_up(raster->height, GRID)) {
        for (size_t column = 0; column < raster->width; column += divide_up(raster->width, GRID)) {
            const uint8_t *pixel = raster_pixel(raster, row, column);
            for (ptrdiff_t channel = 0; channel < 3; channel++) {
                const double value =
                    sample_value(pixel + channel * raster->channel_step, raster->type);
                extent = (struct value_range){fmin(extent.low, value), fmax(extent.high, value)};
            }
        }
    }
    return extent;
}

uint8_t level_of(double value, enum sample_type type, const struct preparation *preparation)
{
    const struct value_range range = preparation->range;
    if (pixel_range_applies(preparation, type))
        value = (value - range.low) * 255 / (range.high - range.low) + 0.5;
    else /* The highest byte, counted from the type's lowest value. */
        value = value / (types[type].bytes == 2 ? 256 : 1) + (types[type].kind == 'i' ? 128 : 0);
    return value > 0 ? (uint8_t)(value < 255 ? value : 255) : 0; /* NaN is black. */
}

static struct shape squeezed(struct shape shape)
{
    if (shape.height == 1)
        shape = (struct shape){shape.channels, shape.width, 1};
    return shape.channels == 1 ? (struct shape){shape.height, shape.width, 1} : shape;
}

bool shapes_match(struct shape first, struct shape second)
{
    first = squeezed(first);
    second = squeezed(second);
    return shape_equal(first, second) || (shape_elements(first) == shape_elements(second) &&
                                          (first.height == 1 || second.height == 1));
}

struct name shape_name(struct shape shape)
{
    if (shape.height > 1)
        return name_of("[%zu, %zu, %zu]", shape.channels, shape.height, shape.width);
    return shape.width > 1 ? name_of("[%zu, %zu]", shape.channels, shape.width)
                           : name_of("[%zu]", shape.channels);
}
