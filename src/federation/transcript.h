/* One attempt at secure aggregation, as anyone can read it from the directory; see
 * fedavg-protocol(7). A *member* here is a place among the ids that the round has drawn. */
#pragma once

#include "federation/store.h"
#include "update/fixed_point.h"

/* The first three end with a list of those who go on, and the last two with the threshold. */
enum stage { STAGE_KEYS, STAGE_SHARES, STAGE_UPDATES, STAGE_CONFIRMATIONS, STAGE_REVEALS, STAGES };

extern const char *const stage_names[STAGES];

/* In a global model's metadata: the attempt that it was made from. */
#define ATTEMPT_KEY "masking_attempt"

/* A '1' or a '0' for each. */
struct members {
    char text[MAX_MASKED_WORKERS + 1];
};

#define FOR_EACH_MEMBER(member, members)                         \
    for (size_t(member) = 0; (members).text[member]; (member)++) \
        if ((members).text[member] == '1')

size_t members_count(struct members members);

/* Starts as {0}. */
struct transcript {
    const struct run *run;
    const struct config *config;
    int64_t attempt, ids[MAX_MASKED_WORKERS];
    size_t count, threshold;
    json_t *said[STAGES][MAX_MASKED_WORKERS]; /* Of an update, the metadata. */

    /* Up to `stage`: who may speak, and a hash of all that has been agreed before. What is said
     * counts only on the same basis, so members who are shown different files get nowhere. */
    enum stage stage;
    struct members members[STAGES];
    struct hex basis[STAGES];
};

/* Forgets any earlier one. `sampled` has the round's ids. */
void transcript_begin(struct transcript *self, const struct run *run, const struct config *config,
                      const bool *sampled, int64_t attempt);
void transcript_release(struct transcript *self);

struct file_name transcript_name(const struct transcript *self, enum stage stage, size_t member);
struct file_name transcript_list_name(const struct transcript *self);

/* Whether a name in the folder is that of a message in this round, with SAID_PATTERN's numbers. */
bool transcript_has_name(const struct transcript *self, const char *name, int64_t numbers[4]);

/* Reads what a member has said in the current stage, if it has not yet. It need not be there. */
bool transcript_read(struct transcript *self, size_t member, struct error *err);

/* Those whose word counts in the current stage, as far as it has been read. */
struct members transcript_heard(const struct transcript *self);

/* Whether the text lists the threshold or more, all of whom may speak in the current stage. */
bool transcript_parse_members(const struct transcript *self, const char *text,
                              struct members *members);

/* Those whom a stage waits for, and how many of them it needs. */
struct awaited {
    struct members members;
    size_t needed;
    bool are_survivors; /* Then no later attempt can put others in their place. */
};

struct awaited transcript_awaited(const struct transcript *self);

/* Takes the ids of the survivors who are needed, and not running. */
#define BLOCKED_FOR_GOOD                                                                          \
    "the round is blocked for good without worker %s: no other site can unmask it. Restart that " \
    "site with its private_dir; or else go on in another shared_dir, with branch_from if there "  \
    "is a combined model"

/* For an onlooker, who has no model to check a basis with. Goes to the open stage of the latest
 * attempt by the lists and the files' names, and gives those who have spoken in it. */
bool transcript_skim(struct transcript *self, struct members *spoken, struct error *err);

/* What the next stage rests on, if these go on to it. All of them must have been heard. */
struct hex transcript_next_basis(const struct transcript *self, struct members members);

enum closing {
    CLOSING_OPEN,       /* There is no list yet, or too few have spoken. */
    CLOSING_INCOMPLETE, /* Some whom the list has are not heard. */
    CLOSING_CONFLICT,   /* The list is not of what we have read. */
    CLOSING_DONE,
    CLOSING_FAILED,
};

/* Goes on to the next stage if it can. `listed` is set unless it is open. */
enum closing transcript_close(struct transcript *self, struct members *listed, struct error *err);

/* Of a member who was heard in the first stage. */
struct mask_keys transcript_keys(const struct transcript *self, size_t member);

/* Its weight, as a share of that of all who mask. */
double transcript_share(const struct transcript *self, size_t member);

/* Of the masked updates. */
enum width transcript_width(const struct transcript *self);

/* The bytes that a message has for one member, in its list of shares. */
bool transcript_bytes(const json_t *said, size_t member, void *bytes, size_t size);

/* Hears of each update that goes into the sum. */
struct survivor_visitor {
    bool (*visit)(void *context, int64_t id, struct checkpoint *masked, struct error *err);
    void *context;
};

/* After the last stage: the survivors' weighted mean, as fixed_mean() gives it. ERROR_STALE if an
 * update has gone. */
struct checkpoint *transcript_mean(const struct transcript *self, const struct checkpoint *parent,
                                   struct survivor_visitor visitor, struct error *err);
