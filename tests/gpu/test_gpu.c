/* The GPU engine against the CPU's, through the engine table, on the device in TEST_DEVICE. */
#include <math.h>

#include "config/load.h"
#include "engine/gpu/gpu.h"
#include "support.h"

enum { CLASSES = 3, BATCH = 4, IMAGES = 9 }; /* So a round ends with a batch of one. */

struct trial {
    const char *layers; /* NULL for the graph with every operation. */
    size_t side;
    struct optimizer_options optimizer;
    bool resets, streams;
    size_t frozen_blocks; /* In the second round. */
    double mu;
    bool corrects_drift;
    double clip_gradients;
};

#define SGD           \
    {                 \
        OPTIMIZER_SGD \
    }

/* Its second convolution has dead taps. */
#define SMALL                                                                       \
    "[conv: {channels: 5, kernel: 4, bias: false}, group_norm: {groups: 1}, tanh, " \
    "conv: {channels: 18, padding: 1}, tanh, flatten, linear: {features: 4}, tanh, linear]"

/* The first few launch every kernel, which is all that there is time for under Oclgrind. */
enum { FEW_TRIALS = 4 };

static const struct trial trials[] = {
    /* Sums that are long enough to go in chunks, and products that are cut in depth. */
    {"[conv: {channels: 2, kernel: 1}, batch_norm, conv: {depthwise: true, padding: 1}, linear]",
     12, SGD},
    {SMALL, 4, {OPTIMIZER_MUON, 0, 0.7, true}, .frozen_blocks = 1},
    {SMALL, 4, SGD, .corrects_drift = true, .frozen_blocks = 2},
    {NULL, 6, {OPTIMIZER_SGD, 0.1, 0.5}, .frozen_blocks = 1, .mu = 1},

    {"[linear]", 3, SGD},
    {"[conv: {channels: 17, padding: 1}, relu, max_pool, conv: {channels: 3, kernel: 2, bias: "
     "false}, max_pool, linear]",
     7, SGD},
    {"[conv: {channels: 4, kernel: 1}, conv: {channels: 5, kernel: 1, stride: 2}, silu, conv: "
     "{channels: 3, kernel: 5, stride: 3, padding: 2}, linear]",
     8, SGD},
    /* Windows that see only padding, and live taps with dead ones between them. */
    {"[conv: {channels: 2}, conv: {channels: 3, kernel: 1, stride: 4, padding: 2}, linear]", 3,
     SGD},
    {"[conv: {channels: 2}, conv: {channels: 3, kernel: 4, stride: 3, padding: 3}, linear]", 3,
     SGD},
    {"[conv: {channels: 3, kernel: 1, padding: 1}, conv: {channels: 2, kernel: 1, padding: 1}, "
     "linear]",
     2, SGD},
    {"[conv: {depthwise: true, padding: 1}, gelu, conv: {depthwise: true, kernel: 5, stride: 2, "
     "padding: 2, bias: false}, conv: {depthwise: true, kernel: 7, padding: 3}, linear]",
     5, SGD},
    {"[conv: {channels: 4}, max_pool: {kernel: 3, stride: 2, padding: 1}, avg_pool: {kernel: 2, "
     "stride: 1, padding: 1}, avg_pool: {kernel: 1, stride: 2}, global_max_pool, linear]",
     9, SGD},
    {"[batch_norm, conv: {channels: 6, bias: false}, batch_norm, sigmoid, global_avg_pool, "
     "batch_norm, linear]",
     6, SGD},
    {"[conv: {channels: 6}, group_norm: {groups: 2}, relu, group_norm: {groups: 6}, linear]", 6,
     SGD},
    {"[dropout: {p: 0.2}, conv: {channels: 19}, dropout, linear: {features: 33}, dropout, linear]",
     5, SGD},
    {"[conv: {channels: 4}, residual: {body: [conv: {channels: 4, kernel: 1}, tanh]}, relu, "
     "residual: {body: [conv: {channels: 4, padding: 1}], shortcut: [conv: {depthwise: true, "
     "kernel: 1}]}, residual: {body: [flatten]}, residual: {body: [dropout], shortcut: [max_pool: "
     "{kernel: 1}]}, linear]",
     5, SGD},
    {SMALL, 4, {OPTIMIZER_SGD, 0.1, 0.9}},
    {SMALL, 4, {OPTIMIZER_SGD, 0, 0.9, true}, .resets = true},
    {SMALL, 4, {OPTIMIZER_ADAM, 0.1}},
    {SMALL, 4, {OPTIMIZER_ADAMW, 0.1}, .resets = true, .streams = true},
    {SMALL, 4, {OPTIMIZER_ADAM}, .frozen_blocks = 4},
    {SMALL, 4, {OPTIMIZER_SGD, 0.1}, .mu = 2},
    {SMALL, 4, SGD, .frozen_blocks = 1, .clip_gradients = 0.9},
};

