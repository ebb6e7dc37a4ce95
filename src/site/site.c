#include "site/site.h"

#include <stdlib.h>

#include "config/load.h"
#include "config/yaml.h"
#include "privacy/keyring.h"
#include "privacy/private_dir.h"

#define POLICY_KEYS "name address roster submitters approve data require trainers"
#define REQUIRABLE_KEYS                                                                            \
    "encrypt secure_aggregation min_workers privacy privacy_epsilon privacy_delta privacy_public " \
    "min_cell"

/* Local keys that the rest of the policy, or the study, decides. */
#define TAKEN_KEYS                                                                         \
    "shared_dir roster private_dir site_name data_name run_name privacy_total num_epochs " \
    "branch_from"

#define FIRST_POLICY                                                                      \
    "# Only this site edits this file. 'man fedavg_site' describes it.\n"                 \
    "name: %s\n"                                                                          \
    "address:                # the consortium's folder, or s3://BUCKET/PREFIX\n"          \
    "roster: roster.txt      # every site's line, passed by a way that the sites trust\n" \
    "submitters: []          # names in the roster\n"                                     \
    "approve: manual         # or auto\n"                                                 \
    "data:\n"                                                                             \
    "#  chest:               # studies know only this name\n"                             \
    "#    data_path: /export/chest\n"                                                     \
    "require:                # a study that offers less is declined\n"                    \
    "  secure_aggregation: true\n"

static bool check_same_name(const char *dir, const char *name, struct error *err)
{
    char *path = format_text(err, "%s/" POLICY_FILE, dir);
    json_t *policy = path ? yaml_read_tree(path, err) : NULL;
    const bool is_same =
        policy && (strcmp(json_text_at(policy, "name"), name) == 0 ||
                   fail_usage(err, "%s has another name; change it there first", path));
    json_decref(policy);
    free(path);
    return is_same;
}

bool site_create(const char *dir, const char *name, struct hex *key, struct error *err)
{
    struct private_dir folder = {0};
    json_t *text = check_site_name(name, err) ? json_or_fail(json_string(name), err) : NULL;
    char *quoted = text ? json_format(text, JSON_ENCODE_ANY, err) : NULL,
         *policy = quoted ? format_text(err, FIRST_POLICY, quoted) : NULL;
    const bool created = policy && private_dir_open(&folder, dir, user_paths(), true, err) &&
                         file_publish(&folder.root.storage, POLICY_FILE, policy, strlen(policy),
                                      PUT_IF_ABSENT, err) &&
                         check_same_name(dir, name, err);
    if (created)
        *key = hex_of(signing_keys_of(&folder.key).public.bytes);
    private_dir_close(&folder);
    json_decref(text);
    free(quoted);
    free(policy);
    return created;
}

static bool check_mapping(const json_t *value, const char *name, struct error *err)
{
    return !value || json_is_null(value) || json_is_object(value) ||
           fail_usage(err, "%.80s takes indented lines of the form 'key: value'", name);
}

static bool check_keys(json_t *mapping, const char *known, struct error *err)
{
    const char *key;
    const json_t *value;
    json_object_foreach (mapping, key, value)
        if (!is_among(key, known))
            return fail_usage(err, "unknown key '%.80s'; these are known: %s", key, known);
    return true;
}

static bool check_data(const struct site *self, json_t *entry, struct error *err)
{
    const char *name;
    const json_t *value;
    if (!json_is_object(entry))
        return fail_usage(err, "it takes indented keys, such as data_path");
    json_object_foreach (entry, name, value) {
        const struct key *key = key_named(name, err);
        if (!key)
            return false;
        if (!key->local || is_among(name, TAKEN_KEYS))
            return fail_usage(err, "%s is not for a data set to decide", name);
    }
    struct config *trial = config_create(err);
    const bool sound = trial && yaml_read_keys(trial, entry, self->dir, err);
    config_destroy(trial);
    return sound;
}

static bool is_list_of_words(const json_t *list)
{
    bool is = json_is_array(list);
    for (size_t i = 0; i < json_array_size(list); i++)
        is &= json_is_string(json_array_get(list, i));
    return is;
}

static bool check_offers(const struct site *self, struct error *err)
{
    json_t *data = json_object_get(self->policy, "data"),
           *trainers = json_object_get(self->policy, "trainers"), *entry;
    const char *name;
    json_object_foreach (data, name, entry)
        if (!check_data(self, entry, err))
            return fail_within(err, "data: %.80s", name);
    json_object_foreach (trainers, name, entry)
        if (!is_list_of_words(entry) || json_array_size(entry) == 0)
            return fail_usage(
                err, "trainers: %.80s takes a list of words, such as [python, train.py]", name);
    return check_mapping(data, "data", err) && check_mapping(trainers, "trainers", err);
}

