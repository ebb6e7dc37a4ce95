#include "site/process.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "config/launched.h"

static const double seconds_to_stop = 10;

/* When the pipe's other end closes, as it does however we end, the kernel kills the whole group. */
static bool die_with_parent(int pipe)
{
    return setpgid(0, 0) == 0 && fcntl(pipe, F_SETOWN, -getpid()) == 0 &&
           fcntl(pipe, F_SETSIG, SIGKILL) == 0 && fcntl(pipe, F_SETFL, O_ASYNC) == 0 &&
           fcntl(pipe, F_SETFD, 0) == 0;
}

static void become(const char **command, const char *launch, int64_t id, int pipe)
{
    if (*command && die_with_parent(pipe) && freopen("/dev/null", "r", stdin) &&
        setenv(LAUNCH_VARIABLE, launch, true) == 0 &&
        setenv("FEDAVG_ID", name_of("%" PRId64, id).text, true) == 0)
        execvp(*command, (char *const *)command);
    fprintf(stderr, "cannot run %s: %s\n", *command ? *command : "", strerror(errno));
    _exit(2);
}

bool process_start(struct process *self, const json_t *words, const char *config, int64_t id,
                   struct error *err)
{
    const char **command = allocate(json_array_size(words) + 1, sizeof *command, err);
    for (size_t i = 0; command && i < json_array_size(words); i++)
        command[i] = json_string_value(json_array_get(words, i));
    char *path = command ? realpath(config, NULL) : NULL;
    json_t *launch = json_pack("{ss}", "config", path);
    char *variable = json_dumps(launch, 0);
    int ends[2] = {-1, -1};
    const pid_t pid = command && variable && pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (pid == 0)
        become(command, variable, id, ends[0]);
    const int code = errno;
    if (pid > 0) {
        *self = (struct process){pid, ends[1]};
        setpgid(pid, pid); /* Whichever of us is first. */
    }
    for (int end = 0; ends[0] >= 0 && end < (pid > 0 ? 1 : 2); end++)
        close(ends[end]);
    free((void *)command);
    free(path);
    free(variable);
    json_decref(launch);
    return pid > 0 || fail_system(err, code, "cannot start a worker");
}

/* Until it is reaped its id is not given to another, so its group is ours to kill. */
bool process_has_ended(struct process *self, int *status)
{
    siginfo_t end = {0};
    if (self->pid == 0 || waitid(P_PID, (id_t)self->pid, &end, WEXITED | WNOHANG | WNOWAIT) != 0 ||
        end.si_pid == 0)
        return false;
    kill(-self->pid, SIGKILL);
    waitpid(self->pid, status, 0);
    close(self->lifeline);
    self->pid = 0;
    return true;
}

void process_stop(struct process *self)
{
    const double deadline = clock_seconds() + seconds_to_stop;
    if (self->pid > 0)
        kill(-self->pid, SIGTERM);
    while (self->pid > 0 && !process_has_ended(self, &(int){0})) {
        poll(NULL, 0, 20);
        if (clock_seconds() > deadline)
            kill(-self->pid, SIGKILL);
    }
}
