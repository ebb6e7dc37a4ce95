#include "results.h"

#include <inttypes.h>
#include <stdio.h>

#include "command.h"
#include "evaluate/class_scores.h"
#include "evaluate/figures.h"
#include "evaluate/pooling.h"
#include "evaluate/small_cells.h"
#include "run/stored_run.h"

static struct name describe_auc(const json_t *metrics)
{
    if (!json_object_get(metrics, "accuracy")) /* It is the headline, or the task has none. */
        return name_of("%s", "");
    const bool has_auc = json_is_number(json_object_get(metrics, "auc"));
    if (has_auc && !has_mean_for_auc(metrics))
        return name_of(", AUC %.4f", json_number_at(metrics, "auc"));
    const double mean = json_number_or_nan(metrics, has_auc ? "auc" : SITE_MEAN "auc");
    return isnan(mean) || json_object_get(metrics, PARTIAL_KEY)
               ? name_of(", no AUC")
               : name_of(", mean of the sites' AUC %.4f", mean);
}

/* Where sites have their own images, the headline is nobody's own figure. */
static void print_by_site(const json_t *metrics)
{
    const json_t *sites = json_object_get(metrics, "sites"), *site;
    const char *data = json_text_at(metrics, "data");
    size_t index;
    json_array_foreach (sites, index, site)
        if (scores_count(site) > 0)
            printf("Site %" PRId64 ": %s %s%s, on its own %" PRId64 " %s\n",
                   json_integer_at(site, "worker"), data, describe_headline(site, 2).text,
                   describe_auc(site).text, scores_count(site), scores_unit(metrics));
}

static void print_figures(const json_t *metrics)
{
    const size_t sites = scoring_sites(metrics);
    const bool is_alone = json_object_get(metrics, "worker"),
               by_site = sites > 0 && !json_object_get(metrics, "own_mix_accuracy");
    if (is_alone)
        printf("Worker %" PRId64 " alone: ", json_integer_at(metrics, "worker"));
    if (scores_count(metrics) == 0 || !is_of_test_data(metrics)) {
        puts("Finished, with no test score: the data set has no test examples.");
        return;
    }
    if (by_site && !is_alone)
        print_by_site(metrics);
    printf("Test %s, loss %s", describe_headline(metrics, 2).text,
           describe_number(json_number_or_nan(metrics, "loss"), 4).text);
    for (const struct usual_figure *figure = usual_figures; figure->key; figure++)
        if (is_among(figure->key, "f1 mae r2") &&
            json_is_number(json_object_get(metrics, figure->key)))
            printf(", %s %s", figure->title, describe_figure(metrics, figure, 0).text);
    printf("%s, on %" PRId64 " %s", by_site ? describe_auc(metrics).text : "",
           scores_count(metrics), scores_unit(metrics));
    if (json_object_get(metrics, "withheld"))
        puts(" here; these figures stay at this site");
    else if (by_site && is_alone)
        puts(" of its own");
    else if (by_site)
        printf(", pooled from the %zu site%s\n", sites, sites == 1 ? "" : "s");
    else
        puts(json_object_get(metrics, "classes") ? "" : ", as the mean of the clients' own models");
}

static void print_one(const json_t *metrics)
{
    char remark[1024];
    if (class_scores_find_warning(metrics, remark, sizeof remark))
        printf("Warning: %s.\n", remark);
    const bool has_withheld = describe_small_cells(metrics, remark, sizeof remark);
    if (has_withheld)
        printf("Warning: %s.\n", remark);
    if (!has_withheld || scores_count(metrics) > 0)
        print_figures(metrics);
}

void print_test_result(const json_t *metrics)
{
    if (json_is_object(metrics))
        print_one(metrics);
    for (size_t i = 0; i < json_array_size(metrics); i++)
        print_one(json_array_get(metrics, i));
}

static void print_findings(const char *who, const json_t *exposure)
{
    size_t index;
    const json_t *finding;
    print_line("%s can learn, of each of these workers:", who);
    json_array_foreach (json_object_get(exposure, "findings"), index, finding) {
        const char *example = json_text_at(finding, "example");
        print_line("  %s: %s%s%s%s", json_text_at(finding, "workers"),
                   json_text_at(finding, "text"), *example ? " (" : "", example,
                   *example ? ")" : "");
    }
}

void print_exposure(const json_t *exposure)
{
    print_findings(json_is_true(json_object_get(exposure, "encrypted"))
                       ? "A reader of this directory who has no key"
                       : "A reader of this directory",
                   exposure);
    if (json_object_get(exposure, "members"))
        print_findings("A member of the roster", json_object_get(exposure, "members"));
    if (json_is_false(json_object_get(exposure, "signed")))
        print_line("The run has no roster, so whoever can write there can steer it.");
}
