#include "federation/local_tensors.h"

#include <fnmatch.h>
#include <string.h>

#include "federation/client_state.h"

static bool matches(const struct config *config, size_t pattern, const char *name)
{
    return fnmatch(json_string_value(json_array_get(config->local_tensors, pattern)), name, 0) == 0;
}

bool is_local_tensor(const struct config *config, const char *name)
{
    for (size_t pattern = 0; pattern < json_array_size(config->local_tensors); pattern++)
        if (matches(config, pattern, name))
            return config_personalizes(config);
    return false;
}

/* A mistyped pattern would send what was meant to stay at home. */
static bool check_patterns(const struct config *config, const struct checkpoint *model,
                           struct error *err)
{
    for (size_t pattern = 0; pattern < json_array_size(config->local_tensors); pattern++) {
        size_t i = 0;
        while (i < model->count && !matches(config, pattern, model->tensors[i].name))
            i++;
        if (i == model->count)
            return fail_usage(
                err,
                "local_tensors has '%.200s', which is no tensor's whole name; write * "
                "for any text, and several patterns as [first, second]",
                json_string_value(json_array_get(config->local_tensors, pattern)));
    }
    return true;
}

bool local_tensors_start(struct local_tensors *self, const struct config *config,
                         const struct checkpoint *model, struct error *err)
{
    *self = (struct local_tensors){checkpoint_create(err)};
    bool picked = self->view && check_patterns(config, model, err);
    for (size_t i = 0; picked && i < model->count; i++)
        if (is_local_tensor(config, model->tensors[i].name))
            picked = view_add(self->view, LOCAL_PREFIX, &model->tensors[i], err);
    return picked &&
           (self->view->count < max_size(model->count, 1) ||
            fail_usage(err, "local_tensors leaves no tensor to share; use exchange: none")) &&
           (self->first = checkpoint_like(self->view, err)) &&
           checkpoint_copy(self->first, self->view, err);
}

void local_tensors_release(struct local_tensors *self)
{
    checkpoint_destroy(self->view);
    checkpoint_destroy(self->first);
    *self = (struct local_tensors){0};
}

bool local_tensors_save(const struct local_tensors *self, struct checkpoint *view,
                        struct error *err)
{
    return view_add_all(view, self->view, err);
}

bool local_tensors_restore(const struct local_tensors *self, struct checkpoint *state,
                           struct error *err)
{
    return state ? client_state_take(state, self->view, err)
                 : checkpoint_copy(self->view, self->first, err);
}

struct checkpoint *local_tensors_join(const struct checkpoint *state,
                                      const struct checkpoint *shared, struct error *err)
{
    struct checkpoint *whole = checkpoint_create(err);
    bool joined = whole && view_add_all(whole, shared, err);
    for (size_t i = 0; joined && state && i < state->count; i++) {
        struct tensor tensor = state->tensors[i];
        if (!starts_with(tensor.name, LOCAL_PREFIX))
            continue;
        tensor.name += strlen(LOCAL_PREFIX);
        joined = view_add(whole, "", &tensor, err);
    }
    return checkpoint_keep_if(whole, joined && checkpoint_sort(whole, err));
}
