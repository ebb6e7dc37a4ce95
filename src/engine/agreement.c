#include "engine/agreement.h"

#include <math.h>
#include <string.h>

#include "engine/cpu.h"

enum { SIDE = 8, CLASSES = 3, IMAGES = 5, CHANNELS = 8 };
enum { MAX_FLOATS = 1024 }; /* Room for all of the model below. */

static struct node *convolve(struct graph *graph, struct node *x, const char *name,
                             struct convolution_options options)
{
    options.name = name_of("%s", name);
    options.outputs = CHANNELS;
    return add_convolution(graph, x, options);
}

static void build(struct graph *graph, const struct model_options *options)
{
    typedef struct convolution_options conv;
    graph_begin_block(graph, "body");
    struct node *x =
        convolve(graph, graph->nodes[0], "first", (conv){.window = {3, 1, 1}, .bias = true});
    x = add_pool(graph, OP_MAX_POOL, add_activation(graph, x, RELU), (struct square){2, 2, 0});
    x = add_activation(graph, add_batch_norm(graph, x, name_of("batch_norm")), SILU);

    struct node *y = convolve(graph, x, "depthwise",
                              (conv){.window = {3, 1, 1}, .bias = true, .depthwise = true});
    struct node *gate = convolve(graph, add_global_pool(graph, OP_AVERAGE_POOL, y), "gate",
                                 (conv){.window = {1, 1, 0}});
    y = add_pair(graph, OP_MULTIPLY, y, add_activation(graph, gate, SIGMOID));
    y = add_group_norm(graph, add_dropout(graph, y, 0.25, true), name_of("group_norm"), 2);
    x = add_activation(graph, add_pair(graph, OP_ADD, y, x), GELU);

    x = convolve(graph, x, "strided", (conv){.window = {2, 2, 1}});
    x = add_activation(graph, add_pool(graph, OP_MAX_POOL, x, (struct square){3, 2, 1}), TANH);
    graph_begin_block(graph, "head");
    add_linear(graph, add_dropout(graph, x, 0.25, false),
               (conv){name_of("head"), options->classes, .bias = true});
}

struct engine_options agreement_options(const struct engine_options *wanted,
                                        enum precision precision)
{
    static const struct model model = {.name = "for the check", .build = build};
    return (struct engine_options){
        cpu_engine.name,
        {.classes = CLASSES, .input = {3, SIDE, SIDE}, .unlisted = &model},
        {{0.4, 0.5, 0.6}, {0.2, 0.3, 0.4}},
        IMAGES,
        .threads = 1,
        precision,
        .trains = true,
        .optimizer = wanted->optimizer,
        .label_smoothing = 0.1};
}

/* What one engine makes of the step. All tensors are joined, in the state dict's order. */
struct results {
    float logits[IMAGES * CLASSES], loss;
    float gradients[MAX_FLOATS], changes[MAX_FLOATS];
};

static void read_all(struct engine *engine, bool gradients, float *to)
{
    for (size_t i = 0; i < engine->layout.state_dict->count; i++) {
        const enum tensor_role role = engine->layout.entries[i].tensor->role;
        if (role == ROLE_PARAMETER || (role == ROLE_STATISTIC && !gradients))
            to += engine->type->read(engine, (struct tensor_part){i, gradients, .plain = true}, to);
    }
}

static void write_gradients(struct engine *engine, const float *from)
{
    for (size_t i = 0; i < engine->layout.state_dict->count; i++)
        if (engine->layout.entries[i].tensor->role == ROLE_PARAMETER)
            from += engine->type->write(engine, (struct tensor_part){i, true, true}, from);
}

/* Adam would blow up the rounding in a tiny gradient, so both engines step along the same. */
static bool take_step(struct engine *engine, const struct images *images, const float *gradients,
                      struct results *results, struct error *err)
{
    struct random random = random_stream(0, 0, 0, PURPOSE_STEP);
    struct metrics metrics = {0};
    float before[MAX_FLOATS] = {0};
    engine->type->initialize(engine, 0);
    read_all(engine, false, before);
    const float *logits = engine->type->predict(engine, images, err);
    const struct batch batch = {images, NULL, IMAGES, {2, FLIP_AT_RANDOM, &random}};
    if (!logits)
        return false;
    memcpy(results->logits, logits, sizeof results->logits);
    if (!engine->type->compute_gradients(engine, &batch, &metrics, err))
        return false;
    results->loss = (float)metrics.loss;
    read_all(engine, true, results->gradients);
    write_gradients(engine, gradients);
    engine->type->step(engine, 0.1);
    read_all(engine, false, results->changes);
    for (size_t i = 0; i < MAX_FLOATS; i++)
        results->changes[i] -= before[i];
    return engine->type->export_weights(engine, engine->layout.state_dict, err);
}

static bool is_close(const char *what, const float *found, const float *wanted, size_t count,
                     double tolerance, struct error *err)
{
    double distance = 0, norm = 0;
    for (size_t i = 0; i < count; i++) {
        distance = hypot(distance, (double)found[i] - wanted[i]);
        norm = hypot(norm, wanted[i]);
    }
    return distance <= tolerance * norm ||
           fail(err,
                "in a small step its %s off from the CPU's by %.2g, and %g is allowed. Do not "
                "train on it; another driver may mend this",
                what, distance / norm, tolerance);
}

bool check_agreement(struct engine *engine, const struct engine_options *options, struct error *err)
{
    /* Rounding to bfloat16 can change which value is a maximum, and so where a gradient goes. */
    const bool mixed = options->precision == PRECISION_MIXED;
    const double tolerance = mixed ? 2e-2 : 1e-4, for_gradients = mixed ? 0.2 : tolerance;
    struct engine_options exact = *options;
    exact.precision = PRECISION_FLOAT32;
    struct engine *cpu = cpu_engine.create(&exact, err);
    struct images images = {0};
    struct results wanted = {0}, found = {0};
    const bool agrees =
        cpu && images_generate(&images, IMAGES, CLASSES, picture_form(SIDE), 0, SPLIT_TRAIN, err) &&
        take_step(cpu, &images, wanted.gradients, &wanted, err) &&
        take_step(engine, &images, wanted.gradients, &found, err) &&
        is_close("logits are", found.logits, wanted.logits, COUNT_OF(found.logits), tolerance,
                 err) &&
        is_close("loss is", &found.loss, &wanted.loss, 1, tolerance, err) &&
        is_close("gradients are", found.gradients, wanted.gradients, MAX_FLOATS, for_gradients,
                 err) &&
        is_close("new weights are", found.changes, wanted.changes, MAX_FLOATS, tolerance, err);
    images_release(&images);
    if (cpu)
        cpu_engine.destroy(cpu);
    return agrees;
}
