#include "config/yaml.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/json.h"
#include "config/layers.h"
#include "config/tags.h"
#include "storage/file.h"

enum { MAX_NESTING = 32, MAX_ANCHORS = 1000, MAX_TREE_VALUES = 100000 };

struct source {
    const uint8_t *text;
    size_t size;
    size_t line; /* Of the fault, once there is one. */
};

static bool line_has_tab_indent(const struct source *source, size_t wanted)
{
    size_t at = 0;
    for (size_t line = 1; line < wanted && at < source->size; at++)
        line += source->text[at] == '\n';
    while (at < source->size && source->text[at] == ' ')
        at++;
    return at < source->size && source->text[at] == '\t';
}

static bool fail_parsing(const yaml_parser_t *parser, struct source *source, struct error *err)
{
    const char *problem = parser->problem ? parser->problem : "out of memory";
    source->line = parser->problem_mark.line + 1;
    if (parser->error == YAML_READER_ERROR) {
        for (size_t at = 0; at < min_size(parser->problem_offset, source->size); at++)
            source->line += source->text[at] == '\n';
        return fail_usage(err, "%s; save the file as UTF-8 text", problem);
    }
    if (strstr(problem, "expected ':'")) {
        source->line = parser->context_mark.line + 1;
        return fail_usage(err, "expected 'key: value', with a plain space after the colon");
    }
    if (strstr(problem, "cannot start any token") && !line_has_tab_indent(source, source->line))
        return fail_usage(
            err, "YAML cannot start a word with `, @ or %%; remove it, or put the value in quotes");
    if (line_has_tab_indent(source, source->line))
        return fail_usage(err, "a tab indents this line; YAML allows only spaces");
    if (parser->context && parser->context_mark.line != parser->problem_mark.line)
        return fail_usage(err, "%s %s from line %zu", problem, parser->context,
                          parser->context_mark.line + 1);
    return fail_usage(err, "%s%s", problem,
                      strstr(problem, "mapping values")
                          ? "; check the indentation, and that "
                            "each key is followed by a colon and a plain (not a no-break) space"
                          : "");
}

static bool start_parser(yaml_parser_t *parser, const struct source *source, struct error *err)
{
    if (!yaml_parser_initialize(parser))
        return fail_memory(err);
    yaml_parser_set_input_string(parser, source->text, source->size);
    return true;
}

static bool has_anchor(const yaml_event_t *event)
{
    return (event->type == YAML_SCALAR_EVENT && event->data.scalar.anchor) ||
           (event->type == YAML_SEQUENCE_START_EVENT && event->data.sequence_start.anchor) ||
           (event->type == YAML_MAPPING_START_EVENT && event->data.mapping_start.anchor);
}

/* libyaml takes quadratic time over deep nesting and many anchors, so a first pass limits both. */
static bool check_stream(struct source *source, struct error *err)
{
    yaml_parser_t parser;
    if (!start_parser(&parser, source, err))
        return false;
    int depth = 0, anchors = 0, documents = 0;
    bool sound = true;
    for (yaml_event_type_t type = YAML_NO_EVENT; sound && type != YAML_STREAM_END_EVENT;) {
        yaml_event_t event;
        if (!yaml_parser_parse(&parser, &event)) {
            sound = fail_parsing(&parser, source, err);
            break;
        }
        type = event.type;
        source->line = event.start_mark.line + 1;
        depth += type == YAML_SEQUENCE_START_EVENT || type == YAML_MAPPING_START_EVENT;
        depth -= type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT;
        documents += type == YAML_DOCUMENT_START_EVENT;
        anchors += has_anchor(&event);
        bool is_scalar = type == YAML_SCALAR_EVENT;
        if (depth > MAX_NESTING || anchors > MAX_ANCHORS)
            sound = fail_usage(err, "more than %d levels of nesting or %d anchors", MAX_NESTING,
                               MAX_ANCHORS);
        else if (is_scalar && documents > 1 && event.data.scalar.length > 0)
            sound =
                fail_usage(err, "a second YAML document starts above; remove the '---' before it");
        else if (is_scalar && strlen((char *)event.data.scalar.value) != event.data.scalar.length)
            sound = fail_usage(err, "a value holds a NUL character");
        yaml_event_delete(&event);
    }
    yaml_parser_delete(&parser);
    return sound;
}

