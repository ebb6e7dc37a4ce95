#include "graph/json.h"

#include <float.h>
#include <string.h>

#include "base/json.h"
#include "graph/check.h"

enum { VERSION = 1, MAX_LISTED = 4 * MAX_NODES, MAX_LENGTH = 1 << 28, MAX_STEP = 1 << 16 };

static const char *const op_names[OPS] = {"input",        "convolution", "linear",     "max_pool",
                                          "average_pool", "upsample",    "pad",        "batch_norm",
                                          "group_norm",   "affine",      "activation", "add",
                                          "multiply",     "gather",      "reshape",    "dropout"};
static const char *const roles[] = {"parameter", "fixed", "statistic", "counter", NULL};
static const char *const endings[] = {"", "sigmoid", "softmax", "log_softmax", NULL};
static const char *const units[] = {"value", "channel", "example", NULL};
static const char *const modes[] = {"nearest",          "nearest_exact", "bilinear",
                                    "bilinear_corners", "zeros",         "reflect",
                                    "replicate",        "circular",      NULL};
static const char *const functions[] = {
    "",         "relu", "leaky_relu", "prelu", "clamp", "hardswish",   "silu", "sigmoid",
    "gelu",     "tanh", "",           "",      "elu",   "hardsigmoid", "mish", "gelu_tanh",
    "softplus", "abs",  "exp",        "log",   "sqrt",  "reciprocal",  NULL};
static const char *const slots[SLOTS] = {"weight", "bias", "mean", "variance", "count"};

static const char *const keys_of[OPS] = {
    [OP_INPUT] = "",
    [OP_CONVOLUTION] = "kernel stride padding dilation groups transposed weight bias",
    [OP_LINEAR] = "weight bias",
    [OP_MAX_POOL] = "kernel stride padding dilation adaptive",
    [OP_AVERAGE_POOL] = "kernel stride padding counts_padding adaptive",
    [OP_UPSAMPLE] = "mode step",
    [OP_PAD] = "mode padding stride",
    [OP_BATCH_NORM] = "epsilon momentum frozen weight bias mean variance count",
    [OP_GROUP_NORM] = "groups epsilon momentum frozen weight bias mean variance",
    [OP_AFFINE] = "scale shift weight bias",
    [OP_ACTIVATION] = "function alpha beta weight",
    [OP_ADD] = "",
    [OP_MULTIPLY] = "",
    [OP_GATHER] = "channels",
    [OP_RESHAPE] = "order",
    [OP_DROPOUT] = "probability per",
};

static const struct node defaults = {.window.counts_padding = true,
                                     .epsilon = 1e-5,
                                     .momentum = 0.1,
                                     .scale = 1,
                                     .order = {0, 1, 2}};

/* One or more values in a struct node. */
struct option {
    const char *key;
    size_t offset;
    enum { WHOLE, REAL, FLAG, WORD } kind;
    size_t count; /* Of a list. 0 for a single value. */
    double least, most;
    const char *const *words;
};

#define AT(member) offsetof(struct node, member)

static const struct option options[] = {
    {"kernel", AT(window.kernel), WHOLE, AXES, 1, MAX_LENGTH},
    {"stride", AT(window.stride), WHOLE, AXES, 1, MAX_LENGTH},
    {"dilation", AT(window.dilation), WHOLE, AXES, 1, MAX_STEP},
    {"padding", AT(window.padding), WHOLE, AXES, -MAX_LENGTH, MAX_LENGTH},
    {"step", AT(window.step), REAL, AXES, 0, MAX_STEP},
    {"mode", AT(window.mode), WORD, .words = modes},
    {"transposed", AT(window.transposed), FLAG},
    {"adaptive", AT(window.adaptive), FLAG},
    {"counts_padding", AT(window.counts_padding), FLAG},
    {"groups", AT(groups), WHOLE, 0, 1, MAX_LENGTH},
    {"epsilon", AT(epsilon), REAL, 0, FLT_MIN, FLT_MAX},
    {"momentum", AT(momentum), REAL, 0, -1, 1},
    {"frozen", AT(frozen), FLAG},
    {"scale", AT(scale), REAL, 0, -FLT_MAX, FLT_MAX},
    {"shift", AT(shift), REAL, 0, -FLT_MAX, FLT_MAX},
    {"function", AT(curve.function), WORD, .words = functions},
    {"alpha", AT(curve.alpha), REAL, 0, -FLT_MAX, FLT_MAX},
    {"beta", AT(curve.beta), REAL, 0, -FLT_MAX, FLT_MAX},
    {"order", AT(order), WHOLE, 3, 0, 2},
    {"probability", AT(probability), REAL, 0, 0, 1},
    {"per", AT(per), WORD, .words = units},
};

