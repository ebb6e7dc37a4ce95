#include "checkpoint/checkpoint.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum { MAX_LISTED = 12 };

struct checkpoint *checkpoint_create(struct error *err)
{
    struct checkpoint *checkpoint = allocate(1, sizeof *checkpoint, err);
    if (checkpoint && !(checkpoint->metadata = json_object())) {
        error_set_memory(err);
        free(checkpoint);
        return NULL;
    }
    return checkpoint;
}

void checkpoint_own(struct checkpoint *checkpoint, void *owned, void (*release)(void *))
{
    if (checkpoint->owned)
        checkpoint->release(checkpoint->owned);
    checkpoint->owned = owned;
    checkpoint->release = release;
}

void checkpoint_destroy(struct checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    for (size_t i = 0; i < checkpoint->count; i++) {
        free(checkpoint->tensors[i].name);
        if (!checkpoint->is_view)
            free(checkpoint->tensors[i].data);
    }
    checkpoint_own(checkpoint, NULL, NULL);
    free(checkpoint->tensors);
    json_decref(checkpoint->metadata);
    free(checkpoint);
}

static bool measure(struct tensor *tensor, const char *name, const size_t *shape, struct error *err)
{
    if (tensor->rank > MAX_RANK)
        return fail_damaged(err, "tensor %s has more than %d dimensions", name, MAX_RANK);
    tensor->count = 1;
    for (size_t i = 0; i < tensor->rank; i++) {
        tensor->shape[i] = shape[i];
        tensor->count = size_product(tensor->count, shape[i]);
    }
    size_t bits = size_product(tensor->count, tensor->dtype->bits);
    tensor->bytes = bits / 8;
    return bits % 8 == 0 || fail_damaged(err, "tensor %s has an impossible shape", name);
}

enum tensor_role guess_role(const char *name, const struct dtype *dtype)
{
    if (dtype->kind != NUMBER_FLOAT)
        return ROLE_COUNTER;
    return ends_with(name, "running_mean") || ends_with(name, "running_var") ? ROLE_STATISTIC
                                                                             : ROLE_PARAMETER;
}

struct tensor *checkpoint_add(struct checkpoint *checkpoint, const char *prefix, const char *name,
                              const struct dtype *dtype, size_t rank, const size_t *shape,
                              struct error *err)
{
    struct tensor tensor = {.dtype = dtype, .rank = rank, .role = guess_role(name, dtype)};
    if (checkpoint->count == MAX_TENSORS) {
        error_set(err, ERROR_DAMAGED, 0, "more than the limit of %d tensors", MAX_TENSORS);
        return NULL;
    }
    struct tensor *tensors = grow(checkpoint->tensors, &checkpoint->capacity, checkpoint->count + 1,
                                  sizeof *tensors, err);
    if (!tensors)
        return NULL;
    checkpoint->tensors = tensors;
    if (!measure(&tensor, name, shape, err) ||
        !(tensor.name = format_text(err, "%s%s", prefix, name)))
        return NULL;
    tensors[checkpoint->count] = tensor;
    return &tensors[checkpoint->count++];
}

void tensor_share(struct tensor *tensor, const struct tensor *source)
{
    char *name = tensor->name;
    *tensor = *source;
    tensor->name = name;
}

bool view_add(struct checkpoint *view, const char *prefix, const struct tensor *tensor,
              struct error *err)
{
    struct tensor *added =
        checkpoint_add(view, prefix, tensor->name, tensor->dtype, tensor->rank, tensor->shape, err);
    view->is_view = true;
    if (added)
        tensor_share(added, tensor);
    return added != NULL;
}

bool view_add_all(struct checkpoint *view, const struct checkpoint *from, struct error *err)
{
    for (size_t i = 0; i < from->count; i++)
        if (!view_add(view, "", &from->tensors[i], err))
            return false;
    return true;
}

bool checkpoint_add_per_parameter(struct checkpoint *checkpoint, const char *prefix,
                                  const struct checkpoint *model, struct error *err)
{
    for (size_t i = 0; i < model->count; i++) {
        const struct tensor *tensor = &model->tensors[i];
        if (tensor->role == ROLE_PARAMETER &&
            !checkpoint_add(checkpoint, prefix, tensor->name, dtype_f32, tensor->rank,
                            tensor->shape, err))
            return false;
    }
    return true;
}

static int by_name(const void *first, const void *second)
{
    return strcmp(((const struct tensor *)first)->name, ((const struct tensor *)second)->name);
}

bool checkpoint_sort(struct checkpoint *checkpoint, struct error *err)
{
    if (checkpoint->count > 1)
        qsort(checkpoint->tensors, checkpoint->count, sizeof *checkpoint->tensors, by_name);
    for (size_t i = 1; i < checkpoint->count; i++)
        if (by_name(&checkpoint->tensors[i - 1], &checkpoint->tensors[i]) == 0)
            return fail_damaged(err, "two tensors are named %s", checkpoint->tensors[i].name);
    return true;
}

bool checkpoint_allocate(struct checkpoint *checkpoint, struct error *err)
{
    for (size_t i = 0; i < checkpoint->count; i++) {
        struct tensor *tensor = &checkpoint->tensors[i];
        if (!tensor->data && !tensor->backing && !(tensor->data = allocate(tensor->bytes, 1, err)))
            return false;
    }
    return checkpoint_sort(checkpoint, err);
}