static bool load(struct source *source, yaml_document_t *document, struct error *err)
{
    yaml_parser_t parser;
    if (!check_stream(source, err) || !start_parser(&parser, source, err))
        return false;
    bool loaded = yaml_parser_load(&parser, document) || fail_parsing(&parser, source, err);
    yaml_parser_delete(&parser);
    return loaded;
}

static bool is_null(const yaml_node_t *node)
{
    const char *text = yaml_text(node);
    return text && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           (!*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0);
}

static bool set_list(struct config *config, const struct key *key, yaml_document_t *document,
                     const yaml_node_t *list, struct error *err)
{
    const yaml_node_item_t *items = list->data.sequence.items.start;
    size_t count = (size_t)(list->data.sequence.items.top - items);
    const char **words = allocate(count, sizeof *words, err);
    bool set = words != NULL;
    for (size_t i = 0; set && i < count; i++)
        set = (words[i] = yaml_text(yaml_document_get_node(document, items[i]))) ||
              fail_usage(err, "%s takes a flat list", key->name);
    set = set && key_set(key, config, (struct written){words, count, .is_list = true}, err);
    free(words);
    return set;
}

static bool set_key(struct config *config, const struct key *key, yaml_document_t *document,
                    const yaml_node_t *value, const char *folder, size_t *line, struct error *err)
{
    if (key->type == &layers_type) {
        json_decref(config->layers);
        return (config->layers = layers_from_yaml(document, value, line, err));
    }
    if (key->type == &tags_type)
        return tags_from_yaml(config, document, value, err);
    if (value->type == YAML_SEQUENCE_NODE)
        return set_list(config, key, document, value, err);
    const char *text = yaml_text(value);
    if (!text)
        return fail_usage(err, "%s takes a value, not a mapping; the file is flat", key->name);
    return key_set(key, config, (struct written){&text, 1, .folder = folder}, err);
}

static bool read_pair(struct config *config, yaml_document_t *document, const yaml_node_t *root,
                      const yaml_node_pair_t *pair, const char *folder, size_t *line,
                      struct error *err)
{
    const yaml_node_t *name = yaml_document_get_node(document, pair->key);
    const yaml_node_t *value = yaml_document_get_node(document, pair->value);
    *line = yaml_line(name);
    const struct key *key = key_named(yaml_text(name) ? yaml_text(name) : "", err);
    if (!key)
        return false;
    for (const yaml_node_pair_t *earlier = root->data.mapping.pairs.start; earlier < pair;
         earlier++) {
        const yaml_node_t *other = yaml_document_get_node(document, earlier->key);
        if (strcmp((const char *)other->data.scalar.value, key->name) == 0)
            return fail_usage(err, "%s is already set on line %zu; keep one", key->name,
                              yaml_line(other));
    }
    /* Where the default is "nothing", an empty value says the same. Elsewhere it is a slip. */
    if (is_null(value))
        return !key->fallback || strcmp(key->fallback, "none") == 0 ||
               fail_usage(err, "%s has no value; give one, or remove the line to get %s", key->name,
                          key->fallback);
    return set_key(config, key, document, value, folder, line, err);
}

static bool read_mapping(struct config *config, yaml_document_t *document, const char *folder,
                         size_t *line, struct error *err)
{
    const yaml_node_t *root = yaml_document_get_root_node(document);
    if (!root || is_null(root))
        return true;
    *line = yaml_line(root);
    if (root->type != YAML_MAPPING_NODE)
        return fail_usage(err,
                          "expected lines of the form 'key: value', with a space after the colon");
    for (const yaml_node_pair_t *pair = root->data.mapping.pairs.start;
         pair < root->data.mapping.pairs.top; pair++)
        if (!read_pair(config, document, root, pair, folder, line, err))
            return false;
    return true;
}

static bool read_source(struct config *config, struct source *source, const char *folder,
                        struct error *err)
{
    yaml_document_t document;
    if (!load(source, &document, err))
        return false;
    const bool read = read_mapping(config, &document, folder, &source->line, err);
    yaml_document_delete(&document);
    return read;
}

bool yaml_read_config(struct config *config, const uint8_t *text, size_t size, const char *origin,
                      const char *folder, struct error *err)
{
    struct source source = {text, size, 1};
    return read_source(config, &source, folder, err) ||
           fail_within(err, "%s, line %zu", origin, source.line);
}

