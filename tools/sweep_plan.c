#include "sweep_plan.h"

#include <stdlib.h>
#include <string.h>

#include "base/terminal.h"
#include "config/keys.h"
#include "run/names.h"

/* Up to the first comma outside brackets. Inside them, quotes hide a bracket. */
static size_t value_length(const char *text)
{
    size_t at = 0;
    for (int depth = 0, quote = 0; text[at] && (text[at] != ',' || depth > 0); at++) {
        if (quote)
            quote = text[at] == quote ? 0 : quote;
        else if (strchr("\"'", text[at]) && depth > 0)
            quote = (unsigned char)text[at];
        else
            depth += (strchr("[{", text[at]) != NULL) - (strchr("]}", text[at]) != NULL);
    }
    return at;
}

static bool add_value(struct axis *axis, struct span value, struct error *err)
{
    char *override = axis->values[axis->count] =
        format_text(err, "%.*s=%.*s", SPAN(axis->key), SPAN(value));
    if (!override)
        return false;
    axis->count++;
    for (size_t i = 0; i + 1 < axis->count; i++)
        if (strcmp(axis->values[i], override) == 0)
            return fail_usage(err, "it has '%.*s' twice", SPAN(value));
    struct config *trial = config_create(err);
    const bool valid = trial && (value.length > 0 || fail_usage(err, "a value is empty")) &&
                       config_override(trial, override, err);
    config_destroy(trial);
    return valid;
}

static bool check_key(const struct sweep_plan *plan, const struct arguments *arguments,
                      struct span key, struct error *err)
{
    for (size_t i = 0; i < plan->axis_count; i++)
        if (spans_equal(plan->axes[i].key, key))
            return fail_usage(err, "that key is swept twice; list all its values at once");
    if (argument_sets(arguments, name_of("%.*s", SPAN(key)).text))
        return fail_usage(err, "--set gives that key too");
    if (span_is(key, "shared_dir"))
        return fail_usage(err, "each run gets a folder under shared_dir, so it cannot be swept");
    return plan->axis_count < MAX_SWEPT_KEYS ||
           fail_usage(err, "at most %d keys can be swept", MAX_SWEPT_KEYS);
}

static bool add_axis(struct sweep_plan *plan, const struct arguments *arguments, const char *text,
                     struct error *err)
{
    const struct span key = {text, strcspn(text, "=")};
    if (text[key.length] != '=')
        return fail_usage(err, "expected KEY=A,B...");
    if (!check_key(plan, arguments, key, err))
        return false;
    struct axis *axis = &plan->axes[plan->axis_count++];
    *axis = (struct axis){key, allocate(MAX_SWEPT_RUNS, sizeof(char *), err)};
    bool added = axis->values != NULL;
    for (const char *rest = text + key.length; added && *rest; rest += 1 + value_length(rest + 1))
        added = (axis->count < MAX_SWEPT_RUNS ||
                 fail_usage(err, "a sweep may have at most %d runs", MAX_SWEPT_RUNS)) &&
                add_value(axis, trimmed((struct span){rest + 1, value_length(rest + 1)}), err);
    return added;
}

/* So that the order of the options changes no folder's name. */
static int by_key(const void *first, const void *second)
{
    return strcmp(((const struct axis *)first)->key.text, ((const struct axis *)second)->key.text);
}

/* The last axis changes fastest. */
static bool choose_values(const struct sweep_plan *plan, size_t combination,
                          struct planned_run *run, struct error *err)
{
    *run = (struct planned_run){.override_count = plan->axis_count};
    for (size_t i = plan->axis_count; i-- > 0; combination /= plan->axes[i].count)
        run->overrides[i] = plan->axes[i].values[combination % plan->axes[i].count];
    for (size_t i = 0; i < plan->axis_count; i++) {
        const struct span key = plan->axes[i].key;
        append_text(run->name, sizeof run->name, "%s%.*s=", i > 0 ? "," : "", SPAN(key));
        append_as_file_name(run->name, sizeof run->name,
                            span_of(run->overrides[i] + key.length + 1));
    }
    return strlen(run->name) + 1 < sizeof run->name ||
           fail_usage(err, "--sweep: the keys and values are too long for a folder's name");
}

/* With nothing left for --set to expand. */
static char *place_override(const char *folder, const char *name, struct error *err)
{
    char doubled[2 * PATH_MAX] = "";
    for (const char *at = folder; *at; at++)
        append_text(doubled, sizeof doubled, *at == '$' ? "$%c" : "%c", *at);
    return format_text(err, "shared_dir=%s%s/%s", *folder == '~' ? "./" : "", doubled, name);
}

