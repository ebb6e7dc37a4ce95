#include "site/agent.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/terminal.h"
#include "run/names.h"
#include "site/process.h"
#include "site/terms.h"

#define LOCK_FILE "agent.lock"
#define OWN_LOG "its own log says why"
#define CONFIG_FILE "worker.yml"

enum { TICK_MS = 50, MAX_CRASHES = 20, MAX_FAILURES = 3, MAX_ERRORS_IF_ONCE = 8 };

/* Between looks at the queue. In a bucket each is a request. */
static const double first_pause = 0.25, folder_pause = 1, bucket_pause = 15;

struct agent {
    struct agent_options options;
    struct site site;
    struct storage *queue;
    int64_t number; /* Of the study in hand. */
    bool has_failed, is_at_end;
};

/* One study's course. */
struct course {
    struct agent *agent;
    struct submission submission;
    struct terms terms;
    struct process worker;
    size_t crashes, failures;
    double start_at;
    bool is_outdated; /* The policy has changed since the study was examined. */
};

static double longest_pause(const struct agent *self)
{
    return self->queue->slowness > 0 ? bucket_pause : folder_pause;
}

static bool tick(const struct agent *self, struct error *err)
{
    poll(NULL, 0, TICK_MS);
    return !*self->options.stop || fail_stopped(err);
}

static bool rest(const struct agent *self, double seconds, struct error *err)
{
    for (const double end = clock_seconds() + seconds; clock_seconds() < end;)
        if (!tick(self, err))
            return false;
    return true;
}

static void say(const struct course *self, const char *what, const char *reason)
{
    const char *title = submission_title(&self->submission);
    terminal_say(TONE_PLAIN, "%s: study %" PRId64 "%s%.200s: %s%s%s",
                 self->agent->site.own->site_name, self->submission.number, *title ? ", " : "",
                 title, what, *reason ? ": " : "", reason);
}

static enum state own_state(const struct course *self)
{
    return self->submission.answers[self->submission.own_id].state;
}

static bool answer(struct course *self, enum state state, const char *reason, struct error *err)
{
    if (state_is_final(state))
        process_stop(&self->worker);
    if (state > own_state(self))
        say(self, state_name(state), reason);
    self->agent->has_failed |= state == FAILED;
    return submission_answer(&self->submission, state, reason, err);
}

struct tally {
    int64_t accepted, finished, gone;
};

static struct tally count_sites(const struct submission *submission)
{
    struct tally tally = {0};
    for (size_t id = 0; id < submission->roster->count; id++) {
        const enum state state = submission->answers[id].state;
        tally.accepted += state == ACCEPTED;
        tally.finished += state == FINISHED;
        tally.gone += state_is_final(state) && state != FINISHED;
    }
    return tally;
}

/* A study may wait for days. */
static bool notice_changes(struct course *self)
{
    const struct site *site = &self->agent->site;
    struct site now;
    self->is_outdated = !site_open(&now, site->dir, &(struct error){0}) ||
                        !json_equal(now.policy, site->policy) ||
                        !rosters_agree(&now.roster, &site->roster);
    site_close(&now);
    return self->is_outdated;
}

static bool find_in_run(const struct course *self, const char *name, bool *found, struct error *err)
{
    char *path = format_text(
        err, "%s/%s%s", self->terms.config->shared_dir,
        study_is_statistics(self->submission.envelope.body) ? STATISTICS_FOLDER "/" : "", name);
    struct input input = {0};
    *found = path && input_open(&input, user_paths(), path, err);
    input_close(&input);
    free(path);
    return *found || err->code == ENOENT;
}

