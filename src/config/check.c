/* What no single key can get wrong. */
#include <inttypes.h>
#include <string.h>

#include "aggregate/strategy.h"
#include "base/memory.h"
#include "config/keys.h"
#include "config/scheme.h"

struct rule {
    bool broken;
    const char *reason;
};

static bool check_rules(const struct rule *rules, size_t count, struct error *err)
{
    for (size_t i = 0; i < count; i++)
        if (rules[i].broken)
            return fail_usage(err, "%s", rules[i].reason);
    return true;
}

static bool one_or_three(struct numbers numbers)
{
    return numbers.count == 1 || numbers.count == 3;
}

bool config_check_reading(const struct config *config, struct error *err)
{
    const struct numbers range = config->pixel_range;
    const bool from_paths = config->class_from != FROM_AUTO && config->class_from != FROM_TABLE;
    const struct rule rules[] = {
        {range.count > 0 && (range.count != 2 || range.values[0] >= range.values[1]),
         "pixel_range takes [low, high], such as [0, 4095] for 12 bits"},
        {from_paths && config->label_column, "label_column needs class_from: table or auto"},
        {from_paths && (config->labels_path || config->file_column) && !config->group_column,
         "labels_path and file_column need class_from: table or auto, or a group_column"},
    };
    return check_rules(rules, COUNT_OF(rules), err);
}

static bool check_training(const struct config *config, struct error *err)
{
    const bool custom = strcmp(config->model_name, "custom") == 0,
               sgd = config->optimizer == CHOSEN_SGD, muon = config->optimizer == CHOSEN_MUON;
    const bool by_sizes = config->partition == PARTITION_SIZES;
    const bool stops_early = config_stops_early(config);
    const struct rule rules[] = {
        {custom && json_array_size(config->layers) == 0,
         "model_name: custom needs a list of layers"},
        {!custom && json_array_size(config->layers) > 0,
         "layers is only read with model_name: custom"},
        {config->normalization == NORMALIZE_GROUP &&
             is_among(config->model_name, "SimpleCNN custom"),
         "normalization: group is for a model_name with batch norm: Resnet18, Resnet50 or enet0. "
         "In "
         "layers, write group_norm"},
        {!one_or_three(config->normalize_mean), "normalize_mean takes one number or three"},
        {!one_or_three(config->normalize_std), "normalize_std takes one number or three"},
        {by_sizes && config->partition_sizes.count != (size_t)config->num_partitions,
         "partition: sizes needs partition_sizes, with one number for each of num_partitions"},
        {!by_sizes && config->partition_sizes.count > 0,
         "partition_sizes is only read with partition: sizes"},
        {(config->augment & AUGMENT_CROP) && config->crop_padding >= config->image_size,
         "crop_padding must be less than image_size"},
        {(config->augment & AUGMENT_FLIP) && (config->augment & AUGMENT_ALTERNATING_FLIP),
         "augment takes flip or alternating_flip, not both"},
        {!sgd && !muon && (config->momentum > 0 || config->nesterov),
         "momentum and nesterov are only read with optimizer: sgd or muon"},
        {muon && config->weight_decay > 0,
         "optimizer: muon holds the weights at a fixed norm, so weight_decay must be 0"},
        {config->nesterov && config->momentum == 0, "nesterov needs a momentum above 0"},
        {strcmp(config->best_by, "loss") == 0 && config->best_is == BEST_HIGHEST,
         "best_by: loss would keep the worst model with best_is: highest"},
        {stops_early && config->exchange == EXCHANGE_NONE,
         "target_accuracy and patience judge the combined model, and exchange: none makes none"},
    };
    return check_rules(rules, COUNT_OF(rules), err);
}

static bool check_federation(const struct config *config, struct error *err)
{
    const bool gradients = config->exchange == EXCHANGE_GRADIENTS,
               alone = config->exchange == EXCHANGE_NONE;
    const bool ring = config->topology == TOPOLOGY_RING,
               groups = config->topology == TOPOLOGY_GROUPS;
    const bool per_step = scheme_of(config)->per_step_sync;
    const struct strategy *strategy = strategy_named(config->strategy);
    const bool partial = config_lets_workers_miss(config);
    const struct rule rules[] = {
        {config->min_workers > config->num_partitions, "min_workers cannot exceed num_partitions"},
        {config->local_epochs > 1 && config->local_steps > 0,
         "local_epochs and local_steps both set the length of a round; give one"},
        {config->num_epochs % config->local_epochs != 0,
         "num_epochs must be a multiple of local_epochs"},
        {groups && !gradients,
         "topology: groups averages gradients, so it needs exchange: gradients"},
        {ring && config->exchange != EXCHANGE_PARAMETERS,
         "topology: ring averages models, so it needs exchange: parameters"},
        {ring && config->num_partitions < 3, "topology: ring needs at least three workers"},
        {groups && config->num_groups > config->num_partitions,
         "num_groups cannot exceed num_partitions, or a group would be empty"},
        {config->compression == COMPRESSION_POWERSGD && !gradients,
         "compression: powersgd compresses gradients, so it needs exchange: gradients"},
        {!ring && !groups && config->resync_every != UNSET,
         "resync_every is for topology: ring or groups; in a star the models do not drift apart"},
        {config->resync == RESYNC_LOW_RANK && config->resync_every == UNSET,
         "resync: low_rank needs resync_every"},
        {gradients && config->local_steps > 0,
         "exchange: gradients averages at every step, so local_steps must be 0"},
        {per_step && config->local_epochs > 1,
         "with gradients, a ring or groups a round is one epoch, so local_epochs must be 1"},
        {per_step && partial, "with gradients, a ring or groups every step needs every worker, so "
                              "min_workers and client_fraction cannot leave any out"},
        {(per_step || alone) && strategy != &fedavg_strategy,
         "a strategy combines models at a leader, so it needs exchange: "
         "parameters and topology: star"},
        {alone && (partial || config->local_steps > 0 || config->auto_freeze),
         "with exchange: none nothing is combined, so min_workers, client_fraction, local_steps "
         "and auto_freeze do not apply"},
        {config->cross_site && config->client_fraction < 1 && !config_personalizes(config),
         "cross_site scores every site's last model, and with client_fraction most have none"},
        {config->cross_site && config->num_partitions > MAX_CROSSED_SITES,
         "cross_site takes a num_partitions of at most 200"},
    };
    return check_rules(rules, COUNT_OF(rules), err);
}

