#include "federation/allreduce.h"

#include <stdlib.h>

#include "aggregate/sum.h"
#include "base/text.h"
#include "update/update.h"

static int64_t own_id(const struct allreduce *self)
{
    return self->chain->options->ids.first;
}

static int64_t workers_of(const struct allreduce *self)
{
    return (int64_t)self->chain->options->workers;
}

bool allreduce_start(struct allreduce *self, struct chain *chain, struct error *err)
{
    *self = (struct allreduce){chain};
    self->latest = allocate((size_t)workers_of(self), sizeof *self->latest, err);
    self->arrived = allocate((size_t)workers_of(self), sizeof *self->arrived, err);
    return self->latest && self->arrived;
}

void allreduce_release(struct allreduce *self)
{
    free(self->latest);
    free(self->arrived);
    free(self->sums.data);
    free(self->incoming.data);
}

struct attempts {
    struct allreduce *allreduce;
    int64_t highest, own; /* Among this round's messages; -1 if there are none. */
    bool remove_earlier;  /* Remove our own messages of earlier attempts. */
};

static void note_message(void *context, const char *name)
{
    struct attempts *seen = context;
    struct allreduce *self = seen->allreduce;
    const struct run *run = self->chain->run;
    int64_t numbers[4];
    if (!match_numbers(name, MESSAGE_PATTERN, numbers) || numbers[0] != run->round ||
        numbers[3] >= workers_of(self))
        return;
    const int64_t attempt = numbers[1], sequence = numbers[2], id = numbers[3];
    raise_to(&seen->highest, attempt);
    if (id == own_id(self))
        raise_to(&seen->own, attempt);
    if (attempt == self->attempt)
        raise_to(&self->latest[id], sequence);
    if (seen->remove_earlier && id == own_id(self) && attempt < self->attempt)
        storage_remove(run->storage, file_name_in(STEPS_FOLDER, name).text);
}

static bool list(struct allreduce *self, bool remove_earlier, struct attempts *seen,
                 struct error *err)
{
    *seen = (struct attempts){self, -1, -1, remove_earlier};
    return storage_list(self->chain->run->storage, STEPS_FOLDER, note_message, seen, err);
}

bool allreduce_is_restarted(struct allreduce *self, bool *restarted, struct error *err)
{
    struct attempts seen;
    const bool listed = list(self, false, &seen, err);
    *restarted = seen.highest > self->attempt;
    return listed;
}

bool allreduce_begin_round(struct allreduce *self, struct error *err)
{
    const struct run *run = self->chain->run;
    struct attempts seen;
    if (!list(self, false, &seen, err))
        return false;
    bool unusable = seen.own == seen.highest || (self->spoiled && self->attempt == seen.highest);
    self->attempt = seen.highest + unusable;
    self->sequence = self->oldest_kept = 0;
    self->has_sent = self->spoiled = false;
    for (int64_t id = 0; id < workers_of(self); id++)
        self->latest[id] = -1;
    if (self->attempt > 0)
        emit(run->events, EVENT_ROUND_RESTARTED,
             "%s begins again, since a worker has lost its place in it", run_describe(run).text);
    return true;
}

static struct file_name message_name(const struct allreduce *self, int64_t sequence, int64_t id)
{
    return file_name(STEPS_FOLDER "/" MESSAGE_PATTERN, self->chain->run->round, self->attempt,
                     sequence, id);
}

/* Whoever has sent a later message has finished reading the earlier ones. */
static void remove_read_messages(struct allreduce *self)
{
    int64_t slowest = self->sequence;
    for (int64_t id = 0; id < workers_of(self); id++)
        slowest = self->latest[id] < slowest ? self->latest[id] : slowest;
    for (; self->oldest_kept < slowest; self->oldest_kept++)
        storage_remove(self->chain->run->storage,
                       message_name(self, self->oldest_kept, own_id(self)).text);
}

static bool send(struct allreduce *self, struct checkpoint *message, struct error *err)
{
    struct run *run = self->chain->run;
    const bool first = !self->has_sent;
    self->has_sent = true;
    if (!check_not_diverged(message, err) || !store_label(run, message, err) ||
        !store_publish(run, message_name(self, self->sequence, own_id(self)).text, message,
                       PUT_REPLACE | PUT_UNSYNCED, err))
        return false;
    /* Until the new attempt has a message of ours, the old ones show that we need a new one. */
    return !first || list(self, true, &(struct attempts){0}, err);
}

