#include "privacy/roster.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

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

bool check_site_name(const char *name, struct error *err)
{
    struct name shown = name_of("%s", name);
    return (*name && strlen(name) <= MAX_SITE_NAME &&
            strcmp(make_printable(shown.text), name) == 0 && !strchr(name, '#') &&
            trimmed(span_of(name)).length == strlen(name)) ||
           fail_usage(err, "a site's name must be plain text of 1 to %d bytes, without a #",
                      MAX_SITE_NAME);
}

struct name site_label(int64_t id, const char *name)
{
    return name && *name ? name_of("%" PRId64 " (%.*s)", id, MAX_SITE_NAME, name)
                         : name_of("%" PRId64, id);
}

/* Cuts the first word off the line. */
static struct name take_word(struct span *line)
{
    size_t length = 0;
    while (length < line->length &&
           trimmed((struct span){line->text + length, line->length - length}).text ==
               line->text + length)
        length++;
    const struct name word = name_of("%.*s", (int)length, line->text);
    *line = trimmed((struct span){line->text + length, line->length - length});
    return word;
}

static bool check_name(const struct roster *roster, const char *name, const struct public_key *key,
                       struct error *err)
{
    for (size_t id = 0; id < roster->count; id++)
        if (strcmp(roster->names[id].text, name) == 0 && !roster_has(roster, (int64_t)id, key))
            return fail(err, "two keys have the name %s", name);
    return check_site_name(name, err);
}

/* [ID | FIRST-LAST] KEY [NAME]. A line without an id takes the next. */
static bool parse_line(struct roster *roster, struct span line, struct error *err)
{
    struct public_key key;
    int64_t ids[2] = {(int64_t)roster->count};
    if (memmem(line.text, line.length, "-secret-", strlen("-secret-")))
        return fail(err, "that is a secret key. Make a new one, and give only the line that "
                         "fedavg_privacy keygen prints");
    struct name word = take_word(&line);
    const bool has_id = strlen(word.text) < KEY_BYTES,
               single = !has_id || match_numbers(word.text, "#", ids);
    if ((!single && !match_numbers(word.text, "#-#", ids)) || (has_id && line.length == 0) ||
        ids[0] > ids[!single] || ids[!single] >= MAX_IDS)
        return fail(err, "expected an id below %d, a space and a public key", MAX_IDS);
    word = has_id ? take_word(&line) : word;
    if (!hex_parse(word.text, key.bytes, sizeof key.bytes) ||
        !crypto_core_ed25519_is_valid_point(key.bytes))
        return fail(err, "that is no public key, as fedavg_privacy keygen prints it");
    if (!has_id && roster_find(roster, &key) >= 0)
        return fail(err, "that key is listed twice");
    const struct name name = name_of("%.*s", SPAN(line));
    if (*name.text && !check_name(roster, name.text, &key, err))
        return false;
    for (int64_t id = ids[0]; id <= ids[!single]; id++) {
        if (is_listed(roster, (size_t)id))
            return fail(err, "id %" PRId64 " is listed twice", id);
        roster->keys[id] = key;
        memcpy(roster->names[id].text, name.text, strlen(name.text));
    }
    roster->count = max_size(roster->count, (size_t)ids[!single] + 1);
    return true;
}

static bool parse(struct roster *roster, const char *text, struct error *err)
{
    for (size_t number = 1; *text; number++) {
        text += starts_with(text, "\xef\xbb\xbf") ? 3 : 0; /* Each site's line may bring its own. */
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

bool roster_parse(struct roster *roster, const char *text, struct error *err)
{
    *roster = (struct roster){0, allocate(MAX_IDS, sizeof *roster->keys, err),
                              allocate(MAX_IDS, sizeof *roster->names, err)};
    if (!roster->keys || !roster->names || !crypto_start(err))
        return false;
    if (parse(roster, text, err))
        return true;
    err->kind = ERROR_DAMAGED;
    return false;
}

bool roster_read(struct roster *roster, struct storage *storage, const char *name,
                 struct error *err)
{
    struct bytes text = {0};
    *roster = (struct roster){0};
    bool read =
        file_read(storage, name, MAX_ROSTER_BYTES, &text, err) && bytes_append(&text, "", 1, err);
    if (read && !((strlen((char *)text.data) + 1 == text.size ||
                   fail(err, "it is not UTF-8; save it so")) &&
                  roster_parse(roster, (char *)text.data, err)))
        read = fail_within(err, "%s", name);
    free(text.data);
    return read;
}

void roster_release(struct roster *roster)
{
    free(roster->keys);
    free(roster->names);
    *roster = (struct roster){0};
}

char *roster_text(const struct roster *roster, struct error *err)
{
    char *text = allocate(roster->count, sizeof(struct name), err), *end = text;
    for (size_t id = 0; text && id < roster->count; id++)
        end = stpcpy(end, name_of("%zu %s\n", id, hex_of(roster->keys[id].bytes).text).text);
    return text;
}

bool roster_publish(const struct roster *roster, struct storage *storage, const char *name,
                    struct error *err)
{
    char *text = roster_text(roster, err);
    const bool published =
        text && file_publish(storage, name, text, strlen(text), PUT_IF_ABSENT, err);
    free(text);
    return published;
}

bool roster_has(const struct roster *roster, int64_t id, const struct public_key *key)
{
    return (size_t)id < roster->count && memcmp(roster->keys[id].bytes, key->bytes, KEY_BYTES) == 0;
}

int64_t roster_find(const struct roster *roster, const struct public_key *key)
{
    for (int64_t id = 0; id < (int64_t)roster->count; id++)
        if (roster_has(roster, id, key))
            return id;
    return -1;
}
