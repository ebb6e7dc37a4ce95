#include "offline/statistics.h"

#include <string.h>

#include "data/for_run.h"
#include "offline/census.h"
#include "offline/cohort.h"
#include "participant/budget.h"
#include "participant/joint_sum.h"

struct statistics {
    const struct config *config;
    struct joint_sum sum;
    struct dataset_index *dataset;
    json_t *names; /* Of our own counts. */
    json_t *result;
};

bool statistics_check(const struct config *config, struct error *err)
{
    if (config->partition != PARTITION_OWN && config->num_partitions > 1)
        return fail_usage(err, "statistics sums the data of different sites, so it needs "
                               "partition: own, or num_partitions: 1");
    return config->privacy == PRIVACY_NONE || config_is_dp_sgd(config) ||
           fail_usage(
               err,
               "statistics adds noise for an example or a person, so it cannot honour privacy: %s",
               config_privacy_name(config));
}

/* What the noise is for. */
static size_t unit_of(const struct config *config)
{
    return config->privacy == PRIVACY_PERSON ? PEOPLE : EXAMPLES;
}

/* One unit is in its split's tally, and in those of its classes. All else has no such bound, or
 * would only need more noise. */
static void keep_bounded(struct statistics *self, struct checkpoint *counts)
{
    const size_t classes = json_array_size(self->dataset->classes), unit = unit_of(self->config);
    size_t tallies = 1;
    for (size_t index = 0; index < counts->count; index++) {
        const struct tensor *vector = &counts->tensors[index];
        const bool has_classes = ends_with(vector->name, "/classes");
        for (size_t at = 0; at < vector->count; at++)
            if (at % TALLY != unit || (has_classes && (at < TALLY || at / TALLY > classes)))
                ((double *)vector->data)[at] = 0;
        if (has_classes)
            tallies = unit == EXAMPLES && self->config->task == TASK_MULTICLASS ? 2 : 1 + classes;
    }
    self->sum.sensitivity = sqrt((double)tallies);
}

static bool read_data(struct statistics *self, int64_t id, struct error *err)
{
    struct config reading = *self->config;
    reading.keeps_numbers = true;
    self->dataset = dataset_for_run(&reading, id, self->sum.stop, err);
    return self->dataset && check_knows_people(self->dataset, self->config, err) &&
           ((json_object_set(self->sum.meaning, "classes", self->dataset->classes) == 0 &&
             json_object_set_new(self->sum.meaning, "task",
                                 json_string(task_name(self->config->task))) == 0) ||
            fail_memory(err));
}

static bool count(void *context, int64_t id, struct checkpoint *counts, struct error *err)
{
    struct statistics *self = context;
    const struct config *config = self->config;
    const bool is_noised = config->privacy != PRIVACY_NONE;
    if (!read_data(self, id, err) || !take_census(self->dataset, !is_noised, counts, err))
        return false;
    dataset_emit_warnings(self->dataset, self->sum.events);
    if (is_noised) {
        keep_bounded(self, counts);
        return true;
    }
    for (size_t i = 0; i < counts->count; i++)
        self->names = json_appended(self->names, json_string(counts->tensors[i].name));
    double *grouped =
        json_or_fail(self->names, err) ? counts_add_zeros(counts, GROUPED_COUNT, 1, err) : NULL;
    if (grouped)
        *grouped = has_people(self->dataset);
    return grouped && (config->secure_aggregation || config->num_partitions == 1 ||
                       census_withhold(counts, config->min_cell, id, config->num_partitions, err));
}

static void warn_of_unsummed(const struct statistics *self, const struct checkpoint *total)
{
    const struct name prefix = name_of("%s/", split_name(SPLIT_TRAIN));
    for (size_t i = 0; i < json_array_size(self->names); i++) {
        const char *name = json_string_value(json_array_get(self->names, i));
        if (starts_with(name, prefix.text) && !checkpoint_find(total, name))
            emit(self->sum.events, EVENT_WARNING,
                 "too few sites have %s for masks to hide it in a sum", name + strlen(prefix.text));
    }
}

static bool conclude(void *context, const struct site_sum *sum, struct error *err)
{
    struct statistics *self = context;
    const struct config *config = self->config;
    json_t *sites = json_array();
    for (int64_t id = 0; id < config->num_partitions; id++)
        sites = sum->arrived[id] ? json_appended(sites, json_integer(id)) : sites;
    const double count = (double)json_array_size(sites);
    const struct tensor *grouped = checkpoint_find(sum->total, GROUPED_COUNT);
    struct cohort cohort = {
        sum->total,
        self->dataset->classes,
        {grouped && grouped->count == 1 && *(const double *)grouped->data == count, true}};
    json_t *result =
        json_pack("{so sI sI}", "sites", sites, "num_partitions",
                  (json_int_t)config->num_partitions, "min_cell", (json_int_t)config->min_cell);
    if (config->privacy != PRIVACY_NONE) {
        const struct sampled_gaussian step = joint_sum_noise(config);
        cohort.shows[PEOPLE] = !(cohort.shows[EXAMPLES] = unit_of(config) == EXAMPLES);
        cohort.noise = step.noise * self->sum.sensitivity * sqrt(count);
        result =
            json_with(result, "privacy",
                      json_pack("{ss sf sf sf}", "unit", config_privacy_name(config), EPSILON_KEY,
                                epsilon_rounded(privacy_epsilon(step, config->privacy_delta)),
                                DELTA_KEY, config->privacy_delta, "deviation", cohort.noise));
    }
    warn_of_unsummed(self, sum->total);
    self->result = json_or_fail(result, err);
    json_t *described = result && (cohort.noise > 0 || census_withhold(sum->total, config->min_cell,
                                                                       config->num_partitions,
                                                                       config->num_partitions, err))
                            ? cohort_describe(cohort, err)
                            : NULL;
    const bool published =
        described && (json_merge(result, described, KEEP_EXISTING) || fail_memory(err)) &&
        store_publish_record(&sum->run, STATISTICS_FILE, result, PUT_IF_ABSENT, err);
    json_decref(described);
    return published;
}

json_t *statistics_run(const struct config *config, const char *id, struct event_sink events,
                       const volatile sig_atomic_t *stop, struct error *err)
{
    struct statistics self = {config,
                              {STATISTICS_FOLDER, "the statistics", id, false,
                               json_or_fail(json_object(), err), .context = &self, count, conclude,
                               events, stop},
                              .names = json_array()};
    const bool done =
        self.sum.meaning && statistics_check(config, err) &&
        (config->privacy == PRIVACY_NONE || config->privacy_epsilon == UNSET ||
         config->privacy_total != UNSET ||
         fail_usage(
             err,
             "statistics would spend all of privacy_epsilon, and leave none to train with. Set "
             "privacy_total to the cap on all runs, and privacy_epsilon to what this one may "
             "spend")) &&
        joint_sum_run(&self.sum, config, err);
    json_decref(self.sum.meaning);
    json_decref(self.names);
    dataset_destroy(self.dataset);
    return json_keep_if(self.result, done);
}
