/* Requests to one prefix of a bucket, tried again until they have an answer that lasts. */
#pragma once

#include <stdatomic.h>

#include "storage/bucket/request.h"
#include "storage/storage.h"

enum { MAX_KEY_BYTES = 1024, MAX_QUERY_BYTES = 16384 };

/* A bucket's `connection`. */
struct s3 {
    struct s3_account account;
    struct http *http;
    char *prefix;                 /* "", or with a slash at its end. */
    atomic_int_least64_t down_ms; /* Since when no request has got through; 0 if the last did. */
    struct appender *appender;
};

/* Asks nothing yet. Close whether it succeeds or not. */
bool s3_open(struct s3 *s3, const char *path, struct error *err);
void s3_close(struct s3 *s3);

static inline struct header s3_condition(unsigned put_flags)
{
    return put_flags & PUT_REPLACE ? (struct header){0} : (struct header){"if-none-match", "*"};
}

/* The error's code is ENOENT for a missing object or upload, EEXIST for a condition that does not
 * hold, and ERANGE for a range past the end. A request may take effect although it fails, and
 * twice. */
bool s3_send(struct storage *storage, struct s3_request request, struct http_reply *reply,
             struct error *err);

/* For a request whose reply is of no interest. */
bool s3_tell(struct storage *storage, struct s3_request request, struct error *err);

/* Gives the files and the folders in a folder. */
bool s3_list(struct storage *storage, const char *folder, entry_visitor *visit, void *context,
             struct error *err);

/* Appends `text` to a URL or a query, with all but unreserved characters and `kept` as %XX. */
void url_append(char *url, size_t size, const char *text, const char *kept);

/* Returns early on a signal. */
void s3_sleep(int64_t milliseconds);
