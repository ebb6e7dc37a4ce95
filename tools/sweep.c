#include "sweep.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/host.h"
#include "base/terminal.h"
#include "report/markup.h"
#include "supervisor.h"
#include "sweep_plan.h"

struct job {
    pid_t pid; /* Of its supervisor. */
    size_t cores;
    double started;
    bool has_succeeded;
};

struct sweeper {
    const struct arguments *arguments;
    const volatile sig_atomic_t *stop;
    struct sweep_plan plan;
    struct job *jobs; /* One for each run. */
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
    const size_t workers = (size_t)config->num_partitions;
    if (self->processes > 0)
        return min_size(self->processes, workers);
    if (scheme_of(config)->per_step_sync)
        return workers;
    return min_size(max_size(self->cores / runs_at_once(config, self->plan.count), 1), workers);
}

static size_t least_cores_for(const struct sweeper *self, const struct config *config)
{
    return processes_for(self, config) * (config->threads == UNSET ? 1 : (size_t)config->threads);
}

static _Noreturn void serve(const struct sweeper *self, struct planned_run *run, size_t threads,
                            pid_t parent)
{
    const struct name setting = name_of("threads=%zu", threads);
    struct error err = {0};
    if (run->config->threads == UNSET)
        run->overrides[run->override_count++] = setting.text;
    const char **words =
        prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 && getppid() == parent
            ? argument_words(self->arguments, run->overrides, run->override_count, &err)
            : NULL;
    if (words && supervise(run->config, words, processes_for(self, run->config), run->name,
                           self->started * processes_for(self, run->config), self->stop, &err))
        _exit(0);
    if (err.kind != ERROR_STOPPED)
        terminal_say(TONE_ERROR, "%s: %s", run->name, err.message);
    _exit(err.kind == ERROR_USAGE ? 2 : 1);
}

/* The last runs share the cores that no other will need. */
static bool start_next(struct sweeper *self, struct error *err)
{
    struct planned_run *run = &self->plan.runs[self->started];
    struct job *job = &self->jobs[self->started];
    const size_t processes = processes_for(self, run->config),
                 left = runs_at_once(run->config, self->plan.count - self->started),
                 share = (self->cores - min_size(self->busy_cores, self->cores)) / left,
                 threads = max_size(share / processes, 1);
    const pid_t parent = getpid();
    *job = (struct job){fork(),
                        run->config->threads == UNSET ? processes * threads
                                                      : least_cores_for(self, run->config),
                        clock_seconds()};
    if (job->pid < 0)
        return fail_system(err, errno, "cannot start %s", run->name);
    if (job->pid == 0)
        serve(self, run, threads, parent);
    self->busy_cores += job->cores;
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
    struct job *job = &self->jobs[index];
    job->pid = 0;
    job->has_succeeded = WIFEXITED(status) && WEXITSTATUS(status) == 0;
    self->busy_cores -= job->cores;
    self->ended++;
    self->failed += !job->has_succeeded;
    self->refused += WIFEXITED(status) && WEXITSTATUS(status) == 2;
    if (job->has_succeeded || !*self->stop)
        terminal_say(job->has_succeeded ? TONE_PLAIN : TONE_ERROR, "[%zu/%zu] %s %s after %s",
                     self->ended, self->plan.count, self->plan.runs[index].name,
                     job->has_succeeded ? "finished" : "failed",
                     format_duration(clock_seconds() - job->started).text);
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
            if (self->jobs[i].pid > 0 && !going)
                kill(self->jobs[i].pid, SIGTERM);
            if (self->jobs[i].pid > 0 && waitpid(self->jobs[i].pid, &status, WNOHANG) > 0)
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

static bool print_results(const struct sweeper *self, struct error *err)
{
    struct histories all = {0};
    struct study study = {0};
    bool printed = true;
    for (size_t i = 0; printed && i < self->plan.count; i++) {
        const struct config *config = self->plan.runs[i].config;
        all.private_dir = config->private_dir;
        printed = !self->jobs[i].has_succeeded || histories_add(&all, config->shared_dir, err);
    }
    if (argument(self->arguments, "json"))
        printed = printed && print_result(self->arguments, list_results(&all, err), NULL);
    else
        printed = printed && study_create(&study, &all, err) &&
                  write_tables(stdout, &study, write_text_table, err);
    study_release(&study);
    histories_release(&all);
    return printed;
}

bool sweep(const struct arguments *arguments, size_t processes, struct error *err)
{
    struct sweeper self = {arguments, catch_stop_signals(), .processes = processes,
                           .cores = host_usable_cores()};
    bool done = sweep_plan_create(&self.plan, arguments, err) &&
                (self.jobs = allocate(self.plan.count, sizeof *self.jobs, err));
    for (size_t i = 0; done && i < self.plan.count; i++)
        done = check_can_supervise(self.plan.runs[i].config, err);
    if (done)
        terminal_say(TONE_PLAIN, "sweeping %zu run%s in %s", self.plan.count,
                     self.plan.count == 1 ? "" : "s", self.plan.folder);
    done = done && run_all(&self, err) && print_results(&self, err);
    if (done && self.failed > 0) {
        error_set(err, self.refused == self.failed ? ERROR_USAGE : ERROR_FAILED, 0,
                  "%zu of the %zu runs failed, and are not in the results", self.failed,
                  self.plan.count);
        done = false;
    }
    free(self.jobs);
    sweep_plan_release(&self.plan);
    return done;
}
