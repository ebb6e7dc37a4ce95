#include "supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/terminal.h"
#include "base/text.h"
#include "command.h"
#include "config/launched.h"
#include "config/scheme.h"
#include "engine/engine.h"
#include "relay.h"
#include "report/status.h"

/* A worker that crashes this often without the run advancing will not do better next time. */
enum { MAX_CRASHES = 20, VIEW_ROWS = 16 };

/* How long a worker gets to end by itself: once told to, and once another has seen the run finish.
 */
static const double seconds_to_stop = 5, seconds_to_finish = 30;

struct child {
    pid_t pid;
    char ids[48];
    struct name device; /* A setting, or empty. */
    size_t id_count, crashes;
};

struct supervisor {
    struct job job;
    const char **command, **last_words; /* The latter are for a child's device. */
    char program[PATH_MAX];
    struct child *children;
    size_t count, running, failed_ids;
    int messages[2]; /* All the workers' standard errors; each line is one write. */
    struct relay relay;
    struct status_watch watch;
    json_t *status;
    double looked_at;
    double ending_since, finished_since; /* 0 until then. */
};

static void become_worker(struct supervisor *self, const struct child *child, int nothing)
{
    self->command[2] = child->ids;
    self->last_words[0] = *child->device.text ? "--set" : NULL;
    self->last_words[1] = child->device.text;
    if (dup2(nothing, STDOUT_FILENO) >= 0)
        execv(self->program, (char *const *)self->command);
}

/* Our standard output is for the results. Like torchrun, we keep the processes' threads from
 * fighting. */
static void become_command(const struct supervisor *self, const struct child *child)
{
    if (dup2(STDERR_FILENO, STDOUT_FILENO) >= 0 &&
        setenv(LAUNCH_VARIABLE, self->job.launch, true) == 0 &&
        setenv("FEDAVG_ID", child->ids, true) == 0 && setenv("OMP_NUM_THREADS", "1", false) == 0)
        execvp(*self->job.words, (char *const *)self->job.words);
}

static bool start(struct supervisor *self, struct child *child, struct error *err)
{
    const pid_t parent = getpid();
    if ((child->pid = fork()) < 0)
        return fail_system(err, errno, "cannot start worker %s", child->ids);
    if (child->pid == 0) {
        int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
        signal(SIGTERM, SIG_DFL);
        if (prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 && getppid() == parent &&
            dup2(nothing, STDIN_FILENO) >= 0 && dup2(self->messages[1], STDERR_FILENO) >= 0)
            self->job.launch ? become_command(self, child) : become_worker(self, child, nothing);
        fprintf(stderr, "cannot run %s: %s\n", self->job.launch ? *self->job.words : self->program,
                strerror(errno));
        _exit(2);
    }
    self->running++;
    return true;
}

/* A command has said where its run is, and how many of it that needs. */
static bool hear_command(struct supervisor *self, struct error *err)
{
    json_t *word = self->relay.launched;
    struct config *config = self->job.config;
    if (!word)
        return true;
    const size_t wanted = min_size((size_t)json_integer_at(word, "processes"), MAX_WORKERS);
    free(config->shared_dir);
    bool started = (config->shared_dir = duplicate(json_text_at(word, "launched_in"), err)) != NULL;
    json_decref(word);
    self->relay.launched = NULL;
    while (started && self->count < wanted && self->ending_since == 0) {
        struct child *child = &self->children[self->count];
        *child = (struct child){.id_count = 1};
        append_text(child->ids, sizeof child->ids, "%zu", self->count++);
        started = start(self, child, err);
    }
    config->num_partitions = (int64_t)self->count;
    return started;
}

static void end_all(struct supervisor *self)
{
    const bool first = self->ending_since == 0;
    if (first)
        self->ending_since = clock_seconds();
    for (size_t i = 0; i < self->count; i++)
        if (self->children[i].pid > 0 &&
            (first || clock_seconds() > self->ending_since + seconds_to_stop))
            kill(self->children[i].pid, first ? SIGTERM : SIGKILL);
}

static void read_messages(struct supervisor *self, int timeout_ms)
{
    if (relay_read(&self->relay, self->messages[0], timeout_ms))
        self->looked_at = 0; /* The line has wiped the view. */
}

static void refresh(struct supervisor *self)
{
    struct error ignored; /* There is nothing to show until a worker has created the run. */
    const char *place = self->job.config->shared_dir;
    json_t *status = place ? status_read(place, &self->watch, &ignored) : NULL;
    for (size_t i = 0; json_integer_at(status, "round") > json_integer_at(self->status, "round") &&
                       i < self->count;
         i++)
        self->children[i].crashes = 0;
    json_decref(self->status);
    self->status = status;
    self->looked_at = clock_seconds();
    char *view = status ? status_format(status, VIEW_ROWS, &ignored) : NULL;
    if (!self->relay.name && place)
        terminal_draw(view ? view : "reading the data");
    free(view);
}

