#include "report/study.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_LABEL = 40 };

static bool trains_alone(const struct history *run)
{
    return !scheme_of(run->run.config)->aggregates;
}

static const json_t *setting_of(const struct history *run, const char *key)
{
    const json_t *value = json_object_get(run->settings, key);
    return value ? value : json_null();
}

static bool agree_on(const struct history *first, const struct history *second, const char *key)
{
    return settings_agree(setting_of(first, key), setting_of(second, key));
}

/* The one that shapes the run's kind of partition, if any does. */
static const char *partition_key(const struct history *run)
{
    static const char *const keys[] = {[PARTITION_DIRICHLET] = "partition_alpha",
                                       [PARTITION_CLASSES] = "classes_per_partition",
                                       [PARTITION_SIZES] = "partition_sizes",
                                       [PARTITION_GROUP] = "group_column",
                                       [PARTITION_SHARDS] = "classes_per_partition",
                                       [PARTITION_DIRICHLET_MIX] = "partition_alpha"};
    return keys[run->run.config->partition];
}

/* Version 1.0 scored such a run on the images of whoever led. */
static bool is_scored_by_leader(const struct history *run)
{
    return (rules_needed(run->run.config) & ~run->run.rules & RULE_POOLED_SCORES) &&
           *json_string_value(json_array_get(run->data, 0));
}

static bool are_comparable(const struct history *first, const struct history *second)
{
    return json_equal(first->data, second->data) && agree_on(first, second, "task") &&
           first->run.config->is_simulation == second->run.config->is_simulation &&
           agree_on(first, second, "partition") && agree_on(first, second, "num_partitions") &&
           agree_on(first, second, "validation_fraction") &&
           (!partition_key(first) || agree_on(first, second, partition_key(first))) &&
           !is_scored_by_leader(first) && !is_scored_by_leader(second);
}

static size_t count_differences(const struct history *first, const struct history *second)
{
    size_t count = 0;
    const char *key;
    const json_t *value;
    json_object_foreach (first->settings, key, value)
        count += strcmp(key, "seed") != 0 && !agree_on(first, second, key);
    json_object_foreach (second->settings, key, value)
        count += !json_object_get(first->settings, key) && !json_is_null(value);
    return count;
}

/* What a program of the user's own does is known only by the name or tags that it gives. */
static bool is_described(const struct history *run)
{
    return strcmp(json_text_at(run->settings, "model_name"), "external") != 0 ||
           run->run.config->name || json_object_size(run->run.config->tags) > 0;
}

/* The same seed twice is no second sample, and may well be another program. */
static bool repeats(const struct group *group, const struct history *run)
{
    for (size_t i = 0; i < group->count; i++)
        if (agree_on(group->runs[i], run, "seed"))
            return false;
    const struct history *first = group->runs[0];
    return is_described(run) && count_differences(first, run) == 0 &&
           first->run.rules == run->run.rules && first->is_finished && run->is_finished;
}

static bool place(struct study *study, const struct history *run, struct error *err)
{
    const size_t most = study->all->count;
    struct panel *panel = study->panels;
    while (panel < study->panels + study->count && !are_comparable(panel->groups->runs[0], run))
        panel++;
    if (panel == study->panels + study->count) {
        if (!(panel->groups = allocate(most, sizeof *panel->groups, err)))
            return false;
        study->count++;
    }
    struct group *group = panel->groups;
    while (group < panel->groups + panel->count && !repeats(group, run))
        group++;
    if (group == panel->groups + panel->count) {
        if (!(group->runs = allocate(most, sizeof(struct history *), err)))
            return false;
        panel->count++;
    }
    group->runs[group->count++] = run;
    return true;
}

struct name setting_text(const json_t *value)
{
    char *text = json_is_string(value)
                     ? NULL
                     : json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(15));
    struct name name = name_of("%s", json_is_string(value) ? json_string_value(value)
                                     : text                ? text
                                                           : "");
    free(text);
    if (json_is_real(value))
        name = name_of("%.15g", json_real_value(value));
    return json_is_null(value) ? name_of("none") : name;
}

/* A key that only some strategies read tells a run apart only from those that read it too. */
static bool tells_apart(const struct panel *panel, const struct history *run, const char *key)
{
    const struct strategy *own = strategy_of(run->run.config);
    bool is_of_strategies = false;
    for (size_t i = 0; strategy_at(i); i++)
        is_of_strategies |= strategy_reads(strategy_at(i), key);
    FOR_EACH_GROUP (group, panel) {
        const struct strategy *other = strategy_of(group->runs[0]->run.config);
        if (!agree_on(run, group->runs[0], key) &&
            (!is_of_strategies || own == other ||
             (strategy_reads(own, key) && strategy_reads(other, key))))
            return true;
    }
    return false;
}

