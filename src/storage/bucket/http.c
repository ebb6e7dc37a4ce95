#include "storage/bucket/http.h"

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

enum { MAX_REPLY_BYTES = 1 << 28, MAX_IDLE = 4 };

#define CURL_FUNCTIONS(X) \
    X(global_init);       \
    X(easy_init);         \
    X(easy_cleanup);      \
    X(easy_reset);        \
    X(easy_setopt);       \
    X(easy_perform);      \
    X(easy_getinfo);      \
    X(easy_strerror);     \
    X(slist_append);      \
    X(slist_free_all)

static struct {
#define DECLARE(name) __typeof__(curl_##name) *name /* NOLINT(bugprone-macro-parentheses) */
    CURL_FUNCTIONS(DECLARE);
    bool is_loaded;
} curl;

static void load_curl(void)
{
    void *library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
    bool found = library != NULL;
#define FIND(name) found = found && (*(void **)&curl.name = dlsym(library, "curl_" #name))
    CURL_FUNCTIONS(FIND);
    curl.is_loaded = found && curl.global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
}

struct http {
    const char *certificates;
    pthread_mutex_t mutex;
    CURL *idle[MAX_IDLE]; /* Each keeps its connection open. */
    size_t idle_count;
};

struct http *http_create(const char *certificates, struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_curl);
    if (!curl.is_loaded) {
        error_set(err, ERROR_FAILED, 0, "buckets need libcurl.so.4, which cannot be loaded");
        return NULL;
    }
    struct http *http = allocate(1, sizeof *http, err);
    if (http)
        *http = (struct http){certificates, PTHREAD_MUTEX_INITIALIZER};
    return http;
}

void http_destroy(struct http *http)
{
    while (http && http->idle_count > 0)
        curl.easy_cleanup(http->idle[--http->idle_count]);
    free(http);
}

static CURL *take_handle(struct http *http)
{
    pthread_mutex_lock(&http->mutex);
    CURL *handle = http->idle_count > 0 ? http->idle[--http->idle_count] : NULL;
    pthread_mutex_unlock(&http->mutex);
    return handle ? handle : curl.easy_init();
}

static void return_handle(struct http *http, CURL *handle)
{
    curl.easy_reset(handle);
    pthread_mutex_lock(&http->mutex);
    const bool is_kept = http->idle_count < MAX_IDLE;
    if (is_kept)
        http->idle[http->idle_count++] = handle;
    pthread_mutex_unlock(&http->mutex);
    if (!is_kept)
        curl.easy_cleanup(handle);
}

static size_t receive(const char *data, size_t one, size_t size, void *context)
{
    struct bytes *body = context;
    struct error ignored;
    (void)one;
    return body->size + size <= MAX_REPLY_BYTES && bytes_append(body, data, size, &ignored) ? size
                                                                                            : 0;
}

/* A line at a time, and not ended by a zero. */
static size_t receive_header(const char *line, size_t one, size_t size, void *context)
{
    struct http_reply *reply = context;
    const struct {
        const char *name;
        struct name *value;
    } wanted[] = {{"etag:", &reply->etag},
                  {"content-range:", &reply->range},
                  {"x-amz-bucket-region:", &reply->region},
                  {"date:", &reply->date}};
    (void)one;
    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        const size_t length = strlen(wanted[i].name);
        if (size >= length && strncasecmp(line, wanted[i].name, length) == 0)
            *wanted[i].value =
                name_of("%.*s", SPAN(trimmed((struct span){line + length, size - length})));
    }
    return size;
}

struct progress {
    const struct http_request *request;
    curl_off_t bytes;
    double moved_at;
};

/* libcurl calls it at least once a second. */
static int has_stalled(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                       curl_off_t sent)
{
    struct progress *progress = context;
    const struct http_request *request = progress->request;
    (void)to_get, (void)to_send;
    if (got + sent != progress->bytes)
        *progress = (struct progress){request, got + sent, clock_seconds()};
    const int64_t limit_ms =
        request->stop && *request->stop ? SHORTEST_SILENCE_MS : request->silence_ms;
    return 1000 * (clock_seconds() - progress->moved_at) >= (double)limit_ms;
}

