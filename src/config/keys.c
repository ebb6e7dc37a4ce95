#include "config/keys.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "privacy/accountant.h"

#define KEY(field, kind, ...)                                             \
    {                                                                     \
#field, offsetof(struct config, field), &kind##_type, __VA_ARGS__ \
    }

#define MANY 1e9
#define BELOW_ONE 0, 1, .below_most = true
#define POSITIVE 0, MANY, .above_least = true

static const struct key keys[] = {
    KEY(batch_size, integer, "64", 1, MAX_BATCH_SIZE),
    KEY(learning_rate, real, "0.001", 0, MANY),
    KEY(num_epochs, integer, "10", 1, 1e6, .local = true),
    KEY(num_partitions, integer, "5", 1, 10000),
    KEY(model_name, name, "SimpleCNN", .words = "SimpleCNN Resnet18 Resnet50 enet0 custom"),
    KEY(model_path, path, NULL, .takes_url = true),
    KEY(task, choice, "multiclass", .words = "multiclass multilabel regression segmentation"),
    KEY(loss, choice, "default",
        .words = "cross_entropy binary_cross_entropy focal mse l1 dice dice_cross_entropy default"),
    KEY(device_name, name, "cpu", .local = true),
    KEY(precision, choice, "float32", .words = "float32 mixed"),
    KEY(data_path, path, NULL, .local = true),
    KEY(logging_path, path, NULL, .local = true),
    KEY(shared_dir, path, NULL, .takes_url = true, .local = true),
    KEY(seed, integer, "0", 0, 0x1p53, .below_most = true),
    KEY(name, text, NULL),
    KEY(tags, tags, NULL),
    KEY(threads, integer, "auto", 1, 1024, "auto", .local = true),
    KEY(layers, layers, NULL),
    KEY(normalization, choice, "batch", .words = "batch group"),
    KEY(init_from, path, NULL, .takes_url = true),
    KEY(branch_from, path, NULL, .takes_url = true, .local = true),

    KEY(labels_path, path, NULL, .local = true),
    KEY(file_column, text, NULL, .local = true),
    KEY(label_column, texts, NULL, .local = true),
    KEY(group_column, text, NULL, .local = true),
    KEY(split_column, text, NULL, .local = true),
    KEY(ignore, texts, NULL, .local = true),
    KEY(classes, texts, NULL),
    KEY(class_from, choice, "auto", .words = "auto folder first_word name table", .local = true),
    KEY(pixel_range, numbers, NULL, -1e30, 1e30),
    KEY(fit, choice, "stretch", .words = "stretch crop pad"),

    KEY(validation_fraction, real, "0.02", BELOW_ONE),
    KEY(partition, choice, "iid",
        .words = "iid dirichlet classes sizes own group shards dirichlet_mix"),
    KEY(partition_alpha, real, "0.5", POSITIVE),
    KEY(classes_per_partition, integer, "2", 1, 65536),
    KEY(partition_sizes, numbers, NULL, POSITIVE),
    KEY(channels, integer, "3", 1, MAX_AXIS),
    KEY(image_size, extent, "32", 1, MAX_AXIS),
    KEY(normalize_mean, numbers, "0.5", -MANY, MANY),
    KEY(normalize_std, numbers, "0.5", POSITIVE),
    KEY(augment, choices, NULL, .words = "crop flip alternating_flip"),
    KEY(crop_padding, integer, "4", 1, 1023),
    KEY(score_mirrored, flag, "false"),

    KEY(optimizer, choice, "adam", .words = "adam adamw sgd muon"),
    KEY(momentum, real, "0", BELOW_ONE),
    KEY(nesterov, flag, "false"),
    KEY(weight_decay, real, "0", 0, MANY),
    KEY(clip_gradients, real, "none", POSITIVE, .words = "none"),
    KEY(optimizer_state, choice, "keep", .words = "keep reset"),
    KEY(lr_schedule, choice, "constant",
        .words = "constant step cosine one_cycle linear exponential"),
    KEY(lr_step_epochs, integer, "10", 1, MANY),
    KEY(lr_gamma, real, "0.1", POSITIVE),
    KEY(dropout, real, "default", BELOW_ONE, .words = "default"),
    KEY(stochastic_depth, real, "default", BELOW_ONE, .words = "default"),
    KEY(label_smoothing, real, "0", BELOW_ONE),
    KEY(class_weights, weights, "none", POSITIVE, .words = "none balanced"),
    KEY(freeze_before, name, "none"),
    KEY(auto_freeze, flag, "false"),

    KEY(exchange, choice, "parameters", .words = "parameters gradients none"),
    KEY(local_epochs, integer, "1", 1, 1e6),
    KEY(local_steps, integer, "0", 0, MANY),
    KEY(strategy, name, "fedavg",
        .words = "fedavg fedavgm fedadam fedyogi fedadagrad fedprox scaffold fednova median "
                 "trimmed_mean krum"),
    KEY(weighting, choice, "samples", .words = "samples equal"),
    KEY(local_tensors, texts, NULL),
    KEY(client_fraction, real, "1", 0, 1, .above_least = true),
    KEY(server_learning_rate, real, "default", POSITIVE, .words = "default"),
    KEY(server_momentum, real, "0.9", BELOW_ONE),
    KEY(server_nesterov, flag, "false"),
    KEY(server_beta2, real, "0.99", BELOW_ONE),
    KEY(server_tau, real, "0.001", POSITIVE),
    KEY(proximal_mu, real, "0.01", 0, MANY),
    KEY(trim_fraction, real, "0.2", 0, 0.5, .below_most = true),
    KEY(outlier_factor, real, "100", 2, 1e30, "none"),
    KEY(topology, choice, "star", .words = "star ring groups"),
    KEY(num_groups, integer, "2", 1, 10000),
    KEY(groups_after_step, integer, "0", 0, MANY),
    KEY(resync_every, integer, "none", 1, MANY, "none"),
    KEY(resync, choice, "exact", .words = "exact low_rank"),
    KEY(compression, choice, "none", .words = "none powersgd int8 topk"),
    KEY(topk_fraction, real, "0.02", 0, 1, .above_least = true),
    KEY(powersgd_rank, integer, "2", 1, 256),
    KEY(powersgd_after_step, integer, "0", 0, MANY),
    KEY(powersgd_min_rate, real, "2", 0, MANY),

    KEY(async_buffer, integer, "none", 1, 10000, "none"),
    KEY(max_staleness, integer, "10", 0, 1e6),
    KEY(partial_sums, flag, "false"),
    KEY(min_workers, integer, "all", 1, 10000, "all"),
    KEY(worker_timeout, real, "30", 0.1, MANY, .local = true),
    KEY(round_timeout, real, "none", 0, MANY, "none", .local = true),
    KEY(give_up_after, real, "3600", 0, MANY, .local = true),
    KEY(keep_rounds, integer, "auto", 1, MANY, "all auto", .local = true),
    KEY(target_accuracy, real, "none", 0, 1, "none"),
    KEY(patience, integer, "none", 1, MANY, "none"),
    KEY(best_by, text, "accuracy"),
    KEY(best_is, choice, "highest", .words = "highest lowest"),
    KEY(cross_site, flag, "false"),
    KEY(validate_every, integer, "none", 1, MANY, "none", .local = true),
    KEY(record_steps, flag, "false", .local = true),

    KEY(privacy, choice, "none", .words = "none example client central person"),
    KEY(privacy_epsilon, real, "none", 1e-3, MAX_EPSILON, "none"),
    KEY(privacy_total, real, "none", 1e-3, MAX_EPSILON, "none", .local = true),
    KEY(privacy_noise, real, "none", MIN_NOISE, MAX_NOISE, "none"),
    KEY(privacy_delta, real, "1e-5", 1e-100, 0.5),
    KEY(privacy_clip, real, "1", 1e-9, MANY),
    KEY(privacy_public, choices, NULL, .words = "scores init_from"),
    KEY(min_cell, integer, "5", 1, MANY),
    KEY(secure_aggregation, flag, "false"),
    KEY(encrypt, flag, "false"),
    KEY(site_name, text, NULL, .local = true),
    KEY(data_name, text, NULL, .local = true),
    KEY(run_name, text, NULL, .local = true),
    KEY(roster, path, NULL, .local = true),
    KEY(private_dir, path, NULL, .words = "none", .local = true),
};

