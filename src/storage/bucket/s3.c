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
    s3->prefix = format_text(err, "%s%s", prefix, *prefix && !ends_with(prefix, "/") ? "/" : "");
    if (s3->prefix && (strstr(bucket, "//") || strstr(bucket, "/./") || strstr(bucket, "/../") ||
                       ends_with(bucket, "/.") || ends_with(bucket, "/..")))
        return fail_usage(err, "stores differ in what they make of '//', '.' and '..' in a prefix");
    return s3->prefix &&
           s3_account_find(&s3->account, name_of("%.*s", (int)length, bucket).text, err) &&
           (s3->http = http_create(s3->account.certificates, err));
}

void s3_close(struct s3 *s3)
{
    http_destroy(s3->http);
    s3_account_release(&s3->account);
    free(s3->prefix);
}

void s3_sleep(int64_t milliseconds)
{
    poll(NULL, 0, (int)milliseconds);
}

void url_append(char *url, size_t size, const char *text, const char *kept)
{
    for (; *text; text++)
        append_text(url, size,
                    strchr(S3_NAME_LETTERS "~", *text) || strchr(kept, *text) ? "%c" : "%%%02X",
                    (unsigned char)*text);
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
    struct http_request plain = {.url = url, .stop = storage->stop};
    const int64_t start_ms = storage_now_ms(storage);
    bool has_warned = !storage->events.handle || storage_in_background;
    for (size_t pause_ms = FIRST_RETRY_MS;; pause_ms = min_size(2 * pause_ms, LONGEST_RETRY_MS)) {
        const int64_t left_ms = patience_left_ms(storage, start_ms);
        plain.silence_ms = left_ms < LONGEST_SILENCE_MS ? left_ms : LONGEST_SILENCE_MS;
        raise_to(&plain.silence_ms, SHORTEST_SILENCE_MS);
        const bool done = s3_try(&s3->account, s3->http, request, plain, reply, err);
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
    char *url = format_text(err, "%s/%s%s%s", s3->account.url, key, request.query ? "?" : "",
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
