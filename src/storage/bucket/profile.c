#include "storage/bucket/profile.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

const char *aws_variable(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

struct reader {
    const char *profile;
    json_t *settings;
    bool is_found, has_section;
    bool is_open;       /* The line being read is in the profile's section. */
    struct name above;  /* The last setting... */
    size_t deeper_than; /* ...to which lines belong that are indented more than this. */
};

static bool names_profile(struct span section, const char *name)
{
    const size_t length = strlen("profile ");
    if (section.length > length && starts_with(section.text, "profile "))
        section = trimmed((struct span){section.text + length, section.length - length});
    return span_is(section, name);
}

/* Takes the value over. */
static bool set(struct reader *reader, struct name key, char *value, struct error *err)
{
    const bool is_set =
        json_object_set_new_nocheck(reader->settings, key.text, json_string_nocheck(value)) == 0;
    free(value);
    return is_set || fail_memory(err);
}

/* Indented lines go on with the value above them, or are nested in it if that is empty. */
static bool read_setting(struct reader *reader, size_t indent, const char *text, struct error *err)
{
    const bool is_deeper = indent > reader->deeper_than;
    const char *begun = json_text_at(reader->settings, reader->above.text);
    if (is_deeper && *begun)
        return set(reader, reader->above,
                   format_text(err, "%s %.*s", begun, SPAN(trimmed(span_of(text)))), err);
    const size_t length = strcspn(text, "=:");
    struct name key = name_of("%.*s", SPAN(trimmed((struct span){text, length})));
    if (!text[length] || strchr(key.text, ' '))
        return fail_usage(err, "it is not of the form key = value");
    for (char *letter = key.text; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    if (!is_deeper) {
        reader->above = key;
        reader->deeper_than = indent;
    }
    return set(reader, is_deeper ? name_of("%s.%s", reader->above.text, key.text) : key,
               format_text(err, "%.*s", SPAN(trimmed(span_of(text + length + 1)))), err);
}

static bool read_line(struct reader *reader, const char *line, struct error *err)
{
    const size_t indent = strspn(line, " \t");
    const char *text = line + indent;
    if (trimmed(span_of(text)).length == 0 || strchr("#;", *text))
        return true;
    if (*text == '[') {
        const struct span section = trimmed((struct span){text + 1, strcspn(text + 1, "]")});
        reader->is_found |= reader->is_open = names_profile(section, reader->profile);
        reader->deeper_than = SIZE_MAX;
        return reader->has_section = true;
    }
    if (!reader->has_section)
        return fail_usage(err, "it comes before any section, such as [default]");
    return !reader->is_open || read_setting(reader, indent, text, err);
}

static bool read_lines(struct reader *reader, FILE *file, const char *path, struct error *err)
{
    char *line = NULL;
    bool read = true;
    ssize_t length;
    for (size_t size = 0, number = 1; read && (length = getline(&line, &size, file)) > 0; number++)
        read = ((strlen(line) == (size_t)length || fail_usage(err, "it is not UTF-8 text")) &&
                read_line(reader, line + (starts_with(line, BYTE_ORDER_MARK) ? 3 : 0), err)) ||
               fail_within(err, "%s, line %zu", path, number);
    read = read && (!ferror(file) || fail_system(err, errno, "cannot read %s", path));
    free(line);
    return read;
}

json_t *profile_read(const char *path, const char *name, struct error *err)
{
    FILE *file = fopen(path, "re");
    if (!file) {
        error_set(err, ERROR_FAILED, errno, "cannot read %s", path);
        return NULL;
    }
    struct reader reader = {name, json_or_fail(json_object(), err)};
    const bool read = reader.settings && read_lines(&reader, file, path, err);
    fclose(file);
    if (read && reader.is_found)
        return reader.settings;
    json_decref(reader.settings);
    return read ? json_null() : NULL;
}

/* One that a variable names must be there, unless other variables stand in for it. */
static bool find_file(struct profile_file *file, const char *profile, const char *variable,
                      const char *usual, bool is_needed, struct error *err)
{
    const char *given = aws_variable(variable, usual);
    const bool at_home = starts_with(given, "~/");
    snprintf(file->path, sizeof file->path, "%s%s", at_home ? aws_variable("HOME", "") : "",
             given + at_home);
    return ((given == usual || !is_needed) && access(file->path, F_OK) != 0) ||
           (file->settings = profile_read(file->path, profile, err));
}

/* Going on without the profile, and so to Amazon, would send files to the wrong place. */
bool profile_find(struct profile *profile, struct error *err)
{
    const char *named = aws_variable("AWS_PROFILE", aws_variable("AWS_DEFAULT_PROFILE", NULL)),
               *endpoint =
                   aws_variable("AWS_ENDPOINT_URL", aws_variable("AWS_ENDPOINT_URL_S3", NULL));
    *profile = (struct profile){named ? named : "default"};
    struct profile_file *config = &profile->files[CONFIG_FILE],
                        *credentials = &profile->files[CREDENTIALS_FILE];
    return find_file(config, profile->name, "AWS_CONFIG_FILE", "~/.aws/config", !endpoint, err) &&
           find_file(credentials, profile->name, "AWS_SHARED_CREDENTIALS_FILE",
                     "~/.aws/credentials", !aws_variable("AWS_ACCESS_KEY_ID", NULL), err) &&
           (!named || json_is_object(config->settings) || json_is_object(credentials->settings) ||
            fail_usage(err, "AWS_PROFILE is '%.80s', and the AWS files have no such profile",
                       named));
}

void profile_release(struct profile *profile)
{
    for (size_t i = 0; i < PROFILE_FILES; i++)
        json_decref(profile->files[i].settings);
}

struct setting profile_setting(const struct profile *profile, const char *variable, const char *key)
{
    struct setting setting = {variable, aws_variable(variable, "")};
    for (size_t i = 0; i < PROFILE_FILES && !*setting.value; i++)
        setting = (struct setting){key, json_text_at(profile->files[i].settings, key)};
    return setting;
}
