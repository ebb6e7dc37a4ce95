#include "federation/transcript.h"

#include "run/sampling.h"

#include <stdlib.h>
#include <string.h>

const char *const phase_names[PHASES] = {"keys", "shares", "update", "confirmation", "reveal"};

size_t members_count(struct members members)
{
    size_t count = 0;
    FOR_EACH_MEMBER(member, members)
    count++;
    return count;
}

void transcript_release(struct transcript *self)
{
    for (enum phase phase = PHASE_KEYS; phase < PHASES; phase++)
        for (size_t member = 0; member < self->count; member++)
            json_decref(self->said[phase][member]);
    *self = (struct transcript){0};
}

void transcript_begin(struct transcript *self, const struct run *run, int64_t attempt)
{
    const struct config *config = run->config;
    struct hasher hasher;
    transcript_release(self);
    *self = (struct transcript){run, attempt, .threshold = (size_t)config_quorum(config)};
    bool sampled[MAX_WORKERS];
    sample_clients(config, run->round, sampled);
    for (int64_t id = 0; id < config->num_partitions; id++)
        if (sampled[id])
            self->ids[self->count++] = id;
    memset(self->members[PHASE_KEYS].text, '1', self->count);
    hash_begin(&hasher, "fedavg attempt");
    hash_text(&hasher, run->name);
    hash_number(&hasher, run->round);
    hash_text(&hasher, run->parent_hash.text);
    hash_number(&hasher, attempt);
    self->basis[PHASE_KEYS] = hash_end(&hasher);
}

static struct file_name name_in(const struct transcript *self, enum phase phase, const char *ending,
                                int64_t id)
{
    const struct run *run = self->run;
    return file_name(name_of(MASKS_FOLDER "/%s_#_#_#%s", phase_names[phase], ending).text,
                     run->round, strtoll(run->parent, NULL, 16), self->attempt, id);
}

struct file_name transcript_name(const struct transcript *self, enum phase phase, size_t member)
{
    return name_in(self, phase, phase == PHASE_UPDATES ? "_#.safetensors" : "_#.json",
                   self->ids[member]);
}

struct file_name transcript_list_name(const struct transcript *self)
{
    return name_in(self, self->phase, ".json", 0);
}

bool transcript_has_name(const struct transcript *self, const char *name, int64_t numbers[4])
{
    return match_numbers(strchrnul(name, '_'), "_" SAID_PATTERN, numbers) &&
           numbers[0] == self->run->round && numbers[1] == strtoll(self->run->parent, NULL, 16);
}

bool transcript_read(struct transcript *self, size_t member, struct error *err)
{
    json_t **said = &self->said[self->phase][member];
    const struct file_name name = transcript_name(self, self->phase, member);
    if (*said)
        return true;
    if (self->phase != PHASE_UPDATES)
        return store_load_record(self->run, name.text, said, err) != LOAD_FAILED;
    struct checkpoint *header = safetensors_peek(self->run->storage, name.text, err);
    *said = header ? json_incref(header->metadata) : NULL;
    checkpoint_destroy(header);
    return *said ||
           store_handle_failure(self->run, name.text, EVENT_QUARANTINED, err) != LOAD_FAILED;
}

bool transcript_bytes(const json_t *said, size_t member, void *bytes, size_t size)
{
    const char *text = json_string_value(json_array_get(json_object_get(said, "shares"), member));
    return text && hex_parse(text, bytes, size);
}

static bool has_all_shares(const json_t *said, struct members owners, size_t size)
{
    struct sealed_shares room;
    FOR_EACH_MEMBER(member, owners)
    if (!transcript_bytes(said, member, &room, size))
        return false;
    return true;
}

