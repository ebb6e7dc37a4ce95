/* Each layer against a plain loop and against finite differences, on every set of kernels. */
#include "graph/model.h"
#include "kernels/sets.h"
#include "nn/network.h"
#include "support.h"

enum { CAPACITY = 19, MAX_VALUES = 1 << 18 };

/* The layer under test follows a 1x1 convolution, whose weight gradient checks its input gradient.
 */
struct layer_case {
    const char *name;
    size_t inputs, side; /* With 0 inputs it reads the images itself. */
    enum {
        CONVOLUTION,
        LINEAR,
        MAX_POOL,
        AVERAGE_POOL,
        BATCH_NORM,
        GROUP_NORM,
        GROUP_FORK,
        ACTIVATION,
        DROPOUT,
        THINNED_LINEAR,
        GATE,
        FORK,
        EVERY_OPERATION
    } kind;
    struct convolution_options options;
    enum activation activation;
    bool pooled; /* After the activation. */
};

#define WINDOW(side, stride, padding) .window = {side, stride, padding}

static const struct layer_case cases[] = {
    {"image", 0, 7, CONVOLUTION, {.outputs = 20, WINDOW(3, 1, 1), .bias = true}},
    {"image, strided", 0, 9, CONVOLUTION, {.outputs = 6, WINDOW(7, 2, 3)}},
    {"image, pooled",
     0,
     11,
     CONVOLUTION,
     {.outputs = 33, WINDOW(5, 1, 0), .bias = true},
     RELU,
     true},
    {"image, pooled alone", 0, 6, CONVOLUTION, {.outputs = 6, WINDOW(3, 1, 1)}, IDENTITY, true},
    {"image, several runs", 0, 17, CONVOLUTION, {.outputs = 17, WINDOW(2, 1, 0)}},
    {"image, linear", 0, 4, LINEAR, {.outputs = 5, .bias = true}},
    {"winograd", 20, 8, CONVOLUTION, {.outputs = 70, WINDOW(3, 1, 1), .bias = true}},
    {"winograd, ragged", 70, 5, CONVOLUTION, {.outputs = 7, WINDOW(3, 1, 1)}},
    {"winograd, unpadded", 6, 11, CONVOLUTION, {.outputs = 16, WINDOW(3, 1, 0), .bias = true}},
    {"winograd, pooled",
     17,
     7,
     CONVOLUTION,
     {.outputs = 24, WINDOW(3, 1, 1), .bias = true},
     RELU,
     true},
    {"winograd, pooled alone", 5, 6, CONVOLUTION, {.outputs = 9, WINDOW(3, 1, 1)}, IDENTITY, true},
    {"winograd, 5x5", 18, 7, CONVOLUTION, {.outputs = 35, WINDOW(5, 1, 2), .bias = true}},
    {"winograd, 5x5, pooled",
     6,
     9,
     CONVOLUTION,
     {.outputs = 16, WINDOW(5, 1, 0), .bias = true},
     RELU,
     true},
    {"winograd, one wave", 70, 4, CONVOLUTION, {.outputs = 67, WINDOW(3, 1, 1), .bias = true}},
    {"direct, several parts", 17, 16, CONVOLUTION, {.outputs = 19, WINDOW(2, 2, 1), .bias = true}},
    {"direct, several runs", 67, 6, CONVOLUTION, {.outputs = 69, WINDOW(1, 1, 0)}},
    {"direct, strided", 24, 7, CONVOLUTION, {.outputs = 40, WINDOW(3, 2, 1), .bias = true}},
    {"direct, skipping", 8, 6, CONVOLUTION, {.outputs = 70, WINDOW(1, 2, 0)}},
    {"direct, dead taps", 530, 1, CONVOLUTION, {.outputs = 18, WINDOW(3, 1, 1)}},
    {"direct, many taps", 5, 9, CONVOLUTION, {.outputs = 9, WINDOW(7, 1, 2), .bias = true}},
    {"direct, pooled",
     5,
     4,
     CONVOLUTION,
     {.outputs = 9, WINDOW(2, 1, 0), .bias = true},
     RELU,
     true},
    {"linear", 18, 3, LINEAR, {.outputs = 21, .bias = true}},
    {"depthwise",
     20,
     6,
     CONVOLUTION,
     {.outputs = 20, WINDOW(5, 2, 2), .bias = true, .depthwise = true}},
    {"depthwise, strips",
     20,
     15,
     CONVOLUTION,
     {.outputs = 20, WINDOW(3, 1, 1), .bias = true, .depthwise = true}},
    {"depthwise, strips of 5",
     7,
     6,
     CONVOLUTION,
     {.outputs = 7, WINDOW(5, 1, 2), .depthwise = true}},
    {"depthwise, strided strips",
     7,
     10,
     CONVOLUTION,
     {.outputs = 7, WINDOW(3, 2, 0), .depthwise = true}},
    {"depthwise, strided strips of 5",
     7,
     13,
     CONVOLUTION,
     {.outputs = 7, WINDOW(5, 2, 2), .depthwise = true}},
    {"depthwise, on the image",
     0,
     7,
     CONVOLUTION,
     {.outputs = 3, WINDOW(3, 1, 1), .depthwise = true}},
    {"max pool", 20, 7, MAX_POOL, {WINDOW(3, 2, 1)}},
    {"max pool, ragged", 5, 6, MAX_POOL, {WINDOW(2, 3, 0)}},
    {"average pool", 20, 6, AVERAGE_POOL, {WINDOW(3, 2, 1)}},
    {"batch norm", 20, 3, BATCH_NORM, .activation = IDENTITY},
    {"batch norm, SiLU", 7, 2, BATCH_NORM, .activation = SILU},
    {"group norm, groups across blocks", 21, 3, GROUP_NORM, {.outputs = 3}, SILU},
    {"group norm, one position", 40, 1, GROUP_NORM, {.outputs = 2}, IDENTITY},
    {"residual, group norm", 20, 3, GROUP_FORK, {.outputs = 20, WINDOW(3, 1, 1)}, TANH},
    {"ReLU", 9, 2, ACTIVATION, .activation = RELU},
    {"sigmoid", 9, 2, ACTIVATION, .activation = SIGMOID},
    {"tanh", 9, 2, ACTIVATION, .activation = TANH},
    {"dropout", 20, 2, DROPOUT},
    {"linear, sparse gradient", 80, 2, THINNED_LINEAR, {.outputs = 37, .bias = true}},
    {"gate", 20, 3, GATE},
    {"residual, winograd", 20, 5, FORK, {.outputs = 20, WINDOW(3, 1, 1)}, TANH},
    {"residual, direct", 20, 2, FORK, {.outputs = 20, WINDOW(3, 1, 1)}, SILU},
    {"every operation", 0, 6, EVERY_OPERATION},
};