_Static_assert(COUNT_OF(keys) <= MAX_KEYS, "struct config has a flag for each key");

const struct key *key_at(size_t index)
{
    return index < COUNT_OF(keys) ? &keys[index] : NULL;
}

/* What other tools call a key, where that is spelt nothing like it. */
static const char *const other_names[][2] = {
    {"num_partitions", "num_workers workers num_clients clients world_size"},
    {"num_epochs", "num_rounds rounds"},
    {"learning_rate", "lr"},
    {"batch_size", "bs"},
    {"weight_decay", "wd"},
    {"privacy_noise", "noise_multiplier sigma"},
    {"privacy_clip", "max_grad_norm clipping_norm"},
    {"privacy_epsilon", "target_epsilon"},
};

/* Whether `part` is whole words of `name`, as "epochs" is of "num_epochs". */
static bool has_words(const char *name, const char *part)
{
    return strlen(part) > 3 && strstr(name_of("_%s_", name).text, name_of("_%.80s_", part).text);
}

/* NULL if none is near: a wrong guess misleads more than no guess. */
static const char *nearest_name(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(other_names); i++)
        if (is_among(name, other_names[i][1]))
            return other_names[i][0];
    const char *nearest = NULL;
    const size_t most = strlen(name) > 4 ? 2 : 1;
    size_t best = most + 1;
    for (const struct key *key = keys; key < keys + COUNT_OF(keys); key++) {
        size_t distance = edit_distance(name, key->name);
        if (has_words(key->name, name) || has_words(name, key->name))
            distance = min_size(distance, most);
        if (distance < best) {
            best = distance;
            nearest = key->name;
        }
    }
    return nearest;
}

