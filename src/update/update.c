#include "update/update.h"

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
    return !tensors || checkpoint_check_finite(tensors, err) ||
           fail_within(err, "training has diverged, so nothing is published; lower learning_rate");
}
