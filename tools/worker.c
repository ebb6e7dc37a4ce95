#include "worker/worker.h"
#include "command.h"
#include "participant/identity.h"
#include "results.h"

static bool run(const struct arguments *arguments, struct error *err)
{
    struct config *config =
        expect_operands(arguments, 0, 0, err) ? argument_config(arguments, true, err) : NULL;
    const struct event_sink events = {argument(arguments, "events") ? event_print_json
                                                                    : event_print};
    struct id_range ids;
    json_t *results = NULL;
    if (config && identity_find(&ids, argument(arguments, "id"), config->num_partitions, err)) {
        signal(SIGPIPE, SIG_IGN); /* Losing the terminal is no reason to lose the round. */
        results = worker_run(config, ids, catch_stop_signals(), events, err);
        if (!results && err->kind == ERROR_STOPPED)
            error_append(err, "; run the same command again to resume");
    }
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
        CONFIG_FLAG, {"id", 0, "N[-M]", "serve this id, or these in turn; else FEDAVG_ID, or ask"},
        SET_FLAG,    {"events", 0, NULL, "write each message as a line of JSON"},
        JSON_FLAG,   {0},
    };
    static const struct command command = {
        "fedavg_worker", "[-c FILE] [--id N] [--set KEY=VALUE]...",
        "Train as one participant of a federated run.", flags, run};
    return command_main(&command, argc, argv);
}
