#include <inttypes.h>
#include <string.h>

#include "base/host.h"
#include "base/terminal.h"
#include "base/text.h"
#include "command.h"
#include "data/codecs/decode.h"
#include "data/run_classes.h"
#include "evaluate/class_scores.h"
#include "evaluate/figures.h"
#include "evaluate/pooling.h"
#include "offline/classifier.h"
#include "storage/file.h"

enum { MAX_PRINTED_CLASSES = 40 };

static void print_confusion(const json_t *scores, int width)
{
    const json_t *matrix = json_object_get(scores, "confusion_matrix"), *row, *cell;
    size_t label, guess;
    if (json_array_size(matrix) > MAX_PRINTED_CLASSES)
        return;
    print_line("Confusion (rows are true classes):");
    json_array_foreach (matrix, label, row) {
        char line[1024] = "";
        json_array_foreach (row, guess, cell)
            append_text(line, sizeof line, " %5lld", json_integer_value(cell));
        print_line("  %-*s%s", width,
                   json_text_at(json_array_get(json_object_get(scores, "classes"), label), "name"),
                   line);
    }
}

/* A column for each of these that the task has. */
static void print_row(const json_t *scores, const json_t *entry, const char *name, int width)
{
    static const char *const columns[][2] = {{"precision", "precision"},
                                             {"recall", "recall"},
                                             {"f1", "F1"},
                                             {"auc", "AUC"},
                                             {"mse", "MSE"},
                                             {"mae", "MAE"},
                                             {"r2", "R2"},
                                             {"dice", "Dice"}};
    char line[256] = "";
    append_text(line, sizeof line, "%9s",
                entry ? name_of("%" PRId64, json_integer_at(entry, "pictures")).text
                      : scores_unit(scores));
    for (size_t i = 0; i < COUNT_OF(columns); i++) {
        const char *key = columns[i][0];
        if (json_object_get(scores, key))
            append_text(line, sizeof line, " %9s",
                        !entry ? columns[i][1]
                        : json_is_number(json_object_get(entry, key))
                            ? describe_number(json_number_at(entry, key), 4).text
                            : "-");
    }
    print_line("  %-*s %s", width, name, line);
}

static struct name describe_part(const json_t *scores)
{
    const char *data = json_text_at(scores, "data");
    return strcmp(data, "all") == 0 ? name_of("%s", "") : name_of("%s ", data);
}

static const char *describe_whole(const json_t *scores)
{
    return *describe_part(scores).text ? ""
                                       : ": the whole set, which has no test or validation part";
}

static void print_scores(const json_t *scores)
{
    const json_t *classes = json_object_get(scores, "classes"), *entry;
    size_t index, width = strlen("class");
    json_array_foreach (classes, index, entry)
        width = max_size(width, strlen(json_text_at(entry, "name")));
    print_line("%s: %s, loss %s, on %" PRId64 " %s%s%s", json_text_at(scores, "file"),
               describe_headline(scores, 2).text,
               describe_number(json_number_or_nan(scores, "loss"), 4).text, scores_count(scores),
               describe_part(scores).text, scores_unit(scores), describe_whole(scores));
    print_row(scores, NULL, "class", (int)width);
    json_array_foreach (classes, index, entry)
        print_row(scores, entry, json_text_at(entry, "name"), (int)width);
    print_row(scores, scores, "mean", (int)width);
    if (json_object_get(scores, "dice"))
        print_line("The mean leaves out the first class, as the background.");
    if (json_object_get(scores, "balanced_accuracy")) {
        print_line("Balanced accuracy %.2f%%", 100 * json_number_at(scores, "balanced_accuracy"));
        print_confusion(scores, (int)width);
    }
    char remark[1024];
    if (class_scores_find_warning(scores, remark, sizeof remark))
        print_line("Warning: %s.", remark);
}

static void print_top(const json_t *result)
{
    char line[4096] = "";
    size_t index;
    const json_t *entry;
    json_array_foreach (json_object_get(result, "top"), index, entry) {
        const char *key = json_object_get(entry, "share") ? "share" : "probability";
        append_text(line, sizeof line, "%s %s %s%s", index ? "," : "", json_text_at(entry, "class"),
                    json_is_number(json_object_get(entry, "value"))
                        ? name_of("%.6g", json_number_at(entry, "value")).text
                        : json_figure(entry, key, 100, 1).text,
                    json_is_number(json_object_get(entry, key)) ? "%" : "");
    }
    print_line("%s:%s", json_text_at(result, "file"), line);
}

static void print_all(const json_t *results)
{
    size_t index;
    const json_t *result;
    json_array_foreach (results, index, result) {
        if (json_object_get(result, "predicted"))
            print_line("%s: predicted %" PRId64 " %sexamples", json_text_at(result, "file"),
                       json_integer_at(result, "predicted"), describe_part(result).text);
        else
            (json_object_get(result, "top") ? print_top : print_scores)(result);
    }
}

