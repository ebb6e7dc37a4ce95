#include <inttypes.h>
#include <string.h>

#include "base/host.h"
#include "base/terminal.h"
#include "base/text.h"
#include "command.h"
#include "data/codecs/decode.h"
#include "data/run_classes.h"
#include "evaluate/class_scores.h"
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

static void print_scores(const json_t *scores)
{
    const json_t *classes = json_object_get(scores, "classes"), *entry;
    size_t index, width = strlen("class");
    json_array_foreach (classes, index, entry)
        width = max_size(width, strlen(json_text_at(entry, "name")));
    const char *data = json_text_at(scores, "data");
    print_line("%s: accuracy %.2f%%, loss %s, on %" PRId64 " %spictures",
               json_text_at(scores, "file"), 100 * json_number_at(scores, "accuracy"),
               json_figure(scores, "loss", 1, 4).text, json_integer_at(scores, "pictures"),
               strcmp(data, "all") == 0 ? "" : name_of("%s ", data).text);
    print_line("  %-*s %9s %9s %9s %9s %9s", (int)width, "class", "pictures", "precision", "recall",
               "F1", "AUC");
    for (index = 0; index <= json_array_size(classes); index++) {
        entry = index < json_array_size(classes) ? json_array_get(classes, index) : scores;
        print_line("  %-*s %9" PRId64 " %9.4f %9.4f %9.4f %9s", (int)width,
                   entry == scores ? "mean" : json_text_at(entry, "name"),
                   json_integer_at(entry, "pictures"), json_number_at(entry, "precision"),
                   json_number_at(entry, "recall"), json_number_at(entry, "f1"),
                   json_is_null(json_object_get(entry, "auc"))
                       ? "-"
                       : json_figure(entry, "auc", 1, 4).text);
    }
    print_line("Balanced accuracy %.2f%%", 100 * json_number_at(scores, "balanced_accuracy"));
    print_confusion(scores, (int)width);
    char remark[1024];
    if (class_scores_find_unpredicted(scores, remark, sizeof remark))
        print_line("Warning: %s.", remark);
}

static void print_top(const json_t *result)
{
    char line[4096] = "";
    size_t index;
    const json_t *entry;
    json_array_foreach (json_object_get(result, "top"), index, entry)
        append_text(line, sizeof line, "%s %s %s%s", index ? "," : "", json_text_at(entry, "class"),
                    json_figure(entry, "probability", 100, 1).text,
                    json_is_number(json_object_get(entry, "probability")) ? "%" : "");
    print_line("%s:%s", json_text_at(result, "file"), line);
}

static void print_all(const json_t *results)
{
    size_t index;
    const json_t *result;
    json_array_foreach (results, index, result)
        (json_object_get(result, "top") ? print_top : print_scores)(result);
}

/* The images of another site or scanner may need other keys than the model's own. */
static bool open_classifier(struct classifier *classifier, const struct arguments *arguments,
                            struct config *config, struct error *err)
{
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

static bool run(const struct arguments *arguments, struct error *err)
{
    size_t top = 3;
    if (!expect_operands(arguments, 2, SIZE_MAX, err) ||
        !argument_count(arguments, "top", 1, MAX_CLASSES, &top, err))
        return false;
    struct classifier classifier = {0};
    struct config *config = argument_reading(arguments, err);
    bool opened = config && open_classifier(&classifier, arguments, config, err), sound = true;
    json_t *results = opened ? json_array() : NULL;
    for (size_t i = 1; opened && i < arguments->operand_count; i++) {
        const char *path = arguments->operands[i];
        json_t *result = is_picture(path)
                             ? classifier_classify(&classifier, path, top, err)
                             : classifier_score(&classifier, path, data_options_from(config), err);
        if (!result)
            terminal_say(TONE_ERROR, "fedavg_eval: %s", err->message);
        print_warnings("fedavg_eval", path, json_object_get(result, "warnings"));
        sound &= json_array_append_new(results, result) == 0;
    }
    classifier_close(&classifier);
    config_destroy(config);
    return print_result(arguments, results, print_all) && (sound || fail_quietly(err));
}

int main(int argc, char **argv)
{
    static const struct flag flags[] = {
        {"top", 0, "K", "list this many classes for a picture; default 3"},
        {"like", 0, "CHECKPOINT", "take the model's description from this file"},
        {"threads", 0, "T", "default: all usable cores"},
        {"set", 0, "KEY=VALUE", "a key that says how data are read; may be repeated"},
        DEVICE_FLAG,
        PRECISION_FLAG,
        JSON_FLAG,
        {0},
    };
    static const struct command command = {"fedavg_eval", "CHECKPOINT PATH...",
                                           "Score data sets, or classify pictures.", flags, run};
    return command_main(&command, argc, argv);
}
