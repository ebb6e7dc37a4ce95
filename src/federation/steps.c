/* Averaging inside a round, without a leader: each worker publishes a message and reads those it
 * needs. Messages are removed as soon as all have read them, so a restarted worker cannot catch up.
 * It opens a new *attempt* at the round instead, which everyone joins from the round's start. */
#include <stdio.h>
#include <string.h>

#include "aggregate/sum.h"
#include "federation/internal.h"

struct attempts {
    struct federation *federation;
    int64_t highest, own; /* Among this round's messages; -1 if there are none. */
    bool remove_earlier;  /* Remove our own messages of earlier attempts. */
};

static void raise_to(int64_t *value, int64_t least)
{
    if (*value < least)
        *value = least;
}

static void note_message(void *context, const char *name)
{
    struct attempts *seen = context;
    struct federation *federation = seen->federation;
    int64_t numbers[4];
    if (!match_numbers(name, MESSAGE_PATTERN, numbers) || numbers[0] != federation->round ||
        numbers[3] >= federation->options.workers)
        return;
    const int64_t attempt = numbers[1], sequence = numbers[2], id = numbers[3];
    raise_to(&seen->highest, attempt);
    if (is_own_id(federation, id))
        raise_to(&seen->own, attempt);
    if (attempt == federation->steps.attempt)
        raise_to(&federation->steps.latest[id], sequence);
    if (seen->remove_earlier && is_own_id(federation, id) && attempt < federation->steps.attempt)
        remove_file(federation, file_name_in(STEPS_FOLDER, name).text);
}

static bool look(struct federation *federation, bool remove_earlier, struct attempts *seen,
                 struct error *err)
{
    *seen = (struct attempts){federation, -1, -1, remove_earlier};
    return directory_list(federation->directory, STEPS_FOLDER, note_message, seen, err);
}

bool steps_restarted(struct federation *federation, bool *restarted, struct error *err)
{
    struct attempts seen = {0};
    if (federation->options.stepped && !look(federation, false, &seen, err))
        return false;
    *restarted = seen.highest > federation->steps.attempt;
    if (*restarted)
        federation->sent.model = NULL;
    return true;
}

bool federation_begin_steps(struct federation *federation, struct error *err)
{
    struct steps *steps = &federation->steps;
    struct attempts seen;
    if (!look(federation, false, &seen, err))
        return false;
    bool unusable = seen.own == seen.highest || (steps->spoiled && steps->attempt == seen.highest);
    steps->attempt = seen.highest + unusable;
    steps->spoiled = false;
    steps->sequence = steps->oldest_kept = 0;
    steps->has_sent = false;
    for (size_t id = 0; id < federation->workers; id++)
        steps->latest[id] = -1;
    if (steps->attempt > 0)
        notify(federation,
               "round %" PRId64 " begins again, since a worker has lost its place in it",
               federation->round);
    return true;
}

static struct file_name message_name(const struct federation *federation, int64_t sequence,
                                     int64_t id)
{
    return file_name(STEPS_FOLDER "/" MESSAGE_PATTERN, federation->round, federation->steps.attempt,
                     sequence, id);
}

/* Whoever has sent a later message has finished reading the earlier ones. */
static void remove_read_messages(struct federation *federation)
{
    struct steps *steps = &federation->steps;
    int64_t slowest = steps->sequence;
    for (size_t id = 0; id < federation->workers; id++)
        slowest = steps->latest[id] < slowest ? steps->latest[id] : slowest;
    for (; steps->oldest_kept < slowest; steps->oldest_kept++)
        remove_file(
            federation,
            message_name(federation, steps->oldest_kept, federation->options.first_id).text);
}

static bool send(struct federation *federation, struct checkpoint *message, struct error *err)
{
    struct steps *steps = &federation->steps;
    struct attempts seen;
    bool first = !steps->has_sent;
    steps->has_sent = true;
    if (!checkpoint_check_finite(message, err))
        return fail(err, "training has diverged, so nothing is published; lower learning_rate");
    /* Until the new attempt has a message of ours, the old ones show that we need a new one. */
    return store_label(federation, message, err) &&
           store_publish(
               federation,
               message_name(federation, steps->sequence, federation->options.first_id).text,
               message, PUBLISH_REPLACE | PUBLISH_UNSYNCED, err) &&
           (!first || look(federation, true, &seen, err));
}

