#include "report/measures.h"

#include "participant/figures.h"

static const struct {
    const char *key, *title;
    bool is_share;
} usual[] = {
    {"accuracy", "Accuracy", true},
    {"own_mix_accuracy", "Own-mix accuracy", true},
    {"balanced_accuracy", "Balanced accuracy", true},
    {"auc", "AUC"},
    {"f1", "F1"},
    {"loss", "Loss"},
};

static bool is_usual(const char *key)
{
    for (size_t i = 0; i < COUNT_OF(usual); i++)
        if (strcmp(usual[i].key, key) == 0)
            return true;
    return false;
}

json_t *measure_keys(const struct panel *panel)
{
    json_t *found = json_object(), *keys = json_array(), *value;
    const char *key;
    FOR_EACH_GROUP (group, panel) {
        json_t *metrics = last_metrics(group->runs[0]);
        const bool is_ours = json_object_get(metrics, "pictures");
        json_object_foreach (metrics, key, value)
            if (is_figure_name(key) && (!is_ours || is_usual(key)) &&
                !(group->runs[0]->run.config->privacy != PRIVACY_NONE &&
                  is_among(key, "epsilon delta")))
                json_object_set_new(found, key, json_true());
    }
    for (size_t i = 0; i < COUNT_OF(usual); i++)
        if (json_object_del(found, usual[i].key) == 0)
            keys = json_appended(keys, json_string(usual[i].key));
    json_object_foreach (found, key, value)
        keys = json_appended(keys, json_string(key));
    json_decref(found);
    return keys;
}

/* A program of the user's own may give its accuracy in percent already. */
static bool exceeds_one(const struct panel *panel, const char *key)
{
    FOR_EACH_GROUP (group, panel)
        for (size_t i = 0; i < group->count; i++)
            if (json_number_at(last_metrics(group->runs[i]), key) > 1)
                return true;
    return false;
}

struct measure measure_of(const struct panel *panel, const char *key)
{
    for (size_t i = 0; i < COUNT_OF(usual); i++) {
        if (strcmp(usual[i].key, key) != 0)
            continue;
        const bool in_percent = usual[i].is_share && !exceeds_one(panel, key);
        return (struct measure){key, name_of("%s%s", usual[i].title, in_percent ? ", %" : ""),
                                in_percent ? 100 : 1};
    }
    return (struct measure){key, name_of("%s", key), 1};
}
