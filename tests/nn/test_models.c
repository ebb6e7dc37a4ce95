#include "config/load.h"
#include "engine/cpu.h"
#include "graph/model.h"
#include "support.h"
#include "train/batch.h"
#include "train/loss.h"
#include "train/optimizer.h"

static struct cpu cpu;

static struct network *create(const char *name, const json_t *layers, size_t side)
{
    if (!cpu.pool)
        cpu = (struct cpu){kernels_choose(&err), pool_create(1, &err)};
    return network_create(
        model_graph(&(struct model_options){name, layers, 10, {3, side, side}, -1, -1}, &err), cpu,
        2, &err);
}

static void train_step(struct network *network, size_t batch)
{
    struct random random = {1};
    struct metrics metrics = {0};
    for (size_t i = 0; i < batch * 3 * value_positions(network->input); i++)
        network->input->data[value_index(network->input, i % batch, 0, i / batch)] =
            (float)random_normal(&random);
    network_forward(network, batch, &random);
    float logits[2 * 10], slopes[2 * 10];
    batch_read_outputs(network->output, batch, logits);
    loss_train(&(struct criterion){{10, 1, 1}}, NULL, logits, (float[]){3, 7}, batch, slopes,
               &metrics);
    batch_write_gradient(network->output, batch, slopes);
    network_backward(network, NULL);
    ck_assert(isfinite(metrics.loss));
}

static const struct {
    const char *name;
    size_t weights;
} models[] = {
    {"simplecnn", 1147466}, {"Resnet18", 11181642}, {"Resnet50", 23528522}, {"enet0", 4020358}};

START_TEST(each_model_has_its_size_and_takes_a_batch_of_one)
{
    struct network *network;
    MUST(network = create(models[_i].name, NULL, 32));
    weights_initialize(network->weights, 0);
    train_step(network, 1);
    size_t weights = 0;
    for (size_t i = 0; i < network->weights->count; i++)
        weights += network->weights->parameters[i].role == ROLE_PARAMETER
                       ? parameter_elements(&network->weights->parameters[i])
                       : 0;
    ck_assert_uint_eq(weights, models[_i].weights);
    ck_assert(dtype_all_finite(dtype_f32, network->weights->values, network->weights->floats));
    ck_assert(dtype_all_finite(dtype_f32, network->weights->gradients, network->weights->floats));
    network_destroy(network);
}
END_TEST

START_TEST(frozen_blocks_neither_move_nor_cost_a_backward_pass)
{
    struct network *network = create("SimpleCNN", NULL, 16);
    struct optimizer *optimizer = optimizer_create(
        network->weights, &cpu, (struct optimizer_options){OPTIMIZER_ADAMW, 0.1}, &err);
    float *before = allocate(network->weights->floats, sizeof(float), &err);
    weights_initialize(network->weights, 0);
    memcpy(before, network->weights->values, network->weights->floats * sizeof(float));
    network_forward(network, 2, NULL);
    const double forward = network_operations(network);
    network_freeze(network, 4);
    train_step(network, 2);
    optimizer_step(optimizer, 0.1);
    /* fc2's weight gradient, and nothing else. */
    ck_assert_double_eq(network_operations(network) - 2 * forward, 2 * 2 * 512 * 10);
    for (size_t i = 0; i < network->weights->count; i++) {
        const struct parameter *parameter = &network->weights->parameters[i];
        bool same = memcmp((void *)parameter->values, (void *)(before + parameter->offset),
                           parameter_size(parameter) * sizeof(float)) == 0;
        ck_assert_msg(same == (parameter->tensor->block < 4), "%s", parameter->name);
    }
    free(before);
    optimizer_destroy(optimizer);
    network_destroy(network);
}
END_TEST

