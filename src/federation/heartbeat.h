/* Claiming ids, and showing that their process lives. Each holder of an id has a generation, won
 * by publishing a claim; a holder that finds a later one in its place stops. */
#pragma once

#include "run/run_file.h"

/* Claims the ids and starts beating. Call heartbeat_stop() whether it succeeds or not. */
struct heartbeat;
bool heartbeat_start(struct heartbeat **started, const struct run *run,
                     const struct federation_options *options, struct error *err);

/* Tells the others that this process has gone, and why if `failure` is not NULL. Accepts NULL. */
void heartbeat_stop(struct heartbeat *self, const struct error *failure);

/* What the next heartbeats say. `text` may be NULL. */
void heartbeat_report(struct heartbeat *self, const char *phase, const char *text);

/* Call it around the leader's work. Meanwhile the heartbeats show the calling thread's processor
 * time, by which the others can tell a slow leader from a stuck one. */
void heartbeat_set_working(struct heartbeat *self, bool working);

/* Whether any of our ids has had a holder before. */
bool heartbeat_has_predecessor(const struct heartbeat *self);

/* An id's latest, of whichever run; or NULL. */
json_t *heartbeat_read(struct storage *storage, int64_t id);

/* Writes the heartbeats once, and returns the milliseconds until the next are due. */
int64_t heartbeat_beat(struct heartbeat *self);

/* Fails if the user asked to stop, or another process has taken over our ids. */
bool check_cancelled(const struct heartbeat *self, struct error *err);