struct rig {
    const struct layer_case *layer;
    struct network *network;
    struct value *x;
    size_t batch;
};

static struct node *append_layer(struct graph *graph, struct node *x,
                                 const struct layer_case *layer)
{
    const struct name norm = name_of("norm");
    switch (layer->kind) {
    case CONVOLUTION:
        return add_convolution(graph, x, layer->options);
    case LINEAR:
        return add_linear(graph, x, layer->options);
    case MAX_POOL:
        return add_pool(graph, OP_MAX_POOL, x, layer->options.window);
    case AVERAGE_POOL:
        return add_pool(graph, OP_AVERAGE_POOL, x, layer->options.window);
    case BATCH_NORM:
        return add_batch_norm(graph, x, norm);
    case GROUP_NORM:
        return add_group_norm(graph, x, norm, layer->options.outputs);
    case GROUP_FORK:
        return add_pair(graph, OP_ADD,
                        add_group_norm(graph, add_convolution(graph, x, layer->options), norm, 4),
                        x);
    case ACTIVATION:
        return x;
    case DROPOUT:
        return add_dropout(graph, add_dropout(graph, x, 0.3, false), 0.3, true);
    case THINNED_LINEAR:
        return add_dropout(graph, add_linear(graph, x, layer->options), 0.75, false);
    case GATE:
        return add_pair(graph, OP_MULTIPLY, x, add_global_pool(graph, OP_AVERAGE_POOL, x));
    default:
        return add_pair(graph, OP_ADD,
                        add_batch_norm(graph, add_convolution(graph, x, layer->options), norm), x);
    }
}