static const char *method_of(const struct history *run)
{
    const struct config *config = run->run.config;
    if (config->exchange == EXCHANGE_PARAMETERS)
        return config->strategy;
    return trains_alone(run) ? "alone" : "gradients";
}

static void label_by_settings(const struct panel *panel, struct group *group)
{
    const struct history *run = group->runs[0];
    const char *name = run->run.config->name, *method = json_text_at(run->settings, "method");
    if (!name && *method && !run->run.config->tags)
        name = method;
    append_text(group->label, sizeof group->label, "%s", name ? name : "");
    if ((panel->count == 1 && !name) || tells_apart(panel, run, "strategy") ||
        tells_apart(panel, run, "exchange"))
        append_text(group->label, sizeof group->label, "%s%s", name ? ", " : "", method_of(run));
    const char *key;
    const json_t *value;
    json_object_foreach (run->settings, key, value)
        if (!is_among(key, "seed name method strategy exchange") && tells_apart(panel, run, key))
            append_text(group->label, sizeof group->label, "%s%s=%s", *group->label ? ", " : "",
                        key, setting_text(value).text);
}

/* It keeps its first items, and its number tells it from the others. */
static void shorten_label(struct group *group, size_t number)
{
    char *label = group->label;
    if (strlen(label) <= LONGEST_LABEL)
        return;
    size_t end = LONGEST_LABEL - 8;
    while ((label[end] & 0xc0) == 0x80)
        end--;
    label[end] = '\0';
    for (char *comma = label; (comma = strstr(comma + 1, ", "));)
        end = (size_t)(comma - label);
    label[end] = '\0';
    append_text(label, sizeof group->label, " #%zu%s", number,
                group->runs[0]->is_finished ? "" : " (unfinished)");
}

/* Where the settings do not tell groups apart, their directories do. */
static void label_groups(struct panel *panel)
{
    for (size_t i = 0; i < panel->count; i++)
        label_by_settings(panel, &panel->groups[i]);
    for (struct group *group = panel->groups; group < panel->groups + panel->count; group++) {
        bool has_twin = false;
        FOR_EACH_GROUP (other, panel)
            has_twin |=
                other != group && count_differences(other->runs[0], group->runs[0]) == 0 &&
                other->runs[0]->is_finished == group->runs[0]->is_finished &&
                (group->runs[0]->is_finished || agree_on(other->runs[0], group->runs[0], "seed"));
        if (has_twin)
            append_text(group->label, sizeof group->label, "%s%s", *group->label ? ", " : "",
                        group->runs[0]->name);
        if (!*group->label)
            append_text(group->label, sizeof group->label, "%s", method_of(group->runs[0]));
        if (!group->runs[0]->is_finished)
            append_text(group->label, sizeof group->label, " (seed %" PRId64 ", unfinished)",
                        group->runs[0]->run.config->seed);
        memcpy(group->full_label, make_printable(group->label), sizeof group->label);
        shorten_label(group, (size_t)(group - panel->groups) + 1);
    }
}

