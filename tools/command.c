#include "command.h"

#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/terminal.h"
#include "base/text.h"
#include "checkpoint/any_format.h"
#include "config/keys.h"
#include "data/codecs/decode.h"
#include "engine/engine.h"
#include "privacy/keyring.h"
#include "run/stored_run.h"

enum { MAX_FLAGS = 16, LONG_ONLY = 256 };

static const struct flag help_flag = {"help", 'h', NULL, "print this"};
static const struct flag version_flag = {"version", 0, NULL, "print the version"};

static volatile sig_atomic_t stop_signal;

static size_t list_flags(const struct command *command, const struct flag *flags[MAX_FLAGS])
{
    size_t count = 0;
    for (; command->flags[count].name; count++)
        flags[count] = &command->flags[count];
    flags[count++] = &help_flag;
    flags[count++] = &version_flag;
    return count;
}

static void print_help(const struct command *command)
{
    const struct flag *flags[MAX_FLAGS];
    printf("Usage: %s %s\n\n%s\n\n", command->name, command->usage, command->summary);
    for (size_t i = 0, count = list_flags(command, flags); i < count; i++) {
        char left[64] = "";
        if (flags[i]->letter)
            append_text(left, sizeof left, "-%c, ", flags[i]->letter);
        append_text(left, sizeof left, "--%s %s", flags[i]->name,
                    flags[i]->value ? flags[i]->value : "");
        printf("  %-22s %s\n", left, flags[i]->help);
    }
    printf("\nSee %s(1) for examples.\n", command->name);
}

static bool parse(const struct command *command, int argc, char **argv, struct arguments *arguments,
                  struct error *err)
{
    const struct flag *flags[MAX_FLAGS];
    struct option options[MAX_FLAGS + 1] = {0};
    char letters[2 * MAX_FLAGS + 2] = ":";
    const size_t count = list_flags(command, flags);
    size_t most = 1;
    for (size_t i = 0; i < count; i++) {
        options[i] = (struct option){flags[i]->name, flags[i]->value != NULL, NULL,
                                     flags[i]->letter ? flags[i]->letter : LONG_ONLY + (int)i};
        if (flags[i]->letter)
            append_text(letters, sizeof letters, "%c%s", flags[i]->letter,
                        flags[i]->value ? ":" : "");
    }
    for (int i = 1; i < argc; i++)
        most += strlen(argv[i]); /* Letters can share a word. */
    if (!(arguments->flags = allocate(most, sizeof(struct flag *), err)) ||
        !(arguments->values = allocate(most, sizeof(char *), err)))
        return false;

    int dashes = 1;
    while (dashes < argc && strcmp(argv[dashes], "--") != 0)
        dashes++;
    for (int found; (found = getopt_long(argc, argv, letters, options, NULL)) != -1;) {
        size_t i = 0;
        while (i < count && options[i].val != found)
            i++;
        if (found == '?' && optopt > 0 && optopt < LONG_ONLY && !strchr(letters, optopt))
            return fail_usage(err, "unknown option '-%c'; see --help", optopt);
        if (i == count)
            return fail_usage(err, "%s '%s'; see --help",
                              found == ':' ? "a value must follow" : "unknown option",
                              argv[optind - 1]);
        arguments->flags[arguments->flag_count] = flags[i];
        arguments->values[arguments->flag_count++] = flags[i]->value ? optarg : "";
    }
    arguments->operands = (const char *const *)argv + optind;
    arguments->operand_count = (size_t)(argc - optind);
    arguments->has_command = optind < argc && optind == dashes + 1;
    return true;
}

static bool dispatch(const struct command *command, const struct arguments *arguments,
                     struct error *err)
{
    keyring_add(argument(arguments, "private-dir"));
    if (argument(arguments, "help"))
        print_help(command);
    else if (argument(arguments, "version"))
        printf("%s %s\n", command->name, FEDAVG_VERSION);
    else
        return command->run(arguments, err);
    return true;
}

static void prepare_process(void)
{
    struct rlimit files; /* A median keeps every update open at once. */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        (void)setrlimit(RLIMIT_NOFILE, &files);
    }
    signal(SIGXFSZ, SIG_IGN); /* A limit on file size should be an error with a message. */
}

int command_main(const struct command *command, int argc, char **argv)
{
    struct arguments arguments = {0};
    struct error err = {0};
    prepare_process();
    bool done = parse(command, argc, argv, &arguments, &err) && dispatch(command, &arguments, &err);
    free(arguments.flags);
    free(arguments.values);
    if ((fflush(stdout) != 0 || ferror(stdout)) && done)
        done = fail_system(&err, errno, "cannot write to standard output");
    if (done)
        return EXIT_SUCCESS;
    if (*err.message)
        terminal_say(err.kind == ERROR_STOPPED ? TONE_PLAIN : TONE_ERROR, "%s: %s", command->name,
                     err.message);
    return err.kind == ERROR_USAGE ? 2 : EXIT_FAILURE;
}

