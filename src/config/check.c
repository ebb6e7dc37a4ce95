/* What no single key can get wrong. */
#include <string.h>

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

static bool suits_channels(struct numbers numbers, struct shape shape)
{
    return numbers.count == 1 || (numbers.count == 3 && shape.channels == 3);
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

static const struct {
    const char *losses, *figures;
} tasks[] = {
    [TASK_MULTICLASS] =
        {"cross_entropy focal",
         "accuracy balanced_accuracy auc loss precision recall f1 own_mix_accuracy"},
    [TASK_MULTILABEL] = {"binary_cross_entropy focal", "auc f1 precision recall loss"},
    [TASK_REGRESSION] = {"mse l1", "mse mae r2 loss"},
    [TASK_SEGMENTATION] = {"dice_cross_entropy dice cross_entropy binary_cross_entropy focal",
                           "dice loss"},
};

static bool check_suits_task(const struct config *config, const char *key, const char *value,
                             const char *choices, struct error *err)
{
    return is_among(value, choices) ||
           fail_usage(err, "%s is '%s', but with task: %s it must be one of: %s", key, value,
                      config_choice(config, "task").text, choices);
}

static bool check_task(const struct config *config, struct error *err)
{
    const enum loss loss = config_loss(config);
    const bool has_classes = config->task != TASK_REGRESSION && loss != LOSS_DICE,
               balanced = config->class_weights.balanced;
    const struct rule rules[] = {
        {config->label_smoothing > 0 && (!has_classes || loss == LOSS_FOCAL),
         "label_smoothing needs a loss with cross_entropy in its name"},
        {(balanced || config->class_weights.listed.count > 0) && !has_classes,
         "class_weights cannot be combined with loss: dice, mse or l1"},
        {balanced && config->task == TASK_SEGMENTATION,
         "class_weights: balanced does not count pixels; with task: segmentation, list the "
         "weights"},
        {config->cross_site && config->task != TASK_MULTICLASS &&
             config->partition != PARTITION_OWN,
         "in a simulation cross_site goes by each client's mix of classes, so it needs task: "
         "multiclass or partition: own"},
        {config->target_accuracy != UNSET && config->task != TASK_MULTICLASS,
         "target_accuracy needs task: multiclass; patience can stop any run"},
    };
    return (config->loss == LOSS_OF_TASK ||
            check_suits_task(config, "loss", config_choice(config, "loss").text,
                             tasks[config->task].losses, err)) &&
           check_rules(rules, COUNT_OF(rules), err);
}

static bool check_exported(const struct config *config, struct error *err)
{
    const char *key =
        config_first_given(config, "model_name layers normalization dropout stochastic_depth");
    return !config->model_path || !key ||
           fail_usage(err, "%s cannot be combined with model_path, whose file decides that", key);
}

bool config_check_shape(const struct config *config, struct error *err)
{
    const struct shape shape = config_shape(config);
    return shape.height == 1 || max_size(shape.height, shape.width) <= MAX_IMAGE_SIZE ||
           fail_usage(err, "%s must be at most %d each way, unless it is a sequence's [1, length]",
                      config->model_path ? "the input of model_path" : "image_size",
                      MAX_IMAGE_SIZE);
}

static bool check_training(const struct config *config, struct error *err)
{
    const bool custom = strcmp(config->model_name, "custom") == 0,
               sgd = config->optimizer == CHOSEN_SGD, muon = config->optimizer == CHOSEN_MUON;
    const struct shape shape = config_shape(config);
    const size_t side = shape.height > 1 ? min_size(shape.height, shape.width) : shape.width;
    const bool by_sizes = config->partition == PARTITION_SIZES;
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
        {!suits_channels(config->normalize_mean, shape),
         "normalize_mean takes one number or three, and three only for three channels"},
        {!suits_channels(config->normalize_std, shape),
         "normalize_std takes one number or three, and three only for three channels"},
        {by_sizes && config->partition_sizes.count != (size_t)config->num_partitions,
         "partition: sizes needs partition_sizes, with one number for each of num_partitions"},
        {!by_sizes && config->partition_sizes.count > 0,
         "partition_sizes is only read with partition: sizes"},
        {(config->augment & AUGMENT_CROP) && (size_t)config->crop_padding >= side,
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
    };
    return check_rules(rules, COUNT_OF(rules), err);
}

static bool check_federation(const struct config *config, struct error *err)
{
    const bool gradients = config->exchange == EXCHANGE_GRADIENTS;
    const bool ring = config->topology == TOPOLOGY_RING,
               groups = config->topology == TOPOLOGY_GROUPS;
    const bool per_step = scheme_of(config)->per_step_sync;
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
        {config->async_buffer > config_drawn_workers(config),
         "async_buffer cannot exceed num_partitions, or the workers that client_fraction draws, "
         "since a worker sends one update for each model"},
        {config->cross_site && config->num_partitions > MAX_CROSSED_SITES,
         "cross_site takes a num_partitions of at most 200"},
    };
    return check_rules(rules, COUNT_OF(rules), err);
}

