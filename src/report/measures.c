#include "report/measures.h"

#include "evaluate/figures.h"

/* The sites' mean AUC only stands in for a pooled one that is lacking. */
static bool is_shown(const json_t *metrics, const char *key, const struct config *config)
{
    if (!is_figure_name(key) || (config->privacy != PRIVACY_NONE && is_among(key, "epsilon delta")))
        return false;
    return !json_object_get(metrics, "pictures") ||
           (strcmp(key, SITE_MEAN "auc") == 0 ? json_is_null(json_object_get(metrics, "auc")) &&
                                                    json_is_number(json_object_get(metrics, key)) &&
                                                    !json_object_get(metrics, PARTIAL_KEY)
                                              : !is_among(key, "precision recall withheld"));
}

json_t *measure_keys(const struct panel *panel, bool of_site)
{
    json_t *found = json_object(), *keys = json_array(), *value;
    const char *key;
    FOR_EACH_GROUP (group, panel) {
        for (size_t i = 0; i < group->count; i++) {
            json_t *metrics = last_metrics(group->runs[i]);
            json_object_foreach (metrics, key, value)
                if (is_shown(metrics, key, group->runs[i]->run.config))
                    json_object_set_new(found, of_site ? site_figure_name(key) : key, json_true());
        }
    }
    for (const struct usual_figure *figure = usual_figures; figure->key; figure++)
        if (json_object_del(found, figure->key) == 0)
            keys = json_appended(keys, json_string(figure->key));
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
            if (json_number_at(last_metrics(group->runs[i]), key) > 1 ||
                json_number_at(last_metrics(group->runs[i]), name_of(SITE_MEAN "%s", key).text) > 1)
                return true;
    return false;
}

struct measure measure_of(const struct panel *panel, const char *key)
{
    const char *own = site_figure_name(key), *kind = own == key ? "" : " (mean of sites)";
    const struct usual_figure *known = find_usual_figure(own);
    const bool in_percent = known && known->is_share && !exceeds_one(panel, own);
    return (struct measure){
        key, name_of("%.79s%s%s", known ? known->title : own, kind, in_percent ? ", %" : ""),
        in_percent ? 100 : 1};
}

double records_total(const json_t *lists, const char *key, double if_absent)
{
    double total = 0;
    size_t id, index;
    const json_t *records, *record;
    json_array_foreach (lists, id, records)
        json_array_foreach (records, index, record)
            total += json_is_number(json_object_get(record, key)) ? json_number_at(record, key)
                                                                  : if_absent;
    return total;
}