bool yaml_read_value(struct config *config, const struct key *key, const char *text,
                     struct error *err)
{
    if (*text != (key->type == &tags_type ? '{' : '[') || key->type == &path_type)
        return key_set_text(key, config, text, err);
    struct source source = {(const uint8_t *)text, strlen(text), 1};
    yaml_document_t document;
    if (!load(&source, &document, err))
        return false;
    bool read = set_key(config, key, &document, yaml_document_get_root_node(&document), "",
                        &source.line, err);
    yaml_document_delete(&document);
    return read;
}

bool yaml_read_json(struct config *config, const struct key *key, const json_t *value,
                    struct error *err)
{
    if (json_is_null(value))
        return true;
    if (json_is_string(value))
        return key_set_text(key, config, json_string_value(value), err);
    char *text = json_dumps(value, JSON_ENCODE_ANY);
    const bool read = text ? yaml_read_value(config, key, text, err) : fail_memory(err);
    free(text);
    return read;
}

struct walk {
    yaml_document_t document;
    size_t *line, values;
    struct error *err;
};

static json_t *tree_of(struct walk *walk, int index, int depth);

static json_t *mapping_of(struct walk *walk, const yaml_node_t *node, int depth)
{
    json_t *tree = json_or_fail(json_object(), walk->err);
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         tree && pair < node->data.mapping.pairs.top; pair++) {
        const yaml_node_t *key = yaml_document_get_node(&walk->document, pair->key);
        const char *name = yaml_text(key);
        *walk->line = yaml_line(key);
        const bool is_new = (name || fail_usage(walk->err, "a key must be a word")) &&
                            (!json_object_get(tree, name) ||
                             fail_usage(walk->err, "%.80s is already set; keep one", name));
        json_t *value = is_new ? tree_of(walk, pair->value, depth + 1) : NULL;
        tree = value ? json_or_fail(json_with(tree, name, value), walk->err)
                     : json_keep_if(tree, false);
    }
    return tree;
}

/* Aliases can make a short text endless. */
static json_t *tree_of(struct walk *walk, int index, int depth)
{
    const yaml_node_t *node = yaml_document_get_node(&walk->document, index);
    if (!node || is_null(node))
        return json_null();
    walk->values += 1 + (yaml_text(node) ? node->data.scalar.length / 64 : 0);
    if (depth > MAX_NESTING || walk->values > MAX_TREE_VALUES) {
        error_set(walk->err, ERROR_USAGE, 0, "more than %d values, once aliases are expanded",
                  MAX_TREE_VALUES);
        return NULL;
    }
    if (node->type == YAML_SCALAR_NODE)
        return json_or_fail(json_string(yaml_text(node)), walk->err);
    if (node->type == YAML_MAPPING_NODE)
        return mapping_of(walk, node, depth);
    json_t *list = json_or_fail(json_array(), walk->err);
    for (const yaml_node_item_t *item = node->data.sequence.items.start;
         list && item < node->data.sequence.items.top; item++)
        list = json_appended(list, tree_of(walk, *item, depth + 1));
    return list;
}

json_t *yaml_parse_tree(const uint8_t *text, size_t size, size_t *line, struct error *err)
{
    struct source source = {text, size, 1};
    struct walk walk = {.line = &source.line, .err = err};
    json_t *tree = NULL;
    if (load(&source, &walk.document, err)) {
        tree = tree_of(&walk, 1, 0);
        yaml_document_delete(&walk.document);
    }
    *line = source.line;
    return tree;
}

json_t *yaml_read_tree(const char *path, struct error *err)
{
    struct bytes text = {0};
    size_t line = 0;
    json_t *tree = file_read(user_paths(), path, MAX_CONFIG_BYTES, &text, err)
                       ? yaml_parse_tree(text.data, text.size, &line, err)
                       : NULL;
    free(text.data);
    if (json_is_object(tree))
        return tree;
    if (tree)
        error_set(err, ERROR_USAGE, 0,
                  "%s: expected lines of the form 'key: value', with a space after the colon",
                  path);
    else if (line > 0)
        error_prefix(err, "%s, line %zu", path, line);
    err->kind = ERROR_USAGE;
    return json_keep_if(tree, false);
}

bool yaml_read_keys(struct config *config, const json_t *tree, const char *folder,
                    struct error *err)
{
    char *text = json_format(tree, JSON_INDENT(1), err);
    const bool read =
        text &&
        (strlen(text) < MAX_CONFIG_BYTES || fail_usage(err, "the settings take more than 1 MiB")) &&
        read_source(config, &(struct source){(uint8_t *)text, strlen(text)}, folder, err);
    free(text);
    return read;
}
