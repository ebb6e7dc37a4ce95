#include "storage/bucket/s3.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "storage/bucket/xml.h"

enum { FIRST_RETRY_MS = 20, LONGEST_RETRY_MS = 5000, QUIET_OUTAGE_MS = 2000 };

/* One who has been told to stop still tries a few times to say so. */
enum { STOPPING_PATIENCE_MS = 300 };

/* However little patience there is, a store may refuse a few requests. */
enum { MIN_PATIENCE_MS = 10000, LONGEST_SILENCE_MS = 30000 };

static char *bucket_url(const struct s3 *s3, struct error *err)
{
    const struct s3_account *account = &s3->account;
    const char *bucket = s3->bucket.text,
               *domain = starts_with(account->region, "cn-") ? "amazonaws.com.cn" : "amazonaws.com";
    if (*account->endpoint)
        return format_text(err, "%s%s%s", account->endpoint,
                           ends_with(account->endpoint, "/") ? "" : "/", bucket);
    /* Amazon's certificate does not cover a name with a dot. */
    return strchr(bucket, '.')
               ? format_text(err, "https://s3.%s.%s/%s", account->region, domain, bucket)
               : format_text(err, "https://%s.s3.%s.%s", bucket, account->region, domain);
}

bool s3_open(struct s3 *s3, const char *path, struct error *err)
{
    const char *bucket = path + strlen(BUCKET_PREFIX);
    const size_t length = strspn(bucket, S3_NAME_LETTERS);
    const char *prefix = bucket + length + (bucket[length] == '/');
    if (length == 0 || length > 63 || (bucket[length] && bucket[length] != '/'))
        return fail_usage(err, "it is not of the form s3://BUCKET/PREFIX");
    if (strlen(prefix) > MAX_KEY_BYTES / 2)
        return fail_usage(err, "its prefix is longer than the limit of %d bytes",
                          MAX_KEY_BYTES / 2);
    if (trimmed(span_of(path)).length < strlen(path))
        return fail_usage(err, "it ends in white space");
    s3->bucket = name_of("%.*s", (int)length, bucket);
    s3->prefix = format_text(err, "%s%s", prefix, *prefix && !ends_with(prefix, "/") ? "/" : "");
    if (s3->prefix && (strstr(bucket, "//") || strstr(bucket, "/./") || strstr(bucket, "/../") ||
                       ends_with(bucket, "/.") || ends_with(bucket, "/..")))
        return fail_usage(err, "stores differ in what they make of '//', '.' and '..' in a prefix");
    return s3->prefix && s3_account_find(&s3->account, err) && (s3->url = bucket_url(s3, err)) &&
           (s3->http = http_create(&s3->account, err));
}

void s3_close(struct s3 *s3)
{
    http_destroy(s3->http);
    s3_account_release(&s3->account);
    free(s3->url);
    free(s3->prefix);
}

void s3_sleep(int64_t milliseconds)
{
    poll(NULL, 0, (int)milliseconds);
}

static int code_of(bool is_post, long status, const char *name)
{
    /* An upload that has met another write has to begin anew. */
    if (is_among(name, "NoSuchKey NoSuchUpload") || (is_post && status == 409))
        return ENOENT;
    if (status == 412 || status == 416)
        return status == 412 ? EEXIST : ERANGE;
    /* The completion of an upload can still fail after the status 200. */
    const bool may_pass = status == 200 || status == 408 || status == 409 || status == 429 ||
                          (status >= 500 && status != 501) ||
                          is_among(name, "RequestTimeout IncompleteBody");
    return may_pass ? EAGAIN : EIO;
}

static void add_advice(const struct s3 *s3, const struct http_reply *reply, const char *name,
                       struct error *err)
{
    if (is_among(name, "InvalidAccessKeyId SignatureDoesNotMatch InvalidToken InvalidTokenId"))
        error_append(err, "; the credentials are wrong for %s%s", s3->url,
                     strpbrk(s3->account.key_id, "\"' ") || strpbrk(s3->account.secret, "\"' ")
                         ? ". Quotes, or a comment on the line, count as part of a key"
                         : "");
    else if (is_among(name, "ExpiredToken TokenRefreshRequired"))
        error_append(err, "; the credentials have expired, so renew them and start again");
    else if (is_among(name, "NoSuchBucket"))
        error_append(err, "; there is no bucket %s, and fedavg makes none", s3->url);
    else if (is_among(name, "RequestTimeTooSkewed"))
        error_append(err, "; set this machine's clock, since the store's says %s",
                     reply->date.text);
    else if (*reply->region.text && strcmp(reply->region.text, s3->account.region) != 0)
        error_append(err, "; the bucket is in %s, so set AWS_REGION to that", reply->region.text);
    else if (reply->status == 403)
        error_append(err, "; these credentials must be allowed to list, get, put and delete there");
}

