#include "site/attachment.h"

#include "checkpoint/any_format.h"
#include "privacy/chunks.h"
#include "privacy/cipher.h"
#include "run/names.h"
#include "site/queue.h"

#define FILES_FOLDER "files"

static struct storage *open_under(const struct site *site, const struct secret *key,
                                  struct error *err)
{
    struct storage *queue = queue_open(site, err);
    if (queue && cipher_attach(queue, key, err))
        return queue;
    storage_close(queue);
    return NULL;
}

/* It follows from the key, so a study gives no name. */
static struct file_name name_for(const struct secret *key)
{
    return file_name_in(FILES_FOLDER,
                        name_of("%.32s", hex_of(secret_for(key, "name", "").bytes).text).text);
}

/* `copy` may be NULL. The header is read first: an index of shards would name other files. */
static bool read_through(struct storage *queue, const struct secret *key, struct output *copy,
                         struct hex *hash, struct error *err)
{
    struct input input;
    if (!input_open(&input, queue, name_for(key).text, err))
        return false;
    struct checkpoint *header = safetensors_read_header(&input, err);
    struct hasher hasher;
    uint8_t chunk[CHUNK_BYTES];
    bool read = header != NULL;
    hash_begin(&hasher, "fedavg attachment");
    for (size_t i = 0; read && i < chunk_count(input.size); i++) {
        const size_t size = chunk_size(input.size, i);
        read = input_read(&input, chunk, size, i * CHUNK_BYTES, err) &&
               (!copy || output_write(copy, chunk, size, err));
        hash_bytes(&hasher, chunk, read ? size : 0);
    }
    *hash = hash_end(&hasher);
    checkpoint_destroy(header);
    input_close(&input);
    return read;
}

json_t *attachment_publish(const struct site *site, const char *path, struct error *err)
{
    const struct secret key = secret_draw();
    struct checkpoint *file = checkpoint_open_verified(user_paths(), path, err);
    struct storage *queue = file ? open_under(site, &key, err) : NULL;
    struct hex hash;
    const bool published =
        queue && queue->type->make_folder(queue, FILES_FOLDER, err) &&
        safetensors_publish(queue, name_for(&key).text, file, PUT_REPLACE, NULL, err) &&
        read_through(queue, &key, NULL, &hash, err);
    storage_close(queue);
    checkpoint_destroy(file);
    return published ? json_build(err, "{ss ss}", "key", hex_of(key.bytes).text, "hash", hash.text)
                     : NULL;
}

bool attachment_fetch(const struct site *site, const json_t *attachment, struct storage *to,
                      const char *name, struct error *err)
{
    struct secret key;
    struct output copy;
    struct hex hash;
    if (!hex_parse(json_text_at(attachment, "key"), key.bytes, KEY_BYTES))
        return fail_damaged(err, "the study has no key for it");
    struct storage *queue = open_under(site, &key, err);
    bool fetched = queue && output_begin(&copy, to, name, err);
    if (fetched) {
        const bool is_whole = read_through(queue, &key, &copy, &hash, err) &&
                              (strcmp(hash.text, json_text_at(attachment, "hash")) == 0 ||
                               fail_damaged(err, "it has been altered"));
        err->kind = !is_whole && err->code == ENOENT ? ERROR_DAMAGED : err->kind;
        fetched = output_finish(&copy, is_whole, PUT_REPLACE, err);
    }
    storage_close(queue);
    return fetched;
}
