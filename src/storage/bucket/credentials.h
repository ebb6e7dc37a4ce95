/* Where the keys come from, and their renewal. No metadata service is asked. */
#pragma once

#include <signal.h>

#include "storage/bucket/keys.h"
#include "storage/bucket/profile.h"

/* Any number of threads may use them at once. */
struct credentials *credentials_find(const struct profile *profile, struct error *err);
void credentials_destroy(struct credentials *self);

/* Copies the keys, after renewing them if they are near their end, or if they are still those that
 * the store has `refused`. That and `stop` may be NULL. The error's code is EAGAIN. */
bool credentials_get(struct credentials *self, const struct keys *refused, struct keys *keys,
                     const volatile sig_atomic_t *stop, struct error *err);

/* The setting or the file that may yet give other keys; NULL if they are from variables. */
const char *credentials_source(const struct credentials *self);
