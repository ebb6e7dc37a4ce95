/* config.yml, as fedavg-config(5) describes it. */
#pragma once

#include <jansson.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "base/shape.h"
#include "base/task.h"
#include "base/text.h"

/* The value of a number that was given as "auto", "all", "none" or "default". */
enum { UNSET = -1 };

/* Of one that has two such words, for the second. */
enum { AUTO = -2 };

/* Each way for a picture; and for the channels or a sequence. */
enum { MAX_IMAGE_SIZE = 1024, MAX_AXIS = 1 << 20 };

enum { MAX_BATCH_SIZE = 65536, MAX_EPSILON = 1000000 };

enum { MAX_KEYS = 128, MAX_FIGURE_NAME = 80, MAX_CROSSED_SITES = 200, MAX_MASKED_WORKERS = 100 };

/* Each list is in the order of its key's choices. */
enum { CHOSEN_FLOAT32, CHOSEN_MIXED };
enum { NORMALIZE_BATCH, NORMALIZE_GROUP };
enum { LOSS_OF_TASK = LOSS_DICE_CROSS_ENTROPY + 1 };
enum {
    PARTITION_IID,
    PARTITION_DIRICHLET,
    PARTITION_CLASSES,
    PARTITION_SIZES,
    PARTITION_OWN,
    PARTITION_GROUP,
    PARTITION_SHARDS,
    PARTITION_DIRICHLET_MIX
};
enum class_source { FROM_AUTO, FROM_FOLDER, FROM_FIRST_WORD, FROM_NAME, FROM_TABLE };
enum fit { FIT_STRETCH, FIT_CROP, FIT_PAD };
enum { AUGMENT_CROP = 1, AUGMENT_FLIP = 2, AUGMENT_ALTERNATING_FLIP = 4 };
enum { CHOSEN_ADAM, CHOSEN_ADAMW, CHOSEN_SGD, CHOSEN_MUON };
enum { STATE_KEEP, STATE_RESET };
enum { RATE_CONSTANT, RATE_STEP, RATE_COSINE, RATE_ONE_CYCLE, RATE_LINEAR, RATE_EXPONENTIAL };
enum { EXCHANGE_PARAMETERS, EXCHANGE_GRADIENTS, EXCHANGE_NONE };
enum { WEIGHTING_SAMPLES, WEIGHTING_EQUAL };
enum { TOPOLOGY_STAR, TOPOLOGY_RING, TOPOLOGY_GROUPS };
enum { RESYNC_EXACT, RESYNC_LOW_RANK };
enum { BEST_HIGHEST, BEST_LOWEST };
enum { COMPRESSION_NONE, COMPRESSION_POWERSGD, COMPRESSION_INT8, COMPRESSION_TOPK };
enum { PRIVACY_NONE, PRIVACY_EXAMPLE, PRIVACY_CLIENT, PRIVACY_CENTRAL, PRIVACY_PERSON };
enum { PUBLIC_SCORES = 1, PUBLIC_INIT_FROM = 2 };

struct numbers {
    double *values;
    size_t count;
};

struct extent {
    int64_t height, width;
};

struct class_weights {
    bool balanced;
    struct numbers listed;
};

/* What a method of the user's own does itself. */
struct method_traits {
    bool trains, selects, aggregates, needs_updates;
};

struct config {
    int64_t batch_size, num_epochs, num_partitions, seed, threads, precision, normalization;
    double learning_rate;
    char *model_name, *device_name;
    json_t *layers;
    int64_t task, loss;                                      /* See config_loss(). */
    char *data_path, *logging_path, *shared_dir, *init_from; /* NULL where none was given. */

    char *branch_from, *labels_path, *file_column, *group_column; /* Likewise. */
    char *split_column, *model_path;
    json_t *classes, *ignore, *label_column; /* Lists of texts, or NULL. */
    int64_t class_from, fit;
    struct numbers pixel_range;

    double validation_fraction, partition_alpha;
    int64_t partition, classes_per_partition, channels, augment, crop_padding;
    struct extent image_size;
    struct numbers partition_sizes, normalize_mean, normalize_std;
    bool score_mirrored;

