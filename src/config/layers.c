/* The `layers` key. Its form is checked here; what the layers mean is the model's business. */
#include <math.h>
#include <string.h>

#include "base/json.h"
#include "config/layers.h"

/* Aliases can make a short file describe a vast list, or one that contains itself. */
enum { MAX_VALUES = 20000, MAX_DEPTH = 8 };

struct conversion {
    yaml_document_t *document;
    size_t values, depth, *line;
    struct error *err;
};

static bool convert_list(struct conversion *conversion, const yaml_node_t *list, json_t *into);

static bool visit(struct conversion *conversion, const yaml_node_t *node)
{
    *conversion->line = yaml_line(node);
    return (++conversion->values <= MAX_VALUES && conversion->depth <= MAX_DEPTH) ||
           fail_usage(conversion->err, "layers expands to more than %d values or %d levels",
                      MAX_VALUES, MAX_DEPTH);
}

static json_t *convert_scalar(const char *text)
{
    double number;
    bool flag;
    if (parse_number(text, &number))
        return number == floor(number) && fabs(number) < 1e15 ? json_integer((json_int_t)number)
                                                              : json_real(number);
    return parse_flag(text, &flag) ? json_boolean(flag) : json_string(text);
}

static bool convert_options(struct conversion *conversion, const yaml_node_t *options,
                            json_t *layer);

/* YAML's "<<: *other" lends the options that the layer does not set itself. */
static bool merge_options(struct conversion *conversion, const yaml_node_t *options, json_t *layer)
{
    if (options->type != YAML_MAPPING_NODE)
        return fail_usage(conversion->err, "'<<' takes one mapping of options");
    json_t *lent = json_object();
    conversion->depth++;
    const bool merged =
        convert_options(conversion, options, lent) &&
        (json_object_update_missing(layer, lent) == 0 || fail_memory(conversion->err));
    conversion->depth--;
    json_decref(lent);
    return merged;
}

static bool convert_option(struct conversion *conversion, const yaml_node_pair_t *pair,
                           json_t *layer, const yaml_node_t **to_merge)
{
    const yaml_node_t *name = yaml_document_get_node(conversion->document, pair->key);
    const yaml_node_t *value = yaml_document_get_node(conversion->document, pair->value);
    const char *key = yaml_text(name);
    if (!visit(conversion, name))
        return false;
    const bool merges = key && strcmp(key, "<<") == 0;
    if (!key || json_object_get(layer, key) || (merges && *to_merge))
        return fail_usage(conversion->err, "a layer cannot take '%.80s' here, or twice",
                          key ? key : "");
    if (merges) {
        *to_merge = value;
        return true;
    }
    json_t *option = yaml_text(value) ? convert_scalar(yaml_text(value)) : json_array();
    if (json_object_set_new(layer, key, option) != 0)
        return fail_memory(conversion->err);
    return yaml_text(value) || convert_list(conversion, value, option);
}

static bool convert_options(struct conversion *conversion, const yaml_node_t *options,
                            json_t *layer)
{
    const yaml_node_t *to_merge = NULL;
    for (const yaml_node_pair_t *pair = options->data.mapping.pairs.start;
         pair < options->data.mapping.pairs.top; pair++)
        if (!convert_option(conversion, pair, layer, &to_merge))
            return false;
    return !to_merge || merge_options(conversion, to_merge, layer);
}

/* A layer is "type", or "type: {option: value, ...}". */
static bool convert_layer(struct conversion *conversion, const yaml_node_t *node, json_t *into)
{
    const yaml_node_t *type = node, *options = NULL;
    if (!visit(conversion, node))
        return false;
    if (node->type == YAML_MAPPING_NODE &&
        node->data.mapping.pairs.top - node->data.mapping.pairs.start == 1) {
        type = yaml_document_get_node(conversion->document, node->data.mapping.pairs.start->key);
        options =
            yaml_document_get_node(conversion->document, node->data.mapping.pairs.start->value);
        options = yaml_text(options) && !*yaml_text(options) ? NULL : options;
    }
    if (!yaml_text(type) || (options && options->type != YAML_MAPPING_NODE))
        return fail_usage(conversion->err, "write a layer as '- relu', '- dropout: {p: 0.2}' or '- "
                                           "conv: {channels: 32, kernel: 3}'");
    json_t *layer =
        json_pack("{ss sI}", "type", yaml_text(type), "line", (json_int_t)yaml_line(node));
    if (json_array_append_new(into, layer) != 0)
        return fail_memory(conversion->err);
    return !options || convert_options(conversion, options, layer);
}

static bool convert_list(struct conversion *conversion, const yaml_node_t *list, json_t *into)
{
    if (list->type != YAML_SEQUENCE_NODE)
        return fail_usage(conversion->err, "expected a list of layers");
    conversion->depth++;
    for (const yaml_node_item_t *item = list->data.sequence.items.start;
         item < list->data.sequence.items.top; item++)
        if (!convert_layer(conversion, yaml_document_get_node(conversion->document, *item), into))
            return false;
    conversion->depth--;
    return true;
}

json_t *layers_from_yaml(yaml_document_t *document, const yaml_node_t *list, size_t *line,
                         struct error *err)
{
    json_t *layers = json_array();
    if (convert_list(&(struct conversion){document, .line = line, .err = err}, list, layers))
        return layers;
    json_decref(layers);
    return NULL;
}

static bool refuse_text(const struct key *key, void *field, struct written value, struct error *err)
{
    (void)field;
    (void)value;
    return fail_usage(err, "%s must be a list, as in [flatten, linear]", key->name);
}

static void remove_lines(json_t *layers)
{
    size_t index;
    const char *key;
    json_t *layer, *option;
    json_array_foreach (layers, index, layer) {
        json_object_del(layer, "line");
        json_object_foreach (layer, key, option)
            remove_lines(option);
    }
}

/* Without the lines: a comment added to the file does not make another model. */
static json_t *layers_to_json(const struct key *key, const void *field)
{
    (void)key;
    const json_t *layers = *(json_t *const *)field;
    json_t *copy = layers ? json_deep_copy(layers) : json_array();
    remove_lines(copy);
    return copy;
}

const struct key_type layers_type = {refuse_text, layers_to_json, release_json};