const char *argument(const struct arguments *arguments, const char *name)
{
    for (size_t i = arguments->flag_count; i-- > 0;)
        if (strcmp(arguments->flags[i]->name, name) == 0)
            return arguments->values[i];
    return NULL;
}

bool argument_number(const struct arguments *arguments, const char *name, double least, double most,
                     double *value, struct error *err)
{
    const char *text = argument(arguments, name);
    return !text || (parse_number(text, value) && *value >= least && *value <= most) ||
           fail_usage(err, "--%s is '%s', but must be a number from %.16g to %.16g", name, text,
                      least, most);
}

bool argument_count(const struct arguments *arguments, const char *name, size_t least, size_t most,
                    size_t *value, struct error *err)
{
    double number = (double)*value;
    if (!argument_number(arguments, name, (double)least, (double)most, &number, err))
        return false;
    *value = (size_t)number;
    return number == floor(number) || fail_usage(err, "--%s must be a whole number", name);
}

static bool is_override(const struct arguments *arguments, size_t index)
{
    return strcmp(arguments->flags[index]->name, "set") == 0;
}

static struct span key_of(const char *override)
{
    return (struct span){override, strcspn(override, "=")};
}

bool argument_sets(const struct arguments *arguments, const char *key)
{
    for (size_t i = 0; i < arguments->flag_count; i++)
        if (is_override(arguments, i) && span_is(key_of(arguments->values[i]), key))
            return true;
    return false;
}

struct config *argument_reading(const struct arguments *arguments, struct error *err)
{
    struct config *config = config_create(err);
    bool read = config != NULL;
    for (size_t i = 0; read && i < arguments->flag_count; i++) {
        const char *override = arguments->values[i];
        read = !is_override(arguments, i) ||
               (config_override(config, override, err) &&
                (span_is_among(key_of(override), READING_KEYS) ||
                 fail_usage(err, "--set %.*s does not apply here; only these do: " READING_KEYS,
                            SPAN(key_of(override)))));
    }
    if (read && config_check_reading(config, err) && config_check_shape(config, err))
        return config;
    config_destroy(config);
    return NULL;
}

enum reader { THE_ENGINE, ANY_WITH_DATA, ANY_WORKER };

/* Takes over `base`, which may be NULL. */
static struct config *load_config(const struct arguments *arguments, const char *const *more,
                                  size_t more_count, enum reader reader, struct config *base,
                                  struct error *err)
{
    const char **overrides = allocate(arguments->flag_count + more_count, sizeof *overrides, err),
               *path = argument(arguments, "config");
    if (!overrides) {
        config_destroy(base);
        return NULL;
    }
    size_t count = 0;
    for (size_t i = 0; i < arguments->flag_count; i++)
        if (is_override(arguments, i))
            overrides[count++] = arguments->values[i];
    bool has_data = argument_sets(arguments, "data_path");
    for (size_t i = 0; i < more_count; i++) {
        overrides[count++] = more[i];
        has_data |= span_is(key_of(more[i]), "data_path");
    }
    if (!path && !base && (!has_data || access("config.yml", F_OK) == 0))
        path = "config.yml";
    struct config *config =
        base ? config_load_over(base, path, overrides, count, err)
             : (reader == THE_ENGINE ? config_load : config_load_without_engine)(path, overrides,
                                                                                 count, err);
    free(overrides);
    if (config && reader != ANY_WORKER && !config_require_data(config, err)) {
        error_prefix(err, "%s", path ? path : "--set");
        config_destroy(config);
        return NULL;
    }
    return config;
}

struct config *argument_config(const struct arguments *arguments, bool for_engine,
                               struct error *err)
{
    return load_config(arguments, NULL, 0, for_engine ? THE_ENGINE : ANY_WITH_DATA, NULL, err);
}

struct config *argument_config_of_any_worker(const struct arguments *arguments, struct error *err)
{
    return load_config(arguments, NULL, 0, ANY_WORKER, NULL, err);
}

struct config *argument_config_with(const struct arguments *arguments, const char *const *more,
                                    size_t more_count, struct error *err)
{
    return load_config(arguments, more, more_count, THE_ENGINE, NULL, err);
}

struct config *argument_joined_config(const struct arguments *arguments, const char *address,
                                      struct error *err)
{
    struct config *own = argument_partial_config(arguments, NULL, 0, err),
                  *common = own ? stored_run_config(address, own, err) : NULL;
    config_destroy(own);
    return common ? load_config(arguments, NULL, 0, THE_ENGINE, common, err) : NULL;
}

const char **argument_words(const struct arguments *arguments, const char *const *more,
                            size_t more_count, struct error *err)
{
    const char **words = allocate(2 * (arguments->flag_count + more_count) + 1, sizeof *words, err),
               **next = words;
    for (size_t i = 0; words && i < arguments->flag_count; i++) {
        if (arguments->flags[i]->letter == 'c' || is_override(arguments, i)) {
            *next++ = is_override(arguments, i) ? "--set" : "--config";
            *next++ = arguments->values[i];
        }
    }
    for (size_t i = 0; words && i < more_count; i++) {
        *next++ = "--set";
        *next++ = more[i];
    }
    return words;
}