static bool read_requirements(struct site *self, struct error *err)
{
    json_t *require = json_object_get(self->policy, "require"), *value;
    const char *name;
    if (!check_mapping(require, "require", err) || !(self->least = config_create(err)))
        return false;
    json_object_foreach (require, name, value)
        if (json_is_null(value))
            return fail_usage(err, "require: %.80s has no value; give one, or remove the line",
                              name);
    self->least->encrypt = true;
    return !json_is_object(require) ||
           (check_keys(require, REQUIRABLE_KEYS, err) &&
            yaml_read_keys(self->least, require, "", err) &&
            (!config_gives(self->least, "privacy_delta") ||
             config_first_given(self->least, "privacy privacy_epsilon") ||
             fail_usage(err, "privacy_delta has no effect without privacy or privacy_epsilon"))) ||
           fail_within(err, "require");
}

static bool read_own_keys(struct site *self, struct error *err)
{
    const json_t *policy = self->policy, *approve = json_object_get(policy, "approve");
    const char *address = json_text_at(policy, "address"), *roster = json_text_at(policy, "roster"),
               *name = json_text_at(policy, "name");
    if (!*name)
        return fail_usage(err, "name is missing; set it as in the roster");
    if (!*address)
        return fail_usage(err, "address is missing; set it to the consortium's folder or bucket");
    if (approve && !is_among(json_text_at(policy, "approve"), "auto manual"))
        return fail_usage(err, "approve must be auto or manual");
    self->keys = json_build(err, "{ss ss ss ss}", "shared_dir", address, "roster",
                            *roster ? roster : "roster.txt", "private_dir", ".", "site_name", name);
    return self->keys && check_site_name(name, err) && (self->own = config_create(err)) &&
           yaml_read_keys(self->own, self->keys, self->dir, err);
}

static bool read_key(struct site *self, struct error *err)
{
    keyring_add(self->dir);
    error_set(err, ERROR_USAGE, 0, "%s has no key; make one with fedavg_site init", self->dir);
    return keyring_read_keys(&self->pair, self->dir, err);
}

static int64_t find_name(const struct roster *roster, const char *name)
{
    for (size_t id = 0; *name && id < roster->count; id++)
        if (strcmp(roster->names[id].text, name) == 0)
            return (int64_t)id;
    return -1;
}

static bool read_members(struct site *self, struct error *err)
{
    const json_t *submitters = json_object_get(self->policy, "submitters"), *name;
    const char *path = self->own->roster, *own_name = self->own->site_name;
    size_t index;
    if (!path || !roster_read(&self->roster, user_paths(), path, err))
        return path ? fail_within(err, "roster") : fail_usage(err, "a site needs a roster");
    self->id = roster_find(&self->roster, &self->pair.public);
    if (self->id < 0 || find_name(&self->roster, own_name) != self->id)
        return fail_usage(err, "this site is not in the roster %s, which needs the line: %s %s",
                          path, hex_of(self->pair.public.bytes).text, own_name);
    for (size_t id = 0; id < self->roster.count; id++)
        if (roster_find(&self->roster, &self->roster.keys[id]) != (int64_t)id)
            return fail_usage(err, "%s gives one key several ids, but a site has one", path);
    if (!is_list_of_words(submitters))
        return fail_usage(err, "submitters takes a list of names, such as [%s]", own_name);
    json_array_foreach (submitters, index, name)
        if (find_name(&self->roster, json_string_value(name)) < 0)
            return fail_usage(err, "submitters: %s has no site called '%.80s'", path,
                              json_string_value(name));
    return true;
}

bool site_open(struct site *self, const char *dir, struct error *err)
{
    *self = (struct site){dir};
    char *path = read_key(self, err) ? format_text(err, "%s/" POLICY_FILE, dir) : NULL;
    const bool opened =
        path && (self->policy = yaml_read_tree(path, err)) &&
        ((check_keys(self->policy, POLICY_KEYS, err) && read_own_keys(self, err) &&
          read_requirements(self, err) && check_offers(self, err) && read_members(self, err)) ||
         fail_within(err, "%s", path));
    free(path);
    if (!opened)
        err->kind = ERROR_USAGE;
    return opened;
}

void site_close(struct site *self)
{
    json_decref(self->policy);
    json_decref(self->keys);
    config_destroy(self->own);
    config_destroy(self->least);
    roster_release(&self->roster);
    sodium_memzero(self, sizeof *self);
}

bool site_lets_submit(const struct site *self, const struct public_key *key)
{
    size_t index;
    const json_t *name;
    json_array_foreach (json_object_get(self->policy, "submitters"), index, name)
        if (roster_has(&self->roster, find_name(&self->roster, json_string_value(name)), key))
            return true;
    return false;
}

struct name site_name_of(const struct site *self, const struct public_key *key)
{
    const int64_t id = roster_find(&self->roster, key);
    return id >= 0 && *self->roster.names[id].text ? name_of("%s", self->roster.names[id].text)
                                                   : name_of("%.8s", hex_of(key->bytes).text);
}
