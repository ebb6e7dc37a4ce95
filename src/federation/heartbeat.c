#include "federation/heartbeat.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/text.h"
#include "federation/liveness.h"

enum { MIN_BEAT_INTERVAL_MS = 20, IDS_PER_BEAT = 16 };

struct heartbeat {
    const struct run *run;
    const struct federation_options *options;
    pthread_t thread;
    bool has_thread;
    atomic_bool superseded;
    char token[17];      /* Tells this process from every other. */
    char dead_token[17]; /* A holder that we have already found dead. */
    int64_t counter, interval_ms, beaten_ms;
    size_t turn; /* Among the ids after the first. */

    pthread_mutex_t mutex; /* Guards what follows. */
    pthread_cond_t wake;
    bool ending;
    json_t *report;
    bool is_working;
    clockid_t work_clock;
    int64_t work_ns;

    int64_t generations[]; /* For each of our ids; 0 until it is claimed. */
};

static struct file_name claim_name(int64_t id, int64_t generation)
{
    return file_name(HEARTBEAT_FOLDER "/" CLAIM_PATTERN, id, generation);
}

/* NULL if it is absent or unreadable: either way nobody has been heard. */
static json_t *read_beat(const struct heartbeat *self, struct file_name name)
{
    struct error ignored;
    return file_read_json(self->run->storage, name.text, &ignored);
}

/* A process with many ids beats for the first each time, and for the others in turn. */
json_t *heartbeat_read(struct storage *storage, int64_t id)
{
    struct error ignored;
    json_t *beat = file_read_json(storage, heartbeat_name(id).text, &ignored);
    const int64_t first_id = beat ? json_integer_at(beat, "first_id") : id;
    json_t *first =
        first_id != id ? file_read_json(storage, heartbeat_name(first_id).text, &ignored) : NULL;
    if (strcmp(json_text_at(first, "token"), json_text_at(beat, "token")) == 0 &&
        json_integer_at(first, "counter") > json_integer_at(beat, "counter") &&
        json_object_set(first, "generation", json_object_get(beat, "generation")) == 0)
        json_object_update(beat, first);
    json_decref(first);
    return beat;
}

static bool write_beat(struct heartbeat *self, struct file_name name, int64_t generation,
                       unsigned flags, struct error *err)
{
    const struct process_identity *identity = &self->options->identity;
    json_t *beat = json_pack(
        "{ss ss sI sI sI sI ss ss ss sI sI sI}", "run", self->run->name, "token", self->token,
        "generation", (json_int_t)generation, "counter", (json_int_t)self->counter, "interval_ms",
        (json_int_t)self->interval_ms, "first_id", (json_int_t)self->options->ids.first, "host",
        identity->host, "system", identity->system, "cores", identity->cores, "pid",
        (json_int_t)identity->pid, "started", (json_int_t)identity->started, "time",
        (json_int_t)time(NULL));
    pthread_mutex_lock(&self->mutex);
    json_t *report = self->report ? json_deep_copy(self->report) : json_object();
    struct timespec used;
    if (self->is_working && clock_gettime(self->work_clock, &used) == 0)
        self->work_ns = used.tv_sec * 1000000000 + used.tv_nsec;
    json_object_set_new(report, "work", json_integer(self->work_ns));
    pthread_mutex_unlock(&self->mutex);
    if (self->options->config->site_name)
        json_object_set_new(report, "name", json_safe_string(self->options->config->site_name));
    if (self->options->cannot_initialize)
        json_object_set_new(report, "initializes", json_false());
    bool written =
        (json_object_update_new(beat, report) == 0 || fail_memory(err)) &&
        file_publish_json(self->run->storage, name.text, beat, flags | PUT_UNSYNCED, err);
    json_decref(beat);
    return written;
}

static void beat_for(struct heartbeat *self, size_t index)
{
    const int64_t generation = self->generations[index];
    if (generation == 0 || self->superseded)
        return;
    const struct file_name name = heartbeat_name(self->options->ids.first + (int64_t)index);
    json_t *there = read_beat(self, name);
    const bool same_run = strcmp(json_text_at(there, "run"), self->run->name) == 0,
               ours = strcmp(json_text_at(there, "token"), self->token) == 0;
    struct error ignored; /* The next beat tries again, and real work reports what lasts. */
    if (same_run && !ours && json_integer_at(there, "generation") >= generation)
        self->superseded = true;
    else if (same_run || run_confirm(self->run, &ignored))
        write_beat(self, name, generation, PUT_REPLACE, &ignored);
    json_decref(there);
}

