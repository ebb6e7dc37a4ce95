/* A site's folder: its key, its policy and its roster. It is the private_dir of all its studies. */
#pragma once

#include "base/json.h"
#include "config/config.h"
#include "privacy/roster.h"

#define POLICY_FILE "policy.yml"

struct site {
    const char *dir;
    json_t *policy;       /* As a tree, and checked. */
    json_t *keys;         /* Those of a config that are the same in all studies. */
    struct config *own;   /* What they give. Its shared_dir is the policy's address. */
    struct config *least; /* What `require` gives. */
    struct roster roster;
    struct key_pair pair;
    int64_t id;
};

/* Keeps a key or a policy that is there. Gives the public key. */
bool site_create(const char *dir, const char *name, struct hex *key, struct error *err);

/* Close whether it succeeds or not. That also accepts one that is all zeros. */
bool site_open(struct site *self, const char *dir, struct error *err);
void site_close(struct site *self);

bool site_lets_submit(const struct site *self, const struct public_key *key);

/* Its name in the roster, or else the start of the key. */
struct name site_name_of(const struct site *self, const struct public_key *key);

static inline const json_t *policy_entry(const struct site *self, const char *list,
                                         const char *name)
{
    return json_object_get(json_object_get(self->policy, list), name);
}
