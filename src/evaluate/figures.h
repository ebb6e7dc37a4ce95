/* Figures that a trainer reports under names of its own: a JSON object of numbers, in which null
 * stands for one that is not finite. */
#pragma once

#include <string.h>

#include "base/json.h"
#include "config/config.h"

/* The figures of fedavg_worker that are shown and recorded; a NULL key ends them. The first that
 * some scores have is their headline. */
extern const struct usual_figure {
    const char *key, *title;
    bool is_share;
} usual_figures[];

const struct usual_figure *find_usual_figure(const char *key);
const struct usual_figure *headline_of(const json_t *scores);

/* How many images, or other samples, scores are of. */
static inline int64_t scores_count(const json_t *scores)
{
    return json_integer_at(scores, json_object_get(scores, "samples") ? "samples" : "pictures");
}

/* Too small or too large to print with a few decimals, as an error may be. */
bool is_beyond_decimals(double value);

/* With so many decimals, unless it is beyond them. */
struct name describe_number(double value, int decimals);

/* "0.9123", or "91.23%" with so many decimals for a share. */
struct name describe_figure(const json_t *scores, const struct usual_figure *figure, int decimals);

/* "accuracy 91.23%", or "Dice 0.9123". */
struct name describe_headline(const json_t *scores, int decimals);

/* False for the fields that records and metrics files have besides. */
bool is_figure_name(const char *name);

/* Whether the figure is known to be no mean over examples, so that no mean of the sites' is that of
 * their joined data. Such a mean has this before its name. */
bool is_nonadditive(const char *name);
#define SITE_MEAN "mean_site_"

/* In pooled scores, where some sites have withheld their classes: the figures of the others. */
#define PARTIAL_KEY "partial"

/* What a single site calls it. */
const char *site_figure_name(const char *name);

/* Whether they were pooled before there were histograms, so that `auc` is a mean of the sites'. */
bool has_mean_for_auc(const json_t *metrics);

/* Refuses any other name, except for `also`, which may be NULL. */
json_t *figures_parse(const char *text, const char *also, struct error *err);

/* The same for what a user's evaluation gives, with its "samples". */
json_t *evaluation_parse(const char *text, bool needs_samples, struct error *err);

/* A tally is an object that starts empty, and gives the weighted mean of each figure. One that was
 * ever not finite stays so. */
bool tally_add(json_t *tally, json_t *figures, double weight, struct error *err);
json_t *tally_means(json_t *tally, struct error *err);

/* Appends "loss 0.312, accuracy 0.9". */
void figures_describe(json_t *figures, char *text, size_t size);

/* The figure that best_by names, or NaN. Of a caller's own figures it may be the sites' mean. */
double deciding_figure(const struct config *config, const json_t *figures);

/* By best_is. Anything is better than NaN, except NaN. */
static inline bool is_better(const struct config *config, double figure, double best)
{
    return !isnan(figure) && !(config->best_is == BEST_HIGHEST ? figure <= best : figure >= best);
}

/* In the best model's metadata. */
static inline struct name best_figure_key(const struct config *config)
{
    return name_of("validation_%s", config->best_by);
}

/* Where a global model notes the figure to beat, and for how long none has. */
#define STALE_EPOCHS_KEY "epochs_since_best"
static inline struct name patience_key(const struct config *config)
{
    /* A stored run's best_auc may be a mean of the sites', which the pooled AUC need never beat. */
    const bool is_pooled_auc =
        config->partition == PARTITION_OWN && strcmp(config->best_by, "auc") == 0;
    return name_of("best_%s%s", is_pooled_auc ? "joined_" : "", config->best_by);
}

/* For people: "91.2%" for an accuracy, and otherwise the number. */
struct name describe_deciding(const struct config *config, double figure);