static bool check_plain_sum(const struct config *config, const char *setting, struct error *err)
{
    const struct strategy *strategy = strategy_named(config->strategy);
    if (needs_all_updates(strategy) || strategy->correction == CORRECT_CONTROL_VARIATES)
        return fail_usage(
            err, "%s protects a plain sum only, so it cannot be combined with strategy: %s",
            setting, strategy->name);
    if (config->cross_site)
        return fail_usage(
            err, "%s cannot be combined with cross_site, which shows each site's own model",
            setting);
    return scheme_of(config)->aggregates ||
           fail_usage(err, "%s protects a sum, and exchange: none makes none", setting);
}

static bool check_privacy(const struct config *config, struct error *err)
{
    const bool noisy = config->privacy != PRIVACY_NONE, masked = config->secure_aggregation,
               by_example = config->privacy == PRIVACY_EXAMPLE,
               has_budget = config->privacy_epsilon != UNSET || config->privacy_noise != UNSET;
    const int64_t drawn = config_drawn_workers(config), threshold = config_quorum(config);
    const char *summed = config_needs_plain_sum(config);
    const struct rule rules[] = {
        {noisy && !has_budget, "privacy needs privacy_epsilon or privacy_noise"},
        {!noisy && has_budget,
         "privacy_epsilon and privacy_noise protect nothing without privacy: example or client"},
        {noisy && config->class_weights.balanced,
         "class_weights: balanced depends on the training data, so it cannot be combined with "
         "privacy; list the weights"},
        {noisy && strcmp(config->best_by, "own_mix_accuracy") == 0,
         "best_by: own_mix_accuracy depends on the training data, so it cannot be combined with "
         "privacy"},
        {by_example && config->precision == CHOSEN_MIXED,
         "precision: mixed rounds a batch's examples together, so it cannot be combined with "
         "privacy: example"},
        {by_example && config_personalizes(config),
         "local_tensors would learn without noise, so they cannot be combined with privacy: "
         "example"},
        {by_example && config->augment & AUGMENT_ALTERNATING_FLIP,
         "augment: alternating_flip makes a picture's flip depend on the others, so it cannot be "
         "combined with privacy: example; use flip"},
        {config->privacy == PRIVACY_CLIENT && config->auto_freeze,
         "auto_freeze would let a leader choose whose noise a tensor gets, so it cannot be "
         "combined with privacy: client"},
        {masked && drawn > MAX_MASKED_WORKERS,
         "secure_aggregation takes at most 100 workers a round; lower client_fraction"},
        {masked && (threshold < 3 || 2 * threshold <= drawn),
         "secure_aggregation needs a min_workers of at least 3, and of more than half of the "
         "workers that a round has"},
    };
    if (config_keeps_ledger(config) && scheme_of(config)->per_step_sync)
        return fail_usage(err, "%s cannot be combined with %s, which exchanges inside a round",
                          noisy ? "privacy" : summed, scheme_of(config)->setting);
    return (!summed || check_plain_sum(config, summed, err)) &&
           check_rules(rules, COUNT_OF(rules), err);
}

struct clash {
    bool is_set;
    const char *setting, *reason;
};

static bool check_clashes(const char *setting, const struct clash *others, size_t count,
                          struct error *err)
{
    for (size_t i = 0; i < count; i++)
        if (others[i].is_set)
            return fail_usage(err, "%s cannot be combined with %s, which %s", setting,
                              others[i].setting, others[i].reason);
    return true;
}

