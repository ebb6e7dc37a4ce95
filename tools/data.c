#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/checksum.h"
#include "command.h"
#include "data/for_run.h"
#include "data/formats/pack.h"
#include "data/images.h"
#include "data/run_classes.h"
#include "data/scan.h"
#include "data/test_shares.h"
#include "offline/statistics.h"
#include "report/cohort.h"
#include "report/markup.h"
#include "run/names.h"
#include "run/partition.h"
#include "train/batch.h"

/* Their places among the split's images, and the files that hold them. */
static bool list_images(json_t *row, const struct dataset_index *dataset,
                        struct selection selection, struct error *err)
{
    const char **names = allocate(
        dataset->counts[selection.split] + dataset->copies[selection.split], sizeof *names, err);
    if (!names)
        return false;
    FOR_EACH_FILE (file, &dataset->files)
        for (size_t i = 0; file->split == selection.split && i < file->images; i++)
            names[file->first + i] = file->name;
    json_t *indices = json_array(), *files = json_array();
    for (size_t i = 0; i < selection.count; i++) {
        if (selection.indices)
            indices = json_appended(indices, json_integer(selection.indices[i]));
        const size_t index = selected(selection, i);
        files =
            json_appended(files, json_safe_string(names[dataset->places[selection.split][index]]));
    }
    free(names);
    return (json_object_set_new(row, "indices", indices) |
            json_object_set_new(row, "files", files)) == 0 ||
           fail_memory(err);
}

/* Only classes that an example has or lacks can be counted. */
static json_t *count_classes(const struct dataset_index *dataset, struct selection selection)
{
    const enum task task = dataset->options.task;
    const size_t classes = json_array_size(dataset->classes);
    if (task == TASK_MULTICLASS)
        return count_labels(dataset->labels[selection.split], selection.indices, selection.count,
                            classes);
    json_t *counts = json_array();
    for (size_t label = 0; task == TASK_MULTILABEL && label < classes; label++) {
        json_int_t count = 0;
        for (size_t i = 0; i < selection.count; i++)
            count += targets_of(dataset, selection.split, selected(selection, i))[label] == 1;
        counts = json_appended(counts, json_integer(count));
    }
    return counts;
}

static bool add_row(json_t *table, const char *name, const struct dataset_index *dataset,
                    struct selection selection, bool listed, struct error *err)
{
    json_t *row = json_pack("{ss sI so}", "name", name, "pictures", (json_int_t)selection.count,
                            "class_counts", count_classes(dataset, selection));
    return (json_array_append_new(json_object_get(table, "parts"), row) == 0 || fail_memory(err)) &&
           (!listed || list_images(row, dataset, selection, err));
}

static json_int_t count_groups(const struct dataset_index *dataset)
{
    json_int_t count = 0;
    for (size_t i = 0; dataset->groups && i < dataset->counts[SPLIT_TRAIN]; i++)
        count += dataset->groups[i] == i;
    return count;
}

static json_t *begin_table(const struct dataset_index *dataset)
{
    return json_pack("{so ss ss sI sO so sO sO sb sI so* sO* s[]}", "path",
                     json_safe_string(dataset->path), "format", dataset_format_name(dataset),
                     "checksum", checksum_format(dataset->checksum).text, "skipped",
                     (json_int_t)dataset->skipped, "omissions", dataset->omissions, "labels_from",
                     json_safe_string(dataset->labelled_by), "warnings", dataset->warnings,
                     "classes", dataset->classes, "has_run_classes", dataset->has_run_classes,
                     "groups", count_groups(dataset), "shape",
                     dataset->floats ? json_loads(shape_name(dataset->shape).text, 0, NULL) : NULL,
                     "features", dataset->features, "parts");
}

static void print_examples(const json_t *table)
{
    char *shape = json_dumps(json_object_get(table, "shape"), 0),
         *features = json_dumps(json_object_get(table, "features"), 0);
    if (shape)
        print_line("Examples: numbers of %s, taken as they are", shape);
    if (features)
        print_line("Features: %s", features);
    free(shape);
    free(features);
}

