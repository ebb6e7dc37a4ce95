#include "base/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <zlib.h>

#include "base/size.h"

bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static const char *tail(const char *text, size_t length)
{
    return text + strlen(text) - min_size(length, strlen(text));
}

bool ends_with(const char *text, const char *suffix)
{
    return strcmp(tail(text, strlen(suffix)), suffix) == 0;
}

bool ends_with_ignoring_case(const char *text, const char *suffix)
{
    return strcasecmp(tail(text, strlen(suffix)), suffix) == 0;
}

bool is_among(const char *word, const char *words)
{
    for (size_t length; *words; words += length + (words[length] == ' ')) {
        length = strcspn(words, " ");
        if (length == strlen(word) && strncmp(words, word, length) == 0)
            return true;
    }
    return false;
}

bool has_extension(const char *name, const char *extensions)
{
    const char *dot = strrchr(name, '.');
    return dot && span_is_among(span_of(dot + 1), extensions);
}

const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

struct span span_of(const char *text)
{
    return (struct span){text, strlen(text)};
}

bool span_is(struct span span, const char *text)
{
    return spans_equal(span, span_of(text));
}

bool spans_equal(struct span first, struct span second)
{
    return first.length == second.length && memcmp(first.text, second.text, first.length) == 0;
}

int64_t find_word(struct span word, const char *words)
{
    for (int64_t place = 0; words && *words; place++) {
        const size_t length = strcspn(words, " ");
        if (length == word.length && strncasecmp(words, word.text, length) == 0)
            return place;
        words += length + (words[length] == ' ');
    }
    return -1;
}

bool span_is_among(struct span word, const char *words)
{
    return find_word(word, words) >= 0;
}

/* The length of the space with which the span begins, or ends; 0 if there is none. */
static size_t space_at(struct span span, bool end)
{
    static const char *const spaces[] = {" ",      "\t",     "\r",     "\n",    "\u00a0",
                                         "\u200b", "\u202f", "\u3000", "\ufeff"};
    for (size_t i = 0; i < COUNT_OF(spaces); i++) {
        const size_t length = strlen(spaces[i]);
        if (length <= span.length &&
            memcmp(span.text + (end ? span.length - length : 0), spaces[i], length) == 0)
            return length;
    }
    return 0;
}

struct span trimmed(struct span span)
{
    for (size_t length; (length = space_at(span, false)); span.length -= length)
        span.text += length;
    for (size_t length; (length = space_at(span, true));)
        span.length -= length;
    return span;
}

struct span without_trailing(struct span span, const char *letters)
{
    while (span.length > 0 && strchr(letters, span.text[span.length - 1]))
        span.length--;
    return span;
}

struct name name_of(const char *format, ...)
{
    struct name name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name.text, sizeof name.text, format, arguments);
    va_end(arguments);
    return name;
}

char *format_text(struct error *err, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length >= 0)
        return text;
    error_set_memory(err);
    return NULL;
}

void append_text(char *buffer, size_t size, const char *format, ...)
{
    size_t used = strlen(buffer);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(buffer + used, size - used, format, arguments);
    va_end(arguments);
}

static size_t next_chosen(const bool *chosen, size_t from, size_t count, bool wanted)
{
    while (from < count && chosen[from] != wanted)
        from++;
    return from;
}

void append_ranges(char *buffer, size_t size, const bool *chosen, size_t count)
{
    const size_t start = next_chosen(chosen, 0, count, true);
    for (size_t first = start, next; first < count; first = next) {
        size_t end = next_chosen(chosen, first, count, false);
        if (end - first < 3)
            end = first + 1;
        next = next_chosen(chosen, end, count, true);
        const char *between = next < count ? ", " : " and ";
        append_text(buffer, size, "%s%zu", first == start ? "" : between, first);
        if (end - first > 1)
            append_text(buffer, size, "-%zu", end - 1);
    }
}

bool match_numbers(const char *text, const char *pattern, int64_t *numbers)
{
    for (; *pattern && *pattern != '*'; pattern++) {
        if (*pattern != '#') {
            if (*text++ != *pattern)
                return false;
            continue;
        }
        size_t digits = strspn(text, DIGITS);
        if (digits == 0 || digits > 15 || (digits > 1 && *text == '0'))
            return false;
        for (*numbers = 0; digits-- > 0; text++)
            *numbers = *numbers * 10 + (*text - '0');
        numbers++;
    }
    return *pattern == '*' || *text == '\0';
}

void append_as_file_name(char *buffer, size_t size, struct span text)
{
    enum { LONGEST = 48 };
    const size_t start = strlen(buffer);
    for (size_t i = 0; i < text.length; i++) {
        const unsigned char byte = (unsigned char)text.text[i];
        if (strlen(buffer) - start >= LONGEST) {
            append_text(buffer, size, "~%08lx", crc32_z(0, (const Bytef *)text.text, text.length));
            return;
        }
        append_text(buffer, size,
                    byte < 128 && (isalnum(byte) || strchr("_.+-", byte)) ? "%c" : "%%%02X", byte);
    }
}

size_t edit_distance(const char *first, const char *second)
{
    size_t row[64], length = min_size(strlen(second), COUNT_OF(row) - 1);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *first; first++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            bool same = tolower((unsigned char)*first) == tolower((unsigned char)second[j - 1]);
            size_t best = min_size(diagonal + !same, min_size(row[j], row[j - 1]) + 1);
            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[length];
}

size_t utf8_length(const char *text)
{
    const unsigned char *bytes = (const unsigned char *)text;
    if (bytes[0] < 0x80)
        return 1;
    size_t length = 2 + (size_t)(bytes[0] >= 0xe0) + (size_t)(bytes[0] >= 0xf0);
    uint32_t point = bytes[0] & (0xffU >> (length + 1));
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (bytes[i] & 0x3fU);
    }
    static const uint32_t least[] = {0x80, 0x800, 0x10000};
    bool surrogate = point >= 0xd800 && point <= 0xdfff;
    bool valid = bytes[0] >= 0xc2 && bytes[0] <= 0xf4 && point >= least[length - 2];
    return valid && point <= 0x10ffff && !surrogate ? length : 0;
}

char *make_printable(char *text)
{
    for (unsigned char *next = (unsigned char *)text; *next;) {
        size_t length = utf8_length((char *)next);
        bool control = *next < ' ' || *next == 0x7f || (*next == 0xc2 && next[1] < 0xa0);
        if (length == 0 || control)
            *next++ = '?';
        else
            next += length;
    }
    return text;
}

bool has_word_among(const char *name, const char *words)
{
    for (const char *word = name; *word; word += *word != '\0') {
        const struct span span = {word, strcspn(word, "_-/.@ ")};
        if (span_is_among(span, words))
            return true;
        word += span.length;
    }
    return false;
}
