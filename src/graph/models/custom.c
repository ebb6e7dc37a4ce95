/* A model from a list of layers, named as in the equivalent nn.Sequential.
 *
 * Each layer is a JSON object with its "type", its options, and the "line" it came from. The list
 * may come from a checkpoint, so nothing about it is taken on trust. */
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "graph/model.h"

enum { MAX_NESTING = 4, MAX_CHANNELS = 1 << 16, MAX_SIDE = 64 };

/* A place in a list of layers. */
struct cursor {
    struct graph *graph;
    const struct model_options *options;
    const json_t *list;
    size_t index, nesting;
    struct name prefix;
    bool *located; /* The error already names its line. */
};

struct layer_kind {
    const char *type;
    const char *options; /* Each followed by a space. */
    struct node *(*add)(struct cursor *cursor, struct node *x);
    enum activation activation;
};

static const struct layer_kind *kind_at(const struct cursor *cursor, size_t ahead);
static struct node *add_list(struct cursor cursor, struct node *x);

static const json_t *option(const struct cursor *cursor, const char *key)
{
    return json_object_get(json_array_get(cursor->list, cursor->index), key);
}

/* With a `fallback` below `least` the option is required. A wrong one fails the build. */
static size_t whole_option(struct cursor *cursor, const char *key, size_t fallback, size_t least,
                           size_t most)
{
    const json_t *given = option(cursor, key);
    size_t value = given ? (size_t)json_integer_value(given) : fallback;
    if ((!given || json_is_integer(given)) && value >= least && value <= most)
        return value;
    graph_fail(cursor->graph, "needs '%s', a whole number from %zu to %zu", key, least, most);
    return max_size(least, 1);
}

static bool flag_option(struct cursor *cursor, const char *key, bool fallback)
{
    const json_t *given = option(cursor, key);
    if (given && !json_is_boolean(given))
        graph_fail(cursor->graph, "'%s' must be true or false", key);
    return given ? json_is_true(given) : fallback;
}

static struct square window_option(struct cursor *cursor, bool pooling)
{
    const size_t side = whole_option(cursor, "kernel", pooling ? 2 : 3, 1, MAX_SIDE);
    return (struct square){side, whole_option(cursor, "stride", pooling ? side : 1, 1, MAX_SIDE),
                           whole_option(cursor, "padding", 0, 0, MAX_SIDE)};
}

static struct name name_here(const struct cursor *cursor)
{
    return name_of("%s%zu", cursor->prefix.text, cursor->index);
}

static struct node *add_plain_activation(struct cursor *cursor, struct node *x)
{
    return add_activation(cursor->graph, x, kind_at(cursor, 0)->activation);
}

static bool comes(const struct cursor *cursor, size_t ahead, const char *type)
{
    const struct layer_kind *kind = kind_at(cursor, ahead);
    return kind && strcmp(kind->type, type) == 0;
}

static struct node *add_conv(struct cursor *cursor, struct node *x)
{
    bool depthwise = flag_option(cursor, "depthwise", false);
    bool identity = flag_option(cursor, "identity", false);
    if (depthwise && identity)
        return graph_fail(cursor->graph, "'identity' does not go with 'depthwise'");
    struct convolution_options options = {
        .name = name_here(cursor),
        .outputs =
            whole_option(cursor, "channels", depthwise ? x->shape.channels : 0, 1, MAX_CHANNELS),
        .window = window_option(cursor, false),
        .bias = flag_option(cursor, "bias", true),
        .depthwise = depthwise,
    };
    x = add_convolution(cursor->graph, x, options);
    if (x)
        x->tensors[AT_WEIGHT]->initializer.identity = identity;
    return x;
}

static struct node *add_dense(struct cursor *cursor, struct node *x)
{
    return add_linear(
        cursor->graph, x,
        (struct convolution_options){
            name_here(cursor),
            whole_option(cursor, "features", cursor->options->classes, 1, MAX_CHANNELS),
            .bias = flag_option(cursor, "bias", true)});
}

static struct node *add_norm(struct cursor *cursor, struct node *x)
{
    if (comes(cursor, 0, "batch_norm"))
        return add_batch_norm(cursor->graph, x, name_here(cursor));
    return add_group_norm(
        cursor->graph, x, name_here(cursor),
        option(cursor, "groups") ? whole_option(cursor, "groups", 0, 1, MAX_CHANNELS) : 0);
}

static struct node *add_pooling(struct cursor *cursor, struct node *x)
{
    const char *type = kind_at(cursor, 0)->type;
    const enum op op = ends_with(type, "max_pool") ? OP_MAX_POOL : OP_AVERAGE_POOL;
    return starts_with(type, "global")
               ? add_global_pool(cursor->graph, op, x)
               : add_pool(cursor->graph, op, x, window_option(cursor, true));
}

