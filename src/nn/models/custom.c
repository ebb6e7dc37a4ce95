/* A model from a list of layers, named as in the equivalent nn.Sequential.
 *
 * Each layer is a JSON object with its "type", its options, and the "line" it came from. The list
 * may come from a checkpoint, so nothing about it is taken on trust. */
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "nn/build.h"
#include "nn/model.h"

enum { MAX_NESTING = 4, MAX_CHANNELS = 1 << 16, MAX_SIDE = 64 };

/* A place in a list of layers. */
struct cursor {
    struct network *network;
    const struct model_options *options;
    const json_t *list;
    size_t index, nesting;
    struct name prefix;
    bool *located; /* The error already names its line. */
};

struct layer_kind {
    const char *type;
    const char *options; /* Each followed by a space. */
    struct value *(*add)(struct cursor *cursor, struct value *x);
    enum activation activation;
};

static const struct layer_kind *kind_at(const struct cursor *cursor, size_t ahead);
static struct value *add_list(struct cursor cursor, struct value *x);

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
    build_fail(cursor->network, "needs '%s', a whole number from %zu to %zu", key, least, most);
    return max_size(least, 1);
}

static bool flag_option(struct cursor *cursor, const char *key, bool fallback)
{
    const json_t *given = option(cursor, key);
    if (given && !json_is_boolean(given))
        build_fail(cursor->network, "'%s' must be true or false", key);
    return given ? json_is_true(given) : fallback;
}

static struct window window_option(struct cursor *cursor, bool pooling)
{
    size_t side = whole_option(cursor, "kernel", pooling ? 2 : 3, 1, MAX_SIDE);
    return square(side, whole_option(cursor, "stride", pooling ? side : 1, 1, MAX_SIDE),
                  whole_option(cursor, "padding", 0, 0, MAX_SIDE));
}

static struct name name_here(const struct cursor *cursor)
{
    return name_of("%s%zu", cursor->prefix.text, cursor->index);
}

static struct value *add_plain_activation(struct cursor *cursor, struct value *x)
{
    return add_activation(cursor->network, x, NULL, kind_at(cursor, 0)->activation);
}

static bool comes(const struct cursor *cursor, size_t ahead, const char *type)
{
    const struct layer_kind *kind = kind_at(cursor, ahead);
    return kind && strcmp(kind->type, type) == 0;
}

/* Whether it is a plain 2x2 max pooling, which a convolution can take in. */
static bool plain_pool_comes(const struct cursor *cursor, size_t ahead)
{
    if (!comes(cursor, ahead, "max_pool"))
        return false;
    const json_t *pool = json_array_get(cursor->list, cursor->index + ahead);
    size_t plain = 1 + (json_object_get(pool, "line") != NULL) +
                   (json_integer_value(json_object_get(pool, "kernel")) == 2) +
                   (json_integer_value(json_object_get(pool, "stride")) == 2);
    return json_object_size(pool) == plain;
}

static struct value *add_conv(struct cursor *cursor, struct value *x)
{
    bool depthwise = flag_option(cursor, "depthwise", false);
    bool identity = flag_option(cursor, "identity", false);
    if (depthwise && identity)
        return build_fail(cursor->network, "'identity' does not go with 'depthwise'");
    struct convolution_options options = {
        .name = name_here(cursor),
        .outputs = whole_option(cursor, "channels", depthwise ? x->channels : 0, 1, MAX_CHANNELS),
        .window = window_option(cursor, false),
        .bias = flag_option(cursor, "bias", true),
        .depthwise = depthwise,
    };
    /* An output too small to pool is left for the pooling layer to report, with its own line. */
    const bool poolable = min_size(x->height, x->width) + 2 * options.window.padding >=
                          options.window.height + options.window.stride;
    /* A rising curve may as well follow the maximum, on a quarter of the values. */
    const bool curve_waits = comes(cursor, 1, "tanh");
    const size_t pool_ahead = comes(cursor, 1, "relu") || curve_waits ? 2 : 1;
    if (poolable && plain_pool_comes(cursor, pool_ahead))
        options.then = pool_ahead == 2 && !curve_waits ? THEN_RELU_AND_POOL : THEN_POOL;
    const size_t weight = cursor->network->parameter_count;
    x = add_convolution(cursor->network, x, options);
    if (x)
        cursor->network->parameters[weight]->initializer.identity = identity;
    if (curve_waits && options.then != THEN_NOTHING)
        x = add_activation(cursor->network, x, NULL, TANH);
    cursor->index += x && options.then != THEN_NOTHING ? pool_ahead : 0;
    return x;
}

