/* One attempt at secure aggregation, as anyone can read it from the directory; see
 * fedavg-protocol(7). A *member* here is a place among the ids that the round has drawn. */
#pragma once

#include "run/store.h"
#include "update/fixed_point.h"

/* The first three end with a list of those who go on, and the last two with the threshold. */
enum phase { PHASE_KEYS, PHASE_SHARES, PHASE_UPDATES, PHASE_CONFIRMATIONS, PHASE_REVEALS, PHASES };

extern const char *const phase_names[PHASES];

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
    int64_t attempt, ids[MAX_MASKED_WORKERS];
    size_t count, threshold;
    json_t *said[PHASES][MAX_MASKED_WORKERS]; /* Of an update, the metadata. */

    /* Up to `phase`: who may speak, and a hash of all that has been agreed before. What is said
     * counts only on the same basis, so members who are shown different files get nowhere. */
    enum phase phase;
    struct members members[PHASES];
    struct hex basis[PHASES];
};

/* Forgets any earlier one. */
void transcript_begin(struct transcript *self, const struct run *run, int64_t attempt);
void transcript_release(struct transcript *self);

struct file_name transcript_name(const struct transcript *self, enum phase phase, size_t member);
struct file_name transcript_list_name(const struct transcript *self);

/* Whether a name in the folder is that of a message in this round, with SAID_PATTERN's numbers. */
bool transcript_has_name(const struct transcript *self, const char *name, int64_t numbers[4]);

/* Reads what a member has said in the current phase, if it has not yet. It need not be there. */
bool transcript_read(struct transcript *self, size_t member, struct error *err);

/* Those whose word counts in the current phase, as far as it has been read. */
struct members transcript_heard(const struct transcript *self);

/* Those whom a phase waits for, and how many of them it needs. */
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

/* For an onlooker, who has no model to check a basis with. Goes to the open phase of the latest
 * attempt by the lists and the files' names, and gives those who have spoken in it. */
bool transcript_skim(struct transcript *self, struct members *spoken, struct error *err);

/* What the next phase rests on, if these go on to it. All of them must have been heard. */
struct hex transcript_next_basis(const struct transcript *self, struct members members);

enum closing {
    CLOSING_OPEN,       /* There is no list yet, or too few have spoken. */
    CLOSING_INCOMPLETE, /* Some whom the list has are not heard. */
    CLOSING_CONFLICT,   /* The list is not of what we have read. */
    CLOSING_DONE,
    CLOSING_FAILED,
};

/* Goes on to the next phase if it can. `listed` is set unless it is open. */
enum closing transcript_close(struct transcript *self, struct members *listed, struct error *err);

/* Of a member who was heard in the first phase. */
struct mask_keys transcript_keys(const struct transcript *self, size_t member);

struct weights transcript_weights(const struct transcript *self, size_t member);

/* Its weights, as shares of those of all who mask. */
struct weights transcript_shares(const struct transcript *self, size_t member);

/* Zeros for the counts that are summed: those that the threshold of all who mask have alike. */
struct checkpoint *transcript_counts(const struct transcript *self, struct error *err);

/* Of the masked updates. */
struct fixed_format transcript_format(const struct transcript *self, const struct checkpoint *sums,
                                      const struct checkpoint *counts);

/* The bytes that a message has for one member, in its list of shares. */
bool transcript_bytes(const json_t *said, size_t member, void *bytes, size_t size);

/* After the last phase: appends the masks that take those of the survivors' sum off it. */
bool transcript_masks(const struct transcript *self, struct bytes *masks, struct error *err);
