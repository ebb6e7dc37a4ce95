#include "participant/records.h"

#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "checkpoint/any_format.h"
#include "checkpoint/compare.h"
#include "checkpoint/roles.h"
#include "evaluate/figures.h"
#include "evaluate/pooling.h"

bool record_figures(struct records *self, json_t *figures, struct error *err)
{
    self->tally = self->tally ? self->tally : json_object();
    self->step_tally = self->step_tally ? self->step_tally : json_object();
    return tally_add(self->tally, figures, 1, err) && tally_add(self->step_tally, figures, 1, err);
}

void records_forget_figures(struct records *self)
{
    json_decref(self->tally);
    json_decref(self->step_tally);
    self->tally = self->step_tally = NULL;
}

static void add_means(json_t *record, json_t *tally)
{
    struct error ignored;
    if (tally)
        json_object_update_new(record, tally_means(tally, &ignored));
}

static json_t *common_fields(const struct records *self, const struct local_round *round,
                             struct metrics metrics, const json_t *validation)
{
    const bool known = metrics.samples > 0,
               classifies = known && self->chain->options->config->task == TASK_MULTICLASS;
    json_t *record = json_pack("{ss sI sI so* so* so*}", "run", self->chain->run->name, "worker",
                               (json_int_t)round->id, "round", (json_int_t)round->index, "loss",
                               known ? json_real_or_null(metrics_loss(metrics)) : NULL, "accuracy",
                               classifies ? json_real(metrics_accuracy(metrics)) : NULL,
                               "learning_rate", known ? json_real(round->rate) : NULL);
    for (const struct usual_figure *figure = usual_figures; validation && figure->key; figure++)
        json_object_set(record, name_of("validation_%s", figure->key).text,
                        json_object_get(validation, figure->key));
    if (validation)
        json_object_set_new(record, "validation_samples", json_integer(scores_count(validation)));
    return record;
}

void record_step(struct records *self, const struct local_round *round, struct metrics batch,
                 const json_t *validation)
{
    json_t *record = common_fields(self, round, batch, validation);
    add_means(record, self->step_tally);
    json_object_clear(self->step_tally);
    if (json_object_set_new(record, "step", json_integer((json_int_t)round->step)) == 0)
        log_append_json(self->log,
                        file_name(RECORDS_FOLDER "/" STEP_RECORDS_PATTERN, round->id).text, record,
                        PUT_UNSYNCED);
    json_decref(record);
}

