#include "federation/transcript.h"

#include <stdlib.h>
#include <string.h>

#include "update/update.h"

const char *const stage_names[STAGES] = {"keys", "shares", "update", "confirmation", "reveal"};

size_t members_count(struct members members)
{
    size_t count = 0;
    FOR_EACH_MEMBER(member, members)
    count++;
    return count;
}

void transcript_release(struct transcript *self)
{
    for (enum stage stage = STAGE_KEYS; stage < STAGES; stage++)
        for (size_t member = 0; member < self->count; member++)
            json_decref(self->said[stage][member]);
    *self = (struct transcript){0};
}

void transcript_begin(struct transcript *self, const struct run *run, const struct config *config,
                      const bool *sampled, int64_t attempt)
{
    struct hasher hasher;
    transcript_release(self);
    *self = (struct transcript){run, config, attempt, .threshold = (size_t)config_quorum(config)};
    for (int64_t id = 0; id < config->num_partitions; id++)
        if (sampled[id])
            self->ids[self->count++] = id;
    memset(self->members[STAGE_KEYS].text, '1', self->count);
    hash_begin(&hasher, "fedavg attempt");
    hash_text(&hasher, run->name);
    hash_number(&hasher, run->round);
    hash_text(&hasher, run->parent_hash.text);
    hash_number(&hasher, attempt);
    self->basis[STAGE_KEYS] = hash_end(&hasher);
}

static struct file_name name_in(const struct transcript *self, enum stage stage, const char *ending,
                                int64_t id)
{
    const struct run *run = self->run;
    return file_name(name_of(MASKS_FOLDER "/%s_#_#_#%s", stage_names[stage], ending).text,
                     run->round, strtoll(run->parent, NULL, 16), self->attempt, id);
}

struct file_name transcript_name(const struct transcript *self, enum stage stage, size_t member)
{
    return name_in(self, stage, stage == STAGE_UPDATES ? "_#.safetensors" : "_#.json",
                   self->ids[member]);
}

struct file_name transcript_list_name(const struct transcript *self)
{
    return name_in(self, self->stage, ".json", 0);
}

bool transcript_has_name(const struct transcript *self, const char *name, int64_t numbers[4])
{
    return match_numbers(strchrnul(name, '_'), "_" SAID_PATTERN, numbers) &&
           numbers[0] == self->run->round && numbers[1] == strtoll(self->run->parent, NULL, 16);
}

