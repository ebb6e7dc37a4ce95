/* What every tool does alike: options, --help, output, and the exit status. */
#pragma once

#include <limits.h>
#include <signal.h>

#include "base/json.h"
#include "base/memory.h"
#include "config/load.h"

struct flag {
    const char *name;
    char letter;       /* 0 if it has none. */
    const char *value; /* What --help calls its value; NULL if it takes none. */
    const char *help;
};

#define CONFIG_FLAG                                                \
    {                                                              \
        "config", 'c', "FILE", "read this instead of ./config.yml" \
    }
#define SET_FLAG                                                               \
    {                                                                          \
        "set", 0, "KEY=VALUE", "override a key of the config; may be repeated" \
    }
#define DEVICE_FLAG                                                    \
    {                                                                  \
        "device", 0, "NAME", "as device_name in a config; default cpu" \
    }
#define PRECISION_FLAG                                       \
    {                                                        \
        "precision", 0, "NAME", "float32 (default) or mixed" \
    }
#define KEY_FLAG                                                                \
    {                                                                           \
        "private-dir", 0, "DIR", "a member's, whose key opens an encrypted run" \
    }
#define JSON_FLAG                     \
    {                                 \
        "json", 0, NULL, "print JSON" \
    }

struct arguments {
    const char *const *operands;
    size_t operand_count;
    bool has_command;          /* There are operands, and all come after "--". */
    const struct flag **flags; /* As given, with `values` beside them. */
    const char **values;
    size_t flag_count;
};

struct command {
    const char *name, *usage, *summary;
    const struct flag *flags; /* Ends with {0}. */
    /* To exit with 1 after printing a verdict, fail with an empty message. */
    bool (*run)(const struct arguments *arguments, struct error *err);
};

int command_main(const struct command *command, int argc, char **argv);

#define fail_quietly(err) fail(err, "%s", "")

/* The last value given; "" for a flag without one; NULL if it is absent. */
const char *argument(const struct arguments *arguments, const char *name);

/* Leaves `*value` alone if the flag is absent. */
bool argument_number(const struct arguments *arguments, const char *name, double least, double most,
                     double *value, struct error *err);
bool argument_count(const struct arguments *arguments, const char *name, size_t least, size_t most,
                    size_t *value, struct error *err);

/* From --config and --set. */
struct config *argument_config(const struct arguments *arguments, bool for_engine,
                               struct error *err);

/* It need have no data_path. */
struct config *argument_config_of_any_worker(const struct arguments *arguments, struct error *err);

/* The same for the engine, with more overrides after those. */
struct config *argument_config_with(const struct arguments *arguments, const char *const *more,
                                    size_t more_count, struct error *err);

/* The settings of the run at that address, with --config and --set over them. */
struct config *argument_joined_config(const struct arguments *arguments, const char *address,
                                      struct error *err);

/* The words that give a worker our --config and --set, and those overrides. They end with NULL.
 * Release the list with free(). */
const char **argument_words(const struct arguments *arguments, const char *const *more,
                            size_t more_count, struct error *err);

/* For a command that is run in place of the engine, and may set more keys itself: the config as far
 * as it is known here, unchecked; and the text for LAUNCH_VARIABLE. `folder` may be NULL. */
struct config *argument_partial_config(const struct arguments *arguments, const char *const *more,
                                       size_t more_count, struct error *err);
char *argument_launch(const struct arguments *arguments, const char *const *more, size_t more_count,
                      const char *folder, size_t processes, struct error *err);

/* The defaults, and those keys from --set that say how a data set is read. Any other is refused. */
struct config *argument_reading(const struct arguments *arguments, struct error *err);

/* Whether --set gives this key. */
bool argument_sets(const struct arguments *arguments, const char *key);

/* Lets a flag, if it is given, set the key of that name. */
bool argument_setting(const struct arguments *arguments, const char *flag, const char *name,
                      struct config *config, struct error *err);

/* Lets --device and --precision replace the config's. */
bool argument_arithmetic(const struct arguments *arguments, struct config *config,
                         struct error *err);

/* A slip of the shell's completion must not replace a model or a record. `path` may be NULL. */
bool check_output_name(const char *path, const char *suffixes, struct error *err);

bool expect_operands(const struct arguments *arguments, size_t least, size_t most,
                     struct error *err);

/* Refuses any flag but those in `names`, which has spaces between them. */
bool expect_flags(const struct arguments *arguments, const char *names, const char *reader,
                  struct error *err);

/* Prints it as JSON if --json was given, and otherwise with `print`. Releases it. NULL is a
 * failure. */
bool print_result(const struct arguments *arguments, json_t *result,
                  void (*print)(const json_t *result));

/* Prints one line to standard output, with whatever could control a terminal replaced. */
PRINTF_LIKE(1, 2) void print_line(const char *format, ...);

/* To standard error, a line for each sentence in the list. */
void print_warnings(const char *tool, const char *path, const json_t *warnings);

/* Unless all may read `source`, the files made after this are their owner's alone. */
void inherit_privacy(const char *source);

/* One that lies beside this program. */
bool find_program(const char *name, char path[PATH_MAX], struct error *err);

/* After this, SIGINT, SIGTERM and SIGHUP set the flag instead of ending the process. */
const volatile sig_atomic_t *catch_stop_signals(void);
