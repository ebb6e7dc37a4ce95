#include "update/update.h"

#include <inttypes.h>

#include "checkpoint/checksum.h"

static bool attach(struct checkpoint *file, const char *key, json_t *content, struct error *err)
{
    json_object_del(file->metadata, key);
    if (!content)
        return true;
    json_t *wrapped = json_pack("{sO}", "content", content);
    const bool set = wrapped ? checkpoint_set_json(file, key, wrapped, err) : fail_memory(err);
    json_decref(wrapped);
    return set;
}

bool update_read_attached(const struct checkpoint *file, const char *key, json_t **content,
                          struct error *err)
{
    json_t *wrapped = NULL;
    const bool read = !*checkpoint_text(file, key) || checkpoint_get_json(file, key, &wrapped, err);
    *content = json_incref(json_object_get(wrapped, "content"));
    json_decref(wrapped);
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
           (is_sample_count(json_integer_at(scores, "samples")) ||
            (json_object_get(scores, SMALL_CELLS_KEY) && json_integer_at(scores, "samples") == 0));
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
    struct checkpoint *file = update->parts[MODEL];
    return update->delta == 0 ||
           (checkpoint_set_number(file, EPSILON_KEY, update->epsilon, err) &&
            checkpoint_set_number(file, DELTA_KEY, update->delta, err) &&
            (update->affordable == 0 ||
             checkpoint_set_number(file, AFFORDABLE_KEY, (double)update->affordable, err)));
}

bool update_write_metadata(const struct update *update, struct error *err)
{
    struct checkpoint *file = update->parts[MODEL];
    return checkpoint_set_number(file, "worker", (double)update->worker, err) &&
           checkpoint_set_number(file, "samples", (double)update->samples, err) &&
           write_guarantee(update, err) && attach(file, SCORES_KEY, update->scores, err) &&
           attach(file, FIGURES_KEY, update->figures, err) &&
           (update->steps == 0 || checkpoint_set_number(file, STEPS_KEY, update->steps, err)) &&
           counts_list(file, update->parts[COUNTS], err);
}

static bool check_metadata(const struct checkpoint *file, int64_t worker, struct error *err)
{
    const double samples = checkpoint_number(file, "samples", 0);
    if (checkpoint_number(file, "worker", -1) != (double)worker)
        return fail_damaged(err, "it was made by worker '%s'", checkpoint_text(file, "worker"));
    if (!(samples >= 1 && samples <= MAX_SAMPLES && samples == floor(samples)))
        return fail_damaged(err, "'%s' is no count of samples", checkpoint_text(file, "samples"));
    return checkpoint_number(file, STEPS_KEY, 1) > 0 ||
           fail_damaged(err, "'%s' is no count of steps", checkpoint_text(file, STEPS_KEY));
}

json_t *update_describe(const struct checkpoint *file, int64_t worker, struct error *err)
{
    json_t *scores = NULL, *figures = NULL;
    if (!check_metadata(file, worker, err) ||
        !update_read_attached(file, SCORES_KEY, &scores, err) ||
        !update_read_attached(file, FIGURES_KEY, &figures, err))
        return json_keep_if(scores, false);
    return json_build(err, "{sI sI ss sf so* so*}", "worker", (json_int_t)worker, "samples",
                      (json_int_t)checkpoint_number(file, "samples", 0), CHECKSUM_KEY,
                      checkpoint_text(file, CHECKSUM_KEY), "steps",
                      checkpoint_number(file, STEPS_KEY, 1), "scores", scores, "figures", figures);
}

struct weights update_weights(const struct config *config, const json_t *description)
{
    const double weight =
                     config_weighs_equally(config) ? 1 : json_number_at(description, "samples"),
                 steps = json_number_at(description, "steps");
    if (steps <= 0 || !strategy_of(config)->divides_by_steps)
        return (struct weights){weight, weight, weight};
    return (struct weights){weight, weight / steps, weight * steps};
}

void update_strip_metadata(json_t *metadata)
{
    static const char *const keys[] = {"worker",    "encoding",   BASIS_KEY,       STEPS_KEY,
                                       COUNTS_KEY,  SUMMANDS_KEY, LAST_WORKER_KEY, SCORES_KEY,
                                       FIGURES_KEY, MESSAGES_KEY};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        json_object_del(metadata, keys[i]);
}

bool check_not_diverged(const struct checkpoint *tensors, struct error *err)
{
    if (checkpoint_check_finite(tensors, err))
        return true;
    if (err->kind != ERROR_DAMAGED)
        return false;
    err->kind = ERROR_DIVERGED;
    return fail_within(err, "training has diverged, so nothing is published");
}
