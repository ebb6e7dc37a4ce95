#include "privacy/signer.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 1 << 16 };

/* A signature's file: these, and then the hash of each chunk. */
enum { AUTHOR_AT = 0, SIGNATURE_AT = 8, HASHES_AT = SIGNATURE_AT + crypto_sign_BYTES };

static const struct signer *signer_of(const struct storage *storage)
{
    return (const struct signer *)storage->type;
}

static size_t chunk_count(uint64_t size)
{
    return max_size(divide_up(size, CHUNK_BYTES), 1);
}

static size_t chunk_size(uint64_t size, size_t index)
{
    return min_size(CHUNK_BYTES, size - index * CHUNK_BYTES);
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
    size_t held; /* Which chunk this is; SIZE_MAX for none. */
    uint8_t chunk[CHUNK_BYTES];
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
    if (!reading || !inner->get(input, reading->chunk, chunk_size(input->size, 0), 0, err)) {
        signed_close(input);
        return false;
    }
    hash_chunk(hash, reading->chunk, chunk_size(input->size, 0));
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

static bool signed_open(struct input *input, const char *name, struct error *err)
{
    const struct signer *self = signer_of(input->storage);
    uint8_t hash[KEY_BYTES];
    input->layer = NULL;
    if (self->author_of(name) == NOT_SIGNED)
        return self->inner->open(input, name, err);
    if (!open_first_chunk(input, name, hash, err))
        return false;
    if (read_signature(input, name, signature_name(name, input->size, hash).text, err) &&
        check_signature(input, name, hash, err))
        return true;
    signed_close(input);
    return false;
}

static bool hold_chunk(const struct input *input, size_t index, struct error *err)
{
    struct reading *reading = input->layer;
    const size_t size = chunk_size(input->size, index);
    uint8_t hash[KEY_BYTES];
    reading->held = SIZE_MAX;
    if (!signer_of(input->storage)
             ->inner->get(input, reading->chunk, size, index * CHUNK_BYTES, err))
        return false;
    hash_chunk(hash, reading->chunk, size);
    if (memcmp(hash, reading->signature.data + HASHES_AT + index * KEY_BYTES, KEY_BYTES) != 0)
        return fail_damaged(err, "%s: it has been altered since its signature was made",
                            input->path);
    reading->held = index;
    return true;
}

static bool signed_get(const struct input *input, void *data, size_t size, uint64_t offset,
                       struct error *err)
{
    const struct reading *reading = input->layer;
    if (!reading)
        return signer_of(input->storage)->inner->get(input, data, size, offset, err);
    for (size_t done = 0, length; done < size; done += length) {
        const size_t index = (offset + done) / CHUNK_BYTES, within = (offset + done) % CHUNK_BYTES;
        length = min_size(size - done, CHUNK_BYTES - within);
        if (reading->held != index && !hold_chunk(input, index, err))
            return false;
        memcpy((uint8_t *)data + done, reading->chunk + within, length);
    }
    return true;
}

/* What is put is hashed on its way, and never read back: by then it may be someone else's. Each
 * byte is put once, so a chunk is in memory only until it is full. */
struct writing {
    struct chunk {
        uint8_t *data;
        size_t filled;
        uint8_t hash[KEY_BYTES];
    } * chunks;
    size_t count, capacity;
};

static void end_writing(struct output *output)
{
    struct writing *writing = output->layer;
    for (size_t i = 0; writing && i < writing->count; i++)
        free(writing->chunks[i].data);
    if (writing)
        free(writing->chunks);
    free(writing);
    output->layer = NULL;
}

static bool signed_begin(struct output *output, struct error *err)
{
    const struct signer *self = signer_of(output->storage);
    output->layer = NULL;
    if (self->author_of(output->name) != NOT_SIGNED &&
        !(output->layer = allocate(1, sizeof(struct writing), err)))
        return false;
    if (self->inner->begin(output, err))
        return true;
    end_writing(output);
    return false;
}

static struct chunk *chunk_at(struct writing *writing, size_t index, struct error *err)
{
    struct chunk *chunks =
        grow(writing->chunks, &writing->capacity, index + 1, sizeof *chunks, err);
    if (!chunks)
        return NULL;
    for (writing->chunks = chunks; writing->count <= index; writing->count++)
        chunks[writing->count] = (struct chunk){0};
    return &chunks[index];
}

static bool fill_chunk(struct chunk *chunk, size_t within, const void *data, size_t length,
                       struct error *err)
{
    if (length < CHUNK_BYTES) {
        if (!chunk->data && !(chunk->data = allocate(1, CHUNK_BYTES, err)))
            return false;
        memcpy(chunk->data + within, data, length);
    }
    chunk->filled += length;
    if (chunk->filled == CHUNK_BYTES) {
        hash_chunk(chunk->hash, chunk->data ? chunk->data : data, CHUNK_BYTES);
        free(chunk->data);
        chunk->data = NULL;
    }
    return true;
}

static bool signed_put(struct output *output, const void *data, size_t size, uint64_t offset,
                       struct error *err)
{
    for (size_t done = 0, length; output->layer && done < size; done += length) {
        const size_t within = (offset + done) % CHUNK_BYTES;
        struct chunk *chunk = chunk_at(output->layer, (offset + done) / CHUNK_BYTES, err);
        length = min_size(size - done, CHUNK_BYTES - within);
        if (!chunk || !fill_chunk(chunk, within, (const uint8_t *)data + done, length, err))
            return false;
    }
    return signer_of(output->storage)->inner->put(output, data, size, offset, err);
}

static bool sign(const struct output *output, struct bytes *file, struct error *err)
{
    const struct signer *self = signer_of(output->storage);
    const int64_t owner = self->author_of(output->name);
    const size_t count = chunk_count(output->size);
    file->size = HASHES_AT + count * KEY_BYTES;
    if (!chunk_at(output->layer, count - 1, err) || !(file->data = allocate(1, file->size, err)))
        return false;
    for (size_t i = 0; i < count; i++) {
        struct chunk *chunk = &((struct writing *)output->layer)->chunks[i];
        assert(chunk->filled == chunk_size(output->size, i));
        if (chunk->filled < CHUNK_BYTES)
            hash_chunk(chunk->hash, chunk->data, chunk->filled);
        memcpy(file->data + HASHES_AT + i * KEY_BYTES, chunk->hash, KEY_BYTES);
    }
    write_little_endian(file->data + AUTHOR_AT, SIGNATURE_AT,
                        (uint64_t)(owner < 0 ? self->id : owner));
    const struct hex statement = statement_of(self, output->name, output->size, file);
    crypto_sign_detached(file->data + SIGNATURE_AT, NULL, (const uint8_t *)statement.text,
                         strlen(statement.text), self->keys.secret);
    return true;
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
    if (!output->layer)
        return signer_of(output->storage)->inner->commit(output, flags, err);
    struct bytes signature = {0};
    if (!sign(output, &signature, err)) {
        signed_abort(output);
        return false;
    }
    end_writing(output);
    const bool committed = commit_with(output, signature, flags, err);
    free(signature.data);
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
