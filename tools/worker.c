#include "worker/worker.h"
#include "command.h"
#include "participant/identity.h"
#include "results.h"

static json_t *work(const struct arguments *arguments, const struct config *config,
                    const struct simulator *simulator, struct event_sink events, struct error *err)
{
    struct id_range ids;
    if (!config || !identity_find(&ids, argument(arguments, "id"), config->num_partitions, err))
        return NULL;
    signal(SIGPIPE, SIG_IGN); /* Losing the terminal is no reason to lose the round. */
    json_t *results = worker_run(config, simulator, ids, catch_stop_signals(), events, err);
    if (!results && err->kind == ERROR_STOPPED)
        error_append(err, "; run the same command again to resume");
    return results;
}

static bool run(const struct arguments *arguments, struct error *err)
{
    const struct event_sink events = {argument(arguments, "events") ? event_print_json
                                                                    : event_print};
    const char *description = argument(arguments, "simulation");
    if (description) {
        struct simulator simulator;
        json_t *results = simulator_open(&simulator, description, err)
                              ? work(arguments, simulator.config, &simulator, events, err)
                              : NULL;
        const bool finished = results != NULL;
        json_decref(results);
        simulator_close(&simulator);
        return finished;
    }
    const char *address = argument(arguments, "join");
    struct config *config = NULL;
    if (expect_operands(arguments, 0, 0, err))
        config = address ? argument_joined_config(arguments, address, err)
                         : argument_config(arguments, true, err);
    json_t *results = work(arguments, config, NULL, events, err);
    if (!results) {
        events.handle(NULL,
                      (struct event){err->kind == ERROR_STOPPED ? EVENT_STOPPED : EVENT_FAILED,
                                     err->message, NULL, "fedavg_worker"});
        *err->message = '\0';
    }
    json_t *result =
        json_incref(json_array_size(results) == 1 ? json_array_get(results, 0) : results);
    json_decref(results);
    config_destroy(config);
    return print_result(arguments, result, print_test_result);
}

int main(int argc, char **argv)
{
    static const struct flag flags[] = {
        CONFIG_FLAG,
        {"id", 0, "N[-M]", "serve this id, or these in turn; else FEDAVG_ID, or ask"},
        {"join", 0, "ADDRESS", "take every common setting from the run that is there"},
        SET_FLAG,
        {"events", 0, NULL, "write each message as a line of JSON"},
        {"simulation", 0, "JSON", "for fedavg.simulate alone"},
        JSON_FLAG,
        {0},
    };
    static const struct command command = {
        "fedavg_worker", "[-c FILE] [--join ADDRESS] [--id N] [--set KEY=VALUE]...",
        "Train as one participant of a federated run.", flags, run};
    return command_main(&command, argc, argv);
}