struct checkpoint *checkpoint_outline(const struct checkpoint *model, struct error *err)
{
    struct checkpoint *checkpoint = checkpoint_create(err);
    bool made = checkpoint != NULL;
    for (size_t i = 0; made && i < model->count; i++) {
        const struct tensor *tensor = &model->tensors[i];
        made = checkpoint_add(checkpoint, "", tensor->name, tensor->dtype, tensor->rank,
                              tensor->shape, err);
        if (made)
            checkpoint->tensors[i].role = tensor->role;
    }
    return checkpoint_keep_if(checkpoint, made && checkpoint_sort(checkpoint, err));
}

struct checkpoint *checkpoint_like(const struct checkpoint *model, struct error *err)
{
    struct checkpoint *checkpoint = checkpoint_outline(model, err);
    return checkpoint_keep_if(checkpoint, checkpoint && checkpoint_allocate(checkpoint, err));
}

struct wanted_name {
    const char *prefix, *name;
};

static int against_name(const void *key, const void *element)
{
    const struct wanted_name *wanted = key;
    const char *name = ((const struct tensor *)element)->name;
    int order = strncmp(wanted->prefix, name, strlen(wanted->prefix));
    return order != 0 ? order : strcmp(wanted->name, name + strlen(wanted->prefix));
}

struct tensor *checkpoint_find_prefixed(const struct checkpoint *checkpoint, const char *prefix,
                                        const char *name)
{
    if (checkpoint->count == 0)
        return NULL;
    return bsearch(&(struct wanted_name){prefix, name}, checkpoint->tensors, checkpoint->count,
                   sizeof *checkpoint->tensors, against_name);
}

struct tensor *checkpoint_find(const struct checkpoint *checkpoint, const char *name)
{
    return checkpoint_find_prefixed(checkpoint, "", name);
}

bool tensor_same_shape(const struct tensor *first, const struct tensor *second)
{
    return first->rank == second->rank &&
           memcmp(first->shape, second->shape, first->rank * sizeof *first->shape) == 0;
}

json_t *tensor_shape_json(const struct tensor *tensor)
{
    json_t *shape = json_array();
    for (size_t i = 0; i < tensor->rank; i++)
        shape = json_appended(shape, json_integer((json_int_t)tensor->shape[i]));
    return shape;
}

struct shape_text tensor_describe(const struct tensor *tensor)
{
    struct shape_text shape = {""};
    append_text(shape.text, sizeof shape.text, "%s[", tensor->dtype->name);
    for (size_t i = 0; i < tensor->rank; i++)
        append_text(shape.text, sizeof shape.text, "%s%zu", i ? ", " : "", tensor->shape[i]);
    append_text(shape.text, sizeof shape.text, "]");
    return shape;
}

bool checkpoint_check_layout(const struct checkpoint *found, const struct checkpoint *wanted,
                             struct error *err)
{
    char list[sizeof err->message] = "";
    size_t faults = 0;
    for (size_t i = 0; i < wanted->count; i++) {
        const struct tensor *tensor = &wanted->tensors[i],
                            *other = checkpoint_find(found, tensor->name);
        if ((other && other->dtype == tensor->dtype && tensor_same_shape(other, tensor)) ||
            faults++ >= MAX_LISTED)
            continue;
        if (other)
            append_text(list, sizeof list, "; %s is %s, not %s", tensor->name,
                        tensor_describe(other).text, tensor_describe(tensor).text);
        else
            append_text(list, sizeof list, "; %s is missing", tensor->name);
    }
    for (size_t i = 0; i < found->count; i++)
        if (!checkpoint_find(wanted, found->tensors[i].name) && faults++ < MAX_LISTED)
            append_text(list, sizeof list, "; %s is extra", found->tensors[i].name);
    if (faults > MAX_LISTED)
        append_text(list, sizeof list, "; and %zu more", faults - MAX_LISTED);
    return faults == 0 || fail_damaged(err, "the tensors do not match: %s", list + strlen("; "));
}

/* It allocates nothing, so that a lack of memory cannot make a sound file look damaged. A program
 * that has loaded our library may have any locale. */
double checkpoint_number(const struct checkpoint *checkpoint, const char *key, double otherwise)
{
    const char *text = checkpoint_text(checkpoint, key);
    char *end;
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    const double number = strtod_l(text, &end, plain);
    freelocale(plain);
    return end > text && !*end && isfinite(number) ? number : otherwise;
}

bool checkpoint_get_json(const struct checkpoint *checkpoint, const char *key, json_t **json,
                         struct error *err)
{
    const char *text = checkpoint_text(checkpoint, key);
    *json = json_parse(text, strlen(text), err);
    return *json || err->kind == ERROR_DAMAGED;
}

bool checkpoint_set_text(struct checkpoint *checkpoint, const char *key, const char *text,
                         struct error *err)
{
    return json_object_set_new(checkpoint->metadata, key, json_string(text)) == 0 ||
           fail(err, "cannot record '%s': it is not UTF-8 text, or memory is short", key);
}

bool checkpoint_set_number(struct checkpoint *checkpoint, const char *key, double number,
                           struct error *err)
{
    bool whole = fabs(number) < 0x1p53 && number == floor(number);
    json_t *json = whole ? json_integer((json_int_t)number) : json_real_or_null(number);
    bool set = checkpoint_set_json(checkpoint, key, json, err);
    json_decref(json);
    return set;
}

bool checkpoint_set_json(struct checkpoint *checkpoint, const char *key, const json_t *json,
                         struct error *err)
{
    char *text = json_format(json, JSON_COMPACT | JSON_ENCODE_ANY, err);
    bool set = text && checkpoint_set_text(checkpoint, key, text, err);
    free(text);
    return set;
}

bool checkpoint_copy_metadata(struct checkpoint *to, const struct checkpoint *from,
                              struct error *err)
{
    json_object_clear(to->metadata);
    return json_object_update(to->metadata, from->metadata) == 0 || fail_memory(err);
}
