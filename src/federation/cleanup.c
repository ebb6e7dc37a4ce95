/* Removing what no restart needs. It is never a reason to fail, and touches only this run's files.
 */
#include <stdlib.h>
#include <string.h>

#include "federation/internal.h"

struct sweep {
    struct federation *federation;
    int64_t horizon; /* Rounds before this one go... */
    int64_t anchor;  /* ...but for the global model that a power cut would send us back to. */
    const char *folder;
    bool (*is_obsolete)(const struct sweep *sweep, const char *name);
    struct bytes names;
};

static bool is_old_temporary(const struct sweep *sweep, const char *name)
{
    int64_t numbers[2];
    return match_numbers(name, "#." COMBINED_PATTERN ".*", numbers) &&
           numbers[1] < sweep->federation->round;
}

static bool is_own_temporary(const struct sweep *sweep, const char *name)
{
    int64_t owner;
    return match_numbers(name, "#.*", &owner) && is_own_id(sweep->federation, owner) &&
           !strstr(name, ".claim") &&
           !strstr(name, ".probe."); /* Those may be a rival's, who must get its refusal. */
}

static bool is_old_model(const struct sweep *sweep, const char *name)
{
    const struct federation *federation = sweep->federation;
    int64_t numbers[2];
    if (match_numbers(name, UPDATE_PATTERN, numbers))
        return numbers[1] < sweep->horizon &&
               (!federation->options.alone || is_own_id(federation, numbers[0]));
    return match_numbers(name, COMBINED_PATTERN, numbers) && numbers[0] < sweep->horizon &&
           numbers[0] != sweep->anchor;
}

static bool is_old_companion(const struct sweep *sweep, const char *name)
{
    int64_t numbers[2];
    return match_numbers(name, COMPANION_PATTERN, numbers) && numbers[0] < sweep->horizon &&
           numbers[0] != sweep->anchor;
}

static bool is_old_message(const struct sweep *sweep, const char *name)
{
    int64_t numbers[4];
    return match_numbers(name, MESSAGE_PATTERN, numbers) && numbers[0] < sweep->federation->round;
}

static void collect(void *context, const char *name)
{
    struct sweep *sweep = context;
    struct error ignored;
    if (sweep->is_obsolete(sweep, name))
        bytes_append(&sweep->names, name, strlen(name) + 1, &ignored);
}

static bool is_of_this_run(const struct federation *federation, const char *name)
{
    struct error ignored;
    struct checkpoint *header = safetensors_peek(federation->directory, name, &ignored);
    bool ours = header && strcmp(checkpoint_text(header, "run"), federation->run) == 0;
    checkpoint_destroy(header);
    return ours;
}

/* Temporary files and messages are worth nothing to any run, so they go unread. */
static void sweep_folder(struct sweep sweep, const char *folder,
                         bool (*is_obsolete)(const struct sweep *, const char *), bool unread)
{
    struct error ignored;
    sweep.is_obsolete = is_obsolete;
    directory_list(sweep.federation->directory, folder, collect, &sweep, &ignored);
    for (size_t at = 0; at < sweep.names.size; at += strlen((char *)sweep.names.data + at) + 1) {
        struct file_name name = file_name_in(folder, (char *)sweep.names.data + at);
        if (unread || is_of_this_run(sweep.federation, name.text))
            remove_file(sweep.federation, name.text);
    }
    free(sweep.names.data);
}

void clean_old_rounds(struct federation *federation)
{
    struct directory *directory = federation->directory;
    const int64_t keep = federation->options.keep_rounds;
    struct sweep sweep = {federation, .horizon = keep < 0 ? 0 : federation->round - keep,
                          .anchor = federation->round - 1};
    while (durability(federation, sweep.anchor) == PUBLISH_UNSYNCED)
        sweep.anchor--;
    /* Another leader may have linked the newest model and not yet made that durable. */
    if (sweep.anchor == federation->round - 1 && directory->calls->sync_folder(directory, "") != 0)
        return;
    sweep_folder(sweep, TEMPORARY_FOLDER, is_old_temporary, true);
    sweep_folder(sweep, "", is_old_model, false);
    sweep_folder(sweep, STATE_FOLDER, is_old_companion, false);
    if (federation->options.stepped)
        sweep_folder(sweep, STEPS_FOLDER, is_old_message, true);
}

void clean_own_temporaries(struct federation *federation)
{
    sweep_folder((struct sweep){federation}, TEMPORARY_FOLDER, is_own_temporary, true);
}