struct config *argument_partial_config(const struct arguments *arguments, const char *const *more,
                                       size_t more_count, struct error *err)
{
    const char *path = argument(arguments, "config");
    struct config *config = config_create(err);
    bool read = config && (!path || config_read_file(config, path, err));
    for (size_t i = 0; read && i < arguments->flag_count; i++)
        read = !is_override(arguments, i) || config_override(config, arguments->values[i], err);
    for (size_t i = 0; read && i < more_count; i++)
        read = config_override(config, more[i], err);
    if (read)
        return config;
    err->kind = ERROR_USAGE;
    config_destroy(config);
    return NULL;
}

char *argument_launch(const struct arguments *arguments, const char *const *more, size_t more_count,
                      const char *folder, size_t processes, struct error *err)
{
    json_t *settings = json_array();
    for (size_t i = 0; i < arguments->flag_count; i++)
        if (is_override(arguments, i))
            settings = json_appended(settings, json_string(arguments->values[i]));
    for (size_t i = 0; i < more_count; i++)
        settings = json_appended(settings, json_string(more[i]));
    json_t *launch =
        json_pack("{ss* so ss* sI}", "config", argument(arguments, "config"), "settings", settings,
                  "folder", folder, "processes", (json_int_t)processes);
    char *text = launch || fail_usage(err, "the settings of a command must be UTF-8")
                     ? json_format(launch, 0, err)
                     : NULL;
    json_decref(launch);
    return text;
}

bool argument_setting(const struct arguments *arguments, const char *flag, const char *name,
                      struct config *config, struct error *err)
{
    const char *text = argument(arguments, flag);
    return !text || key_set_text(key_named(name, err), config, text, err) ||
           fail_within(err, "--%s", flag);
}

bool argument_arithmetic(const struct arguments *arguments, struct config *config,
                         struct error *err)
{
    size_t choices;
    return argument_setting(arguments, "device", "device_name", config, err) &&
           (!argument(arguments, "device") ||
            engine_count_choices(config->device_name, &choices, err) ||
            fail_within(err, "--device")) &&
           argument_setting(arguments, "precision", "precision", config, err);
}

bool check_output_name(const char *path, const char *suffixes, struct error *err)
{
    static const char *const own[] = {".safetensors", ".json", ".jsonl", ".yml", "log.txt"};
    bool precious = path && names_pth_file(path);
    for (size_t i = 0; path && i < COUNT_OF(own); i++)
        precious |= ends_with_ignoring_case(path, own[i]);
    const bool image = path && names_image(path);
    return !(precious || image) || fail_usage(err, "%s is named like %s; write to a %s", path,
                                              image ? "a picture" : "a run's own file", suffixes);
}

bool expect_operands(const struct arguments *arguments, size_t least, size_t most,
                     struct error *err)
{
    if (arguments->operand_count > most)
        return fail_usage(err, "unexpected argument '%s'; see --help", arguments->operands[most]);
    return arguments->operand_count >= least || fail_usage(err, "too few arguments; see --help");
}

bool expect_flags(const struct arguments *arguments, const char *names, const char *reader,
                  struct error *err)
{
    for (size_t i = 0; i < arguments->flag_count; i++)
        if (!is_among(arguments->flags[i]->name, names))
            return fail_usage(err, "--%s does not apply to %s; see --help",
                              arguments->flags[i]->name, reader);
    return true;
}

bool print_result(const struct arguments *arguments, json_t *result,
                  void (*print)(const json_t *result))
{
    if (!result)
        return false;
    if (argument(arguments, "json")) {
        json_dumpf(result, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(15) | JSON_ENSURE_ASCII);
        putchar('\n');
    } else {
        print(result);
    }
    json_decref(result);
    return true;
}

void print_line(const char *format, ...)
{
    char line[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    puts(make_printable(line));
}

bool find_program(const char *name, char path[PATH_MAX], struct error *err)
{
    char own[PATH_MAX] = "";
    if (readlink("/proc/self/exe", own, sizeof own - 1) < 0)
        return fail_system(err, errno, "cannot find %s", name);
    snprintf(path, PATH_MAX, "%.*s%s", (int)(base_name(own) - own), own, name);
    return true;
}

static void note_signal(int number)
{
    stop_signal = number;
}

void inherit_privacy(const char *source)
{
    struct stat status;
    if (stat(source, &status) == 0 && !(status.st_mode & S_IROTH))
        umask(077);
}

const volatile sig_atomic_t *catch_stop_signals(void)
{
    const struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
    struct sigaction hangup;
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) /* As under nohup. */
        sigaction(SIGHUP, &action, NULL);
    return &stop_signal;
}

void print_warnings(const char *tool, const char *path, const json_t *warnings)
{
    size_t index;
    const json_t *warning;
    json_array_foreach (warnings, index, warning)
        terminal_say(TONE_WARNING, "%s: warning: %s: %s", tool, path, json_string_value(warning));
}
