#include "data/scan.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/json.h"
#include "data/assemble.h"
#include "data/file_kinds.h"
#include "data/identities.h"
#include "data/labels/table.h"
#include "data/links.h"
#include "data/mask_values.h"
#include "data/sample_check.h"
#include "storage/storage.h"

enum { MAX_BYTES_OF_TABLES = 4 * MAX_TABLE_BYTES, DOCUMENT_HEAD_BYTES = 1 << 20 };

static const struct format *const formats[] = {
    &image_format, &cifar_binary_format, &cifar_python_format,
    &idx_format,   &npy_format,          &pack_format,
};

struct scanner {
    struct dataset_index *dataset;
    struct file_list *files, links;
    struct sample_ranks ranks;
    size_t table_bytes;

    struct data_file *file;      /* Being read. */
    struct bytes labels, hashes; /* Its own, so far. */
};

/* A fault is only noted for now: the file may turn out to be no part of the set. */
static bool note_fault(struct data_file *file, struct error *err)
{
    return (err->kind == ERROR_DAMAGED || err->kind == ERROR_USAGE) &&
           (file->fault || (file->fault = duplicate(err->message, err)));
}

static bool add_hashes(struct scanner *self, const struct bytes *piece,
                       const struct contents *contents, struct error *err)
{
    if (is_image_file(self->file)) {
        self->file->hash = identity_of(piece->data, piece->size);
        return true;
    }
    for (size_t i = 0; i < contents->images; i++) {
        const struct raster raster = contents_raster(contents, i);
        const size_t size = contents->shape.channels > 0
                                ? shape_elements(contents->shape) * sample_bytes(raster.type)
                                : (raster.height - 1) * (size_t)raster.row_step +
                                      (raster.width - 1) * (size_t)raster.pixel_step +
                                      2 * (size_t)raster.channel_step + sample_bytes(raster.type);
        const uint64_t hash = identity_of(raster.origin, size);
        if (!bytes_append(&self->hashes, &hash, sizeof hash, err))
            return false;
    }
    return true;
}

static bool check_finite(const struct data_file *file, const struct contents *contents,
                         struct error *err)
{
    for (size_t i = 0; i < contents->images; i++) {
        const struct raster raster = contents_raster(contents, i);
        const size_t step = sample_bytes(raster.type),
                     size = shape_elements(contents->shape) * step;
        for (size_t at = 0; at < size; at += step) {
            const double value = sample_value(raster.origin + at, raster.type);
            if (!(fabs(value) <= FLT_MAX))
                return fail_damaged(err, "example %zu has the value %g, which is no finite float32",
                                    file->images + i, value);
        }
    }
    return true;
}

static bool examine_piece(void *context, const struct bytes *piece, struct error *err)
{
    struct scanner *self = context;
    struct data_file *file = self->file;
    const struct data_options *options = &self->dataset->options;
    if (options->stop && *options->stop)
        return fail_stopped(err);
    const bool is_checked = file->images == 0 && !is_ignored(options, file->name) &&
                            sample_check_is_due(&self->ranks, file->checksum);
    /* An image that need only be counted is not decoded. */
    const bool is_plain = !is_checked && is_image_file(file) && image_looks_plain(piece);
    struct contents contents = contents_for(options);
    contents.images = is_plain;
    const struct raster *raster = &contents.image.raster;
    const bool sound =
        (is_plain || file->format->read(base_name(file->name), piece, &contents, err)) &&
        (contents.shape.channels > 0
             ? check_finite(file, &contents, err)
             : contents.images == 0 || raster_check_range(raster, &options->preparation, err)) &&
        (contents.outputs == 0 ||
         bytes_append(&file->targets, contents.targets,
                      contents.label_count * contents.outputs * sizeof(float), err)) &&
        add_hashes(self, piece, &contents, err) &&
        (contents.label_count == 0 ||
         bytes_append(&self->labels, contents.labels,
                      contents.label_count * sizeof *contents.labels, err)) &&
        (!contents.is_note || bytes_append(&file->text, piece->data, piece->size, err));
    if (sound && is_checked && contents.images > 0 && contents.shape.channels == 0) {
        file->sample_check.rank = file->checksum;
        sample_check_measure(&file->sample_check, &contents, &options->preparation);
    }
    file->images += contents.images;
    file->masks += contents.masks;
    file->shape = contents.shape;
    file->outputs = contents.outputs;
    file->class_names = json_incref(contents.class_names);
    file->has_more_frames = contents.image.has_more_frames;
    file->is_turned_png = contents.image.is_turned_png;
    contents_release(&contents);
    return sound || note_fault(file, err);
}

static bool examine(struct scanner *self, struct data_file *file, struct walk *walk,
                    struct error *err)
{
    self->file = file;
    const bool read =
        format_read_pieces(file->format, walk, examine_piece, self, &file->checksum, err);
    file->labels = (void *)self->labels.data;
    file->label_count = self->labels.size / sizeof *file->labels;
    file->hashes = (void *)self->hashes.data;
    self->labels = self->hashes = (struct bytes){0};
    return read || (file->format->measure && note_fault(file, err));
}

static bool keep_table(struct scanner *self, struct data_file *file, struct walk *walk,
                       struct error *err)
{
    const size_t room = min_size(MAX_TABLE_BYTES, MAX_BYTES_OF_TABLES - self->table_bytes);
    const struct bytes *text = walk_fill(walk, room + 1, err);
    if (text && text->size > room)
        return (file->fault =
                    format_text(err, "it is above the limit of %d bytes, or of %d for all tables",
                                MAX_TABLE_BYTES, MAX_BYTES_OF_TABLES));
    self->table_bytes += text ? text->size : 0;
    return text && bytes_append(&file->text, text->data, text->size, err);
}

