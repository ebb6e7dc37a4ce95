#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "command.h"
#include "offline/exposure.h"
#include "offline/planned_budget.h"
#include "privacy/accountant.h"
#include "privacy/private_dir.h"
#include "privacy/roster.h"
#include "results.h"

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
            return fail_usage(err, "budget needs --%s, or -c FILE; see --help", needed[i]);
    return !argument(arguments, "noise") != !argument(arguments, "epsilon") ||
           fail_usage(err, "give either --noise, to get epsilon, or --epsilon, to get the noise");
}

static bool budget_of_steps(const struct arguments *arguments, struct error *err)
{
    struct sampled_gaussian mechanism = {0};
    double delta = 1e-5, target = NAN;
    size_t steps = 0;
    if (!expect_flags(arguments, "sample-rate noise epsilon steps delta json", "budget without -c",
                      err) ||
        !check_given(arguments, err) ||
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

static void print_planned(const json_t *result)
{
    if (json_integer_at(result, "steps") > 0) {
        print_budget(result);
        printf("noise %.6g\n", json_number_at(result, "noise"));
        print_line("%s.", json_text_at(result, "guarantee"));
    }
    if (json_number_at(result, "spent") > 0)
        print_line("The runs of this private_dir under privacy have spent epsilon %.5f; it knows "
                   "nothing of others.",
                   ceil(1e5 * json_number_at(result, "spent")) / 1e5);
    if (json_integer_at(result, "steps") < json_integer_at(result, "wanted_steps"))
        print_line("privacy_epsilon would stop a new run after %" PRId64 " of %" PRId64 ".",
                   json_integer_at(result, "steps"), json_integer_at(result, "wanted_steps"));
}

static bool budget_of_config(const struct arguments *arguments, struct error *err)
{
    size_t samples = 0;
    struct config *config =
        expect_flags(arguments, "config set samples json", "budget -c", err) &&
                argument_count(arguments, "samples", 1, INT32_MAX, &samples, err)
            ? argument_config_of_any_worker(arguments, err)
            : NULL;
    const bool done =
        config && print_result(arguments, planned_budget(config, samples, err), print_planned);
    config_destroy(config);
    return done;
}

static void print_key(const json_t *result)
{
    print_line("%s", json_text_at(result, "public_key"));
}

static bool keygen(const struct arguments *arguments, const char *path, struct error *err)
{
    struct private_dir dir = {0};
    const bool done =
        (*path || fail_usage(err, "PRIVATE_DIR is empty")) &&
        private_dir_open(&dir, path, user_paths(), true, err) &&
        print_result(arguments,
                     json_or_fail(json_pack("{ss}", "public_key",
                                            hex_of(signing_keys_of(&dir.key).public.bytes).text),
                                  err),
                     print_key);
    private_dir_close(&dir);
    return done;
}

/* Without data_path it is the config of a Python worker. */
static bool exposure(const struct arguments *arguments, struct error *err)
{
    if (!argument(arguments, "config"))
        return expect_operands(arguments, 2, 2, err) &&
               expect_flags(arguments, "json private-dir", "exposure DIR", err) &&
               print_result(arguments, exposure_of_run(arguments->operands[1], err),
                            print_exposure);
    struct config *config = expect_operands(arguments, 1, 1, err) &&
                                    expect_flags(arguments, "config set json", "exposure -c", err)
                                ? argument_config_of_any_worker(arguments, err)
                                : NULL;
    const bool done =
        config &&
        print_result(arguments, exposure_of_worker(config, config->data_path, err), print_exposure);
    config_destroy(config);
    return done;
}

static bool run(const struct arguments *arguments, struct error *err)
{
    if (!expect_operands(arguments, 1, 2, err))
        return false;
    const char *name = arguments->operands[0];
    if (strcmp(name, "budget") == 0)
        return expect_operands(arguments, 1, 1, err) &&
               (argument(arguments, "config") ? budget_of_config : budget_of_steps)(arguments, err);
    if (strcmp(name, "exposure") == 0)
        return exposure(arguments, err);
    if (strcmp(name, "keygen") != 0)
        return fail_usage(err, "unknown command '%s'; choose keygen, budget or exposure", name);
    return expect_operands(arguments, 2, 2, err) && expect_flags(arguments, "json", name, err) &&
           keygen(arguments, arguments->operands[1], err);
}

int main(int argc, char **argv)
{
    static const struct flag flags[] = {
        {"sample-rate", 0, "Q", "the chance that a step draws a given example"},
        {"noise", 0, "S", "the noise multiplier; prints epsilon"},
        {"epsilon", 0, "E", "in place of --noise; prints the noise"},
        {"steps", 0, "N", "how many steps there are in all"},
        {"delta", 0, "D", "default 1e-5"},
        {"config", 'c', "FILE", "the budget or the exposure of this run, before it begins"},
        SET_FLAG,
        {"samples", 0, "N", "with -c: a site's training examples, if not those of data_path"},
        KEY_FLAG,
        JSON_FLAG,
        {0},
    };
    static const struct command command = {
        "fedavg_privacy",
        "keygen PRIVATE_DIR | exposure (DIR | -c FILE) | budget -c FILE\n"
        "                      | budget --sample-rate Q (--noise S | --epsilon E) --steps N",
        "Make a site's key, work out a privacy budget, or list what a directory shows.", flags,
        run};
    return command_main(&command, argc, argv);
}