static bool is_heard(const struct transcript *self, enum phase phase, size_t member)
{
    const json_t *said = self->said[phase][member];
    const int64_t samples = json_integer_at(said, "samples");
    if (strcmp(json_text_at(said, BASIS_KEY), self->basis[phase].text) != 0)
        return false;
    if (phase == PHASE_KEYS)
        return samples >= 1 && (double)samples <= MAX_SAMPLES &&
               json_is_integer(json_object_get(said, "updates")) &&
               hex_parse(json_text_at(said, "keys"), &(struct mask_keys){0},
                         sizeof(struct mask_keys));
    if (phase == PHASE_SHARES)
        return has_all_shares(said, self->members[PHASE_SHARES], sizeof(struct sealed_shares));
    return phase != PHASE_REVEALS ||
           has_all_shares(said, self->members[PHASE_UPDATES], sizeof(struct scalar));
}

static struct members heard_in(const struct transcript *self, enum phase phase)
{
    struct members heard = self->members[phase];
    FOR_EACH_MEMBER(member, heard)
    heard.text[member] = is_heard(self, phase, member) ? '1' : '0';
    return heard;
}

struct members transcript_heard(const struct transcript *self)
{
    return heard_in(self, self->phase);
}

/* Whether the text lists the threshold or more, all of whom may speak in the current phase. */
static bool parse_members(const struct transcript *self, const char *text, struct members *members)
{
    if (strlen(text) != self->count || strspn(text, "01") != self->count)
        return false;
    memcpy(members->text, text, self->count + 1);
    FOR_EACH_MEMBER(member, *members)
    if (self->members[self->phase].text[member] != '1')
        return false;
    return members_count(*members) >= self->threshold;
}

/* Survivors that anyone has confirmed before are the only ones that can be confirmed again. */
struct awaited transcript_awaited(const struct transcript *self)
{
    struct members bound;
    for (size_t member = 0; self->phase <= PHASE_UPDATES && member < self->count; member++)
        if (parse_members(self, json_text_at(self->said[PHASE_KEYS][member], "survivors"), &bound))
            return (struct awaited){bound, members_count(bound), true};
    return (struct awaited){self->members[self->phase], self->threshold,
                            self->phase > PHASE_UPDATES};
}

struct hex transcript_next_basis(const struct transcript *self, struct members members)
{
    struct hasher hasher;
    hash_begin(&hasher, "fedavg stage");
    hash_text(&hasher, self->basis[self->phase].text);
    hash_text(&hasher, members.text);
    FOR_EACH_MEMBER(member, members)
    {
        const json_t *said = self->said[self->phase][member];
        hash_text(&hasher, json_text_at(said, self->phase == PHASE_KEYS ? "keys" : CHECKSUM_KEY));
        hash_number(&hasher, json_integer_at(said, "samples"));
        hash_number(&hasher, json_is_true(json_object_get(said, "wide")));
        if (self->phase == PHASE_KEYS && json_object_get(said, "steps")) {
            hash_bytes(&hasher, &(double){json_number_at(said, "steps")}, sizeof(double));
            hash_text(&hasher, json_text_at(said, COUNTS_KEY));
        }
    }
    return hash_end(&hasher);
}

static enum closing go_on(struct transcript *self, struct members members, struct hex basis)
{
    if (++self->phase < PHASES) {
        self->members[self->phase] = members;
        self->basis[self->phase] = basis;
    }
    return CLOSING_DONE;
}

static enum closing take_list(struct transcript *self, const json_t *list, struct members *listed,
                              struct error *err)
{
    if (!parse_members(self, json_text_at(list, "members"), listed))
        return CLOSING_CONFLICT;
    bool is_complete = true;
    FOR_EACH_MEMBER(member, *listed)
    {
        if (!transcript_read(self, member, err))
            return CLOSING_FAILED;
        if (self->said[self->phase][member] && !is_heard(self, self->phase, member))
            return CLOSING_CONFLICT;
        is_complete &= self->said[self->phase][member] != NULL;
    }
    if (!is_complete)
        return CLOSING_INCOMPLETE;
    const struct hex basis = transcript_next_basis(self, *listed);
    return strcmp(json_text_at(list, BASIS_KEY), basis.text) == 0 ? go_on(self, *listed, basis)
                                                                  : CLOSING_CONFLICT;
}

