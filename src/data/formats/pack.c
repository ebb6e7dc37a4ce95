#include "data/formats/pack.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "data/format.h"
#include "fs/archive_writer.h"

enum { SHORT_HEADER_BYTES = 8, PART_BYTES = 4 << 20 };

#define CLASSES_FILE "classes.pack"
#define FEATURES_FILE "features.pack"
#define GROUPS_FILE "groups.pack"
#define IDENTITIES_FILE "identities.pack"
#define PREPARATION_FILE "preparation.pack"
#define NOTE_FILES FEATURES_FILE " " GROUPS_FILE " " IDENTITIES_FILE " " PREPARATION_FILE

static const char *const prefixes[SPLIT_COUNT] = {"train_", "test_", "val_"};

static bool claims(struct data_file *file)
{
    const char *name = base_name(file->name);
    for (enum split split = 0; split < SPLIT_COUNT; split++) {
        if (starts_with(name, prefixes[split]) && ends_with(name, ".pack")) {
            file->split = split;
            return true;
        }
    }
    return is_among(name, CLASSES_FILE " " NOTE_FILES);
}

static bool read_classes(const struct bytes *bytes, struct contents *contents, struct error *err)
{
    json_t *names = json_parse(bytes->data, bytes->size, err);
    if (!names)
        return false;
    bool read = json_is_array(names);
    for (size_t i = 0; read && i < json_array_size(names); i++) {
        const json_t *name = json_array_get(names, i);
        read = json_is_string(name) &&
               contents_add_class(contents, json_string_value(name), json_string_length(name), err);
    }
    json_decref(names);
    return read || fail_damaged(err, "not a list of class names");
}

static void point_at_records(struct contents *contents, const uint8_t *first,
                             struct example_form form)
{
    const struct shape shape = form.shape;
    const bool is_rgb = shape.channels == 3;
    contents->image_step = example_bytes(form);
    contents->image.raster =
        planar_raster(first, shape.width, shape.height * (is_rgb ? 1 : shape.channels), !is_rgb);
    contents->image.raster.type = form.floats ? SAMPLE_F32 : SAMPLE_U8;
    contents->shape = form.floats ? shape : (struct shape){0};
    contents->mask = planar_raster(first + input_bytes(form), shape.width, shape.height, true);
}

static bool read_part(const char *name, const struct bytes *bytes, struct contents *contents,
                      struct error *err)
{
    if (starts_with(name, "classes"))
        return read_classes(bytes, contents, err);
    if ((contents->is_note = is_among(name, NOTE_FILES)))
        return true;
    struct pack_header header = {0};
    if (bytes->size >= SHORT_HEADER_BYTES)
        memcpy(&header, bytes->data, min_size(bytes->size, sizeof header));
    const size_t start = header.side ? SHORT_HEADER_BYTES : sizeof header, count = header.count;
    const struct example_form form =
        header.side ? picture_form(header.side)
                    : (struct example_form){{header.channels, header.height, header.width},
                                            header.floats,
                                            header.task,
                                            header.targets};
    const size_t step = example_bytes(form), labels = 4 * count;
    if (count == 0 || input_bytes(form) == 0 || form.task > TASK_SEGMENTATION ||
        has_targets(form.task) != (form.targets > 0) ||
        size_sum(start, size_product(count, size_sum(step, 4 + 4 * form.targets))) != bytes->size)
        return fail_damaged(err, "truncated or damaged");
    if (form.task != contents->task && !contents->is_unlabelled)
        return fail_usage(err, "it was packed for task: %s, and not %s", task_name(form.task),
                          task_name(contents->task));
    if (!contents_reserve_labels(contents, count, form.targets, err))
        return false;
    if (form.task == TASK_MULTICLASS)
        memcpy(contents->labels, bytes->data + start, labels);
    memcpy(contents->targets, bytes->data + start + labels, labels * form.targets);
    for (size_t i = 0; i < count * form.targets; i++)
        if (!check_target(contents->targets[i], form.task, err))
            return false;
    point_at_records(contents, bytes->data + start + labels * (1 + form.targets), form);
    contents->images = count;
    contents->masks = form.task == TASK_SEGMENTATION ? count : 0;
    return true;
}

static bool read_groups(struct dataset_index *dataset, struct bytes *text, struct error *err)
{
    size_t count = 0;
    FOR_EACH_FILE (file, &dataset->files)
        count += file->split == SPLIT_TRAIN ? file->images : 0;
    bool sound = text->size == count * sizeof *dataset->groups;
    free(dataset->groups);
    dataset->groups = (void *)text->data;
    *text = (struct bytes){0};
    for (size_t i = 0; sound && i < count; i++)
        sound = dataset->groups[i] < count;
    return sound || fail_damaged(err, GROUPS_FILE " does not fit the training examples");
}

