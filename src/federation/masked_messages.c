#include "federation/masked_messages.h"

#include <stdlib.h>
#include <string.h>

/* The ledger is read at every turn, so it keeps the survivors of only so many rounds. */
enum { REMEMBERED_ROUNDS = 32 };

struct turn {
    struct sender sender;
    struct account account;
    struct secret seed;
    json_t *message;
    struct checkpoint *kept[MASKED_PARTS], *plain[MASKED_PARTS]; /* As it was kept, and decoded. */
    struct error *err;
};

static bool decode(const struct write_ahead_log *wal, struct checkpoint *const *kept,
                   struct checkpoint **plain, struct error *err)
{
    for (enum part part = MODEL; part < PARTS; part++)
        if (!(plain[part] =
                  pipeline_receive(wal->pipeline, part, kept[part], wal->run->model, err)))
            return false;
    return true;
}

bool masked_submit(const struct write_ahead_log *wal, const struct update *update,
                   struct error *err)
{
    struct fixed_format format = {{wal->run->model, wal->pipeline->plain[SUMS]}, NARROW};
    struct checkpoint *plain[MASKED_PARTS] = {0};
    const bool fits = decode(wal, update->parts, plain, err) && fixed_measure(&format, plain, err);
    wal_close(plain);
    return fits && wal_put(wal, update, format.least, err);
}

static enum send_result done_if(bool done)
{
    return done ? SEND_DONE : SEND_FAILED;
}

static json_t *as_hex(const void *bytes, size_t size)
{
    char text[2 * sizeof(struct mask_keys) + 1];
    return json_string(sodium_bin2hex(text, sizeof text, bytes, size));
}

static bool set_field(struct turn *turn, const char *key, json_t *value)
{
    return json_object_set_new(turn->message, key, value) == 0 || fail_memory(turn->err);
}

static struct name round_key(const struct turn *turn)
{
    const struct run *run = turn->sender.transcript->run;
    return name_of("%" PRId64 "%s", run->round, run->purpose ? " apart" : "");
}

static const char *confirmed_survivors(const struct turn *turn)
{
    return json_text_at(turn->account.survivors, round_key(turn).text);
}

static int64_t first_remembered_round(const struct account *account)
{
    int64_t newest = 0;
    const char *round;
    const json_t *survivors;
    json_object_foreach (account->survivors, round, survivors)
        raise_to(&newest, strtoll(round, NULL, 10));
    return newest + 1 - REMEMBERED_ROUNDS;
}

static void forget_old_survivors(struct account *account)
{
    const int64_t first = first_remembered_round(account);
    const char *round;
    const json_t *survivors;
    void *next;
    json_object_foreach_safe (account->survivors, next, round, survivors)
        if (strtoll(round, NULL, 10) < first)
            json_object_del(account->survivors, round);
}

static enum send_result open_update(struct turn *turn)
{
    const enum load_result result =
        wal_get(turn->sender.wal, &turn->account, turn->kept, turn->err);
    return result == LOAD_ABSENT ? SEND_LACKS_UPDATE : done_if(result == LOAD_OK);
}

/* Survivors that it has confirmed before tell the others whom the lists must have. */
static enum send_result announce_keys(struct turn *turn)
{
    const struct mask_keys keys = mask_keys_of(&turn->seed);
    const enum send_result opened = open_update(turn);
    if (opened != SEND_DONE)
        return opened;
    const struct checkpoint *update = turn->kept[MODEL];
    return done_if(set_field(turn, "keys", as_hex(&keys, sizeof keys)) &&
                   set_field(turn, "samples", json_integer(turn->account.last.samples)) &&
                   set_field(turn, "steps", json_real(checkpoint_number(update, STEPS_KEY, 1))) &&
                   set_field(turn, COUNTS_KEY, json_string(checkpoint_text(update, COUNTS_KEY))) &&
                   set_field(turn, "updates", json_integer(turn->account.updates)) &&
                   set_field(turn, "wide", json_boolean(turn->account.last.is_wide)) &&
                   set_field(turn, "survivors", json_string(confirmed_survivors(turn))));
}

static enum send_result blame(const struct turn *turn, size_t member, const char *what)
{
    error_set(turn->err, ERROR_FAILED, 0,
              "worker %" PRId64 " has broken the protocol of secure_aggregation: %s",
              turn->sender.transcript->ids[member], what);
    return SEND_FAILED;
}

static bool set_share(struct turn *turn, size_t member, const void *bytes, size_t size)
{
    json_t *list = json_object_get(turn->message, "shares");
    if (!list && !set_field(turn, "shares", list = json_array()))
        return false;
    bool set = true;
    while (set && json_array_size(list) < member)
        set = json_array_append_new(list, json_null()) == 0;
    return (set && json_array_append_new(list, as_hex(bytes, size)) == 0) || fail_memory(turn->err);
}

static struct name id_key(const struct transcript *transcript, size_t member)
{
    return name_of("%" PRId64, transcript->ids[member]);
}

