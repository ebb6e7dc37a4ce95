/* credential_process: a command of the user's that prints keys. */
#pragma once

#include <signal.h>

#include "storage/bucket/keys.h"

/* Gives the command up after a minute, or once `stop`, which may be NULL, has been set for a
 * second. Changes nothing if it fails. */
bool keys_from_process(struct keys *keys, const char *command, const volatile sig_atomic_t *stop,
                       struct error *err);
