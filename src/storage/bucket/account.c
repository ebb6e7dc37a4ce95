#include "storage/bucket/account.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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
    bool is_found;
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
    const char *text = line + indent, *equals = strchr(text, '=');
    if (*text == '[') {
        const struct span section = trimmed((struct span){text + 1, strcspn(text + 1, "]")});
        profile->is_found |= profile->is_open = names_profile(section, profile->name);
        profile->deeper_than = SIZE_MAX;
    }
    if (!profile->is_open || !equals || strchr("[#;", *text) || indent > profile->deeper_than)
        return true;
    profile->deeper_than = indent;
    const struct span value = trimmed(span_of(equals + 1));
    struct name key = name_of("%.*s", SPAN(trimmed((struct span){text, (size_t)(equals - text)})));
    for (char *letter = key.text; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    return json_object_set_new_nocheck(profile->settings, key.text,
                                       json_stringn_nocheck(value.text, value.length)) == 0 ||
           fail_memory(err);
}

static bool read_file(struct profile *profile, const char *named_by, const char *usual,
                      struct error *err)
{
    char path[PATH_MAX], *line = NULL;
    snprintf(path, sizeof path, "%s/.aws/%s", variable("HOME", ""), usual);
    FILE *file = fopen(variable(named_by, path), "re");
    if (!file)
        return errno == ENOENT ||
               fail_system(err, errno, "cannot read %s", variable(named_by, path));
    bool read = true;
    profile->is_open = false;
    for (size_t size = 0; read && getline(&line, &size, file) > 0;)
        read = read_line(profile, line + 3 * starts_with(line, BYTE_ORDER_MARK), err);
    free(line);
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

/* Going on to Amazon instead would send this site's files to the wrong place. */
static bool check_profile(const struct profile *profile, struct error *err)
{
    if (!profile->is_found && variable("AWS_PROFILE", NULL))
        return fail_usage(err, "AWS_PROFILE is '%.80s', and the AWS files have no such profile",
                          profile->name);
    return !json_object_get(profile->settings, "services") || variable("AWS_ENDPOINT_URL", NULL) ||
           variable("AWS_ENDPOINT_URL_S3", NULL) ||
           fail_usage(err,
                      "the AWS profile %.80s has services, which are not read; set "
                      "AWS_ENDPOINT_URL",
                      profile->name);
}

bool s3_account_find(struct s3_account *account, struct error *err)
{
    struct profile profile = {variable("AWS_PROFILE", "default"), json_or_fail(json_object(), err)};
    *account = (struct s3_account){0};
    const bool found = profile.settings && read_file(&profile, "AWS_CONFIG_FILE", "config", err) &&
                       read_file(&profile, "AWS_SHARED_CREDENTIALS_FILE", "credentials", err) &&
                       check_profile(&profile, err) && take_keys(account, &profile, err) &&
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
