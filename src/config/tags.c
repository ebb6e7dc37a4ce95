#include "config/tags.h"

#include <string.h>

#include "base/json.h"
#include "config/layers.h"
#include "config/types.h"

enum { MAX_TAGS = 100 };

bool tags_set(struct config *config, const char *name, const char *text, struct error *err)
{
    if (!*name || strlen(name) > MAX_FIGURE_NAME || strlen(text) > MAX_FIGURE_NAME)
        return fail_usage(err, "a tag needs a name, and that and its value have at most %d bytes",
                          MAX_FIGURE_NAME);
    if (!config->tags)
        config->tags = json_object();
    double number; /* So that 1e-3 is 0.001. */
    json_t *value = parse_number(text, &number) ? json_real(number) : json_safe_string(text);
    return (json_object_set_new(config->tags, name, value) == 0 ||
            fail_usage(err, "a tag's name must be UTF-8")) &&
           (json_object_size(config->tags) <= MAX_TAGS ||
            fail_usage(err, "there may be at most %d tags", MAX_TAGS));
}

static bool fail_form(struct error *err)
{
    return fail_usage(err, "tags takes a flat mapping, such as {method: moon, mu: 5}");
}

bool tags_from_yaml(struct config *config, yaml_document_t *document, const yaml_node_t *mapping,
                    struct error *err)
{
    if (mapping->type != YAML_MAPPING_NODE)
        return fail_form(err);
    for (const yaml_node_pair_t *pair = mapping->data.mapping.pairs.start;
         pair < mapping->data.mapping.pairs.top; pair++) {
        const char *name = yaml_text(yaml_document_get_node(document, pair->key)),
                   *text = yaml_text(yaml_document_get_node(document, pair->value));
        if (!(name && text ? tags_set(config, name, text, err) : fail_form(err)))
            return false;
    }
    return true;
}

static bool parse_word(const struct key *key, void *field, struct written value, struct error *err)
{
    (void)key, (void)field, (void)value;
    return fail_form(err);
}

static json_t *tags_to_json(const struct key *key, const void *field)
{
    (void)key;
    json_t *tags = *(json_t *const *)field;
    return tags ? json_incref(tags) : json_object();
}

const struct key_type tags_type = {parse_word, tags_to_json, release_json};