static struct node *add_drop(struct cursor *cursor, struct node *x)
{
    const json_t *given = option(cursor, "p");
    if (given && !json_is_number(given))
        return graph_fail(cursor->graph, "'p' must be a number");
    double own = given ? json_number_value(given) : 0.5;
    return add_dropout(cursor->graph, x, unless_negative(cursor->options->dropout, own), false);
}

/* A linear layer flattens by itself; this only takes up its number in the sequence. */
static struct node *add_flatten(struct cursor *cursor, struct node *x)
{
    if (shape_positions(x->shape) > 1 &&
        (comes(cursor, 1, "batch_norm") || comes(cursor, 1, "group_norm")))
        return graph_fail(cursor->graph, "put the %s before the flatten, or after a linear",
                          kind_at(cursor, 1)->type);
    return x;
}

static struct node *add_branch(const struct cursor *cursor, const char *key, struct node *x)
{
    struct cursor inner = *cursor;
    inner.list = option(cursor, key);
    inner.index = 0;
    inner.nesting++;
    inner.prefix = name_of("%s.%s.", name_here(cursor).text, key);
    if (!json_is_array(inner.list))
        return graph_fail(cursor->graph, "'%s' must be a list of layers", key);
    return add_list(inner, x);
}

static struct node *add_residual(struct cursor *cursor, struct node *x)
{
    if (cursor->nesting == MAX_NESTING)
        return graph_fail(cursor->graph, "residual blocks nest at most %d deep", MAX_NESTING);
    struct node *body = add_branch(cursor, "body", x);
    struct node *shortcut = option(cursor, "shortcut") ? add_branch(cursor, "shortcut", x) : x;
    return add_pair(cursor->graph, OP_ADD, body, shortcut);
}

static const struct layer_kind kinds[] = {
    {"conv", "channels kernel stride padding bias depthwise identity", add_conv},
    {"linear", "features bias", add_dense},
    {"batch_norm", "", add_norm},
    {"group_norm", "groups", add_norm},
    {"relu", "", add_plain_activation, RELU},
    {"silu", "", add_plain_activation, SILU},
    {"gelu", "", add_plain_activation, GELU},
    {"sigmoid", "", add_plain_activation, SIGMOID},
    {"tanh", "", add_plain_activation, TANH},
    {"max_pool", "kernel stride padding", add_pooling},
    {"avg_pool", "kernel stride padding", add_pooling},
    {"global_avg_pool", "", add_pooling},
    {"global_max_pool", "", add_pooling},
    {"dropout", "p", add_drop},
    {"flatten", "", add_flatten},
    {"residual", "body shortcut", add_residual},
};

static const char *type_at(const struct cursor *cursor, size_t ahead)
{
    const json_t *layer = json_array_get(cursor->list, cursor->index + ahead);
    const char *type = json_string_value(json_object_get(layer, "type"));
    return type ? type : "";
}

static const struct layer_kind *kind_at(const struct cursor *cursor, size_t ahead)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (strcasecmp(kinds[i].type, type_at(cursor, ahead)) == 0)
            return &kinds[i];
    return NULL;
}

static bool check_layer(const struct cursor *cursor)
{
    const struct layer_kind *kind = kind_at(cursor, 0);
    if (!kind) {
        graph_fail(cursor->graph, "no such layer; there are");
        for (size_t i = 0; i < COUNT_OF(kinds); i++)
            error_append(cursor->graph->error, "%s %s", i ? "," : "", kinds[i].type);
        return false;
    }
    const char *key;
    const json_t *value;
    json_object_foreach (json_array_get(cursor->list, cursor->index), key, value)
        if (!is_among(key, "type line") && !is_among(key, kind->options))
            return strchr(key, ':')
                       ? graph_fail(cursor->graph, "'%s' needs a space after its colon", key)
                       : graph_fail(cursor->graph, "no option '%s'; it takes: %s", key,
                                    *kind->options ? kind->options : "none");
    return true;
}

static void locate_error(const struct cursor *cursor)
{
    if (!*cursor->located)
        error_prefix(cursor->graph->error, "line %lld of the config, layer %s (%s)",
                     json_integer_value(option(cursor, "line")), name_here(cursor).text,
                     type_at(cursor, 0));
    *cursor->located = true;
}

static struct node *add_list(struct cursor cursor, struct node *x)
{
    for (; x && cursor.index < json_array_size(cursor.list); cursor.index++) {
        if (cursor.nesting == 0)
            graph_begin_block(cursor.graph, "");
        if (!cursor.graph->has_failed && check_layer(&cursor))
            x = kind_at(&cursor, 0)->add(&cursor, x);
        if (cursor.graph->has_failed) {
            locate_error(&cursor);
            return NULL;
        }
    }
    return x;
}

static void build(struct graph *graph, const struct model_options *options)
{
    bool located = false;
    if (json_array_size(options->layers) == 0)
        graph_fail(graph, "it needs a list of 'layers'");
    add_list((struct cursor){graph, options, options->layers, .located = &located},
             graph->nodes[0]);
}

const struct model custom_model = {.name = "custom", .build = build};
