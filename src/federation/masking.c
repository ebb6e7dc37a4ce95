#include "federation/masking.h"

#include <stdlib.h>
#include <string.h>

/* Honest members in an honest directory need a second one only after a loss. */
enum { MAX_ATTEMPTS = 100 };

static const char *const duties[STAGES] = {
    "finish", "share the keys for", "send the masked update of", "confirm who is in", "unmask"};

static const struct federation_options *options_of(const struct masking *self)
{
    return self->chain->waiter->options;
}

bool masking_start(struct masking *self, struct chain *chain, const struct outbox *outbox,
                   struct error *err)
{
    const size_t workers = chain->waiter->options->workers;
    *self = (struct masking){chain, outbox, .expected = allocate(workers, sizeof(bool), err),
                             .arrived = allocate(workers, sizeof(bool), err)};
    return self->expected && self->arrived;
}

void masking_release(struct masking *self)
{
    transcript_release(&self->transcript);
    free(self->expected);
    free(self->arrived);
}

void masking_forget(struct masking *self)
{
    transcript_release(&self->transcript);
}

static void begin_attempt(struct masking *self, int64_t attempt, struct wait *wait)
{
    transcript_begin(&self->transcript, self->chain->run, options_of(self)->config,
                     self->chain->sampled, attempt);
    self->at_move = self->chain->moves;
    self->has_told_way_on = false;
    memset(self->is_there, 0, sizeof self->is_there);
    for (size_t member = 0; member < MAX_MASKED_WORKERS; member++) {
        self->outcome[member] = SPEECH_DONE;
        self->has_checked_keys[member] = false;
    }
    *wait = (struct wait){MASKS_FOLDER, ""};
}

/* With the latest attempt that the ledger knows of, whatever the directory shows. */
static bool begin_round(struct masking *self, struct wait *wait, struct error *err)
{
    const struct id_range ids = options_of(self)->ids;
    int64_t attempt = 0;
    bool read = true;
    for (int64_t id = ids.first; read && id <= ids.last; id++) {
        struct account account = {0};
        read = !self->chain->sampled[id] || outbox_account(self->outbox, id, &account, err);
        if (read && outbox_holds(self->outbox, &account))
            raise_to(&attempt, account.last.attempt);
        account_close(&account);
    }
    if (read)
        begin_attempt(self, attempt, wait);
    return read;
}

static void note_file(void *context, const char *name)
{
    struct masking *self = context;
    const struct transcript *transcript = &self->transcript;
    int64_t numbers[4];
    if (!transcript_has_name(transcript, name, numbers))
        return;
    if (starts_with(name, "keys_") && ends_with(name, ".json") &&
        numbers[2] > self->latest_attempt) {
        self->latest_attempt = numbers[2];
        self->latest_id = numbers[3];
    }
    for (size_t member = 0; numbers[2] == transcript->attempt && member < transcript->count;
         member++)
        for (enum stage stage = STAGE_KEYS; transcript->ids[member] == numbers[3] && stage < STAGES;
             stage++)
            self->is_there[stage][member] |= starts_with(name, stage_names[stage]);
}

/* A later attempt is joined once a member's signature shows that it has begun. */
static bool list(struct masking *self, struct wait *wait, struct error *err)
{
    const struct run *run = self->chain->run;
    for (;;) {
        memset(self->is_there, 0, sizeof self->is_there);
        self->latest_attempt = self->transcript.attempt;
        if (!storage_list(run->storage, MASKS_FOLDER, note_file, self, err))
            return false;
        if (self->latest_attempt == self->transcript.attempt)
            return true;
        json_t *keys;
        const struct file_name name =
            file_name(MASKS_FOLDER "/keys_#_#_#_#.json", run->round, strtoll(run->parent, NULL, 16),
                      self->latest_attempt, self->latest_id);
        const enum load_result result = store_load_record(run, name.text, &keys, err);
        json_decref(keys);
        if (result != LOAD_OK)
            return result != LOAD_FAILED;
        begin_attempt(self, self->latest_attempt, wait);
    }
}

static bool is_ours(const struct masking *self, size_t member)
{
    return is_own_id(options_of(self), self->transcript.ids[member]);
}

static bool has_outcome(const struct masking *self, enum speech outcome)
{
    for (size_t member = 0; member < self->transcript.count; member++)
        if (is_ours(self, member) && self->outcome[member] == outcome)
            return true;
    return false;
}

