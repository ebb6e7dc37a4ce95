/* What a study may ask, and whether this site's policy allows it. A study is a JSON object:
 * {title, data, trainer, settings, files}. Its settings are a tree of common keys. */
#pragma once

#include "privacy/private_dir.h"
#include "site/queue.h"

/* A title is the name of a folder. */
enum { MAX_TITLE_BYTES = 200 };

/* Whether the word is its number, its title, or the name of its sweep. */
bool study_is_meant(int64_t number, const char *title, const char *word);

/* Checks its form, and gives the keys of a worker's config, but for its data and its files. */
json_t *study_keys(const struct site *site, const json_t *study, struct error *err);

/* Reads such keys into the config, and checks the whole. */
bool study_configure(struct config *config, const struct site *site, const json_t *study,
                     const json_t *keys, struct error *err);

/* A study as this site would run it. It must not move. */
struct terms {
    struct private_folder folder; /* For its files, and for notes that no store can take away. */
    json_t *keys;
    struct config *config;
    const json_t *command; /* Of the site's own trainer, or NULL for the engine. */
};

/* Each note is an empty file. */
#define NOTE_APPROVED "approved"
#define NOTE_WITHDRAWN "withdrawn"
#define NOTE_BEGUN "begun"
#define NOTE_OVER "over"

static inline bool study_is_statistics(const json_t *study)
{
    return strcmp(json_text_at(study, "kind"), "statistics") == 0;
}

void terms_open(struct terms *self, const struct site *site, const char *id);
void terms_close(struct terms *self);

bool terms_has_note(struct terms *self, const char *note);
bool terms_add_note(struct terms *self, const char *note, struct error *err);

/* Fetches its files too. A reason to decline is ERROR_USAGE, and is fit for the members to read. */
bool terms_examine(struct terms *self, const struct submission *submission, struct error *err);

/* Removes its files, and notes that it is over. */
bool terms_end(struct terms *self, struct error *err);

/* With these a site can leave the study that its agent is at, whatever the store shows. */
bool note_study_in_hand(const struct submission *submission, struct error *err);
bool withdraw_study_in_hand(const struct site *site, const char *word, bool *found,
                            struct error *err);
