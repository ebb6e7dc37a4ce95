/* Conveniences over jansson, whose getters already accept NULL. */
#pragma once

#include <jansson.h>
#include <math.h>
#include <stdint.h>

#include "base/text.h"

/* A parsed value takes up to a hundred times the room of its text, so a limit on bytes alone would
 * not protect memory. This one is on the punctuation outside strings. */
bool json_check_size(const char *text, size_t size, struct error *err);

/* Any value that passes json_check_size() and has no duplicate key. */
json_t *json_parse(const void *text, size_t size, struct error *err);

/* json_dumps(), which can leave out a key without a word when memory is short. Release with free().
 */
char *json_format(const json_t *json, size_t flags, struct error *err);

/* False if memory is short. Unlike jansson's own, it never loses a key in silence. */
enum merge_rule { KEEP_EXISTING, REPLACE_EXISTING };
bool json_merge(json_t *object, json_t *other, enum merge_rule rule);

/* Like json_string(), but it also takes what is not UTF-8, such as some paths. */
json_t *json_safe_string(const char *text);

/* Appends to a list, or releases both and gives NULL. So one check at the end serves. */
json_t *json_appended(json_t *list, json_t *item);

/* The same for a member of an object. */
json_t *json_with(json_t *object, const char *key, json_t *value);

json_t *json_sorted_keys(json_t *object, struct error *err);

/* Passes it on, and reports a lack of memory if it is NULL. */
json_t *json_or_fail(json_t *json, struct error *err);

/* json_pack(), which reports a lack of memory. */
#define json_build(err, ...) json_or_fail(json_pack(__VA_ARGS__), err)

/* Ends the making of a value: gives it back if that succeeded, and else releases it and gives NULL.
 */
static inline json_t *json_keep_if(json_t *json, bool succeeded)
{
    if (succeeded)
        return json;
    json_decref(json);
    return NULL;
}

/* "" if absent. */
static inline const char *json_text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* 0 if absent. */
static inline int64_t json_integer_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static inline double json_number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static inline double json_number_or_nan(const json_t *object, const char *key)
{
    return json_is_number(json_object_get(object, key)) ? json_number_at(object, key) : NAN;
}

/* A number times `scale`, with so many decimals; or "not finite" for the null that stands for that.
 */
struct name json_figure(const json_t *object, const char *key, double scale, int decimals);

/* JSON has no NaN or infinity. */
static inline json_t *json_real_or_null(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}
