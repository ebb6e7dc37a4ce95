#include "federation/waiter.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum { FIRST_PAUSE_MS = 2, LONGEST_PAUSE_MS = 250 };

/* A wait shorter than this is not worth a message. */
enum { QUIET_MS = 300 };

enum { LISTING_MS_PER_FILE = 10 };

bool wait_calls_for_listing(const struct waiter *self, struct wait *wait)
{
    /* The directory has two rounds of updates, and the metrics of all. */
    const size_t files = 2 * self->options->workers + (size_t)(self->run->round + 1),
                 gap_ms = min_size(max_size(LISTING_MS_PER_FILE * files, QUIET_MS),
                                   (size_t)self->options->worker_timeout_ms / 4);
    if (wait->elapsed_ms - wait->listed_ms < (int64_t)gap_ms)
        return false;
    wait->listed_ms = wait->elapsed_ms;
    return true;
}

bool wait_may_end(const struct waiter *self, struct wait *wait, struct quorum_rule rule,
                  const enum worker_state *states)
{
    wait->quorum = quorum_decide(rule, states, self->options->workers, wait->reached_ms);
    return wait->quorum.may_close;
}

bool wait_leader_stalled(const struct waiter *self, struct wait *wait, int64_t leader)
{
    const struct member *member = &self->membership->members[leader];
    if (member->work != wait->leader_work)
        wait->ready_ms = 0;
    wait->leader_work = member->work;
    wait->ready = true;
    /* Higher ids hold back longer, so that they do not all step in at once. */
    const int64_t lease = peer_lease_ms(&member->peer, self->options->worker_timeout_ms);
    return wait->ready_ms >=
           lease + self->options->ids.first * (int64_t)min_size((size_t)lease / 4, 1000);
}

/* With their names, if they are few. */
static void append_sites(const struct waiter *self, const bool *chosen, char *text, size_t size)
{
    char names[128] = "";
    append_ranges(text, size, chosen, self->options->workers);
    for (size_t id = 0; id < self->options->workers; id++)
        if (chosen[id] && *membership_name(self->membership, id))
            append_text(names, sizeof names, "%s%s", *names ? ", " : "",
                        membership_name(self->membership, id));
    if (*names && strlen(names) + 1 < sizeof names)
        append_text(text, size, " (%s)", names);
}

/* Writes the text, and returns how many of the awaited are not running. `marks` has two for each
 * id. */
static size_t describe(const struct waiter *self, const enum worker_state *states, const char *what,
                       bool *marks, char *text, size_t size)
{
    const size_t workers = self->options->workers;
    const struct member *members = self->membership->members;
    bool *awaited = marks, *down = marks + workers;
    size_t awaited_count = 0, down_count = 0, failed = workers;
    for (size_t id = 0; id < workers; id++) {
        awaited_count += awaited[id] = is_awaited(states[id]);
        down_count += down[id] = awaited[id] && states[id] != AWAITED_LIVE;
        failed = down[id] && *members[id].failure ? id : failed;
    }
    append_text(text, size, "waiting for %s",
                awaited_count == 0   ? "the others"
                : awaited_count == 1 ? "worker "
                                     : "workers ");
    append_sites(self, awaited, text, size);
    append_text(text, size, " to %s%s", what, down_count > 0 ? "; not running: " : "");
    append_sites(self, down, text, size);
    if (failed < workers)
        append_text(text, size, " (%zu failed: %s)", failed, members[failed].failure);
    make_printable(text);
    return down_count;
}

static bool report(struct waiter *self, struct wait *wait, const enum worker_state *states,
                   const char *what, struct error *err)
{
    char text[sizeof wait->text] = "";
    bool *marks = run_confirm(self->run, err) ? allocate(2, self->options->workers, err) : NULL;
    if (!marks)
        return false;
    const size_t down = describe(self, states, what, marks, text, sizeof text);
    free(marks);
    if (wait->quorum.blocked && wait->blocked_ms >= self->options->give_up_ms)
        return fail(
            err,
            "gave up after %.0f s of %s. Start the missing workers and this one again to resume",
            (double)wait->blocked_ms / 1000, text);
    if (strcmp(text, wait->text) != 0) {
        memcpy(wait->text, text, sizeof text);
        heartbeat_report(self->heartbeat, "waiting", text);
        emit(self->run->events, down > 0 ? EVENT_BLOCKED : EVENT_WAITING, "%s", text);
    }
    return true;
}

static void run_timer(int64_t *timer_ms, bool running, int64_t passed_ms)
{
    *timer_ms = running ? *timer_ms + passed_ms : 0;
}

bool wait_quietly(struct waiter *self, struct wait *wait, struct error *err)
{
    struct storage *storage = self->run->storage;
    const int64_t start = storage_now_ms(storage);
    heartbeat_set_working(self->heartbeat, false);
    if (!check_cancelled(self->heartbeat, err))
        return false;
    wait->pause_ms = (int64_t)min_size(max_size((size_t)wait->pause_ms * 3 / 2, FIRST_PAUSE_MS),
                                       LONGEST_PAUSE_MS);
    storage->type->wait(storage, wait->folder, wait->prefix, storage_pace(storage, wait->pause_ms));
    /* Time spent suspended is nobody else's fault. */
    int64_t passed = storage_now_ms(storage) - start;
    int64_t counted = (int64_t)min_size((size_t)passed, (size_t)8 * LONGEST_PAUSE_MS);
    run_timer(&wait->blocked_ms, wait->quorum.blocked, counted);
    run_timer(&wait->reached_ms, wait->quorum.reached, counted);
    run_timer(&wait->ready_ms, wait->was_ready, counted);
    wait->elapsed_ms += passed;
    self->total_ms += passed;
    return true;
}

bool wait_pause(struct waiter *self, struct wait *wait, const enum worker_state *states,
                const char *what, struct error *err)
{
    wait->was_ready = wait->ready;
    wait->ready = false;
    return check_cancelled(self->heartbeat, err) &&
           (wait->elapsed_ms < QUIET_MS || report(self, wait, states, what, err)) &&
           wait_quietly(self, wait, err);
}

bool wait_for_leader(struct waiter *self, struct wait *wait, int64_t leader, const char *what,
                     struct error *err)
{
    return wait_pause(self, wait, worker_state_of_one(self->membership, leader), what, err);
}

static bool perform(const struct waiter *self, const struct leader_task *task, struct error *err)
{
    heartbeat_set_working(self->heartbeat, true);
    const bool done = run_confirm(self->run, err) && task->perform(task->context, err);
    heartbeat_set_working(self->heartbeat, false);
    return done;
}

bool run_once(struct waiter *self, const struct leader_task *task, struct error *err)
{
    /* Nothing shows who can do what we cannot, so then even live workers do not stop the clock. */
    struct wait wait = {"", task->prefix, .quorum.blocked = !task->perform};
    for (bool done = false;;) {
        const int64_t leader = membership_leader(self->membership, NULL);
        const bool falls_to_us = task->perform && (is_own_id(self->options, leader) ||
                                                   wait_leader_stalled(self, &wait, leader));
        if ((falls_to_us || wait_calls_for_listing(self, &wait)) &&
            !folder_refresh(self->run->storage, "", err))
            return false;
        if (!task->check(task->context, &done, err))
            return false;
        if (done || falls_to_us)
            return done || perform(self, task, err);
        const enum worker_state *states = task->perform
                                              ? worker_state_of_one(self->membership, leader)
                                              : worker_states(self->membership, NULL, NULL);
        if (!wait_pause(self, &wait, states, task->what, err))
            return false;
    }
}
