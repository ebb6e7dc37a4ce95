#include "site/submit.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/terminal.h"
#include "config/load.h"
#include "config/yaml.h"
#include "run/names.h"
#include "site/attachment.h"
#include "site/terms.h"

static const char *const attached[] = ATTACHED_KEYS;

/* A list or a mapping is YAML, and anything else is the very text. */
static bool override_tree(json_t *tree, const char *override, struct error *err)
{
    const char *text = strchrnul(override, '=');
    const bool is_tag = starts_with(override, "tags.");
    const struct name key = name_of("%.*s", (int)(text - override), override);
    if (!*text++)
        return fail_usage(err, "expected KEY=VALUE, and not '%.80s'", override);
    json_t *value = *text && strchr("[{", *text)
                        ? yaml_parse_tree((const uint8_t *)text, strlen(text), &(size_t){0}, err)
                        : json_or_fail(json_safe_string(text), err);
    if (is_tag && !json_is_object(json_object_get(tree, "tags")))
        json_object_set_new(tree, "tags", json_object());
    return value && (json_object_set_new(is_tag ? json_object_get(tree, "tags") : tree,
                                         key.text + (is_tag ? strlen("tags.") : 0), value) == 0 ||
                     fail_memory(err));
}

/* Moves its paths to the config. Those from the file start at that file's folder. */
static bool take_paths(json_t *tree, struct config *config, const char *folder, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(attached); i++) {
        json_t *value = json_object_get(tree, attached[i]),
               *one = value ? json_build(err, "{sO}", attached[i], value) : NULL;
        const bool taken = !value || (one && yaml_read_keys(config, one, folder, err));
        json_decref(one);
        if (!taken)
            return false;
        json_object_del(tree, attached[i]);
    }
    return true;
}

/* Until they are published, its files are paths. Takes data, kind and trainer out of the settings.
 */
static json_t *describe(json_t *settings, const struct config *paths, const char *label,
                        struct error *err)
{
    char title[2 * MAX_TITLE_BYTES] = "";
    const char *name = json_text_at(settings, "name"), *data = json_text_at(settings, "data");
    append_as_file_name(title, sizeof title, span_of(name));
    append_text(title, sizeof title, "%s%s", *label ? "," : "", label);
    json_t *study =
        (*name && *data) || fail_usage(err, "a study needs the keys name and data")
            ? json_build(err, "{ss ss sO* sO* sO s{ss* ss*}}", "title", title, "data", data, "kind",
                         json_object_get(settings, "kind"), "trainer",
                         json_object_get(settings, "trainer"), "settings", settings, "files",
                         attached[0], paths->model_path, attached[1], paths->init_from)
            : NULL;
    json_object_del(settings, "data");
    json_object_del(settings, "kind");
    json_object_del(settings, "trainer");
    return study;
}

static json_t *draft(const struct site *site, const char *path, const struct variant *variant,
                     struct error *err)
{
    json_t *tree = yaml_read_tree(path, err);
    char *folder = tree ? format_text(err, "%.*s", (int)(base_name(path) - path), path) : NULL;
    struct config *config = folder ? config_create(err) : NULL;
    bool sound = config && take_paths(tree, config, folder, err);
    for (size_t i = 0; sound && i < variant->override_count; i++)
        sound = override_tree(tree, variant->overrides[i], err);
    json_t *study = sound && take_paths(tree, config, "", err)
                        ? describe(tree, config, variant->label, err)
                        : NULL,
           *keys = study ? study_keys(site, study, err) : NULL;
    sound = keys && study_configure(config, site, study, keys, err);
    char unread[1024] = "";
    if (sound)
        config_list_unread(config, !json_object_get(study, "trainer"), unread, sizeof unread);
    if (*unread)
        terminal_say(TONE_WARNING, "%s: %s", json_text_at(study, "title"), unread);
    if (tree && !sound)
        error_prefix(err, "%s%s%s", path, *variant->label ? " with " : "", variant->label);
    json_decref(keys);
    json_decref(tree);
    config_destroy(config);
    free(folder);
    return json_keep_if(study, sound);
}