/* After the first id, for so many of the others. */
static void beat_in_turn(struct heartbeat *self, size_t turns)
{
    const size_t others = own_id_count(self->options) - 1;
    self->counter++;
    beat_for(self, 0);
    for (size_t i = 0; i < min_size(turns, others); i++)
        beat_for(self, 1 + self->turn++ % others);
    self->beaten_ms = storage_now_ms(self->run->storage);
}

static size_t turns_due(const struct heartbeat *self)
{
    /* After such a silence any of them may have been taken over. */
    return storage_now_ms(self->run->storage) - self->beaten_ms >= 2 * self->interval_ms
               ? own_id_count(self->options)
               : IDS_PER_BEAT;
}

int64_t heartbeat_beat(struct heartbeat *self)
{
    beat_in_turn(self, turns_due(self));
    return self->interval_ms;
}

bool heartbeat_has_predecessor(const struct heartbeat *self)
{
    for (size_t i = 0; i < own_id_count(self->options); i++)
        if (self->generations[i] > 1)
            return true;
    return false;
}

bool check_cancelled(const struct heartbeat *self, struct error *err)
{
    if (self->options->stop && *self->options->stop)
        return fail_stopped(err);
    return !self->superseded ||
           fail(err, "another process has taken over as worker %" PRId64 ", so this one stops",
                self->options->ids.first);
}

/* Succeeds once the holder is known to be dead. */
static bool await_lease_expiry(struct heartbeat *self, int64_t id, const json_t *holder,
                               struct error *err)
{
    struct storage *storage = self->run->storage;
    const struct process_identity *identity = &self->options->identity;
    if (strcmp(json_text_at(holder, "run"), self->run->name) != 0 ||
        strcmp(json_text_at(holder, "token"), self->dead_token) == 0)
        return true;
    /* The same host name means a reboot or a new container, where a few beats' silence will do. */
    const char *host = json_text_at(holder, "host");
    const int64_t timeout_ms =
        strcmp(host, identity->host) == 0 ? 0 : self->options->worker_timeout_ms;
    struct peer peer = {0};
    peer_observe(&peer, holder, identity, storage_now_ms(storage));
    if (peer_state(&peer, timeout_ms) == PEER_UNKNOWN)
        emit(self->run->events, EVENT_AWAITING_LEASE,
             "worker %" PRId64
             " last ran on %s; listening for up to %.1f s to be sure that it has ended",
             id, host, (double)peer_lease_ms(&peer, timeout_ms) / 1000);
    while (peer_state(&peer, timeout_ms) == PEER_UNKNOWN) {
        storage->type->wait(storage, "", RUN_FILE, self->interval_ms / 2);
        if (!check_cancelled(self, err))
            return false;
        json_t *beat = heartbeat_read(storage, id);
        /* Until a claim's maker has beaten, the heartbeat is its predecessor's. */
        const bool current = json_integer_at(beat, "generation") >= peer.generation;
        peer_observe(&peer, current ? beat : NULL, identity, storage_now_ms(storage));
        json_decref(beat);
    }
    const enum peer_state state = peer_state(&peer, timeout_ms);
    snprintf(self->dead_token, sizeof self->dead_token, "%s", json_text_at(holder, "token"));
    const int64_t pid = json_integer_at(holder, "pid");
    return state == PEER_DEAD || state == PEER_LEFT ||
           fail_usage(
               err,
               "worker %" PRId64
               " is already running (%son %s); give each worker its own id. This one's is from %s",
               id, pid ? name_of("process %" PRId64 " ", pid).text : "", host,
               self->options->ids.origin);
}

/* A claim reads like a heartbeat, so one whose maker has not beaten yet is judged the same way. */
static bool claim(struct heartbeat *self, int64_t id, struct error *err)
{
    json_t *holder = heartbeat_read(self->run->storage, id);
    int64_t generation =
        (int64_t)min_size((size_t)json_integer_at(holder, "generation"), INT32_MAX);
    while (strcmp(json_text_at(holder, "token"), self->token) != 0) {
        const bool vacant = await_lease_expiry(self, id, holder, err);
        json_decref(holder);
        generation++;
        if (!vacant ||
            !write_beat(self, claim_name(id, generation), generation, PUT_IF_ABSENT, err))
            return false;
        holder = read_beat(self, claim_name(id, generation));
    }
    json_decref(holder);
    self->generations[id - self->options->ids.first] = generation;
    storage_remove(self->run->storage, claim_name(id, generation - 1).text);
    return true;
}