static bool start_worker(struct course *self, struct tally sites, struct error *err)
{
    const struct agent *agent = self->agent;
    bool has_run = true;
    if (notice_changes(self))
        return true;
    if (sites.finished > 0 && !find_in_run(self, RUN_FILE, &has_run, err))
        return false;
    if (!has_run)
        return answer(self, STOPPED, "its run has been removed", err);
    const bool counts = study_is_statistics(self->submission.envelope.body);
    json_t *engine = json_pack("[ss*ss]", counts ? agent->options.data : agent->options.worker,
                               counts ? "statistics" : NULL, "--config", CONFIG_FILE);
    say(self, counts ? "counting" : "training", "");
    const bool started =
        json_or_fail(engine, err) && terms_add_note(&self->terms, NOTE_BEGUN, err) &&
        file_publish_json(user_paths(), CONFIG_FILE, self->terms.keys, PUT_REPLACE, err) &&
        process_start(&self->worker, self->terms.command ? self->terms.command : engine,
                      CONFIG_FILE, agent->site.id, err);
    json_decref(engine);
    return started;
}

/* Its message may name this site's files, so that stays here. An outage of the store is no fault of
 * the worker's, so the queue is tried first. */
static bool handle_exit(struct course *self, int status, struct error *err)
{
    const bool is_alone = self->terms.config->exchange == EXCHANGE_NONE;
    bool has_result = false; /* A trainer can exit with 0 without having taken part. */
    if (!submission_listen(&self->submission, err) ||
        (status == 0 &&
         !find_in_run(self,
                      study_is_statistics(self->submission.envelope.body)
                          ? STATISTICS_FILE
                          : final_model_name(is_alone ? self->agent->site.id : -1).text,
                      &has_result, err)))
        return false;
    if (has_result)
        return answer(self, FINISHED, "", err);
    if (WIFSIGNALED(status) ? ++self->crashes > MAX_CRASHES : ++self->failures == MAX_FAILURES)
        return answer(self, FAILED,
                      status == 0 ? "its trainer has ended without a final model" : OWN_LOG, err);
    self->start_at = clock_seconds() + (double)self->failures;
    return true;
}

/* Does what the answers and the notes call for now. */
static bool act(struct course *self, struct error *err)
{
    const struct config *config = self->terms.config;
    const bool is_approved =
        strcmp(json_text_at(self->agent->site.policy, "approve"), "auto") == 0 ||
        terms_has_note(&self->terms, NOTE_APPROVED);
    const struct tally sites = count_sites(&self->submission);
    int status;
    if (process_has_ended(&self->worker, &status))
        return handle_exit(self, status, err);
    if (terms_has_note(&self->terms, NOTE_WITHDRAWN))
        return answer(self, WITHDRAWN, "", err);
    if (self->submission.is_cancelled)
        return answer(self, STOPPED, "it was cancelled", err);
    if (config_drawn_workers(config) - sites.gone < config_quorum(config))
        return self->failures > 0 ? answer(self, FAILED, OWN_LOG, err)
                                  : answer(self, STOPPED, "too few sites are left", err);
    self->agent->is_at_end = !is_approved && self->agent->options.once;
    if (!is_approved)
        return answer(self, PENDING, "it awaits fedavg_site approve", err);
    /* Nothing leaves, and no budget is spent, until enough have accepted. */
    return answer(self, ACCEPTED, "", err) &&
           (self->worker.pid > 0 || sites.accepted + sites.finished < config_min_workers(config) ||
            clock_seconds() < self->start_at || start_worker(self, sites, err));
}

/* A worker outlasts an outage by itself, so a look that fails does not end it. */
static bool follow(struct course *self, struct error *err)
{
    double pause = first_pause, looked_at = clock_seconds();
    while (act(self, err)) {
        if (state_is_final(own_state(self)) || self->agent->is_at_end || self->is_outdated)
            return true;
        if (!tick(self->agent, err))
            return false;
        if (clock_seconds() < looked_at + pause)
            continue;
        if (self->worker.pid == 0 && notice_changes(self))
            return true;
        if (!submission_listen(&self->submission, err) && self->worker.pid == 0)
            return false;
        pause = fmin(1.5 * pause, longest_pause(self->agent));
        looked_at = clock_seconds();
    }
    return false;
}

