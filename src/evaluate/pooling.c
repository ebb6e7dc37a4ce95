#include "evaluate/pooling.h"

#include <inttypes.h>

#include "evaluate/class_scores.h"
#include "evaluate/clinical.h"
#include "evaluate/figures.h"
#include "evaluate/histogram.h"
#include "evaluate/intervals.h"
#include "evaluate/output_scores.h"
#include "update/update.h"

/* Every round's scores stay in the directory. */
enum { MAX_LISTED_CELLS = 1 << 18, MAX_LISTED_CLASSES = 1 << 14 };

static size_t class_count(const json_t *scores)
{
    return json_array_size(json_object_get(scores, "classes"));
}

static struct name name_gaps(const json_t *metrics)
{
    size_t index;
    const char *name;
    json_t *site, *value;
    json_array_foreach (json_object_get(metrics, "sites"), index, site)
        json_object_foreach (site, name, value)
            if (json_is_null(value) && !json_object_get(metrics, "classes") &&
                !json_object_get(site, SMALL_CELLS_KEY))
                return name_of(", but site %" PRId64 " has no finite %s",
                               json_integer_at(site, "worker"), name);
    return name_of("%s", "");
}

size_t scoring_sites(const json_t *metrics)
{
    size_t index, count = 0;
    const json_t *site;
    json_array_foreach (json_object_get(metrics, "sites"), index, site)
        count += strcmp(json_text_at(site, SMALL_CELLS_KEY), "all") != 0;
    return count;
}

struct name scores_basis(const json_t *metrics, const struct config *config)
{
    const json_t *sites = json_object_get(metrics, "sites");
    const int64_t count = (int64_t)scoring_sites(metrics), all = config->num_partitions;
    struct name basis = name_of("%" PRId64 " %s", scores_count(metrics), scores_unit(metrics));
    const bool is_simulated = json_object_get(metrics, "own_mix_accuracy");
    if (count == 0 || (is_simulated && count == all))
        return basis;
    if (is_simulated)
        return name_of("%s, for %" PRId64 " of %" PRId64 " clients", basis.text, count, all);
    if (json_array_size(sites) == 1 && all > 1)
        return name_of("%s at site %" PRId64 " only", basis.text,
                       json_integer_at(json_array_get(sites, 0), "worker"));
    return name_of("%s at %" PRId64 "%s site%s%s", basis.text, count,
                   count < all ? name_of(" of %" PRId64, all).text : "", all == 1 ? "" : "s",
                   name_gaps(metrics).text);
}

json_t *class_names_for(const struct checkpoint *model, const struct config *config, size_t count,
                        struct error *err)
{
    json_t *names;
    if (!checkpoint_get_json(
            model, *checkpoint_text(model, "classes") ? "classes" : "agree.classes", &names, err))
        return NULL;
    names = names ? names : json_incref(config->classes);
    if (json_array_size(names) == count && json_is_string(json_array_get(names, 0)))
        return json_or_fail(names, err);
    json_decref(names);
    names = json_array();
    for (size_t label = 0; label < count; label++)
        names = json_appended(names, json_sprintf("%zu", label));
    return json_or_fail(names, err);
}

bool check_can_pool(const struct config *config, size_t classes, struct error *err)
{
    return classes <= MAX_SENT_CLASSES || config->partition != PARTITION_OWN ||
           config->num_partitions == 1 || strcmp(config->best_by, "auc") != 0 ||
           fail_usage(err,
                      "best_by is auc, but the sites' AUC is pooled for at most %d classes, and "
                      "there are %zu; choose another figure",
                      MAX_SENT_CLASSES, classes);
}

json_t *scores_of_nothing(enum task task, struct error *err)
{
    return is_scored_by_sums(task)
               ? output_scores_describe(&(struct output_scores){task}, NULL, err)
               : class_scores_describe(
                     &(struct class_scores){.is_multilabel = task == TASK_MULTILABEL}, NULL, err);
}

json_t *scores_of_site(int64_t id, json_t *scores, struct error *err)
{
    json_t *site =
        json_pack("{sI sI}", "worker", (json_int_t)id, "samples", (json_int_t)scores_count(scores));
    site = json_keep_if(site, json_merge(site, scores, KEEP_EXISTING));
    if (class_count(site) > MAX_SENT_CLASSES)
        json_object_del(site, "confusion_matrix");
    if (!json_object_get(site, INTERVALS_KEY)) /* Else it follows from the rest. */
        json_object_del(site, PER_CLASS_KEY);
    return json_or_fail(site, err);
}

