#include "offline/exposure.h"

#include <stdlib.h>

#include "checkpoint/safetensors.h"
#include "config/load.h"
#include "evaluate/pooling.h"
#include "privacy/cipher.h"
#include "privacy/keyring.h"
#include "run/branch.h"
#include "run/stored_run.h"
#include "update/update.h"

/* The worst come first. */
enum kind {
    BARE_UPDATE,
    SUMMED_UPDATE,
    STEP_MESSAGES,
    CLIENT_STATE,
    OWN_MODEL,
    PARTLY_NOISED_UPDATE,
    FIRST_MODEL,
    BARE_SUM,
    RECORDS,
    CLASS_COUNTS,
    LOG,
    CHECKSUM,
    HOST,
    NOISED_UPDATE,
    NOISED_SUM,
    MASKED_UPDATE,
    SCORES,
    SUMMED_SCORES,
    STATISTICS,
    SUMS_OF_USER,
    CLASSES,
    SAMPLES,
    NAME,
    FILES,
    TIMING,
    KINDS
};

static const struct {
    const char *name, *text;
} kinds[KINDS] = {
    [BARE_UPDATE] = {"update", "its own trained model, from which training data can be recovered"},
    [SUMMED_UPDATE] = {"summed_update",
                       "its trained model, in an unmasked sum with those of its process"},
    [STEP_MESSAGES] = {"steps", "its gradients or weights at single steps"},
    [CLIENT_STATE] = {"state",
                      "its optimizer's state, which holds its gradients, and any local tensors"},
    [OWN_MODEL] = {"own_model", "its whole model, with its local tensors"},
    [PARTLY_NOISED_UPDATE] =
        {"partly_noised_update",
         "its own update, under only its share of the noise, so not within epsilon"},
    [FIRST_MODEL] = {"first_model", "the weights that the run began from, with no noise or mask, "
                                    "and so all that they had learnt before"},
    [BARE_SUM] = {"combined_models",
                  "the combined models, which have learnt from its data without any noise"},
    [RECORDS] = {"records", "its training losses and timings, and whatever else it logs"},
    [CLASS_COUNTS] = {"class_counts", "how many training examples it has of each class"},
    [LOG] = {"log", "its messages, with paths and losses"},
    [CHECKSUM] = {"checksum", "a checksum of its data, which can confirm a guess at them"},
    [HOST] = {"host", "the name of its machine, and the text of any error"},
    [NOISED_UPDATE] = {"noised_update", "its own update, within epsilon"},
    [NOISED_SUM] = {"noised_models", "the combined models, within epsilon"},
    [MASKED_UPDATE] = {"masked_update", "that it sent an update, but only the sum of a round's"},
    [SCORES] = {"scores", "figures on its validation or test data, such as errors by class and "
                          "histograms of scores"},
    [SUMMED_SCORES] = {"summed_scores",
                       "figures on its validation or test data, but only their sum over the sites"},
    [STATISTICS] =
        {"statistics",
         "its part in the statistics, with the names of its columns, unless that was masked"},
    [SUMS_OF_USER] = {"sums", "its part in sums of the user's own, unless that was masked"},
    [CLASSES] = {"classes", "the names of its classes, and of the columns of any table"},
    [SAMPLES] = {"samples", "how many samples it has"},
    [NAME] = {"name", "its site_name"},
    [FILES] = {"files",
               "its public key, and the names, sizes and times of its files: so when it runs, the "
               "size of the model, and roughly how many classes and validation examples there are"},
    [TIMING] = {"timing",
                "when it runs, in which rounds it takes part, and with whom it shares a machine"},
};

enum { EVERY_SITE = -1 };

struct scan {
    const struct run *run;
    size_t workers;
    bool *found; /* [kind][id] */
    struct file_name examples[KINDS];
    const char *folder;
    bool lacks_key; /* The run is encrypted, and is read as it is stored. */
    bool is_engine; /* Of a run that is foreseen. */
};

