#include "config/launched.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "config/load.h"

static bool enter_folder(struct config *config, const char *folder, struct error *err)
{
    char *place = format_text(err, "%s/%s", config->shared_dir, folder);
    free(config->shared_dir);
    return (config->shared_dir = place) != NULL;
}

struct config *config_load_launched(const char *path, const json_t *overrides, bool for_engine,
                                    struct error *err)
{
    const char *text = getenv(LAUNCH_VARIABLE);
    json_t *launch = text ? json_parse(text, strlen(text), err) : json_or_fail(json_object(), err),
           *settings = json_object_get(launch, "settings");
    const size_t count = json_array_size(overrides), total = count + json_array_size(settings);
    const char **all = launch ? allocate(total, sizeof *all, err) : NULL,
               *file = json_text_at(launch, "config"), *folder = json_text_at(launch, "folder");
    for (size_t i = 0; all && i < total; i++)
        all[i] = json_string_value(i < count ? json_array_get(overrides, i)
                                             : json_array_get(settings, i - count));
    struct config *config = all ? (for_engine ? config_load : config_load_without_engine)(
                                      *file ? file : path, all, total, err)
                                : NULL;
    if (config && config->shared_dir && *folder && !enter_folder(config, folder, err)) {
        config_destroy(config);
        config = NULL;
    }
    free((void *)all);
    json_decref(launch);
    return config;
}

void tell_launcher(const struct config *config, int64_t processes)
{
    const char *launch = getenv(LAUNCH_VARIABLE);
    json_t *word = launch && strstr(launch, "\"processes\"")
                       ? json_pack("{so sI}", "launched_in", json_safe_string(config->shared_dir),
                                   "processes", (json_int_t)processes)
                       : NULL;
    char *line = json_dumps(word, 0);
    if (line) /* The command may have left a line of its own unfinished. */
        fprintf(stderr, "\n%s\n", line);
    free(line);
    json_decref(word);
}