static struct graph *graph_for(const struct layer_case *layer, struct node **x)
{
    if (layer->kind == EVERY_OPERATION) {
        json_t *json = json_load_file(SOURCE_ROOT "/tests/fixtures/graph.json", 0, NULL);
        struct graph *graph = graph_from_json(json, &err);
        json_decref(json);
        *x = graph->nodes[0];
        return graph;
    }
    struct graph *graph = graph_begin_with((struct shape){3, layer->side, layer->side}, &err);
    *x = graph->nodes[0];
    if (layer->inputs > 0)
        *x = add_convolution(
            graph, *x, (struct convolution_options){name_of("first"), layer->inputs, {1, 1, 0}});
    struct node *y = add_activation(graph, append_layer(graph, *x, layer), layer->activation);
    if (layer->pooled)
        add_pool(graph, OP_MAX_POOL, y, (struct square){2, 2, 0});
    return graph_finish(graph);
}

/* Each leads to other methods and kernels. */
enum arithmetic { PLAIN, FOR_LARGE_IMAGES, MIXED };

static struct rig assemble_for(enum arithmetic arithmetic, int index, size_t batch, size_t threads)
{
    struct rig rig = {&cases[(size_t)index % COUNT_OF(cases)], .batch = batch};
    const struct cpu cpu = {test_kernels(index / (int)COUNT_OF(cases)), pool_create(threads, &err),
                            arithmetic == MIXED ? PRECISION_MIXED : PRECISION_FLOAT32,
                            .large_images = arithmetic == FOR_LARGE_IMAGES};
    struct node *x;
    struct graph *graph = graph_for(rig.layer, &x);
    for (size_t i = 0; i < graph->tensor_count; i++)
        graph->tensors[i]->initializer = (struct initializer){INITIAL_UNIFORM, 0.5};
    struct network *network = rig.network = network_create(graph, cpu, CAPACITY, &err);
    MUST(network);
    rig.x = &network->values[x->index];
    struct random random = {7};
    weights_initialize(network->weights, 1);
    for (size_t image = 0; image < batch; image++)
        for (size_t row = 0; row < 3 * value_positions(network->input); row++)
            network->input->data[value_index(network->input, image, 0, row)] =
                (float)random_normal(&random);
    return rig;
}

static struct rig assemble(int index, size_t batch, size_t threads)
{
    return assemble_for(PLAIN, index, batch, threads);
}

static void dismantle(struct rig rig)
{
    struct pool *pool = rig.network->cpu.pool;
    network_destroy(rig.network);
    pool_destroy(pool);
}

static size_t element_index(const struct value *value, size_t element)
{
    const size_t positions = value_positions(value);
    return value_index(value, element / positions / value->channels,
                       element / positions % value->channels, element % positions);
}

static size_t element_count(struct rig rig)
{
    return rig.batch * rig.network->output->channels * value_positions(rig.network->output);
}

/* The loss is a fixed random mix of the outputs. Also writes its gradient. */
static double run_forward(struct rig rig)
{
    struct value *y = rig.network->output;
    struct random mix = {11};
    double loss = 0;
    network_forward(rig.network, rig.batch, &(struct random){5});
    memset(y->gradient, 0, value_blocks(y) * y->plane * sizeof(float));
    for (size_t i = 0; i < element_count(rig); i++) {
        y->gradient[element_index(y, i)] = (float)(random_uniform(&mix) - 0.5);
        loss += (double)y->gradient[element_index(y, i)] * y->data[element_index(y, i)];
    }
    return loss;
}

