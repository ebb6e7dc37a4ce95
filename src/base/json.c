#include "base/json.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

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
    if (json_array_append_new(list, item) == 0)
        return list;
    json_decref(list);
    return NULL;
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

json_t *json_or_fail(json_t *json, struct error *err)
{
    if (!json)
        error_set_memory(err);
    return json;
}
