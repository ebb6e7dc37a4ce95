#include "site/terms.h"

#include <inttypes.h>
#include <stdlib.h>

#include "config/load.h"
#include "config/yaml.h"
#include "offline/planned_budget.h"
#include "offline/statistics.h"
#include "run/names.h"
#include "site/attachment.h"

#define STUDIES_FOLDER "studies"
#define IN_HAND_FILE "in_hand.json"
#define TITLE_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.+-%=,~"

static const char *const attached[] = ATTACHED_KEYS;

bool study_is_meant(int64_t number, const char *title, const char *word)
{
    char name[2 * MAX_TITLE_BYTES] = "";
    int64_t given;
    if (match_numbers(word, "#", &given))
        return given == number;
    append_as_file_name(name, sizeof name, span_of(word));
    return strcmp(title, word) == 0 || span_is((struct span){title, strcspn(title, ",")}, name);
}

static bool check_title(const char *title, struct error *err)
{
    return (*title && *title != '.' && !title[strspn(title, TITLE_LETTERS)] &&
            strlen(title) <= MAX_TITLE_BYTES &&
            !span_is_among(span_of(title), QUEUE_FOLDER " " TEMPORARY_FOLDER " " RUN_FILE)) ||
           fail_usage(err, "'%.80s' cannot be the name of its folder", title);
}

/* A number could be checked with more digits than the worker is given. */
static bool is_tree(json_t *tree)
{
    const char *name;
    json_t *value;
    size_t index;
    bool is = !json_is_number(tree);
    json_object_foreach (tree, name, value)
        is = is && is_tree(value);
    json_array_foreach (tree, index, value)
        is = is && is_tree(value);
    return is;
}

static bool check_settings(json_t *settings, struct error *err)
{
    const char *name;
    const json_t *value;
    json_object_foreach (settings, name, value) {
        const struct key *key = key_named(name, err);
        if (!key)
            return false;
        if (key->type == &path_type)
            return fail_usage(err, "a study cannot name a path at a site, as %s does", name);
        if (key->local && strcmp(name, "num_epochs") != 0)
            return fail_usage(err, "a study cannot set %s, which is each site's own matter", name);
    }
    return (json_is_object(settings) && is_tree(settings)) ||
           fail_usage(err, "its settings are not as submit writes them");
}

json_t *study_keys(const struct site *site, const json_t *study, struct error *err)
{
    json_t *settings = json_object_get(study, "settings");
    const char *title = json_text_at(study, "title");
    if (!check_title(title, err) || !check_settings(settings, err))
        return NULL;
    /* A study ends when it is cancelled, or when too many withdraw; until then its sites wait. */
    json_t *keys = json_pack("{sb ss sI sf}", "encrypt", true, "partition", "own", "num_partitions",
                             (json_int_t)site->roster.count, "give_up_after", 1e9);
    const bool merged = keys && json_merge(keys, settings, REPLACE_EXISTING) &&
                        json_merge(keys, site->keys, REPLACE_EXISTING);
    const struct span address =
        without_trailing(span_of(json_text_at(site->keys, "shared_dir")), "/");
    return json_or_fail(json_with(json_keep_if(keys, merged), "shared_dir",
                                  json_sprintf("%.*s/%s", SPAN(address), title)),
                        err);
}

bool study_configure(struct config *config, const struct site *site, const json_t *study,
                     const json_t *keys, struct error *err)
{
    const bool for_engine = !json_object_get(study, "trainer");
    if (json_object_get(study, "kind") &&
        !is_among(json_text_at(study, "kind"), "training statistics"))
        return fail_usage(err, "a study's kind must be training or statistics");
    if (study_is_statistics(study) && !for_engine)
        return fail_usage(err, "a study of statistics has no trainer");
    return yaml_read_keys(config, keys, site->dir, err) &&
           (config->partition == PARTITION_OWN ||
            fail_usage(err, "each site has its own data, so a study cannot set partition")) &&
           (config->num_partitions == (int64_t)site->roster.count ||
            fail_usage(err,
                       "the roster has %zu sites, so a study cannot set another num_partitions",
                       site->roster.count)) &&
           (config->privacy != PRIVACY_CENTRAL ||
            fail_usage(err, "privacy: central is for simulations alone")) &&
           config_complete(config, for_engine, err) && config_check_for_worker(config, err) &&
           (!study_is_statistics(study) || statistics_check(config, err)) &&
           (!for_engine || config->classes || config->init_from ||
            fail_usage(err, "a study needs classes, the same for all sites"));
}