json_t *scores_brief(json_t *scores)
{
    json_t *brief = json_object(), *value;
    const char *name;
    json_object_foreach (scores, name, value)
        if (!json_is_array(value) && !json_is_object(value) && strcmp(name, RESAMPLED_KEY) != 0)
            brief = json_with(brief, name, json_incref(value));
    return brief;
}

/* A site whose figure is not finite, such as the AUC of a single class, has no part in its mean. */
static bool tally_site(json_t *tally, json_t *site, json_t *missing, struct error *err)
{
    json_t *finite = json_object(), *value;
    const char *name;
    bool sorted = true;
    json_object_foreach (site, name, value)
        sorted &= json_object_set(json_is_null(value) ? missing : finite, name, value) == 0;
    const bool added =
        sorted ? tally_add(tally, finite, json_number_at(site, "samples"), err) : fail_memory(err);
    json_decref(finite);
    return added;
}

static json_t *take_means(json_t *sites, struct error *err)
{
    json_t *tally = json_or_fail(json_object(), err), *missing = json_object(), *site;
    size_t index;
    bool added = tally != NULL;
    json_array_foreach (sites, index, site)
        added = added && tally_site(tally, site, missing, err);
    json_t *means = added ? tally_means(tally, err) : NULL;
    json_object_update_missing(means, missing);
    json_decref(missing);
    json_decref(tally);
    return means;
}

/* In a simulation every client's model has met the same images, and brings its own entry. */
static bool add_clients(json_t *pooled, json_t *sites)
{
    json_t *list = json_array(), *site;
    size_t index;
    json_array_foreach (sites, index, site)
        if (json_array_size(json_object_get(site, "sites")) > 0)
            list =
                json_appended(list, json_incref(json_array_get(json_object_get(site, "sites"), 0)));
    return json_object_set_new(pooled, "sites", list) == 0 &&
           json_object_set_new(pooled, "pictures",
                               json_integer(scores_count(json_array_get(sites, 0)))) == 0;
}

/* What is listed of one of so many sites. */
static json_t *abridge(json_t *site, size_t sites)
{
    const size_t classes = class_count(site), listed = classes * sites;
    json_t *entry = json_object();
    entry = json_keep_if(entry, json_merge(entry, site, KEEP_EXISTING));
    static const char *const bulky[] = {HISTOGRAMS_KEY, SUMS_KEY, RESAMPLED_KEY, PER_CLASS_KEY,
                                        PER_PERSON_KEY};
    for (size_t i = 0; i < COUNT_OF(bulky); i++)
        json_object_del(entry, bulky[i]);
    if (listed * classes > MAX_LISTED_CELLS)
        json_object_del(entry, "confusion_matrix");
    if (listed > MAX_LISTED_CLASSES)
        json_object_del(entry, "classes");
    return entry;
}

static bool add_sites(json_t *pooled, json_t *sites)
{
    json_t *list = json_array(), *site;
    json_int_t samples = 0;
    size_t index;
    json_array_foreach (sites, index, site) {
        samples += json_integer_at(site, "samples");
        list = json_appended(list, abridge(site, json_array_size(sites)));
    }
    const bool added = json_object_set_new(pooled, "samples", json_integer(samples)) == 0;
    return json_object_set_new(pooled, "sites", list) == 0 && added;
}

/* Over the sites that have one: a site with a single class has not. */
static bool add_mean_auc(json_t *pooled)
{
    if (!json_object_get(pooled, "auc"))
        return true;
    double sum = 0, samples = 0;
    size_t index;
    const json_t *site;
    json_array_foreach (json_object_get(pooled, "sites"), index, site) {
        if (json_is_number(json_object_get(site, "auc"))) {
            sum += json_number_at(site, "samples") * json_number_at(site, "auc");
            samples += json_number_at(site, "samples");
        }
    }
    return json_object_set_new(pooled, SITE_MEAN "auc", json_real_or_null(sum / samples)) == 0;
}

bool scores_name_means(json_t *metrics, const struct config *config)
{
    json_t *classes = json_object_get(metrics, "classes"), *value;
    const char *name;
    void *next;
    size_t label;
    bool named = true;
    if (has_mean_for_auc(metrics)) {
        json_array_foreach (classes, label, value)
            json_object_set_new(value, "auc", json_null());
        return json_object_set_new(metrics, "auc", json_null()) == 0 && add_mean_auc(metrics);
    }
    if (classes || config->num_partitions == 1 || json_object_get(metrics, "worker") ||
        !json_object_get(metrics, "samples"))
        return true;
    json_object_foreach_safe (metrics, next, name, value)
        if (named && is_nonadditive(name) && !starts_with(name, SITE_MEAN))
            named = json_object_set(metrics, name_of(SITE_MEAN "%s", name).text, value) == 0 &&
                    json_object_del(metrics, name) == 0;
    return named;
}

