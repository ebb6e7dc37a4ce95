/* libFuzzer's entry for every parser of ours. FUZZ_TARGET chooses which. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "checkpoint/pth.h"
#include "checkpoint/safetensors.h"
#include "config/load.h"
#include "config/yaml.h"
#include "data/assemble.h"
#include "data/codecs/codec.h"
#include "data/file_kinds.h"
#include "data/format.h"
#include "data/formats/pack.h"
#include "data/links.h"
#include "data/scan.h"
#include "graph/model.h"
#include "nn/network.h"
#include "privacy/roster.h"
#include "report/status.h"
#include "report/tables.h"
#include "report/writers.h"
#include "run/names.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct error failure;

static void fuzz_safetensors(const struct bytes *bytes)
{
    struct input input;
    input_from_memory(&input, "input", bytes->data, bytes->size);
    checkpoint_destroy(safetensors_read(&input, &failure));
}

static void fuzz_pth(const struct bytes *bytes)
{
    struct input input;
    input_from_memory(&input, "input", bytes->data, bytes->size);
    checkpoint_destroy(pth_read(&input, &failure));
}

static void fuzz_config(const struct bytes *bytes)
{
    static struct cpu cpu;
    if (!cpu.pool)
        cpu = (struct cpu){kernels_available(0), pool_create(1, &failure)};
    struct config *config = config_create(&failure);
    if (yaml_read_config(config, bytes->data, bytes->size, "input", "", &failure) &&
        config_check(config, &failure) && config->layers)
        network_destroy(network_create(
            model_graph(&(struct model_options){"custom", config->layers, 3, {3, 6, 6}, -1, -1},
                        &failure),
            cpu, 1, &failure));
    config_destroy(config);
}

/* Whatever passes the checks must also run within its memory. */
static void fuzz_graph(const struct bytes *bytes)
{
    static struct pool *pool;
    pool = pool ? pool : pool_create(1, &failure);
    json_t *json = json_loadb((const char *)bytes->data, bytes->size, 0, NULL);
    struct graph *graph = graph_from_json(json, &failure);
    json_decref(json);
    size_t size = 0;
    for (size_t i = 0; graph && i < graph->node_count; i++)
        size +=
            shape_elements(graph->nodes[i]->shape) * min_size(node_taps(graph->nodes[i]), 1 << 20);
    for (size_t i = 0; graph && i < graph->tensor_count; i++)
        size += graph->tensors[i]->elements;
    if (size > 1 << 18) {
        graph_destroy(graph);
        return;
    }
    struct network *network = network_create(
        graph, (struct cpu){kernels_available(0), pool, bytes->size % 2}, 2, &failure);
    if (network) {
        network_forward(network, 2, &(struct random){0});
        network_backward(network, NULL);
    }
    network_destroy(network);
}

static void fuzz_data(const struct bytes *bytes)
{
    static const struct format *const formats[] = {&image_format,        &cifar_binary_format,
                                                   &cifar_python_format, &idx_format,
                                                   &npy_format,          &pack_format};
    static const char *const names[] = {"train", "batches", "classes", "labels"};
    image_looks_plain(bytes);
    for (size_t i = 0; i < COUNT_OF(formats) * COUNT_OF(names); i++) {
        struct contents contents = {0};
        const struct preparation preparation = {bytes->size % 3, {0, (double)(bytes->size % 2)}};
        uint8_t square[3 * 2 * 2];
        if ((i == 0 || i >= COUNT_OF(names)) &&
            formats[i / COUNT_OF(names)]->read(names[i % COUNT_OF(names)], bytes, &contents,
                                               &failure) &&
            contents.images > 0 && contents.image.raster.origin) {
            const struct raster last = contents_raster(&contents, contents.images - 1);
            if (last.width * last.height < 1 << 20)
                raster_fit(&last, &preparation, square, picture_form(2).shape, &failure);
        }
        contents_release(&contents);
    }
}

static void fuzz_exif(const struct bytes *bytes)
{
    const unsigned orientation = exif_orientation(bytes->data, bytes->size);
    if (orientation < 1 || orientation > 8)
        abort();
}

/* "NAME" is a file, and "NAME>TARGET" a link. */
static void add_listed(struct dataset_index *dataset, struct file_list *links, struct span line,
                       struct bytes table)
{
    struct data_file file = {format_text(&failure, "%.*s", SPAN(line))};
    char *arrow = strchr(file.name, '>');
    if (arrow) {
        *arrow = '\0';
        file.source = duplicate(arrow + 1, &failure);
    } else if (names_image(file.name)) {
        file.format = &image_format;
        file.images = 1;
        file.hash = line.length;
    } else if ((file.kind = file_kind_of(file.name, &table)) == &table_kind ||
               file.kind == &document_kind) {
        bytes_append(&file.text, table.data, table.size, &failure);
    }
    file_list_add(arrow ? links : &dataset->files, file, &failure);
}

