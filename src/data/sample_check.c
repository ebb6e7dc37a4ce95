#include "data/sample_check.h"

#include <math.h>
#include <string.h>

#include "base/text.h"

/* Twelve bits read as sixteen span 16 levels. */
enum { CHECKED_IMAGES = 8, FLAT_LEVELS = 32 };

static bool is_among_lowest(const struct sample_ranks *ranks, uint32_t rank)
{
    return ranks->count < CHECKED_FILES || rank <= ranks->lowest[CHECKED_FILES - 1];
}

bool sample_check_is_due(struct sample_ranks *ranks, uint32_t rank)
{
    if (!is_among_lowest(ranks, rank))
        return false;
    ranks->count += ranks->count < CHECKED_FILES;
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

void sample_check_measure(struct sample_check *check, const struct contents *contents,
                          const struct preparation *preparation)
{
    check->type = contents->image.raster.type;
    check->extent = (struct value_range){INFINITY, -INFINITY};
    for (size_t i = 0; i < contents->images; i += divide_up(contents->images, CHECKED_IMAGES)) {
        const struct raster raster = contents_raster(contents, i);
        const struct value_range extent = raster_extent(&raster);
        const int low = level_of(extent.low, raster.type, preparation),
                  high = level_of(extent.high, raster.type, preparation);
        check->images++;
        if (high - low >= FLAT_LEVELS)
            continue;
        check->flat++;
        check->dark += high < FLAT_LEVELS;
        check->extent = joined(check->extent, extent);
    }
}

bool sample_check_judge(struct dataset_index *dataset, const struct sample_ranks *ranks,
                        bool has_range, struct error *err)
{
    const struct preparation *preparation = &dataset->options.preparation;
    struct sample_check all = {.extent = {INFINITY, -INFINITY}};
    struct sample_check deep = {0}; /* One scanner's images may be few among the rest. */
    const char *example = NULL;
    bool range_applies = !has_pixel_range(preparation);
    FOR_EACH_FILE (file, &dataset->files) {
        const struct sample_check check = file->sample_check;
        if (check.images == 0 || !is_among_lowest(ranks, check.rank))
            continue;
        all.images += check.images;
        deep.images += sample_bytes(check.type) > 1 ? check.images : 0;
        deep.flat += sample_bytes(check.type) > 1 ? check.flat : 0;
        all.flat += check.flat;
        all.dark += check.dark;
        all.extent = joined(all.extent, check.extent);
        example = check.flat && !example ? file->name : example;
        range_applies |= pixel_range_applies(preparation, check.type);
    }
    char finding[1024] = "";
    append_text(finding, sizeof finding,
                "%d of %d images looked at are nearly %s, as in %s: their values run from %g to "
                "%g. Say which values are black and white with pixel_range: [low, high], such as "
                "[0, 4095] for 12 bits",
                all.flat, all.images, 2 * all.dark >= all.flat ? "black" : "flat",
                example ? example : "", all.extent.low, all.extent.high);
    if (strstr(example ? example : "", ".npy"))
        append_text(finding, sizeof finding, ". If they are no pictures, save them as floats");
    const bool are_deep_flat = 2 * deep.flat > deep.images,
               are_all_dark = all.dark == all.images && all.images >= CHECKED_IMAGES &&
                              all.extent.low < all.extent.high;
    if (!has_range && (are_deep_flat || are_all_dark))
        return fail_usage(err, "%s", finding);
    if (example && (4 * all.flat >= all.images || are_deep_flat))
        dataset_warn(dataset, "%s", finding);
    if (!range_applies && all.images > 0)
        dataset_warn(dataset,
                     "pixel_range reaches beyond 0 to 255, so it has no effect on pictures "
                     "of 8 bits, as are all that were looked at");
    return true;
}
