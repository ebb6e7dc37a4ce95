/* S3's replies are small documents whose facts are all in their innermost elements. */
#pragma once

#include "base/memory.h"

typedef void xml_visitor(void *context, const char *element, const char *text);

/* Gives each element that has no others in it, in order. Fails unless the document is whole and
 * its root is `root`. */
bool xml_visit(const struct bytes *document, const char *root, xml_visitor *visit, void *context,
               struct error *err);

/* Copies the text of the last such element, or "". */
void xml_find(const struct bytes *document, const char *root, const char *element, char *text,
              size_t size);