/* Takes over the config, which still has the sweep's own folder. */
static bool place_run(struct sweep_plan *plan, struct config *config, struct error *err)
{
    struct planned_run *run = &plan->runs[plan->count++];
    run->config = config;
    if (!plan->folder && !(plan->folder = duplicate(config->shared_dir, err)))
        return false;
    run->overrides[run->override_count++] = run->place =
        place_override(plan->folder, run->name, err);
    return run->place && config_override(config, run->place, err);
}

static bool has_run_with(const struct sweep_plan *plan, size_t axis, const char *value)
{
    for (size_t i = 0; i < plan->count; i++)
        if (plan->runs[i].overrides[axis] == value)
            return true;
    return false;
}

/* Looks at a combination that has been refused. */
static bool check_can_skip(const struct sweep_plan *plan, const struct arguments *arguments,
                           size_t combination, struct error *err)
{
    struct planned_run run;
    struct config *config =
        choose_values(plan, combination, &run, err)
            ? argument_config_with(arguments, run.overrides, run.override_count, err)
            : NULL;
    config_destroy(config);
    for (size_t i = 0; !config && i < plan->axis_count; i++)
        if (!has_run_with(plan, i, run.overrides[i]))
            return plan->count > 0 &&
                   fail_within(err, "--sweep %.200s has no run", run.overrides[i]);
    return true;
}

static bool add_runs(struct sweep_plan *plan, const struct arguments *arguments,
                     size_t combinations, struct error *err)
{
    struct error first_refusal = {0};
    struct planned_run first_skipped = {""};
    for (size_t i = 0; i < combinations; i++) {
        struct planned_run *run = &plan->runs[plan->count];
        if (!choose_values(plan, i, run, err))
            return false;
        if (arguments->has_command) { /* It checks its config, and finds its folder, itself. */
            plan->count++;
            if (!(run->config =
                      argument_partial_config(arguments, run->overrides, run->override_count, err)))
                return false;
            continue;
        }
        struct config *config =
            argument_config_with(arguments, run->overrides, run->override_count, err);
        if (config && !place_run(plan, config, err))
            return false;
        if (!config && !*first_skipped.name) {
            first_skipped = *run;
            first_refusal = *err;
        }
    }
    for (size_t i = 0; plan->count < combinations && i < combinations; i++)
        if (!check_can_skip(plan, arguments, i, err))
            return false;
    if (plan->count < combinations)
        terminal_say(TONE_PLAIN, "passing over %zu of the %zu combinations, such as %s (%s)",
                     combinations - plan->count, combinations, first_skipped.name,
                     first_refusal.message);
    return true;
}

static bool check_folder(const char *folder, struct error *err)
{
    struct storage *storage = storage_open(folder, true, err);
    const bool is_free =
        storage &&
        (!file_exists(storage, RUN_FILE) ||
         fail_usage(err, "%s holds a single run; set another shared_dir for the sweep", folder));
    storage_close(storage);
    return is_free;
}

bool sweep_plan_create(struct sweep_plan *plan, const struct arguments *arguments,
                       struct error *err)
{
    *plan = (struct sweep_plan){0};
    size_t combinations = 1;
    for (size_t i = 0; i < arguments->flag_count; i++) {
        if (strcmp(arguments->flags[i]->name, "sweep") != 0)
            continue;
        if (!add_axis(plan, arguments, arguments->values[i], err))
            return fail_within(err, "--sweep %.200s", arguments->values[i]);
        if ((combinations *= plan->axes[plan->axis_count - 1].count) > MAX_SWEPT_RUNS)
            return fail_usage(err, "a sweep may have at most %d runs", MAX_SWEPT_RUNS);
    }
    qsort(plan->axes, plan->axis_count, sizeof *plan->axes, by_key);
    return (plan->runs = allocate(combinations, sizeof *plan->runs, err)) &&
           add_runs(plan, arguments, combinations, err) &&
           (!plan->folder || check_folder(plan->folder, err));
}

void sweep_plan_release(struct sweep_plan *plan)
{
    for (struct axis *axis = plan->axes; axis < plan->axes + plan->axis_count; axis++) {
        for (size_t i = 0; i < axis->count; i++)
            free(axis->values[i]);
        free((void *)axis->values);
    }
    for (size_t i = 0; i < plan->count; i++) {
        free(plan->runs[i].place);
        config_destroy(plan->runs[i].config);
    }
    free(plan->runs);
    free(plan->folder);
}