static void note(struct scan *scan, enum kind kind, int64_t id, struct file_name file)
{
    bool *found = scan->found + kind * scan->workers;
    if (id == EVERY_SITE)
        memset(found, true, scan->workers);
    else if ((size_t)id < scan->workers)
        found[id] = true;
    if (!*scan->examples[kind].text)
        scan->examples[kind] = file;
}

static void note_summands(struct scan *scan, enum kind kind, const json_t *summands,
                          struct file_name file)
{
    size_t index;
    const json_t *summand;
    json_array_foreach (summands, index, summand) {
        const int64_t id = json_integer_at(summand, "worker");
        note(scan, kind == BARE_UPDATE ? SUMMED_UPDATE : kind, id, file);
        if (!config_clips_updates(scan->run->config))
            note(scan, SAMPLES, id, file);
        if (json_object_get(summand, "scores"))
            note(scan, SCORES, id, file);
    }
}

static void note_update(struct scan *scan, enum kind kind, int64_t id, struct file_name file)
{
    struct error ignored;
    struct checkpoint *header = safetensors_peek(scan->run->storage, file.text, &ignored);
    json_t *summands = NULL;
    if (header)
        checkpoint_get_json(header, SUMMANDS_KEY, &summands, &ignored);
    note_summands(scan, kind, summands, file);
    if (json_array_size(summands) < 2)
        note(scan, kind, id, file);
    if (!config_clips_updates(scan->run->config))
        note(scan, SAMPLES, id, file);
    if (header && *checkpoint_text(header, SCORES_KEY))
        note(scan, SCORES, id, file);
    if (header && *checkpoint_text(header, FIGURES_KEY))
        note(scan, RECORDS, id, file);
    json_decref(summands);
    checkpoint_destroy(header);
}

static void note_data(struct scan *scan, int64_t id, struct file_name file)
{
    json_t *record = stored_run_record(scan->run, file.text);
    if (json_object_get(record, "classes")) {
        note(scan, CLASSES, id, file);
        if (strcmp(json_text_at(record, "checksum"), WITHHELD) != 0)
            note(scan, CHECKSUM, id, file);
    }
    if (json_integer_at(record, "largest_partition") > 1)
        note(scan, SAMPLES, id, file);
    json_decref(record);
}

/* A site that evaluates nothing still hands in a file. */
static void note_scores(struct scan *scan, int64_t id, struct file_name file)
{
    json_t *scores = stored_run_record(scan->run, file.text);
    if (!scores || json_object_size(scores) > 1)
        note(scan, SCORES, id, file);
    json_decref(scores);
}

static void note_metrics(struct scan *scan, int64_t id, struct file_name file)
{
    json_t *metrics = stored_run_record(scan->run, file.text), *site;
    size_t index;
    json_array_foreach (json_object_get(metrics, "sites"), index, site)
        note(scan, site_has_scores(site) ? SCORES : SUMMED_SCORES, json_integer_at(site, "worker"),
             file);
    if (!metrics || (scores_count(metrics) > 0 && !json_object_get(metrics, "sites")))
        note(scan, SCORES, id, file);
    json_decref(metrics);
}

/* NULL if it cannot be read. Release with free(). */
static char *read_text(const struct scan *scan, const char *name)
{
    enum { MAX_TEXT_BYTES = 1 << 30 };
    struct bytes text = {0};
    struct error ignored;
    if (file_read(scan->run->storage, name, MAX_TEXT_BYTES, &text, &ignored) &&
        bytes_append(&text, "", 1, &ignored))
        return (char *)text.data;
    free(text.data);
    return NULL;
}

static void note_records(struct scan *scan, int64_t id, struct file_name file)
{
    char *text = read_text(scan, file.text);
    note(scan, RECORDS, id, file);
    if (text && strstr(text, "\"class_counts\""))
        note(scan, CLASS_COUNTS, id, file);
    free(text);
}

