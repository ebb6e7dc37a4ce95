#include "library/own_rule.h"

#include <stdlib.h>

#include "library/bridge.h"
#include "update/update.h"

static char *format_attached(const struct checkpoint *file, const char *key, struct error *err)
{
    json_t *figures;
    if (!update_read_attached(file, key, &figures, err))
        return NULL;
    char *text = figures ? json_format(figures, 0, err) : duplicate("{}", err);
    json_decref(figures);
    return text;
}

static void *load_whole(const struct tensor *tensor, struct error *err)
{
    struct tensor whole = *tensor;
    if ((whole.data = allocate(tensor->bytes, 1, err)) && tensor_copy(&whole, tensor, err))
        return whole.data;
    free(whole.data);
    return NULL;
}

static bool load_update(struct fedavg_update *update, const struct checkpoint *file, size_t tensor,
                        struct error *err)
{
    update->worker = (int64_t)checkpoint_number(file, "worker", -1);
    update->samples = (int64_t)checkpoint_number(file, "samples", 0);
    return (update->logged = format_attached(file, FIGURES_KEY, err)) &&
           (update->evaluated = format_attached(file, SCORES_KEY, err)) &&
           (update->data = load_whole(&file->tensors[tensor], err));
}

bool apply_own_rule(void *calls, const struct reduction *models, size_t tensor, struct error *err)
{
    const struct fedavg_trainer *trainer = calls;
    const struct tensor *target = &models->result->tensors[tensor];
    struct tensor result = *target;
    struct fedavg_tensor parent = describe_tensor(target);
    struct fedavg_update *updates = allocate(models->count, sizeof *updates, err);
    result.data = allocate(result.bytes, 1, err);
    parent.data = load_whole(&models->parent->tensors[tensor], err);
    bool done = updates && result.data && parent.data;
    for (size_t i = 0; done && i < models->count; i++)
        done = load_update(&updates[i], models->terms[i].parts[MODEL], tensor, err);
    done = done &&
           (trainer->aggregate(trainer->context, &parent, updates, models->count, result.data) ||
            fail(err, "the caller's own rule failed on %s", target->name)) &&
           (slice_check_finite(target, result.data, result.count, err) ||
            fail(err, "the caller's own rule gave %s a NaN or an infinity", target->name)) &&
           tensor_copy(target, &result, err);
    for (size_t i = 0; updates && i < models->count; i++) {
        free((void *)updates[i].logged);
        free((void *)updates[i].evaluated);
        free(updates[i].data);
    }
    free(updates);
    free(parent.data);
    free(result.data);
    return done;
}
