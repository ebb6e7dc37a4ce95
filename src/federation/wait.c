/* Waiting for others: never silent, and never endless. */
#include <stdlib.h>
#include <string.h>

#include "federation/internal.h"

enum { FIRST_PAUSE_MS = 2, LONGEST_PAUSE_MS = 250 };

/* A wait shorter than this is not worth a message. */
enum { QUIET_MS = 300 };

bool wait_is_over(struct federation *federation, struct wait *wait, size_t present)
{
    const struct federation_options *options = &federation->options;
    size_t missing = 0, live = 0, gone = 0;
    for (int64_t id = 0; id < options->workers; id++) {
        if (federation->missing[id]) {
            enum presence presence = presence_of(federation, id);
            missing++;
            live += presence == PRESENCE_LIVE;
            gone += presence == PRESENCE_GONE;
        }
    }
    size_t needed = min_size((size_t)options->min_workers, present + missing);
    wait->blocked = present + live < needed;
    wait->quorate = present >= needed;
    bool overdue = options->round_timeout_ms >= 0 && wait->quorate_ms >= options->round_timeout_ms;
    return wait->quorate && (gone == missing || overdue);
}

bool wait_leader_stalled(const struct federation *federation, struct wait *wait)
{
    /* Higher ids hold back longer, so that they do not all step in at once. */
    int64_t timeout = federation->options.worker_timeout_ms;
    wait->ready = true;
    return wait->ready_ms >=
           timeout + federation->options.first_id * (int64_t)min_size((size_t)timeout / 4, 1000);
}

static bool describe(struct federation *federation, const char *what, char *text, size_t size,
                     struct error *err)
{
    bool *not_running = allocate(federation->workers, sizeof *not_running, err);
    if (!not_running)
        return false;
    size_t missing = 0, down = 0;
    int64_t failed = -1;
    for (int64_t id = 0; id < federation->options.workers; id++) {
        not_running[id] = federation->missing[id] && presence_of(federation, id) != PRESENCE_LIVE;
        missing += federation->missing[id];
        down += not_running[id];
        failed = not_running[id] && *presence_failure(federation, id) ? id : failed;
    }
    append_text(text, size, "waiting for worker%s ", missing == 1 ? "" : "s");
    append_ranges(text, size, federation->missing, federation->workers);
    append_text(text, size, " to %s%s", what, down > 0 ? "; not running: " : "");
    append_ranges(text, size, not_running, federation->workers);
    if (failed >= 0)
        append_text(text, size, " (%" PRId64 " failed: %s)", failed,
                    presence_failure(federation, failed));
    free(not_running);
    return true;
}

static void run_timer(int64_t *timer_ms, bool running, int64_t passed_ms)
{
    *timer_ms = running ? *timer_ms + passed_ms : 0;
}

static bool speak_up(struct federation *federation, struct wait *wait, const char *what,
                     struct error *err)
{
    const struct federation_hooks *hooks = &federation->options.hooks;
    char text[sizeof wait->text] = "";
    if (!run_confirm(federation, err) || !describe(federation, what, text, sizeof text, err))
        return false;
    if (wait->blocked && wait->blocked_ms >= federation->options.give_up_ms)
        return fail(
            err,
            "gave up after %.0f s of %s. Start the missing workers and this one again to resume",
            (double)wait->blocked_ms / 1000, text);
    if (strcmp(text, wait->text) != 0) {
        memcpy(wait->text, text, sizeof text);
        federation_report(federation, "waiting", json_pack("{ss}", "text", make_printable(text)));
        if (hooks->waiting)
            hooks->waiting(hooks->context, text);
    }
    return true;
}

bool wait_pause(struct federation *federation, struct wait *wait, const char *what,
                struct error *err)
{
    const int64_t start = now_ms(federation);
    if (!federation_may_go_on(federation, err) ||
        (wait->elapsed_ms >= QUIET_MS && !speak_up(federation, wait, what, err)))
        return false;

    wait->pause_ms = (int64_t)min_size(max_size((size_t)wait->pause_ms * 3 / 2, FIRST_PAUSE_MS),
                                       LONGEST_PAUSE_MS);
    federation->directory->calls->wait(federation->directory, wait->folder, wait->prefix,
                                       wait->pause_ms);
    /* Time spent suspended is nobody else's fault. */
    int64_t passed = now_ms(federation) - start;
    int64_t counted = (int64_t)min_size((size_t)passed, (size_t)8 * LONGEST_PAUSE_MS);
    run_timer(&wait->blocked_ms, wait->blocked, counted);
    run_timer(&wait->quorate_ms, wait->quorate, counted);
    run_timer(&wait->ready_ms, wait->ready, counted);
    wait->ready = false;
    wait->elapsed_ms += passed;
    federation->totals.waiting_ms += passed;
    return true;
}

bool wait_for_leader(struct federation *federation, struct wait *wait, int64_t leader,
                     const char *what, struct error *err)
{
    for (int64_t id = 0; id < federation->options.workers; id++)
        federation->missing[id] = id == leader;
    return wait_pause(federation, wait, what, err);
}

/* For work that we cannot do. Nothing shows who can, so even live workers do not stop the clock. */
static bool wait_for_anyone(struct federation *federation, struct wait *wait, const char *what,
                            struct error *err)
{
    wait->blocked = true;
    for (int64_t id = 0; id < federation->options.workers; id++)
        federation->missing[id] = !is_own_id(federation, id);
    return wait_pause(federation, wait, what, err);
}

bool federation_see_done(struct federation *federation, const struct duty *duty, struct error *err)
{
    struct wait wait = {.folder = "", .prefix = duty->prefix};
    for (bool done = false;;) {
        if (!survey_directory(federation, err) || !duty->check(duty->context, &done, err))
            return false;
        if (done)
            return true;
        if (!duty->perform) {
            if (!wait_for_anyone(federation, &wait, duty->what, err))
                return false;
            continue;
        }
        int64_t leader = presence_leader(federation, NULL);
        if (is_own_id(federation, leader) || wait_leader_stalled(federation, &wait))
            return run_confirm(federation, err) && duty->perform(duty->context, err);
        if (!wait_for_leader(federation, &wait, leader, duty->what, err))
            return false;
    }
}
