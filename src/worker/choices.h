/* What a config asks of each part. */
#pragma once

#include "config/config.h"
#include "data/partition.h"
#include "federation/federation.h"

/* Fills in all but the ids, the hooks and the stop flag. Release whether it succeeds or not. */
bool federation_options_from(struct federation_options *options, const struct config *config,
                             struct error *err);
void federation_options_release(struct federation_options *options);

struct strategy_options strategy_options_from(const struct config *config);

/* With `partition: own`, those of one site. */
struct partition_options partition_options_from(const struct config *config);

/* Clears the ids that client_fraction leaves out of a round. */
void draw_clients(const struct config *config, int64_t round, bool *takes_part);
