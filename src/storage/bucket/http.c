#include "storage/bucket/http.h"

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

/* The first that signs requests as S3 wants them. */
enum { OLDEST_CURL = CURL_VERSION_BITS(7, 87, 0) };

enum { MAX_REPLY_BYTES = 1 << 28, MAX_IDLE = 4 };

#define CURL_FUNCTIONS(X) \
    X(version_info);      \
    X(global_init);       \
    X(easy_init);         \
    X(easy_cleanup);      \
    X(easy_reset);        \
    X(easy_setopt);       \
    X(easy_perform);      \
    X(easy_getinfo);      \
    X(easy_header);       \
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
    curl.is_loaded = found && curl.version_info(CURLVERSION_FIRST)->version_num >= OLDEST_CURL &&
                     curl.global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
}

struct http {
    const struct s3_account *account;
    pthread_mutex_t mutex;
    CURL *idle[MAX_IDLE]; /* Each keeps its connection open. */
    size_t idle_count;
};

struct http *http_create(const struct s3_account *account, struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_curl);
    if (!curl.is_loaded) {
        error_set(err, ERROR_FAILED, 0, "buckets need libcurl.so.4, of version 7.87 or later");
        return NULL;
    }
    struct http *http = allocate(1, sizeof *http, err);
    if (http)
        *http = (struct http){account, PTHREAD_MUTEX_INITIALIZER};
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

static bool add_header(struct curl_slist **list, const char *header)
{
    struct curl_slist *longer = header ? curl.slist_append(*list, header) : NULL;
    if (longer)
        *list = longer;
    return longer != NULL;
}

/* The body is not hashed: TLS guards it on its way, and checkpoints carry their own checksums. */
static bool make_headers(const struct s3_account *account, struct http_request request,
                         struct curl_slist **list, struct error *err)
{
    char *token = format_text(err, "x-amz-security-token: %s", account->token);
    bool made = add_header(list, "x-amz-content-sha256: UNSIGNED-PAYLOAD") &&
                (!*account->token || add_header(list, token)) &&
                (!request.body || add_header(list, "Content-Type: application/octet-stream"));
    for (const char *const *header = request.headers; made && *header; header++)
        made = add_header(list, *header);
    free(token);
    return made || fail_memory(err);
}

/* Redirects are not followed, and certificates are verified: both are libcurl's defaults. */
static bool set_options(CURL *handle, const struct s3_account *account, struct http_request request,
                        struct curl_slist *headers, struct bytes *body, struct progress *progress)
{
#define SET(option, value) (curl.easy_setopt(handle, CURLOPT_##option, value) == CURLE_OK)
    return SET(URL, request.url) && SET(CUSTOMREQUEST, request.method) &&
           SET(HTTPHEADER, headers) && SET(PATH_AS_IS, 1L) && SET(NOSIGNAL, 1L) &&
           SET(USERAGENT, "fedavg/" FEDAVG_VERSION) &&
           SET(AWS_SIGV4, name_of("aws:amz:%s:s3", account->region).text) &&
           SET(USERNAME, account->key_id) && SET(PASSWORD, account->secret) &&
           (!*account->certificates || SET(CAINFO, account->certificates)) && SET(NOPROGRESS, 0L) &&
           SET(XFERINFOFUNCTION, has_stalled) && SET(XFERINFODATA, progress) &&
           SET(WRITEFUNCTION, receive) && SET(WRITEDATA, body) &&
           (!request.body ||
            (SET(POSTFIELDSIZE_LARGE, (curl_off_t)request.size) && SET(POSTFIELDS, request.body)));
#undef SET
}

static struct name header_of(CURL *handle, const char *name)
{
    struct curl_header *header;
    const bool found = curl.easy_header(handle, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK;
    return name_of("%s", found ? header->value : "");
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
    reply->etag = header_of(handle, "ETag");
    reply->range = header_of(handle, "Content-Range");
    reply->region = header_of(handle, "x-amz-bucket-region");
    reply->date = header_of(handle, "Date");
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
        make_headers(http->account, request, &headers, err) &&
        (set_options(handle, http->account, request, headers, &reply->body, &progress) ||
         fail(err, "this libcurl cannot make signed requests")) &&
        perform(handle, reply, detail, err);
    return_handle(http, handle);
    curl.slist_free_all(headers);
    return answered;
}

void url_append(char *url, size_t size, const char *text, const char *kept)
{
    for (; *text; text++)
        append_text(url, size,
                    strchr(S3_NAME_LETTERS "~", *text) || strchr(kept, *text) ? "%c" : "%%%02X",
                    (unsigned char)*text);
}