/* A byte that chooses the keys, a line for each file of a set, a NUL, and the text of its tables.
 */
static void fuzz_labels(const struct bytes *bytes)
{
    const char *text = (const char *)bytes->data;
    const size_t listed = strnlen(text, bytes->size), choice = listed ? bytes->data[0] : 0,
                 rest = min_size(listed + 1, bytes->size);
    json_t *ignore = choice & 64 ? json_pack("[ss]", "a*", "b/") : NULL;
    struct dataset_index *dataset = allocate(1, sizeof *dataset, &failure);
    *dataset = (struct dataset_index){duplicate("set", &failure),
                                      {NULL, choice & 8 ? "file" : NULL, choice & 16 ? "2" : NULL,
                                       choice & 32 ? "patient" : NULL, choice & 128 ? "3" : NULL,
                                       ignore, choice % 8 % 5},
                                      .inferences = json_object(),
                                      .warnings = json_array(),
                                      .omissions = json_object()};
    struct file_list links = {0};
    for (size_t at = 1, end; at < listed; at = end + 1) {
        for (end = at; end < listed && text[end] != '\n';)
            end++;
        add_listed(dataset, &links, (struct span){text + at, end - at},
                   (struct bytes){bytes->data + rest, bytes->size - rest});
    }
    file_list_sort(&dataset->files);
    file_list_sort(&links);
    if (links_resolve(&dataset->files, &links, &failure))
        dataset_assemble(dataset, &failure);
    file_list_release(&links);
    dataset_destroy(dataset);
    json_decref(ignore);
}

/* The input is an archive, with whatever links, arrays or packs it may hold. */
static void fuzz_archive(const struct bytes *bytes)
{
    file_publish(user_paths(), "input", bytes->data, bytes->size, PUT_REPLACE | PUT_UNSYNCED,
                 &failure);
    struct dataset_index *dataset = dataset_scan("input", &(struct data_options){0}, &failure);
    struct pack pack = {0};
    if (dataset)
        pack_load(&pack, dataset, whole_split(dataset, SPLIT_TRAIN), picture_form(2).shape,
                  &failure);
    pack_release(&pack);
    dataset_destroy(dataset);
}

static void fuzz_roster(const struct bytes *bytes)
{
    struct roster roster;
    file_publish(user_paths(), "input", bytes->data, bytes->size, PUT_REPLACE | PUT_UNSYNCED,
                 &failure);
    roster_read(&roster, user_paths(), "input", &failure);
    roster_release(&roster);
}

/* The input's parts, between NULs, become the files of a run in the working directory. */
static void fuzz_run(const struct bytes *bytes)
{
    static const char *const names[] = {RUN_FILE, "heartbeats/0.json", "workers/0.jsonl",
                                        "metrics_0.json", FINAL_METRICS_FILE};
    folder_storage.make_folder(user_paths(), HEARTBEAT_FOLDER, &failure);
    folder_storage.make_folder(user_paths(), RECORDS_FOLDER, &failure);
    for (size_t i = 0, at = 0; i < COUNT_OF(names); i++) {
        size_t length = strnlen((const char *)bytes->data + at, bytes->size - at);
        file_publish(user_paths(), names[i], bytes->data + at, length, PUT_REPLACE | PUT_UNSYNCED,
                     &failure);
        at = min_size(at + length + 1, bytes->size);
    }
    struct status_watch watch = {0};
    json_t *status = status_read(".", &watch, &failure);
    free(watch.peers);
    free(status ? status_format(status, 10, &failure) : NULL);
    json_decref(status);
    struct histories all = {0};
    struct study study = {0};
    FILE *out = fopen("/dev/null", "we");
    if (histories_add(&all, ".", &failure) && study_create(&study, &all, &failure)) {
        write_html(out, &study, &failure);
        write_csv(out, &study, &failure);
        write_tables(out, &study, write_latex_table, &failure);
        write_tables(out, &study, write_text_table, &failure);
    }
    study_release(&study);
    histories_release(&all);
    fclose(out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct {
        const char *name;
        void (*run)(const struct bytes *bytes);
    } targets[] = {{"safetensors", fuzz_safetensors},
                   {"pth", fuzz_pth},
                   {"config", fuzz_config},
                   {"graph", fuzz_graph},
                   {"data", fuzz_data},
                   {"exif", fuzz_exif},
                   {"labels", fuzz_labels},
                   {"archive", fuzz_archive},
                   {"roster", fuzz_roster},
                   {"run", fuzz_run}};
    const char *wanted = getenv("FUZZ_TARGET");
    for (size_t i = 0; wanted && i < COUNT_OF(targets); i++) {
        if (strcmp(targets[i].name, wanted) == 0) {
            targets[i].run(&(struct bytes){(uint8_t *)data, size, size});
            return 0;
        }
    }
    abort();
}