/* With more differences than these allow, a gain would not be that of federating. */
static bool trains_the_same_model(const struct history *first, const struct history *second)
{
    static const char *const keys[] = {"model_name", "model_path", "layers",     "normalization",
                                       "channels",   "init_from",  "image_size", "num_epochs"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (!agree_on(first, second, keys[i]))
            return false;
    return true;
}

static void find_baselines(struct panel *panel)
{
    for (struct group *group = panel->groups; group < panel->groups + panel->count; group++) {
        size_t fewest = SIZE_MAX;
        FOR_EACH_GROUP (other, panel) {
            const size_t differences = count_differences(group->runs[0], other->runs[0]);
            if (!trains_alone(group->runs[0]) && trains_alone(other->runs[0]) &&
                other->runs[0]->outcome && !other->runs[0]->run.branch &&
                trains_the_same_model(group->runs[0], other->runs[0]) && differences < fewest) {
                fewest = differences;
                group->baseline = other;
            }
        }
    }
}

/* Several panels can share their partitions, and then the title has to say more. */
static void write_title(const struct study *study, struct panel *panel)
{
    const struct history *run = panel->groups->runs[0];
    const char *key = partition_key(run);
    bool data_vary = false, fractions_vary = false;
    FOR_EACH_HISTORY (other, study->all) {
        data_vary |= !json_equal(run->data, other->data);
        fractions_vary |= !agree_on(run, other, "validation_fraction");
    }
    const int64_t workers = run->run.config->num_partitions;
    const bool own = history_has_own_data(run);
    append_text(panel->title, sizeof panel->title, "%" PRId64 " %s%s", workers,
                own && !run->run.config->is_simulation ? "site" : "client",
                workers == 1 ? "" : "s");
    if (!own)
        append_text(panel->title, sizeof panel->title, ", partition=%s",
                    json_text_at(run->settings, "partition"));
    if (key)
        append_text(panel->title, sizeof panel->title, ", %s=%s", key,
                    setting_text(json_object_get(run->settings, key)).text);
    if (fractions_vary)
        append_text(panel->title, sizeof panel->title, ", validation_fraction=%g",
                    run->run.config->validation_fraction);
    if (data_vary || is_scored_by_leader(run))
        append_text(panel->title, sizeof panel->title, ", the data of %s", run->name);
    if (is_scored_by_leader(run))
        append_text(panel->title, sizeof panel->title, ", scored on its leader's examples only");
    make_printable(panel->title);
}

/* Those that train alone come last. */
bool study_create(struct study *study, const struct histories *all, struct error *err)
{
    *study = (struct study){all, allocate(all->count, sizeof *study->panels, err)};
    bool placed = study->panels != NULL;
    for (int alone = 0; alone < 2; alone++)
        FOR_EACH_HISTORY (run, all)
            placed = placed && (trains_alone(run) != alone || place(study, run, err));
    for (size_t i = 0; placed && i < study->count; i++) {
        label_groups(&study->panels[i]);
        find_baselines(&study->panels[i]);
        write_title(study, &study->panels[i]);
    }
    return placed;
}

void study_release(struct study *study)
{
    for (size_t i = 0; i < study->count; i++) {
        FOR_EACH_GROUP (group, &study->panels[i])
            free((void *)group->runs);
        free(study->panels[i].groups);
    }
    free(study->panels);
}

const struct history *paired_run(const struct group *group, const struct history *run)
{
    for (size_t i = 0; group && i < group->count; i++)
        if (agree_on(run, group->runs[i], "seed"))
            return group->runs[i];
    return NULL;
}

bool have_same_examples(const struct history *run, const struct history *other)
{
    const json_t *ours = json_object_get(run->outcome, "classes"),
                 *theirs = json_object_get(other->outcome, "classes");
    bool same =
        json_equal(json_object_get(run->outcome, "data"),
                   json_object_get(other->outcome, "data")) &&
        json_integer_at(run->outcome, "pictures") == json_integer_at(other->outcome, "pictures") &&
        json_array_size(ours) > 0 && json_array_size(ours) == json_array_size(theirs);
    for (size_t i = 0; same && i < json_array_size(ours); i++)
        same = json_integer_at(json_array_get(ours, i), "pictures") ==
                   json_integer_at(json_array_get(theirs, i), "pictures") &&
               json_equal(json_object_get(json_array_get(ours, i), "name"),
                          json_object_get(json_array_get(theirs, i), "name"));
    return same;
}

json_t *varying_settings(const struct histories *all)
{
    json_t *keys = json_array(), *known = json_object(), *value;
    const char *key;
    FOR_EACH_HISTORY (run, all)
        json_object_update_missing(known, run->settings);
    json_object_foreach (known, key, value) {
        bool varies = false;
        FOR_EACH_HISTORY (run, all)
            varies |= !agree_on(all->items, run, key);
        keys = varies ? json_appended(keys, json_string(key)) : keys;
    }
    json_decref(known);
    return keys;
}

static const char *label_of(const struct study *study, const struct history *run)
{
    for (size_t i = 0; i < study->count; i++)
        FOR_EACH_GROUP (group, &study->panels[i])
            for (size_t place = 0; place < group->count; place++)
                if (group->runs[place] == run)
                    return group->full_label;
    return "";
}

json_t *study_json(const struct study *study, struct error *err)
{
    json_t *list = json_array();
    FOR_EACH_HISTORY (run, study->all)
        list = json_appended(list, json_pack("{so ss sO sO sO? sO sb ss sO sO? sO sI}", "directory",
                                             json_safe_string(run->name), "run", run->run.name,
                                             "training", run->workers, "validation", run->metrics,
                                             "test", run->final, "warnings", run->warnings,
                                             "finished", run->is_finished, "group",
                                             label_of(study, run), "settings", run->settings,
                                             "outcome", run->outcome, "cross_site", run->cross_site,
                                             "lost_records", (json_int_t)run->lost_records));
    return json_or_fail(list, err);
}