/* The engine draws its own from the seed. */
static void note_first_model(struct scan *scan, struct file_name file)
{
    const struct run *run = scan->run;
    if (is_among(stored_run_model_name(run), "external exported") ||
        *json_text_at(json_object_get(run->file, "settings"), "init_from"))
        note(scan, FIRST_MODEL, EVERY_SITE, file);
}

static void note_heartbeat(struct scan *scan, int64_t id, struct file_name file)
{
    json_t *beat = stored_run_record(scan->run, file.text);
    note(scan, TIMING, id, file);
    if (json_object_get(beat, "name"))
        note(scan, NAME, id, file);
    if (beat && !starts_with(json_text_at(beat, "host"), PRIVATE_HOST))
        note(scan, HOST, id, file);
    json_decref(beat);
}

static void note_log(struct scan *scan)
{
    char *text = read_text(scan, LOG_FILE), *rest = text;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        const char *speaker = strchrnul(line, 'w');
        int64_t ids[2] = {0, -1};
        if (match_numbers(speaker, "worker #:*", ids) || match_numbers(speaker, "worker # (*", ids))
            ids[1] = ids[0];
        else if (!match_numbers(speaker, "workers #-#:*", ids))
            continue;
        for (int64_t id = ids[0]; id <= ids[1] && id < (int64_t)scan->workers; id++)
            note(scan, LOG, id, file_name_in("", LOG_FILE));
    }
    free(text);
}

static enum kind kind_of_update(const struct run *run)
{
    if (!config_noises_at_sites(run->config))
        return BARE_UPDATE;
    return run_overstates_noise(run) ? PARTLY_NOISED_UPDATE : NOISED_UPDATE;
}

static bool is_hidden(const struct scan *scan, struct file_name file)
{
    struct input input;
    const bool hidden = !input_open(&input, scan->run->storage, file.text, &(struct error){0}) ||
                        is_encrypted(&input);
    input_close(&input);
    return hidden;
}

/* What has been set aside or left unfinished counts too, so a name is matched by its start. */
static void note_file(void *context, const char *name)
{
    struct scan *scan = context;
    const struct config *config = scan->run->config;
    const struct file_name file = file_name_in(scan->folder, name);
    const bool is_heartbeat = strcmp(scan->folder, HEARTBEAT_FOLDER) == 0;
    int64_t numbers[4];
    if (strcmp(scan->folder, TEMPORARY_FOLDER) == 0)
        name = strchr(name, '.') ? strchr(name, '.') + 1 : name;
    if (scan->lacks_key && is_hidden(scan, file))
        note(scan, FILES, EVERY_SITE, file);
    else if (is_heartbeat && match_numbers(name, "#.*", numbers))
        note_heartbeat(scan, numbers[0], file);
    else if (match_numbers(name, UPDATE_PATTERN "*", numbers))
        note_update(scan, kind_of_update(scan->run), numbers[0], file);
    else if (match_numbers(name, "update_" SAID_PATTERN, numbers))
        note_update(scan, MASKED_UPDATE, numbers[3], file);
    else if (match_numbers(name, MESSAGE_PATTERN "*", numbers))
        note(scan, STEP_MESSAGES, numbers[3], file);
    else if (match_numbers(name, CLIENT_STATE_PATTERN "*", numbers))
        note(scan, CLIENT_STATE, numbers[0], file);
    else if (match_numbers(name, OWN_FINAL_PATTERN "*", numbers))
        note(scan, config_personalizes(config) ? OWN_MODEL : kind_of_update(scan->run), numbers[0],
             file);
    else if (match_numbers(name, OWN_BEST_PATTERN "*", numbers))
        note(scan, OWN_MODEL, numbers[0], file);
    else if (starts_with(name, INITIAL_FILE))
        note_first_model(scan, file);
    else if (match_numbers(name, METRICS_PATTERN "*", numbers) ||
             starts_with(name, FINAL_METRICS_FILE))
        note_metrics(scan, EVERY_SITE, file);
    else if (match_numbers(name, GLOBAL_PATTERN "*", numbers) || starts_with(name, FINAL_FILE) ||
             starts_with(name, BEST_FILE))
        note(scan, config->privacy == PRIVACY_NONE ? BARE_SUM : NOISED_SUM, EVERY_SITE, file);
    else if (match_numbers(name, RECORDS_PATTERN, numbers) ||
             match_numbers(name, STEP_RECORDS_PATTERN, numbers))
        note_records(scan, numbers[0], file);
    else if (match_numbers(name, SCORES_PATTERN "*", numbers))
        note_scores(scan, numbers[1], file);
    else if (match_numbers(name, OWN_FINAL_METRICS_PATTERN "*", numbers))
        note_metrics(scan, numbers[0], file);
    else if (match_numbers(name, CROSS_SITE_PATTERN "*", numbers))
        note(scan, SCORES, numbers[0], file);
    else if (match_numbers(name, SITE_PATTERN "*", numbers))
        note_data(scan, numbers[0], file);
    else if (strcmp(file.text, DATA_FILE) == 0)
        note_data(scan, EVERY_SITE, file);
}

