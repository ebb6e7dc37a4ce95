#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/any_format.h"
#include "library/bridge.h"

struct handed_over {
    struct fedavg_checkpoint public;
    struct checkpoint *checkpoint;
    char *metadata;
    struct fedavg_tensor items[];
};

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

void view_destroy(struct checkpoint *view)
{
    for (size_t i = 0; view && i < view->count; i++)
        view->tensors[i].data = NULL;
    checkpoint_destroy(view);
}

static bool view_add(struct checkpoint *view, const struct fedavg_tensor *item, struct error *err)
{
    static uint64_t nothing; /* Stands for the data of an empty tensor. */
    const struct dtype *dtype = item->dtype ? dtype_named(item->dtype) : NULL;
    if (!item->name || !dtype || (item->rank > 0 && !item->shape))
        return fail_usage(err, "tensor %s lacks a name, a known type or a shape",
                          item->name ? item->name : "(NULL)");
    struct tensor *tensor =
        checkpoint_add(view, "", item->name, dtype, item->rank, item->shape, err);
    return tensor && ((tensor->data = tensor->bytes > 0 ? item->data : &nothing) ||
                      fail_usage(err, "tensor %s has no data", item->name));
}

struct checkpoint *view_create(struct fedavg_tensors tensors, struct error *err)
{
    struct checkpoint *view = checkpoint_create(err);
    bool made = view != NULL;
    for (size_t i = 0; made && i < tensors.count; i++)
        made = view_add(view, &tensors.items[i], err);
    if (made && checkpoint_sort(view, err))
        return view;
    view_destroy(view);
    return NULL;
}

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
    for (size_t i = 0; i < checkpoint->count; i++) {
        const struct tensor *tensor = &checkpoint->tensors[i];
        self->items[i] = (struct fedavg_tensor){tensor->name, tensor->dtype->name, tensor->rank,
                                                tensor->shape, tensor->data};
    }
    self->checkpoint = checkpoint;
    self->public = (struct fedavg_checkpoint){{self->items, checkpoint->count}, self->metadata};
    return &self->public;
}

struct fedavg_checkpoint *fedavg_read(const char *path, struct fedavg_error *error)
{
    struct error err;
    return hand_over(checkpoint_load(path, &err), &err, error);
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

static bool take_metadata(struct checkpoint *view, const char *text, struct error *err)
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

bool fedavg_write(const char *path, const struct fedavg_checkpoint *checkpoint,
                  struct fedavg_error *error)
{
    struct error err;
    struct checkpoint *view = view_create(checkpoint->tensors, &err);
    bool written = view &&
                   (!checkpoint->metadata || take_metadata(view, checkpoint->metadata, &err)) &&
                   checkpoint_save(path, view, &err);
    view_destroy(view);
    return written || report_error(error, &err);
}