static bool check_privacy(const struct config *config, struct error *err)
{
    const bool noisy = config->privacy != PRIVACY_NONE, masked = config->secure_aggregation,
               by_example = config_is_dp_sgd(config),
               has_budget = config->privacy_epsilon != UNSET || config->privacy_noise != UNSET;
    const int64_t drawn = config_drawn_workers(config), threshold = config_quorum(config);
    const struct rule rules[] = {
        {noisy && !has_budget, "privacy needs privacy_epsilon or privacy_noise"},
        {!noisy && has_budget, "privacy_epsilon and privacy_noise protect nothing without privacy: "
                               "example, person, client or central"},
        {noisy && config->class_weights.balanced,
         "class_weights: balanced depends on the training data, so it cannot be combined with "
         "privacy; list the weights"},
        {noisy && strcmp(config->best_by, "own_mix_accuracy") == 0,
         "best_by: own_mix_accuracy depends on the training data, so it cannot be combined with "
         "privacy"},
        {by_example && config->precision == CHOSEN_MIXED,
         "precision: mixed rounds a batch's examples together, so it cannot be combined with "
         "privacy: example or person"},
        {by_example && config->clip_gradients != UNSET,
         "clip_gradients would scale each example by the others, so it cannot be combined with "
         "privacy: example or person; privacy_clip bounds the gradient there"},
        {by_example && config_personalizes(config),
         "local_tensors would learn without noise, so they cannot be combined with privacy: "
         "example or person"},
        {by_example && config->augment & AUGMENT_ALTERNATING_FLIP,
         "augment: alternating_flip makes a picture's flip depend on the others, so it cannot be "
         "combined with privacy: example or person; use flip"},
        {config->privacy == PRIVACY_PERSON && config->partition == PARTITION_GROUP,
         "with partition: group each group is a client, so use privacy: client, not person"},
        {masked && drawn > MAX_MASKED_WORKERS,
         "secure_aggregation takes at most 100 workers a round; lower client_fraction"},
        {masked && (threshold < 3 || 2 * threshold <= drawn),
         "secure_aggregation needs a min_workers of at least 3, and of more than half of the "
         "workers that a round has"},
    };
    return check_rules(rules, COUNT_OF(rules), err);
}

bool config_check_for_worker(const struct config *config, struct error *err)
{
    const struct rule rules[] = {
        {config->is_simulation && config->partition == PARTITION_OWN,
         "partition: own is for real sites, and not for fedavg.simulate"},
        {config->is_simulation && config_personalizes(config) && config_stops_early(config),
         "fedavg.simulate scores models with local_tensors only at the end, so it cannot honour "
         "target_accuracy or patience"},
        {config->is_simulation && (config->cross_site || config->validate_every != UNSET),
         "fedavg.simulate scores only the combined model, so it cannot honour cross_site or "
         "validate_every"},
        {config->secure_aggregation && !config->roster,
         "secure_aggregation needs a roster, or anyone could pose as the other members; see "
         "fedavg-privacy(7)"},
        {config->run_name &&
             (strlen(config->run_name) != 16 || strspn(config->run_name, DIGITS "abcdef") != 16),
         "run_name must be 16 hexadecimal digits, in lower case"},
        {config->encrypt && !config->roster,
         "encrypt needs a roster, whose members alone can then read the run"},
        {config->encrypt && config->is_simulation, "fedavg.simulate cannot honour encrypt"},
        {config->privacy_total != UNSET && !config_noises_at_sites(config),
         "privacy_total protects nothing without privacy: example, person or client"},
        {config->roster && !config->private_dir,
         "roster needs private_dir, which holds this site's key"},
        {config_noises_at_sites(config) && !config->private_dir,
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
    return config_check_reading(config, err) && check_task(config, err) &&
           check_exported(config, err) && config_check_shape(config, err) &&
           check_training(config, err) && config_check_combination(config, err) &&
           check_federation(config, err) && check_privacy(config, err);
}

bool config_check_for_engine(const struct config *config, struct error *err)
{
    const struct rule rules[] = {
        {strategy_of(config)->has_controls &&
             (config->optimizer != CHOSEN_SGD || config->learning_rate == 0),
         "strategy: scaffold corrects plain gradient steps, so it needs optimizer: sgd and a "
         "learning_rate above 0"},
        {config_stops_early(config) && config->client_fraction < 1 &&
             (config->partition == PARTITION_OWN || config_personalizes(config)),
         "with client_fraction each epoch is scored by other sites, so target_accuracy and "
         "patience "
         "cannot judge a run with partition: own or local_tensors"},
        {strcmp(config->best_by, "own_mix_accuracy") == 0 && config->partition == PARTITION_OWN,
         "best_by: own_mix_accuracy is for simulations; with partition: own, accuracy is on each "
         "site's own examples"},
    };
    return check_suits_task(config, "best_by", config->best_by, tasks[config->task].figures, err) &&
           check_rules(rules, COUNT_OF(rules), err);
}
