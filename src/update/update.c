#include "update/update.h"

#include <inttypes.h>
#include <string.h>

#include "aggregate/strategy.h"
#include "checkpoint/slices.h"

/* A leader of version 1.0 passes these keys on to the global model, and its workers then send them
 * back as their own. So each names the model that it goes with. */
static bool attach(const struct update *update, const char *key, json_t *content, struct error *err)
{
    json_object_del(update->tensors->metadata, key);
    if (!content)
        return true;
    json_t *labelled = json_pack("{ss sO}", "parent", update->base, "content", content);
    const bool set =
        labelled ? checkpoint_set_json(update->tensors, key, labelled, err) : fail_memory(err);
    json_decref(labelled);
    return set;
}

bool update_read_attached(const struct checkpoint *file, const char *key, json_t **content,
                          struct error *err)
{
    json_t *labelled = NULL;
    const bool read =
        !*checkpoint_text(file, key) || checkpoint_get_json(file, key, &labelled, err);
    const bool current =
        strcmp(json_text_at(labelled, "parent"), checkpoint_text(file, "parent")) == 0;
    *content = current ? json_incref(json_object_get(labelled, "content")) : NULL;
    json_decref(labelled);
    return read;
}

static bool is_sample_count(int64_t samples)
{
    return samples >= 1 && (double)samples <= MAX_SAMPLES;
}

bool check_samples(int64_t samples, struct error *err)
{
    return is_sample_count(samples) ||
           fail_usage(err, "samples is %" PRId64 ", but must be from 1 to %.0f", samples,
                      MAX_SAMPLES);
}

bool scores_are_usable(const json_t *scores, int64_t id)
{
    return json_integer_at(scores, "worker") == id &&
           is_sample_count(json_integer_at(scores, "samples"));
}

bool guarantee_include(struct checkpoint *model, const struct checkpoint *part, struct error *err)
{
    const double epsilon = checkpoint_number(part, EPSILON_KEY, -1),
                 affordable = checkpoint_number(part, AFFORDABLE_KEY, INFINITY);
    return (epsilon <= checkpoint_number(model, EPSILON_KEY, -1) ||
            (checkpoint_set_number(model, EPSILON_KEY, epsilon, err) &&
             checkpoint_set_text(model, DELTA_KEY, checkpoint_text(part, DELTA_KEY), err))) &&
           (affordable >= checkpoint_number(model, AFFORDABLE_KEY, INFINITY) ||
            checkpoint_set_number(model, AFFORDABLE_KEY, affordable, err));
}

static bool write_guarantee(const struct update *update, struct error *err)
{
    struct checkpoint *file = update->tensors;
    return update->delta == 0 ||
           (checkpoint_set_number(file, EPSILON_KEY, update->epsilon, err) &&
            checkpoint_set_number(file, DELTA_KEY, update->delta, err) &&
            (update->affordable == 0 ||
             checkpoint_set_number(file, AFFORDABLE_KEY, (double)update->affordable, err)));
}

bool update_write_metadata(const struct update *update, struct error *err)
{
    struct checkpoint *file = update->tensors;
    return checkpoint_set_number(file, "worker", (double)update->worker, err) &&
           checkpoint_set_number(file, "samples", (double)update->samples, err) &&
           checkpoint_set_text(file, "parent", update->base, err) && write_guarantee(update, err) &&
           attach(update, SCORES_KEY, update->scores, err) &&
           attach(update, FIGURES_KEY, update->figures, err) &&
           (update->steps == 0 || checkpoint_set_number(file, STEPS_KEY, update->steps, err)) &&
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
    if (!(checkpoint_number(file, STEPS_KEY, 1) > 0))
        return fail_damaged(err, "'%s' is no count of steps", checkpoint_text(file, STEPS_KEY));
    update->samples = (int64_t)samples;
    update->base = checkpoint_text(file, "parent");
    update->encoding = checkpoint_text(file, "encoding");
    return true;
}

void update_strip_metadata(json_t *metadata)
{
    json_object_del(metadata, "worker");
    json_object_del(metadata, "encoding");
    json_object_del(metadata, BASIS_KEY);
    json_object_del(metadata, STEPS_KEY);
    json_object_del(metadata, SUMMANDS_KEY);
    json_object_del(metadata, LAST_WORKER_KEY);
    json_object_del(metadata, SCORES_KEY);
    json_object_del(metadata, FIGURES_KEY);
}

bool check_not_diverged(const struct checkpoint *tensors, struct error *err)
{
    if (!tensors || checkpoint_check_finite(tensors, err))
        return true;
    if (err->kind != ERROR_DAMAGED)
        return false;
    err->kind = ERROR_DIVERGED;
    return fail_within(err, "training has diverged, so nothing is published");
}
