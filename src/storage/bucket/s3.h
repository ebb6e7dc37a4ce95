/* Requests to one prefix of a bucket, tried again until they have an answer that lasts. */
#pragma once

#include <stdatomic.h>

#include "storage/bucket/http.h"
#include "storage/storage.h"

enum { MAX_KEY_BYTES = 1024, MAX_QUERY_BYTES = 16384 };

#define IF_ABSENT_HEADER "If-None-Match: *"

/* A bucket's `connection`. */
struct s3 {
    struct s3_account account;
    struct http *http;
    struct name bucket;
    char *url;                    /* Of the bucket. */
    char *prefix;                 /* "", or with a slash at its end. */
    atomic_int_least64_t down_ms; /* Since when no request has got through; 0 if the last did. */
    struct appender *appender;
};

/* Asks nothing yet. Close whether it succeeds or not. */
bool s3_open(struct s3 *s3, const char *path, struct error *err);
void s3_close(struct s3 *s3);

struct s3_request {
    const char *method;
    const char *name;  /* Below the prefix; "" for the prefix as a name; NULL for the bucket. */
    const char *query; /* Encoded, sorted and with every "=", as it is signed. May be NULL. */
    const char *headers[3];
    const void *body; /* NULL for a method that has none. */
    size_t size;
    bool is_hasty; /* It is tried once. */
};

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

/* Returns early on a signal. */
void s3_sleep(int64_t milliseconds);