static struct value *add_dense(struct cursor *cursor, struct value *x)
{
    return add_linear(
        cursor->network, x,
        (struct convolution_options){
            name_here(cursor),
            whole_option(cursor, "features", cursor->options->classes, 1, MAX_CHANNELS),
            .bias = flag_option(cursor, "bias", true)});
}

static struct value *add_norm(struct cursor *cursor, struct value *x)
{
    const struct layer_kind *next = kind_at(cursor, 1);
    enum activation activation = next ? next->activation : IDENTITY;
    const struct name name = name_here(cursor);
    x = comes(cursor, 0, "batch_norm")
            ? add_batch_norm(cursor->network, x, name, NULL, activation)
            : add_group_norm(
                  cursor->network, x, name,
                  whole_option(cursor, "groups", usual_groups(x->channels), 1, MAX_CHANNELS), NULL,
                  activation);
    cursor->index += x && activation != IDENTITY;
    return x;
}

static struct value *add_pool(struct cursor *cursor, struct value *x)
{
    const char *type = kind_at(cursor, 0)->type;
    const struct window whole = {x->height, x->width, 1, 0},
                        window = starts_with(type, "global") ? whole : window_option(cursor, true);
    return ends_with(type, "max_pool") ? add_max_pool(cursor->network, x, window, false)
                                       : add_average_pool(cursor->network, x, window);
}

static struct value *add_drop(struct cursor *cursor, struct value *x)
{
    const json_t *given = option(cursor, "p");
    if (given && !json_is_number(given))
        return build_fail(cursor->network, "'p' must be a number");
    double own = given ? json_number_value(given) : 0.5;
    return add_dropout(cursor->network, x, unless_negative(cursor->options->dropout, own), false);
}

/* A linear layer flattens by itself; this only takes up its number in the sequence. */
static struct value *add_flatten(struct cursor *cursor, struct value *x)
{
    if (value_positions(x) > 1 &&
        (comes(cursor, 1, "batch_norm") || comes(cursor, 1, "group_norm")))
        return build_fail(cursor->network, "put the %s before the flatten, or after a linear",
                          kind_at(cursor, 1)->type);
    return x;
}

static struct value *add_branch(const struct cursor *cursor, const char *key, struct value *x)
{
    struct cursor inner = *cursor;
    inner.list = option(cursor, key);
    inner.index = 0;
    inner.nesting++;
    inner.prefix = name_of("%s.%s.", name_here(cursor).text, key);
    if (!json_is_array(inner.list))
        return build_fail(cursor->network, "'%s' must be a list of layers", key);
    /* Both branches send x a gradient, and a norm cannot add its own to the other's. */
    if (!comes(&inner, 0, "conv"))
        x = add_activation(cursor->network, x, NULL, IDENTITY);
    return add_list(inner, x);
}

static struct value *add_residual(struct cursor *cursor, struct value *x)
{
    if (cursor->nesting == MAX_NESTING)
        return build_fail(cursor->network, "residual blocks nest at most %d deep", MAX_NESTING);
    x = in_blocks(cursor->network, x);
    struct value *body = add_branch(cursor, "body", x);
    struct value *shortcut = option(cursor, "shortcut") ? add_branch(cursor, "shortcut", x) : x;
    const struct layer_kind *next = kind_at(cursor, 1);
    enum activation activation = next ? next->activation : IDENTITY;
    x = add_activation(cursor->network, body, shortcut, activation);
    cursor->index += x && activation != IDENTITY;
    return x;
}

