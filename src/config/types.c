/* How each type of key is read, and written to run.json. */
#include <limits.h>
#include <locale.h>
#include <math.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "config/types.h"
#include "storage/storage.h"

bool parse_number(const char *text, double *number)
{
    char digits[64], *end;
    size_t length = 0;
    for (const char *next = text; *next; next++) {
        if (!strchr("0123456789+-.eE_", *next) || length + 1 == sizeof digits)
            return false;
        if (*next != '_' || next == text)
            digits[length++] = *next;
    }
    digits[length] = '\0';
    /* A program that has loaded our library may be in a locale with a decimal comma. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return false;
    *number = strtod_l(digits, &end, plain);
    freelocale(plain);
    return length > 0 && *end == '\0' && isfinite(*number);
}

struct span word_at(const char *words, int64_t index)
{
    while (index-- > 0)
        words += strcspn(words, " ") + 1;
    return (struct span){words, strcspn(words, " ")};
}

bool parse_flag(const char *text, bool *flag)
{
    *flag = span_is_among(span_of(text), "true yes on y");
    return *flag || span_is_among(span_of(text), "false no off n");
}

static bool read_number(const struct key *key, const char *text, bool whole, double *number,
                        struct error *err)
{
    const int64_t word = find_word(span_of(text), key->words);
    if (word >= 0) {
        *number = word == 0 ? UNSET : AUTO;
        return true;
    }
    if (parse_number(text, number) && (!whole || *number == floor(*number)) &&
        (key->above_least ? *number > key->least : *number >= key->least) &&
        (key->below_most ? *number < key->most : *number <= key->most))
        return true;
    error_set(err, ERROR_USAGE, 0, "%s is '%.80s', but must be a %snumber %s %.16g and %s %.16g",
              key->name, text, whole ? "whole " : "", key->above_least ? "above" : "of at least",
              key->least, key->below_most ? "below" : "at most", key->most);
    for (const char *words = key->words; words; words = strchr(words, ' ')) {
        words += *words == ' ';
        error_append(err, ", or '%.*s'", (int)strcspn(words, " "), words);
    }
    if (strchr(text, ','))
        error_append(err, "; a comma is ambiguous, so write 0.001 or 1000%s",
                     key->type->takes_list ? ", and a list as [1, 2, 3]" : "");
    return false;
}

static bool parse_integer(const struct key *key, void *field, struct written value,
                          struct error *err)
{
    double number = 0;
    if (!read_number(key, value.words[0], true, &number, err))
        return false;
    *(int64_t *)field = (int64_t)number;
    return true;
}

static json_t *integer_to_json(const struct key *key, const void *field)
{
    int64_t value = *(const int64_t *)field;
    return key->words && value == UNSET ? json_string(key->words) : json_integer(value);
}

static bool parse_real(const struct key *key, void *field, struct written value, struct error *err)
{
    return read_number(key, value.words[0], false, field, err);
}

static json_t *real_to_json(const struct key *key, const void *field)
{
    double value = *(const double *)field;
    return key->words && value == UNSET ? json_string(key->words) : json_real(value);
}

static bool parse_flag_key(const struct key *key, void *field, struct written value,
                           struct error *err)
{
    return parse_flag(value.words[0], field) ||
           fail_usage(err, "%s is '%.80s', but must be true or false", key->name, value.words[0]);
}

static json_t *flag_to_json(const struct key *key, const void *field)
{
    (void)key;
    return json_boolean(*(const bool *)field);
}

static bool read_choice(const struct key *key, const char *text, int64_t *index, struct error *err)
{
    *index = find_word(span_of(text), key->words);
    return *index >= 0 ||
           fail_usage(err, "%s is '%.80s', but must be one of: %s", key->name, text, key->words);
}

static bool parse_choice(const struct key *key, void *field, struct written value,
                         struct error *err)
{
    return read_choice(key, value.words[0], field, err);
}

static json_t *choice_to_json(const struct key *key, const void *field)
{
    const struct span word = word_at(key->words, *(const int64_t *)field);
    return json_stringn(word.text, word.length);
}

static bool parse_choices(const struct key *key, void *field, struct written value,
                          struct error *err)
{
    int64_t chosen = 0, index;
    for (size_t i = 0; i < value.count && strcasecmp(value.words[i], "none") != 0; i++) {
        if (!read_choice(key, value.words[i], &index, err)) {
            error_append(err, "; write several as [first, second]");
            return false;
        }
        chosen |= (int64_t)1 << index;
    }
    *(int64_t *)field = chosen;
    return true;
}

static json_t *choices_to_json(const struct key *key, const void *field)
{
    json_t *list = json_array();
    for (int64_t index = 0, chosen = *(const int64_t *)field; chosen >> index; index++)
        if (chosen >> index & 1)
            list = json_appended(list, choice_to_json(key, &index));
    return list;
}

static void release_text(void *field)
{
    free(*(char **)field);
}

static bool replace_text(void *field, char *text)
{
    release_text(field);
    *(char **)field = text;
    return text != NULL;
}

/* Kept in one spelling, so that workers who spell it differently still agree. */
static bool parse_name(const struct key *key, void *field, struct written value, struct error *err)
{
    int64_t index = 0;
    if (key->words && !read_choice(key, value.words[0], &index, err))
        return false;
    const struct span word = key->words ? word_at(key->words, index) : span_of(value.words[0]);
    char *name = format_text(err, "%.*s", (int)min_size(word.length, 80), word.text);
    for (char *letter = name; letter && !key->words && *letter; letter++)
        if (*letter >= 'A' && *letter <= 'Z')
            *letter += 'a' - 'A';
    return replace_text(field, name ? make_printable(name) : NULL);
}

static json_t *text_to_json(const struct key *key, const void *field)
{
    (void)key;
    const char *text = *(char *const *)field;
    return text ? json_string(text) : json_null();
}

static bool parse_text(const struct key *key, void *field, struct written value, struct error *err)
{
    const char *text = value.words[0];
    if (!*text || strlen(text) > MAX_FIGURE_NAME)
        return fail_usage(err, "%s must have from 1 to %d bytes", key->name, MAX_FIGURE_NAME);
    return replace_text(field, duplicate(text, err));
}

void release_json(void *field)
{
    json_decref(*(json_t **)field);
}

static bool parse_texts(const struct key *key, void *field, struct written value, struct error *err)
{
    (void)key;
    json_t *list = json_array();
    for (size_t i = 0; i < value.count; i++)
        list = json_appended(list, json_string(value.words[i]));
    release_json(field);
    return (*(json_t **)field = json_or_fail(list, err)) != NULL;
}

static json_t *texts_to_json(const struct key *key, const void *field)
{
    (void)key;
    json_t *list = *(json_t *const *)field;
    return list ? json_incref(list) : json_array();
}

static const char *home_of(const char *user, size_t length)
{
    char name[256] = "";
    append_text(name, sizeof name, "%.*s", (int)length, user);
    const char *home = length == 0 ? getenv("HOME") : NULL;
    if (home && *home)
        return home;
    const struct passwd *entry = length == 0 ? getpwuid(getuid()) : getpwnam(name);
    return entry ? entry->pw_dir : NULL;
}

static char *resolve_path(const char *text, const char *folder, struct error *err)
{
    const char *start = *text == '/' || resembles_url(text) ? "" : folder;
    if (*text == '~') {
        size_t length = strcspn(text, "/");
        if (!(start = home_of(text + 1, length - 1))) {
            error_set(err, ERROR_USAGE, 0, "that user has no home folder here");
            return NULL;
        }
        text += length + (text[length] == '/');
    }
    while (starts_with(text, "./") && text[2] && text[2] != '/')
        text += 2;
    char *path =
        format_text(err, "%s%s%s", start, *start && !ends_with(start, "/") ? "/" : "", text);
    for (size_t length = path ? strlen(path) : 0;
         length > 1 && path[length - 1] == '/' && !ends_with(path, "://");)
        path[--length] = '\0';
    return path;
}

static size_t variable_length(const char *text)
{
    static const char letters[] = "0123456789_ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    return *text >= '0' && *text <= '9' ? 0 : strspn(text, letters);
}

/* Replaces $NAME, ${NAME} and $$. A dollar that could begin none of them stays, as in C$/share. */
static bool expand(const char *text, char expanded[PATH_MAX], struct error *err)
{
    for (*expanded = '\0'; *text;) {
        const bool dollar = *text == '$', braced = dollar && text[1] == '{';
        const char *start = text + 1 + braced;
        const size_t length = dollar ? variable_length(start) : 0;
        if (braced ? length == 0 || start[length] != '}' : dollar && *start == '(')
            return fail_usage(err, "only $NAME and ${NAME} are expanded; write $$ for a dollar");
        const struct name name = name_of("%.*s", (int)length, start);
        const char *value = length ? getenv(name.text) : (const char[]){*text, '\0'};
        if (!value || !*value)
            return fail_usage(err, "the variable %s is %s; export it, or write $$ for a dollar",
                              name.text, value ? "empty" : "not set");
        if (strlen(expanded) + strlen(value) >= PATH_MAX)
            return fail_usage(err, "that is too long for a path");
        append_text(expanded, PATH_MAX, "%s", value);
        text = start + length + (braced || starts_with(text, "$$"));
    }
    return true;
}

static bool parse_path(const struct key *key, void *field, struct written value, struct error *err)
{
    const char *text = value.words[0];
    char expanded[PATH_MAX];
    if (!*text)
        return fail_usage(err, "%s is empty", key->name);
    if (expand(text, expanded, err) &&
        (key->takes_url || !is_url(expanded) ||
         fail_usage(err, "it must be a path on this machine")) &&
        replace_text(field, resolve_path(expanded, value.folder, err)))
        return true;
    return fail_within(err, "%s is '%.200s'", key->name, text);
}

static void release_numbers(void *field)
{
    free(((struct numbers *)field)->values);
}

static bool parse_numbers(const struct key *key, void *field, struct written value,
                          struct error *err)
{
    struct numbers *numbers = field;
    release_numbers(field);
    *numbers = (struct numbers){allocate(value.count, sizeof(double), err), 0};
    for (; numbers->values && numbers->count < value.count; numbers->count++)
        if (!read_number(key, value.words[numbers->count], false, &numbers->values[numbers->count],
                         err))
            return false;
    return numbers->values != NULL;
}

static json_t *numbers_to_json(const struct key *key, const void *field)
{
    (void)key;
    const struct numbers *numbers = field;
    json_t *list = json_array();
    for (size_t i = 0; i < numbers->count; i++)
        list = json_appended(list, json_real(numbers->values[i]));
    return list;
}

static bool parse_extent(const struct key *key, void *field, struct written value,
                         struct error *err)
{
    struct extent *extent = field;
    if (value.count != 1 + (size_t)value.is_list)
        return fail_usage(err, "%s takes one number, or [height, width]", key->name);
    return parse_integer(key, &extent->height, value, err) &&
           parse_integer(key, &extent->width, (struct written){value.words + value.is_list}, err);
}

static json_t *extent_to_json(const struct key *key, const void *field)
{
    (void)key;
    const struct extent *extent = field;
    return extent->height == extent->width
               ? json_integer(extent->height)
               : json_pack("[II]", (json_int_t)extent->height, (json_int_t)extent->width);
}

static void release_weights(void *field)
{
    release_numbers(&((struct class_weights *)field)->listed);
}

static bool parse_weights(const struct key *key, void *field, struct written value,
                          struct error *err)
{
    struct class_weights *weights = field;
    const int64_t word = value.is_list ? -1 : find_word(span_of(value.words[0]), key->words);
    struct key numbers_only = *key;
    numbers_only.words = NULL;
    weights->balanced = word == 1;
    weights->listed.count = 0;
    if (value.is_list)
        return parse_numbers(&numbers_only, &weights->listed, value, err);
    return word >= 0 ||
           fail_usage(err, "%s is '%.80s', but must be none, balanced, or a list such as [1, 4.5]",
                      key->name, value.words[0]);
}

static json_t *weights_to_json(const struct key *key, const void *field)
{
    const struct class_weights *weights = field;
    return weights->listed.count > 0 ? numbers_to_json(key, &weights->listed)
                                     : choice_to_json(key, &(int64_t){weights->balanced});
}

const struct key_type integer_type = {parse_integer, integer_to_json};
const struct key_type real_type = {parse_real, real_to_json};
const struct key_type flag_type = {parse_flag_key, flag_to_json};
const struct key_type choice_type = {parse_choice, choice_to_json};
const struct key_type choices_type = {parse_choices, choices_to_json, .takes_list = true};
const struct key_type name_type = {parse_name, text_to_json, release_text};
const struct key_type text_type = {parse_text, text_to_json, release_text};
const struct key_type texts_type = {parse_texts, texts_to_json, release_json, true};
const struct key_type path_type = {parse_path, text_to_json, release_text};
const struct key_type numbers_type = {parse_numbers, numbers_to_json, release_numbers, true};
const struct key_type extent_type = {parse_extent, extent_to_json, .takes_list = true};
const struct key_type weights_type = {parse_weights, weights_to_json, release_weights, true};