static bool say(struct masking *self, enum stage stage, size_t member, struct error *err)
{
    struct transcript *transcript = &self->transcript;
    const struct speaker speaker = {transcript, self->outbox, self->chain, member};
    enum speech *outcome = &self->outcome[member];
    if (*outcome != SPEECH_DONE)
        return true;
    if (!self->is_there[stage][member] &&
        !file_exists(transcript->run->storage, transcript_name(transcript, stage, member).text)) {
        *outcome = check_cancelled(self->chain->waiter->heartbeat, err) ? speak(speaker, stage, err)
                                                                        : SPEECH_FAILED;
        if (*outcome == SPEECH_REFUSED)
            emit(transcript->run->events, EVENT_WARNING,
                 "worker %" PRId64
                 " will not help to unmask %s: it has confirmed other members before",
                 transcript->ids[member],
                 schedule_describe(&transcript->run->schedule, transcript->run->round).text);
    } else if (transcript->said[STAGE_KEYS][member] && !self->has_checked_keys[member]) {
        *outcome = check_own_keys(speaker, err);
        self->has_checked_keys[member] = true;
    }
    self->is_there[stage][member] |= *outcome == SPEECH_DONE;
    return *outcome != SPEECH_FAILED;
}

/* What the others need of us may have been set aside since, in any stage. */
static bool say_all(struct masking *self, struct error *err)
{
    const struct transcript *transcript = &self->transcript;
    for (enum stage stage = STAGE_KEYS; stage <= transcript->stage && stage < STAGES; stage++) {
        const bool has_list = stage < transcript->stage && stage <= STAGE_UPDATES;
        FOR_EACH_MEMBER(member, transcript->members[stage + has_list])
        if (is_ours(self, member) && !say(self, stage, member, err))
            return false;
    }
    return true;
}

static bool read_stage(struct masking *self, bool has_listed, struct error *err)
{
    struct transcript *transcript = &self->transcript;
    const enum stage stage = transcript->stage;
    FOR_EACH_MEMBER(member, transcript->members[stage])
    if ((self->is_there[stage][member] || !has_listed) && !transcript_read(transcript, member, err))
        return false;
    const struct members heard = transcript_heard(transcript);
    FOR_EACH_MEMBER(member, transcript->members[stage])
    if (is_ours(self, member) && transcript->said[stage][member] && heard.text[member] != '1')
        self->outcome[member] = SPEECH_CONFLICT;
    return true;
}

static void mark_ids(const struct masking *self, struct members members, bool *ids)
{
    memset(ids, 0, options_of(self)->workers * sizeof *ids);
    FOR_EACH_MEMBER(member, members)
    ids[self->transcript.ids[member]] = true;
}

/* round_timeout is for training. One who has trained gets at least its lease for each later stage.
 */
static const enum attendance *take_roll(struct masking *self, struct awaited awaited,
                                        struct wait *wait)
{
    const struct federation_options *options = options_of(self);
    struct quorum_rule rule = {awaited.needed, options->round_timeout_ms};
    if (self->transcript.stage > STAGE_KEYS && rule.round_timeout_ms >= 0)
        raise_to(&rule.round_timeout_ms, options->worker_timeout_ms);
    mark_ids(self, awaited.members, self->expected);
    mark_ids(self, transcript_heard(&self->transcript), self->arrived);
    const enum attendance *roll =
        membership_roll(self->chain->waiter->membership, self->expected, self->arrived);
    wait->quorum = quorum_decide(rule, roll, options->workers, wait->reached_ms);
    wait->quorum.blocked |= has_outcome(self, SPEECH_REFUSED);
    return roll;
}

/* Anyone may, and the first counts. Nobody's safety rests on that. */
static bool publish_list(const struct transcript *transcript, struct members awaited,
                         struct error *err)
{
    const struct members heard = transcript_heard(transcript);
    FOR_EACH_MEMBER(member, awaited)
    awaited.text[member] = heard.text[member];
    json_t *list = json_or_fail(json_pack("{ss ss}", "members", awaited.text, BASIS_KEY,
                                          transcript_next_basis(transcript, awaited).text),
                                err);
    const bool published =
        list && store_publish_record(transcript->run, transcript_list_name(transcript).text, list,
                                     PUT_IF_ABSENT, err);
    json_decref(list);
    return published;
}

/* Too few of this attempt's members are left, but with those who came too late there are enough. */
static bool could_do_better(struct masking *self, const struct wait *wait, enum closing closing)
{
    const struct transcript *transcript = &self->transcript;
    const struct federation_options *options = options_of(self);
    if (wait->blocked_ms < options->worker_timeout_ms || transcript->stage > STAGE_UPDATES ||
        (transcript->stage == STAGE_KEYS && closing == CLOSING_OPEN))
        return false;
    const enum attendance *roll =
        membership_roll(self->chain->waiter->membership, self->chain->sampled, NULL);
    size_t alive = 0;
    for (size_t id = 0; id < options->workers; id++)
        alive += roll[id] == DELIVERED || roll[id] == AWAITED_LIVE;
    return alive >= transcript->threshold;
}

