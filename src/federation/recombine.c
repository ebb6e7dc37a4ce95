#include "federation/recombine.h"

#include <stdlib.h>

#include "aggregate/combine.h"

struct inputs {
    struct reopened *files; /* The updates, the parent and its sidecar. */
    const struct checkpoint **updates;
    double *weights;
};

static bool open_updates(const struct chain *chain, const json_t *contributors,
                         const struct inputs *inputs, struct error *err)
{
    size_t i;
    const json_t *entry;
    json_array_foreach (contributors, i, entry) {
        inputs->weights[i] =
            update_weight(chain->waiter->options->config, json_integer_at(entry, "samples"));
        inputs->updates[i] = store_reopen(
            chain->run,
            file_name(UPDATE_PATTERN, json_integer_at(entry, "worker"), chain->run->round),
            json_text_at(entry, CHECKSUM_KEY), chain->current.model, &inputs->files[i], err);
        if (!inputs->updates[i])
            return false;
    }
    return true;
}

static bool open_parent(const struct chain *chain, struct strategy_options options,
                        struct reopened files[2], struct combined_models *models, struct error *err)
{
    const struct run *run = chain->run;
    const struct global_model parent = chain->current;
    if (!options.strategy->step && !options.own_rule.combine)
        return true;
    if (!(models->parent = chain_open(chain, &files[0], err)))
        return false;
    if (moment_count(options.strategy) == 0 || run->round == 0)
        return true;
    models->state = store_reopen(run, sidecar_name(parent.model, run->round - 1),
                                 checkpoint_text(parent.model, SIDECAR_KEY), parent.server_state,
                                 &files[1], err);
    return models->state != NULL;
}

bool recombine(const struct chain *chain, struct strategy_options options,
               const json_t *contributors, struct global_model result, struct error *err)
{
    const size_t count = json_array_size(contributors);
    const struct inputs inputs = {allocate(count + 2, sizeof *inputs.files, err),
                                  allocate(count, sizeof(struct checkpoint *), err),
                                  allocate(count, sizeof *inputs.weights, err)};
    struct combined_models models = {inputs.updates, inputs.weights, count, .result = result.model,
                                     .next_state = result.server_state};
    const bool opened = inputs.files && inputs.updates && inputs.weights &&
                        open_updates(chain, contributors, &inputs, err) &&
                        open_parent(chain, options, inputs.files + count, &models, err);
    bool combined = opened && combine_models(options, models, err);
    /* If a file is damaged, that is the cause to name. */
    bool sound = combined || (opened && err->kind != ERROR_STOPPED);
    for (size_t i = 0; inputs.files && i < count + 2; i++) {
        if (sound && !store_confirm(chain->run, &inputs.files[i], err))
            sound = combined = false;
        stored_close(&inputs.files[i].stored);
    }
    free(inputs.files);
    free((void *)inputs.updates);
    free(inputs.weights);
    return combined;
}
