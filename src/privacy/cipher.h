/* Encryption, as a layer over any storage, under the signatures. fedavg-protocol(7) has the format.
 *
 * Each file has a key of its own, and each chunk is sealed alone, so ranged gets still work.
 * Nothing here ties a file to its name or its length; a signature does. */
#pragma once

#include "privacy/secret.h"
#include "storage/file.h"

/* It lasts until the storage is closed. A file that is not under this key is ERROR_DAMAGED. */
bool cipher_attach(struct storage *storage, const struct secret *key, struct error *err);

/* Whether a file that is read without the layer has been through it. */
bool is_encrypted(const struct input *input);
