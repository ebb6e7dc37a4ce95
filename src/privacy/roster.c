#include "privacy/roster.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum { MAX_ROSTER_BYTES = 8 << 20, MAX_IDS = 10000 };

struct key_pair signing_keys_of(const struct secret *site_key)
{
    struct key_pair pair;
    crypto_sign_seed_keypair(pair.public.bytes, pair.secret,
                             secret_for(site_key, "signing", "").bytes);
    return pair;
}

static bool is_listed(const struct roster *roster, size_t id)
{
    return !sodium_is_zero(roster->keys[id].bytes, KEY_BYTES);
}

static bool parse_line(struct roster *roster, struct span line, struct error *err)
{
    size_t length = 0;
    while (length < line.length && strchr("0123456789-", line.text[length]))
        length++;
    const struct span rest = {line.text + length, line.length - length};
    const struct name range = name_of("%.*s", (int)length, line.text),
                      text = name_of("%.*s", SPAN(trimmed(rest)));
    struct public_key key;
    int64_t ids[2];
    const bool single = match_numbers(range.text, "#", ids);
    if (strstr(text.text, "secret"))
        return fail(err, "that is a secret key. Make a new one, and give only the line that "
                         "fedavg_privacy keygen prints");
    if ((!single && !match_numbers(range.text, "#-#", ids)) || trimmed(rest).text == rest.text ||
        ids[0] > ids[!single] || ids[!single] >= MAX_IDS)
        return fail(err, "expected an id below %d, a space and a public key", MAX_IDS);
    if (strlen(text.text) > 2 * KEY_BYTES && strpbrk(text.text, " \t,;"))
        return fail(err, "there is more than an id and a key; put a # before any name");
    if (!hex_parse(text.text, key.bytes, sizeof key.bytes) ||
        !crypto_core_ed25519_is_valid_point(key.bytes))
        return fail(err, "that is no public key, as fedavg_privacy keygen prints it");
    for (int64_t id = ids[0]; id <= ids[!single]; id++) {
        if (is_listed(roster, (size_t)id))
            return fail(err, "id %" PRId64 " is listed twice", id);
        roster->keys[id] = key;
    }
    roster->count = max_size(roster->count, (size_t)ids[!single] + 1);
    return true;
}

static bool parse(struct roster *roster, const char *text, struct error *err)
{
    text += starts_with(text, "\xef\xbb\xbf") ? 3 : 0;
    for (size_t number = 1; *text; number++) {
        const struct span line = trimmed((struct span){text, strcspn(text, "#\r\n")});
        if (line.length > 0 && !parse_line(roster, line, err))
            return fail_within(err, "line %zu", number);
        text += strcspn(text, "\r\n");
        text += starts_with(text, "\r\n") ? 2 : *text != '\0';
    }
    struct hasher hasher;
    hash_begin(&hasher, "fedavg roster");
    for (size_t id = 0; id < max_size(roster->count, 1); id++) {
        if (!is_listed(roster, id))
            return fail(err, "it has no line for id %zu", id);
        hash_bytes(&hasher, roster->keys[id].bytes, KEY_BYTES);
    }
    roster->hash = hash_end(&hasher);
    return true;
}

bool roster_read(struct roster *roster, struct storage *storage, const char *name,
                 struct error *err)
{
    struct bytes text = {0};
    *roster = (struct roster){0, allocate(MAX_IDS, sizeof *roster->keys, err)};
    bool read = roster->keys && crypto_start(err) &&
                file_read(storage, name, MAX_ROSTER_BYTES, &text, err) &&
                bytes_append(&text, "", 1, err);
    if (read && !((strlen((char *)text.data) + 1 == text.size ||
                   fail(err, "it is not UTF-8; save it so")) &&
                  parse(roster, (char *)text.data, err)))
        read = fail_within(err, "%s", name);
    free(text.data);
    return read;
}

void roster_release(struct roster *roster)
{
    free(roster->keys);
    *roster = (struct roster){0};
}

bool roster_publish(const struct roster *roster, struct storage *storage, const char *name,
                    struct error *err)
{
    struct bytes text = {0};
    bool published = true;
    for (size_t id = 0; published && id < roster->count; id++) {
        const struct name line = name_of("%zu %s\n", id, hex_of(roster->keys[id].bytes).text);
        published = bytes_append(&text, line.text, strlen(line.text), err);
    }
    published = published && file_publish(storage, name, text.data, text.size, PUT_IF_ABSENT, err);
    free(text.data);
    return published;
}

bool roster_has(const struct roster *roster, int64_t id, const struct public_key *key)
{
    return (size_t)id < roster->count && memcmp(roster->keys[id].bytes, key->bytes, KEY_BYTES) == 0;
}