static void print_table(const json_t *table)
{
    const json_t *classes = json_object_get(table, "classes"), *item, *count;
    char line[8192] = "";
    size_t index, label;
    print_line("%s: %s, checksum %s, %" PRId64 " other files skipped", json_text_at(table, "path"),
               json_text_at(table, "format"), json_text_at(table, "checksum"),
               json_integer_at(table, "skipped"));
    json_array_foreach (classes, index, item)
        append_text(line, sizeof line, "%s %zu %s", index ? "," : "", index,
                    json_string_value(item));
    print_examples(table);
    print_line("Labels from %s", json_text_at(table, "labels_from"));
    if (json_integer_at(table, "groups") > 0)
        print_line("Groups: %" PRId64 " among the training examples, each kept together",
                   json_integer_at(table, "groups"));
    else
        print_line("Groups: none, so the examples of one patient may both train and validate");
    print_line("Classes:%s", line);
    *line = '\0';
    json_array_foreach (
        json_object_get(json_array_get(json_object_get(table, "parts"), 0), "class_counts"), index,
        item)
        append_text(line, sizeof line, " %5zu", index);
    print_line("%-11s %7s%s", "", "all", line);
    json_array_foreach (json_object_get(table, "parts"), index, item) {
        *line = '\0';
        json_array_foreach (json_object_get(item, "class_counts"), label, count)
            append_text(line, sizeof line, " %5lld", json_integer_value(count));
        print_line("%-11s %7" PRId64 "%s", json_text_at(item, "name"),
                   json_integer_at(item, "pictures"), line);
    }
}

/* For a config. It may be longer than any line of print_line(). */
static void print_classes_line(const json_t *classes)
{
    fputs("classes: ", stdout);
    json_dumpf(classes, stdout, 0);
    putchar('\n');
}

static void print_description(const json_t *table)
{
    print_table(table);
    print_classes_line(json_object_get(table, "classes"));
}

/* A set, and the keys that it was read by. */
struct source {
    struct config *config;
    struct dataset_index *dataset;
};

/* A path is read by --set and -c alone. Without one, it is the config's set, as its run reads it.
 */
static bool source_open(struct source *self, const struct arguments *arguments, const char *path,
                        struct error *err)
{
    const bool has_file = !path || argument(arguments, "config");
    *self = (struct source){has_file ? argument_config(arguments, false, err)
                                     : argument_reading(arguments, err)};
    if (!self->config)
        return false;
    struct data_options options = data_options_from(self->config);
    options.takes_any_pack = !has_file && strcmp(arguments->operands[0], "describe") == 0;
    self->dataset =
        path ? dataset_scan(path, &options, err) : dataset_for_run(self->config, -1, NULL, err);
    if (!self->dataset ||
        (path && !dataset_settle_classes(self->dataset, self->config, NULL, NULL, err)))
        return false;
    dataset_warn_of_gaps(self->dataset, self->config);
    print_warnings("fedavg_data", self->dataset->path, self->dataset->warnings);
    return true;
}

static void source_close(struct source *self)
{
    dataset_destroy(self->dataset);
    config_destroy(self->config);
}

static bool describe(const struct arguments *arguments, struct error *err)
{
    static const char *const names[SPLIT_COUNT] = {"train", "test", "validation"};
    struct source source;
    bool done = source_open(&source, arguments,
                            arguments->operand_count > 1 ? arguments->operands[1] : NULL, err);
    const struct dataset_index *dataset = source.dataset;
    json_t *table = done ? begin_table(dataset) : NULL;
    for (enum split split = 0; done && split < SPLIT_COUNT; split++)
        if (split != SPLIT_VALIDATION || dataset->counts[split] > 0)
            done = add_row(table, names[split], dataset, whole_split(dataset, split), false, err);
    done = done && print_result(arguments, json_incref(table), print_description);
    json_decref(table);
    source_close(&source);
    return done;
}

