#include "checkpoint/roles.h"

#include <string.h>

/* Those that a float can have. */
static const char *const role_names[] = {
    [ROLE_PARAMETER] = "parameter", [ROLE_STATISTIC] = "statistic", [ROLE_UNBOUNDED] = "unbounded"};

bool roles_write(struct checkpoint *checkpoint, struct error *err)
{
    json_t *roles = json_object();
    bool listed = roles != NULL;
    for (size_t i = 0; listed && i < checkpoint->count; i++) {
        const struct tensor *tensor = &checkpoint->tensors[i];
        if (tensor->role != guess_role(tensor->name, tensor->dtype))
            listed =
                !json_object_set_new(roles, tensor->name, json_string(role_names[tensor->role]));
    }
    json_object_del(checkpoint->metadata, ROLES_KEY);
    const bool written =
        (listed || fail_memory(err)) &&
        (json_object_size(roles) == 0 || checkpoint_set_json(checkpoint, ROLES_KEY, roles, err));
    json_decref(roles);
    return written;
}

bool roles_read(struct checkpoint *checkpoint, struct error *err)
{
    json_t *roles = NULL;
    if (*checkpoint_text(checkpoint, ROLES_KEY) &&
        !checkpoint_get_json(checkpoint, ROLES_KEY, &roles, err))
        return false;
    for (size_t i = 0; roles && i < checkpoint->count; i++) {
        struct tensor *tensor = &checkpoint->tensors[i];
        for (size_t role = 0; tensor->role != ROLE_COUNTER && role < COUNT_OF(role_names); role++)
            if (strcmp(json_text_at(roles, tensor->name), role_names[role]) == 0)
                tensor->role = (enum tensor_role)role;
    }
    json_decref(roles);
    return true;
}

void roles_copy(struct checkpoint *to, const struct checkpoint *from)
{
    for (size_t i = 0; i < to->count; i++)
        to->tensors[i].role = from->tensors[i].role;
}