static const char *const mistakes[][2] = {
    {"- conv: {channels: 4}\n- conv: {channels: 4, kernel: 9}\n- linear",
     "line 5 of the config, layer 1 (conv): a 9x9 window"},
    {"- conv: {kernel: 3}\n- linear", "line 4 of the config, layer 0 (conv): needs 'channels'"},
    {"- conv: {channels: 4, strides: 2}\n- linear", "no option 'strides'"},
    {"- conv: {channels:4}\n- linear", "'channels:4' needs a space after its colon"},
    {"- flatten\n- mish\n- linear", "line 5 of the config, layer 1 (mish): no such layer"},
    {"- relu\n- residual: {body: [conv: {channels: 4}]}\n- linear",
     "line 5 of the config, layer 1 (residual): the body gives 4x6x6"},
    {"- residual:\n    body:\n    - relu\n    - max_pool: {kernel: 20}\n- linear",
     "line 7 of the config, layer 0.body.1"},
    {"- conv: {channels: 4, kernel: 8}\n- relu\n- max_pool\n- linear",
     "line 6 of the config, layer 2 (max_pool)"},
    {"- conv: {depthwise: true, identity: true}\n- linear", "does not go with 'depthwise'"},
    {"- dropout: {p: 1}\n- linear", "below 1"},
};

START_TEST(a_mistake_in_the_layers_is_reported_with_its_line)
{
    char text[512];
    snprintf(text, sizeof text, "data_path: x\nmodel_name: custom\nlayers:\n%s\n", mistakes[_i][0]);
    write_file(scratch("config.yml"), text, strlen(text));
    struct config *config;
    MUST(config = config_load(scratch("config.yml").text, NULL, 0, &err));
    MUST_FAIL(create("custom", config->layers, 8), mistakes[_i][1]);
    ck_assert_int_eq(err.kind, ERROR_USAGE);
    config_destroy(config);
}
END_TEST

/* A list of the graph, a place in it, and what is changed there. */
static const struct {
    const char *list;
    size_t index;
    const char *change, *message;
} damages[] = {
    {"nodes", 2, "{\"op\": \"attention\"}", "the engine has no operation 'attention'"},
    {"nodes", 2, "{\"strides\": [1, 1]}", "node 2 (convolution ): it has no option 'strides'"},
    {"nodes", 2, "{\"stride\": [0, 1]}", "its 'stride' is not valid"},
    {"nodes", 2, "{\"sources\": [2]}", "its 'sources' is not valid"},
    {"nodes", 2, "{\"kernel\": [3, 3]}", "its weight does not fit"},
    {"nodes", 2, "{\"shape\": [64, 9000, 9000]}", "is too large"},
    {"nodes", 2, "{\"bias\": \"other\"}", "its 'bias' is not among the tensors"},
    {"nodes", 3, "{\"groups\": 3}", "cannot be divided into 3 groups"},
    {"nodes", 5, "{\"mean\": \"grouped.bias\"}", "grouped.bias has the wrong role"},
    {"nodes", 7, "{\"sources\": [6, 6]}", "nothing reads node 5"},
    {"nodes", 8, "{\"channels\": [0, 1, 2, 3, 60]}", "no channel 60"},
    {"nodes", 9, "{\"block\": 0}", "its 'block' is not valid"},
    {"nodes", 17, "{\"kernel\": [16, 16]}", "at most 225 values"},
    {"nodes", 20, "{\"order\": [0, 0, 1]}", "must keep each"},
    {"tensors", 2, "{\"name\": \"first\"}", "tensor 2: it needs a name of its own"},
    {"tensors", 0, "{\"shape\": [65536, 65536]}", "unused has more than"},
};

START_TEST(a_damaged_graph_is_refused_with_its_place)
{
    json_t *json = json_load_file(SOURCE_ROOT "/tests/fixtures/graph.json", 0, NULL);
    json_object_update_new(
        json_array_get(json_object_get(json, damages[_i].list), damages[_i].index),
        json_loads(damages[_i].change, 0, NULL));
    MUST_FAIL(graph_from_json(json, &err), damages[_i].message);
    json_decref(json);
}
END_TEST