void terms_open(struct terms *self, const struct site *site, const char *id)
{
    *self = (struct terms){0};
    private_folder_at(&self->folder, site->dir, user_paths());
    append_text(self->folder.path, sizeof self->folder.path, "/" STUDIES_FOLDER "/%s", id);
}

void terms_close(struct terms *self)
{
    json_decref(self->keys);
    config_destroy(self->config);
}

bool terms_has_note(struct terms *self, const char *note)
{
    struct input input;
    const bool has = input_open(&input, &self->folder.storage, note, &(struct error){0});
    input_close(&input);
    return has;
}

bool terms_add_note(struct terms *self, const char *note, struct error *err)
{
    return private_folder_make(&self->folder, err) &&
           file_publish(&self->folder.storage, note, "", 0, PUT_REPLACE, err);
}

bool note_study_in_hand(const struct submission *submission, struct error *err)
{
    struct private_folder root;
    private_folder_at(&root, submission->site->dir, user_paths());
    json_t *note = json_build(err, "{sI ss ss}", "number", (json_int_t)submission->number, "title",
                              submission_title(submission), "id", submission->id.text);
    const bool noted =
        note && file_publish_json(&root.storage, IN_HAND_FILE, note, PUT_REPLACE, err);
    json_decref(note);
    return noted;
}

bool withdraw_study_in_hand(const struct site *site, const char *word, bool *found,
                            struct error *err)
{
    struct private_folder root;
    struct terms terms;
    private_folder_at(&root, site->dir, user_paths());
    json_t *note = file_read_json(&root.storage, IN_HAND_FILE, err);
    terms_open(&terms, site, json_text_at(note, "id"));
    *found = note &&
             study_is_meant(json_integer_at(note, "number"), json_text_at(note, "title"), word) &&
             !terms_has_note(&terms, NOTE_OVER);
    json_decref(note);
    return !*found || terms_add_note(&terms, NOTE_WITHDRAWN, err);
}

static struct name copy_name(const char *key)
{
    return name_of("%s.safetensors", key);
}

bool terms_end(struct terms *self, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(attached); i++)
        storage_remove(&self->folder.storage, copy_name(attached[i]).text);
    return terms_add_note(self, NOTE_OVER, err);
}

static bool check_origin(const struct submission *submission, struct error *err)
{
    const struct site *site = submission->site;
    const struct envelope *envelope = &submission->envelope;
    if (!envelope->body)
        return fail_usage(err, "%s", submission->fault.message);
    if (roster_find(&site->roster, &envelope->author) < 0)
        return fail_usage(err, "it is not signed by a member of this site's roster");
    if (!site_lets_submit(site, &envelope->author))
        return fail_usage(err, "%s may not submit to this site",
                          site_name_of(site, &envelope->author).text);
    return rosters_agree(&envelope->roster, &site->roster) ||
           fail_usage(err, "its roster of %zu sites is not this site's, of %zu",
                      envelope->roster.count, site->roster.count);
}

static bool add_own_keys(struct terms *self, const struct submission *submission, struct error *err)
{
    const struct site *site = submission->site;
    const json_t *study = submission->envelope.body;
    const char *data = json_text_at(study, "data"), *trainer = json_text_at(study, "trainer");
    json_t *entry = (json_t *)policy_entry(site, "data", data);
    self->command =
        json_object_get(study, "trainer") ? policy_entry(site, "trainers", trainer) : NULL;
    if (json_object_get(study, "trainer") && !self->command)
        return fail_usage(err, "this site's policy has no trainer '%.80s'", trainer);
    if (!entry || (!self->command && !json_object_get(entry, "data_path")))
        return fail_usage(err, "this site's policy has no data '%.80s'%s", data,
                          entry ? " for the engine" : "");
    return (json_merge(self->keys, entry, REPLACE_EXISTING) &&
            json_object_set_new(self->keys, "data_name", json_string(data)) == 0 &&
            json_object_set_new(self->keys, "run_name", json_stringn(submission->id.text, 16)) ==
                0) ||
           fail_memory(err);
}