static bool await_message(struct allreduce *self, const bool *sources, int64_t from,
                          struct wait *wait, bool *abandoned, struct error *err)
{
    struct waiter *waiter = self->chain->waiter;
    while (self->latest[from] < self->sequence) {
        if (!allreduce_is_restarted(self, abandoned, err))
            return false;
        if (*abandoned || self->latest[from] >= self->sequence)
            return true;
        /* If we are repeating a round for another's sake, it may have been closed without us. */
        if (wait->pause_ms > 50 && !chain_follow(self->chain, abandoned, err))
            return false;
        if (*abandoned)
            return true;
        for (int64_t id = 0; id < workers_of(self); id++)
            self->arrived[id] = id == own_id(self) || self->latest[id] >= self->sequence;
        const enum worker_state *states = worker_states(waiter->membership, sources, self->arrived);
        const struct name what = name_of("send exchange %" PRId64 " of %s", self->sequence,
                                         run_describe(waiter->run).text);
        /* The wait may not end so, but this tells when to give up. */
        wait_may_end(waiter, wait, usual_quorum(waiter->options), states);
        if (!wait_pause(waiter, wait, states, what.text, err))
            return false;
    }
    return true;
}

static bool receive(struct allreduce *self, int64_t id, struct checkpoint *message, bool *abandoned,
                    struct error *err)
{
    struct run *run = self->chain->run;
    const enum load_result result =
        store_load(run, message_name(self, self->sequence, id).text, run->round, message, err);
    if (result == LOAD_FAILED)
        return false;
    run->bytes_received += result == LOAD_OK ? message->file_bytes : 0;
    *abandoned = self->spoiled = result != LOAD_OK || !store_follows_parent(run, message);
    return !*abandoned || chain_reload(self->chain, &(bool){false}, err);
}

static struct tensor tensor_of(float *values, size_t count)
{
    static char name[] = "values";
    return (struct tensor){name, dtype_f32, 1, {count}, count, count * sizeof *values, values};
}

/* `message` has one tensor, and serves to send and then to receive. */
static bool exchange(struct allreduce *self, const bool *sources, float *values, size_t count,
                     struct checkpoint *message, bool *abandoned, struct error *err)
{
    /* Only a message opens an attempt, so a worker that begins one by listening sends an empty one.
     */
    const bool speaks = sources[own_id(self)], announces = self->attempt > 0 && !self->has_sent;
    *message->tensors = tensor_of(values, speaks ? count : 0);
    if ((speaks || announces) && !send(self, message, err))
        return false;

    struct wait wait = {STEPS_FOLDER, ""};
    double *sums = (void *)self->sums.data;
    size_t taken = 0;
    *message->tensors = tensor_of((void *)self->incoming.data, count);
    for (int64_t id = 0; id < workers_of(self); id++) {
        if (!sources[id])
            continue;
        const bool own = id == own_id(self);
        if (!own && !await_message(self, sources, id, &wait, abandoned, err))
            return false;
        if (!own && !*abandoned && !receive(self, id, message, abandoned, err))
            return false;
        if (*abandoned)
            return true;
        sum_add(dtype_f32, sums, own ? values : message->tensors->data, count, 1, taken++ == 0);
    }
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(sums[i] / (double)taken);
    remove_read_messages(self);
    self->sequence++;
    return true;
}

bool allreduce_mean(struct allreduce *self, const bool *sources, float *values, size_t count,
                    bool *abandoned, struct error *err)
{
    *abandoned = false;
    if (!check_cancelled(self->chain->waiter->heartbeat, err) ||
        !bytes_reserve(&self->sums, count * sizeof(double), err) ||
        !bytes_reserve(&self->incoming, count * sizeof *values, err))
        return false;
    struct checkpoint message = {&(struct tensor){0}, 1,
                                 .metadata = json_or_fail(json_object(), err)};
    const bool done =
        message.metadata && exchange(self, sources, values, count, &message, abandoned, err);
    json_decref(message.metadata);
    return done;
}
