/* Signatures, as a layer over any storage: each put is signed, and each get is checked, so that no
 * reader can forget to. fedavg-protocol(7) has the format.
 *
 * A signature covers the hash of each chunk of its file, and every chunk is checked as it is read.
 * So a file that is changed after it was opened is caught, and a header costs one chunk. */
#pragma once

#include "base/text.h"
#include "privacy/roster.h"

#define SIGNATURES_FOLDER "signatures"

enum { ANY_MEMBER = -1, NOT_SIGNED = -2 };

/* It must not move while it is attached. */
struct signer {
    struct storage_type type; /* First, so that a call can find its signer. */
    const struct storage_type *inner;
    struct storage *storage;

    struct roster roster;
    int64_t (*author_of)(const char *name); /* An id, or one of the two above. */
    const char *run_file;                   /* Names the run, so its signature cannot. */
    char run[17];
    struct key_pair keys; /* With the id that they sign for, if it is to write. */
    int64_t id;
};

/* Fill in the second group of members first. A file without a good signature is ERROR_DAMAGED. */
void signer_attach(struct signer *self, struct storage *storage);

/* Also releases the roster. Accepts one that was never attached. */
void signer_release(struct signer *self);

/* A signature goes with its file, unless a process is killed between the two. These three are for
 * finding what is left then. They take a signature's name, with its folder. */

/* The base name of its file. */
struct span signature_subject(const char *signature);

/* Who it says made it, unchecked; or ANY_MEMBER. */
int64_t signature_author(struct storage *storage, const char *signature);

/* False only if the file `name` is absent, or has another. The storage must have a signer. */
bool signature_may_serve(struct storage *storage, const char *signature, const char *name);
