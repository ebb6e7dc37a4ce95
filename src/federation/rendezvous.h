/* Agreeing on facts before the first round. */
#pragma once

#include "federation/waiter.h"

/* Publishes `mine` unless someone has published `name` before. Returns what is there. */
json_t *publish_if_absent(const struct waiter *waiter, const char *name, json_t *mine,
                          struct error *err);

/* Waits for each id's SITE_PATTERN file, under the rules of a round. Everyone gets the same
 * {"sites": [...]}, with null for those that were missing; or the file `enough`, if that appears
 * first. `what` completes "waiting for worker 0 to ...". */
json_t *rendezvous(struct waiter *waiter, const char *what, const char *enough, struct error *err);