/* One engine, and all that it gives. */
struct side {
    struct engine *engine;
    struct checkpoint *state;
    struct metrics metrics;
    float logits[BATCH * CLASSES];
};

static const char *device_under_test(void)
{
    const char *name = getenv("TEST_DEVICE");
    return name ? name : "cuda";
}

static void train_round(struct side *side, const struct local_round *round,
                        const struct images *images)
{
    static const double class_weights[CLASSES] = {0.5, 1, 2};
    static const uint32_t order[IMAGES] = {7, 2, 0, 5, 3, 8, 1, 6, 4};
    struct engine *engine = side->engine;
    MUST(engine->type->begin_round(engine, round, &err));
    for (size_t first = 0; first < IMAGES; first += BATCH) {
        struct random random =
            random_stream(1, 0, (uint64_t)round->index * IMAGES + first, PURPOSE_STEP);
        const struct batch batch = {images,
                                    order + first,
                                    min_size(BATCH, IMAGES - first),
                                    {1, FLIP_AT_RANDOM, &random},
                                    round->index == 1 ? class_weights : NULL};
        MUST(engine->type->compute_gradients(engine, &batch, &side->metrics, &err));
        engine->type->step(engine, 0.02 + 0.002 * (double)first);
    }
    engine->type->end_round(engine, round);
    MUST(engine->type->export_weights(engine, engine->layout.state_dict, &err));
}

/* Without `added`, zeros stay so: the moments of a dead tap are never anything else. */
static void disturb(struct checkpoint *state, const char *prefix, float added)
{
    struct random random = {5};
    for (struct tensor *tensor = state->tensors; tensor < state->tensors + state->count; tensor++)
        for (size_t i = 0; starts_with(tensor->name, prefix) && i < tensor->count; i++)
            ((float *)tensor->data)[i] =
                (((float *)tensor->data)[i] + added) * (float)random_uniform(&random);
}

/* A graph brings none. */
static void draw_weights(struct checkpoint *model)
{
    struct random random = {9};
    for (struct tensor *tensor = model->tensors; tensor < model->tensors + model->count; tensor++)
        for (size_t i = 0; tensor->dtype == dtype_f32 && i < tensor->count; i++)
            ((float *)tensor->data)[i] =
                (float)random_uniform(&random) / 2 - (tensor->role == ROLE_PARAMETER ? 0.25F : 0);
}

