#include "privacy/signer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "privacy/chunks.h"

/* A signature's file: these, and then the hash of each chunk. */
enum { AUTHOR_AT = 0, SIGNATURE_AT = 8, HASHES_AT = SIGNATURE_AT + crypto_sign_BYTES };

static const struct signer *signer_of(const struct storage *storage)
{
    return (const struct signer *)storage->type;
}

static void hash_chunk(uint8_t *hash, const void *chunk, size_t size)
{
    crypto_generichash(hash, KEY_BYTES, chunk, size, NULL, 0);
}

struct signature_name {
    char text[PATH_MAX];
};

/* Each version of a file has its own, so that rivals for a name do not spoil each other's. */
static struct signature_name signature_name(const char *name, uint64_t size,
                                            const uint8_t *first_hash)
{
    struct signature_name result;
    snprintf(result.text, sizeof result.text, SIGNATURES_FOLDER "/%s.%" PRIu64 ".%.16s",
             base_name(name), size, hex_of(first_hash).text);
    return result;
}

static struct hex statement_of(const struct signer *self, const char *name, uint64_t size,
                               const struct bytes *file)
{
    struct hasher hasher;
    hash_begin(&hasher, "fedavg file");
    hash_text(&hasher, self->roster.hash.text);
    hash_text(&hasher, strcmp(name, self->run_file) == 0 ? "" : self->run);
    hash_text(&hasher, name);
    hash_bytes(&hasher, file->data + AUTHOR_AT, SIGNATURE_AT);
    hash_number(&hasher, (int64_t)size);
    hash_bytes(&hasher, file->data + HASHES_AT, file->size - HASHES_AT);
    return hash_end(&hasher);
}

struct reading {
    struct bytes signature;
    struct chunk_reader reader;
};

static void signed_close(struct input *input)
{
    struct reading *reading = input->layer;
    if (reading)
        free(reading->signature.data);
    free(reading);
    signer_of(input->storage)->inner->close(input);
}

/* Opens it unchecked, and finds where its signature should be. Close on success only. */
static bool open_first_chunk(struct input *input, const char *name, uint8_t hash[KEY_BYTES],
                             struct error *err)
{
    const struct storage_type *inner = signer_of(input->storage)->inner;
    if (!inner->open(input, name, err))
        return false;
    struct reading *reading = input->layer = allocate(1, sizeof *reading, err);
    if (!reading || !inner->get(input, reading->reader.chunk, chunk_size(input->size, 0), 0, err)) {
        signed_close(input);
        return false;
    }
    hash_chunk(hash, reading->reader.chunk, chunk_size(input->size, 0));
    return true;
}

static bool find_signature(struct storage *storage, const char *name, struct signature_name *found,
                           struct error *err)
{
    struct input input = {storage};
    uint8_t hash[KEY_BYTES];
    if (!open_first_chunk(&input, name, hash, err))
        return false;
    *found = signature_name(name, input.size, hash);
    signed_close(&input);
    return true;
}

static bool check_not_replaced(const struct input *input, const char *name, const char *signature,
                               struct error *err)
{
    struct signature_name now;
    return find_signature(input->storage, name, &now, err) &&
           (strcmp(now.text, signature) == 0 ||
            fail_stale(err, "%s has been replaced", input->path));
}

/* It was published first. So if it is missing, the file has gone since we opened it, or this
 * machine has not looked since, or there never was one. */
static bool read_signature(const struct input *input, const char *name, const char *wanted,
                           struct error *err)
{
    struct storage *storage = input->storage;
    struct bytes *into = &((struct reading *)input->layer)->signature;
    const size_t size = size_sum(HASHES_AT, chunk_count(input->size) * KEY_BYTES);
    for (bool has_listed = false; !file_read(storage, wanted, size, into, err); has_listed = true) {
        if (err->kind == ERROR_DAMAGED)
            return fail_within(err, "%s: its signature", input->path);
        if (err->code != ENOENT || !check_not_replaced(input, name, wanted, err))
            return false;
        if (has_listed)
            return fail_damaged(err, "%s: it has no signature, or has been altered", input->path);
        if (!folder_refresh(storage, SIGNATURES_FOLDER, err) && err->code != ENOENT)
            return false;
    }
    return into->size == size || fail_damaged(err, "%s: its signature is cut short", input->path);
}

