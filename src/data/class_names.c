#include "data/class_names.h"

#include <ctype.h>
#include <float.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/memory.h"
#include "config/types.h"

enum { SAMPLED_CLASSES = 4, MAX_NAME_BYTES = 255 };

/* A hyphen counts as a space only between letters: A- is not A, nor is 1-2 12. */
static void drop_spacing(char *name)
{
    char *to = name;
    for (const char *from = name; *from; from++) {
        const bool joins = *from == '-' && to > name && isalpha((unsigned char)to[-1]) &&
                           isalpha((unsigned char)from[1]);
        const bool parts_digits =
            to > name && isdigit((unsigned char)to[-1]) && isdigit((unsigned char)from[1]);
        if (!joins && (parts_digits || !strchr(" _", *from)))
            *to++ = *from;
    }
    to -= to > name + 1 && to[-1] == '.';
    *to = '\0';
    char *point = name + strspn(name, DIGITS);
    if (point > name && *point && strchr(".,", *point) && point[1] &&
        !point[1 + strspn(point + 1, "0")])
        *point = '\0';
}

char *loose_spelling(const char *name, struct error *err)
{
    char *loose = (char *)utf8proc_NFKC_Casefold((const utf8proc_uint8_t *)name);
    if (!loose) /* It is not UTF-8. */
        loose = duplicate(name, err);
    if (loose)
        drop_spacing(loose);
    return loose;
}

/* Numbers go by their value, as long as a double can tell them apart. */
static char *class_spelling(const char *name, struct error *err)
{
    double value;
    return strlen(name) <= DBL_DIG && parse_number(name, &value) && !strchr(name, '_')
               ? format_text(err, "%.*g", DBL_DIG, value + 0.0)
               : loose_spelling(name, err);
}

bool spelt_alike(const char *first, const char *second)
{
    struct error ignored;
    char *one = class_spelling(first, &ignored), *other = class_spelling(second, &ignored);
    const bool alike = one && other && strcmp(one, other) == 0;
    free(one);
    free(other);
    return alike;
}

bool find_alike_classes(const json_t *classes, const char *pair[2])
{
    json_t *seen = json_object(), *name;
    size_t index;
    struct error ignored;
    pair[0] = NULL;
    json_array_foreach (classes, index, name) {
        pair[1] = json_string_value(name);
        char *loose = pair[1] ? class_spelling(pair[1], &ignored) : NULL;
        if (loose && !(pair[0] = json_string_value(json_object_get(seen, loose))))
            json_object_set(seen, loose, name);
        free(loose);
        if (pair[0])
            break;
    }
    json_decref(seen);
    return pair[0] != NULL;
}

struct printed {
    char text[MAX_NAME_BYTES + 1];
};

static struct printed printed(struct span name)
{
    struct printed copy = {""};
    memcpy(copy.text, name.text, min_size(name.length, MAX_NAME_BYTES));
    make_printable(copy.text);
    return copy;
}

/* A model may be older than the trimming of class lists. */
json_t *number_classes(const json_t *classes, struct error *err)
{
    json_t *labels = json_object(), *name;
    size_t label;
    bool made = true;
    json_array_foreach (classes, label, name) {
        const struct printed bare = printed(trimmed(span_of(json_string_value(name))));
        made = made &&
               json_object_set_new(labels, json_string_value(name),
                                   json_integer((json_int_t)label)) == 0 &&
               (json_object_get(labels, bare.text) ||
                json_object_set_new(labels, bare.text, json_integer((json_int_t)label)) == 0);
    }
    if (!made)
        json_decref(labels);
    return json_or_fail(made ? labels : NULL, err);
}

bool is_printable(struct span name)
{
    return span_is(name, printed(name).text);
}

struct class_sample sample_classes(const json_t *classes)
{
    struct error ignored;
    json_t *list = json_is_object(classes) ? json_sorted_keys((json_t *)classes, &ignored)
                                           : json_incref((json_t *)classes);
    struct class_sample sample = {""};
    for (size_t i = 0; i < min_size(json_array_size(list), SAMPLED_CLASSES + 1); i++)
        append_text(sample.text, sizeof sample.text, "%s%.40s", i ? ", " : "",
                    i < SAMPLED_CLASSES ? json_string_value(json_array_get(list, i)) : "...");
    json_decref(list);
    return *sample.text ? sample : (struct class_sample){"none"};
}

size_t tally_name(json_t *tally, struct span name)
{
    const struct printed key = printed(name);
    json_t *count = json_object_get(tally, key.text);
    if (!count)
        return json_object_set_new(tally, key.text, json_integer(1)) == 0;
    json_integer_set(count, json_integer_value(count) + 1);
    return (size_t)json_integer_value(count);
}

bool is_tallied(const json_t *tally, struct span name)
{
    return json_object_get(tally, printed(name).text) != NULL;
}