static const struct layer_kind kinds[] = {
    {"conv", "channels kernel stride padding bias depthwise identity", add_conv, IDENTITY},
    {"linear", "features bias", add_dense, IDENTITY},
    {"batch_norm", "", add_norm, IDENTITY},
    {"group_norm", "groups", add_norm, IDENTITY},
    {"relu", "", add_plain_activation, RELU},
    {"silu", "", add_plain_activation, SILU},
    {"gelu", "", add_plain_activation, GELU},
    {"sigmoid", "", add_plain_activation, SIGMOID},
    {"tanh", "", add_plain_activation, TANH},
    {"max_pool", "kernel stride padding", add_pool, IDENTITY},
    {"avg_pool", "kernel stride padding", add_pool, IDENTITY},
    {"global_avg_pool", "", add_pool, IDENTITY},
    {"global_max_pool", "", add_pool, IDENTITY},
    {"dropout", "p", add_drop, IDENTITY},
    {"flatten", "", add_flatten, IDENTITY},
    {"residual", "body shortcut", add_residual, IDENTITY},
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
        build_fail(cursor->network, "no such layer; there are");
        for (size_t i = 0; i < COUNT_OF(kinds); i++)
            error_append(cursor->network->build_error, "%s %s", i ? "," : "", kinds[i].type);
        return false;
    }
    const char *key;
    const json_t *value;
    json_object_foreach (json_array_get(cursor->list, cursor->index), key, value)
        if (!is_among(key, "type line") && !is_among(key, kind->options))
            return strchr(key, ':')
                       ? build_fail(cursor->network, "'%s' needs a space after its colon", key)
                       : build_fail(cursor->network, "no option '%s'; it takes: %s", key,
                                    *kind->options ? kind->options : "none");
    return true;
}

static void locate_error(const struct cursor *cursor)
{
    if (!*cursor->located)
        error_prefix(cursor->network->build_error, "line %lld of the config, layer %s (%s)",
                     json_integer_value(option(cursor, "line")), name_here(cursor).text,
                     type_at(cursor, 0));
    *cursor->located = true;
}

static struct value *add_list(struct cursor cursor, struct value *x)
{
    /* Layers that an earlier one took in are still checked, and still count as blocks. */
    for (size_t reached = 0; x && reached < json_array_size(cursor.list); reached++) {
        struct cursor here = cursor;
        here.index = reached;
        if (cursor.nesting == 0)
            begin_block(cursor.network, "");
        if (!cursor.network->build_failed && check_layer(&here) && reached == cursor.index) {
            x = kind_at(&cursor, 0)->add(&cursor, x);
            cursor.index++;
        }
        if (cursor.network->build_failed) {
            locate_error(&here);
            return NULL;
        }
    }
    return x;
}

static struct value *build(struct network *network, const struct model_options *options)
{
    bool located = false;
    struct cursor cursor = {network, options, options->layers, .located = &located};
    if (json_array_size(options->layers) == 0)
        return build_fail(network, "it needs a list of 'layers'");
    struct value *x = add_list(cursor, &network->input);
    if (x && (x->channels != options->classes || value_positions(x) != 1)) {
        build_fail(network,
                   "the model ends in %zux%zux%zu values, but there are %zu classes; end "
                   "it with a linear layer, whose features default to that",
                   x->channels, x->height, x->width, options->classes);
        cursor.index = json_array_size(cursor.list) - 1;
        locate_error(&cursor);
        return NULL;
    }
    return x;
}

const struct model custom_model = {.name = "custom", .build = build};
