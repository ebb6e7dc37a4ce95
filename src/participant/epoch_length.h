/* Where workers keep in step, all take the same number of steps in an epoch: the most that any has.
 * This is how one that brings its own data learns that number. */
#pragma once

#include "federation/waiter.h"

/* Gives 0 if it has not been agreed yet. */
bool epoch_length_find(const struct waiter *waiter, size_t *steps, struct error *err);

/* Tells the others the size of this site's epoch. Workers with partition: own wait to hear it. */
bool epoch_length_offer(const struct waiter *waiter, int64_t samples, size_t steps,
                        struct error *err);

/* Waits for the others' offers, under the rules of a round. */
bool epoch_length_agree(struct waiter *waiter, size_t *steps, struct error *err);
