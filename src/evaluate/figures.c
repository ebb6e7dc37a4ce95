#include "evaluate/figures.h"

#include "evaluate/cases.h"
#include "evaluate/class_scores.h"
#include "evaluate/histogram.h"
#include "evaluate/intervals.h"
#include "evaluate/output_scores.h"
#include "update/update.h"

enum { MAX_FIGURES = 200 };

const struct usual_figure usual_figures[] = {
    {"accuracy", "Accuracy", true},
    {"own_mix_accuracy", "Own-mix accuracy", true},
    {"balanced_accuracy", "Balanced accuracy", true},
    {"auc", "AUC"},
    {"f1", "F1"},
    {"mse", "MSE"},
    {"mae", "MAE"},
    {"r2", "R2"},
    {"dice", "Dice"},
    {"loss", "Loss"},
    {NULL},
};

const struct usual_figure *find_usual_figure(const char *key)
{
    for (const struct usual_figure *figure = usual_figures; figure->key; figure++)
        if (strcmp(figure->key, key) == 0)
            return figure;
    return NULL;
}

const struct usual_figure *headline_of(const json_t *scores)
{
    const struct usual_figure *figure = usual_figures;
    while (figure[1].key && !json_object_get(scores, figure->key))
        figure++;
    return figure;
}

bool is_beyond_decimals(double value)
{
    return value != 0 && (fabs(value) < 0.01 || fabs(value) >= 1e6);
}

struct name describe_number(double value, int decimals)
{
    if (!isfinite(value))
        return name_of("not finite");
    return name_of(is_beyond_decimals(value) ? "%.*g" : "%.*f", decimals, value);
}

struct name describe_figure(const json_t *scores, const struct usual_figure *figure, int decimals)
{
    const double value = json_number_or_nan(scores, figure->key);
    if (isnan(value))
        return name_of("undefined");
    return figure->is_share ? name_of("%.*f%%", decimals, 100 * value) : describe_number(value, 4);
}

struct name describe_headline(const json_t *scores, int decimals)
{
    const struct usual_figure *figure = headline_of(scores);
    return name_of("%s %s", figure->is_share ? figure->key : figure->title,
                   describe_figure(scores, figure, decimals).text);
}

bool is_figure_name(const char *name)
{
    return !is_among(
        name, "run worker round epoch step steps samples started data sites combined training "
              "model_crc32 pictures classes confusion_matrix class_counts drift "
              "bytes_written bytes_sent bytes_received compute_seconds "
              "exchange_seconds waiting_seconds scoring_seconds forward_seconds "
              "backward_seconds optimizer_seconds validation_samples " HISTOGRAMS_KEY " " SUMS_KEY
              " " PER_CLASS_KEY " " PER_PERSON_KEY " " INTERVALS_KEY " " RESAMPLED_KEY
              " " SMALL_CELLS_KEY " " PARTIAL_KEY);
}

bool is_nonadditive(const char *name)
{
    static const char words[] =
        "auc auroc auprc aupr rocauc ap map precision recall sensitivity specificity ppv npv "
        "balanced f1 f2 fbeta fscore dice iou miou jaccard mcc kappa rmse r2 pearson spearman "
        "correlation cindex concordance perplexity ppl bleu wer cer ece median";
    return has_word_among(name, words);
}

const char *site_figure_name(const char *name)
{
    return starts_with(name, SITE_MEAN) ? name + strlen(SITE_MEAN) : name;
}

bool has_mean_for_auc(const json_t *metrics)
{
    return json_object_get(metrics, "classes") && json_object_get(metrics, "samples") &&
           json_object_get(metrics, "auc") &&
           json_array_size(json_object_get(metrics, "sites")) > 1 &&
           !json_object_get(metrics, SITE_MEAN "auc");
}

static bool check_figure(const char *name, const json_t *value, const char *also, struct error *err)
{
    if (!*name || strlen(name) > MAX_FIGURE_NAME)
        return fail_usage(err, "a figure's name must have from 1 to %d bytes, unlike '%.80s'",
                          MAX_FIGURE_NAME, name);
    if (!is_figure_name(name) && !(also && strcmp(name, also) == 0))
        return fail_usage(
            err, "'%s' is a field of the run's own records; give the figure another name", name);
    return json_is_number(value) || json_is_null(value) ||
           fail_usage(err, "the figure '%s' is not a number", name);
}

