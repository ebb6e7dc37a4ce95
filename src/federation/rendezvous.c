#include "federation/rendezvous.h"

#include <stdlib.h>

#include "base/text.h"
#include "run/store.h"

json_t *publish_if_absent(const struct waiter *waiter, const char *name, json_t *mine,
                          struct error *err)
{
    for (json_t *agreed; check_cancelled(waiter->heartbeat, err);) {
        const enum load_result result = store_load_record(waiter->run, name, &agreed, err);
        if (result == LOAD_OK || result == LOAD_FAILED)
            return agreed;
        if (!store_publish_record(waiter->run, name, mine, PUT_IF_ABSENT, err))
            break;
    }
    return NULL;
}

struct arrivals {
    bool *arrived;
    size_t workers;
};

static void note_site(void *context, const char *name)
{
    const struct arrivals *arrivals = context;
    int64_t id;
    if (match_numbers(name, SITE_PATTERN, &id) && id < (int64_t)arrivals->workers)
        arrivals->arrived[id] = true;
}

/* Appends each site's file, or null. */
static bool read_sites(const struct run *run, struct arrivals arrivals, json_t *sites,
                       struct error *err)
{
    if (!storage_list(run->storage, STATE_FOLDER, note_site, &arrivals, err))
        return false;
    for (int64_t id = 0; id < (int64_t)arrivals.workers; id++) {
        json_t *site = NULL;
        if (arrivals.arrived[id] &&
            store_load_record(run, site_name(id).text, &site, err) == LOAD_FAILED)
            return false;
        arrivals.arrived[id] = site != NULL;
        if (json_array_append_new(sites, site ? site : json_null()) != 0)
            return fail_memory(err);
    }
    return true;
}

json_t *rendezvous(struct waiter *waiter, const char *what, const char *enough, struct error *err)
{
    const size_t workers = waiter->options->workers;
    const struct arrivals arrivals = {allocate(workers, sizeof(bool), err), workers};
    struct wait wait = {STATE_FOLDER, "site_"};
    json_t *agreed = NULL;
    for (bool going = arrivals.arrived != NULL; going && !agreed;) {
        json_t *seen = json_pack("{s[]}", "sites");
        going = read_sites(waiter->run, arrivals, json_object_get(seen, "sites"), err) &&
                store_load_record(waiter->run, enough, &agreed, err) != LOAD_FAILED;
        if (going && !agreed) {
            const enum worker_state *states =
                worker_states(waiter->membership, NULL, arrivals.arrived);
            going = !wait_may_end(waiter, &wait, usual_quorum(waiter->options), states) &&
                    wait_pause(waiter, &wait, states, what, err);
            if (wait.quorum.may_close)
                agreed = publish_if_absent(waiter, RENDEZVOUS_FILE, seen, err);
        }
        json_decref(seen);
    }
    free(arrivals.arrived);
    return agreed;
}