static json_t *update_count(const struct transcript *transcript, size_t member)
{
    return json_object_get(transcript->said[PHASE_KEYS][member], "updates");
}

/* Under privacy: client an update relies on the others' noise. Sums that had it together with
 * several updates of another member would let that member's noise be averaged away. */
static enum send_result check_partners(struct turn *turn, struct members members)
{
    const struct transcript *transcript = turn->sender.transcript;
    if (transcript->run->config->privacy != PRIVACY_CLIENT)
        return SEND_DONE;
    FOR_EACH_MEMBER(other, members)
    {
        const json_t *before =
            json_object_get(turn->account.partners, id_key(transcript, other).text);
        if (before && !json_equal(before, update_count(transcript, other)))
            return wal_withdraw(turn->sender.wal, &turn->account, turn->err) ? SEND_LACKS_UPDATE
                                                                             : SEND_FAILED;
    }
    return SEND_DONE;
}

static bool note_partners(struct turn *turn)
{
    const struct transcript *transcript = turn->sender.transcript;
    FOR_EACH_MEMBER(other, transcript->members[PHASE_UPDATES])
    if (json_object_set(turn->account.partners, id_key(transcript, other).text,
                        update_count(transcript, other)) != 0)
        return fail_memory(turn->err);
    return true;
}

/* The partners are checked here already, before any of them binds itself to this update. */
static enum send_result deal_shares(struct turn *turn)
{
    const struct transcript *transcript = turn->sender.transcript;
    const enum send_result checked = check_partners(turn, transcript->members[PHASE_SHARES]);
    if (checked != SEND_DONE)
        return checked;
    FOR_EACH_MEMBER(to, transcript->members[PHASE_SHARES])
    {
        const struct mask_keys theirs = transcript_keys(transcript, to);
        struct sealed_shares sealed;
        if (!shares_seal((struct channel){&turn->seed, &theirs, turn->sender.member, to},
                         transcript->threshold, &sealed))
            return blame(turn, to, "its key is none");
        if (!set_share(turn, to, &sealed, sizeof sealed))
            return SEND_FAILED;
    }
    return SEND_DONE;
}

static bool write_masked(struct turn *turn, struct fixed_format format, struct fixed_update update,
                         struct checkpoint *file)
{
    const struct transcript *transcript = turn->sender.transcript;
    struct run *run = turn->sender.wal->run;
    struct error *err = turn->err;
    struct safetensors_writer writer;
    struct output output;
    /* The plain update's checksum is replaced on the way. */
    if (!checkpoint_copy_metadata(file, turn->kept[MODEL], err) ||
        !checkpoint_set_text(file, BASIS_KEY, transcript->basis[PHASE_UPDATES].text, err) ||
        !output_begin(&output, run->storage,
                      transcript_name(transcript, PHASE_UPDATES, turn->sender.member).text, err))
        return false;
    bool written =
        safetensors_begin(&writer, &output, file, err) && fixed_encode(format, update, file, err);
    written = safetensors_end(&writer, written, err);
    run->bytes_written += output.size;
    return output_finish(&output, written, PUT_IF_ABSENT, err);
}

static enum send_result publish_masked(struct turn *turn)
{
    const struct transcript *transcript = turn->sender.transcript;
    const struct write_ahead_log *wal = turn->sender.wal;
    const char *basis = transcript->basis[PHASE_UPDATES].text;
    const size_t own = turn->sender.member;
    const struct scalar pair_secret = mask_secret_of(&turn->seed, PAIR_MASKS);
    struct mask masks[MAX_MASKED_WORKERS] = {
        self_mask(mask_secret_of(&turn->seed, SELF_MASK), basis)};
    size_t count = 1;
    FOR_EACH_MEMBER(other, transcript->members[PHASE_UPDATES])
    {
        const struct mask_keys theirs = transcript_keys(transcript, other);
        if (other != own && !pair_mask(pair_secret, &theirs, own > other, basis, &masks[count++]))
            return blame(turn, other, "its key is none");
    }
    struct checkpoint *counts = transcript_counts(transcript, turn->err);
    const struct fixed_format format =
        transcript_format(transcript, wal->pipeline->plain[SUMS], counts);
    struct checkpoint *file = counts && decode(wal, turn->kept, turn->plain, turn->err)
                                  ? fixed_outline(&format, turn->err)
                                  : NULL;
    struct checkpoint *const parts[] = {turn->plain[MODEL], turn->plain[SUMS], turn->kept[COUNTS]};
    const struct fixed_update update = {parts, transcript_shares(transcript, own), masks, count};
    const bool published = file && write_masked(turn, format, update, file);
    checkpoint_destroy(file);
    checkpoint_destroy(counts);
    return done_if(published);
}