/* The second round goes on from the device's state, and the third from one that is loaded. */
static struct side run_trial(const struct trial *trial, const char *device)
{
    char layers[512];
    snprintf(layers, sizeof layers, "layers=%s", trial->layers ? trial->layers : "[linear]");
    json_t *graph =
        trial->layers ? NULL : json_load_file(SOURCE_ROOT "/tests/fixtures/graph.json", 0, NULL);
    struct config *config =
        config_load(NULL, (const char *[]){"shared_dir=.", "model_name=custom", layers}, 3, &err);
    MUST(config);
    const struct engine_options options = {
        device,
        {"custom", config->layers, CLASSES, {3, trial->side, trial->side}, -1, -1, .graph = graph},
        {{0.5, 0.4, 0.6}, {0.2, 0.3, 0.4}},
        BATCH,
        1,
        .score_mirrored = true,
        .trains = true,
        trial->optimizer,
        !trial->resets,
        0.1,
        .clip_gradients = trial->clip_gradients};
    struct side side = {engine_create(&options, &err), checkpoint_create(&err)};
    struct engine *engine = side.engine;
    struct images images;
    MUST(engine && images_generate(&images, IMAGES, CLASSES, picture_form(trial->side), 0,
                                   SPLIT_TRAIN, &err));
    struct checkpoint *model = engine->layout.state_dict;
    MUST(engine->type->declare_state(engine, side.state, &err) &&
         checkpoint_add_per_parameter(side.state, "offset.", model, &err) &&
         checkpoint_add_per_parameter(side.state, "mean.", model, &err) &&
         checkpoint_allocate(side.state, &err));
    disturb(side.state, "offset.", 1);
    engine->type->initialize(engine, 3);
    MUST(engine->type->export_weights(engine, model, &err));
    if (graph)
        draw_weights(model);
    if (trial->streams && engine->type->count_devices)
        ((struct gpu_engine *)engine)->device->largest_buffer = 0;

    struct checkpoint *drift = trial->corrects_drift ? side.state : NULL;
    for (int64_t index = 0; index < 3; index++) {
        if (index == 2) {
            disturb(side.state, "exp_avg", 0);
            disturb(side.state, "momentum", 0);
        }
        train_round(
            &side,
            &(struct local_round){.index = index,
                                  .steps_per_epoch = 3,
                                  .model = model,
                                  .client_state = side.state,
                                  .state_is_loaded = index == 2,
                                  .state_is_wanted = index > 0,
                                  .frozen_blocks = index == 1 ? trial->frozen_blocks : 0,
                                  .proximal_mu = trial->mu > 0 ? trial->mu * (double)index : -1,
                                  .offset = {drift, "offset."},
                                  .mean_gradient = {drift, "mean."}},
            &images);
    }
    const struct images some = images_slice(&images, 2, BATCH);
    const float *logits = engine->type->predict(engine, &some, &err);
    MUST(logits);
    memcpy(side.logits, logits, sizeof side.logits);
    images_release(&images);
    json_decref(graph);
    config_destroy(config);
    return side;
}

static void release_side(struct side side)
{
    engine_destroy(side.engine);
    checkpoint_destroy(side.state);
}

/* The floor is for what is zero but for rounding. */
static void must_be_close(const char *name, const float *found, const float *wanted, size_t count,
                          double tolerance)
{
    double distance = 0, norm = 1e-2;
    for (size_t i = 0; i < count; i++) {
        distance = hypot(distance, found[i] - wanted[i]);
        norm = hypot(norm, wanted[i]);
    }
    ck_assert_msg(distance <= tolerance * norm, "%s is off by %g", name, distance / norm);
}

static void compare_tensors(const struct checkpoint *found, const struct checkpoint *wanted,
                            double tolerance)
{
    ck_assert_uint_eq(found->count, wanted->count);
    for (const struct tensor *ours = found->tensors, *theirs = wanted->tensors;
         ours < found->tensors + found->count; ours++, theirs++) {
        if (ours->dtype == dtype_i64)
            ck_assert_int_eq(*(int64_t *)ours->data, *(int64_t *)theirs->data);
        else
            must_be_close(ours->name, ours->data, theirs->data, ours->count, tolerance);
    }
}

static void compare_sides(const struct side *found, const struct side *wanted, double tolerance)
{
    compare_tensors(found->engine->layout.state_dict, wanted->engine->layout.state_dict, tolerance);
    compare_tensors(found->state, wanted->state, tolerance);
    must_be_close("logits", found->logits, wanted->logits, COUNT_OF(found->logits), tolerance);
    ck_assert(fabs(found->metrics.loss - wanted->metrics.loss) <= tolerance * wanted->metrics.loss);
    ck_assert_uint_eq(found->metrics.correct, wanted->metrics.correct);
    ck_assert_uint_eq(found->metrics.samples, 3 * IMAGES);
}

