/* Keys that only some choice reads. One config often serves several choices through --set, so a key
 * without its choice is no error; but it should not pass in silence. */
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "config/keys.h"
#include "config/scheme.h"

struct dependence {
    const char *keys, *needs;
    bool met;
};

/* "strategy: a, b or c" if only those read the key, and none of them is ours. Else "". */
static struct name unmet_strategy(const struct config *config, const char *key)
{
    const struct strategy *strategy, *last = NULL;
    struct name needs = {""};
    for (size_t i = 0; (strategy = strategy_at(i)); i++) {
        if (!strategy_reads(strategy, key))
            continue;
        if (strategy == strategy_of(config))
            return (struct name){""};
        if (last)
            append_text(needs.text, sizeof needs.text, "%s%s", *needs.text ? ", " : "", last->name);
        last = strategy;
    }
    return last ? name_of("strategy: %s%s%s", needs.text, *needs.text ? " or " : "", last->name)
                : needs;
}

static struct name unmet_need(const struct config *config, bool has_engine, const char *name)
{
    const bool compressed = config->compression == COMPRESSION_POWERSGD;
    const struct dependence dependences[] = {
        {"precision score_mirrored normalization model_path", "the engine of fedavg_worker",
         has_engine},
        {"class_weights loss clip_gradients", "the engine of fedavg_worker",
         has_engine || config->is_simulation},
        {"best_by best_is local_tensors", "a combined model", scheme_of(config)->aggregates},
        {"privacy_delta privacy_clip", "privacy", config->privacy != PRIVACY_NONE},
        {"client_fraction", "the usual draw, which the method's select replaces",
         !config->method.selects},
        {"privacy_public", "privacy or secure_aggregation", config_keeps_ledger(config)},
        {"partition_alpha", "partition: dirichlet or dirichlet_mix",
         config->partition == PARTITION_DIRICHLET || config->partition == PARTITION_DIRICHLET_MIX},
        {"classes_per_partition", "partition: classes or shards",
         config->partition == PARTITION_CLASSES || config->partition == PARTITION_SHARDS},
        {"crop_padding", "augment: [crop]", config->augment & AUGMENT_CROP},
        {"lr_step_epochs", "lr_schedule: step", config->lr_schedule == RATE_STEP},
        {"lr_gamma", "lr_schedule: step or exponential",
         config->lr_schedule == RATE_STEP || config->lr_schedule == RATE_EXPONENTIAL},
        {"stochastic_depth", "model_name: enet0", strcmp(config->model_name, "enet0") == 0},
        {"num_groups groups_after_step", "topology: groups", config->topology == TOPOLOGY_GROUPS},
        {"max_staleness", "async_buffer", config_is_asynchronous(config)},
        {"topk_fraction", "compression: topk", config->compression == COMPRESSION_TOPK},
        {"powersgd_after_step", "compression: powersgd", compressed},
        {"powersgd_rank powersgd_min_rate", "compression: powersgd or resync: low_rank",
         compressed || config->resync == RESYNC_LOW_RANK},
    };
    for (size_t i = 0; i < COUNT_OF(dependences); i++)
        if (!dependences[i].met && is_among(name, dependences[i].keys))
            return name_of("%s", dependences[i].needs);
    return unmet_strategy(config, name);
}

void config_list_unread(const struct config *config, bool has_engine, char *text, size_t size)
{
    const struct key *key;
    *text = '\0';
    for (size_t i = 0; (key = key_at(i)); i++) {
        const struct name needs = unmet_need(config, has_engine, key->name);
        if (*needs.text && config->given[i] && !config_has_default(config, key->name))
            append_text(text, size, "%s%s has no effect without %s", *text ? "; " : "", key->name,
                        needs.text);
    }
}
