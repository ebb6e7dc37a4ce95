#include <stdio.h>
#include <string.h>

#include "command.h"
#include "privacy/accountant.h"

/* A bound must not be rounded down. */
static void print_budget(const json_t *result)
{
    if (json_object_get(result, "target_epsilon"))
        printf("noise %.6g\n", json_number_at(result, "noise"));
    else
        printf("epsilon %.5f\n", ceil(1e5 * json_number_at(result, "epsilon")) / 1e5);
}

static bool check_given(const struct arguments *arguments, struct error *err)
{
    static const char *const needed[] = {"sample-rate", "steps"};
    for (size_t i = 0; i < COUNT_OF(needed); i++)
        if (!argument(arguments, needed[i]))
            return fail_usage(err, "budget needs --%s; see --help", needed[i]);
    return !argument(arguments, "noise") != !argument(arguments, "epsilon") ||
           fail_usage(err, "give either --noise, to get epsilon, or --epsilon, to get the noise");
}

static bool budget(const struct arguments *arguments, struct error *err)
{
    struct sampled_gaussian mechanism = {0};
    double delta = 1e-5, target = NAN;
    size_t steps = 0;
    if (!check_given(arguments, err) ||
        !argument_number(arguments, "sample-rate", 1e-9, 1, &mechanism.sample_rate, err) ||
        !argument_number(arguments, "noise", MIN_NOISE, MAX_NOISE, &mechanism.noise, err) ||
        !argument_number(arguments, "epsilon", 1e-6, 1e6, &target, err) ||
        !argument_number(arguments, "delta", 1e-100, 0.5, &delta, err) ||
        !argument_count(arguments, "steps", 0, 1000000000, &steps, err))
        return false;
    mechanism.steps = (int64_t)steps;
    if (!isnan(target) && isnan(mechanism.noise = privacy_noise(mechanism, target, delta))) {
        mechanism.noise = MAX_NOISE;
        return fail_usage(
            err, "no noise up to %g can be shown to give epsilon %g; with so much it is %.4g",
            MAX_NOISE, target, privacy_epsilon(mechanism, delta));
    }
    return print_result(
        arguments,
        json_or_fail(json_pack("{sf sf sf sf sI so*}", "epsilon", privacy_epsilon(mechanism, delta),
                               "delta", delta, "noise", mechanism.noise, "sample_rate",
                               mechanism.sample_rate, "steps", (json_int_t)steps, "target_epsilon",
                               isnan(target) ? NULL : json_real(target)),
                     err),
        print_budget);
}

static bool run(const struct arguments *arguments, struct error *err)
{
    return expect_operands(arguments, 1, 1, err) &&
           (strcmp(arguments->operands[0], "budget") == 0
                ? budget(arguments, err)
                : fail_usage(err, "unknown command '%s'; there is budget", arguments->operands[0]));
}

int main(int argc, char **argv)
{
    static const struct flag flags[] = {
        {"sample-rate", 0, "Q", "the chance that a step draws a given example"},
        {"noise", 0, "S", "the noise multiplier; prints epsilon"},
        {"epsilon", 0, "E", "in place of --noise; prints the noise"},
        {"steps", 0, "N", "how many steps there are in all"},
        {"delta", 0, "D", "default 1e-5"},
        JSON_FLAG,
        {0},
    };
    static const struct command command = {
        "fedavg_privacy", "budget --sample-rate Q (--noise S | --epsilon E) --steps N [--delta D]",
        "Work out the privacy budget of DP-SGD.", flags, run};
    return command_main(&command, argc, argv);
}
