#include "sweep.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/host.h"
#include "base/terminal.h"
#include "report/tables.h"
#include "supervisor.h"
#include "sweep_plan.h"

struct slot {
    pid_t pid; /* Of its supervisor. */
    size_t cores;
    double started;
    bool has_succeeded;
    char shared_dir[PATH_MAX]; /* From its supervisor. */
};

struct sweeper {
    const struct arguments *arguments;
    const volatile sig_atomic_t *stop;
    struct sweep_plan plan;
    struct slot *slots; /* One for each run, in memory that the supervisors share. */
    size_t processes, cores, busy_cores;
    size_t started, ended, failed, refused;
};

/* A ledger serves one run at a time. */
static size_t runs_at_once(const struct config *config, size_t runs)
{
    return config_keeps_ledger(config) ? 1 : max_size(runs, 1);
}

/* Runs side by side never wait for each other, as the processes of one run do. */
static size_t processes_for(const struct sweeper *self, const struct config *config)
{
    const size_t workers =
        self->arguments->has_command ? MAX_WORKERS : (size_t)config->num_partitions;
    if (self->processes > 0)
        return min_size(self->processes, workers);
    if (scheme_of(config)->per_step_sync)
        return (size_t)config->num_partitions;
    return min_size(max_size(self->cores / runs_at_once(config, self->plan.count), 1), workers);
}

static size_t least_cores_for(const struct sweeper *self, const struct config *config)
{
    return processes_for(self, config) * (config->threads == UNSET ? 1 : (size_t)config->threads);
}

static _Noreturn void serve(const struct sweeper *self, struct planned_run *run, size_t threads,
                            pid_t parent)
{
    const struct arguments *arguments = self->arguments;
    const struct name setting = name_of("threads=%zu", threads);
    const size_t processes = processes_for(self, run->config);
    struct job job = {run->config, .processes = processes, run->name, self->started * processes};
    struct error err = {0};
    if (arguments->has_command) {
        job.launch = argument_launch(arguments, run->overrides, run->override_count, run->name,
                                     self->processes > 0 ? processes : processes * threads, &err);
        job.words = job.launch ? arguments->operands : NULL;
    } else {
        if (run->config->threads == UNSET)
            run->overrides[run->override_count++] = setting.text;
        job.words = argument_words(arguments, run->overrides, run->override_count, &err);
    }
    if (job.words && prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 && getppid() == parent &&
        supervise(job, self->stop, &err) && check_has_run(run->config, &err)) {
        append_text(self->slots[self->started].shared_dir, PATH_MAX, "%s", run->config->shared_dir);
        _exit(0);
    }
    if (err.kind != ERROR_STOPPED)
        terminal_say(TONE_ERROR, "%s: %s", run->name, err.message);
    _exit(err.kind == ERROR_USAGE ? 2 : 1);
}

/* The last runs share the cores that no other will need. */
static bool start_next(struct sweeper *self, struct error *err)
{
    struct planned_run *run = &self->plan.runs[self->started];
    struct slot *slot = &self->slots[self->started];
    const size_t processes = processes_for(self, run->config),
                 left = runs_at_once(run->config, self->plan.count - self->started),
                 share = (self->cores - min_size(self->busy_cores, self->cores)) / left,
                 threads = max_size(share / processes, 1);
    const pid_t parent = getpid();
    *slot = (struct slot){
        0, run->config->threads == UNSET ? processes * threads : least_cores_for(self, run->config),
        clock_seconds()};
    const pid_t pid = fork();
    if (pid < 0)
        return fail_system(err, errno, "cannot start %s", run->name);
    if (pid == 0)
        serve(self, run, threads, parent);
    slot->pid = pid;
    self->busy_cores += slot->cores;
    self->started++;
    return true;
}

static bool has_room(const struct sweeper *self)
{
    if (self->started == self->plan.count)
        return false;
    const struct config *next = self->plan.runs[self->started].config;
    return self->started == self->ended ||
           (!config_keeps_ledger(next) &&
            self->busy_cores + least_cores_for(self, next) <= self->cores);
}