/* Only a message opens an attempt, so a worker that begins one by listening sends an empty one. */
static bool must_announce(const struct steps *steps)
{
    return steps->attempt > 0 && !steps->has_sent;
}

static bool await_message(struct federation *federation, const bool *sources, int64_t from,
                          struct wait *wait, bool *interrupted, struct error *err)
{
    struct steps *steps = &federation->steps;
    char what[64];
    snprintf(what, sizeof what, "send exchange %" PRId64 " of round %" PRId64, steps->sequence,
             federation->round);
    for (struct attempts seen; steps->latest[from] < steps->sequence;) {
        if (!look(federation, false, &seen, err))
            return false;
        *interrupted = seen.highest > steps->attempt;
        if (*interrupted || steps->latest[from] >= steps->sequence)
            return true;
        /* If we are repeating a round for another's sake, it may have been closed without us. */
        if (wait->pause_ms > 50 && !head_follow(federation, interrupted, err))
            return false;
        for (int64_t id = 0; id < federation->options.workers; id++)
            federation->missing[id] =
                sources[id] && !is_own_id(federation, id) && steps->latest[id] < steps->sequence;
        wait_is_over(federation, wait, 0);
        if (*interrupted || !wait_pause(federation, wait, what, err))
            return *interrupted;
    }
    return true;
}

static bool receive(struct federation *federation, int64_t id, struct checkpoint *message,
                    bool *interrupted, struct error *err)
{
    const struct file_name name = message_name(federation, federation->steps.sequence, id);
    if (store_load(federation, name.text, federation->round, message, err)) {
        *interrupted = strcmp(checkpoint_text(message, "parent"), head_checksum(federation)) != 0;
    } else {
        *interrupted = true;
        if (store_judge(federation, name.text, err) == FOUND_ERROR)
            return false;
    }
    bool moved;
    federation->steps.spoiled = *interrupted;
    return !*interrupted || head_reload(federation, &moved, err);
}

static struct tensor tensor_of(float *values, size_t count)
{
    static char name[] = "values";
    return (struct tensor){name, dtype_f32, 1, {count}, count, count * sizeof *values, values};
}

bool federation_share(struct federation *federation, const bool *sources, float *values,
                      size_t count, bool *interrupted, struct error *err)
{
    struct steps *steps = &federation->steps;
    const bool speaks = sources[federation->options.first_id];
    struct tensor tensor = tensor_of(values, speaks ? count : 0);
    struct checkpoint message = {&tensor, 1, .metadata = json_object()};
    struct wait wait = {.folder = STEPS_FOLDER, .prefix = ""};
    size_t taken = 0;
    *interrupted = false;
    bool going = federation_may_go_on(federation, err) &&
                 bytes_reserve(&steps->sums, count * sizeof(double), err) &&
                 bytes_reserve(&steps->incoming, count * sizeof *values, err) &&
                 (!(speaks || must_announce(steps)) || send(federation, &message, err));

    double *sums = (void *)steps->sums.data;
    tensor = tensor_of((void *)steps->incoming.data, count);
    for (int64_t id = 0; going && !*interrupted && id < federation->options.workers; id++) {
        if (sources[id] && !is_own_id(federation, id))
            going = await_message(federation, sources, id, &wait, interrupted, err) &&
                    (*interrupted || receive(federation, id, &message, interrupted, err));
        if (sources[id] && going && !*interrupted)
            sum_add(dtype_f32, sums, is_own_id(federation, id) ? values : tensor.data, count, 1,
                    taken++ == 0);
    }
    json_decref(message.metadata);
    if (going && !*interrupted) {
        sum_finish(dtype_f32, values, sums, count, (double)taken);
        remove_read_messages(federation);
        steps->sequence++;
    }
    return going;
}
