/* The ways to federate. Code asks a scheme for its properties, not the config for its keys. */
#pragma once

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