/* With one attempt's secrets it masks for one set of members only, and it never goes back. */
static enum send_result send_update(struct turn *turn)
{
    const struct transcript *transcript = turn->sender.transcript;
    const struct write_ahead_log *wal = turn->sender.wal;
    struct last_update *last = &turn->account.last;
    const enum send_result checked = check_partners(turn, transcript->members[PHASE_UPDATES]);
    if (checked != SEND_DONE)
        return checked;
    if (last->attempt < transcript->attempt) {
        last->attempt = transcript->attempt;
        last->basis = transcript->basis[PHASE_UPDATES];
        if (!note_partners(turn) || !account_save(&turn->account, &wal->side->ledger, turn->err))
            return SEND_FAILED;
    }
    if (strcmp(last->basis.text, transcript->basis[PHASE_UPDATES].text) != 0)
        return SEND_CONFLICT;
    const enum send_result opened = open_update(turn);
    return opened == SEND_DONE ? publish_masked(turn) : opened;
}

/* One list for each round, ever. A second sum over other survivors would differ from the first by
 * one site's update, and a second reveal could give away both secrets of a member. */
static enum send_result confirm(struct turn *turn)
{
    const char *survivors = turn->sender.transcript->members[PHASE_CONFIRMATIONS].text;
    if (*confirmed_survivors(turn))
        return strcmp(confirmed_survivors(turn), survivors) == 0 ? SEND_DONE : SEND_REFUSED;
    if (json_object_set_new(turn->account.survivors, round_key(turn).text,
                            json_string(survivors)) != 0)
        return done_if(fail_memory(turn->err));
    forget_old_survivors(&turn->account);
    return done_if(account_save(&turn->account, &turn->sender.wal->side->ledger, turn->err));
}

static enum send_result reveal(struct turn *turn)
{
    const struct transcript *transcript = turn->sender.transcript;
    const size_t own = turn->sender.member;
    const enum send_result confirmed = confirm(turn);
    if (confirmed != SEND_DONE)
        return confirmed;
    FOR_EACH_MEMBER(from, transcript->members[PHASE_UPDATES])
    {
        const struct mask_keys theirs = transcript_keys(transcript, from);
        const bool survives = transcript->members[PHASE_CONFIRMATIONS].text[from] == '1';
        struct sealed_shares sealed;
        struct shares shares;
        transcript_bytes(transcript->said[PHASE_SHARES][from], own, &sealed, sizeof sealed);
        if (!shares_open((struct channel){&turn->seed, &theirs, from, own}, &sealed, &shares))
            return blame(turn, from, "its shares cannot be opened");
        if (!set_share(turn, from, &shares.of[survives ? SELF_MASK : PAIR_MASKS],
                       sizeof(struct scalar)))
            return SEND_FAILED;
    }
    return SEND_DONE;
}

/* Close the account whatever comes of it. */
static enum send_result begin_turn(struct turn *turn)
{
    const struct sender sender = turn->sender;
    const struct transcript *transcript = sender.transcript;
    const int64_t id = transcript->ids[sender.member];
    if (!wal_account(sender.wal, id, &turn->account, turn->err))
        return SEND_FAILED;
    if (transcript->run->round < first_remembered_round(&turn->account))
        return done_if(fail(turn->err,
                            "the run has gone back by more than %d rounds, and worker %" PRId64
                            " no longer knows whose sum it helped to unmask then. Go on in another "
                            "shared_dir, with branch_from if a combined model is left",
                            REMEMBERED_ROUNDS, id));
    if (!wal_holds(sender.wal, &turn->account))
        return SEND_LACKS_UPDATE;
    const struct secret of_update =
        wal_secret(sender.wal, id, turn->account.last.number, turn->account.last.salt);
    turn->seed = secret_for(&of_update, "masks", transcript->basis[PHASE_KEYS].text);
    const struct mask_keys own = mask_keys_of(&turn->seed),
                           found = transcript_keys(transcript, sender.member);
    return transcript->said[PHASE_KEYS][sender.member] && memcmp(&own, &found, sizeof own) != 0
               ? SEND_CONFLICT
               : SEND_DONE;
}

enum send_result check_own_keys(struct sender sender, struct error *err)
{
    struct turn turn = {sender, .err = err};
    const enum send_result result = begin_turn(&turn);
    account_close(&turn.account);
    return result;
}

enum send_result send_phase(struct sender sender, enum phase phase, struct error *err)
{
    static enum send_result (*const steps[PHASES])(struct turn *) = {announce_keys, deal_shares,
                                                                     send_update, confirm, reveal};
    const struct transcript *transcript = sender.transcript;
    struct turn turn = {
        sender, .message = json_build(err, "{ss}", BASIS_KEY, transcript->basis[phase].text),
        .err = err};
    enum send_result result = turn.message ? begin_turn(&turn) : SEND_FAILED;
    if (result == SEND_DONE)
        result = steps[phase](&turn);
    if (result == SEND_DONE && phase != PHASE_UPDATES)
        result = done_if(store_publish_record(
            transcript->run, transcript_name(transcript, phase, sender.member).text, turn.message,
            PUT_IF_ABSENT, err));
    account_close(&turn.account);
    wal_close(turn.plain);
    wal_close(turn.kept);
    json_decref(turn.message);
    return result;
}
