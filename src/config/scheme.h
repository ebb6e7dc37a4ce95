/* The ways to federate. Code asks a scheme for its properties, not the config for its keys. */
#pragma once

#include "aggregate/strategy.h"
#include "config/config.h"

struct scheme {
    const char *setting;     /* That chooses it. */
    bool aggregates;         /* Else each id goes on from its own update. */
    bool per_step_sync;      /* Workers average inside a round, directly with each other. */
    bool averages_gradients; /* At every step. */
    enum { PEERS_ALL, PEERS_NEIGHBOURS, PEERS_GROUP } peers; /* With whom they average there. */
};

static inline const struct scheme *scheme_of(const struct config *config)
{
    static const struct scheme parameters = {"exchange: parameters", true},
                               alone = {"exchange: none"},
                               gradients = {"exchange: gradients", true, true, true, PEERS_ALL},
                               ring = {"topology: ring", true, true, false, PEERS_NEIGHBOURS},
                               groups = {"topology: groups", true, true, true, PEERS_GROUP};
    if (config->topology != TOPOLOGY_STAR)
        return config->topology == TOPOLOGY_RING ? &ring : &groups;
    if (config->exchange != EXCHANGE_PARAMETERS)
        return config->exchange == EXCHANGE_GRADIENTS ? &gradients : &alone;
    return &parameters;
}

static inline bool config_compresses_rounds(const struct config *config)
{
    return config->compression == COMPRESSION_INT8 || config->compression == COMPRESSION_TOPK;
}

/* Whether all workers take the same number of steps in an epoch. */
static inline bool config_keeps_in_step(const struct config *config)
{
    return config->local_steps > 0 || scheme_of(config)->per_step_sync;
}

/* Whether no update can be told from the others by the time that the leader sees it. */
static inline bool config_mixes_updates(const struct config *config)
{
    return scheme_of(config)->per_step_sync || config->secure_aggregation;
}

/* For how many rounds more than keep_rounds a model is the base of an update that is still read. */
static inline int64_t config_base_rounds(const struct config *config)
{
    return config_max_staleness(config) + (config->cross_site && config_compresses_rounds(config));
}

/* Whether the client state holds what noised training has learnt, and so has to be paid for. */
static inline bool config_charges_state(const struct config *config)
{
    return config_is_dp_sgd(config) ||
           (config->privacy == PRIVACY_CLIENT && config_compresses_rounds(config));
}

static inline const struct strategy *strategy_of(const struct config *config)
{
    return strategy_named(config->strategy);
}

/* FedProx's, which also goes with any server optimizer. Negative for none. */
static inline double config_proximal_mu(const struct config *config)
{
    const struct strategy *strategy = strategy_of(config);
    const bool pulls = strategy_reads(strategy, "proximal_mu") && config->proximal_mu > 0;
    return pulls || strategy == &fedprox_strategy ? config->proximal_mu : -1;
}