START_TEST(only_a_regression_applies_a_last_sigmoid)
{
    json_t *json = json_load_file(SOURCE_ROOT "/tests/fixtures/graph.json", 0, NULL);
    json_object_set_new(json, "ending", json_string("sigmoid"));
    MUST_FAIL(model_graph(&(struct model_options){.graph = json}, &err), "ends in a sigmoid");
    for (enum task task = TASK_MULTILABEL; task <= TASK_REGRESSION; task++) {
        struct graph *graph = model_graph(&(struct model_options){.task = task, json}, &err);
        MUST(graph);
        ck_assert_int_eq(graph->nodes[graph->node_count - 1]->op,
                         task == TASK_REGRESSION ? OP_ACTIVATION : OP_LINEAR);
        graph_destroy(graph);
    }
    json_decref(json);
}
END_TEST

START_TEST(a_model_too_large_for_memory_is_a_message)
{
    cpu = (struct cpu){kernels_choose(&err), pool_create(1, &err)};
    MUST_FAIL(network_create(
                  model_graph(&(struct model_options){"SimpleCNN", NULL, 10, {3, 512, 512}, -1, -1},
                              &err),
                  cpu, 65536, &err),
              "does not fit with batches of 65536");
}
END_TEST

/* Gives the weights after three steps, and how many of them moved early. */
static struct engine *train_briefly(struct optimizer_options optimizer, bool tells_rate,
                                    size_t *moved)
{
    struct engine *engine =
        engine_create(&(struct engine_options){"cpu",
                                               {"SimpleCNN", NULL, 5, {3, 16, 16}, -1, -1},
                                               {{0}, {1, 1, 1}},
                                               7,
                                               2,
                                               .trains = true,
                                               .optimizer = optimizer},
                      &err);
    struct images images;
    MUST(engine && images_generate(&images, 7, 5, picture_form(16), 0, SPLIT_TRAIN, &err));
    const struct network *network = cpu_of(engine)->network;
    struct random random = {1};
    engine->type->initialize(engine, 0);
    for (int step = 1; step <= 3; step++) {
        const struct batch batch = {
            &images, NULL, 7, {.random = &random}, .rate = tells_rate ? 1e-3 * step : 0};
        MUST(engine->type->compute_gradients(engine, &batch, &(struct metrics){0}, &err));
        engine->type->step(engine, 1e-3 * step);
        for (size_t i = 0; i < network->weights->count; i++)
            *moved += network->weights->parameters[i].has_moved;
    }
    images_release(&images);
    return engine;
}

static const struct optimizer_options optimizers[] = {{OPTIMIZER_SGD},
                                                      {OPTIMIZER_SGD, 0.1, 0.9, true},
                                                      {OPTIMIZER_ADAM, 0.1},
                                                      {OPTIMIZER_ADAMW, 0.1},
                                                      {OPTIMIZER_MUON, 0, 0.5}};

START_TEST(moving_weights_early_changes_no_bit)
{
    size_t moved[2] = {0};
    struct engine *late = train_briefly(optimizers[_i], false, &moved[0]),
                  *early = train_briefly(optimizers[_i], true, &moved[1]);
    ck_assert_uint_eq(moved[0], 0);
    ck_assert_uint_eq(moved[1], optimizers[_i].kind == OPTIMIZER_MUON ? 0 : 3);
    ck_assert(memcmp(cpu_of(early)->network->weights->values,
                     cpu_of(late)->network->weights->values,
                     late->layout.native_floats * sizeof(float)) == 0);
    engine_destroy(late);
    engine_destroy(early);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, each_model_has_its_size_and_takes_a_batch_of_one, 0,
                        COUNT_OF(models));
    tcase_add_test(tests, frozen_blocks_neither_move_nor_cost_a_backward_pass);
    tcase_add_loop_test(tests, a_mistake_in_the_layers_is_reported_with_its_line, 0,
                        COUNT_OF(mistakes));
    tcase_add_loop_test(tests, a_damaged_graph_is_refused_with_its_place, 0, COUNT_OF(damages));
    tcase_add_test(tests, only_a_regression_applies_a_last_sigmoid);
    tcase_add_test(tests, a_model_too_large_for_memory_is_a_message);
    tcase_add_loop_test(tests, moving_weights_early_changes_no_bit, 0, COUNT_OF(optimizers));
}
