/* What a site has sent under noise or masks, across all its runs. Each id has a file, which is
 * synced before anything that it records is published. */
#pragma once

#include "base/json.h"
#include "privacy/accountant.h"
#include "privacy/private_dir.h"

struct ledger {
    struct storage *storage;
    const char *run,
        *parent_run;     /* The second is the run whose model this one began from, or "". */
    const char *privacy; /* As the config spells it. */
    const char *data;    /* Runs on data with another name do not count. NULL if it has none. */

    /* The ids of one run have different data, so of each run the one that spent most counts. */
    struct spending elsewhere; /* In all other runs. */
    struct spending inherited; /* In those that this one branches from. */
    bool has_spent_elsewhere, knows_parent_run;
};

/* Set the first five members before. Refuses a ledger that is lost, or counts in another unit. */
bool ledger_read(struct ledger *self, struct error *err);

/* One id's file, and its part in this run. */
struct account {
    int64_t id;
    int64_t sequence; /* Its updates in all runs, and so the number of the next. */
    int64_t updates;  /* Those of this run. */
    struct sampled_gaussian spent;
    bool overstates_noise; /* Of format 2 and privacy: client. Correct it before it is saved. */

    struct last_update {
        int64_t round; /* -1 for none. */
        int64_t number, samples;
        struct hex parent, parent_hash;
        int64_t attempt;  /* The latest in which it was masked, or -1... */
        struct hex basis; /* ...and with whom. */
        bool is_wide;     /* Its changes need wide words. */
        struct hex salt;  /* Of its masks. */
    } last;
    json_t *survivors; /* By round: the one list that it has confirmed. */
    json_t *partners;  /* By id: the updates that its last has been masked with. */
    json_t *file;
};

/* Close whether it succeeds or not. */
bool account_open(struct account *account, const struct ledger *ledger, int64_t id,
                  struct error *err);
bool account_save(const struct account *account, const struct ledger *ledger, struct error *err);
void account_close(struct account *account);
