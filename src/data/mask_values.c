#include "data/mask_values.h"

#include <math.h>

#include "base/json.h"
#include "data/reread.h"

struct survey {
    struct masks *masks;
    bool has_both;          /* Some mask has 255 and a value other than 0. */
    size_t white, numbered; /* The places of a mask with either. */
};

static bool note_mask(void *context, const struct contents *contents, size_t index, size_t place,
                      struct error *err)
{
    struct survey *self = context;
    const struct raster mask = contents_mask(contents, index);
    bool has_white = false, has_number = false;
    for (size_t row = 0; row < mask.height; row++) {
        for (size_t column = 0; column < mask.width; column++) {
            const uint8_t *pixel = raster_pixel(&mask, row, column);
            const double value = mask.type == SAMPLE_U8 ? *pixel : sample_value(pixel, mask.type);
            if (!(value >= 0 && value <= 255) || value != (uint8_t)value)
                return fail_damaged(err,
                                    "a mask has the value %g, which is neither a class's number "
                                    "from 0 to 254, nor 255 for none",
                                    value);
            if (mask.channel_step &&
                (value != sample_value(pixel + mask.channel_step, mask.type) ||
                 value != sample_value(pixel + 2 * mask.channel_step, mask.type)))
                return fail_damaged(err,
                                    "the mask has colours; save it as a PNG with a palette, or "
                                    "as a grey one with each class's number");
            self->masks->occurs[(uint8_t)value] = true;
            has_white |= value == 255;
            has_number |= value > 0 && value < 255;
        }
    }
    self->has_both |= has_white && has_number;
    self->white = has_white ? place : self->white;
    self->numbered = has_number ? place : self->numbered;
    return true;
}

/* `place` counts through all the splits. */
static void append_mask_name(struct error *err, const struct dataset_index *dataset, size_t place)
{
    enum split split = 0;
    while (place >= dataset->counts[split])
        place -= dataset->counts[split++];
    FOR_EACH_FILE (file, &dataset->files) {
        const struct data_file *mask = file->mask ? file->mask : file;
        const size_t index = dataset->places[split][place] - mask->first_mask;
        if (mask->split == split && index < mask->masks)
            error_append(err, "%s%s", mask->name, file->mask ? "" : name_of("[%zu]", index).text);
    }
}

static bool fail_mixed(const struct dataset_index *dataset, const struct survey *self,
                       struct error *err)
{
    error_set(err, ERROR_USAGE, 0, "%s: some masks are 0 and 1, such as ", dataset->path);
    append_mask_name(err, dataset, self->numbered);
    error_append(err, ", and others 0 and 255, such as ");
    append_mask_name(err, dataset, self->white);
    error_append(err, "; save them all alike");
    return false;
}

/* Of the values below 255. */
static size_t highest_value(const struct masks *masks)
{
    size_t value = IGNORED_PIXEL - 1;
    while (value > 0 && !masks->occurs[value])
        value--;
    return value;
}

bool masks_survey(struct dataset_index *dataset, struct error *err)
{
    struct masks *masks = &dataset->masks;
    struct survey self = {masks};
    const struct selection all[] = {whole_split(dataset, SPLIT_TRAIN),
                                    whole_split(dataset, SPLIT_TEST),
                                    whole_split(dataset, SPLIT_VALIDATION)};
    if (!dataset_reread(dataset, all, COUNT_OF(all), PART_MASK, note_mask, &self, err))
        return false;
    for (size_t value = 0; value < COUNT_OF(masks->classes); value++)
        masks->classes[value] = (uint8_t)value;
    size_t highest = highest_value(masks);
    if (!(masks->are_raw = json_array_size(dataset->classes) == 0))
        return highest < json_array_size(dataset->classes) ||
               fail_damaged(err, "%s: a mask has the class %zu, but there are not so many",
                            dataset->path, highest);
    if (masks->occurs[255] && highest == 1 && !self.has_both)
        return fail_mixed(dataset, &self, err);
    if (masks->occurs[255] && highest == 0)
        highest = masks->classes[255] = 1;
    for (size_t class = 0; class <= highest; class ++)
        dataset->classes = json_appended(dataset->classes, json_sprintf("%zu", class));
    return json_or_fail(dataset->classes, err);
}

bool masks_check_numbering(const struct dataset_index *dataset, struct error *err)
{
    const struct masks *masks = &dataset->masks;
    char values[120] = "";
    size_t count = 0;
    for (size_t value = 0; value < IGNORED_PIXEL; value++)
        count += masks->occurs[value];
    append_ranges(values, sizeof values, masks->occurs, COUNT_OF(masks->occurs));
    return !masks->are_raw || (highest_value(masks) <= 2 * count && !masks->occurs[254]) ||
           fail_usage(
               err,
               "%s: the masks' values (%s) do not look like numbers of classes. If each is a "
               "class, list them in the key classes; if JPEG or resizing has blurred the "
               "edges, save the masks as PNG without that",
               dataset->path, values);
}