static bool take_part(struct course *self, struct error *err)
{
    struct submission *submission = &self->submission;
    if (submission->own_id < 0) {
        say(self, "passed over", submission->fault.message);
        return true;
    }
    if (!submission_listen(submission, err))
        return false;
    if (state_is_final(own_state(self)))
        return true;
    if (terms_examine(&self->terms, submission, err))
        return note_study_in_hand(submission, err) && follow(self, err);
    const struct error reason = *err;
    return reason.kind == ERROR_USAGE && answer(self, DECLINED, reason.message, err);
}

/* The policy and the roster are read afresh for each look, so that a change needs no restart. */
static bool connect_site(struct agent *self, struct error *err)
{
    struct site site;
    if (!site_open(&site, ".", err)) {
        site_close(&site);
        return false;
    }
    if (self->queue && strcmp(site.own->shared_dir, self->site.own->shared_dir) != 0) {
        storage_close(self->queue);
        self->queue = NULL;
        self->number = 1;
    }
    site_close(&self->site);
    self->site = site;
    if (!self->queue && (self->queue = queue_open(&self->site, err)))
        self->queue->stop = self->options.stop;
    return self->queue != NULL;
}

/* Sees one study to its end, or waits a while for one. */
static bool advance(struct agent *self, struct error *err)
{
    struct course course = {self};
    if (!connect_site(self, err))
        return false;
    bool advanced =
        submission_read(&course.submission, &self->site, self->queue, self->number, err);
    if (advanced) {
        terms_open(&course.terms, &self->site, course.submission.id.text);
        advanced = terms_has_note(&course.terms, NOTE_OVER) ||
                   (take_part(&course, err) &&
                    (self->is_at_end || course.is_outdated || terms_end(&course.terms, err)));
        self->number += advanced && !course.is_outdated;
        process_stop(&course.worker);
        terms_close(&course.terms);
    } else if (err->code == ENOENT) {
        self->is_at_end = self->options.once;
        advanced = self->is_at_end || rest(self, longest_pause(self), err);
    }
    submission_release(&course.submission);
    return advanced;
}

/* Whatever goes wrong may pass, or be mended meanwhile. */
static bool keep_going(struct agent *self, struct error *err)
{
    struct error last = {0};
    for (int errors = 0; !self->is_at_end;) {
        if (advance(self, err)) {
            errors = 0;
            continue;
        }
        self->is_at_end = false;
        if (*self->options.stop)
            return fail_stopped(err);
        if (err->kind == ERROR_USAGE ? !self->queue || self->options.once
                                     : self->options.once && errors == MAX_ERRORS_IF_ONCE)
            return false;
        if (errors == 0 || strcmp(err->message, last.message) != 0)
            terminal_say(TONE_WARNING, "%s; trying again", err->message);
        last = *err;
        if (!rest(self, fmin(ldexp(first_pause, errors), bucket_pause), err))
            return false;
        errors += errors < MAX_ERRORS_IF_ONCE;
    }
    return !self->has_failed || fail(err, "a study has failed at this site");
}

bool agent_run(struct agent_options options, struct error *err)
{
    struct agent self = {options, .number = 1};
    if (!site_open(&self.site, options.dir, err)) {
        site_close(&self.site);
        return false;
    }
    const int lock =
        chdir(options.dir) == 0 ? open(LOCK_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;
    const bool is_locked = lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) == 0;
    const bool done = is_locked ? keep_going(&self, err)
                      : errno == EWOULDBLOCK
                          ? fail_usage(err, "an agent is already running in %s", options.dir)
                          : fail_system(err, errno, "cannot lock %s", options.dir);
    storage_close(self.queue);
    site_close(&self.site);
    if (lock >= 0)
        close(lock);
    return done || (err->kind == ERROR_STOPPED && !options.once);
}