static bool check_signature(const struct input *input, const char *name, const uint8_t *first_hash,
                            struct error *err)
{
    const struct signer *self = signer_of(input->storage);
    const struct bytes *file = &((struct reading *)input->layer)->signature;
    const uint64_t author = read_little_endian(file->data + AUTHOR_AT, SIGNATURE_AT);
    const struct hex statement = statement_of(self, name, input->size, file);
    if (author >= self->roster.count ||
        memcmp(file->data + HASHES_AT, first_hash, KEY_BYTES) != 0 ||
        crypto_sign_verify_detached(file->data + SIGNATURE_AT, (const uint8_t *)statement.text,
                                    strlen(statement.text), self->roster.keys[author].bytes) != 0)
        return fail_damaged(
            err, "%s: its signature is not the roster's, for this name and this run", input->path);
    return self->author_of(name) == ANY_MEMBER || self->author_of(name) == (int64_t)author ||
           fail_damaged(err, "%s: its signature is that of worker %" PRIu64, input->path, author);
}

static bool fetch_chunk(const void *context, size_t index, uint8_t *data, size_t size,
                        struct error *err)
{
    const struct input *input = context;
    const uint8_t *hashes = ((struct reading *)input->layer)->signature.data + HASHES_AT;
    uint8_t hash[KEY_BYTES];
    if (!signer_of(input->storage)->inner->get(input, data, size, index * CHUNK_BYTES, err))
        return false;
    hash_chunk(hash, data, size);
    return memcmp(hash, hashes + index * KEY_BYTES, KEY_BYTES) == 0 ||
           fail_damaged(err, "%s: it has been altered since its signature was made", input->path);
}

static bool signed_open(struct input *input, const char *name, struct error *err)
{
    const struct signer *self = signer_of(input->storage);
    uint8_t hash[KEY_BYTES];
    input->layer = NULL;
    if (self->author_of(name) == NOT_SIGNED)
        return self->inner->open(input, name, err);
    if (!open_first_chunk(input, name, hash, err))
        return false;
    ((struct reading *)input->layer)->reader.fetch = fetch_chunk;
    if (read_signature(input, name, signature_name(name, input->size, hash).text, err) &&
        check_signature(input, name, hash, err))
        return true;
    signed_close(input);
    return false;
}

static bool signed_get(const struct input *input, void *data, size_t size, uint64_t offset,
                       struct error *err)
{
    struct reading *reading = input->layer;
    return reading ? chunks_get(&reading->reader, input, input->size, data, size, offset, err)
                   : signer_of(input->storage)->inner->get(input, data, size, offset, err);
}

/* What is put is hashed on its way, and never read back: by then it may be someone else's. */
struct writing {
    struct chunk_writer writer;
    struct bytes signature;
};

static bool take_chunk(void *context, size_t index, const uint8_t *data, size_t size,
                       struct error *err)
{
    struct bytes *file = context;
    const size_t end = HASHES_AT + (index + 1) * KEY_BYTES;
    uint8_t *grown = grow(file->data, &file->capacity, end, 1, err);
    if (!grown)
        return false;
    file->data = grown;
    file->size = max_size(file->size, end);
    hash_chunk(file->data + end - KEY_BYTES, data, size);
    return true;
}

static void end_writing(struct output *output)
{
    struct writing *writing = output->layer;
    if (writing) {
        chunks_release(&writing->writer);
        free(writing->signature.data);
    }
    free(writing);
    output->layer = NULL;
}

static bool signed_begin(struct output *output, struct error *err)
{
    const struct signer *self = signer_of(output->storage);
    const bool is_signed = self->author_of(output->name) != NOT_SIGNED;
    struct writing *writing = output->layer = is_signed ? allocate(1, sizeof *writing, err) : NULL;
    if (writing)
        writing->writer = (struct chunk_writer){take_chunk, &writing->signature};
    if ((writing || !is_signed) && self->inner->begin(output, err))
        return true;
    end_writing(output);
    return false;
}

static bool signed_put(struct output *output, const void *data, size_t size, uint64_t offset,
                       struct error *err)
{
    struct writing *writing = output->layer;
    return (!writing || chunks_put(&writing->writer, data, size, offset, err)) &&
           signer_of(output->storage)->inner->put(output, data, size, offset, err);
}

