/* Learning about every site before the first round, when each brings its own data. */
#include "federation/internal.h"

static void note_site(void *context, const char *name)
{
    struct federation *federation = context;
    int64_t id;
    if (match_numbers(name, SITE_PATTERN, &id) && id < federation->options.workers)
        federation->missing[id] = false;
}

/* Appends each site's file, or null, and counts the former. */
static bool read_sites(struct federation *federation, json_t *sites, size_t *present,
                       struct error *err)
{
    for (size_t id = 0; id < federation->workers; id++)
        federation->missing[id] = true;
    if (!directory_list(federation->directory, STATE_FOLDER, note_site, federation, err))
        return false;
    for (int64_t id = 0; id < federation->options.workers; id++) {
        json_t *site = NULL;
        if (!federation->missing[id] &&
            !federation_read_record(federation, file_name(STATE_FOLDER "/" SITE_PATTERN, id).text,
                                    &site, err))
            return false;
        federation->missing[id] = !site;
        *present += site != NULL;
        if (json_array_append_new(sites, site ? site : json_null()) != 0)
            return fail_memory(err);
    }
    return true;
}

json_t *federation_roll_call(struct federation *federation, struct error *err)
{
    struct wait wait = {.folder = STATE_FOLDER, .prefix = "site_"};
    json_t *agreed = NULL;
    for (bool going = true; going && !agreed;) {
        json_t *roll = json_pack("{s[]}", "sites");
        size_t present = 0;
        going = read_sites(federation, json_object_get(roll, "sites"), &present, err) &&
                federation_read_record(federation, ROLL_CALL_FILE, &agreed, err);
        if (going && !agreed)
            going = wait_is_over(federation, &wait, present)
                        ? (agreed = federation_agree(federation, ROLL_CALL_FILE, roll, err)) != NULL
                        : wait_pause(federation, &wait, "list their classes", err);
        json_decref(roll);
    }
    return agreed;
}
