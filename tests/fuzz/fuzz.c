/* libFuzzer's entry for every parser of ours. FUZZ_TARGET chooses which. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "checkpoint/pth.h"
#include "checkpoint/safetensors.h"
#include "config/load.h"
#include "config/yaml.h"
#include "data/format.h"
#include "federation/names.h"
#include "nn/model.h"
#include "report/history.h"
#include "report/status.h"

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
        network_destroy(model_create(
            &(struct model_options){"custom", config->layers, 3, 6, -1, -1}, cpu, 1, &failure));
    config_destroy(config);
}

static void fuzz_data(const struct bytes *bytes)
{
    static const struct format *const formats[] = {&image_format, &cifar_binary_format,
                                                   &cifar_python_format, &idx_format, &pack_format};
    static const char *const names[] = {"train", "batches", "classes"};
    for (size_t i = 0; i < COUNT_OF(formats) * COUNT_OF(names); i++) {
        struct contents contents = {0};
        uint8_t square[3 * 2 * 2];
        if (formats[i / COUNT_OF(names)]->read(names[i % COUNT_OF(names)], bytes, i > 1, &contents,
                                               &failure) &&
            contents.images > 0 && contents.raster.origin) {
            contents.raster.origin += (contents.images - 1) * contents.image_step;
            raster_fit(&contents.raster, square, 2, &failure);
        }
        contents_release(&contents);
    }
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
    struct history history;
    FILE *out = fopen("/dev/null", "we");
    if (history_read(&history, ".", &failure)) {
        write_html(out, &history, 1);
        write_csv(out, &history, 1);
    }
    history_release(&history);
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
                   {"data", fuzz_data},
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
