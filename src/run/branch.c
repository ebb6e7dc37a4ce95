#include "run/branch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/any_format.h"
#include "config/keys.h"

/* With a roster, the model is opened again under its signature. */
static bool verify(struct parent_run *self, const struct config *config, struct error *err)
{
    if (!read_config_roster(&self->ours, config->roster, config->num_partitions, err) ||
        !stored_run_verify_by_copy(&self->run, &self->ours, err))
        return false;
    checkpoint_destroy(self->model);
    self->model = checkpoint_open_any(self->run.storage, base_name(config->branch_from), err);
    return self->model && (checkpoint_number(self->model, "round", -1) == (double)self->round ||
                           fail(err, "%s has just been replaced", config->branch_from));
}

static bool open_run(struct parent_run *self, const struct config *config, struct error *err)
{
    const char *model_path = config->branch_from;
    const int folder = (int)(base_name(model_path) - model_path);
    if (!(self->path =
              format_text(err, "%.*s", folder > 0 ? folder : 1, folder > 0 ? model_path : ".")))
        return false;
    const bool opened = stored_run_open(&self->run, self->path, err);
    if (opened ? config->roster && !verify(self, config, err) : err->code != ENOENT)
        return false;
    return (opened && strcmp(self->run.name, checkpoint_text(self->model, "run")) == 0) ||
           fail_usage(err,
                      "%s is not in its run's directory; to take the weights alone, use init_from",
                      model_path);
}

bool parent_run_open(struct parent_run *self, const struct config *config, struct error *err)
{
    const char *model_path = config->branch_from;
    struct checkpoint *model = checkpoint_open_any(user_paths(), model_path, err);
    *self = (struct parent_run){.model = model};
    if (model) {
        self->round = (int64_t)fmin(checkpoint_number(model, "round", -1), 0x1p53);
        if (self->round < 0 || *checkpoint_text(model, "worker"))
            error_set(err, ERROR_USAGE, 0,
                      "%s is no combined model; to take its weights, use init_from", model_path);
        else if (open_run(self, config, err))
            return true;
    } else if (err->code == ENOENT) {
        error_append(err, "; a run keeps its last two rounds, unless keep_rounds says otherwise");
    }
    err->kind = ERROR_USAGE;
    return fail_within(err, "branch_from");
}

void parent_run_close(struct parent_run *self)
{
    checkpoint_destroy(self->model);
    stored_run_close(&self->run);
    roster_release(&self->ours);
    free(self->path);
}

int64_t parent_run_former_id(const struct parent_run *self, int64_t id)
{
    if (!self->run.signer || id < 0)
        return id < self->run.config->num_partitions ? id : -1;
    const struct public_key *key = &self->ours.keys[id];
    const struct roster *before = &self->run.signer->roster;
    if (roster_has(before, id, key))
        return id;
    return roster_find(&self->ours, key) == id ? roster_find(before, key) : -1;
}

bool parent_run_shares(const struct parent_run *self, const struct federation_options *options,
                       const char *keys)
{
    const bool excepted = *keys == '-';
    const json_t *theirs;
    const char *key;
    json_object_foreach (json_object_get(self->run.file, "settings"), key, theirs) {
        const json_t *ours = json_object_get(options->settings, key);
        if (ours && is_among(key, keys) != excepted && !settings_agree(theirs, ours))
            return false;
    }
    return true;
}

/* NaN unless the round is known to end one. With local_steps that depends on the data. */
static double epochs_done(const struct parent_run *parent_run)
{
    const struct config *config = parent_run->run.config;
    if (config->local_steps == 0 || scheme_of(config)->per_step_sync)
        return (double)(parent_run->round + 1) * (double)config->local_epochs;
    struct error ignored;
    json_t *record = file_read_json(parent_run->run.storage, epoch_record_name(config), &ignored);
    const struct round_schedule schedule = {(size_t)config->num_epochs,
                                            steps_in_record(record, (size_t)config->batch_size), 1,
                                            (size_t)config->local_steps};
    const size_t epochs = record && (size_t)parent_run->round < schedule_rounds(&schedule)
                              ? schedule_epoch_ended(&schedule, (size_t)parent_run->round)
                              : 0;
    json_decref(record);
    return epochs > 0 ? (double)epochs : NAN;
}

static bool check_fits(const struct parent_run *parent_run,
                       const struct federation_options *options, double epoch, struct error *err)
{
    const struct config *config = options->config;
    const struct key *key;
    for (size_t i = 0; (key = key_at(i)); i++)
        if (is_among(key->name, MODEL_KEYS) && !parent_run_shares(parent_run, options, key->name))
            return fail_usage(err, "branch_from needs the same %s as its run", key->name);
    if (!parent_run_shares(parent_run, options, "local_tensors") ||
        config_personalizes(config) != config_personalizes(parent_run->run.config))
        return fail_usage(err,
                          "branch_from needs the same tensors to be shared as in its run, and "
                          "local_tensors decides that; to take the weights alone, use init_from");
    if (config_personalizes(config) && !parent_run_shares(parent_run, options, "init_from"))
        return fail_usage(err, "branch_from needs the same init_from as its run, since a new "
                               "site's local_tensors start from that");
    if (config->privacy != PRIVACY_NONE &&
        (!parent_run_shares(parent_run, options, "privacy privacy_delta") ||
         (config->privacy == PRIVACY_CLIENT &&
          !parent_run_shares(parent_run, options, "secure_aggregation"))))
        return fail_usage(err, "branch_from needs the same privacy, privacy_delta and, for "
                               "clients, secure_aggregation as its run, or no "
                               "epsilon could be stated; if its weights are public, use init_from");
    if (config->init_from && !parent_run_shares(parent_run, options, "init_from"))
        return fail_usage(err,
                          "branch_from and init_from both give the first weights; leave one out");
    if (!options->caller_trains && config->validation_fraction > 0 &&
        !parent_run_shares(parent_run, options, "seed validation_fraction"))
        return fail_usage(
            err,
            "with another seed or validation_fraction, branch_from would be validated on examples "
            "that it was trained on; keep both, or set validation_fraction: 0 and give the set a "
            "val/");
    if (epoch != floor(epoch))
        return fail_usage(err,
                          "branch_from: round %" PRId64
                          " is not known to end an epoch; choose one that does",
                          parent_run->round);
    if (epoch >= (double)config->num_epochs)
        return fail_usage(
            err, "branch_from has had %.0f epochs, and num_epochs counts those too; raise it",
            epoch);
    return (int64_t)epoch % config->local_epochs == 0 ||
           fail_usage(err, "branch_from has had %.0f epochs, which is no multiple of local_epochs",
                      epoch);
}

