#include <stdlib.h>
#include <string.h>

#include "command.h"
#include "federation/options.h"
#include "offline/stored_run.h"
#include "results.h"
#include "supervisor.h"

static json_t *read_results(const struct config *config, struct error *err)
{
    struct stored_run run;
    json_t *results = NULL;
    if (stored_run_open(&run, config->shared_dir, err)) {
        const bool alone = !scheme_of(config)->aggregates;
        results = alone ? json_array() : stored_run_record(&run, FINAL_METRICS_FILE);
        for (int64_t id = 0; alone && id < config->num_partitions; id++)
            json_array_append_new(
                results, stored_run_record(&run, file_name(OWN_FINAL_METRICS_PATTERN, id).text));
        if (!results)
            error_set(err, ERROR_FAILED, 0, "%s/" FINAL_METRICS_FILE " is missing or damaged",
                      config->shared_dir);
    }
    stored_run_close(&run);
    return results;
}

/* The workers get our own --config and --set. */
static const char **pass_on(const struct arguments *arguments, struct error *err)
{
    const char **words = allocate(2 * arguments->flag_count + 1, sizeof *words, err),
               **next = words;
    for (size_t i = 0; words && i < arguments->flag_count; i++) {
        const bool is_config = arguments->flags[i]->letter == 'c';
        if (is_config || strcmp(arguments->flags[i]->name, "set") == 0) {
            *next++ = is_config ? "--config" : "--set";
            *next++ = arguments->values[i];
        }
    }
    return words;
}

static bool run(const struct arguments *arguments, struct error *err)
{
    struct config *config =
        expect_operands(arguments, 0, 0, err) ? argument_config(arguments, true, err) : NULL;
    const char **words = config ? pass_on(arguments, err) : NULL;
    size_t processes = config ? (size_t)config->num_partitions : 0;
    bool done = words && argument_count(arguments, "processes", 1, MAX_WORKERS, &processes, err) &&
                (config->partition != PARTITION_OWN || config->num_partitions == 1 ||
                 fail_usage(err, "with partition: own each worker has its own data_path; start "
                                 "each with fedavg_worker")) &&
                supervise(config, words, min_size(processes, (size_t)config->num_partitions),
                          catch_stop_signals(), err) &&
                print_result(arguments, read_results(config, err), print_test_result);
    free(words);
    config_destroy(config);
    return done;
}

int main(int argc, char **argv)
{
    static const struct flag flags[] = {
        CONFIG_FLAG,
        SET_FLAG,
        {"processes", 0, "P", "share the ids among P processes; default: one each"},
        JSON_FLAG,
        {0},
    };
    static const struct command command = {
        "fedavg_launch", "[-c FILE] [--set KEY=VALUE]... [--processes P]",
        "Run all the workers on this machine, and restart any that crash.", flags, run};
    return command_main(&command, argc, argv);
}
