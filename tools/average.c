#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "command.h"
#include "config/keys.h"
#include "offline/average.h"

static bool parse_weights(const char *text, double *weights, size_t count, struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        char word[64] = "";
        const size_t length = strcspn(text, ",");
        append_text(word, sizeof word, "%.*s", (int)length, text);
        if (!parse_number(word, &weights[i]) || weights[i] < 0 ||
            (text[length] == ',') != (i + 1 < count))
            return fail_usage(
                err,
                "--weights needs %zu numbers of 0 or more, one for each file, with commas between",
                count);
        text += length + 1;
    }
    return true;
}

static bool run(const struct arguments *arguments, struct error *err)
{
    const char *method = argument(arguments, "method"), *given = argument(arguments, "weights");
    const bool mean = !method || strcasecmp(method, "mean") == 0;
    struct average_request request = {
        arguments->operands,
        arguments->operand_count,
        argument(arguments, "output"),
        .method = {mean ? &fedavg_strategy : strategy_named(method), .trim_fraction = 0.2},
        .partial = argument(arguments, "partial"),
    };
    if (!expect_operands(arguments, 1, SIZE_MAX, err) ||
        !argument_number(arguments, "trim", 0, 0.4999, &request.method.trim_fraction, err))
        return false;
    if (!request.output)
        return fail_usage(err, "name the file to write with -o");
    if (!mean && (!request.method.strategy || !request.method.strategy->reduce))
        return fail_usage(err, "--method is '%s', but must be mean, median or trimmed_mean",
                          method);
    if (argument(arguments, "trim") && request.method.strategy != &trimmed_mean_strategy)
        return fail_usage(err, "--trim needs --method trimmed_mean");
    if (!mean && given)
        return fail_usage(err, "--method %s takes no weights", method);
    if (!check_is_robust(&request.method, request.count, err))
        return false;
    for (size_t i = 0; i < request.count; i++)
        inherit_privacy(request.paths[i]);

    double *weights = allocate(request.count, sizeof *weights, err);
    request.weights = given ? weights : NULL;
    bool done = weights && (!given || parse_weights(given, weights, request.count, err)) &&
                average_files(&request, err);
    free(weights);
    return done;
}

int main(int argc, char **argv)
{
    static const struct flag flags[] = {
        {"output", 'o', "OUT", "the .safetensors or .pth file to write"},
        {"weights", 0, "W,...", "default: the recorded sample counts, else equal"},
        {"method", 0, "NAME", "mean (default), median or trimmed_mean"},
        {"trim", 0, "FRACTION", "what trimmed_mean drops from each end, at least one; default 0.2"},
        {"partial", 0, NULL, "average each tensor over the files that have it"},
        KEY_FLAG,
        {0},
    };
    static const struct command command = {"fedavg_average", "[--weights W,...] -o OUT FILE...",
                                           "Average checkpoints from any framework.", flags, run};
    return command_main(&command, argc, argv);
}