const struct key *key_named(const char *name, struct error *err)
{
    for (const struct key *key = keys; key < keys + COUNT_OF(keys); key++)
        if (strcmp(key->name, name) == 0)
            return key;
    const char *nearest = nearest_name(name);
    if (nearest)
        error_set(err, ERROR_USAGE, 0, "unknown key '%.80s'; did you mean '%s'?", name, nearest);
    else
        error_set(err, ERROR_USAGE, 0, "unknown key '%.80s'; 'man fedavg-config' lists the keys",
                  name);
    return NULL;
}

bool key_set(const struct key *key, struct config *config, struct written value, struct error *err)
{
    if (value.is_list && !key->type->takes_list)
        return fail_usage(err, "%s takes one value, not a list", key->name);
    config->given[key - keys] = true;
    if (key->type == &path_type && key->words && span_is_among(span_of(*value.words), key->words)) {
        char **path = key_field(key, config);
        free(*path);
        *path = NULL;
        return true;
    }
    return key->type->parse(key, key_field(key, config), value, err);
}

bool config_gives(const struct config *config, const char *name)
{
    struct error ignored;
    return config->given[key_named(name, &ignored) - keys];
}

const char *config_first_given(const struct config *config, const char *names)
{
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (config->given[i] && is_among(keys[i].name, names))
            return keys[i].name;
    return NULL;
}

struct name config_choice(const struct config *config, const char *name)
{
    struct error ignored;
    const struct key *key = key_named(name, &ignored);
    const struct span word = word_at(key->words, *(const int64_t *)key_field(key, config));
    return name_of("%.*s", SPAN(word));
}

bool key_set_text(const struct key *key, struct config *config, const char *text, struct error *err)
{
    return key_set(key, config, (struct written){&text, 1, .folder = ""}, err);
}