static double wall_seconds(void)
{
    struct timespec now = {0};
    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static void add_to(json_t *record, const char *key, double amount)
{
    json_object_set_new(record, key, json_real(json_number_at(record, key) + amount));
}

static void add_bytes(json_t *record, const char *key, uint64_t bytes)
{
    json_object_set_new(record, key,
                        json_integer(json_integer_at(record, key) + (json_int_t)bytes));
}

/* Without another member, nothing travels. */
static bool has_traffic(const struct records *self)
{
    const struct federation_options *options = self->chain->options;
    return options->scheme->aggregates && options->workers > 1;
}

static void charge_bytes(struct records *self, json_t *record)
{
    const struct run *run = self->chain->run;
    const uint64_t sent = has_traffic(self) ? run->bytes_written - run->bytes_kept : 0;
    add_bytes(record, "bytes_written", run->bytes_written - self->charged_written);
    add_bytes(record, "bytes_sent", sent - self->charged_sent);
    add_bytes(record, "bytes_received", run->bytes_received - self->charged_received);
    self->charged_written = run->bytes_written;
    self->charged_sent = sent;
    self->charged_received = run->bytes_received;
}

/* Charges the time since `since`, and the bytes, to a record. What was neither waiting nor
 * `computing` was spent exchanging. */
static void charge(struct records *self, json_t *record, double since, double computing)
{
    const double waiting =
        (double)(self->chain->waiter->total_ms - self->charged_waiting_ms) / 1000;
    add_to(record, "compute_seconds", computing);
    add_to(record, "exchange_seconds", fmax(clock_seconds() - since - computing - waiting, 0));
    add_to(record, "waiting_seconds", waiting);
    if (record)
        charge_bytes(self, record);
    self->charged_waiting_ms = self->chain->waiter->total_ms;
    self->charged_at = clock_seconds();
}

void record_round(struct records *self, const struct local_round *round, struct local_result result,
                  const json_t *validation, json_t *combined, const struct update *sent,
                  double scoring_seconds)
{
    json_t *record = common_fields(self, round, round->metrics, validation);
    json_object_update_new(
        record, json_pack("{sf so* sI sf sf}", "epoch",
                          (double)round->end_step / (double)round->steps_per_epoch, "steps",
                          round->metrics.samples > 0
                              ? json_integer((json_int_t)(round->end_step - round->first_step))
                              : NULL,
                          "samples", (json_int_t)result.samples, "started",
                          wall_seconds() - (clock_seconds() - round->started), "scoring_seconds",
                          scoring_seconds));
    json_object_update(record, result.details);
    add_means(record, self->tally);
    if (combined)
        json_object_set_new(record, "combined", scores_brief(combined));
    if (sent->delta > 0)
        json_object_update_new(
            record, json_pack("{sf sf}", EPSILON_KEY, sent->epsilon, DELTA_KEY, sent->delta));
    charge(self, record, round->started, result.compute_seconds + scoring_seconds);
    if (has_traffic(self))
        add_bytes(record, "bytes_received", chain_download_bytes(self->chain, round->id));
    /* Reading each update again for its drift would slow a simulation down. */
    const bool has_drift =
        run_ends_epoch(self->chain->run, round->index) && !self->chain->run->config->is_simulation;
    self->last_model = has_drift ? result.model : NULL;
    self->pending = json_appended(self->pending ? self->pending : json_array(), record);
}

/* NaN if the update is no longer there. */
static double drift_of_update(const struct records *self, int64_t id,
                              const struct checkpoint *combined)
{
    const struct run *run = self->chain->run;
    struct error ignored;
    struct checkpoint *file = checkpoint_open_any(
        run->storage, file_name(UPDATE_PATTERN, id, run->round - 1).text, &ignored);
    double drift;
    bool measured =
        file && checkpoint_check_layout(file, combined, &ignored) &&
        strcmp(checkpoint_text(file, "parent"), checkpoint_text(combined, "parent")) == 0;
    if (measured)
        roles_copy(file, combined);
    measured = measured && parameter_distance(file, combined, &drift, &ignored) &&
               checkpoint_verify(file, &ignored);
    checkpoint_destroy(file);
    return measured ? drift : NAN;
}

/* Only the last id's model is still in memory. */
static void add_drifts(const struct records *self)
{
    struct error ignored;
    const struct checkpoint *combined = self->chain->current.model;
    for (size_t i = 0, count = json_array_size(self->pending); i < count; i++) {
        json_t *record = json_array_get(self->pending, i);
        double drift = NAN;
        if (json_integer_at(record, "round") != self->chain->run->round - 1)
            continue;
        if (i + 1 < count)
            drift = drift_of_update(self, json_integer_at(record, "worker"), combined);
        else if (!parameter_distance(self->last_model, combined, &drift, &ignored))
            continue;
        json_object_set_new(record, "drift", json_real_or_null(drift));
    }
}

/* A leader that was not drawn for a round has no record of it, but its traffic counts. */
static void record_leading(struct records *self)
{
    const struct run *run = self->chain->run;
    const int64_t id = self->chain->options->ids.first;
    const double steps = (double)schedule_first_step(&run->schedule, (size_t)run->round);
    json_t *record = json_pack("{ss sI sI sf}", "run", run->name, "worker", (json_int_t)id, "round",
                               (json_int_t)run->round - 1, "epoch",
                               steps / (double)run->schedule.steps_per_epoch);
    charge_bytes(self, record);
    if (json_integer_at(record, "bytes_sent") > 0)
        log_append_json(self->log, file_name(RECORDS_FOLDER "/" LEADING_PATTERN, id).text, record,
                        0);
    json_decref(record);
}

void records_flush(struct records *self)
{
    size_t index;
    json_t *record = json_array_get(self->pending, json_array_size(self->pending) - 1);
    charge(self, record, self->charged_at, 0);
    if (!record)
        record_leading(self);
    if (record && self->last_model)
        add_drifts(self);
    json_array_foreach (self->pending, index, record)
        log_append_json(
            self->log,
            file_name(RECORDS_FOLDER "/" RECORDS_PATTERN, json_integer_at(record, "worker")).text,
            record, 0);
    json_decref(self->pending);
    self->pending = NULL;
}
