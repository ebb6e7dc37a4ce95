/* The key of an encrypted run: how a worker agrees on it, and how any reader finds it. */
#pragma once

#include "privacy/envelope.h"

/* An envelope, and the one file of such a run that is not encrypted. */
#define RUN_KEY_FILE "key.json"

bool run_key_read(struct envelope *envelope, struct storage *storage, struct error *err);

/* For a worker: makes the key if there is none, holds it to the roster, and attaches the cipher. */
bool run_key_agree(struct storage *storage, const struct roster *roster,
                   const struct key_pair *keys, struct error *err);

/* Always false. For a site whose key the run does not know. */
bool fail_not_member(const char *path, const struct roster *theirs, struct error *err);

/* Makes no key. If the folder has none, it is false and leaves the error as it was. */
bool keyring_read_keys(struct key_pair *keys, const char *private_dir, struct error *err);

/* From now on this process reads with the key in that private_dir too, as it does with that of
 * FEDAVG_PRIVATE_DIR. Accepts NULL. */
void keyring_add(const char *private_dir);

/* As storage_open(), only to read. Without a key that fits, the error's code is ENOKEY. */
struct storage *keyring_open_storage(const char *path, struct error *err);

/* As input_open(). One of the user's paths may lead into an encrypted run. */
bool keyring_open_input(struct input *input, struct storage *storage, const char *name,
                        struct error *err);
