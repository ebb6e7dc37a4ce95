#include "federation/global_model.h"

#include <string.h>

#include "update/compression.h"

/* Whether the data in memory are those that a file with this checksum has. */
static bool has_checksum(struct checkpoint *checkpoint, const char *checksum)
{
    const struct name wanted = name_of("%s", checksum); /* Stamping may free it. */
    struct error ignored;
    return safetensors_stamp(checkpoint, &ignored) &&
           strcmp(checkpoint_text(checkpoint, CHECKSUM_KEY), wanted.text) == 0;
}

bool global_model_follow(struct global_model *next, const struct run *run,
                         const struct checkpoint *parent, struct checkpoint *change)
{
    struct checkpoint *model = next->model;
    const int64_t round = run->round;
    struct error ignored;
    const bool followed = store_visit(run, global_model_name(-1, round).text, round, model,
                                      (struct visitor){0}, &ignored) == LOAD_OK &&
                          store_follows_parent(run, model) &&
                          store_load_companion(run, companion_name(model, CHANGE_KEY, round).text,
                                               round, change, &ignored) == LOAD_OK &&
                          compression_unpack(change, parent, model, &ignored) &&
                          has_checksum(model, checkpoint_text(model, CHECKSUM_KEY));
    if (!followed)
        return false;
    next->change_bytes = change->file_bytes + model->file_bytes;
    for (size_t i = 0; i < model->count; i++)
        next->change_bytes -= model->tensors[i].bytes;
    /* Whoever made it still has its state. */
    next->lacks_state = next->server_state->count > 0 &&
                        !has_checksum(next->server_state, checkpoint_text(model, SIDECAR_KEY));
    return true;
}

bool global_model_fetch_state(struct global_model *current, struct run *run, struct error *err)
{
    if (!current->lacks_state)
        return true;
    const int64_t round = run->round - 1;
    const enum load_result result = store_load(run, sidecar_name(current->model, round).text, round,
                                               current->server_state, err);
    if (result != LOAD_OK)
        return result != LOAD_FAILED && fail_stale(err, "the server state is gone");
    current->lacks_state = false;
    run->bytes_received += current->server_state->file_bytes;
    return true;
}
