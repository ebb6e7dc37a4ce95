#include "data/glance.h"

#include <math.h>

#include "base/text.h"

/* Twelve bits read as sixteen span 16 levels. */
enum { GLANCED_PICTURES = 8, FLAT_LEVELS = 32 };

static bool is_among_lowest(const struct glance_ranks *ranks, uint32_t rank)
{
    return ranks->count < GLANCED_FILES || rank <= ranks->lowest[GLANCED_FILES - 1];
}

bool glance_is_due(struct glance_ranks *ranks, uint32_t rank)
{
    if (!is_among_lowest(ranks, rank))
        return false;
    ranks->count += ranks->count < GLANCED_FILES;
    size_t at = ranks->count - 1;
    for (; at > 0 && ranks->lowest[at - 1] > rank; at--)
        ranks->lowest[at] = ranks->lowest[at - 1];
    ranks->lowest[at] = rank;
    return true;
}

static struct value_range joined(struct value_range first, struct value_range second)
{
    return (struct value_range){fmin(first.low, second.low), fmax(first.high, second.high)};
}

void glance_at(struct glance *glance, const struct contents *contents,
               const struct preparation *preparation)
{
    glance->type = contents->picture.raster.type;
    glance->extent = (struct value_range){INFINITY, -INFINITY};
    for (size_t i = 0; i < contents->images; i += divide_up(contents->images, GLANCED_PICTURES)) {
        const struct raster raster = contents_raster(contents, i);
        const struct value_range extent = raster_extent(&raster);
        const int low = level_of(extent.low, raster.type, preparation),
                  high = level_of(extent.high, raster.type, preparation);
        glance->pictures++;
        if (high - low >= FLAT_LEVELS)
            continue;
        glance->flat++;
        glance->dark += high < FLAT_LEVELS;
        glance->extent = joined(glance->extent, extent);
    }
}

bool glance_judge(struct dataset_index *dataset, const struct glance_ranks *ranks, bool has_range,
                  struct error *err)
{
    const struct preparation *preparation = &dataset->options.preparation;
    struct glance all = {.extent = {INFINITY, -INFINITY}};
    struct glance deep = {0}; /* One scanner's pictures may be few among the rest. */
    const char *example = NULL;
    bool range_applies = !has_pixel_range(preparation);
    FOR_EACH_FILE (file, &dataset->files) {
        const struct glance glance = file->glance;
        if (glance.pictures == 0 || !is_among_lowest(ranks, glance.rank))
            continue;
        all.pictures += glance.pictures;
        deep.pictures += sample_bytes(glance.type) > 1 ? glance.pictures : 0;
        deep.flat += sample_bytes(glance.type) > 1 ? glance.flat : 0;
        all.flat += glance.flat;
        all.dark += glance.dark;
        all.extent = joined(all.extent, glance.extent);
        example = glance.flat && !example ? file->name : example;
        range_applies |= pixel_range_applies(preparation, glance.type);
    }
    char finding[1024] = "";
    append_text(finding, sizeof finding,
                "%d of %d images looked at are nearly %s, as in %s: their values run from %g to "
                "%g. Say which values are black and white with pixel_range: [low, high], such as "
                "[0, 4095] for 12 bits",
                all.flat, all.pictures, 2 * all.dark >= all.flat ? "black" : "flat",
                example ? example : "", all.extent.low, all.extent.high);
    const bool are_deep_flat = 2 * deep.flat > deep.pictures,
               are_all_dark = all.dark == all.pictures && all.pictures >= GLANCED_PICTURES &&
                              all.extent.low < all.extent.high;
    if (!has_range && (are_deep_flat || are_all_dark))
        return fail_usage(err, "%s", finding);
    if (example && (4 * all.flat >= all.pictures || are_deep_flat))
        dataset_warn(dataset, "%s", finding);
    if (!range_applies && all.pictures > 0)
        dataset_warn(dataset,
                     "pixel_range reaches beyond 0 to 255, so it has no effect on pictures "
                     "of 8 bits, as are all that were looked at");
    return true;
}