static void *keep_beating(void *context)
{
    struct heartbeat *self = context;
    storage_in_background = true;
    for (;;) {
        struct timespec due = {0};
        clock_gettime(CLOCK_MONOTONIC, &due);
        int64_t nanoseconds = due.tv_nsec + self->interval_ms * 1000000;
        due = (struct timespec){due.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
        pthread_mutex_lock(&self->mutex);
        while (!self->ending && pthread_cond_timedwait(&self->wake, &self->mutex, &due) == 0)
            continue;
        bool ending = self->ending;
        pthread_mutex_unlock(&self->mutex);
        if (ending)
            return NULL;
        heartbeat_beat(self);
    }
}

static bool start_thread(struct heartbeat *self, struct error *err)
{
    pthread_condattr_t monotonic;
    sigset_t all, before;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    int code = pthread_cond_init(&self->wake, &monotonic);
    pthread_condattr_destroy(&monotonic);
    sigfillset(&all); /* Signals must reach the thread that is waiting, to wake it. */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    code = code != 0 ? code : pthread_create(&self->thread, NULL, keep_beating, self);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    self->has_thread = code == 0;
    return code == 0 || fail_system(err, code, "cannot start the heartbeat's thread");
}

/* A claim may be a rival's, who must get as far as its refusal. */
static bool is_predecessors(const void *options, int64_t owner, const char *name)
{
    return is_own_id(options, owner) && !strstr(name, ".claim");
}

bool heartbeat_start(struct heartbeat **started, const struct run *run,
                     const struct federation_options *options, struct error *err)
{
    const size_t ids = own_id_count(options);
    struct heartbeat *self = *started = allocate(1, sizeof *self + ids * sizeof(int64_t), err);
    if (!self)
        return false;
    self->run = run;
    self->options = options;
    self->interval_ms =
        (int64_t)min_size(max_size((size_t)options->worker_timeout_ms / 5, MIN_BEAT_INTERVAL_MS),
                          (size_t)storage_pace(run->storage, BEAT_INTERVAL_MS));
    self->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    snprintf(self->token, sizeof self->token, "%016" PRIx64, storage_unique(run->storage));
    heartbeat_report(self, "starting", NULL);
    for (int64_t id = options->ids.first; id <= options->ids.last; id++)
        if (!claim(self, id, err))
            return false;
    if (heartbeat_has_predecessor(self))
        run->storage->type->cancel_puts(run->storage, is_predecessors, options);
    if (run->home)
        run->home->type->cancel_puts(run->home, is_predecessors, options);
    beat_in_turn(self, ids);
    return check_cancelled(self, err) && (options->caller_beats || start_thread(self, err));
}

static void replace_report(struct heartbeat *self, json_t *report)
{
    if (!report) /* Memory is short; the old report will do. */
        return;
    pthread_mutex_lock(&self->mutex);
    json_t *old = self->report;
    self->report = report;
    pthread_mutex_unlock(&self->mutex);
    json_decref(old);
}

void heartbeat_report(struct heartbeat *self, const char *phase, const char *text)
{
    if (self->options->config->private_dir && strcmp(phase, "waiting") != 0)
        text = NULL; /* It would show the loss. */
    replace_report(self,
                   json_pack("{ss sI so*}", "phase", phase, "round", (json_int_t)self->run->round,
                             "progress", text ? json_pack("{ss}", "text", text) : NULL));
}

void heartbeat_set_working(struct heartbeat *self, bool working)
{
    pthread_mutex_lock(&self->mutex);
    self->is_working = working && self->has_thread &&
                       pthread_getcpuclockid(pthread_self(), &self->work_clock) == 0;
    pthread_mutex_unlock(&self->mutex);
}

void heartbeat_stop(struct heartbeat *self, const struct error *failure)
{
    if (!self)
        return;
    if (self->has_thread) {
        pthread_mutex_lock(&self->mutex);
        self->ending = true;
        pthread_cond_signal(&self->wake);
        pthread_mutex_unlock(&self->mutex);
        pthread_join(self->thread, NULL);
    }
    bool failed = failure && failure->kind != ERROR_STOPPED;
    char reason[256] = "";
    append_text(reason, sizeof reason, "%s",
                !failed                      ? ""
                : self->options->private_dir ? "its own log says why"
                                             : failure->message);
    const char *phase = failure ? "stopped" : "finished";
    replace_report(self, json_pack("{ss sI sb ss}", "phase", failed ? "failed" : phase, "round",
                                   (json_int_t)self->run->round, "left", 1, "failure",
                                   make_printable(reason)));
    beat_in_turn(self, own_id_count(self->options));
    json_decref(self->report);
    free(self);
}
