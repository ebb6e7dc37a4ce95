#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/host.h"
#include "command.h"
#include "engine/engine.h"
#include "participant/gradient_noise.h"

enum { WARM_UP_STEPS = 3, MIN_STEPS = 5, MAX_STEPS = 100000, CLASSES = 10, BATCHES = 8 };

static const double rate = 1e-3;

struct bench {
    struct engine_options options;
    struct engine *engine;
    struct images images;
    uint32_t *order;
    struct bytes room;
    double *times;
};

static size_t read_part(void *engine, struct tensor_part part, float *to)
{
    return ((struct engine *)engine)->type->read(engine, part, to);
}

static size_t write_part(void *engine, struct tensor_part part, const float *from)
{
    return ((struct engine *)engine)->type->write(engine, part, from);
}

static bool train(struct bench *bench, const struct batch *batch, struct error *err)
{
    struct engine *engine = bench->engine;
    const struct trainer trainer = {engine, &engine->layout, .read = read_part,
                                    .write = write_part};
    const double deviation = bench->options.clip_norm / (double)batch->count;
    if (!engine->type->compute_gradients(engine, batch, &(struct metrics){0}, err) ||
        (deviation > 0 &&
         !add_gradient_noise(&trainer, 0, (struct secret){0}, deviation, &bench->room, err)))
        return false;
    engine->type->step(engine, rate);
    return true;
}

/* All that a worker's step does, from bytes to new weights. */
static bool time_step(struct bench *bench, size_t step, struct error *err)
{
    struct engine *engine = bench->engine;
    const size_t size = bench->options.batch_size;
    const size_t first = step % BATCHES * size;
    const struct images images = images_slice(&bench->images, first, size);
    struct random random = random_stream(0, 0, step, PURPOSE_STEP);
    const struct batch batch = {&bench->images,
                                bench->order + first,
                                size,
                                {.random = &random},
                                .rate = bench->options.clip_norm > 0 ? 0 : rate};
    double mark = clock_seconds();
    const bool done = bench->options.trains ? train(bench, &batch, err)
                                            : engine->type->predict(engine, &images, err) != NULL;
    bench->times[step] = clock_lap(&mark);
    return done;
}

static int ascending(const void *first, const void *second)
{
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

static json_t *measure(struct bench *bench, double seconds, struct error *err)
{
    struct engine *engine = bench->engine;
    size_t steps = 0;
    engine->type->initialize(engine, 0);
    for (uint32_t i = 0; i < bench->images.count; i++)
        bench->order[i] = i;
    for (size_t i = 0; i < WARM_UP_STEPS; i++)
        if (!time_step(bench, i, err))
            return NULL;
    const double operations = engine->operations / WARM_UP_STEPS, end = clock_seconds() + seconds;
    for (; steps < MIN_STEPS || (steps < MAX_STEPS && clock_seconds() < end); steps++)
        if (!time_step(bench, steps, err))
            return NULL;
    qsort(bench->times, steps, sizeof *bench->times, ascending);
    const double median = bench->times[steps / 2];
    return json_or_fail(
        json_pack("{ss sI sI ss ss sI sf sf sf sf}", "model",
                  model_find(bench->options.model.name)->name, "batch_size",
                  (json_int_t)bench->options.batch_size, "threads",
                  (json_int_t)bench->options.threads, "kernels", engine->kernels, "precision",
                  bench->options.precision == PRECISION_MIXED ? "mixed" : "float32", "steps",
                  (json_int_t)steps, "ms_per_step", 1000 * median, "images_per_second",
                  (double)bench->options.batch_size / median, "gflops", operations / median / 1e9,
                  "peak_megabytes", (double)host_peak_bytes() / 1e6),
        err);
}

static void print_timing(const json_t *result)
{
    print_line("%s, batch %" PRId64 ", %" PRId64
               " thread%s, %s, %s: %.2f ms a step, %.0f pictures a second",
               json_text_at(result, "model"), json_integer_at(result, "batch_size"),
               json_integer_at(result, "threads"),
               json_integer_at(result, "threads") == 1 ? "" : "s", json_text_at(result, "kernels"),
               json_text_at(result, "precision"), json_number_at(result, "ms_per_step"),
               json_number_at(result, "images_per_second"));
}

static bool run(const struct arguments *arguments, struct error *err)
{
    const char *path = argument(arguments, "config"), *name = argument(arguments, "model");
    struct config *config =
        path ? config_load(path, (const char *[]){"shared_dir=."}, 1, err) : config_create(err);
    if (!config || !argument_arithmetic(arguments, config, err)) {
        config_destroy(config);
        return false;
    }
    struct bench bench = {
        {config->device_name,
         {name ? name : config->model_name, config->layers, CLASSES, config_shape(config).width, -1,
          -1, config->normalization == NORMALIZE_GROUP},
         {{0.5, 0.5, 0.5}, {0.5, 0.5, 0.5}},
         (size_t)config->batch_size,
         .threads = 1,
         .precision = precision_of(config),
         .trains = !argument(arguments, "score"),
         .optimizer = {OPTIMIZER_ADAM},
         .clip_norm = argument(arguments, "score") ? 0 : clip_norm_of(config)}};
    struct engine_options *options = &bench.options;
    double seconds = 3;
    bool done = expect_operands(arguments, 0, 0, err) &&
                argument_count(arguments, "batch-size", 1, 65536, &options->batch_size, err) &&
                argument_count(arguments, "threads", 1, 1024, &options->threads, err) &&
                argument_count(arguments, "image-size", 1, MAX_IMAGE_SIZE,
                               &options->model.image_size, err) &&
                argument_number(arguments, "seconds", 0, 3600, &seconds, err) &&
                (bench.engine = engine_create(options, err)) &&
                images_generate(&bench.images, BATCHES * options->batch_size, CLASSES,
                                picture_form(options->model.image_size), 0, SPLIT_TRAIN, err) &&
                (bench.order = allocate(bench.images.count, sizeof *bench.order, err)) &&
                crypto_start(err) &&
                (bench.times = allocate(MAX_STEPS, sizeof *bench.times, err)) &&
                print_result(arguments, measure(&bench, seconds, err), print_timing);
    free(bench.times);
    free(bench.order);
    free(bench.room.data);
    images_release(&bench.images);
    engine_destroy(bench.engine);
    config_destroy(config);
    return done;
}

int main(int argc, char **argv)
{
    static const struct flag flags[] = {
        {"model", 0, "NAME", "SimpleCNN (default), Resnet18, Resnet50 or enet0"},
        {"config", 'c', "FILE", "take the model, sizes, device and precision from a config"},
        {"batch-size", 0, "B", "default 64"},
        {"image-size", 0, "SIDE", "default 32"},
        {"threads", 0, "T", "default 1"},
        {"seconds", 0, "S", "how long to measure; default 3"},
        {"score", 0, NULL, "time scoring (the forward pass) instead"},
        DEVICE_FLAG,
        PRECISION_FLAG,
        JSON_FLAG,
        {0},
    };
    static const struct command command = {
        "fedavg_bench", "--model NAME [--batch-size B] [--threads T] [--json]",
        "Time whole training steps: forward, backward and Adam.", flags, run};
    return command_main(&command, argc, argv);
}
