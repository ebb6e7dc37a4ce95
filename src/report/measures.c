#include "report/measures.h"

#include "evaluate/figures.h"
#include "update/update.h"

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

static struct name class_basis_of(const struct history *run)
{
    const json_t *sites = json_object_get(run->outcome, "sites"), *site;
    const char *data = json_text_at(run->outcome, "data");
    int64_t count = 0, last = 0;
    size_t index;
    json_array_foreach (sites, index, site) {
        if (!json_object_get(site, SMALL_CELLS_KEY)) {
            last = json_integer_at(site, "worker");
            count++;
        }
    }
    if (!sites || !history_has_own_data(run) || count == run->run.config->num_partitions)
        return name_of("%.20s data", data);
    return count == 1 ? name_of("%.20s data of site %" PRId64 " only", data, last)
                      : name_of("%.20s data of %" PRId64 " sites only", data, count);
}

struct name class_basis(const struct panel *panel)
{
    struct name basis = {""};
    FOR_EACH_GROUP (group, panel) {
        for (size_t i = 0; i < group->count; i++) {
            if (json_array_size(json_object_get(group->runs[i]->outcome, "classes")) == 0)
                continue;
            const struct name own = class_basis_of(group->runs[i]);
            if (*basis.text && strcmp(own.text, basis.text) != 0)
                return name_of("on data or sites that differ");
            basis = own;
        }
    }
    return basis;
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
