#include "privacy/envelope.h"

#include <stdlib.h>
#include <string.h>

#define SIGNATURE_KEY "signature"

enum { BOX_BYTES = crypto_box_SEALBYTES + KEY_BYTES };

/* Each key serves for one body. */
static const uint8_t nonce[crypto_secretbox_NONCEBYTES];

static json_t *json_hex(const uint8_t *bytes, size_t size)
{
    char *text = allocate(2 * size + 1, 1, &(struct error){0});
    json_t *json = text ? json_string(sodium_bin2hex(text, 2 * size + 1, bytes, size)) : NULL;
    free(text);
    return json;
}

static bool hash_unsigned(const json_t *file, const char *context, struct hex *hash,
                          struct error *err)
{
    char *text = json_format(file, JSON_COMPACT | JSON_SORT_KEYS, err);
    if (!text)
        return false;
    struct hasher hasher;
    hash_begin(&hasher, "fedavg envelope");
    hash_text(&hasher, context);
    hash_text(&hasher, text);
    *hash = hash_end(&hasher);
    free(text);
    return true;
}

static json_t *seal_key(const struct secret *key, const struct roster *roster)
{
    json_t *boxes = json_object();
    for (size_t id = 0; id < roster->count; id++) {
        const struct hex member = hex_of(roster->keys[id].bytes);
        uint8_t public[crypto_box_PUBLICKEYBYTES], box[BOX_BYTES];
        if (json_object_get(boxes, member.text))
            continue;
        const bool sealed =
            crypto_sign_ed25519_pk_to_curve25519(public, roster->keys[id].bytes) == 0 &&
            crypto_box_seal(box, key->bytes, KEY_BYTES, public) == 0;
        boxes = json_with(boxes, member.text, sealed ? json_hex(box, sizeof box) : NULL);
    }
    return boxes;
}

static json_t *seal_body(const json_t *body, const struct secret *key, struct error *err)
{
    char *text = json_format(body, JSON_COMPACT, err);
    const size_t length = text ? strlen(text) : 0;
    uint8_t *sealed = text ? allocate(length + crypto_secretbox_MACBYTES, 1, err) : NULL;
    if (sealed)
        crypto_secretbox_easy(sealed, (uint8_t *)text, length, nonce,
                              secret_for(key, "body", "").bytes);
    json_t *json = sealed ? json_hex(sealed, length + crypto_secretbox_MACBYTES) : NULL;
    free(text);
    free(sealed);
    return json;
}

bool envelope_publish(struct envelope_place place, const json_t *body, const struct roster *roster,
                      const struct key_pair *author, unsigned flags, struct error *err)
{
    const struct secret key = secret_draw();
    char *members = roster_text(roster, err);
    json_t *file = members
                       ? json_build(err, "{ss ss so so}", "author",
                                    hex_of(author->public.bytes).text, "roster", members, "boxes",
                                    seal_key(&key, roster), "body", seal_body(body, &key, err))
                       : NULL;
    struct hex hash;
    uint8_t signature[crypto_sign_BYTES];
    bool published = file && hash_unsigned(file, place.context, &hash, err);
    if (published) {
        crypto_sign_detached(signature, NULL, (uint8_t *)hash.text, strlen(hash.text),
                             author->secret);
        file = json_with(file, SIGNATURE_KEY, json_hex(signature, sizeof signature));
        published = json_or_fail(file, err) &&
                    file_publish_json(place.storage, place.name, file, flags, err);
    }
    json_decref(file);
    free(members);
    return published;
}

bool envelope_read(struct envelope *self, struct envelope_place place, struct error *err)
{
    uint8_t signature[crypto_sign_BYTES];
    *self = (struct envelope){crypto_start(err) ? file_read_json(place.storage, place.name, err)
                                                : NULL};
    if (!self->file)
        return false;
    if (!hex_parse(json_text_at(self->file, SIGNATURE_KEY), signature, sizeof signature) ||
        !hex_parse(json_text_at(self->file, "author"), self->author.bytes, KEY_BYTES))
        return fail_damaged(err, "%s is not signed", place.name);
    json_object_del(self->file, SIGNATURE_KEY);
    if (!hash_unsigned(self->file, place.context, &self->hash, err))
        return false;
    if (crypto_sign_verify_detached(signature, (uint8_t *)self->hash.text, strlen(self->hash.text),
                                    self->author.bytes) != 0)
        return fail_damaged(err, "%s has been altered, or copied from another place", place.name);
    return roster_parse(&self->roster, json_text_at(self->file, "roster"), err) ||
           fail_within(err, "%s: its roster", place.name);
}

void envelope_release(struct envelope *self)
{
    json_decref(self->file);
    json_decref(self->body);
    roster_release(&self->roster);
    sodium_memzero(self, sizeof *self);
}

static bool open_key(struct envelope *self, const struct key_pair *keys)
{
    uint8_t box[BOX_BYTES], public[crypto_box_PUBLICKEYBYTES], secret[crypto_box_SECRETKEYBYTES];
    const bool opened = hex_parse(json_text_at(json_object_get(self->file, "boxes"),
                                               hex_of(keys->public.bytes).text),
                                  box, sizeof box) &&
                        crypto_sign_ed25519_pk_to_curve25519(public, keys->public.bytes) == 0 &&
                        crypto_sign_ed25519_sk_to_curve25519(secret, keys->secret) == 0 &&
                        crypto_box_seal_open(self->key.bytes, box, sizeof box, public, secret) == 0;
    sodium_memzero(secret, sizeof secret);
    return opened;
}

bool envelope_open(struct envelope *self, const struct key_pair *keys, struct error *err)
{
    const char *text = json_text_at(self->file, "body");
    const size_t size = strlen(text) / 2;
    uint8_t *body = allocate(size, 1, err);
    if (!body)
        return false;
    if (open_key(self, keys) && hex_parse(text, body, size) &&
        crypto_secretbox_open_easy(body, body, size, nonce,
                                   secret_for(&self->key, "body", "").bytes) == 0)
        self->body = json_parse(body, size - crypto_secretbox_MACBYTES, err);
    else
        error_set(err, ERROR_DAMAGED, 0, "it cannot be opened with this site's key");
    free(body);
    return self->body != NULL;
}