static bool fetch_files(struct terms *self, const struct submission *submission, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(attached); i++) {
        const json_t *file =
            json_object_get(json_object_get(submission->envelope.body, "files"), attached[i]);
        const struct name name = copy_name(attached[i]);
        if (!file)
            continue;
        if (!terms_has_note(self, name.text) &&
            !(private_folder_make(&self->folder, err) &&
              attachment_fetch(submission->site, file, &self->folder.storage, name.text, err)))
            return err->kind == ERROR_DAMAGED &&
                   fail_usage(err, "its %s is missing, altered or no safetensors file",
                              attached[i]);
        if (json_object_set_new(
                self->keys, attached[i],
                json_sprintf(STUDIES_FOLDER "/%s/%s", submission->id.text, name.text)) != 0)
            return fail_memory(err);
    }
    return true;
}

static bool check_strength(const struct config *config, const struct config *least,
                           struct error *err)
{
    const bool needs_noise = least->privacy != PRIVACY_NONE || least->privacy_epsilon != UNSET,
               guards = needs_noise || least->secure_aggregation;
    const int64_t sites = least->min_workers == UNSET ? config->num_partitions : least->min_workers,
                  published = config->privacy_public | (config->cross_site ? PUBLIC_SCORES : 0);
    const struct {
        bool is_lacking;
        struct name text;
    } demands[] = {
        {least->encrypt && !config->encrypt, {"encrypt"}},
        {least->secure_aggregation && !config->secure_aggregation, {"secure_aggregation"}},
        {config_gives(least, "min_workers") && config_quorum(config) < sites,
         name_of("at least %" PRId64 " sites in every round", sites)},
        {config->min_cell < least->min_cell,
         name_of("a min_cell of at least %" PRId64, least->min_cell)},
        {least->privacy != PRIVACY_NONE && config->privacy != least->privacy,
         name_of("privacy: %s", config_privacy_name(least))},
        {needs_noise && config->privacy_epsilon == UNSET, {"privacy, with a privacy_epsilon"}},
        {needs_noise && config->privacy_delta > least->privacy_delta,
         name_of("a privacy_delta of at most %g", least->privacy_delta)},
        {guards && published & ~least->privacy_public,
         name_of("%s to stay protected; see privacy_public in fedavg_site(1)",
                 published & ~least->privacy_public & PUBLIC_SCORES ? "its own scores"
                                                                    : "trained weights")},
    };
    for (size_t i = 0; i < COUNT_OF(demands); i++)
        if (demands[i].is_lacking)
            return fail_usage(err, "this site requires %s", demands[i].text.text);
    return true;
}

/* The plain sum errs on the safe side, and tells nothing of the data. The worker holds the ledger
 * to privacy_total in any case. */
static bool check_budget(struct terms *self, const struct config *least, struct error *err)
{
    const struct config *config = self->config;
    const double total = least->privacy_epsilon == UNSET ? MAX_EPSILON : least->privacy_epsilon;
    struct ledger ledger = {0};
    if (!config_noises_at_sites(config))
        return true;
    if (!terms_has_note(self, NOTE_BEGUN) && !ledger_of_config(config, &ledger, err))
        return false;
    const double spent =
        ledger.has_spent_elsewhere ? spending_epsilon(&ledger.elsewhere, config->privacy_delta) : 0;
    if (spent + config->privacy_epsilon > total)
        return fail_usage(
            err,
            "it is over budget: it asks for epsilon %g, and this site has %.3g of %g left for %s",
            config->privacy_epsilon, fmax(total - spent, 0), total, config->data_name);
    return json_object_set_new(self->keys, "privacy_total", json_real(total)) == 0 ||
           fail_memory(err);
}

bool terms_examine(struct terms *self, const struct submission *submission, struct error *err)
{
    const struct site *site = submission->site;
    const json_t *study = submission->envelope.body;
    return check_origin(submission, err) && (self->keys = study_keys(site, study, err)) &&
           add_own_keys(self, submission, err) && fetch_files(self, submission, err) &&
           (self->config = config_create(err)) &&
           study_configure(self->config, site, study, self->keys, err) &&
           check_strength(self->config, site->least, err) && check_budget(self, site->least, err);
}
