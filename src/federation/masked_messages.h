/* What one of our ids says in each stage of secure aggregation, and what it refuses to. */
#pragma once

#include "federation/chain.h"
#include "federation/outbox.h"
#include "federation/transcript.h"

struct speaker {
    const struct transcript *transcript;
    const struct outbox *outbox;
    struct chain *chain; /* Lends its spare model. */
    size_t member;
};

enum speech {
    SPEECH_DONE,
    SPEECH_LACKS_UPDATE, /* The outbox has none for this round. */
    SPEECH_CONFLICT,     /* It has taken part in this attempt otherwise, and needs another. */
    SPEECH_REFUSED,      /* It has confirmed other survivors for this round. */
    SPEECH_FAILED,
};

/* Publishes its message for a stage that the transcript has reached. Saying it again gives the
 * same. */
enum speech speak(struct speaker speaker, enum stage stage, struct error *err);

/* Only finds out whether the keys in the transcript are those of the update in the outbox. */
enum speech check_own_keys(struct speaker speaker, struct error *err);