/* A sweep's studies share them. */
static bool publish_files(const struct site *site, json_t *study, json_t *published,
                          struct error *err)
{
    json_t *files = json_object_get(study, "files"), *value;
    const char *key;
    json_object_foreach (files, key, value) {
        const char *path = json_string_value(value);
        if (!json_object_get(published, path) &&
            json_object_set_new(published, path, attachment_publish(site, path, err)) != 0)
            return false;
        json_object_set(files, key, json_object_get(published, path));
    }
    return true;
}

static bool check_folder(const struct site *site, const char *title, struct error *err)
{
    char *path = format_text(err, "%s/%s/" RUN_FILE, site->own->shared_dir, title);
    const bool is_free =
        path &&
        (!file_exists(user_paths(), path) ||
         fail_usage(err, "there is a run called %s already; give this study another name", title));
    free(path);
    return is_free;
}

/* Moves `number` to the end of the queue, or just past `ours`. */
static bool pass_others(const struct site *site, struct storage *queue, const json_t *studies,
                        size_t next, int64_t *number, bool *found_ours, struct error *err)
{
    for (bool going = true; going && !*found_ours; ++*number) {
        struct submission other;
        going = submission_read(&other, site, queue, *number, err);
        if (!going) {
            submission_release(&other);
            return err->code == ENOENT;
        }
        *found_ours = json_equal(other.envelope.body, json_array_get(studies, next));
        for (size_t i = next; going && !*found_ours && i < json_array_size(studies); i++) {
            const char *title = json_text_at(json_array_get(studies, i), "title");
            going = strcmp(submission_title(&other), title) != 0 ||
                    (submission_listen(&other, err) &&
                     (!submission_is_open(&other) ||
                      fail_usage(err,
                                 "study %" PRId64
                                 " is called %s too; cancel that, or give this one another name",
                                 *number, title)));
        }
        submission_release(&other);
        if (!going)
            return false;
    }
    return true;
}

static json_t *append_all(const struct site *site, struct storage *queue, const json_t *studies,
                          struct error *err)
{
    json_t *published = json_object(), *queued = json_or_fail(json_array(), err), *study;
    int64_t number = 1;
    size_t index;
    bool going = queued && pass_others(site, queue, studies, 0, &number, &(bool){false}, err);
    json_array_foreach (studies, index, study) {
        going = going && publish_files(site, study, published, err);
        for (bool has_won = false; going && !has_won;)
            going = queue_offer(site, queue, number, study, err) &&
                    pass_others(site, queue, studies, index, &number, &has_won, err);
        going =
            going && json_or_fail(queued = json_appended(
                                      queued, json_pack("{sI sO}", "number", (json_int_t)number - 1,
                                                        "title", json_object_get(study, "title"))),
                                  err);
    }
    if (!going && json_array_size(queued) > 0)
        error_append(err, ". The first %zu of the sweep are queued", json_array_size(queued));
    json_decref(published);
    return json_keep_if(queued, going);
}

json_t *submit_studies(const struct site *site, struct storage *queue, const char *path,
                       const struct variant *variants, size_t count, struct error *err)
{
    json_t *studies = json_or_fail(json_array(), err);
    for (size_t i = 0; studies && i < count; i++) {
        json_t *study = draft(site, path, &variants[i], err);
        /* By this we know it from an equal one that was queued before. */
        study = study ? json_or_fail(json_with(study, "nonce",
                                               json_string(hex_of(secret_draw().bytes).text)),
                                     err)
                      : NULL;
        studies = json_appended(
            studies,
            json_keep_if(study, study && check_folder(site, json_text_at(study, "title"), err)));
    }
    json_t *queued =
        studies && queue->type->probe(queue, err) &&
                (!queue->lacks_put_if_absent ||
                 fail_usage(err, "%s has no hard links, which the order of studies needs",
                            queue->path))
            ? append_all(site, queue, studies, err)
            : NULL;
    json_decref(studies);
    return queued;
}