static bool check_reply(const struct s3 *s3, struct s3_request request,
                        const struct http_reply *reply, struct error *err)
{
    struct name name = {""};
    char message[256];
    const bool is_success = reply->status / 100 == 2, is_post = strcmp(request.method, "POST") == 0;
    if (!is_success || is_post)
        xml_find(&reply->body, "Error", "Code", name.text, sizeof name.text);
    if (is_success && !*name.text)
        return true;
    xml_find(&reply->body, "Error", "Message", message, sizeof message);
    error_set(err, ERROR_FAILED, 0, "the store answers %ld", reply->status);
    if (*name.text)
        error_append(err, " %s (%s)", name.text, message);
    add_advice(s3, reply, name.text, err);
    if (!request.name && strcmp(name.text, "NoSuchKey") == 0)
        error_append(err, "; AWS_ENDPOINT_URL must not include the bucket");
    make_printable(err->message);
    err->code = code_of(is_post, reply->status, name.text);
    return false;
}

/* An outage is timed across requests, so that giving up does not take as long again for each. */
static int64_t outage_ms(struct storage *storage, int64_t start_ms)
{
    const int64_t down_ms = ((struct s3 *)storage->connection)->down_ms;
    return storage_now_ms(storage) - (down_ms != 0 && down_ms < start_ms ? down_ms : start_ms);
}

static int64_t patience_left_ms(struct storage *storage, int64_t start_ms)
{
    int64_t patience_ms = MIN_PATIENCE_MS;
    raise_to(&patience_ms, storage->patience_ms);
    return patience_ms - outage_ms(storage, start_ms);
}

static bool await_retry(struct storage *storage, int64_t start_ms, size_t pause_ms,
                        struct error *err)
{
    const int64_t left_ms = patience_left_ms(storage, start_ms);
    if (storage->stop && *storage->stop && outage_ms(storage, start_ms) >= STOPPING_PATIENCE_MS)
        return fail_stopped(err);
    if (left_ms <= 0) {
        error_append(err, "; gave up after %.0f s", (double)outage_ms(storage, start_ms) / 1000);
        return false;
    }
    /* At random, so that the workers do not all come back at once. */
    s3_sleep((int64_t)min_size(pause_ms / 2 + storage_unique(storage) % (pause_ms / 2),
                               (size_t)left_ms));
    return true;
}

static bool send_patiently(struct storage *storage, struct s3_request request, const char *url,
                           struct http_reply *reply, struct error *err)
{
    struct s3 *s3 = storage->connection;
    struct http_request plain = {request.method, url,          request.headers,
                                 request.body,   request.size, .stop = storage->stop};
    const int64_t start_ms = storage_now_ms(storage);
    bool has_warned = !storage->events.handle || storage_in_background;
    for (size_t pause_ms = FIRST_RETRY_MS;; pause_ms = min_size(2 * pause_ms, LONGEST_RETRY_MS)) {
        const int64_t left_ms = patience_left_ms(storage, start_ms);
        plain.silence_ms = left_ms < LONGEST_SILENCE_MS ? left_ms : LONGEST_SILENCE_MS;
        raise_to(&plain.silence_ms, SHORTEST_SILENCE_MS);
        const bool done =
            http_exchange(s3->http, plain, reply, err) && check_reply(s3, request, reply, err);
        if (done || err->code != EAGAIN) {
            s3->down_ms = 0;
            return done;
        }
        if (request.is_hasty)
            return false;
        atomic_compare_exchange_strong(&s3->down_ms, &(int_least64_t){0}, start_ms);
        if (!has_warned && (has_warned = storage_now_ms(storage) - start_ms >= QUIET_OUTAGE_MS))
            emit(storage->events, EVENT_WARNING, "%s: %s; trying again", storage->path,
                 err->message);
        if (!await_retry(storage, start_ms, pause_ms, err))
            return false;
    }
}