static void sign(const struct output *output, struct bytes *file)
{
    const struct signer *self = signer_of(output->storage);
    const int64_t owner = self->author_of(output->name);
    write_little_endian(file->data + AUTHOR_AT, SIGNATURE_AT,
                        (uint64_t)(owner < 0 ? self->id : owner));
    const struct hex statement = statement_of(self, output->name, output->size, file);
    crypto_sign_detached(file->data + SIGNATURE_AT, NULL, (const uint8_t *)statement.text,
                         strlen(statement.text), self->keys.secret);
}

static void signed_abort(struct output *output)
{
    end_writing(output);
    signer_of(output->storage)->inner->abort(output);
}

/* Of the version that was there and ours, only the one that has the name now keeps its signature.
 * If we have slept since ours was published, a sweep may have taken it for an orphan. */
static bool commit_with(struct output *output, struct bytes signature, unsigned flags,
                        struct error *err)
{
    struct storage *storage = output->storage;
    const struct storage_type *inner = signer_of(storage)->inner;
    const struct signature_name ours =
        signature_name(output->name, output->size, signature.data + HASHES_AT);
    struct signature_name before, now;
    struct error ignored;
    const bool replaces =
        flags & PUT_REPLACE && find_signature(storage, output->name, &before, &ignored);
    if (!file_publish(storage, ours.text, signature.data, signature.size, flags | PUT_REPLACE,
                      err)) {
        inner->abort(output);
        return false;
    }
    if (!inner->commit(output, flags, err))
        return false;
    if (!find_signature(storage, output->name, &now, &ignored))
        return true;
    if (replaces && strcmp(before.text, now.text) != 0)
        inner->remove(storage, before.text);
    if (strcmp(ours.text, now.text) != 0)
        inner->remove(storage, ours.text);
    else if (!file_exists(storage, ours.text))
        return file_publish(storage, ours.text, signature.data, signature.size, flags | PUT_REPLACE,
                            err);
    return true;
}

static bool signed_commit(struct output *output, unsigned flags, struct error *err)
{
    struct writing *writing = output->layer;
    if (!writing)
        return signer_of(output->storage)->inner->commit(output, flags, err);
    if (!chunks_flush(&writing->writer, output->size, err)) {
        signed_abort(output);
        return false;
    }
    sign(output, &writing->signature);
    const bool committed = commit_with(output, writing->signature, flags, err);
    end_writing(output);
    return committed;
}

static void signed_remove(struct storage *storage, const char *name)
{
    const struct signer *self = signer_of(storage);
    struct signature_name signature;
    struct error ignored;
    const bool has_one =
        self->author_of(name) != NOT_SIGNED && find_signature(storage, name, &signature, &ignored);
    self->inner->remove(storage, name);
    if (has_one)
        self->inner->remove(storage, signature.text);
}

bool signature_may_serve(struct storage *storage, const char *signature, const char *name)
{
    struct signature_name now;
    struct error err;
    return find_signature(storage, name, &now, &err) ? strcmp(now.text, signature) == 0
                                                     : err.code != ENOENT;
}

struct span signature_subject(const char *signature)
{
    struct span name = span_of(base_name(signature));
    for (int dots = 0; dots < 2 && name.length > 0;)
        dots += name.text[--name.length] == '.';
    return name;
}

int64_t signature_author(struct storage *storage, const char *signature)
{
    struct input input;
    struct error ignored;
    uint8_t author[SIGNATURE_AT];
    const bool read = input_open(&input, storage, signature, &ignored) &&
                      input_read(&input, author, sizeof author, AUTHOR_AT, &ignored);
    input_close(&input);
    return read ? (int64_t)read_little_endian(author, sizeof author) : ANY_MEMBER;
}

void signer_attach(struct signer *self, struct storage *storage)
{
    self->storage = storage;
    self->inner = storage->type;
    self->type = *storage->type;
    self->type.open = signed_open;
    self->type.get = signed_get;
    self->type.close = signed_close;
    self->type.begin = signed_begin;
    self->type.put = signed_put;
    self->type.commit = signed_commit;
    self->type.abort = signed_abort;
    self->type.remove = signed_remove;
    storage->type = &self->type;
}

void signer_release(struct signer *self)
{
    if (self->storage)
        self->storage->type = self->inner;
    roster_release(&self->roster);
    sodium_memzero(self, sizeof *self);
}