static bool list_headers(const struct header *header, struct curl_slist **list, struct error *err)
{
    for (; header->name; header++) {
        char *line = format_text(err, "%s: %s", header->name, header->value);
        struct curl_slist *longer = line ? curl.slist_append(*list, line) : NULL;
        free(line);
        if (!longer)
            return fail_memory(err);
        *list = longer;
    }
    return true;
}

/* Redirects are not followed, and certificates are verified: both are libcurl's defaults. */
static bool set_options(CURL *handle, const char *certificates, struct http_request request,
                        struct curl_slist *headers, struct http_reply *reply,
                        struct progress *progress)
{
#define SET(option, value) (curl.easy_setopt(handle, CURLOPT_##option, value) == CURLE_OK)
    return SET(URL, request.url) && SET(CUSTOMREQUEST, request.method) &&
           SET(HTTPHEADER, headers) && SET(PATH_AS_IS, 1L) && SET(NOSIGNAL, 1L) &&
           SET(USERAGENT, "fedavg/" FEDAVG_VERSION) &&
           (!*certificates || SET(CAINFO, certificates)) && SET(NOPROGRESS, 0L) &&
           SET(XFERINFOFUNCTION, has_stalled) && SET(XFERINFODATA, progress) &&
           SET(HEADERFUNCTION, receive_header) && SET(HEADERDATA, reply) &&
           SET(WRITEFUNCTION, receive) && SET(WRITEDATA, &reply->body) &&
           (!request.body ||
            (SET(POSTFIELDSIZE_LARGE, (curl_off_t)request.size) && SET(POSTFIELDS, request.body)));
#undef SET
}

static bool may_pass(CURLcode code)
{
    static const CURLcode passing[] = {CURLE_COULDNT_RESOLVE_PROXY,
                                       CURLE_COULDNT_RESOLVE_HOST,
                                       CURLE_COULDNT_CONNECT,
                                       CURLE_SSL_CONNECT_ERROR,
                                       CURLE_OPERATION_TIMEDOUT,
                                       CURLE_SEND_ERROR,
                                       CURLE_RECV_ERROR,
                                       CURLE_GOT_NOTHING,
                                       CURLE_PARTIAL_FILE,
                                       CURLE_HTTP2,
                                       CURLE_HTTP2_STREAM,
                                       CURLE_ABORTED_BY_CALLBACK};
    for (size_t i = 0; i < COUNT_OF(passing); i++)
        if (code == passing[i])
            return true;
    return false;
}

static bool perform(CURL *handle, struct http_reply *reply, char detail[CURL_ERROR_SIZE],
                    struct error *err)
{
    curl.easy_setopt(handle, CURLOPT_ERRORBUFFER, detail);
    const CURLcode code = curl.easy_perform(handle);
    if (code != CURLE_OK) {
        const char *cause = *detail ? detail : curl.easy_strerror(code);
        error_set(err, ERROR_FAILED, 0, "%s%s",
                  code == CURLE_ABORTED_BY_CALLBACK ? "the store is silent" : cause,
                  code == CURLE_PEER_FAILED_VERIFICATION
                      ? "; to trust an authority of your own, name its certificate in AWS_CA_BUNDLE"
                      : "");
        err->code = may_pass(code) ? EAGAIN : EIO;
        return false;
    }
    curl.easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &reply->status);
    return true;
}

bool http_exchange(struct http *http, struct http_request request, struct http_reply *reply,
                   struct error *err)
{
    char detail[CURL_ERROR_SIZE] = "";
    struct curl_slist *headers = NULL;
    struct progress progress = {&request, 0, clock_seconds()};
    *reply = (struct http_reply){.body = {reply->body.data, 0, reply->body.capacity}};
    CURL *handle = take_handle(http);
    if (!handle)
        return fail_memory(err);
    const bool answered =
        list_headers(request.headers, &headers, err) &&
        (set_options(handle, http->certificates, request, headers, reply, &progress) ||
         fail(err, "libcurl refuses the options of a request")) &&
        perform(handle, reply, detail, err);
    return_handle(http, handle);
    curl.slist_free_all(headers);
    return answered;
}
