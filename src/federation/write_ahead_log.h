/* Two different updates must never go out under the same noise or masks. So each takes a number
 * from the ledger, and is kept in private_dir before it is published; after a crash, what is kept
 * is sent again. Work that got no further than this is repeated, with new noise. */
#pragma once

#include "run/private_side.h"
#include "run/store.h"
#include "update/fixed_point.h"
#include "update/pipeline.h"

struct write_ahead_log {
    struct run *run;
    const struct private_side *side;
    const struct pipeline *pipeline;
};

/* Refuses to go on if the run shows that these ids have sent more than the ledger knows of. */
bool wal_start(const struct write_ahead_log *self, const struct federation_options *options,
               struct error *err);

/* Close whether it succeeds or not. */
static inline bool wal_account(const struct write_ahead_log *self, int64_t id,
                               struct account *account, struct error *err)
{
    return account_open(account, &self->side->ledger, id, err);
}

/* Whether its last update is of the round in progress, and from the same model. */
bool wal_holds(const struct write_ahead_log *self, const struct account *account);

/* The source of the noise, or the masks, of one update in this round. With a new salt it is unlike
 * any before, even if the ledger has been put back; with the key, even if the system has. */
struct secret wal_secret(const struct write_ahead_log *self, int64_t id, int64_t number,
                         struct hex salt);

static inline struct hex wal_salt(void)
{
    return hex_of(secret_draw().bytes);
}

/* Keeps a labelled update, and charges it. `width` is what it needs if it is masked. */
bool wal_put(const struct write_ahead_log *self, const struct update *update, enum width width,
             struct error *err);

/* It is held no longer, and the round has to be trained again. */
bool wal_withdraw(const struct write_ahead_log *self, struct account *account, struct error *err);

/* Opens its parts. One that is lost is no longer held. Close them whatever comes of it. */
enum load_result wal_get(const struct write_ahead_log *self, struct account *account,
                         struct checkpoint *parts[MASKED_PARTS], struct error *err);
void wal_close(struct checkpoint *parts[MASKED_PARTS]);