    int64_t optimizer, optimizer_state, lr_schedule, lr_step_epochs;
    double momentum, weight_decay, lr_gamma, dropout, stochastic_depth, label_smoothing;
    double clip_gradients;
    struct class_weights class_weights;
    bool nesterov, auto_freeze;
    char *freeze_before;

    int64_t exchange, local_epochs, local_steps, weighting;
    char *strategy;
    double client_fraction, server_learning_rate, server_momentum, server_beta2, server_tau;
    double proximal_mu, trim_fraction, outlier_factor;
    bool server_nesterov;
    int64_t topology, num_groups, groups_after_step, resync_every, resync;
    int64_t compression, powersgd_rank, powersgd_after_step;
    double powersgd_min_rate, topk_fraction;

    int64_t async_buffer, max_staleness, min_workers, keep_rounds, patience, validate_every;
    double worker_timeout, round_timeout, give_up_after, target_accuracy;
    bool partial_sums, record_steps, cross_site;
    char *name;
    json_t *tags; /* An object of texts and numbers, or NULL. */
    char *best_by;
    int64_t best_is;
    json_t *local_tensors; /* A list of patterns, or NULL. */

    int64_t privacy, privacy_public, min_cell;
    double privacy_epsilon, privacy_total, privacy_noise, privacy_delta, privacy_clip;
    char *roster, *private_dir, *site_name, *data_name, *run_name;
    bool secure_aggregation, encrypt;

    /* No key sets these four. */
    bool keeps_numbers; /* Reading the data keeps those of a table's other columns. */
    bool has_own_rule;  /* The caller combines the updates, a tensor at a time. */
    bool is_simulation; /* By fedavg.simulate: every process has all clients' data. */
    struct method_traits method;

    bool given[MAX_KEYS]; /* By a key's place in the table: whether the user set it. */
};

static inline enum loss loss_of_task(enum task task)
{
    return (const enum loss[]){LOSS_CROSS_ENTROPY, LOSS_BINARY_CROSS_ENTROPY, LOSS_MSE,
                               LOSS_DICE_CROSS_ENTROPY}[task];
}

static inline enum loss config_loss(const struct config *config)
{
    return config->loss == LOSS_OF_TASK ? loss_of_task((enum task)config->task)
                                        : (enum loss)config->loss;
}

/* With model_path, that of the model's input. */
static inline struct shape config_shape(const struct config *config)
{
    return (struct shape){(size_t)config->channels, (size_t)config->image_size.height,
                          (size_t)config->image_size.width};
}

static inline bool config_is_asynchronous(const struct config *config)
{
    return config->async_buffer != UNSET;
}

/* How many must be alive for the run to go on. */
static inline int64_t config_min_workers(const struct config *config)
{
    if (config_is_asynchronous(config))
        return config->async_buffer;
    return config->min_workers == UNSET ? config->num_partitions : config->min_workers;
}

/* UNSET for all. */
static inline int64_t config_kept_rounds(const struct config *config)
{
    return config->keep_rounds == AUTO ? 2 : config->keep_rounds;
}

/* Whether the config and the round say who takes part. */
static inline bool config_draws_openly(const struct config *config)
{
    return !config->method.selects && config->privacy != PRIVACY_CENTRAL;
}

static inline bool config_lets_workers_miss(const struct config *config)
{
    return config->client_fraction < 1 || config->method.selects ||
           config_min_workers(config) < config->num_partitions;
}

/* Whether workers pass over rounds as a matter of course. */
static inline bool config_skips_rounds(const struct config *config)
{
    return config->client_fraction < 1 || config->method.selects || config_is_asynchronous(config);
}

/* How many ids take part in each round. */
static inline int64_t config_drawn_workers(const struct config *config)
{
    return (int64_t)fmax(round(config->client_fraction * (double)config->num_partitions), 1);
}

/* The fewest updates that may close a round. */
static inline int64_t config_quorum(const struct config *config)
{
    const int64_t drawn = config_drawn_workers(config), least = config_min_workers(config);
    return least < drawn ? least : drawn;
}

/* Whether each step's gradient is clipped and noised. */
static inline bool config_is_dp_sgd(const struct config *config)
{
    return config->privacy == PRIVACY_EXAMPLE || config->privacy == PRIVACY_PERSON;
}