START_TEST(three_rounds_go_as_on_the_cpu)
{
    const struct side wanted = run_trial(&trials[_i], "cpu"),
                      found = run_trial(&trials[_i], device_under_test());
    compare_sides(&found, &wanted, 5e-5);
    release_side(wanted);
    release_side(found);
}
END_TEST

START_TEST(a_second_run_has_the_same_bits_wherever_its_images_are)
{
    struct trial trial = {
        "[conv: {channels: 5}, batch_norm, relu, dropout, linear]", 6, {OPTIMIZER_ADAM}};
    const struct side first = run_trial(&trial, device_under_test());
    trial.streams = true;
    const struct side second = run_trial(&trial, device_under_test());
    ck_assert_uint_gt(((struct gpu_engine *)first.engine)->feed.pixels->bytes,
                      ((struct gpu_engine *)second.engine)->feed.pixels->bytes);
    compare_sides(&second, &first, 0);
    release_side(first);
    release_side(second);
}
END_TEST

/* A site's test images can take the place in memory of as many training images. */
START_TEST(other_images_at_the_same_address_are_not_taken_for_the_kept_ones)
{
    const struct trial trial = {"[linear]", 3, SGD};
    struct side sides[] = {run_trial(&trial, "cpu"), run_trial(&trial, device_under_test())};
    for (struct side *side = sides; side < sides + COUNT_OF(sides); side++) {
        struct engine *engine = side->engine;
        struct images images;
        MUST(images_generate(&images, BATCH, CLASSES, picture_form(trial.side), 1, SPLIT_TRAIN,
                             &err));
        const struct batch batch = {&images, NULL, BATCH, {.random = &(struct random){0}}};
        MUST(engine->type->compute_gradients(engine, &batch, &(struct metrics){0}, &err));
        memset(images.pixels, 7, BATCH * example_bytes(images.form));
        const float *logits = engine->type->predict(engine, &images, &err);
        MUST(logits);
        memcpy(side->logits, logits, sizeof side->logits);
        images_release(&images);
    }
    compare_sides(&sides[1], &sides[0], 5e-5);
    release_side(sides[0]);
    release_side(sides[1]);
}
END_TEST

/* Workers on either engine add these up between them. */
START_TEST(parts_have_the_cpus_order)
{
    const struct trial trial = {SMALL, 4, {OPTIMIZER_SGD, 0.1}};
    const struct side wanted = run_trial(&trial, "cpu"),
                      found = run_trial(&trial, device_under_test());
    struct engine *cpu = wanted.engine, *gpu = found.engine;
    float theirs[1024], ours[1024];
    for (size_t i = 0; i < 4 * cpu->layout.state_dict->count; i++) {
        const struct tensor_part part = {i / 4, i % 2, i / 2 % 2};
        const size_t count = cpu->type->read(cpu, part, theirs);
        ck_assert_uint_eq(gpu->type->read(gpu, part, ours), count);
        must_be_close("a part", ours, theirs, count, 5e-5);
        for (size_t at = 0; at < count; at++)
            theirs[at] *= 2;
        ck_assert_uint_eq(gpu->type->write(gpu, part, theirs), cpu->type->write(cpu, part, theirs));
    }
    cpu->type->step(cpu, 0.1);
    gpu->type->step(gpu, 0.1);
    MUST(cpu->type->export_weights(cpu, cpu->layout.state_dict, &err) &&
         gpu->type->export_weights(gpu, gpu->layout.state_dict, &err));
    compare_sides(&found, &wanted, 5e-5);
    release_side(wanted);
    release_side(found);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, three_rounds_go_as_on_the_cpu, 0, FEW_TRIALS);
    if (getenv("FEW_TRIALS"))
        return;
    tcase_add_loop_test(tests, three_rounds_go_as_on_the_cpu, FEW_TRIALS, COUNT_OF(trials));
    tcase_add_test(tests, a_second_run_has_the_same_bits_wherever_its_images_are);
    tcase_add_test(tests, other_images_at_the_same_address_are_not_taken_for_the_kept_ones);
    tcase_add_test(tests, parts_have_the_cpus_order);
}
