#include "federation/masking.h"

#include <stdlib.h>
#include <string.h>

/* Honest members in an honest directory need a second one only after a loss. */
enum { MAX_ATTEMPTS = 100 };

static const char *const duties[PHASES] = {
    "finish", "share the keys for", "send the masked update of", "confirm who is in", "unmask"};

bool masking_start(struct masking *self, struct waiter *waiter, const struct write_ahead_log *wal,
                   const bool *sampled, struct error *err)
{
    const size_t workers = waiter->options->workers;
    *self = (struct masking){waiter, wal, sampled, .expected = allocate(workers, sizeof(bool), err),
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
    transcript_begin(&self->transcript, self->wal->run, attempt);
    self->has_told_way_on = false;
    memset(self->is_there, 0, sizeof self->is_there);
    for (size_t member = 0; member < MAX_MASKED_WORKERS; member++) {
        self->outcome[member] = SEND_DONE;
        self->has_checked_keys[member] = false;
    }
    *wait = (struct wait){MASKS_FOLDER, ""};
}

/* With the latest attempt that the ledger knows of, whatever the directory shows. */
static bool begin_round(struct masking *self, struct wait *wait, struct error *err)
{
    const struct id_range ids = self->waiter->options->ids;
    int64_t attempt = 0;
    bool read = true;
    for (int64_t id = ids.first; read && id <= ids.last; id++) {
        struct account account = {0};
        read = !self->sampled[id] || wal_account(self->wal, id, &account, err);
        if (read && wal_holds(self->wal, &account))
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
        for (enum phase phase = PHASE_KEYS; transcript->ids[member] == numbers[3] && phase < PHASES;
             phase++)
            self->is_there[phase][member] |= starts_with(name, phase_names[phase]);
}

/* A later attempt is joined once a member's signature shows that it has begun. */
static bool list(struct masking *self, struct wait *wait, struct error *err)
{
    const struct run *run = self->wal->run;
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
    return is_own_id(self->waiter->options, self->transcript.ids[member]);
}

static bool has_outcome(const struct masking *self, enum send_result outcome)
{
    for (size_t member = 0; member < self->transcript.count; member++)
        if (is_ours(self, member) && self->outcome[member] == outcome)
            return true;
    return false;
}

static bool say(struct masking *self, enum phase phase, size_t member, struct error *err)
{
    struct transcript *transcript = &self->transcript;
    const struct sender sender = {transcript, self->wal, member};
    enum send_result *outcome = &self->outcome[member];
    if (*outcome != SEND_DONE)
        return true;
    if (!self->is_there[phase][member] &&
        !file_exists(transcript->run->storage, transcript_name(transcript, phase, member).text)) {
        *outcome = check_cancelled(self->waiter->heartbeat, err) ? send_phase(sender, phase, err)
                                                                 : SEND_FAILED;
        if (*outcome == SEND_REFUSED)
            emit(transcript->run->events, EVENT_WARNING,
                 "worker %" PRId64
                 " will not help to unmask %s: it has confirmed other members before",
                 transcript->ids[member], run_describe(transcript->run).text);
    } else if (transcript->said[PHASE_KEYS][member] && !self->has_checked_keys[member]) {
        *outcome = check_own_keys(sender, err);
        self->has_checked_keys[member] = true;
    }
    self->is_there[phase][member] |= *outcome == SEND_DONE;
    return *outcome != SEND_FAILED;
}

/* What the others need of us may have been set aside since, in any phase. */
static bool say_all(struct masking *self, struct error *err)
{
    const struct transcript *transcript = &self->transcript;
    for (enum phase phase = PHASE_KEYS; phase <= transcript->phase && phase < PHASES; phase++) {
        const bool has_list = phase < transcript->phase && phase <= PHASE_UPDATES;
        FOR_EACH_MEMBER(member, transcript->members[phase + has_list])
        if (is_ours(self, member) && !say(self, phase, member, err))
            return false;
    }
    return true;
}

static bool read_phase(struct masking *self, bool has_listed, struct error *err)
{
    struct transcript *transcript = &self->transcript;
    const enum phase phase = transcript->phase;
    FOR_EACH_MEMBER(member, transcript->members[phase])
    if ((self->is_there[phase][member] || !has_listed) && !transcript_read(transcript, member, err))
        return false;
    const struct members heard = transcript_heard(transcript);
    FOR_EACH_MEMBER(member, transcript->members[phase])
    if (is_ours(self, member) && transcript->said[phase][member] && heard.text[member] != '1')
        self->outcome[member] = SEND_CONFLICT;
    return true;
}

static void mark_ids(const struct masking *self, struct members members, bool *ids)
{
    memset(ids, 0, self->waiter->options->workers * sizeof *ids);
    FOR_EACH_MEMBER(member, members)
    ids[self->transcript.ids[member]] = true;
}

/* round_timeout is for training. One who has trained gets at least its lease for each later phase.
 */
static const enum worker_state *read_worker_states(struct masking *self, struct awaited awaited,
                                                   struct wait *wait)
{
    const struct federation_options *options = self->waiter->options;
    struct quorum_rule rule = {awaited.needed, options->round_timeout_ms};
    if (self->transcript.phase > PHASE_KEYS && rule.round_timeout_ms >= 0)
        raise_to(&rule.round_timeout_ms, options->worker_timeout_ms);
    mark_ids(self, awaited.members, self->expected);
    mark_ids(self, transcript_heard(&self->transcript), self->arrived);
    const enum worker_state *states =
        worker_states(self->waiter->membership, self->expected, self->arrived);
    wait_may_end(self->waiter, wait, rule, states);
    wait->quorum.blocked |= has_outcome(self, SEND_REFUSED);
    return states;
}

/* Anyone may, and the first counts. Nobody's safety rests on that. */
static bool publish_list(const struct transcript *transcript, struct members awaited,
                         struct error *err)
{
    const struct members heard = transcript_heard(transcript);
    FOR_EACH_MEMBER(member, awaited)
    awaited.text[member] = heard.text[member];
    json_t *list = json_pack("{ss ss}", "members", awaited.text, BASIS_KEY,
                             transcript_next_basis(transcript, awaited).text);
    return store_publish_new(transcript->run, transcript_list_name(transcript).text, list,
                             PUT_IF_ABSENT, err);
}

/* Too few of this attempt's members are left, but with those who came too late there are enough. */
static bool could_do_better(struct masking *self, const struct wait *wait, enum closing closing)
{
    const struct transcript *transcript = &self->transcript;
    const struct federation_options *options = self->waiter->options;
    if (wait->blocked_ms < options->worker_timeout_ms || transcript->phase > PHASE_UPDATES ||
        (transcript->phase == PHASE_KEYS && closing == CLOSING_OPEN))
        return false;
    const enum worker_state *states = worker_states(self->waiter->membership, self->sampled, NULL);
    size_t alive = 0;
    for (size_t id = 0; id < options->workers; id++)
        alive += states[id] == DELIVERED || states[id] == AWAITED_LIVE;
    return alive >= transcript->threshold;
}

static enum inputs try_again(struct masking *self, struct wait *wait, struct error *err)
{
    const struct run *run = self->wal->run;
    const struct name round = run_describe(run);
    if (self->transcript.attempt >= MAX_ATTEMPTS) {
        error_set(err, ERROR_FAILED, 0,
                  "the masking of %s has failed %d times; the directory may be showing members "
                  "different files",
                  round.text, MAX_ATTEMPTS);
        return INPUTS_FAILED;
    }
    emit(run->events, EVENT_ROUND_RESTARTED, "the masking of %s begins again, with new keys",
         round.text);
    begin_attempt(self, self->transcript.attempt + 1, wait);
    return INPUTS_AWAITED;
}

/* A restart takes a moment, so it waits for a lease before it says so. */
static void tell_way_on(struct masking *self, const struct wait *wait,
                        const enum worker_state *states)
{
    const struct federation_options *options = self->waiter->options;
    const struct run *run = self->wal->run;
    bool *down = self->expected;
    char ids[256] = "";
    self->has_told_way_on &= wait->quorum.blocked;
    if (self->has_told_way_on || wait->blocked_ms < options->worker_timeout_ms)
        return;
    for (size_t id = 0; id < options->workers; id++)
        down[id] = states[id] > AWAITED_LIVE;
    append_ranges(ids, sizeof ids, down, options->workers);
    self->has_told_way_on = *ids;
    if (*ids)
        emit(run->events, EVENT_WARNING, BLOCKED_FOR_GOOD, ids);
}

static enum inputs wait_or_close(struct masking *self, struct awaited awaited, enum closing closing,
                                 struct wait *wait, struct error *err)
{
    const struct transcript *transcript = &self->transcript;
    const struct run *run = transcript->run;
    /* Only one with an update can open an attempt. */
    const bool takes_part = has_outcome(self, SEND_DONE) || has_outcome(self, SEND_CONFLICT);
    if (takes_part && (closing == CLOSING_CONFLICT || has_outcome(self, SEND_CONFLICT) ||
                       could_do_better(self, wait, closing)))
        return try_again(self, wait, err);
    if (has_outcome(self, SEND_LACKS_UPDATE) &&
        wait->elapsed_ms >= self->waiter->options->worker_timeout_ms)
        return INPUTS_LACK_OURS;
    const enum worker_state *states = read_worker_states(self, awaited, wait);
    if (closing == CLOSING_OPEN && transcript->phase <= PHASE_UPDATES && wait->quorum.may_close &&
        !publish_list(transcript, awaited.members, err))
        return INPUTS_FAILED;
    if (awaited.are_survivors)
        tell_way_on(self, wait, states);
    wait->folder = MASKS_FOLDER;
    wait->prefix = "";
    const struct name what = name_of("%s %s", duties[transcript->phase], run_describe(run).text);
    return wait_pause(self->waiter, wait, states, what.text, err) ? INPUTS_AWAITED : INPUTS_FAILED;
}

enum inputs masking_poll(struct masking *self, struct wait *wait, bool lists, struct error *err)
{
    struct transcript *transcript = &self->transcript;
    /* Where all rounds are kept the folder grows, so between listings messages are read by name. */
    lists |= self->wal->run->kept_rounds != UNSET;
    if ((!transcript->run && !begin_round(self, wait, err)) || (lists && !list(self, wait, err)))
        return INPUTS_FAILED;
    while (transcript->phase < PHASES) {
        struct members listed = {""};
        if (!say_all(self, err) || !read_phase(self, lists, err))
            return INPUTS_FAILED;
        const enum closing closing = transcript_close(transcript, &listed, err);
        if (closing == CLOSING_FAILED)
            return INPUTS_FAILED;
        if (closing != CLOSING_DONE)
            return wait_or_close(self,
                                 closing == CLOSING_INCOMPLETE
                                     ? (struct awaited){listed, members_count(listed)}
                                     : transcript_awaited(transcript),
                                 closing, wait, err);
        *wait = (struct wait){""};
    }
    mark_ids(self, transcript->members[PHASE_CONFIRMATIONS], self->arrived);
    wait->quorum = (struct quorum){.reached = true, .may_close = true};
    return say_all(self, err) ? INPUTS_COMPLETE : INPUTS_FAILED;
}
