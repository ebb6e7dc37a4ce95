/* One try of one request: its headers, its signature, and what the reply means. */
#pragma once

#include "storage/bucket/account.h"
#include "storage/bucket/http.h"

struct s3_request {
    const char *method;
    const char *name;     /* Below the prefix; "" for the prefix as a name; NULL for the bucket. */
    const char *query;    /* Encoded, sorted and with every "=", as it is signed. May be NULL. */
    struct header header; /* "if-match", "if-none-match", "range" or none. */
    const void *body;     /* NULL for a method that has none. */
    size_t size;
    bool is_hasty; /* It is tried once. */
};

#define BEGIN_UPLOAD_QUERY "uploads="

/* `plain` has the URL and the limits of time. The error's code is as for s3_send(), or EAGAIN if
 * another try may succeed. */
bool s3_try(const struct s3_account *account, struct http *http, struct s3_request request,
            struct http_request plain, struct http_reply *reply, struct error *err);

/* The CRC-32 of a body, as S3 spells it. */
struct name s3_checksum(const void *body, size_t size);