static void note_end(struct sweeper *self, size_t index, int status)
{
    struct slot *slot = &self->slots[index];
    slot->pid = 0;
    slot->has_succeeded = WIFEXITED(status) && WEXITSTATUS(status) == 0;
    self->busy_cores -= slot->cores;
    self->ended++;
    self->failed += !slot->has_succeeded;
    self->refused += WIFEXITED(status) && WEXITSTATUS(status) == 2;
    if (slot->has_succeeded || !*self->stop)
        terminal_say(slot->has_succeeded ? TONE_PLAIN : TONE_ERROR, "[%zu/%zu] %s %s after %s",
                     self->ended, self->plan.count, self->plan.runs[index].name,
                     slot->has_succeeded ? "finished" : "failed",
                     format_duration(clock_seconds() - slot->started).text);
}

static bool run_all(struct sweeper *self, struct error *err)
{
    bool going = true;
    signal(SIGCHLD, SIG_DFL); /* If it was inherited as ignored, no exit status would reach us. */
    while (self->ended < self->started || (going && self->started < self->plan.count)) {
        going = going && (!*self->stop || fail_stopped(err));
        while (going && has_room(self))
            going = start_next(self, err);
        usleep(20000);
        for (size_t i = 0; i < self->started; i++) {
            int status;
            if (self->slots[i].pid > 0 && !going)
                kill(self->slots[i].pid, SIGTERM);
            if (self->slots[i].pid > 0 && waitpid(self->slots[i].pid, &status, WNOHANG) > 0)
                note_end(self, i, status);
        }
    }
    if (!*self->stop)
        return going;
    error_set(err, ERROR_STOPPED, 0, "stopped; run the same command again to resume");
    return false;
}

static json_t *list_results(const struct histories *all, struct error *err)
{
    json_t *list = json_array();
    FOR_EACH_HISTORY (run, all)
        list = json_appended(list, json_pack("{so sO?}", "directory", json_safe_string(run->name),
                                             "test", run->final));
    return json_or_fail(list, err);
}

bool print_histories(const struct arguments *arguments, const struct histories *all,
                     struct error *err)
{
    if (argument(arguments, "json"))
        return print_result(arguments, list_results(all, err), NULL);
    struct study study;
    const bool printed =
        study_create(&study, all, err) && write_tables(stdout, &study, write_text_table, err);
    study_release(&study);
    return printed;
}

static bool print_results(const struct sweeper *self, struct error *err)
{
    struct histories all = {0};
    bool printed = true;
    for (size_t i = 0; printed && i < self->plan.count; i++) {
        all.private_dir = self->plan.runs[i].config->private_dir;
        printed =
            !self->slots[i].has_succeeded || histories_add(&all, self->slots[i].shared_dir, err);
    }
    printed = printed && print_histories(self->arguments, &all, err);
    histories_release(&all);
    return printed;
}

static bool share_slots(struct sweeper *self, struct error *err)
{
    void *memory = mmap(NULL, self->plan.count * sizeof *self->slots, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    self->slots = memory == MAP_FAILED ? NULL : memory;
    return self->slots || fail_memory(err);
}

bool sweep(const struct arguments *arguments, size_t processes, struct error *err)
{
    struct sweeper self = {arguments, catch_stop_signals(), .processes = processes,
                           .cores = host_usable_cores()};
    bool done = sweep_plan_create(&self.plan, arguments, err) && share_slots(&self, err);
    for (size_t i = 0; done && !arguments->has_command && i < self.plan.count; i++)
        done = check_can_supervise(self.plan.runs[i].config, err);
    if (done)
        terminal_say(TONE_PLAIN, "sweeping %zu run%s%s%s", self.plan.count,
                     self.plan.count == 1 ? "" : "s", self.plan.folder ? " in " : "",
                     self.plan.folder ? self.plan.folder : "");
    done = done && run_all(&self, err) && print_results(&self, err);
    if (done && self.failed > 0) {
        error_set(err, self.refused == self.failed ? ERROR_USAGE : ERROR_FAILED, 0,
                  "%zu of the %zu runs failed, and are not in the results", self.failed,
                  self.plan.count);
        done = false;
    }
    if (self.slots)
        munmap(self.slots, self.plan.count * sizeof *self.slots);
    sweep_plan_release(&self.plan);
    return done;
}
