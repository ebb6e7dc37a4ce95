/* The checkpoints that travel with a study. Each is under a key of its own, which the study holds.
 */
#pragma once

#include "site/site.h"

/* The keys of a config that name them. */
#define ATTACHED_KEYS             \
    {                             \
        "model_path", "init_from" \
    }

/* Gives what a study needs to fetch it: {key, hash}. */
json_t *attachment_publish(const struct site *site, const char *path, struct error *err);

/* Anything but the very safetensors file is ERROR_DAMAGED, and is not kept. */
bool attachment_fetch(const struct site *site, const json_t *attachment, struct storage *to,
                      const char *name, struct error *err);
