/* Claiming ids, and showing that their process lives. Each holder of an id has a generation, won
 * by publishing a claim; a holder that finds a later one in its place stops. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "federation/internal.h"

enum { LONGEST_INTERVAL_MS = 1000, SHORTEST_INTERVAL_MS = 20 };

struct heartbeat {
    pthread_t thread;
    bool has_thread;
    atomic_bool superseded;
    char token[17];      /* Tells this process from every other. */
    char dead_token[17]; /* A holder that we have already watched fall silent. */
    int64_t counter;

    pthread_mutex_t mutex; /* Guards what follows. */
    pthread_cond_t wake;
    bool ending;
    json_t *report;

    int64_t generations[]; /* For each of our ids; 0 until it is claimed. */
};

static int64_t interval_ms(const struct federation *federation)
{
    size_t fifth = (size_t)federation->options.worker_timeout_ms / 5;
    return (int64_t)min_size(max_size(fifth, SHORTEST_INTERVAL_MS), LONGEST_INTERVAL_MS);
}

static struct file_name beat_name(int64_t id)
{
    return file_name(HEARTBEAT_FOLDER "/" HEARTBEAT_PATTERN, id);
}

static struct file_name claim_name(int64_t id, int64_t generation)
{
    return file_name(HEARTBEAT_FOLDER "/" CLAIM_PATTERN, id, generation);
}

/* NULL if it is absent or unreadable: either way nobody has been heard. */
static json_t *read_beat(const struct federation *federation, struct file_name name)
{
    struct error ignored;
    return file_read_json(federation->directory, name.text, &ignored);
}

static bool write_beat(const struct federation *federation, struct file_name name,
                       int64_t generation, unsigned flags, struct error *err)
{
    struct heartbeat *heartbeat = federation->heartbeat;
    const struct process_identity *self = &federation->options.identity;
    json_t *beat = json_pack("{ss ss sI sI sI sI ss ss ss sI sI sI}", "run", federation->run,
                             "token", heartbeat->token, "generation", (json_int_t)generation,
                             "counter", (json_int_t)heartbeat->counter, "interval_ms",
                             (json_int_t)interval_ms(federation), "first_id",
                             (json_int_t)federation->options.first_id, "host", self->host, "system",
                             self->system, "cores", self->cores, "pid", (json_int_t)self->pid,
                             "started", (json_int_t)self->started, "time", (json_int_t)time(NULL));
    pthread_mutex_lock(&heartbeat->mutex);
    json_t *report = json_deep_copy(heartbeat->report);
    pthread_mutex_unlock(&heartbeat->mutex);
    bool written =
        (json_object_update_new(beat, report) == 0 || fail_memory(err)) &&
        file_publish_json(federation->directory, name.text, beat, flags | PUBLISH_UNSYNCED, err);
    json_decref(beat);
    return written;
}

int64_t federation_beat(struct federation *federation)
{
    struct heartbeat *heartbeat = federation->heartbeat;
    const int64_t first = federation->options.first_id;
    heartbeat->counter++;
    for (int64_t id = first; id <= federation->options.last_id && !heartbeat->superseded; id++) {
        int64_t generation = heartbeat->generations[id - first];
        if (generation == 0)
            break;
        json_t *there = read_beat(federation, beat_name(id));
        bool same_run = strcmp(json_text_at(there, "run"), federation->run) == 0;
        bool ours = strcmp(json_text_at(there, "token"), heartbeat->token) == 0;
        struct error ignored; /* The next beat tries again, and real work reports what lasts. */
        if (same_run && !ours && json_integer_at(there, "generation") >= generation)
            heartbeat->superseded = true;
        else if (same_run || run_confirm(federation, &ignored))
            write_beat(federation, beat_name(id), generation, PUBLISH_REPLACE, &ignored);
        json_decref(there);
    }
    return interval_ms(federation);
}

static bool refuse(const json_t *holder, int64_t id, struct error *err)
{
    return fail_usage(err,
                      "worker %" PRId64 " is already running (process %" PRId64
                      " on %s); give each worker its own id",
                      id, json_integer_at(holder, "pid"), json_text_at(holder, "host"));
}

/* Succeeds once the holder is known to be dead. */
static bool outlast(struct federation *federation, int64_t id, const json_t *holder,
                    struct error *err)
{
    struct heartbeat *heartbeat = federation->heartbeat;
    const struct process_identity *self = &federation->options.identity;
    if (!holder || json_is_true(json_object_get(holder, "left")) ||
        strcmp(json_text_at(holder, "run"), federation->run) != 0 ||
        strcmp(json_text_at(holder, "token"), heartbeat->dead_token) == 0)
        return true;
    if (*self->system && strcmp(json_text_at(holder, "system"), self->system) == 0)
        return !host_process_runs(json_integer_at(holder, "pid"),
                                  json_integer_at(holder, "started")) ||
               refuse(holder, id, err);

    /* The same host name means a reboot or a new container, where a few beats' silence will do. */
    int64_t patience =
        3 * (int64_t)min_size((size_t)json_integer_at(holder, "interval_ms"), LONGEST_INTERVAL_MS);
    if (strcmp(json_text_at(holder, "host"), self->host) != 0 &&
        patience < federation->options.worker_timeout_ms)
        patience = federation->options.worker_timeout_ms;
    notify(federation,
           "worker %" PRId64
           " last ran on %s; listening for up to %.1f s to be sure that it has ended",
           id, json_text_at(holder, "host"), (double)patience / 1000);
    json_t *first = read_beat(federation, beat_name(id));
    bool silent = true, left = false;
    for (int64_t end = now_ms(federation) + patience;
         silent && !left && now_ms(federation) < end;) {
        federation->directory->calls->wait(federation->directory, "", RUN_FILE,
                                           interval_ms(federation) / 2);
        json_t *later = read_beat(federation, beat_name(id));
        left = json_is_true(json_object_get(later, "left"));
        silent = federation_may_go_on(federation, err) &&
                 (left || !later || json_equal(first, later) || refuse(later, id, err));
        json_decref(later);
    }
    json_decref(first);
    snprintf(heartbeat->dead_token, sizeof heartbeat->dead_token, "%s",
             json_text_at(holder, "token"));
    return silent;
}

