#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/host.h"
#include "command.h"
#include "config/inherit.h"
#include "config/keys.h"
#include "participant/gradient_noise.h"
#include "single_step.h"
#include "train/foreign.h"

enum { WARM_UP_STEPS = 3, MIN_STEPS = 5, MAX_STEPS = 100000, CLASSES = 10, BATCHES = 8 };

static const double rate = 1e-3;

struct bench {
    struct engine_options options;
    size_t group; /* How many examples are clipped together. */
    struct description description;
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
                                .rate = bench->options.clip_norm > 0 ? 0 : rate,
                                .by_person = true};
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
    for (uint32_t i = 0; i < bench->images.count; i++) {
        bench->order[i] = i;
        bench->images.people[i] = i / bench->group;
    }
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
        json_pack("{ss sI sI ss ss sI sf sf sf sf}", "model", bench->description.model,
                  "batch_size", (json_int_t)bench->options.batch_size, "threads",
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
               " thread%s, %s, %s: %.2f ms a step, %.0f examples a second",
               json_text_at(result, "model"), json_integer_at(result, "batch_size"),
               json_integer_at(result, "threads"),
               json_integer_at(result, "threads") == 1 ? "" : "s", json_text_at(result, "kernels"),
               json_text_at(result, "precision"), json_number_at(result, "ms_per_step"),
               json_number_at(result, "images_per_second"));
}

/* There are no data to say what a model is for, so an exported one's output decides. */
static bool describe(struct description *description, const struct config *config,
                     struct error *err)
{
    if (!description_from_config(description, config, err))
        return false;
    const struct shape input = description->shape;
    description->floats = input.height == 1;
    if (description->graph && !config_gives(config, "task")) {
        const json_t *nodes = json_object_get(description->graph, "nodes"),
                     *output = json_array_get(nodes, json_array_size(nodes) - 1);
        json_int_t channels = 0, height = 1, width = 1;
        json_unpack((json_t *)output, "{s[III]}", "shape", &channels, &height, &width);
        const bool masks = shape_positions(input) > 1 && (size_t)height == input.height &&
                           (size_t)width == input.width && channels < IGNORED_PIXEL;
        if (masks || channels == 1 || height > 1 || width > 1)
            description->task = masks ? TASK_SEGMENTATION : TASK_REGRESSION;
        description->loss = loss_of_task(description->task);
        json_object_del(description->graph, "ending");
    }
    if (description->graph || description->task == TASK_SEGMENTATION)
        return true;
    description->classes = json_array();
    for (int label = 0; label < CLASSES; label++)
        description->classes = json_appended(description->classes, json_sprintf("%d", label));
    return json_or_fail(description->classes, err) != NULL;
}

static bool prepare(struct bench *bench, const struct config *config, struct error *err)
{
    const struct description *description = &bench->description;
    if (!describe(&bench->description, config, err) ||
        !(bench->engine = described_engine(description, bench->options, err)))
        return false;
    struct engine *engine = bench->engine;
    engine->type->initialize(engine, 0);
    if (config->model_path) {
        if (!foreign_weights_load(config->model_path, &engine->layout, description, err))
            return false;
        engine->type->import_weights(engine, engine->layout.state_dict);
    }
    const size_t targets =
        has_targets(description->task) ? shape_elements(engine->criterion.shape) : 0;
    const struct example_form form = {description->shape, description->floats, description->task,
                                      targets};
    return images_generate(&bench->images, BATCHES * bench->options.batch_size,
                           max_size(engine->classes, 2), form, 0, SPLIT_TRAIN, err) &&
           (bench->order = allocate(bench->images.count, sizeof *bench->order, err)) &&
           (bench->images.people = allocate(bench->images.count, sizeof(uint64_t), err)) &&
           (bench->times = allocate(MAX_STEPS, sizeof *bench->times, err)) && crypto_start(err);
}

