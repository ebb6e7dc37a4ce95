/* The kinds of value that a key can have. */
#pragma once

#include "config/config.h"

/* A value as it was written: one word, or a list of them. */
struct written {
    const char *const *words;
    size_t count;
    bool is_list;
    const char *folder; /* Where a relative path starts. */
};

struct key {
    const char *name;
    size_t offset; /* In struct config. */
    const struct key_type *type;
    const char *fallback; /* The default, as one would write it; NULL if it has none. */
    double least, most;
    const char *words; /* Choices, separated by spaces; or the words for UNSET and AUTO. */
    bool above_least, below_most;
    bool takes_url;
    bool local; /* May differ between the workers of a run. */
};

struct key_type {
    bool (*parse)(const struct key *key, void *field, struct written value, struct error *err);
    json_t *(*to_json)(const struct key *key, const void *field);
    void (*release)(void *field); /* May be NULL. */
    bool takes_list;
};

extern const struct key_type integer_type, real_type, flag_type, name_type, path_type, choice_type,
    choices_type, numbers_type, extent_type, text_type, texts_type, weights_type, layers_type,
    tags_type;

/* The `release` of a type whose field is a json_t. */
void release_json(void *field);

struct span word_at(const char *words, int64_t index);

/* As YAML and its users write them: 1_000, 1e-3, yes. */
bool parse_number(const char *text, double *number);
bool parse_flag(const char *text, bool *flag);
