#include "storage/bucket/account.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "base/memory.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

static const char *variable(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

struct profile {
    const char *name;
    json_t *settings;
    bool is_found, has_section;
    bool is_open;       /* The line being read is in its section. */
    size_t deeper_than; /* Lines indented more than this belong to the setting above them. */
};

static bool names_profile(struct span section, const char *name)
{
    const size_t length = strlen("profile ");
    if (section.length > length && starts_with(section.text, "profile "))
        section = trimmed((struct span){section.text + length, section.length - length});
    return span_is(section, name);
}

static bool read_line(struct profile *profile, const char *line, struct error *err)
{
    const size_t indent = strspn(line, " \t");
    const char *text = line + indent, *equals = strpbrk(text, "=:");
    if (trimmed(span_of(text)).length == 0 || strchr("#;", *text))
        return true;
    if (*text == '[') {
        const struct span section = trimmed((struct span){text + 1, strcspn(text + 1, "]")});
        profile->is_found |= profile->is_open = names_profile(section, profile->name);
        profile->deeper_than = SIZE_MAX;
        return profile->has_section = true;
    }
    if (!profile->has_section)
        return fail_usage(err, "it comes before any section, such as [default]");
    if (!profile->is_open || indent > profile->deeper_than)
        return true;
    profile->deeper_than = indent;
    const struct span value = trimmed(span_of(equals ? equals + 1 : ""));
    struct name key = name_of("%.*s", SPAN(trimmed((struct span){text, strcspn(text, "=:")})));
    if (!equals || strchr(key.text, ' '))
        return fail_usage(err, "it is not of the form key = value");
    for (char *letter = key.text; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    return json_object_set_new_nocheck(profile->settings, key.text,
                                       json_stringn_nocheck(value.text, value.length)) == 0 ||
           fail_memory(err);
}

static bool read_lines(struct profile *profile, FILE *file, const char *path, struct error *err)
{
    char *line = NULL;
    bool read = true;
    ssize_t length;
    profile->has_section = false;
    for (size_t size = 0, number = 1; read && (length = getline(&line, &size, file)) > 0; number++)
        read = ((strlen(line) == (size_t)length || fail_usage(err, "it is not UTF-8 text")) &&
                read_line(profile, line + (starts_with(line, BYTE_ORDER_MARK) ? 3 : 0), err)) ||
               fail_within(err, "%s, line %zu", path, number);
    read = read && (!ferror(file) || fail_system(err, errno, "cannot read %s", path));
    free(line);
    return read;
}

/* A file may be out of reach, if the variables say all that it could. */
static bool read_file(struct profile *profile, const char *named, const char *usual, bool is_needed,
                      struct error *err)
{
    char path[PATH_MAX];
    const char *given = variable(named, usual);
    const bool at_home = starts_with(given, "~/");
    snprintf(path, sizeof path, "%s%s", at_home ? variable("HOME", "") : "", given + at_home);
    FILE *file = fopen(path, "re");
    if (!file) {
        const int code = errno;
        const bool is_optional = given == usual && access(path, F_OK) != 0;
        return !is_needed || is_optional || fail_system(err, code, "cannot read %s", path);
    }
    const bool read = read_lines(profile, file, path, err);
    fclose(file);
    return read;
}

/* A secret that was pasted often brings a space or a carriage return with it. */
static bool take(char **field, const char *value, struct error *err)
{
    return (*field = format_text(err, "%.*s", SPAN(trimmed(span_of(value)))));
}

/* The three come from one place, or a token would go with another's key. */
static bool take_keys(struct s3_account *account, const struct profile *profile, struct error *err)
{
    const json_t *file = profile->settings;
    const bool in_file = !variable("AWS_ACCESS_KEY_ID", NULL);
    if (!take(&account->key_id,
              variable("AWS_ACCESS_KEY_ID", json_text_at(file, "aws_access_key_id")), err) ||
        !take(&account->secret,
              in_file ? json_text_at(file, "aws_secret_access_key")
                      : variable("AWS_SECRET_ACCESS_KEY", ""),
              err) ||
        !take(&account->token,
              in_file ? json_text_at(file, "aws_session_token") : variable("AWS_SESSION_TOKEN", ""),
              err))
        return false;
    if (!in_file && !*account->secret)
        return fail_usage(err, "AWS_ACCESS_KEY_ID is set, but AWS_SECRET_ACCESS_KEY is not");
    return (*account->key_id && *account->secret) ||
           fail_usage(err,
                      "there are no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
                      "or put them under [%s] in ~/.aws/credentials. For a role or single sign-on, "
                      "'aws configure export-credentials --format env' prints them",
                      profile->name);
}

static bool take_place(struct s3_account *account, const json_t *file, struct error *err)
{
    const char *region = *json_text_at(file, "region") ? json_text_at(file, "region") : "us-east-1",
               *endpoint = variable("AWS_ENDPOINT_URL", json_text_at(file, "endpoint_url"));
    if (!take(&account->region, variable("AWS_REGION", variable("AWS_DEFAULT_REGION", region)),
              err) ||
        !take(&account->endpoint, variable("AWS_ENDPOINT_URL_S3", endpoint), err) ||
        !take(&account->certificates, variable("AWS_CA_BUNDLE", json_text_at(file, "ca_bundle")),
              err))
        return false;
    if (account->region[strspn(account->region, S3_NAME_LETTERS)])
        return fail_usage(err, "'%.80s' is not the name of a region", account->region);
    if (strchr(account->endpoint, '@'))
        return fail_usage(err, "AWS_ENDPOINT_URL must not hold credentials");
    return !*account->endpoint || starts_with(account->endpoint, "https://") ||
           starts_with(account->endpoint, "http://") ||
           fail_usage(err, "AWS_ENDPOINT_URL is '%.200s', but must start with https:// or http://",
                      account->endpoint);
}

static bool names_endpoint(void)
{
    return variable("AWS_ENDPOINT_URL", NULL) || variable("AWS_ENDPOINT_URL_S3", NULL);
}

/* Going on to Amazon instead would send this site's files to the wrong place. */
static bool read_profile(struct profile *profile, bool is_named, struct error *err)
{
    if (!read_file(profile, "AWS_CONFIG_FILE", "~/.aws/config", !names_endpoint(), err) ||
        !read_file(profile, "AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials",
                   !variable("AWS_ACCESS_KEY_ID", NULL), err))
        return false;
    if (is_named && !profile->is_found)
        return fail_usage(err, "AWS_PROFILE is '%.80s', and the AWS files have no such profile",
                          profile->name);
    return !json_object_get(profile->settings, "services") || names_endpoint() ||
           fail_usage(
               err, "the AWS profile %.80s has services, which are not read; set AWS_ENDPOINT_URL",
               profile->name);
}

bool s3_account_find(struct s3_account *account, struct error *err)
{
    const char *named = variable("AWS_PROFILE", variable("AWS_DEFAULT_PROFILE", NULL));
    struct profile profile = {named ? named : "default", json_or_fail(json_object(), err)};
    *account = (struct s3_account){0};
    const bool found = profile.settings && read_profile(&profile, named != NULL, err) &&
                       take_keys(account, &profile, err) &&
                       take_place(account, profile.settings, err);
    json_decref(profile.settings);
    return found;
}

void s3_account_release(struct s3_account *account)
{
    free(account->key_id);
    free(account->secret);
    free(account->token);
    free(account->region);
    free(account->endpoint);
    free(account->certificates);
}
