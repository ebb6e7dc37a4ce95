#include <stdlib.h>
#include <string.h>

#include "command.h"
#include "offline/final_metrics.h"
#include "results.h"
#include "run/options.h"
#include "supervisor.h"
#include "sweep.h"

static json_t *read_results(const struct config *config, struct error *err)
{
    struct run run;
    json_t *results = NULL;
    struct private_folder folder;
    if (stored_run_open(&run, config->shared_dir, err) &&
        (!config->private_dir || stored_run_home(&run, config->private_dir, &folder, err))) {
        struct storage *home = config->private_dir ? &folder.storage : NULL;
        const bool alone = !scheme_of(config)->aggregates;
        results = alone ? json_array() : final_metrics_read(&run, home, -1);
        for (int64_t id = 0; alone && id < config->num_partitions; id++)
            json_array_append_new(results, final_metrics_read(&run, home, id));
        if (!results)
            error_set(err, ERROR_FAILED, 0, "%s/" FINAL_METRICS_FILE " is missing or damaged",
                      config->shared_dir);
    }
    stored_run_close(&run);
    return results;
}

static bool run_workers(const struct arguments *arguments, size_t processes, struct error *err)
{
    struct config *config = argument_config(arguments, true, err);
    const char **words = config ? argument_words(arguments, NULL, 0, err) : NULL;
    const size_t workers = config ? (size_t)config->num_partitions : 0;
    const struct job job = {config, words,
                            .processes = processes > 0 ? min_size(processes, workers) : workers};
    const bool done = words && check_can_supervise(config, err) &&
                      supervise(job, catch_stop_signals(), err) &&
                      print_result(arguments, read_results(config, err), print_test_result);
    free((void *)words);
    config_destroy(config);
    return done;
}

static bool run_command(const struct arguments *arguments, size_t processes, struct error *err)
{
    struct config *config = argument_partial_config(arguments, NULL, 0, err);
    char *launch = config ? argument_launch(arguments, NULL, 0, NULL, processes, err) : NULL;
    struct histories all = {0};
    const bool done =
        launch &&
        supervise((struct job){config, arguments->operands, launch}, catch_stop_signals(), err) &&
        check_has_run(config, err) && histories_add(&all, config->shared_dir, err) &&
        print_histories(arguments, &all, err);
    histories_release(&all);
    free(launch);
    config_destroy(config);
    return done;
}

static bool run(const struct arguments *arguments, struct error *err)
{
    size_t processes = 0;
    if ((!arguments->has_command && !expect_operands(arguments, 0, 0, err)) ||
        !argument_count(arguments, "processes", 1, MAX_WORKERS, &processes, err))
        return false;
    return (argument(arguments, "sweep") ? sweep
            : arguments->has_command     ? run_command
                                         : run_workers)(arguments, processes, err);
}

int main(int argc, char **argv)
{
    static const struct flag flags[] = {
        CONFIG_FLAG,
        SET_FLAG,
        {"processes", 0, "P", "share the ids among P processes; default: one each"},
        {"sweep", 0, "KEY=A,B...", "run each value in a folder of its own; may be repeated"},
        JSON_FLAG,
        {0},
    };
    static const struct command command = {
        "fedavg_launch",
        "[-c FILE] [--set KEY=VALUE]... [--sweep KEY=A,B...]... [--processes P] [-- COMMAND]",
        "Run all the workers on this machine, and restart any that crash.", flags, run};
    return command_main(&command, argc, argv);
}
