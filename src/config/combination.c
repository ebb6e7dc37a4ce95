/* Which features combine. Each says what it needs of a round, and what it takes away; all refusals
 * follow from that. docs/schemes.md has the table that results, and a test holds it against this.
 */
#include "config/scheme.h"

enum property {
    COMBINED = 1 << 0,
    APART = 1 << 1,
    EVERYONE = 1 << 2,
    ALL_DRAWN = 1 << 3,
    COMMON_BASE = 1 << 4,
    SINGLE = 1 << 5,
    OPEN = 1 << 6,
    UNNOISED = 1 << 7,
    SAME_TENSORS = 1 << 8,
    COMPRESSIBLE = 1 << 9,
    LAST_WORD = 1 << 10,
    CLOSING = 1 << 11,
    SEPARABLE = 1 << 12,
    OVERLAP = 1 << 13,
    OPEN_DRAW = 1 << 14,
    LOSSLESS = 1 << 15,
};

/* In the order of their bits. */
static const char *const properties[] = {
    "a combined model",
    "workers that train apart until the round ends",
    "every worker in every round",
    "every site to be drawn for the last round",
    "a round whose updates all start from one model, and are waited for",
    "each site's update by itself",
    "a site's own model in the open",
    "figures of a site's training that have had no noise",
    "noise from everyone on the same tensors",
    "values with a pattern",
    "to decide how updates are combined",
    "to decide when a round closes",
    "to leave out any member who drops out",
    "changes that overlap, to measure the distances between them",
    "the clients that client_fraction and seed give",
    "each update just as it was clipped",
};

struct feature {
    bool is_set;
    const char *setting;
    unsigned needs, takes;
    const char *how; /* It takes that away. */
};

static bool check_pair(const struct feature *first, const struct feature *second, struct error *err)
{
    const struct feature *needer = first->needs & second->takes ? first : second,
                         *taker = needer == first ? second : first;
    const unsigned lost = first->is_set && second->is_set ? needer->needs & taker->takes : 0;
    return !lost || fail_usage(err, "%s cannot be combined with %s: %s needs %s, and %s %s",
                               first->setting, second->setting, needer->setting,
                               properties[__builtin_ctz(lost)], taker->setting, taker->how);
}

bool config_check_combination(const struct config *config, struct error *err)
{
    const struct scheme *scheme = scheme_of(config);
    const struct strategy *strategy = strategy_of(config);
    const struct name with_strategy = name_of("strategy: %s", strategy->name);
    const unsigned rounds = COMBINED | APART;
    const struct feature features[] = {
        {config->partial_sums, "partial_sums", rounds | COMMON_BASE, SINGLE | SEPARABLE,
         "sends the sum of a process's updates"},
        {config_is_asynchronous(config), "async_buffer", rounds | OPEN_DRAW,
         EVERYONE | COMMON_BASE | CLOSING, "closes a round on whichever updates come first"},
        {config->compression == COMPRESSION_INT8, "compression: int8", rounds | COMPRESSIBLE,
         LOSSLESS, "rounds it"},
        {config->compression == COMPRESSION_TOPK, "compression: topk", rounds | COMPRESSIBLE,
         OVERLAP | LOSSLESS, "sends other entries from each site"},
        {config->secure_aggregation, "secure_aggregation",
         rounds | COMMON_BASE | SEPARABLE | OPEN_DRAW, SINGLE | OPEN | COMPRESSIBLE,
         "sends random words, of which only the sum means anything"},
        {config->privacy == PRIVACY_CLIENT, "privacy: client", rounds | SAME_TENSORS | OPEN_DRAW,
         OPEN | UNNOISED, "covers one clipped change a round, and nothing else"},
        {config->privacy == PRIVACY_EXAMPLE, "privacy: example", APART | OPEN_DRAW},
        {config->privacy == PRIVACY_PERSON, "privacy: person", APART | OPEN_DRAW},
        {config->privacy == PRIVACY_CENTRAL, "privacy: central",
         rounds | SAME_TENSORS | LOSSLESS | OPEN_DRAW, OPEN_DRAW | SINGLE | OPEN | UNNOISED,
         "covers one noised sum of a secret draw, and nothing else"},
        {config->method.selects, "a method's select", COMBINED, OPEN_DRAW | EVERYONE | ALL_DRAWN,
         "chooses the clients itself"},
        {config->method.aggregates, "a method's aggregate", rounds, LAST_WORD,
         "decides that itself"},
        {config->method.needs_updates, "needs_updates", rounds | SINGLE | COMMON_BASE},
        {config->branch_from, "branch_from", OPEN_DRAW},
        {strategy != &fedavg_strategy, with_strategy.text, rounds},
        {strategy->step || is_robust(strategy), with_strategy.text, LAST_WORD},
        {config->weighting != WEIGHTING_SAMPLES && config->has_own_rule, "weighting", LAST_WORD},
        {strategy->has_controls, with_strategy.text, COMMON_BASE | UNNOISED},
        {strategy->divides_by_steps, with_strategy.text, UNNOISED},
        {is_robust(strategy), with_strategy.text, SINGLE | COMMON_BASE | OPEN_DRAW},
        {strategy->choose, with_strategy.text, OVERLAP},
        {config->has_own_rule, "aggregate", rounds | SINGLE | COMMON_BASE | LAST_WORD, LAST_WORD,
         "decides that itself"},
        {config->cross_site, "cross_site", OPEN},
        {config->cross_site && !config_personalizes(config), "cross_site",
         SINGLE | COMMON_BASE | ALL_DRAWN},
        {config->auto_freeze, "auto_freeze", COMBINED | COMMON_BASE, SAME_TENSORS,
         "lets a leader choose which tensors are sent"},
        {config->min_workers != UNSET, "min_workers", CLOSING},
        {config->round_timeout != UNSET, "round_timeout", CLOSING},
        {config->min_workers != UNSET && config->min_workers < config->num_partitions,
         "min_workers", COMBINED | OPEN_DRAW, EVERYONE, "lets a round close without some"},
        {config->client_fraction < 1, "client_fraction", COMBINED, EVERYONE | ALL_DRAWN,
         "draws only some for each round"},
        {config->local_steps > 0, "local_steps", COMBINED},
        {config_stops_early(config), "target_accuracy or patience", COMBINED},
        {scheme->per_step_sync, scheme->setting, EVERYONE, APART, "exchanges inside a round"},
        {!scheme->aggregates, scheme->setting, 0, COMBINED, "makes none"},
    };
    for (size_t first = 0; first < COUNT_OF(features); first++)
        for (size_t second = first + 1; second < COUNT_OF(features); second++)
            if (!check_pair(&features[first], &features[second], err))
                return false;
    return true;
}