enum closing transcript_close(struct transcript *self, struct members *listed, struct error *err)
{
    if (self->phase >= PHASE_CONFIRMATIONS) {
        *listed = self->members[self->phase];
        return members_count(transcript_heard(self)) < self->threshold
                   ? CLOSING_OPEN
                   : go_on(self, *listed, self->basis[self->phase]);
    }
    json_t *list;
    const enum load_result result =
        store_load_record(self->run, transcript_list_name(self).text, &list, err);
    if (result != LOAD_OK)
        return result == LOAD_FAILED ? CLOSING_FAILED : CLOSING_OPEN;
    const enum closing closing = take_list(self, list, listed, err);
    json_decref(list);
    return closing;
}

static void note_attempt(void *context, const char *name)
{
    struct transcript *self = context;
    int64_t numbers[4];
    if (transcript_has_name(self, name, numbers))
        raise_to(&self->attempt, numbers[2]);
}

static struct members find_speakers(const struct transcript *self)
{
    struct members spoken = self->members[self->phase];
    FOR_EACH_MEMBER(member, spoken)
    if (!file_exists(self->run->storage, transcript_name(self, self->phase, member).text))
        spoken.text[member] = '0';
    return spoken;
}

bool transcript_skim(struct transcript *self, struct members *spoken, struct error *err)
{
    struct storage *storage = self->run->storage;
    if (!storage_list(storage, MASKS_FOLDER, note_attempt, self, err) && err->code != ENOENT)
        return false;
    for (size_t member = 0; member < self->count; member++)
        self->said[PHASE_KEYS][member] =
            file_read_json(storage, transcript_name(self, PHASE_KEYS, member).text, err);
    for (bool is_closed = true; is_closed && self->phase <= PHASE_UPDATES;) {
        struct members listed;
        json_t *list = file_read_json(storage, transcript_list_name(self).text, err);
        is_closed = parse_members(self, json_text_at(list, "members"), &listed);
        json_decref(list);
        if (is_closed)
            self->members[++self->phase] = listed;
    }
    if (self->phase == PHASE_CONFIRMATIONS && members_count(find_speakers(self)) >= self->threshold)
        self->members[++self->phase] = self->members[PHASE_CONFIRMATIONS];
    *spoken = find_speakers(self);
    return true;
}

struct mask_keys transcript_keys(const struct transcript *self, size_t member)
{
    struct mask_keys keys = {0};
    hex_parse(json_text_at(self->said[PHASE_KEYS][member], "keys"), &keys, sizeof keys);
    return keys;
}

struct weights transcript_weights(const struct transcript *self, size_t member)
{
    return update_weights(self->run->config, self->said[PHASE_KEYS][member]);
}

struct weights transcript_shares(const struct transcript *self, size_t member)
{
    const struct weights own = transcript_weights(self, member);
    struct weights total = {0};
    FOR_EACH_MEMBER(other, self->members[PHASE_UPDATES])
    weights_add(&total, transcript_weights(self, other));
    return (struct weights){own.statistics / total.statistics, own.parameters / total.parameters};
}

/* If the heavy members drop out, the others' rounding is scaled up with their shares. So narrow
 * words serve only if no threshold of them can hold less than an eighth of the weight. */
struct fixed_format transcript_format(const struct transcript *self, const struct checkpoint *sums,
                                      const struct checkpoint *counts)
{
    struct fixed_format format = {{self->run->model, sums, counts}, NARROW};
    double shares[MAX_MASKED_WORKERS], least = 0;
    FOR_EACH_MEMBER(member, self->members[PHASE_UPDATES])
    {
        const struct weights own = transcript_shares(self, member);
        shares[format.members++] = fmin(own.statistics, own.parameters);
        if (json_is_true(json_object_get(self->said[PHASE_KEYS][member], "wide")))
            format.least = WIDE;
    }
    sort_values(shares, format.members);
    for (size_t i = 0; i < min_size(self->threshold, format.members); i++)
        least += shares[i];
    format.least = least >= 1.0 / 8 ? format.least : WIDE;
    return format;
}

/* A count is summed if the threshold has it, and three would be left after the worst drop-outs. The
 * sum of fewer would tell too much of each. */
