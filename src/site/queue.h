/* The studies at an address, in the order in which they won their numbers, and what each site has
 * said of them. Each file is an envelope; fedavg-protocol(7) has the names. */
#pragma once

#include "privacy/envelope.h"
#include "site/site.h"

#define QUEUE_FOLDER "queue"

/* Of a site's answers, the last in this order holds. */
enum state { QUEUED, PENDING, ACCEPTED, STOPPED, FAILED, DECLINED, WITHDRAWN, FINISHED, CANCELLED };

const char *state_name(enum state state);

static inline bool state_is_final(enum state state)
{
    return state > ACCEPTED;
}

struct answer {
    enum state state;
    char reason[400];
};

struct submission {
    const struct site *site;
    struct storage *queue;
    int64_t number;
    struct envelope envelope; /* Its body is the study; NULL if there is a fault. */
    struct error fault;
    struct name id; /* Tells it from every other study, at any address. */

    const struct roster *roster; /* Whose answers count. */
    int64_t own_id;              /* In that roster, or -1. */
    struct answer *answers;      /* By id. */
    bool is_cancelled;
    json_t *heard; /* The names of the answers that have been read. */
};

struct storage *queue_open(const struct site *site, struct error *err);

/* Fails with the code ENOENT past the last. One that is at fault is still read, so that it can be
 * declined. It must not move. Release whether it succeeds or not. */
bool submission_read(struct submission *self, const struct site *site, struct storage *queue,
                     int64_t number, struct error *err);
void submission_release(struct submission *self);

/* Brings its answers up to date. That is one request, if none is new. */
bool submission_listen(struct submission *self, struct error *err);

/* Whether any site may yet work on it. */
bool submission_is_open(const struct submission *self);

/* Only its submitter can answer CANCELLED. */
bool submission_answer(struct submission *self, enum state state, const char *reason,
                       struct error *err);

/* Also the name of its run's folder. "" if there is a fault. */
static inline const char *submission_title(const struct submission *self)
{
    return json_text_at(self->envelope.body, "title");
}

/* Tries to give the study that number. Read it back to see who has won. */
bool queue_offer(const struct site *site, struct storage *queue, int64_t number,
                 const json_t *study, struct error *err);