/* A config's data, shared out as its workers would. */
struct shares {
    struct source source;
    struct partitions partitions;
    size_t workers;
};

static bool shares_open(struct shares *self, const struct arguments *arguments, bool hold_out,
                        struct error *err)
{
    *self = (struct shares){0};
    if (!source_open(&self->source, arguments, NULL, err))
        return false;
    const struct dataset_index *dataset = self->source.dataset;
    struct partition_options options = partition_options_from(self->source.config, dataset);
    options.validation_fraction *= hold_out;
    options.marks = hold_out ? options.marks : NULL;
    self->workers = options.workers;
    return partitions_create(&self->partitions, &options, dataset->labels[SPLIT_TRAIN],
                             dataset->counts[SPLIT_TRAIN], json_array_size(dataset->classes), err);
}

static struct selection share_of(const struct partitions *partitions, enum split split,
                                 size_t worker)
{
    return (struct selection){split, partitions->indices + partitions->starts[worker],
                              partition_size(partitions, worker)};
}

static struct selection validation_of(const struct shares *self)
{
    const struct selection own = whole_split(self->source.dataset, SPLIT_VALIDATION);
    return own.count > 0 ? own
                         : (struct selection){SPLIT_TRAIN, self->partitions.indices,
                                              self->partitions.starts[0]};
}

static void shares_close(struct shares *self)
{
    partitions_release(&self->partitions);
    source_close(&self->source);
}

static bool show_partitions(const struct arguments *arguments, struct error *err)
{
    struct shares shares;
    const bool listed = argument(arguments, "indices");
    bool done = shares_open(&shares, arguments, true, err);
    const struct dataset_index *dataset = shares.source.dataset;
    json_t *table = done ? begin_table(dataset) : NULL;
    for (size_t i = 0; done && i < shares.workers; i++)
        done = add_row(table, file_name("worker #", (int64_t)i).text, dataset,
                       share_of(&shares.partitions, SPLIT_TRAIN, i), listed, err);
    done = done && add_row(table, "validation", dataset, validation_of(&shares), listed, err) &&
           print_result(arguments, json_incref(table), print_table);
    json_decref(table);
    shares_close(&shares);
    return done;
}

static void print_sites(const json_t *sites)
{
    size_t index;
    const json_t *site;
    json_array_foreach (sites, index, site)
        print_line("%s: %" PRId64 " training examples, %" PRId64 " for validation and %" PRId64
                   " for the test",
                   json_text_at(site, "path"), json_integer_at(site, "pictures"),
                   json_integer_at(site, "validation_pictures"),
                   json_integer_at(site, "test_pictures"));
    print_classes_line(json_object_get(json_array_get(sites, 0), "classes"));
}

/* Gives the site's entry in the list. */
static json_t *write_site(const struct source *source, const struct partitions parts[SPLIT_COUNT],
                          size_t site, const char *folder, struct error *err)
{
    struct pack pack = {source->dataset->classes, preparation_from(source->config),
                        source->dataset->features};
    char *path = format_text(err, "%s/site_%zu.tar", folder, site);
    bool loaded = path != NULL;
    for (enum split split = 0; loaded && split < SPLIT_COUNT; split++)
        loaded = pack_load(&pack, source->dataset, share_of(&parts[split], split, site),
                           dataset_shape(source->dataset, source->config), err);
    if (source->config->partition ==
        PARTITION_GROUP) { /* A site's one group could not be divided. */
        free(pack.groups);
        pack.groups = NULL;
    }
    json_t *entry =
        loaded && pack_write(path, &pack, err)
            ? json_or_fail(
                  json_pack("{so sI sI sI sO}", "path", json_safe_string(path), "pictures",
                            (json_int_t)pack.splits[SPLIT_TRAIN].count, "validation_pictures",
                            (json_int_t)pack.splits[SPLIT_VALIDATION].count, "test_pictures",
                            (json_int_t)pack.splits[SPLIT_TEST].count, "classes", pack.classes),
                  err)
            : NULL;
    pack_release(&pack);
    free(path);
    return entry;
}

