#include "offline/average.h"

#include <stdlib.h>

#include "aggregate/reduce.h"
#include "checkpoint/any_format.h"
#include "checkpoint/roles.h"

struct average {
    const struct average_request *request;
    struct checkpoint **files;
    double *weights;
    struct checkpoint *result;
    struct contribution *terms;
};

static bool choose_weights(struct average *self, struct error *err)
{
    const struct average_request *request = self->request;
    bool counted = true;
    double samples = 0, total = 0;
    for (size_t i = 0; i < request->count; i++) {
        samples += self->weights[i] = checkpoint_number(self->files[i], "samples", 0);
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
    static const char dropped[] =
        "run round worker parent samples contributors companion incidents site_scores "
        "site_figures compressed_change dealt_with " TRIMMED_KEY;
    json_t *metadata = self->result->metadata, *value;
    const char *key;
    void *next;
    if (!checkpoint_copy_metadata(self->result, self->files[0], err))
        return false;
    for (size_t i = 0; i < self->request->count; i++)
        json_object_foreach_safe (metadata, next, key, value)
            if (is_among(key, dropped) ||
                !json_equal(value, json_object_get(self->files[i]->metadata, key)))
                json_object_del(metadata, key);
    return true;
}

/* Adds the tensors that the result lacks, and checks the others against it. */
static bool merge_layout(struct average *self, size_t index, struct error *err)
{
    const struct checkpoint *file = self->files[index];
    struct checkpoint known = *self->result;
    if (!self->request->partial && index > 0 && !checkpoint_check_layout(file, self->files[0], err))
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
    return checkpoint_sort(self->result, err) && roles_read(self->result, err);
}

/* The files are checked as they are averaged, which saves reading them twice. */
static bool check_files(struct average *self, struct error *err)
{
    for (size_t i = 0; i < self->request->count; i++)
        if (!checkpoint_verify(self->files[i], err))
            return false;
    return true;
}

static bool fill_result(struct average *self, struct error *err)
{
    struct reduction job = {self->request->method, self->terms, .result = self->result,
                            .may_overflow = true};
    for (size_t i = 0; i < self->request->count; i++)
        if (self->weights[i] > 0)
            self->terms[job.count++] =
                (struct contribution){{self->files[i]}, {self->weights[i], self->weights[i]}};
    for (size_t i = 0; i < self->result->count; i++) {
        const struct tensor *tensor = &self->result->tensors[i];
        size_t present = 0;
        for (size_t term = 0; term < job.count; term++)
            present += checkpoint_find(self->terms[term].parts[MODEL], tensor->name) != NULL;
        if (tensor->role != ROLE_COUNTER && !check_is_robust(&job.options, present, err))
            return fail_within(err, "tensor %s", tensor->name);
    }
    return reduce(job, err) && check_files(self, err);
}

static bool write_result(struct average *self, struct error *err)
{
    const char *path = self->request->output;
    if (names_pth_file(path)) /* It cannot be written out of order, so it is made in memory. */
        return checkpoint_allocate(self->result, err) && fill_result(self, err) &&
               checkpoint_save(path, self->result, err);
    struct output output;
    struct safetensors_writer writer;
    if (!output_begin(&output, user_paths(), path, err))
        return false;
    const bool filled =
        safetensors_begin(&writer, &output, self->result, err) && fill_result(self, err);
    return output_finish(&output, safetensors_end(&writer, filled, err), PUT_REPLACE, err);
}

static bool check_holds_weights(const struct checkpoint *file, const char *path, struct error *err)
{
    const char *encoding = checkpoint_text(file, "encoding");
    return !*checkpoint_text(file, "worker") || !*encoding ||
           fail_usage(err, "%s is an update under compression: %s, and holds no weights", path,
                      encoding);
}

static bool run(struct average *self, struct error *err)
{
    const struct average_request *request = self->request;
    for (size_t i = 0; i < request->count; i++)
        if (!refuse_overwrite(request->paths[i], request->output, err) ||
            !(self->files[i] = checkpoint_open_any(user_paths(), request->paths[i], err)) ||
            !check_holds_weights(self->files[i], request->paths[i], err))
            return false;
    bool alike = keep_common_metadata(self, err) && choose_weights(self, err);
    for (size_t i = 0; alike && i < request->count; i++)
        alike = merge_layout(self, i, err);
    if (!alike) {
        (void)check_files(self, err); /* If one is damaged, that is the cause to name. */
        return false;
    }
    return write_result(self, err);
}

bool average_files(const struct average_request *request, struct error *err)
{
    struct average self = {request, allocate(request->count, sizeof(struct checkpoint *), err),
                           allocate(request->count, sizeof *self.weights, err),
                           checkpoint_create(err),
                           allocate(request->count, sizeof *self.terms, err)};
    const bool done = self.files && self.weights && self.result && self.terms && run(&self, err);
    for (size_t i = 0; self.files && i < request->count; i++)
        checkpoint_destroy(self.files[i]);
    checkpoint_destroy(self.result);
    free(self.files);
    free(self.weights);
    free(self.terms);
    return done;
}
