#include "library/bridge.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/any_format.h"

bool report_error(struct fedavg_error *error, const struct error *err)
{
    static const int statuses[] = {
        [ERROR_FAILED] = FEDAVG_FAILED,  [ERROR_USAGE] = FEDAVG_USAGE,
        [ERROR_DAMAGED] = FEDAVG_FAILED, [ERROR_STOPPED] = FEDAVG_STOPPED,
        [ERROR_STALE] = FEDAVG_FAILED,   [ERROR_DIVERGED] = FEDAVG_FAILED};
    if (error) {
        error->status = statuses[err->kind];
        snprintf(error->message, sizeof error->message, "%s", err->message);
    }
    return false;
}

static struct fedavg_slice slice_for(const struct lender *lender, const struct tensor *tensor,
                                     struct slice slice)
{
    return (struct fedavg_slice){lender->part, tensor->offset, slice.first, slice.count};
}

static bool read_lent(void *context, const struct tensor *tensor, struct slice slice, void *into,
                      struct error *err)
{
    const struct lender *self = context;
    const struct fedavg_slice wanted = slice_for(self, tensor, slice);
    return self->calls->read(self->calls->context, &wanted, into) ||
           fail(err, "the caller could not give tensor %s", tensor->name);
}

static bool write_lent(void *context, const struct tensor *tensor, struct slice slice,
                       const void *from, struct error *err)
{
    const struct lender *self = context;
    const struct fedavg_slice given = slice_for(self, tensor, slice);
    return self->calls->write(self->calls->context, &given, from) ||
           fail(err, "the caller could not take tensor %s", tensor->name);
}

void lender_start(struct lender *lender, const struct fedavg_trainer *calls, int part)
{
    *lender = (struct lender){{read_lent, write_lent, lender}, calls, part};
}

bool view_extend(struct checkpoint *view, struct fedavg_tensors tensors,
                 const struct lender *lender, struct error *err)
{
    static uint64_t nothing; /* Stands for the data of an empty tensor. */
    view->is_view = true;
    for (size_t i = 0; i < tensors.count; i++) {
        const struct fedavg_tensor *item = &tensors.items[i];
        const struct dtype *dtype = item->dtype ? dtype_named(item->dtype) : NULL;
        if (!item->name || !dtype || (item->rank > 0 && !item->shape))
            return fail_usage(err, "tensor %s lacks a name, a known type or a shape",
                              item->name ? item->name : "(NULL)");
        struct tensor *tensor =
            checkpoint_add(view, "", item->name, dtype, item->rank, item->shape, err);
        if (!tensor)
            return false;
        tensor->data = tensor->bytes > 0 ? item->data : &nothing;
        tensor->offset = i;
        tensor->backing = lender && lender->calls->read ? &lender->backing : NULL;
        if (!tensor->data && !tensor->backing)
            return fail_usage(err, "tensor %s has no data", item->name);
    }
    return true;
}

struct checkpoint *view_create(struct fedavg_tensors tensors, const struct lender *lender,
                               struct error *err)
{
    struct checkpoint *view = checkpoint_create(err);
    return checkpoint_keep_if(view, view && view_extend(view, tensors, lender, err) &&
                                        checkpoint_sort(view, err));
}

bool take_metadata(struct checkpoint *view, const char *text, struct error *err)
{
    json_t *metadata = json_parse(text, strlen(text), err), *value;
    if (!metadata && err->kind != ERROR_DAMAGED)
        return false;
    const char *key;
    bool taken = json_is_object(metadata);
    json_object_foreach (metadata, key, value)
        taken = taken && json_is_string(value) && json_object_set(view->metadata, key, value) == 0;
    json_decref(metadata);
    return taken || fail_usage(err, "the metadata must be a JSON object of strings");
}

struct checkpoint *copy_whole(const struct checkpoint *source, struct error *err)
{
    struct checkpoint *copy = checkpoint_like(source, err);
    return checkpoint_keep_if(copy, copy && checkpoint_copy(copy, source, err) &&
                                        checkpoint_copy_metadata(copy, source, err));
}

struct handed_over {
    struct fedavg_checkpoint public;
    struct checkpoint *checkpoint;
    char *metadata;
    struct fedavg_tensor items[];
};

struct fedavg_checkpoint *hand_over(struct checkpoint *checkpoint, struct error *err,
                                    struct fedavg_error *error)
{
    struct handed_over *self =
        checkpoint ? allocate(1, sizeof *self + checkpoint->count * sizeof *self->items, err)
                   : NULL;
    if (!self || !(self->metadata = json_format(checkpoint->metadata, 0, err))) {
        report_error(error, err);
        checkpoint_destroy(checkpoint);
        free(self);
        return NULL;
    }
    for (size_t i = 0; i < checkpoint->count; i++)
        self->items[i] = describe_tensor(&checkpoint->tensors[i]);
    self->checkpoint = checkpoint;
    self->public = (struct fedavg_checkpoint){{self->items, checkpoint->count}, self->metadata};
    return &self->public;
}

void fedavg_release(struct fedavg_checkpoint *checkpoint)
{
    struct handed_over *self = (struct handed_over *)checkpoint;
    if (self) {
        checkpoint_destroy(self->checkpoint);
        free(self->metadata);
    }
    free(self);
}

struct fedavg_checkpoint *fedavg_read(const char *path, struct fedavg_error *error)
{
    struct error err;
    return hand_over(checkpoint_load(path, &err), &err, error);
}

bool fedavg_write(const char *path, const struct fedavg_checkpoint *checkpoint,
                  struct fedavg_error *error)
{
    struct error err;
    struct checkpoint *view = view_create(checkpoint->tensors, NULL, &err);
    bool written = view &&
                   (!checkpoint->metadata || take_metadata(view, checkpoint->metadata, &err)) &&
                   checkpoint_save(path, view, &err);
    checkpoint_destroy(view);
    return written || report_error(error, &err);
}