struct checkpoint *transcript_counts(const struct transcript *self, struct error *err)
{
    json_t *lists[MAX_MASKED_WORKERS], *common = json_or_fail(json_object(), err), *length;
    const char *name;
    size_t count = 0;
    bool listed = common != NULL;
    FOR_EACH_MEMBER(member, self->members[PHASE_UPDATES])
    {
        const char *text = json_text_at(self->said[PHASE_KEYS][member], COUNTS_KEY);
        lists[count] = listed && *text ? json_parse(text, strlen(text), err) : NULL;
        listed = listed && (lists[count] || !*text || err->kind == ERROR_DAMAGED);
        count++;
    }
    for (size_t i = 0; i < count; i++) {
        json_object_foreach (lists[i], name, length) {
            size_t alike = 0;
            for (size_t other = i; other < count; other++)
                alike += json_equal(length, json_object_get(lists[other], name));
            if (listed && alike >= self->threshold && alike + self->threshold >= count + 3 &&
                (alike == count || !starts_with(name, UNANIMOUS_PREFIX)) &&
                json_object_set(common, name, length) != 0)
                listed = fail_memory(err);
        }
        json_decref(lists[i]);
    }
    struct checkpoint *counts = listed ? counts_create(common, err) : NULL;
    json_decref(common);
    return counts;
}

/* The threshold's worth of reveals. */
struct revealed {
    size_t members[MAX_MASKED_WORKERS];
    struct scalar weights[MAX_MASKED_WORKERS];
};

static bool recover(const struct transcript *self, const struct revealed *revealed, size_t owner,
                    enum mask_kind kind, struct scalar *secret, struct error *err)
{
    struct scalar shares[MAX_MASKED_WORKERS];
    const struct mask_keys keys = transcript_keys(self, owner);
    for (size_t i = 0; i < self->threshold; i++)
        transcript_bytes(self->said[PHASE_REVEALS][revealed->members[i]], owner, &shares[i],
                         sizeof *shares);
    *secret = shamir_combine(shares, revealed->weights, self->threshold);
    return mask_secret_fits(*secret, kind, &keys) ||
           fail(err,
                "the shares of worker %" PRId64
                "'s mask do not fit together, so a member has broken the protocol",
                self->ids[owner]);
}

/* A survivor's self mask is taken off. For one that dropped out, what it would have added cancels
 * the survivors' masks with it. */
static bool unmask_member(const struct transcript *self, const struct revealed *revealed,
                          size_t owner, struct bytes *masks, struct error *err)
{
    const struct members survivors = self->members[PHASE_CONFIRMATIONS];
    const enum mask_kind kind = survivors.text[owner] == '1' ? SELF_MASK : PAIR_MASKS;
    const char *basis = self->basis[PHASE_UPDATES].text;
    struct scalar secret;
    if (!recover(self, revealed, owner, kind, &secret, err))
        return false;
    struct mask mask = {self_mask(secret, basis).seed, .is_subtracted = true};
    if (kind == SELF_MASK)
        return bytes_append(masks, &mask, sizeof mask, err);
    FOR_EACH_MEMBER(other, survivors)
    {
        const struct mask_keys keys = transcript_keys(self, other);
        if (!pair_mask(secret, &keys, owner > other, basis, &mask))
            return fail(err, "worker %" PRId64 " has announced a key that is none",
                        self->ids[other]);
        if (!bytes_append(masks, &mask, sizeof mask, err))
            return false;
    }
    return true;
}

bool transcript_masks(const struct transcript *self, struct bytes *masks, struct error *err)
{
    const struct members heard = heard_in(self, PHASE_REVEALS);
    struct revealed revealed = {0};
    size_t count = 0;
    FOR_EACH_MEMBER(member, heard)
    revealed.members[count++] = member;
    shamir_weights(revealed.members, self->threshold, revealed.weights);
    FOR_EACH_MEMBER(owner, self->members[PHASE_UPDATES])
    if (!unmask_member(self, &revealed, owner, masks, err))
        return false;
    return true;
}