static enum masking_turn try_again(struct masking *self, struct wait *wait, struct error *err)
{
    const struct run *run = self->chain->run;
    const struct name round = schedule_describe(&run->schedule, run->round);
    if (self->transcript.attempt >= MAX_ATTEMPTS) {
        error_set(err, ERROR_FAILED, 0,
                  "the masking of %s has failed %d times; the directory may be showing members "
                  "different files",
                  round.text, MAX_ATTEMPTS);
        return MASKING_FAILED;
    }
    emit(run->events, EVENT_ROUND_RESTARTED, "the masking of %s begins again, with new keys",
         round.text);
    begin_attempt(self, self->transcript.attempt + 1, wait);
    return MASKING_WAITED;
}

/* A restart takes a moment, so it waits for a lease before it says so. */
static void tell_way_on(struct masking *self, const struct wait *wait, const enum attendance *roll)
{
    const struct federation_options *options = options_of(self);
    const struct run *run = self->chain->run;
    bool *down = self->expected;
    char ids[256] = "";
    self->has_told_way_on &= wait->quorum.blocked;
    if (self->has_told_way_on || wait->blocked_ms < options->worker_timeout_ms)
        return;
    for (size_t id = 0; id < options->workers; id++)
        down[id] = roll[id] > AWAITED_LIVE;
    append_ranges(ids, sizeof ids, down, options->workers);
    self->has_told_way_on = *ids;
    if (*ids)
        emit(run->events, EVENT_WARNING, BLOCKED_FOR_GOOD, ids);
}

static enum masking_turn wait_or_close(struct masking *self, struct awaited awaited,
                                       enum closing closing, struct wait *wait, struct error *err)
{
    const struct transcript *transcript = &self->transcript;
    const struct run *run = transcript->run;
    /* Only one with an update can open an attempt. */
    const bool takes_part = has_outcome(self, SPEECH_DONE) || has_outcome(self, SPEECH_CONFLICT);
    if (takes_part && (closing == CLOSING_CONFLICT || has_outcome(self, SPEECH_CONFLICT) ||
                       could_do_better(self, wait, closing)))
        return try_again(self, wait, err);
    if (has_outcome(self, SPEECH_LACKS_UPDATE) &&
        wait->elapsed_ms >= options_of(self)->worker_timeout_ms)
        return MASKING_LACKS_UPDATE;
    const enum attendance *roll = take_roll(self, awaited, wait);
    if (closing == CLOSING_OPEN && transcript->stage <= STAGE_UPDATES && wait->quorum.may_close &&
        !publish_list(transcript, awaited.members, err))
        return MASKING_FAILED;
    if (awaited.are_survivors)
        tell_way_on(self, wait, roll);
    wait->folder = MASKS_FOLDER;
    wait->prefix = "";
    const struct name what = name_of("%s %s", duties[transcript->stage],
                                     schedule_describe(&run->schedule, run->round).text);
    return wait_pause(self->chain->waiter, wait, roll, what.text, err) ? MASKING_WAITED
                                                                       : MASKING_FAILED;
}

enum masking_turn masking_poll(struct masking *self, struct wait *wait, bool surveys,
                               struct error *err)
{
    struct transcript *transcript = &self->transcript;
    /* Where all rounds are kept the folder grows, so between surveys messages are read by name. */
    const bool lists = surveys || self->chain->run->kept_rounds != UNSET;
    if (((!transcript->run || self->at_move != self->chain->moves) &&
         !begin_round(self, wait, err)) ||
        (lists && !list(self, wait, err)))
        return MASKING_FAILED;
    while (transcript->stage < STAGES) {
        struct members listed = {""};
        if (!say_all(self, err) || !read_stage(self, lists, err))
            return MASKING_FAILED;
        const enum closing closing = transcript_close(transcript, &listed, err);
        if (closing == CLOSING_FAILED)
            return MASKING_FAILED;
        if (closing != CLOSING_DONE)
            return wait_or_close(self,
                                 closing == CLOSING_INCOMPLETE
                                     ? (struct awaited){listed, members_count(listed)}
                                     : transcript_awaited(transcript),
                                 closing, wait, err);
        *wait = (struct wait){""};
    }
    mark_ids(self, transcript->members[STAGE_CONFIRMATIONS], self->chain->delivered);
    return say_all(self, err) ? MASKING_COMPLETE : MASKING_FAILED;
}