/* Resizing has changed the images, so a pack says what they were. Failing that, a group goes by the
 * number that the pack gives it. */
static bool read_identities(struct dataset_index *dataset, const struct bytes *text,
                            struct error *err)
{
    size_t count = 0;
    for (enum split split = 0; split < SPLIT_COUNT; split++) {
        FOR_EACH_FILE (file, &dataset->files) {
            for (size_t i = 0; file->split == split && i < file->images; i++, count++) {
                if (text && 8 * (count + 1) <= text->size)
                    file->hashes[i] = read_little_endian(text->data + 8 * count, 8);
                else if (dataset->groups && split == SPLIT_TRAIN)
                    file->hashes[i] = dataset->groups[count];
            }
        }
    }
    return !text || text->size == 8 * count ||
           fail_damaged(err, IDENTITIES_FILE " does not fit the examples");
}

/* A pack's images are fitted bytes already, so the keys can only be compared with its own. */
static bool compare_preparation(struct dataset_index *dataset, struct preparation made,
                                struct error *err)
{
    struct preparation *wanted = &dataset->options.preparation;
    char keys[128] = "";
    if (made.fit != wanted->fit)
        append_text(keys, sizeof keys, "fit: %s", fit_name(made.fit));
    if (has_pixel_range(&made) &&
        (made.range.low != wanted->range.low || made.range.high != wanted->range.high))
        append_text(keys, sizeof keys, "%spixel_range: [%.15g, %.15g]", *keys ? " and " : "",
                    made.range.low, made.range.high);
    if (has_pixel_range(&made))
        wanted->range = (struct value_range){0};
    if (*keys && dataset->options.takes_any_pack)
        dataset_warn(dataset, "it was packed with %s, and stays so", keys);
    return !*keys || dataset->options.takes_any_pack ||
           fail_usage(err,
                      "it was packed with %s; set the same, so that the model records how its "
                      "images were prepared, or pack it again",
                      keys);
}

/* A model's own columns cannot be picked from a pack, so they must be the same. */
static bool read_features(struct dataset_index *dataset, const struct bytes *text,
                          struct error *err)
{
    const json_t *wanted = dataset->options.features;
    json_decref(dataset->features);
    return (dataset->features = json_parse(text->data, text->size, err)) &&
           (!wanted || json_equal(wanted, dataset->features) ||
            fail_usage(err,
                       "it was packed with other columns than the model's, or in another order"));
}

static bool finish(struct dataset_index *dataset, struct error *err)
{
    struct preparation made = {0};
    const struct bytes *identities = NULL;
    FOR_EACH_FILE (file, &dataset->files)
        if (file->fault)
            return true; /* It is reported next, and says more than notes that do not fit. */
    FOR_EACH_FILE (file, &dataset->files) {
        if (ends_with(file->name, GROUPS_FILE) && !read_groups(dataset, &file->text, err))
            return false;
        if (ends_with(file->name, FEATURES_FILE) && !read_features(dataset, &file->text, err))
            return false;
        if (ends_with(file->name, IDENTITIES_FILE))
            identities = &file->text;
        if (!ends_with(file->name, PREPARATION_FILE))
            continue;
        json_t *json = json_parse(file->text.data, file->text.size, err);
        const bool read = json && preparation_from_json(&made, json, err);
        json_decref(json);
        if (!read)
            return fail_within(err, "%s", file->name);
    }
    return read_identities(dataset, identities, err) && compare_preparation(dataset, made, err);
}

const struct format pack_format = {"packed examples", claims, read_part, finish};

/* Groups are numbered afresh, by the place of their first image. */
static bool take_groups(struct pack *pack, const struct dataset_index *dataset,
                        struct selection selection, struct error *err)
{
    uint32_t *firsts =
        allocate(dataset->counts[SPLIT_TRAIN], sizeof *firsts, err); /* 1 + the place, or 0. */
    free(pack->groups);
    pack->groups = firsts ? allocate(selection.count, sizeof *pack->groups, err) : NULL;
    for (uint32_t i = 0; pack->groups && i < selection.count; i++) {
        uint32_t *first = &firsts[dataset->groups[selected(selection, i)]];
        *first = *first ? *first : i + 1;
        pack->groups[i] = *first - 1;
    }
    free(firsts);
    return pack->groups != NULL;
}

bool pack_load(struct pack *pack, const struct dataset_index *dataset, struct selection selection,
               struct shape shape, struct error *err)
{
    const enum split split = selection.split;
    images_release(&pack->splits[split]);
    free(pack->identities[split]);
    if (!(pack->identities[split] = allocate(selection.count, sizeof(uint64_t), err)))
        return false;
    for (size_t i = 0; i < selection.count; i++)
        pack->identities[split][i] = dataset->identities[split][selected(selection, i)];
    return images_load(&pack->splits[split], dataset, &selection, 1, shape, err) &&
           (split != SPLIT_TRAIN || !dataset->groups || take_groups(pack, dataset, selection, err));
}