static double plain_window(struct rig rig, const float *weights, size_t image, size_t channel,
                           size_t row, size_t column)
{
    const struct convolution_options *options = &rig.layer->options;
    const struct square window =
        rig.layer->kind == LINEAR ? (struct square){rig.x->height, 1, 0} : options->window;
    const size_t taps = window.side * window.side,
                 inputs = weights && !options->depthwise ? rig.x->channels : 1;
    const struct model_weights *all = rig.network->weights;
    double sum = parameter_at(options->bias ? all->parameters + all->count - 1 : NULL, channel, 0),
           most = -INFINITY;
    for (size_t i = 0; i < inputs * taps; i++) {
        size_t y = row * window.stride + i % taps / window.side - window.padding,
               x = column * window.stride + i % window.side - window.padding;
        if (y >= rig.x->height || x >= rig.x->width)
            continue;
        double value = rig.x->data[value_index(rig.x, image, inputs > 1 ? i / taps : channel,
                                               y * rig.x->width + x)];
        sum += value * (weights ? weights[channel * inputs * taps + i] : 1 / (double)taps);
        most = fmax(most, value);
    }
    return rig.layer->kind == MAX_POOL ? most : sum;
}

static double plain_norm(struct rig rig, size_t image, size_t channel, size_t position)
{
    const size_t positions = value_positions(rig.x), count = rig.batch * positions;
    double sum = 0, squares = 0;
    for (size_t i = 0; i < count; i++) {
        double value = rig.x->data[value_index(rig.x, i / positions, channel, i % positions)];
        sum += value / (double)count;
        squares += value * value / (double)count;
    }
    double z = (rig.x->data[value_index(rig.x, image, channel, position)] - sum) /
               sqrt(squares - sum * sum + 1e-5);
    z = z * rig.network->weights->parameters[1].values[channel] +
        rig.network->weights->parameters[2].values[channel];
    return rig.layer->activation == SILU ? z / (1 + exp(-z)) : z;
}

static double plain_output(struct rig rig, const float *weights, size_t element)
{
    const struct value *y = rig.network->output;
    const size_t position = element % value_positions(y), row = position / y->width,
                 column = position % y->width;
    const size_t channel = element / value_positions(y) % y->channels,
                 image = element / value_positions(y) / y->channels;
    if (rig.layer->kind == BATCH_NORM)
        return plain_norm(rig, image, channel, position);
    if (!rig.layer->pooled)
        return plain_window(rig, weights, image, channel, row, column);
    double most = rig.layer->activation == IDENTITY ? -INFINITY : 0;
    for (size_t corner = 0; corner < 4; corner++)
        most = fmax(most, plain_window(rig, weights, image, channel, 2 * row + corner / 2,
                                       2 * column + corner % 2));
    return most;
}

START_TEST(forward_matches_a_plain_loop)
{
    static float weights[MAX_VALUES];
    static double found[MAX_VALUES], wanted[MAX_VALUES];
    for (size_t batch = 2; batch <= CAPACITY; batch += CAPACITY - 2) {
        const struct rig rig = assemble(_i, batch, 1);
        const struct parameter *weight =
            rig.layer->kind <= LINEAR ? &rig.network->weights->parameters[rig.layer->inputs > 0]
                                      : NULL;
        if (weight)
            parameter_unpack(weight, weights, weight->values);
        run_forward(rig);
        for (size_t i = 0; i < element_count(rig); i++) {
            found[i] = rig.network->output->data[element_index(rig.network->output, i)];
            wanted[i] = plain_output(rig, weight ? weights : NULL, i);
        }
        const double error = relative_error(found, wanted, element_count(rig));
        ck_assert_msg(error < 1e-4, "%s, %s, batch %zu: off by %g", rig.layer->name,
                      rig.network->cpu.kernels->name, batch, error);
        dismantle(rig);
    }
}
END_TEST

static double numerical_slope(struct rig rig, float *weight, float step)
{
    const float kept = *weight;
    *weight = kept + step;
    const double above = run_forward(rig);
    *weight = kept - step;
    const double below = run_forward(rig);
    *weight = kept;
    return (above - below) / (2 * step);
}