static const char *action_of(struct s3_request request)
{
    if (strcmp(request.method, "GET") == 0)
        return request.name ? "read" : "list";
    return strcmp(request.method, "DELETE") == 0 ? "remove" : "write";
}

bool s3_send(struct storage *storage, struct s3_request request, struct http_reply *reply,
             struct error *err)
{
    const struct s3 *s3 = storage->connection;
    const char *name = request.name ? request.name : "";
    char key[3 * MAX_KEY_BYTES + 1] = "";
    if (strlen(s3->prefix) + strlen(name) > MAX_KEY_BYTES)
        return fail_system(err, ENAMETOOLONG, "%s/%s", storage->path, name);
    url_append(key, sizeof key, request.name ? s3->prefix : "", "/");
    url_append(key, sizeof key, name, "/");
    if (!*name && *key)
        key[strlen(key) - 1] = '\0';
    char *url = format_text(err, "%s/%s%s%s", s3->url, key, request.query ? "?" : "",
                            request.query ? request.query : "");
    const bool sent = url && send_patiently(storage, request, url, reply, err);
    free(url);
    if (sent || err->kind == ERROR_STOPPED)
        return sent;
    if (err->code == ENOENT && !request.query)
        error_set(err, ERROR_FAILED, ENOENT, "cannot open %s/%s", storage->path, name);
    else
        error_prefix(err, "cannot %s %s%s%s", action_of(request), storage->path, *name ? "/" : "",
                     name);
    return false;
}

bool s3_tell(struct storage *storage, struct s3_request request, struct error *err)
{
    struct http_reply reply = {0};
    const bool sent = s3_send(storage, request, &reply, err);
    free(reply.body.data);
    return sent;
}

struct listing {
    entry_visitor *visit;
    void *context;
    char prefix[2 * MAX_KEY_BYTES];
    char token[4096]; /* For the next page. */
    bool is_truncated;
};

/* A folder is a "Prefix" that is longer than the one asked for. */
static void note_element(void *context, const char *element, const char *text)
{
    struct listing *listing = context;
    if (strcmp(element, "IsTruncated") == 0) {
        listing->is_truncated = strcmp(text, "true") == 0;
    } else if (strcmp(element, "NextContinuationToken") == 0) {
        snprintf(listing->token, sizeof listing->token, "%s", text);
    } else if (is_among(element, "Key Prefix") && starts_with(text, listing->prefix)) {
        char name[MAX_KEY_BYTES + 1];
        text += strlen(listing->prefix);
        snprintf(name, sizeof name, "%.*s", (int)strcspn(text, "/"), text);
        if (*name && *name != '.')
            listing->visit(listing->context, name);
    }
}

static bool list_page(struct storage *storage, struct listing *listing, struct http_reply *reply,
                      struct error *err)
{
    char query[MAX_QUERY_BYTES] = "";
    if (*listing->token) {
        append_text(query, sizeof query, "continuation-token=");
        url_append(query, sizeof query, listing->token, "");
    }
    append_text(query, sizeof query, "%sdelimiter=%%2F&list-type=2&prefix=", *query ? "&" : "");
    url_append(query, sizeof query, listing->prefix, "");
    *listing->token = '\0';
    listing->is_truncated = false;
    if (!s3_send(storage, (struct s3_request){"GET", NULL, query}, reply, err))
        return false;
    return (xml_visit(&reply->body, "ListBucketResult", note_element, listing, err) &&
            (!listing->is_truncated || *listing->token ||
             fail(err, "the store does not say where its listing goes on"))) ||
           fail_within(err, "cannot list %s", storage->path);
}

bool s3_list(struct storage *storage, const char *folder, entry_visitor *visit, void *context,
             struct error *err)
{
    const struct s3 *s3 = storage->connection;
    struct listing listing = {visit, context, .is_truncated = true};
    struct http_reply reply = {0};
    bool listed = true;
    snprintf(listing.prefix, sizeof listing.prefix, "%s%s%s", s3->prefix, folder,
             *folder ? "/" : "");
    while (listed && listing.is_truncated)
        listed = list_page(storage, &listing, &reply, err);
    free(reply.body.data);
    return listed;
}