static bool handle_exit(struct supervisor *self, struct child *child, int status, struct error *err)
{
    const struct config *config = self->job.config;
    child->pid = 0;
    self->running--;
    read_messages(self, 0);
    const bool finished = WIFEXITED(status) && WEXITSTATUS(status) == 0;
    if (finished && self->finished_since == 0 && scheme_of(config)->aggregates &&
        !config->cross_site && !self->job.launch)
        self->finished_since = clock_seconds();
    if (finished || self->ending_since > 0)
        return true;
    if (WIFSIGNALED(status)) {
        refresh(self);
        const bool again = ++child->crashes <= MAX_CRASHES;
        terminal_say(TONE_WARNING, "worker %s crashed (%s); %s", child->ids,
                     strsignal(WTERMSIG(status)), again ? "restarting it" : "giving up on it");
        if (again)
            return start(self, child, err);
    }
    self->failed_ids += child->id_count;
    if (self->job.launch && self->count == 1) {
        error_set(err, ERROR_FAILED, 0, "%s failed", *self->job.words);
        return false;
    }
    if ((int64_t)self->failed_ids > config->num_partitions - config_min_workers(config)) {
        error_set(err, WIFEXITED(status) && WEXITSTATUS(status) == 2 ? ERROR_USAGE : ERROR_FAILED,
                  0, "worker%s %s failed, so the run cannot go on",
                  strchr(child->ids, '-') ? "s" : "", child->ids);
        return false;
    }
    return true;
}

static bool watch(struct supervisor *self, bool going, const volatile sig_atomic_t *stop,
                  struct error *err)
{
    while (self->running > 0) {
        if (going && *stop) {
            going = fail_stopped(err);
            error_append(err, "; run the same command again to resume");
        }
        if (!going || (self->finished_since > 0 &&
                       clock_seconds() > self->finished_since + seconds_to_finish))
            end_all(self);
        read_messages(self, 50);
        going = hear_command(self, err) && going;
        int status;
        for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
            /* Ctrl-C reaches the workers too, and their exits are then no failure. */
            if (!going || *stop)
                end_all(self);
            for (struct child *child = self->children; child < self->children + self->count;
                 child++)
                if (child->pid == pid && !handle_exit(self, child, status, err))
                    going = false;
        }
        if (!self->relay.name && terminal_is_live() && clock_seconds() > self->looked_at + 0.5)
            refresh(self);
    }
    terminal_draw("");
    self->ending_since = clock_seconds();
    return going && hear_command(self, err) && (!*stop || fail_stopped(err));
}

static bool prepare_workers(struct supervisor *self, struct error *err)
{
    const char *const *words = self->job.words;
    size_t count = 0, devices = 0;
    while (words[count])
        count++;
    if (!find_program("fedavg_worker", self->program, err) ||
        !engine_count_choices(self->job.config->device_name, &devices, err) ||
        !(self->command = allocate(count + 7, sizeof *self->command, err)) ||
        !(self->children = allocate(self->count, sizeof *self->children, err)))
        return false;
    self->command[0] = self->program;
    self->command[1] = "--id";
    self->command[3] = "--events";
    memcpy(self->command + 4, words, count * sizeof *words);
    self->last_words = self->command + 4 + count;
    for (size_t i = 0, workers = (size_t)self->job.config->num_partitions; i < self->count; i++) {
        struct child *child = &self->children[i];
        const size_t first = i * workers / self->count;
        child->id_count = (i + 1) * workers / self->count - first;
        append_text(child->ids, sizeof child->ids, "%zu", first);
        if (child->id_count > 1)
            append_text(child->ids, sizeof child->ids, "-%zu", first + child->id_count - 1);
        if (devices > 1)
            child->device = name_of("device_name=%s:%zu", self->job.config->device_name,
                                    (self->job.first_device + i) % devices);
    }
    return true;
}

bool check_can_supervise(const struct config *config, struct error *err)
{
    return config->partition != PARTITION_OWN || config->num_partitions == 1 ||
           fail_usage(err, "with partition: own each worker has its own data_path; start each with "
                           "fedavg_worker");
}

bool check_has_run(const struct config *config, struct error *err)
{
    return config->shared_dir || fail(err, "the command has ended without taking part in any run");
}

static bool prepare_command(struct supervisor *self, struct error *err)
{
    self->count = 1;
    free(self->job.config->shared_dir); /* Until the command says where. */
    self->job.config->shared_dir = NULL;
    if ((self->children = allocate(MAX_WORKERS, sizeof *self->children, err)))
        *self->children = (struct child){.ids = "0", .id_count = 1};
    return self->children != NULL;
}

bool supervise(struct job job, const volatile sig_atomic_t *stop, struct error *err)
{
    struct supervisor self = {job, .count = job.processes, .messages = {-1, -1},
                              .relay.name = job.name};
    signal(SIGCHLD, SIG_DFL); /* If it was inherited as ignored, no exit status would reach us. */
    bool going = (pipe2(self.messages, O_CLOEXEC) == 0 ||
                  fail_system(err, errno, "cannot start the workers")) &&
                 (job.launch ? prepare_command : prepare_workers)(&self, err);
    for (size_t i = 0; going && i < self.count; i++)
        going = start(&self, &self.children[i], err);
    going = watch(&self, going, stop, err);
    for (size_t i = 0; i < 2; i++)
        if (self.messages[i] >= 0)
            close(self.messages[i]);
    json_decref(self.status);
    json_decref(self.relay.launched);
    free(self.watch.peers);
    free(self.children);
    free(self.command);
    return going;
}