static bool is_kinked(const struct layer_case *layer)
{
    return layer->pooled || layer->kind == MAX_POOL || layer->kind == EVERY_OPERATION ||
           layer->activation == RELU;
}

/* Across a ReLU's or a maximum's kink a difference is no slope, so those get a smaller step and
 * more room. A wrong gradient is off by tens of percent. */
START_TEST(gradients_match_finite_differences)
{
    enum { PROBES = 12 };
    const struct rig rig = assemble(_i, 3, 1);
    const bool kinked = is_kinked(rig.layer);
    struct random random = {13};
    run_forward(rig);
    network_backward(rig.network, NULL);
    for (size_t i = 0; i < rig.network->weights->count; i++) {
        struct parameter *parameter = &rig.network->weights->parameters[i];
        double found[PROBES], wanted[PROBES];
        if (parameter->role != ROLE_PARAMETER)
            continue;
        for (size_t probe = 0; probe < PROBES; probe++) {
            const size_t output =
                probe == 0 ? parameter->outputs - 1 : random_below(&random, parameter->outputs);
            const size_t input =
                probe == 0 ? parameter->inputs - 1 : random_below(&random, parameter->inputs);
            const size_t at = probe * 4 % parameter->taps * parameter_tap_size(parameter) +
                              (output / BLOCK * parameter->inputs + input) * BLOCK + output % BLOCK;
            found[probe] = parameter->gradient[at];
            wanted[probe] =
                numerical_slope(rig, &parameter->values[at], kinked ? 0x1p-10F : 0x1p-7F);
        }
        const double error = relative_error(found, wanted, PROBES);
        ck_assert_msg(error < (kinked ? 3e-2 : 3e-3), "%s, %s, %s: off by %g", rig.layer->name,
                      rig.network->cpu.kernels->name, parameter->name, error);
    }
    dismantle(rig);
}
END_TEST

static double floats_error(const float *found, const float *wanted, size_t count)
{
    double off = 0, size = 0;
    for (size_t i = 0; i < count; i++) {
        off += pow((double)found[i] - wanted[i], 2);
        size += pow(wanted[i], 2);
    }
    return off == 0 ? 0 : sqrt(off / size);
}

/* The plain arithmetic is what the tests above hold to the truth. In mixed precision a few values
 * fall on the other side of a kink, which moves their gradient altogether. */
static void compare_with_plain(enum arithmetic arithmetic, int index, size_t batch)
{
    static float outputs[2][MAX_VALUES];
    const struct rig rigs[] = {assemble_for(arithmetic, index, batch, 1),
                               assemble(index, batch, 1)};
    for (size_t side = 0; side < 2; side++) {
        const struct value *y = rigs[side].network->output;
        run_forward(rigs[side]);
        for (size_t i = 0; i < element_count(rigs[side]); i++)
            outputs[side][i] = y->data[element_index(y, i)];
        network_backward(rigs[side].network, NULL);
    }
    const struct network *found = rigs[0].network, *wanted = rigs[1].network;
    const double limit = arithmetic == MIXED ? 2e-3 : 1e-5;
    double error = floats_error(outputs[0], outputs[1], element_count(rigs[0]));
    ck_assert_msg(error < limit, "%s, %s, arithmetic %d, batch %zu: off by %g", rigs[0].layer->name,
                  found->cpu.kernels->name, arithmetic, batch, error);
    for (size_t i = 0; i < found->weights->count; i++) {
        const struct parameter *parameter = &found->weights->parameters[i];
        error = floats_error(parameter->gradient, wanted->weights->parameters[i].gradient,
                             parameter_size(parameter));
        ck_assert_msg(error < (arithmetic == MIXED && is_kinked(rigs[0].layer) ? 5e-2 : limit),
                      "%s, %s, arithmetic %d, batch %zu, %s: off by %g", rigs[0].layer->name,
                      found->cpu.kernels->name, arithmetic, batch, parameter->name, error);
    }
    dismantle(rigs[0]);
    dismantle(rigs[1]);
}