/* The images of another site or scanner may need other keys than the model's own. */
static bool open_classifier(struct classifier *classifier, const struct arguments *arguments,
                            struct config *config, struct error *err)
{
    const char *fixed = config_first_given(config, "task channels image_size");
    if (fixed)
        return fail_usage(err, "--set %s does not apply here; the model decides that", fixed);
    if (!argument_arithmetic(arguments, config, err))
        return false;
    struct classifier_options options = {argument(arguments, "like"), config->device_name,
                                         precision_of(config), host_usable_cores()};
    if (!argument_count(arguments, "threads", 1, 1024, &options.threads, err) ||
        !classifier_open(classifier, arguments->operands[0], &options, err))
        return false;
    if (json_array_size(config->classes) > 0 &&
        !json_equal(config->classes, classifier->description.classes)) {
        error_set(err, ERROR_USAGE, 0, "classes differs from what %s was trained with, which is ",
                  arguments->operands[0]);
        append_classes_line(err, classifier->description.classes);
        return false;
    }
    struct preparation *preparation = &classifier->description.preparation;
    if (argument_sets(arguments, "fit"))
        preparation->fit = preparation_from(config).fit;
    if (argument_sets(arguments, "pixel_range"))
        preparation->range = preparation_from(config).range;
    return true;
}

static bool is_picture(const char *path)
{
    struct input input;
    struct error ignored;
    uint8_t head[IMAGE_HEAD_BYTES];
    if (!input_open(&input, user_paths(), path, &ignored))
        return names_image(path) && error_is_absence(&ignored);
    const bool is = names_image(path) || (input_read(&input, head, sizeof head, 0, &ignored) &&
                                          begins_image(&(struct bytes){head, sizeof head}));
    input_close(&input);
    return is;
}

/* Its rows are those of one data set, or of any pictures, so that their names tell them apart. */
static bool check_predictions(const struct arguments *arguments, const struct config *config,
                              const char *path, struct error *err)
{
    size_t sets = 0;
    for (size_t i = 0; i < arguments->operand_count; i++) {
        const char *operand = arguments->operands[i];
        sets += i > 0 && !is_picture(operand);
        inherit_privacy(operand);
        if (!refuse_same_file(operand, path, err))
            return false;
        if (path_is_within(path, operand))
            return fail_usage(err, "%s would become a part of the set %s; write it elsewhere", path,
                              operand);
    }
    return check_output_name(path, ".csv", err) &&
           (!config->labels_path || refuse_same_file(config->labels_path, path, err)) &&
           (sets <= 1 || fail_usage(err, "--predictions takes one data set at a time"));
}

/* One bad path does not hide the others. */
static bool examine(const struct arguments *arguments, struct classifier *classifier,
                    const struct config *config, size_t top, struct error *err)
{
    json_t *results = json_array();
    bool sound = true;
    for (size_t i = 1; i < arguments->operand_count; i++) {
        const char *path = arguments->operands[i];
        json_t *result = is_picture(path)
                             ? classifier_classify(classifier, path, top, err)
                             : classifier_score(classifier, path, data_options_from(config), err);
        if (!result)
            terminal_say(TONE_ERROR, "fedavg_eval: %s", err->message);
        print_warnings("fedavg_eval", path, json_object_get(result, "warnings"));
        sound &= json_array_append_new(results, result) == 0;
    }
    return print_result(arguments, results, print_all) && (sound || fail_quietly(err));
}

static bool run(const struct arguments *arguments, struct error *err)
{
    const char *table = argument(arguments, "predictions");
    size_t top = 3;
    if (!expect_operands(arguments, 2, SIZE_MAX, err) ||
        !argument_count(arguments, "top", 1, MAX_CLASSES, &top, err))
        return false;
    struct classifier classifier = {0};
    struct predictions predictions;
    struct config *config = argument_reading(arguments, err);
    const bool opened = config && (!table || check_predictions(arguments, config, table, err)) &&
                        open_classifier(&classifier, arguments, config, err) &&
                        (!table || predictions_begin(&predictions, table, classifier.engine,
                                                     classifier.description.classes, err));
    classifier.predictions = table ? &predictions : NULL;
    bool done = opened && examine(arguments, &classifier, config, top, err);
    if (opened && table)
        done = predictions_finish(&predictions, done, err);
    classifier_close(&classifier);
    config_destroy(config);
    return done;
}

int main(int argc, char **argv)
{
    static const struct flag flags[] = {
        {"top", 0, "K", "list this many classes for a picture; default 3"},
        {"predictions", 0, "FILE", "write each example's name, target and scores as CSV"},
        {"like", 0, "CHECKPOINT", "take the model's description from this file"},
        {"threads", 0, "T", "default: all usable cores"},
        {"set", 0, "KEY=VALUE", "a key that says how data are read; may be repeated"},
        DEVICE_FLAG,
        PRECISION_FLAG,
        KEY_FLAG,
        JSON_FLAG,
        {0},
    };
    static const struct command command = {"fedavg_eval", "CHECKPOINT PATH...",
                                           "Score data sets, or classify pictures.", flags, run};
    return command_main(&command, argc, argv);
}
