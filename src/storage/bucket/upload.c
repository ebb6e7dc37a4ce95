#include "storage/bucket/upload.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "storage/bucket/xml.h"

struct query {
    char text[4096];
};

/* Part 0 stands for the whole upload. */
static struct query query_of(const char *id, size_t part)
{
    struct query query = {""};
    if (part > 0)
        append_text(query.text, sizeof query.text, "partNumber=%zu&", part);
    append_text(query.text, sizeof query.text, "uploadId=");
    url_append(query.text, sizeof query.text, id, "");
    return query;
}

bool upload_mark(struct storage *storage, const char *marker, const char *name, const char *id,
                 struct error *err)
{
    json_t *content = json_or_fail(json_pack("{ss ss*}", "name", name, "upload", id), err);
    char *text = content ? json_format(content, 0, err) : NULL;
    const bool put =
        text &&
        s3_tell(storage, (struct s3_request){"PUT", marker, .body = text, strlen(text)}, err);
    json_decref(content);
    free(text);
    return put;
}

bool upload_begin(struct upload *upload, struct storage *storage, const char *name,
                  struct error *err)
{
    struct http_reply reply = {0};
    *upload = (struct upload){storage, name};
    const bool answered = s3_send(
        storage, (struct s3_request){"POST", name, BEGIN_UPLOAD_QUERY, .body = ""}, &reply, err);
    if (answered)
        xml_find(&reply.body, "InitiateMultipartUploadResult", "UploadId", upload->id,
                 sizeof upload->id);
    free(reply.body.data);
    if (!*upload->id)
        return answered &&
               fail(err, "cannot write %s/%s: the store has begun no upload", storage->path, name);
    snprintf(upload->marker, sizeof upload->marker, TEMPORARY_FOLDER "/%" PRId64 ".%s.%016" PRIx64,
             storage->owner, base_name(name), storage_unique(storage));
    return upload_mark(storage, upload->marker, name, upload->id, err);
}

static bool add_to_manifest(struct upload *upload, const char *text, struct error *err)
{
    return bytes_append(&upload->manifest, text, strlen(text), err);
}

bool upload_add(struct upload *upload, const void *part, size_t size, struct error *err)
{
    const struct query query = query_of(upload->id, ++upload->parts);
    struct http_reply reply = {0};
    const bool sent = s3_send(
        upload->storage, (struct s3_request){"PUT", upload->name, query.text, .body = part, size},
        &reply, err);
    free(reply.body.data);
    char entry[320];
    snprintf(entry, sizeof entry, "%s<Part><PartNumber>%zu</PartNumber><ETag>%s</ETag>",
             upload->parts == 1 ? "<CompleteMultipartUpload>" : "", upload->parts, reply.etag.text);
    if (((const struct s3 *)upload->storage->connection)->account.sends_checksums)
        append_text(entry, sizeof entry, "<ChecksumCRC32>%s</ChecksumCRC32>",
                    s3_checksum(part, size).text);
    return sent && add_to_manifest(upload, entry, err) && add_to_manifest(upload, "</Part>", err);
}

bool upload_complete(struct upload *upload, unsigned flags, struct error *err)
{
    const struct query query = query_of(upload->id, 0);
    const bool completed =
        add_to_manifest(upload, "</CompleteMultipartUpload>", err) &&
        s3_tell(upload->storage,
                (struct s3_request){"POST", upload->name, query.text, s3_condition(flags),
                                    upload->manifest.data, upload->manifest.size},
                err);
    if (completed)
        *upload->id = '\0';
    return completed;
}

/* The marker stays for as long as the upload may. */
static void abort_upload(struct storage *storage, const char *name, const char *id,
                         const char *marker)
{
    const struct query query = query_of(id, 0);
    struct error err;
    if ((!*id || s3_tell(storage, (struct s3_request){"DELETE", name, query.text}, &err) ||
         err.code == ENOENT) &&
        *marker)
        s3_tell(storage, (struct s3_request){"DELETE", marker}, &err);
}

void upload_end(struct upload *upload)
{
    abort_upload(upload->storage, upload->name, upload->id, upload->marker);
    free(upload->manifest.data);
    *upload = (struct upload){0};
}

struct strays {
    struct storage *storage;
    const char *name;
};

static void abort_stray(void *context, const char *element, const char *text)
{
    const struct strays *strays = context;
    if (strcmp(element, "UploadId") == 0)
        abort_upload(strays->storage, strays->name, text, "");
}

static void abort_strays(struct storage *storage, const char *name)
{
    char query[MAX_QUERY_BYTES] = "prefix=";
    struct http_reply reply = {0};
    struct error ignored;
    url_append(query, sizeof query, ((const struct s3 *)storage->connection)->prefix, "");
    url_append(query, sizeof query, name, "");
    append_text(query, sizeof query, "&uploads=");
    if (s3_send(storage, (struct s3_request){"GET", NULL, query}, &reply, &ignored))
        xml_visit(&reply.body, "ListMultipartUploadsResult", abort_stray,
                  &(struct strays){storage, name}, &ignored);
    free(reply.body.data);
}

struct cancellation {
    struct storage *storage;
    put_filter *chosen;
    const void *context;
};

static void cancel_if_chosen(void *context, const char *entry)
{
    const struct cancellation *self = context;
    if (!is_chosen_put(entry, self->chosen, self->context))
        return;
    char marker[PATH_MAX];
    struct http_reply reply = {0};
    struct error ignored;
    snprintf(marker, sizeof marker, TEMPORARY_FOLDER "/%s", entry);
    if (s3_send(self->storage, (struct s3_request){"GET", marker}, &reply, &ignored)) {
        json_t *content = json_parse(reply.body.data, reply.body.size, &ignored);
        const char *name = json_text_at(content, "name"), *id = json_text_at(content, "upload");
        if (*name && !*id)
            abort_strays(self->storage, name);
        abort_upload(self->storage, name, id, marker);
        json_decref(content);
    }
    free(reply.body.data);
}

void uploads_cancel(struct storage *storage, put_filter *chosen, const void *context)
{
    struct error ignored;
    s3_list(storage, TEMPORARY_FOLDER, cancel_if_chosen,
            &(struct cancellation){storage, chosen, context}, &ignored);
}
