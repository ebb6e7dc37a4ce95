#include "storage/bucket/account.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum { MAX_REGION_BYTES = 63 };

static bool consists_of(struct span text, const char *letters)
{
    return strspn(text.text, letters) >= text.length;
}

/* A value that was pasted often brings a space or a carriage return with it. */
static bool take(char **field, const char *value, struct error *err)
{
    return (*field = format_text(err, "%.*s", SPAN(trimmed(span_of(value)))));
}

static bool check_choice(struct setting setting, const char *choices, struct error *err)
{
    return !*setting.value || is_among(setting.value, choices) ||
           fail_usage(err, "%s is '%.80s', but must be one of: %s", setting.name, setting.value,
                      choices);
}

/* With any of these the AWS tools would go to another address than we do. */
static bool check_no_detour(const struct profile *profile, struct error *err)
{
    static const struct {
        const char *variable, *key;
    } switches[] = {
        {"AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint"},
        {"AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint"},
        {"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "ignore_configured_endpoint_urls"},
        {"", "s3.use_dualstack_endpoint"},
        {"", "s3.use_accelerate_endpoint"},
    };
    for (size_t i = 0; i < COUNT_OF(switches); i++) {
        const struct setting given =
            profile_setting(profile, switches[i].variable, switches[i].key);
        if (span_is_among(trimmed(span_of(given.value)), "true"))
            return fail_usage(err,
                              "%s is not supported; turn it off, and name the address that you "
                              "want in AWS_ENDPOINT_URL",
                              given.name);
    }
    return true;
}

static bool find_endpoint(const struct profile *profile, struct setting *endpoint,
                          struct error *err)
{
    const char *variable =
        aws_variable("AWS_ENDPOINT_URL_S3", NULL) ? "AWS_ENDPOINT_URL_S3" : "AWS_ENDPOINT_URL";
    static const char *const unread[] = {"services", "s3.endpoint_url"};
    for (size_t i = 0; i < COUNT_OF(unread); i++)
        if (!aws_variable(variable, NULL) && *profile_setting(profile, "", unread[i]).value)
            return fail_usage(err, "the AWS profile %.80s has %s, which is not read; set %s",
                              profile->name, unread[i], variable);
    *endpoint = profile_setting(profile, variable, "endpoint_url");
    const struct span url = trimmed(span_of(endpoint->value));
    if (strchr(url.text, '@'))
        return fail_usage(err, "%s must not hold credentials", endpoint->name);
    if (!consists_of(url, S3_NAME_LETTERS ":/[]~%"))
        return fail_usage(err, "%s must hold only a scheme, a host, a port and a path, in ASCII",
                          endpoint->name);
    return url.length == 0 || starts_with(url.text, "https://") ||
           starts_with(url.text, "http://") ||
           fail_usage(err, "%s is '%.200s', but must start with https:// or http://",
                      endpoint->name, url.text);
}

struct address {
    const char *scheme;
    struct span host, path;
};

static struct span without_suffix(struct span text, const char *suffix)
{
    const size_t length = strlen(suffix);
    if (text.length >= length && memcmp(text.text + text.length - length, suffix, length) == 0)
        text.length -= length;
    return text;
}

/* A front end may drop the usual port from the host's name, which is signed. */
static struct address split_address(struct span url)
{
    const bool is_secure = starts_with(url.text, "https:");
    const char *host = strstr(url.text, "//") + 2;
    const size_t rest = url.length - (size_t)(host - url.text),
                 length = min_size(strcspn(host, "/"), rest);
    return (struct address){is_secure ? "https" : "http",
                            without_suffix((struct span){host, length}, is_secure ? ":443" : ":80"),
                            without_suffix((struct span){host + length, rest - length}, "/")};
}

static bool take_address(struct s3_account *account, const struct profile *profile,
                         const char *bucket, struct error *err)
{
    const struct setting style = profile_setting(profile, "", "s3.addressing_style");
    struct setting endpoint;
    if (!check_choice(style, "auto virtual path", err) || !check_no_detour(profile, err) ||
        !find_endpoint(profile, &endpoint, err))
        return false;
    const struct name amazon = name_of("https://s3.%s.amazonaws.com%s", account->region,
                                       starts_with(account->region, "cn-") ? ".cn" : "");
    const struct span given = trimmed(span_of(endpoint.value));
    const struct address store = split_address(given.length > 0 ? given : span_of(amazon.text));
    /* Amazon's certificate does not cover a name with a dot. */
    const bool is_virtual = is_among(style.value, "virtual path")
                                ? strcmp(style.value, "virtual") == 0
                                : given.length == 0 && !strchr(bucket, '.');
    if (is_virtual && (*store.host.text == '[' || consists_of(store.host, "0123456789.:")))
        return fail_usage(err, "%s is virtual, so %s must name a host, not an IP address",
                          style.name, endpoint.name);
    const struct name label = name_of("%s.", bucket), folder = name_of("/%s", bucket);
    return (account->host =
                format_text(err, "%s%.*s", is_virtual ? label.text : "", SPAN(store.host))) &&
           (account->url = format_text(err, "%s://%s%.*s%s", store.scheme, account->host,
                                       SPAN(store.path), is_virtual ? "" : folder.text));
}

static bool take_region(struct s3_account *account, const struct profile *profile,
                        struct error *err)
{
    const char *region =
        aws_variable("AWS_REGION", profile_setting(profile, "AWS_DEFAULT_REGION", "region").value);
    return take(&account->region, *region ? region : "us-east-1", err) &&
           ((consists_of(span_of(account->region), S3_NAME_LETTERS) &&
             strlen(account->region) <= MAX_REGION_BYTES) ||
            fail_usage(err, "'%.80s' is not the name of a region", account->region));
}

static bool take_encryption(struct s3_account *account, const struct profile *profile,
                            struct error *err)
{
    const struct setting kind = profile_setting(profile, "AWS_SERVER_SIDE_ENCRYPTION",
                                                "server_side_encryption"),
                         key = profile_setting(profile, "AWS_SSE_KMS_KEY_ID", "sse_kms_key_id");
    if (!check_choice(kind, "AES256 aws:kms aws:kms:dsse", err) ||
        !take(&account->kms_key, key.value, err) ||
        !take(&account->encryption, *key.value && !*kind.value ? "aws:kms" : kind.value, err))
        return false;
    if (!consists_of(span_of(account->kms_key), S3_NAME_LETTERS ":/"))
        return fail_usage(err, "%s is no id, alias or ARN of a key", key.name);
    return !*key.value || starts_with(account->encryption, "aws:kms") ||
           fail_usage(err, "%s needs aws:kms, but %s is %s", key.name, kind.name, kind.value);
}

static bool take_checksums(struct s3_account *account, const struct profile *profile,
                           struct error *err)
{
    const struct setting when = profile_setting(profile, "AWS_REQUEST_CHECKSUM_CALCULATION",
                                                "request_checksum_calculation");
    account->sends_checksums = !span_is_among(span_of(when.value), "when_required");
    return check_choice(when, "when_supported when_required WHEN_SUPPORTED WHEN_REQUIRED", err);
}

bool s3_account_find(struct s3_account *account, const char *bucket, struct error *err)
{
    struct profile profile;
    *account = (struct s3_account){0};
    const bool found = profile_find(&profile, err) && take_region(account, &profile, err) &&
                       take_address(account, &profile, bucket, err) &&
                       take_encryption(account, &profile, err) &&
                       take_checksums(account, &profile, err) &&
                       take(&account->certificates,
                            profile_setting(&profile, "AWS_CA_BUNDLE", "ca_bundle").value, err) &&
                       (account->credentials = credentials_find(&profile, err));
    profile_release(&profile);
    return found;
}

void s3_account_release(struct s3_account *account)
{
    credentials_destroy(account->credentials);
    free(account->url);
    free(account->host);
    free(account->region);
    free(account->certificates);
    free(account->encryption);
    free(account->kms_key);
}
