#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/terminal.h"
#include "command.h"
#include "report/status.h"
#include "report/suitability.h"

enum { LOOK_EVERY_MICROSECONDS = 500000, SCREEN_ROWS = 20 };

static void print_checks(const json_t *report)
{
    size_t index;
    const json_t *check;
    json_array_foreach (json_object_get(report, "checks"), index, check)
        print_line("%-8s %-12s %s", json_text_at(check, "result"), json_text_at(check, "name"),
                   json_text_at(check, "detail"));
    print_line("This directory %s.",
               json_is_true(json_object_get(report, "usable")) ? "will do" : "will not do");
}

static void print_status(const json_t *status)
{
    struct error err;
    char *text = status_format(status, SCREEN_ROWS, &err);
    fputs(text ? text : err.message, stdout);
    free(text);
}

static void show_frame(const struct arguments *arguments, json_t *status, const json_t *previous)
{
    struct error ignored;
    if (terminal_is_live() && !argument(arguments, "json")) {
        char *text = status_format(status, SCREEN_ROWS, &ignored);
        terminal_draw(text ? text : "");
        free(text);
    } else if (!json_equal(status, previous)) {
        print_result(arguments, json_incref(status), print_status);
        fflush(stdout);
    }
}

static bool show(const struct arguments *arguments, const char *path, struct error *err)
{
    if (argument(arguments, "check")) {
        json_t *report = check_suitability(path, err);
        const bool usable = json_is_true(json_object_get(report, "usable"));
        return print_result(arguments, report, print_checks) && (usable || fail_quietly(err));
    }

    const bool watching = argument(arguments, "watch");
    const volatile sig_atomic_t *stop = catch_stop_signals();
    struct status_watch watch = {0};
    json_t *status = status_read(path, &watch, err), *previous = NULL;
    while (status && !*stop &&
           (watching ? json_is_false(json_object_get(status, "finished"))
                     : status_is_uncertain(status))) {
        if (watching)
            show_frame(arguments, status, previous);
        usleep(LOOK_EVERY_MICROSECONDS);
        json_decref(previous);
        previous = status;
        status = status_read(path, &watch, err);
    }
    terminal_draw("");
    json_decref(previous);
    free(watch.peers);
    return print_result(arguments, status, print_status);
}

static bool run(const struct arguments *arguments, struct error *err)
{
    if (!expect_operands(arguments, 0, 1, err))
        return false;
    if (arguments->operand_count == 1)
        return show(arguments, arguments->operands[0], err);
    struct config *config = config_load_without_engine("config.yml", NULL, 0, err);
    if (!config && err->code == ENOENT)
        return fail_usage(err, "there is no ./config.yml, so name the run's directory");
    const bool shown =
        config && config_require_directory(config, err) && show(arguments, config->shared_dir, err);
    config_destroy(config);
    return shown;
}

int main(int argc, char **argv)
{
    static const struct flag flags[] = {
        {"watch", 0, NULL, "keep showing it until the run is finished"},
        {"check", 0, NULL, "tell whether DIR will do for a run"},
        KEY_FLAG,
        JSON_FLAG,
        {0},
    };
    static const struct command command = {
        "fedavg_status", "[--watch | --check] [DIR]",
        "Show who is alive, in which round, and who is being waited for.", flags, run};
    return command_main(&command, argc, argv);
}
