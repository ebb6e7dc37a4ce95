/* What has gone amiss with each id: rounds that closed without it, and updates far out of line. The
 * record travels in the global model's metadata, so it outlives clean-up and any change of leader.
 * It is an object with a member for each id that has had an incident; see fedavg-protocol(7). */
#pragma once

#include "federation/backlog.h"
#include "run/store.h"

#define INCIDENTS_KEY "incidents"

/* Empty if the model has none. */
json_t *incidents_read(const struct checkpoint *model, struct error *err);

/* Those that the global model of this round records; none if it cannot be read. */
json_t *stored_run_incidents(const struct run *run, int64_t round, struct error *err);

/* Gives the round's new model the parent's record, with what has happened since. `arrived` has the
 * updates, as screening has marked them. */
bool incidents_note_round(const struct backlog *backlog, const bool *sampled, const json_t *arrived,
                          struct checkpoint *model, struct error *err);

/* An id's member, or NULL. */
json_t *incidents_of(const json_t *incidents, int64_t id);

/* The first of the rounds up to `round` in none of which this id has counted; or `round`. */
int64_t incidents_left_out_since(const json_t *incidents, int64_t id, int64_t round);

/* Tells what is new in `after`. */
void incidents_announce(const struct run *run, const struct federation_options *options,
                        const json_t *before, json_t *after);

/* A few sentences, for whoever reads the result of so many rounds. NULL if memory is short. */
json_t *incidents_summary(const struct config *config, json_t *incidents, int64_t rounds);

/* Ends the message of a divergence: with the latest outlier that was combined, or else with
 * `advice`. */
void incidents_explain(json_t *incidents, const char *advice, struct error *err);
