#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/checksum.h"
#include "command.h"
#include "data/formats/pack.h"
#include "data/images.h"
#include "data/partition.h"
#include "data/scan.h"
#include "federation/names.h"
#include "train/batch.h"

struct selection {
    enum split split;
    const uint32_t *indices; /* NULL for all. */
    size_t count;
};

static struct selection all_of(const struct dataset_index *dataset, enum split split)
{
    return (struct selection){split, NULL, dataset->counts[split]};
}

static bool add_row(json_t *table, const char *name, const struct dataset_index *dataset,
                    struct selection selection, bool listed, struct error *err)
{
    json_t *row = json_pack("{ss sI so so*}", "name", name, "pictures", (json_int_t)selection.count,
                            "class_counts",
                            count_labels(dataset->labels[selection.split], selection.indices,
                                         selection.count, json_array_size(dataset->classes)),
                            "indices", listed ? json_array() : NULL);
    bool added = json_array_append_new(json_object_get(table, "parts"), row) == 0;
    for (size_t i = 0; added && listed && i < selection.count; i++)
        added = json_array_append_new(json_object_get(row, "indices"),
                                      json_integer(selection.indices[i])) == 0;
    return added || fail_memory(err);
}

static json_t *begin_table(const struct dataset_index *dataset)
{
    return json_pack("{so ss ss sI sO s[]}", "path", json_safe_string(dataset->path), "format",
                     dataset_format_name(dataset), "checksum",
                     checksum_format(dataset->checksum).text, "skipped",
                     (json_int_t)dataset->skipped, "classes", dataset->classes, "parts");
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
    print_line("Classes:%s", line);
    *line = '\0';
    json_array_foreach (classes, index, item)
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

static bool describe(const struct arguments *arguments, struct error *err)
{
    struct dataset_index *dataset = dataset_scan(arguments->operands[1], NULL, err);
    json_t *table = dataset ? begin_table(dataset) : NULL;
    bool done = dataset &&
                add_row(table, "train", dataset, all_of(dataset, SPLIT_TRAIN), false, err) &&
                add_row(table, "test", dataset, all_of(dataset, SPLIT_TEST), false, err) &&
                print_result(arguments, json_incref(table), print_table);
    json_decref(table);
    dataset_destroy(dataset);
    return done;
}

/* A config's data, shared out as its workers would. */
struct shares {
    struct config *config;
    struct dataset_index *dataset;
    struct partitions partitions;
    size_t workers;
};

static bool shares_open(struct shares *self, const struct arguments *arguments, bool hold_out,
                        struct error *err)
{
    *self = (struct shares){argument_config(arguments, false, err)};
    if (!self->config || !(self->dataset = dataset_scan(self->config->data_path, NULL, err)))
        return false;
    struct partition_options options = partition_options_from(self->config);
    options.validation_fraction *= hold_out;
    self->workers = options.workers;
    return partitions_create(&self->partitions, &options, self->dataset->labels[SPLIT_TRAIN],
                             self->dataset->counts[SPLIT_TRAIN],
                             json_array_size(self->dataset->classes), err);
}

static struct selection share_of(const struct shares *self, size_t worker)
{
    return (struct selection){SPLIT_TRAIN,
                              self->partitions.indices + self->partitions.starts[worker],
                              partition_size(&self->partitions, worker)};
}

static void shares_close(struct shares *self)
{
    partitions_release(&self->partitions);
    dataset_destroy(self->dataset);
    config_destroy(self->config);
}

static bool show_partitions(const struct arguments *arguments, struct error *err)
{
    struct shares shares;
    const bool listed = argument(arguments, "indices");
    bool done = shares_open(&shares, arguments, true, err);
    json_t *table = done ? begin_table(shares.dataset) : NULL;
    for (size_t i = 0; done && i < shares.workers; i++)
        done = add_row(table, file_name("worker #", (int64_t)i).text, shares.dataset,
                       share_of(&shares, i), listed, err);
    done = done &&
           add_row(table, "validation", shares.dataset,
                   (struct selection){SPLIT_TRAIN, shares.partitions.indices,
                                      shares.partitions.starts[0]},
                   listed, err) &&
           print_result(arguments, json_incref(table), print_table);
    json_decref(table);
    shares_close(&shares);
    return done;
}

static bool load(struct images *images, const struct dataset_index *dataset,
                 struct selection selection, size_t side, struct error *err)
{
    images_release(images);
    return images_load(images, dataset, selection.split, selection.indices, selection.count, side,
                       err);
}

static void print_sites(const json_t *sites)
{
    size_t index;
    const json_t *site;
    json_array_foreach (sites, index, site)
        print_line("%s: %" PRId64 " training pictures", json_text_at(site, "path"),
                   json_integer_at(site, "pictures"));
}

/* Nothing is held out here: each site holds out its own validation images. */
static bool split(const struct arguments *arguments, struct error *err)
{
    struct shares shares;
    struct images parts[SPLIT_COUNT] = {0};
    struct storage *folder = NULL;
    json_t *sites = json_array();
    bool done = shares_open(&shares, arguments, false, err) &&
                (folder = storage_open(arguments->operands[1], true, err)) &&
                load(&parts[SPLIT_TEST], shares.dataset, all_of(shares.dataset, SPLIT_TEST),
                     (size_t)shares.config->image_size, err);
    for (size_t i = 0; done && i < shares.workers; i++) {
        char *path = format_text(err, "%s/site_%zu.tar", folder->path, i);
        done = path &&
               load(&parts[SPLIT_TRAIN], shares.dataset, share_of(&shares, i),
                    (size_t)shares.config->image_size, err) &&
               pack_write(path, shares.dataset->classes, parts, err);
        if (done)
            sites =
                json_appended(sites, json_pack("{so sI}", "path", json_safe_string(path),
                                               "pictures", (json_int_t)parts[SPLIT_TRAIN].count));
        free(path);
    }
    done = done && print_result(arguments, json_or_fail(json_incref(sites), err), print_sites);
    json_decref(sites);
    images_release(&parts[SPLIT_TRAIN]);
    images_release(&parts[SPLIT_TEST]);
    storage_close(folder);
    shares_close(&shares);
    return done;
}

static bool pack(const struct arguments *arguments, struct error *err)
{
    size_t side = 32;
    struct dataset_index *dataset = NULL;
    struct images parts[SPLIT_COUNT] = {0};
    bool done = argument_count(arguments, "size", 1, MAX_IMAGE_SIZE, &side, err) &&
                (dataset = dataset_scan(arguments->operands[1], NULL, err)) &&
                load(&parts[SPLIT_TRAIN], dataset, all_of(dataset, SPLIT_TRAIN), side, err) &&
                load(&parts[SPLIT_TEST], dataset, all_of(dataset, SPLIT_TEST), side, err) &&
                pack_write(arguments->operands[2], dataset->classes, parts, err);
    images_release(&parts[SPLIT_TRAIN]);
    images_release(&parts[SPLIT_TEST]);
    dataset_destroy(dataset);
    return done;
}

static bool generate(const struct arguments *arguments, struct error *err)
{
    size_t side = 32, count = 5000, classes = 10, seed = 0;
    struct images parts[SPLIT_COUNT] = {0};
    json_t *names = json_array();
    bool done = argument_count(arguments, "size", 1, MAX_IMAGE_SIZE, &side, err) &&
                argument_count(arguments, "pictures", 1, 1 << 30, &count, err) &&
                argument_count(arguments, "classes", 2, MAX_CLASSES, &classes, err) &&
                argument_count(arguments, "seed", 0, UINT32_MAX, &seed, err);
    for (size_t i = 0; done && i < classes; i++)
        done = json_array_append_new(names, json_sprintf("stripes%zu", i)) == 0 || fail_memory(err);
    done = done &&
           images_generate(&parts[SPLIT_TRAIN], count, classes, side, seed, SPLIT_TRAIN, err) &&
           images_generate(&parts[SPLIT_TEST], divide_up(count, 5), classes, side, seed, SPLIT_TEST,
                           err) &&
           pack_write(arguments->operands[1], names, parts, err);
    images_release(&parts[SPLIT_TRAIN]);
    images_release(&parts[SPLIT_TEST]);
    json_decref(names);
    return done;
}

static bool run(const struct arguments *arguments, struct error *err)
{
    static const struct {
        const char *name, *flags;
        size_t operands;
        bool (*run)(const struct arguments *arguments, struct error *err);
    } commands[] = {{"describe", "json", 2, describe},
                    {"partitions", "config set indices json", 1, show_partitions},
                    {"split", "config set json", 2, split},
                    {"pack", "size", 3, pack},
                    {"generate", "size pictures classes seed", 2, generate}};
    if (!expect_operands(arguments, 1, SIZE_MAX, err))
        return false;
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(commands[i].name, arguments->operands[0]) == 0)
            return expect_operands(arguments, commands[i].operands, commands[i].operands, err) &&
                   expect_flags(arguments, commands[i].flags, commands[i].name, err) &&
                   commands[i].run(arguments, err);
    return fail_usage(err,
                      "unknown command '%s'; choose describe, partitions, split, pack or generate",
                      arguments->operands[0]);
}

int main(int argc, char **argv)
{
    static const struct flag flags[] = {
        CONFIG_FLAG,
        SET_FLAG,
        {"indices", 0, NULL, "partitions, with --json: list each one's pictures"},
        {"size", 0, "SIDE", "pack, generate: the pictures' side; default 32"},
        {"pictures", 0, "N", "generate: training pictures; default 5000"},
        {"classes", 0, "N", "generate: default 10"},
        {"seed", 0, "N", "generate: default 0"},
        JSON_FLAG,
        {0},
    };
    static const struct command command = {"fedavg_data",
                                           "describe PATH | partitions | split DIR\n               "
                                           "    | pack PATH OUT.tar | generate OUT.tar",
                                           "Describe, share out, pack and generate data sets.",
                                           flags, run};
    return command_main(&command, argc, argv);
}
