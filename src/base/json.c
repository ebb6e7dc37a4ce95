#include "base/json.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

/* Enough for the header of a checkpoint that has the most tensors allowed. */
enum { MAX_MARKS = 5000000 };

bool json_check_size(const char *text, size_t size, struct error *err)
{
    if (size <= MAX_MARKS)
        return true;
    size_t marks = 0;
    bool quoted = false;
    for (size_t at = 0; at < size; at++) {
        if (text[at] == '\\')
            at++;
        else if (text[at] == '"')
            quoted = !quoted;
        else if (!quoted && text[at] && strchr("{}[],:", text[at]))
            marks++;
    }
    return marks <= MAX_MARKS ||
           fail_damaged(err, "above the limit of %d brackets, commas and colons", MAX_MARKS);
}

json_t *json_parse(const void *text, size_t size, struct error *err)
{
    if (!json_check_size(text, size, err))
        return NULL;
    json_error_t problem;
    errno = 0; /* jansson can report a lack of memory as bad syntax, or drop a letter over it. */
    json_t *json = json_loadb(text, size, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &problem);
    if (errno == ENOMEM) {
        json_decref(json);
        error_set_memory(err);
        return NULL;
    }
    if (!json)
        error_set(err, ERROR_DAMAGED, 0, "damaged (%s)", problem.text);
    return json;
}

char *json_format(const json_t *json, size_t flags, struct error *err)
{
    errno = 0;
    char *text = json_dumps(json, flags);
    if (text && errno != ENOMEM)
        return text;
    free(text);
    error_set_memory(err);
    return NULL;
}

bool json_merge(json_t *object, json_t *other, enum merge_rule rule)
{
    const char *key;
    json_t *value;
    json_object_foreach (other, key, value)
        if ((rule == REPLACE_EXISTING || !json_object_get(object, key)) &&
            json_object_set(object, key, value) != 0)
            return false;
    return object && other;
}

json_t *json_safe_string(const char *text)
{
    json_t *string = json_string(text);
    char *copy = string ? NULL : strdup(text);
    if (copy)
        string = json_string(make_printable(copy));
    free(copy);
    return string;
}

json_t *json_appended(json_t *list, json_t *item)
{
    return json_keep_if(list, json_array_append_new(list, item) == 0);
}

json_t *json_with(json_t *object, const char *key, json_t *value)
{
    return json_keep_if(object, json_object_set_new(object, key, value) == 0);
}

static int by_text(const void *first, const void *second)
{
    return strcmp(*(const char *const *)first, *(const char *const *)second);
}

json_t *json_sorted_keys(json_t *object, struct error *err)
{
    const char **keys = calloc(json_object_size(object) + 1, sizeof *keys), *key;
    json_t *list = keys ? json_array() : NULL, *unused;
    size_t count = 0;
    if (keys) {
        json_object_foreach (object, key, unused)
            keys[count++] = key;
        qsort(keys, count, sizeof *keys, by_text);
    }
    for (size_t i = 0; i < count; i++)
        list = json_appended(list, json_string(keys[i]));
    free(keys);
    return json_or_fail(list, err);
}

struct name json_figure(const json_t *object, const char *key, double scale, int decimals)
{
    if (!json_is_number(json_object_get(object, key)))
        return name_of("not finite");
    const double figure = scale * json_number_at(object, key);
    return name_of(fabs(figure) < 1e9 ? "%.*f" : "%.*e", decimals, figure);
}

json_t *json_or_fail(json_t *json, struct error *err)
{
    if (!json)
        error_set_memory(err);
    return json;
}