bool transcript_read(struct transcript *self, size_t member, struct error *err)
{
    json_t **said = &self->said[self->stage][member];
    const struct file_name name = transcript_name(self, self->stage, member);
    if (*said)
        return true;
    if (self->stage != STAGE_UPDATES)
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

static bool is_heard(const struct transcript *self, enum stage stage, size_t member)
{
    const json_t *said = self->said[stage][member];
    const int64_t samples = json_integer_at(said, "samples");
    if (strcmp(json_text_at(said, BASIS_KEY), self->basis[stage].text) != 0)
        return false;
    if (stage == STAGE_KEYS)
        return samples >= 1 && (double)samples <= MAX_SAMPLES &&
               json_is_integer(json_object_get(said, "updates")) &&
               hex_parse(json_text_at(said, "keys"), &(struct mask_keys){0},
                         sizeof(struct mask_keys));
    if (stage == STAGE_SHARES)
        return has_all_shares(said, self->members[STAGE_SHARES], sizeof(struct sealed_shares));
    return stage != STAGE_REVEALS ||
           has_all_shares(said, self->members[STAGE_UPDATES], sizeof(struct scalar));
}

static struct members heard_in(const struct transcript *self, enum stage stage)
{
    struct members heard = self->members[stage];
    FOR_EACH_MEMBER(member, heard)
    heard.text[member] = is_heard(self, stage, member) ? '1' : '0';
    return heard;
}

struct members transcript_heard(const struct transcript *self)
{
    return heard_in(self, self->stage);
}

bool transcript_parse_members(const struct transcript *self, const char *text,
                              struct members *members)
{
    if (strlen(text) != self->count || strspn(text, "01") != self->count)
        return false;
    memcpy(members->text, text, self->count + 1);
    FOR_EACH_MEMBER(member, *members)
    if (self->members[self->stage].text[member] != '1')
        return false;
    return members_count(*members) >= self->threshold;
}

/* Survivors that anyone has confirmed before are the only ones that can be confirmed again. */
struct awaited transcript_awaited(const struct transcript *self)
{
    struct members bound;
    for (size_t member = 0; self->stage <= STAGE_UPDATES && member < self->count; member++)
        if (transcript_parse_members(
                self, json_text_at(self->said[STAGE_KEYS][member], "survivors"), &bound))
            return (struct awaited){bound, members_count(bound), true};
    return (struct awaited){self->members[self->stage], self->threshold,
                            self->stage > STAGE_UPDATES};
}

struct hex transcript_next_basis(const struct transcript *self, struct members members)
{
    struct hasher hasher;
    hash_begin(&hasher, "fedavg stage");
    hash_text(&hasher, self->basis[self->stage].text);
    hash_text(&hasher, members.text);
    FOR_EACH_MEMBER(member, members)
    {
        const json_t *said = self->said[self->stage][member];
        hash_text(&hasher, json_text_at(said, self->stage == STAGE_KEYS ? "keys" : CHECKSUM_KEY));
        hash_number(&hasher, json_integer_at(said, "samples"));
        hash_number(&hasher, json_is_true(json_object_get(said, "wide")));
    }
    return hash_end(&hasher);
}

static enum closing go_on(struct transcript *self, struct members members, struct hex basis)
{
    if (++self->stage < STAGES) {
        self->members[self->stage] = members;
        self->basis[self->stage] = basis;
    }
    return CLOSING_DONE;
}

static enum closing take_list(struct transcript *self, const json_t *list, struct members *listed,
                              struct error *err)
{
    if (!transcript_parse_members(self, json_text_at(list, "members"), listed))
        return CLOSING_CONFLICT;
    bool is_complete = true;
    FOR_EACH_MEMBER(member, *listed)
    {
        if (!transcript_read(self, member, err))
            return CLOSING_FAILED;
        if (self->said[self->stage][member] && !is_heard(self, self->stage, member))
            return CLOSING_CONFLICT;
        is_complete &= self->said[self->stage][member] != NULL;
    }
    if (!is_complete)
        return CLOSING_INCOMPLETE;
    const struct hex basis = transcript_next_basis(self, *listed);
    return strcmp(json_text_at(list, BASIS_KEY), basis.text) == 0 ? go_on(self, *listed, basis)
                                                                  : CLOSING_CONFLICT;
}

enum closing transcript_close(struct transcript *self, struct members *listed, struct error *err)
{
    if (self->stage >= STAGE_CONFIRMATIONS) {
        *listed = self->members[self->stage];
        return members_count(transcript_heard(self)) < self->threshold
                   ? CLOSING_OPEN
                   : go_on(self, *listed, self->basis[self->stage]);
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
    struct members spoken = self->members[self->stage];
    FOR_EACH_MEMBER(member, spoken)
    if (!file_exists(self->run->storage, transcript_name(self, self->stage, member).text))
        spoken.text[member] = '0';
    return spoken;
}

bool transcript_skim(struct transcript *self, struct members *spoken, struct error *err)
{
    struct storage *storage = self->run->storage;
    if (!storage_list(storage, MASKS_FOLDER, note_attempt, self, err) && err->code != ENOENT)
        return false;
    for (size_t member = 0; member < self->count; member++)
        self->said[STAGE_KEYS][member] =
            file_read_json(storage, transcript_name(self, STAGE_KEYS, member).text, err);
    for (bool is_closed = true; is_closed && self->stage <= STAGE_UPDATES;) {
        struct members listed;
        json_t *list = file_read_json(storage, transcript_list_name(self).text, err);
        is_closed = transcript_parse_members(self, json_text_at(list, "members"), &listed);
        json_decref(list);
        if (is_closed)
            self->members[++self->stage] = listed;
    }
    if (self->stage == STAGE_CONFIRMATIONS && members_count(find_speakers(self)) >= self->threshold)
        self->members[++self->stage] = self->members[STAGE_CONFIRMATIONS];
    *spoken = find_speakers(self);
    return true;
}

struct mask_keys transcript_keys(const struct transcript *self, size_t member)
{
    struct mask_keys keys = {0};
    hex_parse(json_text_at(self->said[STAGE_KEYS][member], "keys"), &keys, sizeof keys);
    return keys;
}

static double weight_of(const struct transcript *self, size_t member)
{
    return update_weight(self->config, json_integer_at(self->said[STAGE_KEYS][member], "samples"));
}

double transcript_share(const struct transcript *self, size_t member)
{
    double total = 0;
    FOR_EACH_MEMBER(other, self->members[STAGE_UPDATES])
    total += weight_of(self, other);
    return weight_of(self, member) / total;
}

/* If the heavy members drop out, the others' rounding is scaled up with their shares. So narrow
 * words serve only if no threshold of them can hold less than an eighth of the weight. */
enum width transcript_width(const struct transcript *self)
{
    struct members rest = self->members[STAGE_UPDATES];
    double least_share = 0;
    FOR_EACH_MEMBER(member, rest)
    if (json_is_true(json_object_get(self->said[STAGE_KEYS][member], "wide")))
        return WIDE;
    for (size_t taken = 0; taken < self->threshold; taken++) {
        size_t lightest = strcspn(rest.text, "1");
        FOR_EACH_MEMBER(member, rest)
        lightest = weight_of(self, member) < weight_of(self, lightest) ? member : lightest;
        least_share += transcript_share(self, lightest);
        rest.text[lightest] = '0';
    }
    return least_share >= 1.0 / 8 ? NARROW : WIDE;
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
        transcript_bytes(self->said[STAGE_REVEALS][revealed->members[i]], owner, &shares[i],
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
                          size_t owner, struct checkpoint *sum, struct error *err)
{
    const struct members survivors = self->members[STAGE_CONFIRMATIONS];
    const enum mask_kind kind = survivors.text[owner] == '1' ? SELF_MASK : PAIR_MASKS;
    const char *basis = self->basis[STAGE_UPDATES].text;
    struct mask masks[MAX_MASKED_WORKERS];
    struct scalar secret;
    size_t count = 0;
    if (!recover(self, revealed, owner, kind, &secret, err))
        return false;
    if (kind == SELF_MASK)
        masks[count++] = (struct mask){self_mask(secret, basis).seed, .is_subtracted = true};
    FOR_EACH_MEMBER(other, survivors)
    {
        const struct mask_keys keys = transcript_keys(self, other);
        if (kind == PAIR_MASKS && !pair_mask(secret, &keys, owner > other, basis, &masks[count++]))
            return fail(err, "worker %" PRId64 " has announced a key that is none",
                        self->ids[other]);
    }
    fixed_mask(sum, masks, count);
    return true;
}

static bool unmask(const struct transcript *self, struct checkpoint *sum, struct error *err)
{
    const struct members heard = heard_in(self, STAGE_REVEALS);
    struct revealed revealed = {0};
    size_t count = 0;
    FOR_EACH_MEMBER(member, heard)
    revealed.members[count++] = member;
    shamir_weights(revealed.members, self->threshold, revealed.weights);
    FOR_EACH_MEMBER(owner, self->members[STAGE_UPDATES])
    if (!unmask_member(self, &revealed, owner, sum, err))
        return false;
    return true;
}

static bool load_update(const struct transcript *self, size_t member, struct checkpoint *into,
                        struct error *err)
{
    const struct file_name name = transcript_name(self, STAGE_UPDATES, member);
    const enum load_result result = store_load(self->run, name.text, self->run->round, into, err);
    if (result == LOAD_FAILED)
        return false;
    return (result == LOAD_OK && json_equal(into->metadata, self->said[STAGE_UPDATES][member])) ||
           fail_stale(err, "%s has changed since it was listed", name.text);
}

struct checkpoint *transcript_mean(const struct transcript *self, const struct checkpoint *parent,
                                   struct survivor_visitor visitor, struct error *err)
{
    const enum width width = transcript_width(self);
    struct checkpoint *sum = fixed_create(parent, width, err),
                      *masked = fixed_create(parent, width, err);
    double share = 0;
    bool summed = sum && masked;
    FOR_EACH_MEMBER(member, self->members[STAGE_CONFIRMATIONS])
    {
        summed = summed && load_update(self, member, masked, err) &&
                 visitor.visit(visitor.context, self->ids[member], masked, err);
        if (summed)
            fixed_add(sum, masked);
        share += transcript_share(self, member);
    }
    checkpoint_destroy(masked);
    struct checkpoint *mean =
        summed && unmask(self, sum, err) ? fixed_mean(sum, parent, share, err) : NULL;
    checkpoint_destroy(sum);
    return mean;
}