START_TEST(every_arithmetic_agrees_with_the_plain_one)
{
    for (size_t batch = 3; batch <= CAPACITY; batch += CAPACITY - 3) {
        compare_with_plain(FOR_LARGE_IMAGES, _i, batch);
        compare_with_plain(MIXED, _i, batch);
    }
}
END_TEST

static void compare_threads(enum arithmetic arithmetic, int index)
{
    const struct rig one = assemble_for(arithmetic, index, 11, 1);
    const double loss = run_forward(one);
    network_backward(one.network, NULL);
    for (size_t threads = 2; threads <= 5; threads += 3) {
        struct rig other = assemble_for(arithmetic, index, CAPACITY, threads);
        run_forward(other);
        network_backward(other.network, NULL);
        other.batch = one.batch;
        ck_assert(run_forward(other) == loss);
        network_backward(other.network, NULL);
        ck_assert_msg(memcmp((void *)one.network->weights->gradients,
                             (void *)other.network->weights->gradients,
                             one.network->weights->floats * sizeof(float)) == 0,
                      "%s, %s", one.layer->name, one.network->cpu.kernels->name);
        dismantle(other);
    }
    dismantle(one);
}

START_TEST(threads_and_earlier_batches_leave_no_trace)
{
    for (enum arithmetic arithmetic = PLAIN; arithmetic <= MIXED; arithmetic++)
        compare_threads(arithmetic, _i);
}
END_TEST

/* The finite differences above would pass as well if the short cut were never taken. */
START_TEST(a_sparse_gradient_takes_fewer_operations)
{
    int index = 0;
    while (cases[index].kind != THINNED_LINEAR)
        index++;
    const struct rig rig = assemble(index, CAPACITY, 1);
    run_forward(rig);
    const double forward = network_operations(rig.network);
    network_backward(rig.network, NULL);
    ck_assert_double_lt(network_operations(rig.network) - forward, forward);
    dismantle(rig);
}
END_TEST

START_TEST(dropout_keeps_the_mean_and_rests_when_scoring)
{
    int index = 0;
    while (cases[index].kind != DROPOUT)
        index++;
    const struct rig rig = assemble(index, CAPACITY, 1);
    const struct value *y = rig.network->output;
    static float plain[MAX_VALUES];
    network_forward(rig.network, CAPACITY, NULL);
    for (size_t i = 0; i < element_count(rig); i++)
        plain[i] = y->data[element_index(y, i)];
    double factors = 0, zeros = 0, count = 0;
    struct random random = {1};
    for (int trial = 0; trial < 200; trial++) {
        network_forward(rig.network, CAPACITY, &random);
        for (size_t i = 0; i < element_count(rig); i++) {
            count++;
            factors += y->data[element_index(y, i)] / plain[i];
            zeros += y->data[element_index(y, i)] == 0;
        }
    }
    ck_assert_double_eq_tol(factors / count, 1, 0.04);
    ck_assert_double_eq_tol(zeros / count, 1 - 0.7 * 0.7, 0.02);
    dismantle(rig);
}
END_TEST

void add_tests(TCase *tests)
{
    const int count = (int)COUNT_OF(cases);
    tcase_add_loop_test(tests, threads_and_earlier_batches_leave_no_trace, 0,
                        test_kernel_count() * count);
    if (getenv("THREADED_ONLY")) /* The rest run on one thread, so they have no race to find. */
        return;
    int with_plain_form = 0;
    while (cases[with_plain_form].kind <= BATCH_NORM)
        with_plain_form++;
    for (int set = 0; set < test_kernel_count(); set++)
        tcase_add_loop_test(tests, forward_matches_a_plain_loop, set * count,
                            set * count + with_plain_form);
    tcase_add_loop_test(tests, gradients_match_finite_differences, 0, test_kernel_count() * count);
    tcase_add_loop_test(tests, every_arithmetic_agrees_with_the_plain_one, 0,
                        test_kernel_count() * count);
    tcase_add_test(tests, a_sparse_gradient_takes_fewer_operations);
    tcase_add_test(tests, dropout_keeps_the_mean_and_rests_when_scoring);
}