json_t *figures_parse(const char *text, const char *also, struct error *err)
{
    json_t *figures = json_parse(text, strlen(text), err), *value;
    const char *name;
    bool valid =
        (figures || err->kind == ERROR_DAMAGED) &&
        ((json_is_object(figures) && json_object_size(figures) <= MAX_FIGURES) ||
         fail_usage(err, "figures must be a JSON object of at most %d numbers", MAX_FIGURES));
    json_object_foreach (figures, name, value)
        valid = valid && check_figure(name, value, also, err);
    return json_keep_if(figures, valid);
}

json_t *evaluation_parse(const char *text, bool needs_samples, struct error *err)
{
    json_t *figures = figures_parse(text, "samples", err);
    if (!figures || !(needs_samples || json_object_get(figures, "samples")))
        return figures;
    const double samples = json_number_at(figures, "samples");
    const bool counted =
        ((samples >= 1 && samples <= MAX_SAMPLES && samples == floor(samples)) ||
         fail_usage(err, "an evaluation must give 'samples': how many it is of, from 1 to %.0f",
                    MAX_SAMPLES)) &&
        (json_object_set_new(figures, "samples", json_integer((json_int_t)samples)) == 0 ||
         fail_memory(err));
    return json_keep_if(figures, counted);
}

static double number_or_nan(const json_t *value)
{
    return json_is_number(value) ? json_number_value(value) : NAN;
}

/* For each name it holds [weighted sum, weight]. */
bool tally_add(json_t *tally, json_t *figures, double weight, struct error *err)
{
    const char *name;
    json_t *value;
    json_object_foreach (figures, name, value) {
        const json_t *before = json_object_get(tally, name);
        const double sum = (before ? number_or_nan(json_array_get(before, 0)) : 0) +
                           weight * number_or_nan(value),
                     total = json_number_value(json_array_get(before, 1)) + weight;
        if (is_figure_name(name) &&
            json_object_set_new(tally, name, json_pack("[of]", json_real_or_null(sum), total)) != 0)
            return fail_memory(err);
    }
    return true;
}

json_t *tally_means(json_t *tally, struct error *err)
{
    json_t *means = json_object(), *pair;
    const char *name;
    json_object_foreach (tally, name, pair) {
        const double mean =
            number_or_nan(json_array_get(pair, 0)) / json_number_value(json_array_get(pair, 1));
        means = json_with(means, name, json_real_or_null(mean));
    }
    return json_or_fail(means, err);
}

void figures_describe(json_t *figures, char *text, size_t size)
{
    const bool is_empty = json_object_get(figures, "samples") && scores_count(figures) == 0;
    const char *name, *separator = "";
    const json_t *value;
    json_object_foreach (figures, name, value) {
        const bool has_stand_in =
            json_is_null(value) && json_object_get(figures, name_of(SITE_MEAN "%s", name).text);
        if (!is_figure_name(name) || has_stand_in)
            continue;
        append_text(text, size, "%s%s %s", separator, name,
                    json_is_number(value) ? name_of("%.4g", json_number_value(value)).text
                    : json_object_get(figures, PARTIAL_KEY) || is_empty ? "withheld"
                                                                        : "not finite");
        separator = ", ";
    }
    make_printable(text);
}

double deciding_figure(const struct config *config, const json_t *figures)
{
    /* In asynchronous rounds it is chance which sites score a model, and theirs may be easy data.
     */
    const json_t *sites = json_object_get(figures, "sites");
    if (config_is_asynchronous(config) && sites &&
        (int64_t)json_array_size(sites) < config->num_partitions)
        return NAN;
    if (json_is_null(json_object_get(figures, config->best_by)) &&
        json_object_get(figures, PARTIAL_KEY))
        return json_number_or_nan(json_object_get(figures, PARTIAL_KEY), config->best_by);
    if (json_object_get(figures, config->best_by))
        return strcmp(config->best_by, "auc") == 0 && has_mean_for_auc(figures)
                   ? NAN
                   : json_number_or_nan(figures, config->best_by);
    return json_number_or_nan(figures, name_of(SITE_MEAN "%s", config->best_by).text);
}

struct name describe_deciding(const struct config *config, double figure)
{
    return strcmp(config->best_by, "accuracy") == 0 && figure <= 1 ? name_of("%.1f%%", 100 * figure)
                                                                   : name_of("%.4g", figure);
}