static json_t *list_findings(const struct scan *scan)
{
    json_t *findings = json_array();
    for (enum kind kind = 0; kind < KINDS; kind++) {
        char workers[512] = "";
        append_ranges(workers, sizeof workers, scan->found + kind * scan->workers, scan->workers);
        if (*workers)
            findings =
                json_appended(findings, json_pack("{ss ss ss so}", "kind", kinds[kind].name, "text",
                                                  kinds[kind].text, "workers", workers, "example",
                                                  json_safe_string(scan->examples[kind].text)));
    }
    return findings;
}

static json_t *list_sites(const struct scan *scan)
{
    json_t *sites = json_array();
    for (size_t id = 0; id < scan->workers; id++) {
        json_t *exposed = json_array();
        for (enum kind kind = 0; kind < KINDS; kind++)
            if (scan->found[kind * scan->workers + id])
                exposed = json_appended(exposed, json_string(kinds[kind].name));
        sites = json_appended(sites,
                              json_pack("{sI so}", "worker", (json_int_t)id, "exposed", exposed));
    }
    return sites;
}

static bool scan_files(struct scan *scan, struct error *err)
{
    static const char *const folders[] = {
        "",           STATE_FOLDER, RECORDS_FOLDER,  HEARTBEAT_FOLDER,
        STEPS_FOLDER, MASKS_FOLDER, REJECTED_FOLDER, TEMPORARY_FOLDER};
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        scan->folder = folders[i];
        if (!storage_list(scan->run->storage, scan->folder, note_file, scan, err) &&
            err->code != ENOENT)
            return false;
    }
    note_log(scan);
    for (enum kind kind = STATISTICS; !scan->lacks_key && kind <= SUMS_OF_USER; kind++) {
        const struct file_name file =
            file_name_in(kind == STATISTICS ? STATISTICS_FOLDER : SUMS_FOLDER "/0", RUN_FILE);
        if (file_exists(scan->run->storage, file.text))
            note(scan, kind, EVERY_SITE, file);
    }
    if (scheme_of(scan->run->config)->per_step_sync) /* They are there only for a moment. */
        note(scan, STEP_MESSAGES, EVERY_SITE, file_name_in(STEPS_FOLDER, ""));
    return true;
}