json_t *list_data_checksums(struct storage *storage, const struct config *config)
{
    json_t *list = json_array();
    for (int64_t id = 0; id < data_record_count(config); id++) {
        struct error ignored;
        json_t *record = file_read_json(storage, data_record_name(config, id).text, &ignored);
        list = json_appended(list, json_string(json_object_get(record, "classes")
                                                   ? json_text_at(record, "checksum")
                                                   : ""));
        json_decref(record);
    }
    return list;
}

bool branch_has_same_data(struct storage *storage, const struct config *config,
                          const json_t *branch)
{
    const json_t *before = json_object_get(branch, "data");
    bool same = json_array_size(before) == (size_t)data_record_count(config);
    for (size_t id = 0; same && id < json_array_size(before); id++) {
        struct error ignored;
        json_t *record =
            file_read_json(storage, data_record_name(config, (int64_t)id).text, &ignored);
        const json_t *checksum = json_object_get(record, "checksum");
        same = strcmp(json_text_at(record, "checksum"), WITHHELD) == 0
                   ? json_is_true(json_object_get(record, AS_PARENT_KEY))
                   : json_object_get(record, "classes") &&
                         json_equal(checksum, json_array_get(before, id));
        json_decref(record);
    }
    return same;
}

/* The same for parent runs that differ only in their seed, or in how long they went on. */
static json_t *describe_method(const struct parent_run *parent_run, struct error *err)
{
    json_t *method = json_deep_copy(json_object_get(parent_run->run.file, "settings")),
           *branch = json_object_get(parent_run->run.file, "branch");
    json_object_del(method, "seed");
    if (parent_run->run.config->lr_schedule == RATE_CONSTANT)
        json_object_del(method, "num_epochs");
    json_object_set(method, "branch_method", json_object_get(branch, "method"));
    json_object_set(method, "branch_epoch", json_object_get(branch, "epoch"));
    char *text = json_format(method, JSON_SORT_KEYS, err);
    json_t *name =
        text ? json_string(checksum_format(checksum_add(0, text, strlen(text))).text) : NULL;
    free(text);
    json_decref(method);
    return name;
}

/* How many of the first ids must have that run in their ledgers. */
static int64_t count_ledgers(const struct parent_run *parent_run, int64_t workers)
{
    int64_t id = 0;
    while (id < workers && parent_run_former_id(parent_run, id) >= 0)
        id++;
    return id;
}

static json_t *describe(const struct parent_run *parent_run,
                        const struct federation_options *options, struct error *err)
{
    const struct checkpoint *model = parent_run->model;
    const double epoch = epochs_done(parent_run);
    json_t *classes;
    if (!check_fits(parent_run, options, epoch, err) ||
        !checkpoint_get_json(model, "classes", &classes, err))
        return NULL;
    return json_build(err, "{ss sI sI ss so so so* so*}", "run", checkpoint_text(model, "run"),
                      "round", (json_int_t)parent_run->round, "epoch", (json_int_t)epoch,
                      CHECKSUM_KEY, checkpoint_text(model, CHECKSUM_KEY), "method",
                      describe_method(parent_run, err), "data",
                      list_data_checksums(parent_run->run.storage, parent_run->run.config),
                      "classes", classes, "ledgers",
                      options->config->privacy != PRIVACY_NONE
                          ? json_integer(count_ledgers(parent_run, options->config->num_partitions))
                          : NULL);
}

json_t *branch_describe(const struct federation_options *options, struct error *err)
{
    struct parent_run parent_run;
    json_t *branch = parent_run_open(&parent_run, options->config, err)
                         ? describe(&parent_run, options, err)
                         : NULL;
    parent_run_close(&parent_run);
    return branch;
}

bool branch_check(const json_t *branch, const struct config *config, struct error *err)
{
    if (!config->branch_from)
        return true;
    struct error ignored;
    struct checkpoint *header = safetensors_peek(user_paths(), config->branch_from, &ignored);
    const bool same = branch && (!header || strcmp(checkpoint_text(header, CHECKSUM_KEY),
                                                   json_text_at(branch, CHECKSUM_KEY)) == 0);
    checkpoint_destroy(header);
    return same ||
           fail_usage(
               err, "%s holds a run that did not branch from what %s is now; %s",
               config->shared_dir, config->branch_from,
               branch ? "leave branch_from out to go on with that run, or set another shared_dir"
                      : "a branch needs a shared_dir of its own");
}