/* For a setting under which an update's file is not simply a model of its round. */
static bool check_adds_changes(const struct config *config, const char *setting, struct error *err)
{
    const struct scheme *scheme = scheme_of(config);
    const struct strategy *strategy = strategy_named(config->strategy);
    const struct name with_strategy = name_of("strategy: %s", strategy->name);
    const char *summed = config_needs_plain_sum(config),
               *reads = "reads every update as a model of its round";
    const struct clash others[] = {
        {scheme->per_step_sync || !scheme->aggregates, scheme->setting,
         "has no rounds of parameters in a star"},
        {needs_all_updates(strategy), with_strategy.text, reads},
        {strategy->correction == CORRECT_CONTROL_VARIATES, with_strategy.text,
         "needs every change of its controls whole and at once"},
        {config->cross_site && !config_personalizes(config), "cross_site", reads},
        {summed != NULL, summed, "protects a plain sum only"},
    };
    return check_clashes(setting, others, COUNT_OF(others), err);
}

static bool check_compression(const struct config *config, struct error *err)
{
    return !config_compresses_rounds(config) ||
           check_adds_changes(config,
                              config->compression == COMPRESSION_INT8 ? "compression: int8"
                                                                      : "compression: topk",
                              err);
}

static bool check_asynchrony(const struct config *config, struct error *err)
{
    const char *closes = "also says when a round closes";
    const struct clash others[] = {
        {config->min_workers != UNSET, "min_workers", closes},
        {config->round_timeout != UNSET, "round_timeout", closes},
        {config->client_fraction < 1, "client_fraction", "draws the workers of each round"},
        {config->auto_freeze, "auto_freeze", "freezes blocks that a late update has changed"},
        {config->privacy == PRIVACY_EXAMPLE, "privacy: example",
         "plans its noise for a site that trains in every round"},
    };
    return !config_is_asynchronous(config) ||
           ((config->async_buffer <= config->num_partitions ||
             fail_usage(err, "async_buffer cannot exceed num_partitions, since a worker sends one "
                             "update for each model")) &&
            check_adds_changes(config, "async_buffer", err) &&
            check_clashes("async_buffer", others, COUNT_OF(others), err));
}

static bool check_partial_sums(const struct config *config, struct error *err)
{
    const struct clash others[] = {
        {config_is_asynchronous(config), "async_buffer", "counts each worker's update by itself"},
        {config_compresses_rounds(config), "compression", "keeps each worker's own remainder"},
        {config->privacy != PRIVACY_NONE, "privacy", "accounts for each worker's own update"},
        {config->roster != NULL, "roster", "has each worker sign its own update"},
    };
    return !config->partial_sums || (check_clashes("partial_sums", others, COUNT_OF(others), err) &&
                                     check_adds_changes(config, "partial_sums", err));
}

bool config_check_for_worker(const struct config *config, struct error *err)
{
    const struct rule rules[] = {
        {config->secure_aggregation && !config->roster,
         "secure_aggregation needs a roster, or anyone could pose as the other members; see "
         "fedavg-privacy(7)"},
        {config->roster && !config->private_dir,
         "roster needs private_dir, which holds this site's key"},
        {config->privacy != PRIVACY_NONE && !config->private_dir,
         "privacy needs private_dir, a folder outside shared_dir for this site's secret and its "
         "ledger"},
        {config_withholds_scores(config) && (config_stops_early(config) || config->cross_site),
         "patience, target_accuracy and cross_site publish figures of validation or test data, "
         "which privacy does not cover; if those data are public, set privacy_public: [scores]"},
        {config->privacy_public & PUBLIC_SCORES && config->privacy != PRIVACY_NONE &&
             config_personalizes(config),
         "local_tensors learn without noise, so their scores would tell of the training data; "
         "leave scores out of privacy_public"},
    };
    return check_rules(rules, COUNT_OF(rules), err);
}

bool config_check(const struct config *config, struct error *err)
{
    return config_check_reading(config, err) && check_training(config, err) &&
           check_asynchrony(config, err) && check_federation(config, err) &&
           check_privacy(config, err) && check_compression(config, err) &&
           check_partial_sums(config, err);
}

bool config_check_for_engine(const struct config *config, struct error *err)
{
    const struct rule rules[] = {
        {strategy_named(config->strategy)->correction == CORRECT_CONTROL_VARIATES &&
             (config->optimizer != CHOSEN_SGD || config->learning_rate == 0),
         "strategy: scaffold corrects plain gradient steps, so it needs optimizer: sgd and a "
         "learning_rate above 0"},
        {!is_among(config->best_by,
                   "accuracy balanced_accuracy auc loss precision recall f1 own_mix_accuracy"),
         "best_by must be accuracy, balanced_accuracy, auc, loss, precision, recall, f1 or "
         "own_mix_accuracy for fedavg_worker"},
        {config_stops_early(config) && config->client_fraction < 1 &&
             (config->partition == PARTITION_OWN || config_personalizes(config)),
         "with client_fraction each epoch is scored by other sites, so target_accuracy and "
         "patience "
         "cannot judge a run with partition: own or local_tensors"},
        {strcmp(config->best_by, "own_mix_accuracy") == 0 && config->partition == PARTITION_OWN,
         "best_by: own_mix_accuracy is for simulations; with partition: own, accuracy is on each "
         "site's own pictures"},
    };
    return check_rules(rules, COUNT_OF(rules), err);
}
