#include "storage/bucket/credentials.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/memory.h"
#include "storage/bucket/process.h"

/* Keys are renewed so long before their end, or halfway to it if that is later. */
enum { MARGIN_SECONDS = 300 };

struct credentials {
    char *command, *path, *profile; /* A command, or a profile's file, or neither. */
    pthread_mutex_t mutex;
    struct keys keys;
    time_t due; /* Of use if they expire. */
};

/* With any of these the AWS tools would act as someone else, whatever keys the profile has. */
static bool check_is_direct(const struct profile *profile, struct error *err)
{
    static const struct {
        const char *variable, *key;
    } indirect[] = {
        {"AWS_ROLE_ARN", "role_arn"}, {"AWS_WEB_IDENTITY_TOKEN_FILE", "web_identity_token_file"},
        {"", "sso_session"},          {"", "sso_start_url"},
        {"", "sso_account_id"},       {"", "sso_role_name"},
        {"", "sso_region"},           {"", "login_session"},
    };
    for (size_t i = 0; i < COUNT_OF(indirect); i++) {
        const struct setting given =
            profile_setting(profile, indirect[i].variable, indirect[i].key);
        if (*given.value)
            return fail_usage(
                err,
                "%s is set, but fedavg assumes no role and signs on nowhere; keep that "
                "to a profile NAME, and use another that has 'credential_process = aws "
                "configure export-credentials --profile NAME'",
                given.name);
    }
    return true;
}

static bool has_keys(const struct profile_file *file)
{
    return *json_text_at(file->settings, "aws_access_key_id");
}

/* In the order of the AWS tools. */
static bool choose_source(struct credentials *self, const struct profile *profile,
                          struct error *err)
{
    const char *command = profile_setting(profile, "", "credential_process").value;
    const struct profile_file *file = &profile->files[CREDENTIALS_FILE];
    if (!has_keys(file) && *command)
        return (self->command = duplicate(command, err));
    if (!has_keys(file))
        file = &profile->files[CONFIG_FILE];
    if (has_keys(file))
        return (self->path = duplicate(file->path, err)) &&
               (self->profile = duplicate(profile->name, err));
    return fail_usage(err,
                      "there are no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
                      "or put them or a credential_process under [%s] in ~/.aws/credentials. No "
                      "metadata service is asked",
                      profile->name);
}

static bool read_variables(struct keys *keys, const char *id, struct error *err)
{
    const char *secret = aws_variable("AWS_SECRET_ACCESS_KEY", NULL);
    return secret ? keys_set(keys, id, secret, aws_variable("AWS_SESSION_TOKEN", ""), err)
                  : fail_usage(err, "AWS_ACCESS_KEY_ID is set, but AWS_SECRET_ACCESS_KEY is not");
}

/* The three come from one place, or a token would go with another's key. */
static bool read_file(struct credentials *self, struct error *err)
{
    json_t *settings = profile_read(self->path, self->profile, err);
    const bool read =
        settings && (keys_set(&self->keys, json_text_at(settings, "aws_access_key_id"),
                              json_text_at(settings, "aws_secret_access_key"),
                              json_text_at(settings, "aws_session_token"), err) ||
                     fail_within(err, "%s, [%s]", self->path, self->profile));
    json_decref(settings);
    return read;
}

static bool renew(struct credentials *self, const volatile sig_atomic_t *stop, struct error *err)
{
    const bool renewed = self->command ? keys_from_process(&self->keys, self->command, stop, err)
                                       : !self->path || read_file(self, err);
    const time_t now = time(NULL), left = self->keys.expires - now;
    /* Keys that seem dead on arrival tell of a wrong clock. They serve until the store refuses. */
    if (renewed && left <= 0)
        self->keys.expires = 0;
    self->due = now + (left / 2 > MARGIN_SECONDS ? left - MARGIN_SECONDS : (left + 1) / 2);
    return renewed;
}

struct credentials *credentials_find(const struct profile *profile, struct error *err)
{
    const char *id = aws_variable("AWS_ACCESS_KEY_ID", NULL);
    struct credentials *self = allocate(1, sizeof *self, err);
    if (!self)
        return NULL;
    self->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    if (id ? read_variables(&self->keys, id, err)
           : check_is_direct(profile, err) && choose_source(self, profile, err) &&
                 renew(self, NULL, err))
        return self;
    credentials_destroy(self);
    return NULL;
}

void credentials_destroy(struct credentials *self)
{
    if (!self)
        return;
    free(self->command);
    free(self->path);
    free(self->profile);
    free(self);
}

bool credentials_get(struct credentials *self, const struct keys *refused, struct keys *keys,
                     const volatile sig_atomic_t *stop, struct error *err)
{
    pthread_mutex_lock(&self->mutex);
    const bool is_refused = refused && keys_equal(refused, &self->keys),
               is_due = self->keys.expires != 0 && time(NULL) >= self->due;
    /* A renewal that fails does no harm while the old keys last. */
    const bool got = !(is_refused || is_due) || renew(self, stop, err) ||
                     (!is_refused && time(NULL) < self->keys.expires);
    *keys = self->keys;
    pthread_mutex_unlock(&self->mutex);
    if (got)
        return true;
    err->kind = ERROR_FAILED;
    err->code = EAGAIN;
    return fail_within(err, "cannot renew the credentials");
}

const char *credentials_source(const struct credentials *self)
{
    return self->command ? "credential_process" : self->path;
}
