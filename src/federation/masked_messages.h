/* What one of our ids says in each phase of secure aggregation, and what it refuses to. */
#pragma once

#include "federation/transcript.h"
#include "federation/write_ahead_log.h"

struct sender {
    const struct transcript *transcript;
    const struct write_ahead_log *wal;
    size_t member;
};

enum send_result {
    SEND_DONE,
    SEND_LACKS_UPDATE, /* The write-ahead log has none for this round. */
    SEND_CONFLICT,     /* It has taken part in this attempt otherwise, and needs another. */
    SEND_REFUSED,      /* It has confirmed other survivors for this round. */
    SEND_FAILED,
};

/* Keeps a labelled update for the phases to come. Refuses one that no words can carry. */
bool masked_submit(const struct write_ahead_log *wal, const struct update *update,
                   struct error *err);

/* Publishes its message for a phase that the transcript has reached. Saying it again gives the
 * same. */
enum send_result send_phase(struct sender sender, enum phase phase, struct error *err);

/* Only finds out whether the keys in the transcript are those of the update in the write-ahead log.
 */
enum send_result check_own_keys(struct sender sender, struct error *err);