static bool time_steps(const struct arguments *arguments, const struct config *config,
                       struct engine_options options, struct error *err)
{
    struct bench bench = {options, 1};
    double seconds = 3;
    const bool done =
        expect_operands(arguments, 0, 0, err) &&
        argument_number(arguments, "seconds", 0, 3600, &seconds, err) &&
        argument_count(arguments, "group", 1, MAX_BATCH_SIZE, &bench.group, err) &&
        (bench.group == 1 || options.clip_norm > 0 || fail_usage(err, "--group needs --clip")) &&
        prepare(&bench, config, err) &&
        print_result(arguments, measure(&bench, seconds, err), print_timing);
    free(bench.times);
    free(bench.order);
    free(bench.room.data);
    images_release(&bench.images);
    engine_destroy(bench.engine);
    description_release(&bench.description);
    return done;
}

/* --model replaces the config's, be that a name or a file. */
static bool choose_model(const struct arguments *arguments, struct config *config,
                         struct error *err)
{
    const char *model = argument(arguments, "model");
    if (model) {
        free(config->model_path);
        config->model_path = NULL;
    }
    if (model &&
        !(strpbrk(model, "./") ? (config->model_path = duplicate(model, err)) != NULL
                               : argument_setting(arguments, "model", "model_name", config, err)))
        return false;
    return argument_setting(arguments, "optimizer", "optimizer", config, err) &&
           argument_setting(arguments, "image-size", "image_size", config, err) &&
           config_inherit(config, err) && config_check_shape(config, err);
}

static bool run_with(const struct arguments *arguments, const struct config *config,
                     struct error *err)
{
    const bool trains = !argument(arguments, "score");
    struct engine_options options = {config->device_name,
                                     {.dropout = -1, .stochastic_depth = -1},
                                     .batch_size = (size_t)config->batch_size,
                                     .threads = 1,
                                     .precision = precision_of(config),
                                     .trains = trains,
                                     .optimizer = optimizer_of(config),
                                     .clip_gradients = fmax(config->clip_gradients, 0),
                                     .clip_norm = trains ? clip_norm_of(config) : 0};
    if (!argument_count(arguments, "batch-size", 1, MAX_BATCH_SIZE, &options.batch_size, err) ||
        !argument_count(arguments, "threads", 1, 1024, &options.threads, err) ||
        !argument_number(arguments, "clip", 1e-9, 1e9, &options.clip_norm, err))
        return false;
    if (argument(arguments, "clip") && (!trains || options.precision == PRECISION_MIXED))
        return fail_usage(err, "--clip is for training in float32");
    if (!argument(arguments, "step"))
        return time_steps(arguments, config, options, err);
    return expect_flags(arguments, "model step clip threads device precision", "--step", err) &&
           expect_operands(arguments, 2, 2, err) &&
           (config->model_path || fail_usage(err, "--step needs --model FILE")) &&
           single_step(config, options, arguments->operands[0], arguments->operands[1], err);
}

static bool run(const struct arguments *arguments, struct error *err)
{
    const char *path = argument(arguments, "config");
    struct config *config =
        path ? config_load(path, (const char *[]){"shared_dir=."}, 1, err) : config_create(err);
    const bool done = config && argument_arithmetic(arguments, config, err) &&
                      choose_model(arguments, config, err) && run_with(arguments, config, err);
    config_destroy(config);
    return done;
}

int main(int argc, char **argv)
{
    static const struct flag flags[] = {
        {"model", 0, "NAME", "SimpleCNN (default), Resnet18, Resnet50, enet0, or an exported file"},
        {"config", 'c', "FILE",
         "take the model, sizes, optimizer, device and precision from a config"},
        {"batch-size", 0, "B", "default 64"},
        {"image-size", 0, "SIDE", "default 32"},
        {"optimizer", 0, "NAME", "default adam"},
        {"threads", 0, "T", "default 1"},
        {"seconds", 0, "S", "how long to measure; default 3"},
        {"score", 0, NULL, "time scoring (the forward pass) instead"},
        {"clip", 0, "NORM", "clip each example's gradient, as privacy: example does"},
        {"group", 0, "N", "clip so many examples together, as privacy: person does"},
        {"step", 0, NULL, "take one step on the batch in IN, and write its gradients to OUT"},
        DEVICE_FLAG,
        PRECISION_FLAG,
        JSON_FLAG,
        {0},
    };
    static const struct command command = {
        "fedavg_bench", "--model NAME [--batch-size B] [--threads T] [--json | --step IN OUT]",
        "Time whole training steps: forward, backward and the optimizer.", flags, run};
    return command_main(&command, argc, argv);
}
