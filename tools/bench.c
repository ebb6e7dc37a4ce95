#include <inttypes.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "command.h"
#include "nn/model.h"
#include "train/batch.h"
#include "train/loss.h"
#include "train/optimizer.h"

enum { WARM_UP_STEPS = 3, MIN_STEPS = 5, MAX_STEPS = 100000, CLASSES = 10, BATCHES = 8 };

struct bench {
    struct cpu cpu;
    struct network *network;
    struct optimizer *optimizer; /* NULL when scoring. */
    struct images images;
    double *times;
};

/* All that a worker's step does, from bytes to new weights. */
static double time_step(struct bench *bench, size_t step)
{
    static const struct normalization normalization = {{0.5, 0.5, 0.5}, {0.5, 0.5, 0.5}};
    struct network *network = bench->network;
    const struct images batch =
        images_slice(&bench->images, step % BATCHES * network->capacity, network->capacity);
    struct random random = random_stream(0, 0, step, PURPOSE_STEP);
    double mark = clock_seconds();
    batch_fill(&network->input, &batch, NULL, batch.count, &normalization,
               (struct augmentation){0});
    network_forward(network, batch.count, bench->optimizer ? &random : NULL);
    if (bench->optimizer) {
        loss_train(network->output, batch.labels, batch.count, 0, &(struct metrics){0});
        network_backward(network);
        optimizer_step(bench->optimizer, 1e-3);
    }
    return clock_lap(&mark);
}

static int ascending(const void *first, const void *second)
{
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

static json_t *measure(struct bench *bench, const char *model, double seconds)
{
    size_t steps = 0;
    network_initialize(bench->network, 0);
    for (size_t i = 0; i < WARM_UP_STEPS; i++)
        time_step(bench, i);
    const double operations = network_operations(bench->network) / WARM_UP_STEPS,
                 end = clock_seconds() + seconds;
    for (; steps < MIN_STEPS || (steps < MAX_STEPS && clock_seconds() < end); steps++)
        bench->times[steps] = time_step(bench, steps);
    qsort(bench->times, steps, sizeof *bench->times, ascending);
    const double median = bench->times[steps / 2];
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    return json_pack(
        "{ss sI sI ss sI sf sf sf sf}", "model", model, "batch_size",
        (json_int_t)bench->network->capacity, "threads", (json_int_t)pool_capacity(bench->cpu.pool),
        "kernels", bench->cpu.kernels->name, "steps", (json_int_t)steps, "ms_per_step",
        1000 * median, "images_per_second", (double)bench->network->capacity / median, "gflops",
        operations / median / 1e9, "peak_megabytes", (double)usage.ru_maxrss * 1024 / 1e6);
}

static void print_timing(const json_t *result)
{
    print_line("%s, batch %" PRId64 ", %" PRId64
               " thread%s, %s: %.2f ms a step, %.0f pictures a second",
               json_text_at(result, "model"), json_integer_at(result, "batch_size"),
               json_integer_at(result, "threads"),
               json_integer_at(result, "threads") == 1 ? "" : "s", json_text_at(result, "kernels"),
               json_number_at(result, "ms_per_step"), json_number_at(result, "images_per_second"));
}

static bool run(const struct arguments *arguments, struct error *err)
{
    const char *path = argument(arguments, "config"), *name = argument(arguments, "model");
    struct config *config =
        path ? config_load(path, (const char *[]){"shared_dir=."}, 1, err) : config_create(err);
    if (!config)
        return false;
    struct model_options options = {name ? name : config->model_name,
                                    config->layers,
                                    CLASSES,
                                    (size_t)config->image_size,
                                    -1,
                                    -1};
    size_t batch = (size_t)config->batch_size, threads = 1;
    double seconds = 3;
    struct bench bench = {0};
    bool done =
        expect_operands(arguments, 0, 0, err) &&
        argument_count(arguments, "batch-size", 1, 65536, &batch, err) &&
        argument_count(arguments, "threads", 1, 1024, &threads, err) &&
        argument_count(arguments, "image-size", 1, MAX_IMAGE_SIZE, &options.image_size, err) &&
        argument_number(arguments, "seconds", 0, 3600, &seconds, err) &&
        (bench.cpu.kernels = kernels_choose(err)) && (bench.cpu.pool = pool_create(threads, err)) &&
        (bench.network = model_create(&options, bench.cpu, batch, err)) &&
        (argument(arguments, "score") ||
         (bench.optimizer =
              optimizer_create(bench.network, (struct optimizer_options){OPTIMIZER_ADAM}, err))) &&
        images_generate(&bench.images, BATCHES * batch, CLASSES, options.image_size, 0, SPLIT_TRAIN,
                        err) &&
        (bench.times = allocate(MAX_STEPS, sizeof *bench.times, err)) &&
        (print_result(arguments, measure(&bench, model_find(options.name)->name, seconds),
                      print_timing) ||
         fail_memory(err));
    free(bench.times);
    images_release(&bench.images);
    optimizer_destroy(bench.optimizer);
    network_destroy(bench.network);
    pool_destroy(bench.cpu.pool);
    config_destroy(config);
    return done;
}

int main(int argc, char **argv)
{
    static const struct flag flags[] = {
        {"model", 0, "NAME", "SimpleCNN (default), Resnet18, Resnet50 or enet0"},
        {"config", 'c', "FILE", "take the model, sizes and any layers from a config"},
        {"batch-size", 0, "B", "default 64"},
        {"image-size", 0, "SIDE", "default 32"},
        {"threads", 0, "T", "default 1"},
        {"seconds", 0, "S", "how long to measure; default 3"},
        {"score", 0, NULL, "time scoring (the forward pass) instead"},
        JSON_FLAG,
        {0},
    };
    static const struct command command = {
        "fedavg_bench", "--model NAME [--batch-size B] [--threads T] [--json]",
        "Time whole training steps: forward, backward and Adam.", flags, run};
    return command_main(&command, argc, argv);
}
