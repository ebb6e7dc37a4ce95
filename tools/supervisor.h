/* Keeps a run's fedavg_worker processes going, and shows what they do. */
#pragma once

#include <signal.h>

#include "config/config.h"

/* `words` are passed to each worker, and end with NULL. Returns once all have ended. */
bool supervise(const struct config *config, const char *const *words, size_t processes,
               const volatile sig_atomic_t *stop, struct error *err);
