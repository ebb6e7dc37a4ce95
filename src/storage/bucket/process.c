#include "storage/bucket/process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"

enum { LIMIT_SECONDS = 60, STOPPING_SECONDS = 1, LOOK_MS = 10, MAX_OUTPUT_BYTES = 1 << 16 };

/* It keeps our standard error, so that its complaints reach the user but none of the run's files.
 * It must not eat our input, nor inherit the blocked signals of the heartbeat's thread. */
static bool start(pid_t *child, const char *command, int output, struct error *err)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_init(&actions);
    int code = ENOMEM;
    if (posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO) == 0 &&
        posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0) == 0)
        code = posix_spawn(child, "/bin/sh", &actions, &attributes,
                           (char *[]){"sh", "-c", (char *)command, NULL}, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return code == 0 || fail_system(err, code, "cannot run /bin/sh");
}

static bool drain(int input, struct bytes *output, struct error *err)
{
    char piece[4096];
    for (ssize_t got; (got = read(input, piece, sizeof piece)) > 0;)
        if (output->size + (size_t)got > MAX_OUTPUT_BYTES)
            return fail(err, "it prints more than the limit of %d bytes", MAX_OUTPUT_BYTES);
        else if (!bytes_append(output, piece, (size_t)got, err))
            return false;
    return true;
}

/* Waits for its end, not for that of the pipe, which an agent that it has started may hold open. */
static bool collect(pid_t child, int input, struct bytes *output, const volatile sig_atomic_t *stop,
                    struct error *err)
{
    const double start_seconds = clock_seconds();
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        const int limit = stop && *stop ? STOPPING_SECONDS : LIMIT_SECONDS;
        if (!drain(input, output, err) || !(clock_seconds() - start_seconds < limit ||
                                            fail(err, "it has not ended in %d s", limit))) {
            kill(child, SIGKILL);
            TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
            return false;
        }
        poll(NULL, 0, LOOK_MS);
    }
    if (WIFSIGNALED(status))
        return fail(err, "it was ended by signal %d", WTERMSIG(status));
    return status == 0 ? drain(input, output, err)
                       : fail(err, "it exits with status %d", WEXITSTATUS(status));
}

static bool run(const char *command, struct bytes *output, const volatile sig_atomic_t *stop,
                struct error *err)
{
    int ends[2];
    pid_t child;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_system(err, errno, "cannot make a pipe");
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    const bool ran =
        start(&child, command, ends[1], err) && collect(child, ends[0], output, stop, err);
    close(ends[0]);
    close(ends[1]);
    return ran;
}

/* RFC 3339. */
static bool parse_time(const char *text, time_t *moment)
{
    struct tm date = {0}, zone = {0};
    const char *rest = text ? strptime(text, "%Y-%m-%dT%H:%M:%S", &date) : NULL;
    if (rest && *rest == '.')
        rest += 1 + strspn(rest + 1, DIGITS);
    if (rest && *rest)
        rest = strptime(rest, "%z", &zone);
    *moment = timegm(&date) - zone.tm_gmtoff;
    return rest && !*rest;
}

static bool take_answer(struct keys *keys, const json_t *answer, struct error *err)
{
    const json_t *expiration = json_object_get(answer, "Expiration");
    time_t expires = 0;
    if (json_integer_at(answer, "Version") != 1)
        return fail(err, "it prints no JSON object with \"Version\": 1");
    if (expiration && !json_is_null(expiration) &&
        !parse_time(json_string_value(expiration), &expires))
        return fail(err, "its Expiration is not of the form 2030-01-31T12:00:00Z");
    if (!keys_set(keys, json_text_at(answer, "AccessKeyId"),
                  json_text_at(answer, "SecretAccessKey"), json_text_at(answer, "SessionToken"),
                  err))
        return false;
    keys->expires = expires;
    return true;
}

bool keys_from_process(struct keys *keys, const char *command, const volatile sig_atomic_t *stop,
                       struct error *err)
{
    struct bytes output = {0};
    struct error ignored; /* It would quote the output. */
    const bool ran = run(command, &output, stop, err);
    json_t *answer = ran && output.size > 0 ? json_parse(output.data, output.size, &ignored) : NULL;
    const bool taken = ran && take_answer(keys, answer, err);
    json_decref(answer);
    free(output.data);
    return taken || fail_within(err, "credential_process");
}
