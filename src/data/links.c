#include "data/links.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "data/file_kinds.h"
#include "data/format.h"

enum { MAX_HOPS = 8, MAX_COPIES = 16, COPY_ALLOWANCE = 1 << 16 };

static const struct data_file *find(const struct file_list *list, const char *name)
{
    const struct data_file *file = list->count ? file_list_from(list, name) : NULL;
    return file && file < list->items + list->count && strcmp(file->name, name) == 0 ? file : NULL;
}

/* Only an image, or a file that is not read, is the same under any name. */
static bool add_copy(struct file_list *copies, char *name, const struct data_file *original,
                     struct error *err)
{
    if (!name)
        return false;
    struct data_file copy = *original;
    if (original->format && original->format != &image_format) {
        error_set(err, ERROR_FAILED, 0,
                  "%s: a link to %s; unpack the archive, or make it with tar --dereference "
                  "--hard-dereference",
                  name, original->name);
        free(name);
        return false;
    }
    copy.name = name;
    copy.source = duplicate(original->source ? original->source : original->name, err);
    copy.fault = original->fault ? duplicate(original->fault, err) : NULL;
    copy.text = (struct bytes){0};
    const bool whole = copy.source && (copy.fault || !original->fault) &&
                       bytes_append(&copy.text, original->text.data, original->text.size, err);
    return file_list_add(copies, copy, err) && whole;
}

struct resolver {
    const struct file_list *files, *links;
    struct file_list copies;
    size_t steps_left;
};

static bool add_dangling(struct resolver *self, const char *name, const char *target,
                         struct error *err)
{
    if (names_image(name))
        return fail(err,
                    "%s: a link to %s, which is not in the archive or is hidden; make it with "
                    "tar --dereference",
                    name, target);
    return add_copy(&self->copies, duplicate(name, err),
                    &(struct data_file){(char *)target, .kind = &dangling_link_kind}, err);
}

static bool resolve(struct resolver *self, const char *name, const char *target, size_t hops,
                    struct error *err);

/* Resolves each entry of the list that is under `folder`. Counts them. */
static bool resolve_under(struct resolver *self, const struct file_list *list, const char *name,
                          const char *folder, size_t hops, size_t *count, struct error *err)
{
    bool resolved = true;
    for (const struct data_file *file = list->count ? file_list_from(list, folder) : NULL;
         resolved && file && file < list->items + list->count && starts_with(file->name, folder);
         file++, ++*count) {
        char *inner = format_text(err, "%s/%s", name, file->name + strlen(folder));
        resolved = inner && resolve(self, inner, file->name, hops, err);
        free(inner);
    }
    return resolved;
}

static bool resolve(struct resolver *self, const char *name, const char *target, size_t hops,
                    struct error *err)
{
    if (hops > 2 * MAX_HOPS || self->steps_left-- == 0)
        return fail_damaged(
            err, "%.200s: links go round in a circle, or multiply the files beyond the limit",
            name);
    const struct data_file *file = find(self->files, target), *link = find(self->links, target);
    if (file)
        return add_copy(&self->copies, duplicate(name, err), file, err);
    if (link)
        return resolve(self, name, link->source, hops + 2, err);
    size_t count = 0;
    char *folder = format_text(err, "%s/", target);
    const bool resolved = folder &&
                          resolve_under(self, self->files, name, folder, hops + 1, &count, err) &&
                          resolve_under(self, self->links, name, folder, hops + 1, &count, err);
    free(folder);
    return resolved && (count > 0 || add_dangling(self, name, target, err));
}

bool links_resolve(struct file_list *files, const struct file_list *links, struct error *err)
{
    struct resolver self = {
        files, links, .steps_left = MAX_COPIES * (files->count + links->count) + COPY_ALLOWANCE};
    bool resolved = true;
    FOR_EACH_FILE (link, links)
        resolved = resolved && resolve(&self, link->name, link->source, 0, err);
    FOR_EACH_FILE (copy, &self.copies) {
        if (resolved)
            resolved = file_list_add(files, *copy, err);
        else
            data_file_release(copy);
    }
    free(self.copies.items);
    file_list_sort(files);
    return resolved;
}
