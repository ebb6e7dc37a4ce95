#include "train/tensors.h"

#include <stdlib.h>

struct checkpoint *state_dict_create(const struct network *network, struct error *err)
{
    struct checkpoint *state_dict = checkpoint_create(err);
    bool made = state_dict != NULL;
    for (size_t i = 0; made && i < network->parameter_count; i++) {
        const struct parameter *parameter = network->parameters[i];
        made = checkpoint_add(state_dict, "", parameter->name,
                              parameter->role == ROLE_COUNTER ? dtype_i64 : dtype_f32,
                              parameter->rank, parameter->shape, err);
        if (made)
            state_dict->tensors[i].role = parameter->role;
    }
    return checkpoint_keep_if(state_dict, made && checkpoint_allocate(state_dict, err));
}

bool layout_of_network(struct layout *layout, const struct network *network, struct error *err)
{
    *layout =
        (struct layout){state_dict_create(network, err),
                        allocate(network->parameter_count, sizeof *layout->entries, err),
                        .head = network_head(network), .native_floats = network->parameter_floats};
    if (!layout->state_dict || !layout->entries)
        return false;
    for (size_t i = 0; i < network->parameter_count; i++)
        layout->entries[i] =
            (struct layout_entry){checkpoint_find(layout->state_dict, network->parameters[i]->name),
                                  network->parameters[i]->block};
    for (size_t block = 0; block <= layout->head; block++)
        layout->block_names[block] = network->block_names[block];
    return true;
}

void layout_release(struct layout *layout)
{
    checkpoint_destroy(layout->state_dict);
    free(layout->entries);
}

void shadow_export(struct checkpoint *checkpoint, const char *prefix, const struct network *network,
                   const float *array)
{
    for (size_t i = 0; i < network->parameter_count; i++) {
        const struct parameter *parameter = network->parameters[i];
        const struct tensor *tensor = checkpoint_find_prefixed(checkpoint, prefix, parameter->name);
        if (tensor && parameter->role == ROLE_COUNTER)
            *(int64_t *)tensor->data = parameter->counter;
        else if (tensor)
            parameter_unpack(parameter, tensor->data, array + parameter->offset);
    }
}

void shadow_import(const struct checkpoint *checkpoint, const char *prefix,
                   const struct network *network, float *array)
{
    for (size_t i = 0; i < network->parameter_count; i++) {
        struct parameter *parameter = network->parameters[i];
        const struct tensor *tensor = checkpoint_find_prefixed(checkpoint, prefix, parameter->name);
        if (tensor && parameter->role == ROLE_COUNTER)
            parameter->counter = *(const int64_t *)tensor->data;
        else if (tensor)
            parameter_pack(parameter, array + parameter->offset, tensor->data);
    }
}