static bool read_value(const struct option *option, const json_t *json, void *to, size_t index)
{
    const double number = json_number_value(json);
    const bool is_within =
        json_is_number(json) && number >= option->least && number <= option->most;
    switch (option->kind) {
    case WHOLE:
        ((ptrdiff_t *)to)[index] = (ptrdiff_t)json_integer_value(json);
        return is_within && json_is_integer(json);
    case REAL:
        ((double *)to)[index] = number;
        return is_within;
    case FLAG:
        *(bool *)to = json_is_true(json);
        return json_is_boolean(json);
    default:
        for (unsigned i = 0; json_string_length(json) > 0 && option->words[i]; i++)
            if (strcmp(option->words[*(unsigned *)to = i], json_string_value(json)) == 0)
                return true;
        return false;
    }
}

/* Into `base` at the option's offset. Unless it is `needed`, an absent one leaves that as it is. */
static bool read_option(struct graph *graph, const json_t *object, struct option option, void *base,
                        bool needed)
{
    const json_t *json = json_object_get(object, option.key);
    if (!json)
        return !needed || graph_fail(graph, "it lacks '%s'", option.key);
    bool is_sound = json_array_size(json) == option.count;
    for (size_t i = 0; is_sound && i < max_size(option.count, 1); i++)
        is_sound = read_value(&option, option.count ? json_array_get(json, i) : json,
                              (char *)base + option.offset, i);
    return is_sound || graph_fail(graph, "its '%s' is not valid", option.key);
}

/* A list of up to `room` whole numbers. Gives their count. */
static size_t read_list(struct graph *graph, const json_t *object, const char *key, size_t *to,
                        size_t room, size_t least, size_t most)
{
    const json_t *list = json_object_get(object, key);
    const size_t count = json_array_size(list);
    if (!json_is_array(list) || count > room)
        graph_fail(graph, "its '%s' must be a list of at most %zu", key, room);
    else if (count > 0)
        read_option(graph, object,
                    (struct option){key, 0, WHOLE, count, (double)least, (double)most}, to, true);
    return graph->has_failed ? 0 : count;
}

