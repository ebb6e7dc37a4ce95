#include "data/format.h"

#include <stdlib.h>

#include "base/text.h"

void contents_release(struct contents *contents)
{
    free(contents->labels);
    free(contents->storage.data);
    json_decref(contents->class_names);
    *contents = (struct contents){0};
}

bool contents_take_labels(struct contents *contents, const uint8_t *first, size_t step,
                          size_t count, struct error *err)
{
    if (!(contents->labels = allocate(count, sizeof *contents->labels, err)))
        return false;
    for (size_t i = 0; i < count; i++)
        contents->labels[i] = first[i * step];
    contents->label_count = count;
    return true;
}

bool contents_add_class(struct contents *contents, const void *name, size_t length,
                        struct error *err)
{
    char text[256] = "";
    append_text(text, sizeof text, "%.*s", (int)min_size(length, sizeof text), (const char *)name);
    if (!contents->class_names)
        contents->class_names = json_array();
    if (json_array_size(contents->class_names) == MAX_CLASSES)
        return fail_damaged(err, "more than the limit of %d classes", MAX_CLASSES);
    return json_array_append_new(contents->class_names, json_string(make_printable(text))) == 0 ||
           fail_memory(err);
}
