#include "offline/average.h"

#include <stdlib.h>
#include <string.h>

#include "aggregate/aggregator.h"
#include "aggregate/sum.h"
#include "checkpoint/any_format.h"
#include "checkpoint/compare.h"

struct average {
    const struct average_request *request;
    struct stored *files;
    double *weights;
    struct checkpoint *result;

    /* The tensor in hand, and the files that have it. */
    const struct tensor *tensor;
    size_t *holders, holder_count;
    double sums[SLICE_ELEMENTS], slice[SLICE_ELEMENTS];
};

static bool read_slice(void *context, size_t holder, size_t unused, size_t first, size_t count,
                       void *into, struct error *err)
{
    (void)unused;
    const struct average *self = context;
    struct stored *file = &self->files[self->holders[holder]];
    return stored_read(file, checkpoint_find(file->checkpoint, self->tensor->name), first, count,
                       into, err);
}

static const void *average_slice(void *context, const struct tensor *tensor, size_t first,
                                 size_t count, struct error *err)
{
    struct average *self = context;
    self->tensor = tensor;
    self->holder_count = 0;
    for (size_t i = 0; i < self->request->count; i++)
        if (self->weights[i] > 0 && checkpoint_find(self->files[i].checkpoint, tensor->name))
            self->holders[self->holder_count++] = i;
    if (is_reduced(&self->request->method, tensor))
        return reduce_slice(&self->request->method, tensor->dtype, 0, first, count,
                            self->holder_count, read_slice, self, self->slice, err)
                   ? self->slice
                   : NULL;
    double total = 0;
    for (size_t i = 0; i < self->holder_count; i++) {
        if (!read_slice(self, i, 0, first, count, self->slice, err))
            return NULL;
        sum_add(tensor->dtype, self->sums, self->slice, count, self->weights[self->holders[i]],
                i == 0);
        total += self->weights[self->holders[i]];
    }
    sum_finish(tensor->dtype, self->slice, self->sums, count, total);
    return self->slice;
}

static bool choose_weights(struct average *self, struct error *err)
{
    const struct average_request *request = self->request;
    bool counted = true;
    double samples = 0, total = 0;
    for (size_t i = 0; i < request->count; i++) {
        samples += self->weights[i] = checkpoint_number(self->files[i].checkpoint, "samples", 0);
        counted &= self->weights[i] > 0;
    }
    for (size_t i = 0; i < request->count; i++) {
        if (request->weights || !counted)
            self->weights[i] = request->weights ? request->weights[i] : 1;
        total += self->weights[i];
    }
    return ((total > 0 && isfinite(total)) ||
            fail_usage(err, "the weights must add up to a number above 0")) &&
           (!counted || checkpoint_set_number(self->result, "samples", samples, err));
}

/* What all the files say alike still holds, except where they stood in a run. */
static bool keep_common_metadata(struct average *self, struct error *err)
{
    static const char *const dropped[] = {"run",     "round",        "worker",    "parent",
                                          "samples", "contributors", "companion", "incidents"};
    json_t *metadata = self->result->metadata, *value;
    const char *key;
    void *next;
    if (!checkpoint_copy_metadata(self->result, self->files[0].checkpoint, err))
        return false;
    for (size_t i = 0; i < COUNT_OF(dropped); i++)
        json_object_del(metadata, dropped[i]);
    for (size_t i = 1; i < self->request->count; i++)
        json_object_foreach_safe (metadata, next, key, value)
            if (!json_equal(value, json_object_get(self->files[i].checkpoint->metadata, key)))
                json_object_del(metadata, key);
    return true;
}

/* Adds the tensors that the result lacks, and checks the others against it. */
static bool merge_layout(struct average *self, size_t index, struct error *err)
{
    const struct checkpoint *file = self->files[index].checkpoint;
    struct checkpoint known = *self->result;
    if (!self->request->partial && index > 0 &&
        !checkpoint_check_layout(file, self->files[0].checkpoint, err))
        return fail_within(err, "%s, against %s (--partial allows missing tensors)",
                           self->request->paths[index], self->request->paths[0]);
    for (size_t i = 0; self->weights[index] > 0 && i < file->count; i++) {
        const struct tensor *tensor = &file->tensors[i];
        known.tensors = self->result->tensors;
        const struct tensor *other = checkpoint_find(&known, tensor->name);
        if (tensor->dtype->kind == NUMBER_OPAQUE)
            return fail(err, "%s: tensor %s is %s, which cannot be averaged",
                        self->request->paths[index], tensor->name, tensor->dtype->name);
        if (other && (other->dtype != tensor->dtype || !tensor_same_shape(other, tensor)))
            return fail(err, "%s: tensor %s is %s, but %s in an earlier file",
                        self->request->paths[index], tensor->name, tensor_describe(tensor).text,
                        tensor_describe(other).text);
        if (!other && !checkpoint_add(self->result, "", tensor->name, tensor->dtype, tensor->rank,
                                      tensor->shape, err))
            return false;
    }
    return checkpoint_sort(self->result, err);
}

/* The files are checked as they are averaged, which saves reading them twice. */
static bool check_files(struct average *self, struct error *err)
{
    for (size_t i = 0; i < self->request->count; i++)
        if (!stored_check(&self->files[i], err))
            return false;
    return true;
}

/* A .pth file cannot be written out of order, so it is made in memory. */
static bool write_pth(struct average *self, struct error *err)
{
    if (!checkpoint_allocate(self->result, err))
        return false;
    for (size_t i = 0; i < self->result->count; i++) {
        const struct tensor *tensor = &self->result->tensors[i];
        for (size_t at = 0, width = tensor->dtype->bits / 8; at < tensor->count;
             at += SLICE_ELEMENTS) {
            size_t count = min_size(SLICE_ELEMENTS, tensor->count - at);
            if (!average_slice(self, tensor, at, count, err))
                return false;
            memcpy((char *)tensor->data + at * width, self->slice, count * width);
        }
    }
    return check_files(self, err) && checkpoint_save(self->request->output, self->result, err);
}

static bool run(struct average *self, struct error *err)
{
    const struct average_request *request = self->request;
    for (size_t i = 0; i < request->count; i++)
        if (!refuse_overwrite(request->paths[i], request->output, err) ||
            !stored_open_unchecked(&self->files[i], user_paths(), request->paths[i], err))
            return false;
    bool alike = keep_common_metadata(self, err) && choose_weights(self, err);
    for (size_t i = 0; alike && i < request->count; i++)
        alike = merge_layout(self, i, err);
    if (!alike) {
        (void)check_files(self, err); /* If one is damaged, that is the cause to name. */
        return false;
    }
    struct output output;
    if (names_pth_file(request->output))
        return write_pth(self, err);
    return output_begin(&output, user_paths(), request->output, err) &&
           output_finish(&output,
                         safetensors_write(&output, self->result, average_slice, self, err) &&
                             check_files(self, err),
                         PUT_REPLACE, err);
}

bool average_files(const struct average_request *request, struct error *err)
{
    struct average *self = allocate(1, sizeof *self, err);
    if (!self)
        return false;
    self->request = request;
    bool done = (self->files = allocate(request->count, sizeof *self->files, err)) &&
                (self->weights = allocate(request->count, sizeof *self->weights, err)) &&
                (self->holders = allocate(request->count, sizeof *self->holders, err)) &&
                (self->result = checkpoint_create(err)) && run(self, err);
    for (size_t i = 0; self->files && i < request->count; i++)
        stored_close(&self->files[i]);
    checkpoint_destroy(self->result);
    free(self->files);
    free(self->weights);
    free(self->holders);
    free(self);
    return done;
}