bool scores_add_means(json_t *pooled, json_t *means, const struct config *config)
{
    const char *name;
    json_t *value;
    bool added = true;
    json_object_foreach (means, name, value)
        if (json_is_number(value) && !json_object_get(pooled, name) &&
            !is_among(name, EPSILON_KEY " " DELTA_KEY))
            added &=
                json_object_set(
                    pooled,
                    name_of("%s%s",
                            is_nonadditive(name) && config->num_partitions > 1 ? SITE_MEAN : "",
                            name)
                        .text,
                    value) == 0;
    return added;
}

json_t *whole_scores(const json_t *sites)
{
    json_t *whole = json_array(), *site;
    size_t index;
    json_array_foreach (sites, index, site)
        if (!json_object_get(site, SMALL_CELLS_KEY))
            whole = json_appended(whole, json_incref(site));
    return whole;
}

static json_t *merge(enum task task, const json_t *whole, struct error *err)
{
    if (json_array_size(whole) == 0)
        return scores_of_nothing(task, err);
    if (json_object_get(json_array_get(whole, 0), SUMS_KEY))
        return output_scores_merge(task, whole, err);
    json_t *people = json_or_fail(scores_per_person(whole), err),
           *merged = people ? class_scores_merge(whole, err) : NULL;
    if (merged && json_array_size(people) > 0)
        merged =
            json_or_fail(json_with(merged, PER_PERSON_KEY, class_scores_merge(people, err)), err);
    json_object_del(json_object_get(merged, PER_PERSON_KEY), "loss");
    json_decref(people);
    return merged;
}

/* Only the accuracy and the loss are of all sites, so the others must not pass for that. */
static bool set_apart(json_t *pooled, const json_t *means)
{
    json_t *partial = scores_brief(pooled), *value;
    const char *name;
    bool done = partial != NULL;
    json_object_foreach (partial, name, value)
        done &= json_object_set(pooled, name,
                                is_among(name, "accuracy loss") && json_object_get(means, name)
                                    ? json_object_get(means, name)
                                    : json_null()) == 0;
    return json_object_set_new(pooled, PARTIAL_KEY, partial) == 0 && done;
}

static json_t *pool_counts(json_t *sites, json_t *whole, json_t *means, const struct config *config,
                           struct error *err)
{
    json_t *pooled = merge(config->task, whole, err), *site;
    size_t index;
    bool is_partial = false;
    if (!pooled)
        return NULL;
    json_array_foreach (sites, index, site)
        is_partial |= json_object_get(site, SMALL_CELLS_KEY) && scores_count(site) > 0;
    json_t *people = json_object_get(pooled, PER_PERSON_KEY);
    const bool listed =
        (!is_partial || !people || set_apart(people, NULL)) &&
        (!is_partial || set_apart(pooled, means)) && add_sites(pooled, sites) &&
        add_mean_auc(pooled) &&
        json_object_set(pooled, "pictures", json_object_get(pooled, "samples")) == 0 &&
        scores_add_means(pooled, means, config);
    return json_keep_if(pooled, (listed || fail_memory(err)) && clinical_pool(pooled, whole, err));
}

json_t *scores_pool(json_t *sites, const struct config *config, struct error *err)
{
    json_t *whole = json_or_fail(whole_scores(sites), err),
           *means = whole ? take_means(sites, err) : NULL, *pooled = NULL;
    const size_t classes = class_count(json_array_get(whole, 0));
    bool simulated = config->partition != PARTITION_OWN, counted = true;
    size_t index;
    const json_t *site;
    json_array_foreach (sites, index, site) {
        const bool has_withheld = json_object_get(site, SMALL_CELLS_KEY),
                   is_counted = json_object_get(site, "pictures");
        simulated &= is_counted && !has_withheld && !json_object_get(site, HISTOGRAMS_KEY);
        counted &= has_withheld ? is_counted : classes > 0 && class_count(site) == classes;
    }
    if (means && counted && !simulated)
        pooled = pool_counts(sites, whole, means, config, err);
    else if (means && ((simulated ? add_clients(means, sites)
                                  : add_sites(means, sites) && scores_name_means(means, config)) ||
                       fail_memory(err)))
        pooled = json_incref(means);
    json_decref(means);
    json_decref(whole);
    return pooled;
}
