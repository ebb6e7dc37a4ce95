/* Which client state an id goes on from, and when it is saved. */
#pragma once

#include "federation/chain.h"
#include "federation/trainer.h"
#include "privacy/ledger.h"

struct state_keeper {
    const struct chain *chain;
    const struct trainer *trainer;
    const struct ledger *ledger;
    int64_t charged;     /* Under privacy: example, the id's updates when its round began. */
    int64_t id, round;   /* Whose state is in memory, or -1; and from the end of which round. */
    int64_t first_round; /* Of this process. */
};

/* Once the chain has started. */
bool state_start(struct state_keeper *self, struct error *err);

/* Sets the round's state_is_loaded and state_is_wanted. */
bool state_restore(struct state_keeper *self, struct local_round *round, struct error *err);
bool state_save(struct state_keeper *self, const struct local_round *round, struct error *err);
