/* This site's side of a run: its private_dir, its signatures and its ledger. Without the settings
 * for them, none of this does anything. */
#pragma once

#include "privacy/ledger.h"
#include "privacy/signer.h"
#include "run/run.h"

#define WAL_FOLDER "outbox"

/* It starts as {0}, and must not move. */
struct private_side {
    struct private_dir dir;
    struct private_folder home;
    struct signer signer;
    struct ledger ledger;
    char first_run[17];   /* That made init_from, if the ledger knows it; else "". */
    double first_epsilon; /* What that file states. */
};

/* The first goes before run_join(), and the second after. Release whether they succeed or not. */
bool private_side_open(struct private_side *self, struct run *run,
                       const struct federation_options *options, struct error *err);
bool private_side_enter(struct private_side *self, struct run *run,
                        const struct federation_options *options, struct error *err);
void private_side_release(struct private_side *self);