static const char *text_in(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static void check_keys(struct graph *graph, const json_t *object, const char *common,
                       const char *own)
{
    const char *key;
    const json_t *value;
    json_object_foreach ((json_t *)object, key, value)
        if (!is_among(key, common) && !is_among(key, own))
            graph_fail(graph, "it has no option '%.80s'", key);
}

static void read_tensor(struct graph *graph, const json_t *json, json_t *indices)
{
    struct graph_tensor tensor = {0};
    const char *name = text_in(json, "name");
    if (!*name || strlen(name) >= sizeof tensor.name || json_object_get(indices, name))
        graph_fail(graph, "it needs a name of its own, of at most %zu bytes",
                   sizeof tensor.name - 1);
    append_text(tensor.name, sizeof tensor.name, "%s", name);
    check_keys(graph, json, "name shape role", "");
    read_option(graph, json, (struct option){"role", 0, WORD, .words = roles}, &tensor.role, true);
    tensor.rank = read_list(graph, json, "shape", tensor.shape,
                            tensor.role == TENSOR_COUNTER ? 0 : MAX_TENSOR_RANK, 1, INT32_MAX);
    if (json_object_set_new(indices, name, json_integer((json_int_t)graph->tensor_count)) != 0)
        graph_fail(graph, "it cannot be listed");
    graph_add_tensor(graph, tensor);
}

static void read_node_options(struct graph *graph, const json_t *json, const json_t *indices,
                              struct node *node)
{
    const bool slides = node->op >= OP_CONVOLUTION && node->op <= OP_AVERAGE_POOL &&
                        !json_is_true(json_object_get(json, "adaptive"));
    for (const struct option *option = options; option < options + COUNT_OF(options); option++)
        if (is_among(option->key, keys_of[node->op]))
            read_option(graph, json, *option, node,
                        is_among(option->key, slides ? "kernel" : "mode function probability"));
    if ((node->op == OP_PAD) != (node->window.mode >= PAD_ZEROS))
        graph_fail(graph, "its 'mode' is not valid");
    for (enum slot slot = 0; slot < SLOTS; slot++) {
        const json_t *index = json_object_get(indices, text_in(json, slots[slot]));
        if (index)
            node->tensors[slot] = graph->tensors[json_integer_value(index)];
        else if (json_object_get(json, slots[slot]))
            graph_fail(graph, "its '%s' is not among the tensors", slots[slot]);
    }
    const size_t listed = json_array_size(json_object_get(json, "channels"));
    if (json_object_get(json, "channels") &&
        (node->channels = graph_allocate(graph, listed, sizeof(size_t))))
        read_option(graph, json,
                    (struct option){"channels", 0, WHOLE, node->shape.channels, 0, MAX_LENGTH},
                    node->channels, true);
}

static void read_node(struct graph *graph, const json_t *json, const json_t *indices)
{
    struct node node = defaults, *sources[MAX_SOURCES];
    size_t numbers[MAX_SOURCES] = {0};
    while (node.op < OPS && strcmp(op_names[node.op], text_in(json, "op")) != 0)
        node.op++;
    if (node.op == OPS) {
        graph_fail(graph, "the engine has no operation '%.80s'", text_in(json, "op"));
        return;
    }
    check_keys(graph, json, "op name block sources shape", keys_of[node.op]);
    node.name = name_of("%s", text_in(json, "name"));
    node.block = graph->node_count > 0 ? graph->nodes[graph->node_count - 1]->block : 0;
    read_option(
        graph, json,
        (struct option){"block", 0, WHOLE, 0, (double)node.block, (double)graph->block_count - 1},
        &node.block, false);
    if (!read_option(graph, json, (struct option){"shape", 0, WHOLE, 3, 1, MAX_LENGTH}, numbers,
                     true))
        return;
    node.shape = (struct shape){numbers[0], numbers[1], numbers[2]};
    if (graph->node_count > 0)
        node.source_count =
            read_list(graph, json, "sources", numbers, MAX_SOURCES, 0, graph->node_count - 1);
    for (size_t i = 0; i < node.source_count; i++)
        sources[i] = graph->nodes[numbers[i]];
    node.sources = sources;
    if (!graph->has_failed)
        read_node_options(graph, json, indices, &node);
    graph_add(graph, node);
}

static void check_end(struct graph *graph, const json_t *json, const char *key, struct shape shape)
{
    size_t lengths[3] = {1, 1, 1};
    read_list(graph, json, key, lengths, COUNT_OF(lengths), 1, MAX_LENGTH);
    if (shape_elements((struct shape){lengths[0], lengths[1], lengths[2]}) != shape_elements(shape))
        graph_fail(graph, "its '%s' does not fit its nodes", key);
}

static void read_graph(struct graph *graph, const json_t *json, json_t *indices)
{
    const json_t *blocks = json_object_get(json, "blocks"),
                 *tensors = json_object_get(json, "tensors"),
                 *nodes = json_object_get(json, "nodes");
    if (json_integer_value(json_object_get(json, "version")) != VERSION)
        graph_fail(graph, "it is not of version %d; a later fedavg may read it", VERSION);
    if (json_array_size(blocks) == 0 || json_array_size(nodes) == 0 ||
        json_array_size(nodes) > MAX_NODES || json_array_size(tensors) > MAX_LISTED)
        graph_fail(graph, "it needs blocks, up to %d nodes and up to %d tensors", MAX_NODES,
                   MAX_LISTED);
    check_keys(graph, json, "version input output ending blocks tensors ties nodes", "");
    read_option(graph, json, (struct option){"ending", 0, WORD, .words = endings}, &graph->ending,
                false);
    for (size_t i = 0; !graph->has_failed && i < json_array_size(blocks); i++) {
        const char *name = json_string_value(json_array_get(blocks, i));
        graph_begin_block(graph, name ? name : "");
    }
    for (size_t i = 0; !graph->has_failed && i < json_array_size(tensors); i++) {
        read_tensor(graph, json_array_get(tensors, i), indices);
        if (graph->has_failed)
            error_prefix(graph->error, "tensor %zu", i);
    }
    for (size_t i = 0; !graph->has_failed && i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        read_node(graph, node, indices);
        if (graph->has_failed)
            error_prefix(graph->error, "node %zu (%.40s %.80s)", i, text_in(node, "op"),
                         text_in(node, "name"));
    }
    if (graph->has_failed)
        return;
    check_end(graph, json, "input", graph_input(graph));
    check_end(graph, json, "output", graph_output(graph));
}

struct graph *graph_from_json(const json_t *json, struct error *err)
{
    json_t *indices = json_or_fail(json_object(), err);
    struct graph *graph = indices ? graph_begin(err) : NULL;
    if (graph) {
        graph->json = json_incref((json_t *)json);
        read_graph(graph, json, indices);
        if (!(graph = graph_finish(graph)))
            error_prefix(err, "its graph");
    }
    json_decref(indices);
    return graph;
}

static json_t *value_json(const struct option *option, const void *from, size_t index)
{
    switch (option->kind) {
    case WHOLE:
        return json_integer(((const ptrdiff_t *)from)[index]);
    case REAL:
        return json_real(((const double *)from)[index]);
    case FLAG:
        return json_boolean(*(const bool *)from);
    default:
        return json_string(option->words[*(const unsigned *)from]);
    }
}

static json_t *list_json(struct option option, const void *from)
{
    json_t *list = json_array();
    for (size_t i = 0; i < option.count; i++)
        list = json_appended(list, value_json(&option, from, i));
    return list;
}

static json_t *numbers_json(const size_t *numbers, size_t count)
{
    return list_json((struct option){.kind = WHOLE, .count = count}, numbers);
}

static json_t *shape_json(struct shape shape, bool as_row)
{
    return numbers_json((size_t[]){shape.channels, shape.height, shape.width},
                        as_row && shape_positions(shape) == 1 ? 1 : 3);
}

static json_t *node_json(const struct node *node)
{
    size_t sources[MAX_SOURCES];
    for (size_t i = 0; i < node->source_count; i++)
        sources[i] = node->sources[i]->index;
    json_t *json =
        json_pack("{ss ss sI so so}", "op", op_names[node->op], "name", node->name.text, "block",
                  (json_int_t)node->block, "sources", numbers_json(sources, node->source_count),
                  "shape", shape_json(node->shape, false));
    int failures = node->channels
                       ? json_object_set_new(json, "channels",
                                             numbers_json(node->channels, node->shape.channels))
                       : 0;
    for (const struct option *option = options; option < options + COUNT_OF(options); option++) {
        const void *from = (const char *)node + option->offset;
        if (is_among(option->key, keys_of[node->op]))
            failures |= json_object_set_new(json, option->key,
                                            option->count ? list_json(*option, from)
                                                          : value_json(option, from, 0));
    }
    for (enum slot slot = 0; slot < SLOTS; slot++)
        if (node->tensors[slot])
            failures |=
                json_object_set_new(json, slots[slot], json_string(node->tensors[slot]->name));
    return json_keep_if(json, failures == 0);
}

json_t *graph_to_json(const struct graph *graph, struct error *err)
{
    if (graph->json)
        return json_incref(graph->json);
    json_t *blocks = json_array(), *tensors = json_array(), *nodes = json_array();
    for (size_t i = 0; i < graph->block_count; i++)
        blocks = json_appended(blocks, json_string(graph->blocks[i].text));
    for (size_t i = 0; i < graph->tensor_count; i++) {
        const struct graph_tensor *tensor = graph->tensors[i];
        tensors = json_appended(tensors, json_pack("{ss so ss}", "name", tensor->name, "shape",
                                                   numbers_json(tensor->shape, tensor->rank),
                                                   "role", roles[tensor->role]));
    }
    for (size_t i = 0; i < graph->node_count; i++)
        nodes = json_appended(nodes, node_json(graph->nodes[i]));
    return json_build(err, "{si so so so so so}", "version", VERSION, "input",
                      shape_json(graph_input(graph), true), "output",
                      shape_json(graph_output(graph), true), "blocks", blocks, "tensors", tensors,
                      "nodes", nodes);
}
