#include "privacy/cipher.h"

#include <stdlib.h>
#include <string.h>

#include "privacy/chunks.h"

enum { TAG_BYTES = crypto_aead_chacha20poly1305_ABYTES, SEALED_BYTES = CHUNK_BYTES + TAG_BYTES };

struct header {
    char magic[8];
    struct secret salt;
};

#define MAGIC "fedavgE1"

struct cipher {
    struct storage_type type;
    const struct storage_type *inner;
    struct secret key;
};

static struct secret key_of_file(const struct cipher *self, const struct header *header)
{
    return secret_for(&self->key, "file", hex_of(header->salt.bytes).text);
}

struct nonce {
    uint8_t bytes[crypto_aead_chacha20poly1305_ietf_NPUBBYTES];
};

static struct nonce nonce_of(size_t index)
{
    struct nonce nonce = {{0}};
    write_little_endian(nonce.bytes, sizeof(uint64_t), index);
    return nonce;
}

static uint64_t place_of(size_t index)
{
    return sizeof(struct header) + (uint64_t)index * SEALED_BYTES;
}

bool is_encrypted(const struct input *input)
{
    struct header header;
    struct error too_short;
    return input_read(input, &header, sizeof header, 0, &too_short) &&
           memcmp(header.magic, MAGIC, sizeof header.magic) == 0;
}

struct reading {
    struct input stored;
    struct secret key;
    struct chunk_reader reader;
    uint8_t sealed[SEALED_BYTES];
};

static bool fetch(const void *context, size_t index, uint8_t *data, size_t size, struct error *err)
{
    const struct input *input = context;
    struct reading *reading = input->state;
    return input->storage->cipher->inner->get(&reading->stored, reading->sealed, size + TAG_BYTES,
                                              place_of(index), err) &&
           (crypto_aead_chacha20poly1305_ietf_decrypt(
                data, NULL, NULL, reading->sealed, size + TAG_BYTES, NULL, 0, nonce_of(index).bytes,
                reading->key.bytes) == 0 ||
            fail_damaged(err, "%s: it has been altered, or is under another key", input->path));
}

static void cipher_close(struct input *input)
{
    struct reading *reading = input->state;
    input->storage->cipher->inner->close(&reading->stored);
    free(reading);
}

static bool read_header(struct input *input, struct error *err)
{
    const struct cipher *self = input->storage->cipher;
    struct reading *reading = input->state;
    struct header header = {""};
    const uint64_t size = reading->stored.size, sealed = size - sizeof header;
    if (size >= sizeof header + TAG_BYTES &&
        !self->inner->get(&reading->stored, &header, sizeof header, 0, err))
        return false;
    if (memcmp(header.magic, MAGIC, sizeof header.magic) != 0)
        return fail_damaged(err, "%s: it is not encrypted, as the run is", input->path);
    reading->key = key_of_file(self, &header);
    input->size = sealed - divide_up(sealed, SEALED_BYTES) * TAG_BYTES;
    return input->size + chunk_count(input->size) * TAG_BYTES == sealed ||
           fail_damaged(err, "%s: it is cut short", input->path);
}

static bool cipher_open(struct input *input, const char *name, struct error *err)
{
    struct reading *reading = allocate(1, sizeof *reading, err);
    if (!reading)
        return false;
    reading->stored = *input;
    reading->reader.fetch = fetch;
    reading->reader.held = SIZE_MAX;
    input->state = reading;
    if (!input->storage->cipher->inner->open(&reading->stored, name, err))
        free(reading);
    else if (!read_header(input, err))
        cipher_close(input);
    else
        return true;
    return false;
}

static bool cipher_get(const struct input *input, void *data, size_t size, uint64_t offset,
                       struct error *err)
{
    return chunks_get(&((struct reading *)input->state)->reader, input, input->size, data, size,
                      offset, err);
}

struct writing {
    struct output stored;
    struct secret key;
    struct chunk_writer writer;
    uint8_t sealed[SEALED_BYTES];
};

static bool store(struct output *stored, const void *data, size_t size, uint64_t offset,
                  struct error *err)
{
    stored->size = max_size(stored->size, offset + size);
    return stored->storage->cipher->inner->put(stored, data, size, offset, err);
}

static bool seal(void *context, size_t index, const uint8_t *data, size_t size, struct error *err)
{
    struct writing *writing = context;
    crypto_aead_chacha20poly1305_ietf_encrypt(writing->sealed, NULL, data, size, NULL, 0, NULL,
                                              nonce_of(index).bytes, writing->key.bytes);
    return store(&writing->stored, writing->sealed, size + TAG_BYTES, place_of(index), err);
}

static void end_writing(struct writing *writing)
{
    chunks_release(&writing->writer);
    free(writing);
}

static void cipher_abort(struct output *output)
{
    struct writing *writing = output->state;
    output->storage->cipher->inner->abort(&writing->stored);
    end_writing(writing);
}

static bool cipher_begin(struct output *output, struct error *err)
{
    const struct cipher *self = output->storage->cipher;
    const struct header header = {MAGIC, secret_draw()};
    struct writing *writing = allocate(1, sizeof *writing, err);
    if (!writing)
        return false;
    writing->stored = *output;
    writing->key = key_of_file(self, &header);
    writing->writer = (struct chunk_writer){seal, writing};
    output->state = writing;
    if (!self->inner->begin(&writing->stored, err))
        free(writing);
    else if (!store(&writing->stored, &header, sizeof header, 0, err))
        cipher_abort(output);
    else
        return true;
    return false;
}

static bool cipher_put(struct output *output, const void *data, size_t size, uint64_t offset,
                       struct error *err)
{
    return chunks_put(&((struct writing *)output->state)->writer, data, size, offset, err);
}

static bool cipher_commit(struct output *output, unsigned flags, struct error *err)
{
    struct writing *writing = output->state;
    if (!chunks_flush(&writing->writer, output->size, err)) {
        cipher_abort(output);
        return false;
    }
    memcpy(writing->stored.name, output->name, sizeof output->name);
    const bool committed = output->storage->cipher->inner->commit(&writing->stored, flags, err);
    end_writing(writing);
    return committed;
}

/* Whoever has a key has a private_dir, and keeps its logs there. */
static bool cipher_append(struct storage *storage, const char *name, const char *text,
                          unsigned flags, struct error *err)
{
    (void)text, (void)flags;
    return fail(err, "cannot append to %s/%s, since it is encrypted", storage->path, name);
}

static void cipher_disconnect(struct storage *storage)
{
    struct cipher *self = storage->cipher;
    storage->type = self->inner;
    storage->type->disconnect(storage);
    sodium_memzero(self, sizeof *self);
    free(self);
}

bool cipher_attach(struct storage *storage, const struct secret *key, struct error *err)
{
    struct cipher *self = storage->cipher = allocate(1, sizeof *self, err);
    if (!self)
        return false;
    *self = (struct cipher){*storage->type, storage->type, *key};
    self->type.disconnect = cipher_disconnect;
    self->type.open = cipher_open;
    self->type.get = cipher_get;
    self->type.close = cipher_close;
    self->type.begin = cipher_begin;
    self->type.put = cipher_put;
    self->type.commit = cipher_commit;
    self->type.abort = cipher_abort;
    self->type.append = cipher_append;
    storage->type = &self->type;
    return true;
}