static bool append_header(struct bytes *part, const struct images *images, struct error *err)
{
    const struct example_form form = images->form;
    const bool is_short = shape_equal(form.shape, picture_form(form.shape.width).shape) &&
                          !form.floats && form.task == TASK_MULTICLASS;
    const struct pack_header header = {is_short ? (uint32_t)form.shape.width : 0,
                                       (uint32_t)images->count,
                                       (uint32_t)form.shape.channels,
                                       (uint32_t)form.shape.height,
                                       (uint32_t)form.shape.width,
                                       form.floats,
                                       form.task,
                                       (uint32_t)form.targets};
    return bytes_append(part, &header, is_short ? SHORT_HEADER_BYTES : sizeof header, err);
}

static bool write_split(struct archive_writer *tar, enum split split, const struct images *images,
                        struct error *err)
{
    const size_t size = example_bytes(images->form),
                 most = divide_up(PART_BYTES, max_size(size, 1));
    struct bytes part = {0};
    bool written = true;
    for (size_t first = 0; written && first < images->count; first += most) {
        const struct images slice =
            images_slice(images, first, min_size(most, images->count - first));
        part.size = 0;
        written =
            images_fetch(&slice, NULL, slice.count, err) && append_header(&part, &slice, err) &&
            bytes_append(&part, slice.labels, 4 * slice.count, err) &&
            bytes_append(&part, slice.targets, 4 * slice.count * slice.form.targets, err) &&
            bytes_append(&part, fetched_pixels(&slice, NULL, 0), size * slice.count, err) &&
            archive_writer_add(tar, name_of("%s%08zu.pack", prefixes[split], first / most).text,
                               part.data, part.size);
    }
    free(part.data);
    return written;
}

static bool write_json(struct archive_writer *tar, const char *name, const json_t *json,
                       struct error *err)
{
    char *text = json_format(json, 0, err);
    const bool written = text && archive_writer_add(tar, name, text, strlen(text));
    free(text);
    return written;
}

static bool write_identities(struct archive_writer *tar, const struct pack *pack, struct error *err)
{
    struct bytes all = {0};
    bool written = true;
    for (enum split split = 0; written && split < SPLIT_COUNT; split++)
        written = bytes_append(&all, pack->identities[split], 8 * pack->splits[split].count, err);
    written = written && archive_writer_add(tar, IDENTITIES_FILE, all.data, all.size);
    free(all.data);
    return written;
}

static bool write_pack(struct archive_writer *tar, const struct pack *pack, struct error *err)
{
    json_t *preparation = json_or_fail(preparation_to_json(&pack->preparation), err);
    bool written = preparation && write_json(tar, CLASSES_FILE, pack->classes, err) &&
                   (!pack->features || write_json(tar, FEATURES_FILE, pack->features, err)) &&
                   (json_object_size(preparation) == 0 ||
                    write_json(tar, PREPARATION_FILE, preparation, err)) &&
                   (!pack->identities[SPLIT_TRAIN] || write_identities(tar, pack, err)) &&
                   (!pack->groups || archive_writer_add(tar, GROUPS_FILE, pack->groups,
                                                        4 * pack->splits[SPLIT_TRAIN].count));
    json_decref(preparation);
    for (enum split split = 0; written && split < SPLIT_COUNT; split++)
        written = write_split(tar, split, &pack->splits[split], err);
    return written;
}

bool pack_write(const char *path, const struct pack *pack, struct error *err)
{
    struct output output;
    struct archive_writer tar;
    if (file_exists(user_paths(), path))
        return fail_usage(err, "%s exists; remove it first, or choose another name", path);
    struct storage secret = *user_paths();
    secret.is_secret = true;
    bool is_secret = false;
    for (enum split split = 0; split < SPLIT_COUNT; split++)
        is_secret |= pack->identities[split] && !resembles_url(path);
    if (!output_begin(&output, is_secret ? &secret : user_paths(), path, err))
        return false;
    const bool written =
        archive_writer_open(&tar, &output, ARCHIVE_TAR, err) && write_pack(&tar, pack, err);
    return output_finish(&output, archive_writer_close(&tar, written), PUT_REPLACE, err);
}

void pack_release(struct pack *pack)
{
    for (enum split split = 0; split < SPLIT_COUNT; split++) {
        images_release(&pack->splits[split]);
        free(pack->identities[split]);
    }
    free(pack->groups);
}
