/* The audit of a run that has a roster. */
#include "offline/audit.h"

#include <stdlib.h>

enum { PIECE_BYTES = 1 << 20 };

struct walk {
    struct storage *storage;
    const char *extensions, *folder;
    struct bytes room;
    struct error *err;
    bool is_sound;
};

static void check_file(void *context, const char *base)
{
    struct walk *walk = context;
    const struct file_name name = file_name_in(walk->folder, base);
    struct input input;
    /* The user may keep other things at the top. */
    if (!walk->is_sound || !has_extension(base, walk->extensions) ||
        !(*walk->folder || starts_with(base, "model_") || starts_with(base, "metrics_")))
        return;
    bool read = input_open(&input, walk->storage, name.text, walk->err);
    if (read) {
        for (uint64_t at = 0; read && at < input.size; at += PIECE_BYTES)
            read = input_read(&input, walk->room.data, min_size(PIECE_BYTES, input.size - at), at,
                              walk->err);
        input_close(&input);
    }
    walk->is_sound = read || error_is_absence(walk->err);
}

bool audit_signatures(const struct run *run, const char *extensions, struct error *err)
{
    static const char *const folders[] = {"", STATE_FOLDER, MASKS_FOLDER};
    struct walk walk = {run->storage, extensions, .err = err};
    if (!(run->rules & RULE_SIGNATURES))
        return true;
    walk.is_sound = bytes_reserve(&walk.room, PIECE_BYTES, err);
    for (size_t i = 0; walk.is_sound && i < COUNT_OF(folders); i++) {
        walk.folder = folders[i];
        if (!storage_list(run->storage, walk.folder, check_file, &walk, err) && err->code != ENOENT)
            walk.is_sound = false;
    }
    free(walk.room.data);
    return walk.is_sound;
}