/* Enough to tell whether it speaks of the images. */
static bool keep_head(struct scanner *self, struct data_file *file, struct walk *walk,
                      struct error *err)
{
    const size_t room = min_size(DOCUMENT_HEAD_BYTES, MAX_BYTES_OF_TABLES - self->table_bytes);
    const struct bytes *text = walk_fill(walk, room, err);
    const size_t size = text ? min_size(text->size, room) : 0;
    self->table_bytes += size;
    return text && bytes_append(&file->text, text->data, size, err);
}

/* A run in the default place has files before it has a run.json. */
static bool may_be_of_run(const char *name)
{
    return starts_with(name, "output/");
}

/* Sets the file's format or its kind: by its name where that says enough, and else by its head. */
static bool identify(struct data_file *file, struct walk *walk, enum walk_place place,
                     struct error *err)
{
    if (place == PLACE_HIDDEN || place == PLACE_IN_RUN) {
        const struct file_kind *image =
            place == PLACE_HIDDEN ? &hidden_image_kind : &run_image_kind;
        file->kind = names_image(file->name) ? image : &run_file_kind;
        return true;
    }
    for (size_t i = 0; !file->format && i < COUNT_OF(formats); i++)
        file->format = formats[i]->claims(file) ? formats[i] : NULL;
    if (file->format)
        return true;
    const struct bytes *head = walk_fill(walk, KIND_HEAD_BYTES, err);
    if (!head && err->code != EACCES && !error_is_absence(err))
        return false;
    if (head && begins_image(head))
        file->format = &image_format;
    else if (head)
        file->kind = file_kind_of(file->name, head);
    else
        file->kind = place == PLACE_NOWHERE ? &dangling_link_kind : &unknown_kind;
    if (file->kind && file->kind->weight != WEIGHT_IMAGE && may_be_of_run(file->name))
        file->kind = &run_file_kind;
    return true;
}

static bool visit(void *context, struct walk *walk, struct walk_entry entry, struct error *err)
{
    struct scanner *self = context;
    struct data_file file = {duplicate(entry.name, err),
                             .root_length = (size_t)(base_name(entry.name) - entry.name)};
    if (!file.name)
        return false;
    if (entry.link) {
        file.source = duplicate(entry.link, err);
        return file_list_add(&self->links, file, err) && file.source;
    }
    const bool read = identify(&file, walk, entry.place, err) &&
                      (!file.format || examine(self, &file, walk, err)) &&
                      (file.kind != &table_kind || keep_table(self, &file, walk, err)) &&
                      (file.kind != &document_kind || keep_head(self, &file, walk, err));
    const bool is_excused = !read && (err->code == EACCES || err->code == ENOENT) &&
                            is_ignored(&self->dataset->options, file.name);
    if ((read || is_excused) && file.kind != &run_file_kind)
        return file_list_add(self->files, file, err);
    data_file_release(&file);
    return read;
}

/* Masks within the set have been seen with the rest of it. */
static bool scan_outside_masks(struct dataset_index *dataset, struct error *err)
{
    const char *path = dataset->options.labels_path;
    char set[PATH_MAX], masks[PATH_MAX];
    struct stat status;
    if (!path || !realpath(path, masks) || !realpath(dataset->path, set) ||
        (starts_with(masks, set) && masks[strlen(set)] == '/'))
        return true;
    if (stat(masks, &status) != 0 || !S_ISDIR(status.st_mode))
        return fail_usage(
            err, "with task: segmentation, labels_path names the masks' folder, and %s is none",
            path);
    struct scanner self = {dataset, &dataset->masks.files};
    return (dataset->masks.path = duplicate(path, err)) && walk_files(path, visit, &self, err);
}

static bool scan(struct scanner *self, struct error *err)
{
    struct dataset_index *dataset = self->dataset;
    const bool has_masks =
        dataset->options.task == TASK_SEGMENTATION && !dataset->options.is_unlabelled;
    if (!walk_files(dataset->path, visit, self, err) ||
        (has_masks && !scan_outside_masks(dataset, err)))
        return false;
    file_list_sort(&dataset->files);
    file_list_sort(&self->links);
    const bool has_range = has_pixel_range(&dataset->options.preparation); /* A pack clears it. */
    const bool sound =
        ((self->links.count == 0 || links_resolve(&dataset->files, &self->links, err)) &&
         dataset_assemble(dataset, err) &&
         sample_check_judge(dataset, &self->ranks, has_range, err)) ||
        fail_within(err, "%s", dataset->path);
    return sound && (!has_masks || masks_survey(dataset, err));
}

struct dataset_index *dataset_scan(const char *path, const struct data_options *options,
                                   struct error *err)
{
    struct dataset_index *dataset = allocate(1, sizeof *dataset, err);
    if (!dataset)
        return NULL;
    *dataset = (struct dataset_index){duplicate(path, err), *options, .inferences = json_object(),
                                      .warnings = json_array(), .omissions = json_object()};
    struct scanner self = {dataset, &dataset->files};
    const bool scanned = dataset->path && json_or_fail(dataset->inferences, err) &&
                         json_or_fail(dataset->warnings, err) &&
                         json_or_fail(dataset->omissions, err) && scan(&self, err);
    file_list_release(&self.links);
    if (scanned)
        return dataset;
    dataset_destroy(dataset);
    return NULL;
}

const char *dataset_format_name(const struct dataset_index *dataset)
{
    return dataset->format->name;
}
