#include "storage/bucket/sigv4.h"

#include <sodium.h>
#include <stdio.h>
#include <string.h>

#define ALGORITHM "AWS4-HMAC-SHA256"

struct digest {
    uint8_t bytes[crypto_hash_sha256_BYTES];
};

static struct name in_hex(struct digest digest)
{
    struct name hex;
    sodium_bin2hex(hex.text, sizeof hex.text, digest.bytes, sizeof digest.bytes);
    return hex;
}

static struct digest hmac(const void *key, size_t size, const char *text)
{
    crypto_auth_hmacsha256_state state;
    struct digest digest;
    crypto_auth_hmacsha256_init(&state, key, size);
    crypto_auth_hmacsha256_update(&state, (const uint8_t *)text, strlen(text));
    crypto_auth_hmacsha256_final(&state, digest.bytes);
    return digest;
}

static void hash_field(crypto_hash_sha256_state *state, struct span field, const char *end)
{
    crypto_hash_sha256_update(state, (const uint8_t *)field.text, field.length);
    crypto_hash_sha256_update(state, (const uint8_t *)end, strlen(end));
}

static const char *value_of(const struct header *header, const char *name)
{
    while (header->name && strcmp(header->name, name) != 0)
        header++;
    return header->name ? header->value : "";
}

static struct digest hash_request(const struct http_request *request, const char *names)
{
    const char *path = strchr(strstr(request->url, "//") + 2, '/'), *query = strchrnul(path, '?');
    crypto_hash_sha256_state state;
    struct digest digest;
    crypto_hash_sha256_init(&state);
    hash_field(&state, span_of(request->method), "\n");
    hash_field(&state, (struct span){path, (size_t)(query - path)}, "\n");
    hash_field(&state, span_of(*query ? query + 1 : ""), "\n");
    for (const struct header *header = request->headers; header->name; header++) {
        hash_field(&state, span_of(header->name), ":");
        hash_field(&state, span_of(header->value), "\n");
    }
    hash_field(&state, span_of(""), "\n");
    hash_field(&state, span_of(names), "\n");
    hash_field(&state, span_of(value_of(request->headers, "x-amz-content-sha256")), "");
    crypto_hash_sha256_final(&state, digest.bytes);
    return digest;
}

char *sigv4_authorization(const struct http_request *request, const struct keys *keys,
                          const char *region, struct error *err)
{
    char names[512] = "", secret[sizeof keys->secret + 4], text[256];
    for (const struct header *header = request->headers; header->name; header++)
        append_text(names, sizeof names, "%s%s", *names ? ";" : "", header->name);
    const char *moment = value_of(request->headers, "x-amz-date");
    const struct name day = name_of("%.8s", moment),
                      scope = name_of("%s/%s/s3/aws4_request", day.text, region);
    snprintf(secret, sizeof secret, "AWS4%s", keys->secret);
    snprintf(text, sizeof text, ALGORITHM "\n%s\n%s\n%s", moment, scope.text,
             in_hex(hash_request(request, names)).text);
    const char *const chain[] = {region, "s3", "aws4_request", text};
    struct digest digest = hmac(secret, strlen(secret), day.text);
    for (size_t i = 0; i < COUNT_OF(chain); i++)
        digest = hmac(digest.bytes, sizeof digest.bytes, chain[i]);
    return format_text(err, ALGORITHM " Credential=%s/%s, SignedHeaders=%s, Signature=%s", keys->id,
                       scope.text, names, in_hex(digest).text);
}
