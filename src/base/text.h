/* Small things done with strings. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define DIGITS "0123456789"

bool starts_with(const char *text, const char *prefix);
bool ends_with(const char *text, const char *suffix);
bool ends_with_ignoring_case(const char *text, const char *suffix);

/* Whether it is one of `words`, which has spaces between them. */
bool is_among(const char *word, const char *words);

/* Whether what follows the last dot is one of `extensions`, in any letter case. */
bool has_extension(const char *name, const char *extensions);

/* What follows the last slash. */
const char *base_name(const char *path);

/* Part of a text. Print it with "%.*s" and SPAN(). */
struct span {
    const char *text;
    size_t length;
};

#define SPAN(span) (int)(span).length, (span).text

struct span span_of(const char *text);
bool span_is(struct span span, const char *text);
bool spans_equal(struct span first, struct span second);

/* Its place among `words`, which may be NULL, in any letter case; or -1. */
int64_t find_word(struct span word, const char *words);

/* As is_among(), in any letter case. */
bool span_is_among(struct span word, const char *words);

/* Likewise for any word of a name such as "val_f1" or "macro-AUC". */
bool has_word_among(const char *name, const char *words);

/* Without the white space at its ends, non-breaking spaces included. */
struct span trimmed(struct span span);

/* Without any of these letters at its end. */
struct span without_trailing(struct span span, const char *letters);

/* A short text, held by value so that it can be made inside an argument list. */
struct name {
    char text[96];
};

PRINTF_LIKE(1, 2) struct name name_of(const char *format, ...);

/* Release with free(). */
PRINTF_LIKE(2, 3) char *format_text(struct error *err, const char *format, ...);

/* Appends to the string in `buffer`, and cuts it off at `size`. */
PRINTF_LIKE(3, 4) void append_text(char *buffer, size_t size, const char *format, ...);

/* Appends the chosen indices as "1, 3 and 7-9". */
void append_ranges(char *buffer, size_t size, const bool *chosen, size_t count);

/* Matches all of `text`. Each '#' in the pattern is a number in its shortest decimal form, stored
 * in turn; a '*' matches the rest. */
bool match_numbers(const char *text, const char *pattern, int64_t *numbers);

/* Appends any text as part of one file's name: all but letters, digits and _.+- become %XX, and a
 * long one ends in a checksum. */
void append_as_file_name(char *buffer, size_t size, struct span text);

/* The number of single-letter edits between two short words, ignoring case. */
size_t edit_distance(const char *first, const char *second);

/* The length of the valid UTF-8 character at `text`, or 0. */
size_t utf8_length(const char *text);

/* Replaces with '?' whatever is not UTF-8 or could control a terminal. Returns `text`. */
char *make_printable(char *text);
