/* The engines. */
#include <string.h>

#include "engine/engine.h"

static const struct engine_type *const types[] = {&cpu_engine};

struct engine *engine_create(const struct engine_options *options, struct error *err)
{
    const size_t length = strcspn(options->device, ":");
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (strlen(types[i]->name) == length &&
            strncmp(types[i]->name, options->device, length) == 0)
            return types[i]->create(options, err);
    error_set(err, ERROR_USAGE, 0,
              "device_name is '%s', but there is no engine for that; choose from", options->device);
    for (size_t i = 0; i < COUNT_OF(types); i++)
        error_append(err, "%s %s", i ? "," : "", types[i]->name);
    return NULL;
}

void engine_destroy(struct engine *engine)
{
    if (engine)
        engine->type->destroy(engine);
}
