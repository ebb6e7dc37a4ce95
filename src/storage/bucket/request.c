#include "storage/bucket/request.h"

#include <errno.h>
#include <libdeflate.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "storage/bucket/sigv4.h"
#include "storage/bucket/xml.h"

#define WRONG_KEYS "InvalidAccessKeyId SignatureDoesNotMatch InvalidToken InvalidTokenId"
#define EXPIRED_KEYS "ExpiredToken TokenRefreshRequired"

struct exchange {
    const struct s3_account *account;
    struct s3_request request;
    struct http_reply *reply;
    struct keys keys;
    struct name fault; /* The store's name for it. */
};

struct name s3_checksum(const void *body, size_t size)
{
    const uint32_t crc = libdeflate_crc32(0, body, size);
    const uint8_t bytes[] = {crc >> 24, crc >> 16, crc >> 8, crc};
    struct name text;
    sodium_bin2base64(text.text, sizeof text.text, bytes, sizeof bytes,
                      sodium_base64_VARIANT_ORIGINAL);
    return text;
}

static struct name timestamp(void)
{
    struct name text;
    strftime(text.text, sizeof text.text, "%Y%m%dT%H%M%SZ",
             gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    return text;
}

static bool has_method(const struct exchange *self, const char *method)
{
    return strcmp(self->request.method, method) == 0;
}

/* The body is not hashed: TLS guards it on its way, and the checksum finds damage. */
static bool send_signed(struct exchange *self, struct http *http, struct http_request plain,
                        struct error *err)
{
    const struct s3_account *account = self->account;
    const struct s3_request request = self->request;
    const bool is_put = has_method(self, "PUT"),
               begins = request.query && strcmp(request.query, BEGIN_UPLOAD_QUERY) == 0,
               creates = begins || (is_put && !request.query);
    const struct name now = timestamp(), checksum = is_put && account->sends_checksums
                                                        ? s3_checksum(request.body, request.size)
                                                        : (struct name){""};
    const struct header sorted[] = {
        {"content-type", request.body ? "application/octet-stream" : ""},
        {"host", account->host},
        request.header,
        {"x-amz-checksum-algorithm", begins && account->sends_checksums ? "CRC32" : ""},
        {"x-amz-checksum-crc32", checksum.text},
        {"x-amz-content-sha256", "UNSIGNED-PAYLOAD"},
        {"x-amz-date", now.text},
        {"x-amz-security-token", self->keys.token},
        {"x-amz-server-side-encryption", creates ? account->encryption : ""},
        {"x-amz-server-side-encryption-aws-kms-key-id", creates ? account->kms_key : ""},
    };
    struct header headers[COUNT_OF(sorted) + 2] = {0}, *end = headers;
    for (size_t i = 0; i < COUNT_OF(sorted); i++)
        if (sorted[i].name && *sorted[i].value)
            *end++ = sorted[i];
    plain.method = request.method;
    plain.headers = headers;
    plain.body = request.body;
    plain.size = request.size;
    char *authorization = sigv4_authorization(&plain, &self->keys, account->region, err);
    *end = (struct header){"authorization", authorization};
    const bool answered = authorization && http_exchange(http, plain, self->reply, err);
    free(authorization);
    return answered;
}

static int code_of(const struct exchange *self)
{
    const long status = self->reply->status;
    const char *fault = self->fault.text;
    /* An upload that has met another write has to begin anew. */
    if (is_among(fault, "NoSuchKey NoSuchUpload") || (has_method(self, "POST") && status == 409))
        return ENOENT;
    if (status == 412 || status == 416)
        return status == 412 ? EEXIST : ERANGE;
    /* The completion of an upload can still fail after the status 200. */
    const bool may_pass =
        status == 200 || status == 408 || status == 409 || status == 429 ||
        (status >= 500 && status != 501) ||
        is_among(fault, "RequestTimeout IncompleteBody BadDigest XAmzContentChecksumMismatch") ||
        (is_among(fault, EXPIRED_KEYS) && credentials_source(self->account->credentials));
    return may_pass ? EAGAIN : EIO;
}

/* A probe's first write has no condition, so the other headers have passed by the time of one. */
static void blame_header(const struct exchange *self, struct error *err)
{
    const struct s3_account *account = self->account;
    if (self->request.header.name) {
        error_append(err, "; a run needs a store with conditional writes, which Backblaze B2 and "
                          "Google Cloud Storage lack");
        return;
    }
    if (*account->encryption)
        error_append(err, "; it may lack the encryption %s", account->encryption);
    if (account->sends_checksums)
        error_append(err,
                     "; if it lacks checksums, set AWS_REQUEST_CHECKSUM_CALCULATION=when_required");
}

static void add_advice(const struct exchange *self, struct error *err)
{
    const struct s3_account *account = self->account;
    const struct http_reply *reply = self->reply;
    const char *fault = self->fault.text, *source = credentials_source(account->credentials);
    const bool writes = self->request.body != NULL;
    if (is_among(fault, WRONG_KEYS))
        error_append(err, "; the credentials are wrong for %s%s", account->url,
                     strpbrk(self->keys.id, "\"' ") || strpbrk(self->keys.secret, "\"' ")
                         ? ". Quotes, or a comment on the line, count as part of a key"
                         : "");
    else if (is_among(fault, EXPIRED_KEYS) && source)
        error_append(err, "; the credentials have expired, and %s has no newer ones", source);
    else if (is_among(fault, EXPIRED_KEYS))
        error_append(err, "; the credentials have expired, so renew them and start again. Those of "
                          "a credential_process are renewed during a run");
    else if (is_among(fault, "NoSuchBucket"))
        error_append(err, "; there is no bucket %s, and fedavg makes none", account->url);
    else if (is_among(fault, "NoSuchKey") && !self->request.name)
        error_append(err, "; AWS_ENDPOINT_URL must not include the bucket");
    else if (is_among(fault, "RequestTimeTooSkewed"))
        error_append(err, "; set this machine's clock, since the store's says %s",
                     reply->date.text);
    else if (*reply->region.text && strcmp(reply->region.text, account->region) != 0)
        error_append(err, "; the bucket is in %s, so set AWS_REGION to that", reply->region.text);
    else if (writes && (reply->status == 501 || is_among(fault, "NotImplemented")))
        blame_header(self, err);
    else if (writes && !account->sends_checksums &&
             is_among(fault, "InvalidRequest MissingContentMD5"))
        error_append(err, "; Object Lock needs the checksums that when_required turns off");
    else if (reply->status == 403)
        error_append(err,
                     "; these credentials must be allowed to list, get, put and delete there%s",
                     writes ? ", and a policy may demand AWS_SERVER_SIDE_ENCRYPTION or "
                              "AWS_SSE_KMS_KEY_ID"
                            : "");
}

static bool check_reply(struct exchange *self, struct error *err)
{
    const struct http_reply *reply = self->reply;
    const bool is_success = reply->status / 100 == 2;
    char message[256];
    if (!is_success || has_method(self, "POST"))
        xml_find(&reply->body, "Error", "Code", self->fault.text, sizeof self->fault.text);
    if (is_success && !*self->fault.text)
        return true;
    xml_find(&reply->body, "Error", "Message", message, sizeof message);
    error_set(err, ERROR_FAILED, 0, "the store answers %ld", reply->status);
    if (*self->fault.text)
        error_append(err, " %s (%s)", self->fault.text, message);
    add_advice(self, err);
    make_printable(err->message);
    err->code = code_of(self);
    return false;
}

static bool exchange(struct exchange *self, struct http *http, struct http_request plain,
                     struct error *err)
{
    *self->fault.text = '\0';
    return send_signed(self, http, plain, err) && check_reply(self, err);
}

bool s3_try(const struct s3_account *account, struct http *http, struct s3_request request,
            struct http_request plain, struct http_reply *reply, struct error *err)
{
    struct exchange self = {account, request, reply};
    if (!credentials_get(account->credentials, NULL, &self.keys, plain.stop, err))
        return false;
    if (exchange(&self, http, plain, err))
        return true;
    /* Some stores forget keys that have expired, and so call them wrong. */
    if (!is_among(self.fault.text, EXPIRED_KEYS " " WRONG_KEYS))
        return false;
    const struct keys refused = self.keys;
    return credentials_get(account->credentials, &refused, &self.keys, plain.stop, err) &&
           !keys_equal(&refused, &self.keys) && exchange(&self, http, plain, err);
}