/* Nothing is held out here: each site holds out its own validation images. */
static bool split(const struct arguments *arguments, struct error *err)
{
    struct shares shares;
    struct storage *folder = NULL;
    bool done = shares_open(&shares, arguments, false, err);
    struct partitions parts[SPLIT_COUNT] = {[SPLIT_TRAIN] = shares.partitions};
    for (enum split split = SPLIT_TEST; done && split < SPLIT_COUNT; split++)
        done = share_out_split(&parts[split], shares.source.dataset, split, &shares.partitions,
                               shares.workers, err);
    done = done && (folder = storage_open(arguments->operands[1], true, err));
    json_t *sites = done ? json_or_fail(json_array(), err) : NULL;
    for (size_t i = 0; sites && i < shares.workers; i++)
        sites = json_appended(sites, write_site(&shares.source, parts, i, folder->path, err));
    storage_close(folder);
    partitions_release(&parts[SPLIT_TEST]);
    partitions_release(&parts[SPLIT_VALIDATION]);
    shares_close(&shares);
    return print_result(arguments, sites, print_sites);
}

static bool write_pack(const struct arguments *arguments, const struct source *source,
                       const struct selection *parts, size_t count, struct error *err)
{
    struct pack pack = {source->dataset->classes, preparation_from(source->config),
                        source->dataset->features};
    struct shape shape = dataset_shape(source->dataset, source->config);
    bool done = argument_count(arguments, "size", 1, MAX_IMAGE_SIZE, &shape.width, err);
    shape.height = argument(arguments, "size") ? shape.width : shape.height;
    for (size_t i = 0; done && i < count; i++)
        done = pack_load(&pack, source->dataset, parts[i], shape, err);
    done = done && pack_write(arguments->operands[arguments->operand_count - 1], &pack, err);
    pack_release(&pack);
    return done && (!argument(arguments, "json") ||
                    print_result(arguments, begin_table(source->dataset), print_table));
}

static int by_value(const void *first, const void *second)
{
    const uint32_t a = *(const uint32_t *)first, b = *(const uint32_t *)second;
    return (a > b) - (a < b);
}

/* In the set's own order. */
static bool find_part(const struct arguments *arguments, struct shares *shares,
                      struct selection *part, struct error *err)
{
    const char *name = argument(arguments, "part");
    size_t worker = 0;
    if (strcmp(name, "test") == 0)
        *part = whole_split(shares->source.dataset, SPLIT_TEST);
    else if (strcmp(name, "validation") == 0)
        *part = validation_of(shares);
    else if (argument_count(arguments, "part", 0, shares->workers - 1, &worker, err))
        *part = share_of(&shares->partitions, SPLIT_TRAIN, worker);
    else
        return false;
    uint32_t *all = shares->partitions.indices;
    if (part->indices)
        qsort(all + (part->indices - all), part->count, sizeof *all, by_value);
    return true;
}

static bool pack_part(const struct arguments *arguments, struct error *err)
{
    struct shares shares = {0};
    struct selection part;
    const bool done = expect_operands(arguments, 2, 2, err) &&
                      shares_open(&shares, arguments, true, err) &&
                      find_part(arguments, &shares, &part, err) &&
                      write_pack(arguments, &shares.source, &part, 1, err);
    shares_close(&shares);
    return done;
}

static bool pack(const struct arguments *arguments, struct error *err)
{
    if (argument(arguments, "part"))
        return pack_part(arguments, err);
    struct source source;
    struct selection all[SPLIT_COUNT];
    bool done = source_open(&source, arguments,
                            arguments->operand_count > 2 ? arguments->operands[1] : NULL, err);
    for (enum split split = 0; done && split < SPLIT_COUNT; split++)
        all[split] = whole_split(source.dataset, split);
    done = done && write_pack(arguments, &source, all, SPLIT_COUNT, err);
    source_close(&source);
    return done;
}

