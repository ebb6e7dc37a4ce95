#include "storage/bucket/xml.h"

#include <expat.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

struct reader {
    XML_Parser parser;
    const char *root; /* NULL once it has been seen. */
    xml_visitor *visit;
    void *context;
    bool is_innermost;
    char text[4096]; /* A key has at most 1024 bytes. */
};

static void begin_element(void *context, const char *name, const char **attributes)
{
    struct reader *reader = context;
    (void)attributes;
    if (reader->root && strcmp(name, reader->root) != 0)
        XML_StopParser(reader->parser, XML_FALSE);
    reader->is_innermost = !reader->root;
    reader->root = NULL;
    *reader->text = '\0';
}

static void add_text(void *context, const char *text, int length)
{
    struct reader *reader = context;
    append_text(reader->text, sizeof reader->text, "%.*s", length, text);
}

static void end_element(void *context, const char *name)
{
    struct reader *reader = context;
    if (reader->is_innermost)
        reader->visit(reader->context, name, reader->text);
    reader->is_innermost = false;
}

bool xml_visit(const struct bytes *document, const char *root, xml_visitor *visit, void *context,
               struct error *err)
{
    struct reader reader = {XML_ParserCreate(NULL), root, visit, context};
    if (!reader.parser)
        return fail_memory(err);
    XML_SetUserData(reader.parser, &reader);
    XML_SetElementHandler(reader.parser, begin_element, end_element);
    XML_SetCharacterDataHandler(reader.parser, add_text);
    /* While a slow request goes on, S3 sends white space to keep the connection alive. */
    const struct span text = trimmed(
        (struct span){document->size > 0 ? (const char *)document->data : "", document->size});
    const bool parsed = XML_Parse(reader.parser, text.text, (int)text.length, XML_TRUE);
    XML_ParserFree(reader.parser);
    return parsed || fail(err, "the reply is no %s; is that an S3 endpoint?", root);
}

struct search {
    const char *element;
    char *text;
    size_t size;
};

static void copy_if_wanted(void *context, const char *element, const char *text)
{
    const struct search *search = context;
    if (strcmp(element, search->element) == 0)
        snprintf(search->text, search->size, "%s", text);
}

void xml_find(const struct bytes *document, const char *root, const char *element, char *text,
              size_t size)
{
    struct error ignored;
    *text = '\0';
    if (!xml_visit(document, root, copy_if_wanted, &(struct search){element, text, size}, &ignored))
        *text = '\0';
}