/* A claim reads like a heartbeat, so one whose maker has not beaten yet is judged the same way. */
static bool claim(struct federation *federation, int64_t id, struct error *err)
{
    struct heartbeat *heartbeat = federation->heartbeat;
    json_t *holder = read_beat(federation, beat_name(id));
    int64_t generation =
        (int64_t)min_size((size_t)json_integer_at(holder, "generation"), INT32_MAX);
    bool going = true;
    while (going && strcmp(json_text_at(holder, "token"), heartbeat->token) != 0) {
        generation++;
        going = outlast(federation, id, holder, err) &&
                write_beat(federation, claim_name(id, generation), generation, PUBLISH_ONCE, err);
        json_decref(holder);
        holder = going ? read_beat(federation, claim_name(id, generation)) : NULL;
    }
    json_decref(holder);
    if (going) {
        heartbeat->generations[id - federation->options.first_id] = generation;
        remove_file(federation, claim_name(id, generation - 1).text);
    }
    return going;
}

static void *keep_beating(void *context)
{
    struct federation *federation = context;
    struct heartbeat *heartbeat = federation->heartbeat;
    for (;;) {
        struct timespec due = {0};
        clock_gettime(CLOCK_MONOTONIC, &due);
        int64_t nanoseconds = due.tv_nsec + interval_ms(federation) * 1000000;
        due = (struct timespec){due.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
        pthread_mutex_lock(&heartbeat->mutex);
        while (!heartbeat->ending &&
               pthread_cond_timedwait(&heartbeat->wake, &heartbeat->mutex, &due) == 0)
            continue;
        bool ending = heartbeat->ending;
        pthread_mutex_unlock(&heartbeat->mutex);
        if (ending)
            return NULL;
        federation_beat(federation);
    }
}

static bool start_thread(struct federation *federation, struct error *err)
{
    struct heartbeat *heartbeat = federation->heartbeat;
    pthread_condattr_t monotonic;
    sigset_t all, before;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    int code = pthread_cond_init(&heartbeat->wake, &monotonic);
    pthread_condattr_destroy(&monotonic);
    sigfillset(&all); /* Signals must reach the thread that is waiting, to wake it. */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    code = code != 0 ? code : pthread_create(&heartbeat->thread, NULL, keep_beating, federation);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    heartbeat->has_thread = code == 0;
    return code == 0 || fail_system(err, code, "cannot start the heartbeat's thread");
}

bool heartbeat_start(struct federation *federation, struct error *err)
{
    const struct federation_options *options = &federation->options;
    size_t ids = (size_t)(options->last_id - options->first_id + 1);
    struct heartbeat *heartbeat = allocate(1, sizeof *heartbeat + ids * sizeof(int64_t), err);
    if (!(federation->heartbeat = heartbeat))
        return false;
    heartbeat->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    snprintf(heartbeat->token, sizeof heartbeat->token, "%016" PRIx64,
             federation->directory->calls->unique(federation->directory));
    federation_report(federation, "starting", NULL);
    for (int64_t id = options->first_id; id <= options->last_id; id++)
        if (!claim(federation, id, err))
            return false;
    clean_own_temporaries(federation);
    federation_beat(federation);
    return federation_may_go_on(federation, err) &&
           (options->caller_beats || start_thread(federation, err));
}

static void replace_report(struct heartbeat *heartbeat, json_t *report)
{
    if (!report) /* Memory is short; the old report will do. */
        return;
    pthread_mutex_lock(&heartbeat->mutex);
    json_t *old = heartbeat->report;
    heartbeat->report = report;
    pthread_mutex_unlock(&heartbeat->mutex);
    json_decref(old);
}

void federation_report(struct federation *federation, const char *phase, json_t *progress)
{
    replace_report(federation->heartbeat,
                   json_pack("{ss sI so*}", "phase", phase, "round", (json_int_t)federation->round,
                             "progress", progress));
}

void heartbeat_stop(struct federation *federation, const struct error *failure)
{
    struct heartbeat *heartbeat = federation->heartbeat;
    if (!heartbeat)
        return;
    if (heartbeat->has_thread) {
        pthread_mutex_lock(&heartbeat->mutex);
        heartbeat->ending = true;
        pthread_cond_signal(&heartbeat->wake);
        pthread_mutex_unlock(&heartbeat->mutex);
        pthread_join(heartbeat->thread, NULL);
    }
    bool failed = failure && failure->kind != ERROR_STOPPED;
    char reason[256] = "";
    append_text(reason, sizeof reason, "%s", failed ? failure->message : "");
    const char *phase = failure ? "stopped" : "finished";
    replace_report(heartbeat, json_pack("{ss sI sb ss}", "phase", failed ? "failed" : phase,
                                        "round", (json_int_t)federation->round, "left", 1,
                                        "failure", make_printable(reason)));
    federation_beat(federation);
    json_decref(heartbeat->report);
    free(heartbeat);
    federation->heartbeat = NULL;
}

bool heartbeat_superseded(const struct federation *federation)
{
    return federation->heartbeat->superseded;
}