/* Whether each site adds noise, and so trusts nobody else. */
static inline bool config_noises_at_sites(const struct config *config)
{
    return config_is_dp_sgd(config) || config->privacy == PRIVACY_CLIENT;
}

/* Whether a round's change is clipped and noised as a whole. */
static inline bool config_clips_updates(const struct config *config)
{
    return config->privacy == PRIVACY_CLIENT || config->privacy == PRIVACY_CENTRAL;
}

/* Whether updates go out under noise or masks, of which private_dir has to keep account. */
static inline bool config_keeps_ledger(const struct config *config)
{
    return config_noises_at_sites(config) || config->secure_aggregation;
}

/* No noise covers figures of validation or test data, so they stay in private_dir. */
static inline bool config_withholds_scores(const struct config *config)
{
    return config_noises_at_sites(config) && !(config->privacy_public & PUBLIC_SCORES);
}

static inline const char *config_privacy_name(const struct config *config)
{
    return (const char *const[]){"none", "example", "client", "central", "person"}[config->privacy];
}

static inline bool config_masks_scores(const struct config *config)
{
    return config->secure_aggregation && config->privacy == PRIVACY_NONE &&
           !(config->privacy_public & PUBLIC_SCORES);
}

static inline bool config_weighs_equally(const struct config *config)
{
    return config->weighting == WEIGHTING_EQUAL || config_clips_updates(config);
}

/* Under privacy: client, how many shares of the noise hide an update from anyone. A masked sum has
 * at least the quorum's, but a member knows its own. */
static inline int64_t config_unknown_noise_shares(const struct config *config)
{
    return config->secure_aggregation ? config_quorum(config) - 1 : 1;
}

/* Whether a round needs every update. Then it has one result, whoever combines it and whenever. */
static inline bool config_waits_for_all(const struct config *config)
{
    return !config_is_asynchronous(config) && config_quorum(config) == config_drawn_workers(config);
}

/* How many rounds old an update may be. */
static inline int64_t config_max_staleness(const struct config *config)
{
    return config_is_asynchronous(config) ? config->max_staleness : 0;
}

/* The setting that says how many updates close a round. */
static inline const char *config_quorum_key(const struct config *config)
{
    return config_is_asynchronous(config) ? "async_buffer" : "min_workers";
}

static inline bool config_stops_early(const struct config *config)
{
    return config->target_accuracy != UNSET || config->patience != UNSET;
}

/* Whether each site has a model of its own beside the combined one. One that trains alone keeps
 * every tensor to itself as it is. */
static inline bool config_personalizes(const struct config *config)
{
    return json_array_size(config->local_tensors) > 0 && config->exchange != EXCHANGE_NONE;
}

/* The settings that all workers of a run must share. num_epochs is left out, since it may rise.
 * `init_from` and `model_path` are given by their content, since paths may differ. */
json_t *config_settings(const struct config *config, struct error *err);

/* As run.json spells them, to fifteen digits. */
bool settings_agree(const json_t *first, const json_t *second);

/* Refuses two settings of which one needs what the other takes away, with the reason. */
bool config_check_combination(const struct config *config, struct error *err);

/* Refuses settings that need a path which only a worker has to have. */
bool config_check_for_worker(const struct config *config, struct error *err);

/* Whether a file or an override set the key, if only to its default. */
bool config_gives(const struct config *config, const char *name);

/* The first of these keys, with spaces between them, that is given; or NULL. */
const char *config_first_given(const struct config *config, const char *names);

/* The word that a key of choices is set to. */
struct name config_choice(const struct config *config, const char *name);

bool config_has_default(const struct config *config, const char *name);

/* Takes the keys that have their defaults as not given, unless that would change them. */
void config_forget_defaults(struct config *config);

/* Names the settings that are off their defaults although nothing reads them, or gives "". A
 * library worker has no engine. */
void config_list_unread(const struct config *config, bool has_engine, char *text, size_t size);

/* The reverse of config_settings(), from a run.json. It has no paths. */
struct config *config_from_settings(const json_t *settings, struct error *err);
