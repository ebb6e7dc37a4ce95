#include "federation/masked_messages.h"

#include <stdlib.h>
#include <string.h>

/* The ledger is read at every turn, so it keeps the survivors of only so many rounds. */
enum { REMEMBERED_ROUNDS = 32 };

struct turn {
    struct speaker speaker;
    struct account account;
    struct secret seed;
    json_t *message;
    struct error *err;
};

static enum speech done_if(bool done)
{
    return done ? SPEECH_DONE : SPEECH_FAILED;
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
    return name_of("%" PRId64, turn->speaker.transcript->run->round);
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

/* Survivors that it has confirmed before tell the others whom the lists must have. */
static enum speech announce_keys(struct turn *turn)
{
    const struct mask_keys keys = mask_keys_of(&turn->seed);
    return done_if(set_field(turn, "keys", as_hex(&keys, sizeof keys)) &&
                   set_field(turn, "samples", json_integer(turn->account.last.samples)) &&
                   set_field(turn, "updates", json_integer(turn->account.updates)) &&
                   set_field(turn, "wide", json_boolean(turn->account.last.is_wide)) &&
                   set_field(turn, "survivors", json_string(confirmed_survivors(turn))));
}

static enum speech blame(const struct turn *turn, size_t member, const char *what)
{
    error_set(turn->err, ERROR_FAILED, 0,
              "worker %" PRId64 " has broken the protocol of secure_aggregation: %s",
              turn->speaker.transcript->ids[member], what);
    return SPEECH_FAILED;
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
    return json_object_get(transcript->said[STAGE_KEYS][member], "updates");
}

/* Under privacy: client an update relies on the others' noise. Sums that had it together with
 * several updates of another member would let that member's noise be averaged away. */
static enum speech check_partners(struct turn *turn, struct members members)
{
    const struct transcript *transcript = turn->speaker.transcript;
    if (transcript->config->privacy != PRIVACY_CLIENT)
        return SPEECH_DONE;
    FOR_EACH_MEMBER(other, members)
    {
        const json_t *before =
            json_object_get(turn->account.partners, id_key(transcript, other).text);
        if (before && !json_equal(before, update_count(transcript, other)))
            return outbox_withdraw(turn->speaker.outbox, &turn->account, turn->err)
                       ? SPEECH_LACKS_UPDATE
                       : SPEECH_FAILED;
    }
    return SPEECH_DONE;
}

static bool note_partners(struct turn *turn)
{
    const struct transcript *transcript = turn->speaker.transcript;
    FOR_EACH_MEMBER(other, transcript->members[STAGE_UPDATES])
    if (json_object_set(turn->account.partners, id_key(transcript, other).text,
                        update_count(transcript, other)) != 0)
        return fail_memory(turn->err);
    return true;
}

/* The partners are checked here already, before any of them binds itself to this update. */
static enum speech deal_shares(struct turn *turn)
{
    const struct transcript *transcript = turn->speaker.transcript;
    const enum speech checked = check_partners(turn, transcript->members[STAGE_SHARES]);
    if (checked != SPEECH_DONE)
        return checked;
    FOR_EACH_MEMBER(to, transcript->members[STAGE_SHARES])
    {
        const struct mask_keys theirs = transcript_keys(transcript, to);
        struct sealed_shares sealed;
        if (!shares_seal((struct channel){&turn->seed, &theirs, turn->speaker.member, to},
                         transcript->threshold, &sealed))
            return blame(turn, to, "its key is none");
        if (!set_share(turn, to, &sealed, sizeof sealed))
            return SPEECH_FAILED;
    }
    return SPEECH_DONE;
}

static enum speech add_masks(struct turn *turn, struct checkpoint *masked)
{
    const struct transcript *transcript = turn->speaker.transcript;
    const char *basis = transcript->basis[STAGE_UPDATES].text;
    const size_t own = turn->speaker.member;
    const struct scalar pair_secret = mask_secret_of(&turn->seed, PAIR_MASKS);
    struct mask masks[MAX_MASKED_WORKERS] = {
        self_mask(mask_secret_of(&turn->seed, SELF_MASK), basis)};
    size_t count = 1;
    FOR_EACH_MEMBER(other, transcript->members[STAGE_UPDATES])
    {
        const struct mask_keys theirs = transcript_keys(transcript, other);
        if (other != own && !pair_mask(pair_secret, &theirs, own > other, basis, &masks[count++]))
            return blame(turn, other, "its key is none");
    }
    fixed_mask(masked, masks, count);
    return SPEECH_DONE;
}

static enum speech publish_masked(struct turn *turn, const struct checkpoint *plain)
{
    const struct speaker speaker = turn->speaker;
    const struct transcript *transcript = speaker.transcript;
    struct checkpoint *masked = fixed_create(plain, transcript_width(transcript), turn->err);
    if (!masked)
        return SPEECH_FAILED;
    fixed_encode(masked, plain, speaker.chain->current.model,
                 transcript_share(transcript, speaker.member));
    /* The plain update's checksum is replaced on the way. */
    const bool published =
        add_masks(turn, masked) == SPEECH_DONE &&
        checkpoint_copy_metadata(masked, plain, turn->err) &&
        checkpoint_set_text(masked, BASIS_KEY, transcript->basis[STAGE_UPDATES].text, turn->err) &&
        store_publish(speaker.outbox->run,
                      transcript_name(transcript, STAGE_UPDATES, speaker.member).text, masked,
                      PUT_IF_ABSENT, turn->err);
    checkpoint_destroy(masked);
    return done_if(published);
}

/* With one attempt's secrets it masks for one set of members only, and it never goes back. */
static enum speech send_update(struct turn *turn)
{
    const struct transcript *transcript = turn->speaker.transcript;
    const struct outbox *outbox = turn->speaker.outbox;
    struct last_update *last = &turn->account.last;
    const enum speech checked = check_partners(turn, transcript->members[STAGE_UPDATES]);
    if (checked != SPEECH_DONE)
        return checked;
    if (last->attempt < transcript->attempt) {
        last->attempt = transcript->attempt;
        last->basis = transcript->basis[STAGE_UPDATES];
        if (!note_partners(turn) || !account_save(&turn->account, &outbox->side->ledger, turn->err))
            return SPEECH_FAILED;
    }
    if (strcmp(last->basis.text, transcript->basis[STAGE_UPDATES].text) != 0)
        return SPEECH_CONFLICT;
    struct update update = {.tensors = turn->speaker.chain->spare.model,
                            .state_delta = &(struct checkpoint){0}};
    enum load_result result = LOAD_STALE;
    while (result == LOAD_STALE)
        result = outbox_get(outbox, &turn->account, &update, turn->err);
    if (result != LOAD_OK)
        return result == LOAD_ABSENT ? SPEECH_LACKS_UPDATE : SPEECH_FAILED;
    return publish_masked(turn, update.tensors);
}

/* One list for each round, ever. A second sum over other survivors would differ from the first by
 * one site's update, and a second reveal could give away both secrets of a member. */
static enum speech confirm(struct turn *turn)
{
    const char *survivors = turn->speaker.transcript->members[STAGE_CONFIRMATIONS].text;
    if (*confirmed_survivors(turn))
        return strcmp(confirmed_survivors(turn), survivors) == 0 ? SPEECH_DONE : SPEECH_REFUSED;
    if (json_object_set_new(turn->account.survivors, round_key(turn).text,
                            json_string(survivors)) != 0)
        return done_if(fail_memory(turn->err));
    forget_old_survivors(&turn->account);
    return done_if(account_save(&turn->account, &turn->speaker.outbox->side->ledger, turn->err));
}

static enum speech reveal(struct turn *turn)
{
    const struct transcript *transcript = turn->speaker.transcript;
    const size_t own = turn->speaker.member;
    const enum speech confirmed = confirm(turn);
    if (confirmed != SPEECH_DONE)
        return confirmed;
    FOR_EACH_MEMBER(from, transcript->members[STAGE_UPDATES])
    {
        const struct mask_keys theirs = transcript_keys(transcript, from);
        const bool survives = transcript->members[STAGE_CONFIRMATIONS].text[from] == '1';
        struct sealed_shares sealed;
        struct shares shares;
        transcript_bytes(transcript->said[STAGE_SHARES][from], own, &sealed, sizeof sealed);
        if (!shares_open((struct channel){&turn->seed, &theirs, from, own}, &sealed, &shares))
            return blame(turn, from, "its shares cannot be opened");
        if (!set_share(turn, from, &shares.of[survives ? SELF_MASK : PAIR_MASKS],
                       sizeof(struct scalar)))
            return SPEECH_FAILED;
    }
    return SPEECH_DONE;
}

/* Close the account whatever comes of it. */
static enum speech begin_turn(struct turn *turn)
{
    const struct speaker speaker = turn->speaker;
    const struct transcript *transcript = speaker.transcript;
    const int64_t id = transcript->ids[speaker.member];
    if (!outbox_account(speaker.outbox, id, &turn->account, turn->err))
        return SPEECH_FAILED;
    if (transcript->run->round < first_remembered_round(&turn->account))
        return done_if(fail(turn->err,
                            "the run has gone back by more than %d rounds, and worker %" PRId64
                            " no longer knows whose sum it helped to unmask then. Go on in another "
                            "shared_dir, with branch_from if a combined model is left",
                            REMEMBERED_ROUNDS, id));
    if (!outbox_holds(speaker.outbox, &turn->account))
        return SPEECH_LACKS_UPDATE;
    const struct secret of_update =
        outbox_secret(speaker.outbox, id, turn->account.last.number, turn->account.last.salt);
    turn->seed = secret_for(&of_update, "masks", transcript->basis[STAGE_KEYS].text);
    const struct mask_keys own = mask_keys_of(&turn->seed),
                           found = transcript_keys(transcript, speaker.member);
    return transcript->said[STAGE_KEYS][speaker.member] && memcmp(&own, &found, sizeof own) != 0
               ? SPEECH_CONFLICT
               : SPEECH_DONE;
}

enum speech check_own_keys(struct speaker speaker, struct error *err)
{
    struct turn turn = {speaker, .err = err};
    const enum speech speech = begin_turn(&turn);
    account_close(&turn.account);
    return speech;
}

enum speech speak(struct speaker speaker, enum stage stage, struct error *err)
{
    static enum speech (*const steps[STAGES])(struct turn *) = {announce_keys, deal_shares,
                                                                send_update, confirm, reveal};
    const struct transcript *transcript = speaker.transcript;
    struct turn turn = {
        speaker,
        .message = json_or_fail(json_pack("{ss}", BASIS_KEY, transcript->basis[stage].text), err),
        .err = err};
    enum speech speech = turn.message ? begin_turn(&turn) : SPEECH_FAILED;
    if (speech == SPEECH_DONE)
        speech = steps[stage](&turn);
    if (speech == SPEECH_DONE && stage != STAGE_UPDATES)
        speech = done_if(store_publish_record(
            transcript->run, transcript_name(transcript, stage, speaker.member).text, turn.message,
            PUT_IF_ABSENT, err));
    account_close(&turn.account);
    json_decref(turn.message);
    return speech;
}
