#include "data/reread.h"

#include <stdlib.h>
#include <string.h>

struct reader {
    const struct dataset_index *dataset;
    enum example_part part;
    example_reader *take;
    void *context;
    const char *path;
    uint32_t *places[SPLIT_COUNT];  /* For each image of a split: 1 + where it goes, or 0. */
    const struct data_file **files; /* Those that are wanted, by the name of their content. */
    size_t file_count, missing;

    /* The files that share the content being read, and how many of its examples have gone by. */
    const struct data_file **first, **end;
    size_t passed;
};

static const char *content_name(const struct data_file *file)
{
    return file->source ? file->source : file->name;
}

static int by_content(const void *first, const void *second)
{
    return strcmp(content_name(*(const struct data_file *const *)first),
                  content_name(*(const struct data_file *const *)second));
}

static size_t count_in(const struct reader *self, const struct data_file *file)
{
    return self->part == PART_MASK ? file->masks : file->images;
}

static uint32_t *place_of(const struct reader *self, const struct data_file *file, size_t index)
{
    return &self->places[file->split]
                        [(self->part == PART_MASK ? file->first_mask : file->first) + index];
}

static bool offer(struct reader *self, const struct data_file *file,
                  const struct contents *contents, size_t index, struct error *err)
{
    uint32_t *entry = place_of(self, file, self->passed + index), place = *entry;
    *entry = 0;
    self->missing -= place > 0;
    return place == 0 || self->take(self->context, contents, index, place - 1, err);
}

static bool read_piece(void *context, const struct bytes *piece, struct error *err)
{
    struct reader *self = context;
    const struct data_options *options = &self->dataset->options;
    if (options->stop && *options->stop)
        return fail_stopped(err);
    struct contents contents = contents_for(options);
    bool read =
        (*self->first)->format->read(base_name((*self->first)->name), piece, &contents, err);
    const size_t count = self->part == PART_MASK ? contents.masks : contents.images;
    for (const struct data_file **file = self->first; file < self->end; file++)
        for (size_t i = 0; read && i < count && self->passed + i < count_in(self, *file); i++)
            read = offer(self, *file, &contents, i, err);
    self->passed += count;
    contents_release(&contents);
    return read;
}

static bool visit(void *context, struct walk *walk, struct walk_entry entry, struct error *err)
{
    struct reader *self = context;
    const struct data_file *key = &(struct data_file){(char *)entry.name};
    self->first = self->end =
        bsearch(&key, self->files, self->file_count, sizeof(void *), by_content);
    if (!self->first || entry.link)
        return true;
    while (self->first > self->files && by_content(self->first - 1, &key) == 0)
        self->first--;
    while (self->end < self->files + self->file_count && by_content(self->end, &key) == 0)
        self->end++;
    self->passed = 0;
    uint32_t checksum = (*self->first)->checksum;
    const bool read =
        format_read_pieces((*self->first)->format, walk, read_piece, self, &checksum, err);
    if (checksum != (*self->first)->checksum && (read || err->kind == ERROR_DAMAGED))
        return fail(err, "%s: %s: it has changed since the data set was opened", self->path,
                    entry.name);
    return read || fail_within(err, "%s: %s", self->path, entry.name);
}

static bool read_rows(struct reader *self, struct error *err)
{
    FOR_EACH_FILE (row, &self->dataset->files) {
        const struct contents contents = {.image.raster = {row->text.data, .type = SAMPLE_F32},
                                          .shape = row->shape};
        if (!offer(self, row, &contents, 0, err))
            return false;
    }
    return true;
}

static bool read_files(struct reader *self, struct error *err)
{
    const struct dataset_index *dataset = self->dataset;
    const bool apart = self->part == PART_MASK && dataset->masks.files.count > 0;
    const struct file_list *files = apart ? &dataset->masks.files : &dataset->files;
    self->path = apart && dataset->masks.path ? dataset->masks.path : dataset->path;
    if (!(self->files = allocate(files->count, sizeof(void *), err)))
        return false;
    FOR_EACH_FILE (file, files) {
        bool wanted = false;
        for (size_t i = 0; i < count_in(self, file); i++)
            wanted |= *place_of(self, file, i) > 0;
        if (wanted)
            self->files[self->file_count++] = file;
    }
    qsort(self->files, self->file_count, sizeof(void *), by_content);
    return self->missing == 0 || walk_files(self->path, visit, self, err);
}

static bool plan(struct reader *self, const struct selection *selections, size_t selection_count,
                 struct error *err)
{
    const struct dataset_index *dataset = self->dataset;
    for (enum split split = 0; split < SPLIT_COUNT; split++)
        if (!(self->places[split] =
                  allocate(dataset->counts[split] + dataset->copies[split], sizeof(uint32_t), err)))
            return false;
    for (const struct selection *part = selections; part < selections + selection_count; part++)
        for (size_t i = 0; i < part->count; i++)
            self->places[part->split][dataset->places[part->split][selected(*part, i)]] =
                (uint32_t)++self->missing;
    return true;
}

bool dataset_reread(const struct dataset_index *dataset, const struct selection *selections,
                    size_t selection_count, enum example_part part, example_reader *take,
                    void *context, struct error *err)
{
    struct reader self = {dataset, part, take, context};
    const bool read = plan(&self, selections, selection_count, err) &&
                      (dataset->format->read ? read_files : read_rows)(&self, err);
    for (enum split split = 0; split < SPLIT_COUNT; split++)
        free(self.places[split]);
    free(self.files);
    return read && (self.missing == 0 || fail(err, "%s: %zu examples have gone since it was opened",
                                              self.path, self.missing));
}
