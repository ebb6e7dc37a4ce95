#include "data/labels/file_names.h"

#include <string.h>

#include "data/class_names.h"
#include "data/codecs/decode.h"

static struct span up_to(const char *name, const char *end)
{
    return (struct span){name, *end ? (size_t)(end - name) : 0};
}

static size_t stem_length(const char *name)
{
    return names_image(name) ? (size_t)(strrchr(name, '.') - name) : strlen(name);
}

struct span class_by_first_word(const char *name)
{
    const size_t stem = stem_length(name), length = strcspn(name, strchr(name, '_') ? "_" : ".");
    return (struct span){name, length < stem ? length : 0};
}

struct span class_by_whole_name(const char *name)
{
    const size_t stem = stem_length(name), end = stem - (stem > 0 && name[stem - 1] == ')');
    const struct span words = without_trailing((struct span){name, end}, DIGITS);
    return words.length == end ? (struct span){name, stem} : without_trailing(words, "_-. (#");
}

struct span class_by_usual_name(const char *name)
{
    struct span class = class_by_first_word(name);
    if (span_is_among(class, "img imgp dsc dscf dscn pxl mvimg"))
        return (struct span){name, 0};
    for (const char *end = name + class.length, *next;
         class.length > 0 && *end == '_' && (next = strchr(end + 1, '_')) &&
         strcspn(end, DIGITS) >= (size_t)(next - end);
         end = next)
        class = up_to(name, next);
    return class;
}

bool names_give_classes(const struct data_file *first, const struct data_file *end)
{
    bool differ = false;
    for (const struct data_file *file = first; file < end; file++) {
        const struct span class = class_by_usual_name(base_name(file->name));
        if (class.length == 0)
            return false;
        differ |= !spans_equal(class, class_by_usual_name(base_name(first->name)));
    }
    return differ;
}

/* The longest that the class could be, unless a date or the like follows the usual one. */
static struct span longest_class(const char *name)
{
    const struct span usual = class_by_usual_name(name), whole = class_by_whole_name(name);
    if (strspn(name + usual.length + 1, DIGITS) >= 4 || !strchr(name, '_'))
        return usual;
    return whole.length < stem_length(name) ? whole : up_to(name, strrchr(name, '_'));
}

/* Two ways in which one name is ambiguous by itself: dog_my_pet.jpg, and stage_1_007.jpg. */
static bool is_ambiguous(const char *name)
{
    const struct span usual = class_by_usual_name(name);
    const char *rest = name + usual.length;
    const size_t digits = strspn(rest + 1, DIGITS);
    if (usual.length > class_by_first_word(name).length && !strpbrk(rest, DIGITS))
        return true;
    return digits >= 1 && digits <= 2 && rest[1 + digits] == '_' &&
           strspn(rest + 2 + digits, DIGITS) == stem_length(rest + 2 + digits);
}

enum { FIRST, USUAL, LONGEST, WHOLE, READINGS };

/* And those in which names are so together: cat_1 beside cat_IMG_1, cat_black_1 beside cat_white_1,
 * and many of red_fox1 beside many of red_panda1. */
static const char *find_ambiguous(const char *const *names, size_t count,
                                  json_t *const tallies[READINGS])
{
    const size_t finest = json_object_size(tallies[LONGEST]);
    const bool may_be_finer = finest > json_object_size(tallies[USUAL]) && 2 * finest <= count,
               may_be_coarser = json_object_size(tallies[FIRST]) < json_object_size(tallies[USUAL]);
    for (size_t i = 0; i < count; i++) {
        const struct span usual = class_by_usual_name(names[i]),
                          first = class_by_first_word(names[i]);
        if (is_ambiguous(names[i]) ||
            (may_be_finer && longest_class(names[i]).length > usual.length) ||
            (usual.length > first.length && (may_be_coarser || is_tallied(tallies[USUAL], first))))
            return names[i];
    }
    return NULL;
}

bool check_names_are_plain(const char *const *names, size_t count, struct error *err)
{
    static struct span (*const readings[READINGS])(const char *) = {
        class_by_first_word, class_by_usual_name, longest_class, class_by_whole_name};
    json_t *tallies[READINGS];
    bool plain = true;
    for (size_t reading = 0; reading < READINGS; reading++) {
        tallies[reading] = json_object();
        for (size_t i = 0; plain && i < count; i++)
            plain = tally_name(tallies[reading], readings[reading](names[i])) || fail_memory(err);
    }
    const char *ambiguous = plain ? find_ambiguous(names, count, tallies) : NULL;
    const size_t firsts = json_object_size(tallies[FIRST]);
    if (ambiguous)
        plain = fail_usage(
            err,
            "names such as %s can be read in two ways. class_from: first_word gives "
            "%zu class%s (%s), and class_from: name gives %zu (%s). Set one of them, or "
            "put each class in a folder",
            ambiguous, firsts, firsts == 1 ? "" : "es", sample_classes(tallies[FIRST]).text,
            json_object_size(tallies[WHOLE]), sample_classes(tallies[WHOLE]).text);
    for (size_t reading = 0; reading < READINGS; reading++)
        json_decref(tallies[reading]);
    return plain;
}