static bool generate(const struct arguments *arguments, struct error *err)
{
    size_t side = 32, count = 5000, classes = 10, seed = 0;
    json_t *names = json_array();
    struct pack pack = {names};
    struct images *parts = pack.splits;
    bool done = argument_count(arguments, "size", 1, MAX_IMAGE_SIZE, &side, err) &&
                argument_count(arguments, "pictures", 1, 1 << 30, &count, err) &&
                argument_count(arguments, "classes", 2, MAX_CLASSES, &classes, err) &&
                argument_count(arguments, "seed", 0, UINT32_MAX, &seed, err);
    for (size_t i = 0; done && i < classes; i++)
        done = json_array_append_new(names, json_sprintf("stripes%zu", i)) == 0 || fail_memory(err);
    done = done &&
           images_generate(&parts[SPLIT_TRAIN], count, classes, picture_form(side), seed,
                           SPLIT_TRAIN, err) &&
           images_generate(&parts[SPLIT_TEST], divide_up(count, 5), classes, picture_form(side),
                           seed, SPLIT_TEST, err) &&
           pack_write(arguments->operands[1], &pack, err);
    pack_release(&pack);
    json_decref(names);
    return done;
}

static void print_statistics(const json_t *statistics)
{
    json_t *table = cohort_table(statistics, false);
    if (table)
        write_text_table(stdout, table);
    json_decref(table);
}

static void tell(void *context, struct event event)
{
    event.speaker = event.speaker ? event.speaker : "fedavg_data";
    event_print(context, event);
}

static bool statistics(const struct arguments *arguments, struct error *err)
{
    struct config *config = argument_config(arguments, false, err);
    json_t *result = config ? statistics_run(config, argument(arguments, "id"),
                                             (struct event_sink){tell}, catch_stop_signals(), err)
                            : NULL;
    config_destroy(config);
    return print_result(arguments, result, print_statistics);
}

static bool run(const struct arguments *arguments, struct error *err)
{
    static const struct {
        const char *name, *flags;
        size_t least, most; /* Operands. */
        bool (*run)(const struct arguments *arguments, struct error *err);
    } commands[] = {{"describe", "config set json", 1, 2, describe},
                    {"partitions", "config set indices json", 1, 1, show_partitions},
                    {"statistics", "config set id json", 1, 1, statistics},
                    {"split", "config set json", 2, 2, split},
                    {"pack", "config set size part json", 2, 3, pack},
                    {"generate", "size pictures classes seed", 2, 2, generate}};
    if (!expect_operands(arguments, 1, SIZE_MAX, err))
        return false;
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(commands[i].name, arguments->operands[0]) == 0)
            return expect_operands(arguments, commands[i].least, commands[i].most, err) &&
                   expect_flags(arguments, commands[i].flags, commands[i].name, err) &&
                   commands[i].run(arguments, err);
    return fail_usage(
        err,
        "unknown command '%s'; choose describe, partitions, statistics, split, pack or generate",
        arguments->operands[0]);
}

int main(int argc, char **argv)
{
    static const struct flag flags[] = {
        CONFIG_FLAG,
        SET_FLAG,
        {"id", 0, "N", "statistics: this site's id; else FEDAVG_ID, or ask"},
        {"indices", 0, NULL, "partitions, with --json: list each one's examples"},
        {"part", 0, "PART", "pack: only this worker's examples, or validation or test"},
        {"size", 0, "SIDE", "pack, generate: the pictures' side; default 32"},
        {"pictures", 0, "N", "generate: training pictures; default 5000"},
        {"classes", 0, "N", "generate: default 10"},
        {"seed", 0, "N", "generate: default 0"},
        JSON_FLAG,
        {0},
    };
    static const struct command command = {
        "fedavg_data",
        "describe [PATH] | partitions | statistics | split DIR\n               "
        "    | pack [PATH] OUT.tar | generate OUT.tar",
        "Describe, share out, pack and generate data sets.", flags, run};
    return command_main(&command, argc, argv);
}
