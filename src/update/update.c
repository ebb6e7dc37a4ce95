#include "update/update.h"

#include <string.h>

#include "checkpoint/compare.h"

bool update_write_metadata(const struct update *update, struct error *err)
{
    struct checkpoint *file = update->tensors;
    return checkpoint_set_number(file, "worker", (double)update->worker, err) &&
           checkpoint_set_number(file, "samples", (double)update->samples, err) &&
           checkpoint_set_text(file, "parent", update->base, err) &&
           (!*update->encoding || checkpoint_set_text(file, "encoding", update->encoding, err));
}

bool update_read_metadata(struct update *update, struct error *err)
{
    const struct checkpoint *file = update->tensors;
    const double samples = checkpoint_number(file, "samples", 0);
    if (checkpoint_number(file, "worker", -1) != (double)update->worker)
        return fail_damaged(err, "it was made by worker '%s'", checkpoint_text(file, "worker"));
    if (!(samples >= 1 && samples <= MAX_SAMPLES && samples == floor(samples)))
        return fail_damaged(err, "'%s' is no count of samples", checkpoint_text(file, "samples"));
    update->samples = (int64_t)samples;
    update->base = checkpoint_text(file, "parent");
    update->encoding = checkpoint_text(file, "encoding");
    return true;
}

void update_strip_metadata(json_t *metadata)
{
    json_object_del(metadata, "worker");
    json_object_del(metadata, "encoding");
}

bool check_not_diverged(const struct checkpoint *tensors, struct error *err)
{
    if (!tensors || checkpoint_check_finite(tensors, err))
        return true;
    err->kind = ERROR_DIVERGED;
    return fail_within(err, "training has diverged, so nothing is published");
}

/* The bits of floats without a sign are in their order, and a maximum of integers is vectorised. */
static double largest_f32_change(const float *from, const float *to, size_t count)
{
    int32_t largest = 0, bits;
    for (size_t i = 0; i < count; i++) {
        const float change = fabsf(to[i] - from[i]);
        memcpy(&bits, &change, sizeof bits);
        largest = bits > largest ? bits : largest;
    }
    float result;
    memcpy(&result, &largest, sizeof result);
    return result;
}

double largest_change(const struct checkpoint *from, const struct checkpoint *to)
{
    struct comparison all = {0};
    for (size_t i = 0; i < from->count; i++) {
        const struct tensor *a = &from->tensors[i], *b = &to->tensors[i];
        if (a->dtype == dtype_f32)
            all.largest_difference =
                fmax(all.largest_difference, largest_f32_change(a->data, b->data, a->count));
        else if (a->role != ROLE_COUNTER)
            compare_slices(&all, a->dtype, a->data, b->dtype, b->data, a->count);
    }
    return all.largest_difference;
}
