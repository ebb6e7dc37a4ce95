/* A run that trains nothing: each site gives counts, and all get their sum. It has a folder of its
 * own in shared_dir, and goes by the config's settings of privacy. */
#pragma once

#include "federation/site_sum.h"

struct joint_sum {
    const char *folder, *purpose;
    const char *id;  /* As identity_find() takes it. */
    bool needs_all;  /* Whatever min_workers says. */
    json_t *meaning; /* An object that must be equal at all sites. */

    /* Under privacy, they get noise for so much as one example or person can move them. */
    double sensitivity;

    void *context;
    bool (*count)(void *context, int64_t id, struct checkpoint *counts, struct error *err);
    bool (*conclude)(void *context, const struct site_sum *sum, struct error *err);

    struct event_sink events;
    const volatile sig_atomic_t *stop;
};

/* A site that takes part again with the same counts gets the same sum, and is refused with others.
 */
bool joint_sum_run(const struct joint_sum *self, const struct config *config, struct error *err);

/* The one step of noise that each site adds. Its noise is NaN if none is enough. */
struct sampled_gaussian joint_sum_noise(const struct config *config);
