/* One request and its reply, through libcurl. That is loaded on first use: with the thirty
 * libraries that it brings, it would slow the start of every program. */
#pragma once

#include <signal.h>

#include "base/memory.h"
#include "base/text.h"

/* Any number of threads may use it at once. It borrows the name of the file of certificates to
 * trust, which is "" for the system's. */
struct http *http_create(const char *certificates, struct error *err);
void http_destroy(struct http *http);

struct header {
    const char *name, *value;
};

struct http_request {
    const char *method, *url;
    const struct header *headers; /* Up to the first that has no name. */
    const void *body;
    size_t size;
    int64_t silence_ms;                /* It is given up if no byte moves for so long... */
    const volatile sig_atomic_t *stop; /* ...or for the shortest silence, once this is set. */
};

enum { SHORTEST_SILENCE_MS = 1000 };

/* Starts as {0}, and may be used again. Release with free(body.data). */
struct http_reply {
    long status;
    struct bytes body;
    struct name etag, range, region, date; /* Headers; "" if absent. */
};

/* Succeeds if there is a reply, whatever it says. The error's code is EAGAIN if another try may
 * get one. */
bool http_exchange(struct http *http, struct http_request request, struct http_reply *reply,
                   struct error *err);