/* What scan_files() will find, if each site has data of every kind. */
static bool foresee(struct scan *scan, struct error *err)
{
    const struct config *config = scan->run->config;
    const struct scheme *scheme = scheme_of(config);
    const bool is_engine = scan->is_engine, is_noised = config_noises_at_sites(config),
               is_masked = config->secure_aggregation, masks_scores = config_masks_scores(config);
    char *home;
    if (!private_dir_of(config, !is_engine || config->partition == PARTITION_OWN, &home, err))
        return false;
    const bool shown[KINDS] = {
        [BARE_UPDATE] = !is_masked && !is_noised,
        [STEP_MESSAGES] = scheme->per_step_sync,
        [CLIENT_STATE] = !home,
        [OWN_MODEL] = config_personalizes(config) && (!home || config->cross_site),
        [FIRST_MODEL] = !is_engine || config->model_path || config->init_from,
        [BARE_SUM] = scheme->aggregates && config->privacy == PRIVACY_NONE,
        [RECORDS] = !config->private_dir,
        [CLASS_COUNTS] = !home && is_engine && config->task == TASK_MULTICLASS,
        [LOG] = !home && !config->logging_path,
        [CHECKSUM] = !home && is_engine,
        [HOST] = !home,
        [NOISED_UPDATE] = !is_masked && is_noised,
        [NOISED_SUM] = scheme->aggregates && config->privacy != PRIVACY_NONE,
        [MASKED_UPDATE] = is_masked,
        [SCORES] = !config_withholds_scores(config) && (!masks_scores || config->cross_site),
        [SUMMED_SCORES] = masks_scores,
        [CLASSES] = is_engine || config->classes,
        [SAMPLES] = !config_clips_updates(config) || config_keeps_in_step(config) ||
                    (is_engine && config->partition != PARTITION_OWN),
        [NAME] = config->site_name,
        [TIMING] = true,
    };
    free(home);
    for (enum kind kind = 0; kind < KINDS; kind++)
        if (scan->lacks_key ? kind == FILES : shown[kind])
            note(scan, kind, EVERY_SITE, (struct file_name){""});
    return true;
}

static json_t *survey(struct scan scan, bool (*look)(struct scan *, struct error *),
                      struct error *err)
{
    scan.workers = (size_t)scan.run->config->num_partitions;
    scan.found = allocate(KINDS * scan.workers, sizeof(bool), err);
    json_t *result =
        scan.found && look(&scan, err)
            ? json_build(err, "{sb sb so so}", "signed", (scan.run->rules & RULE_SIGNATURES) != 0,
                         "encrypted", scan.lacks_key, "findings", list_findings(&scan), "sites",
                         list_sites(&scan))
            : NULL;
    free(scan.found);
    return result;
}

static json_t *survey_with_key(const char *path, struct error *err)
{
    struct run run;
    json_t *result =
        stored_run_open(&run, path, err) ? survey((struct scan){&run}, scan_files, err) : NULL;
    stored_run_close(&run);
    return result;
}

/* A file that is not encrypted counts as it would under the default settings. */
static json_t *survey_without_key(struct storage *storage, struct error *err)
{
    struct envelope key;
    struct config *config = run_key_read(&key, storage, err) ? config_create(err) : NULL;
    const struct run run = {storage, config, .rules = RULE_SIGNATURES};
    if (config)
        config->num_partitions = (int64_t)key.roster.count;
    json_t *result =
        config ? survey((struct scan){&run, .lacks_key = true}, scan_files, err) : NULL;
    config_destroy(config);
    envelope_release(&key);
    return result;
}

json_t *exposure_of_run(const char *path, struct error *err)
{
    struct storage *storage = storage_open(path, false, err);
    json_t *result = storage ? survey_with_key(path, err) : NULL;
    if (storage && (result || err->code == ENOKEY) && file_exists(storage, RUN_KEY_FILE)) {
        json_t *stored = survey_without_key(storage, err);
        result = result ? json_with(stored, "members", result) : stored;
    }
    storage_close(storage);
    return result;
}

json_t *exposure_of_worker(const struct config *config, bool is_engine, struct error *err)
{
    const struct run run = {.config = config, .rules = rules_needed(config)};
    json_t *result = config_check_for_worker(config, err)
                         ? survey((struct scan){&run, .is_engine = is_engine}, foresee, err)
                         : NULL;
    return result && config->encrypt
               ? json_with(survey((struct scan){&run, .lacks_key = true}, foresee, err), "members",
                           result)
               : result;
}
