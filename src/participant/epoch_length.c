#include "participant/epoch_length.h"

#include "federation/rendezvous.h"
#include "run/store.h"

static bool has_own_data(const struct waiter *waiter)
{
    return waiter->options->config->partition == PARTITION_OWN;
}

static size_t steps_from(const struct waiter *waiter, const json_t *record)
{
    return steps_in_record(record, (size_t)waiter->options->config->batch_size);
}

bool epoch_length_find(const struct waiter *waiter, size_t *steps, struct error *err)
{
    const struct run *run = waiter->run;
    const char *name = has_own_data(waiter) ? RENDEZVOUS_FILE : DATA_FILE;
    json_t *record = NULL;
    enum load_result result = LOAD_STALE;
    while (result == LOAD_STALE && folder_refresh(run->storage, STATE_FOLDER, err))
        result = store_load_record(run, name, &record, err);
    *steps = record ? steps_from(waiter, record) : 0;
    json_decref(record);
    return result == LOAD_OK || result == LOAD_ABSENT;
}

bool epoch_length_offer(const struct waiter *waiter, int64_t samples, size_t steps,
                        struct error *err)
{
    json_t *site = json_or_fail(
        json_pack("{sI sI}", "largest_partition", (json_int_t)samples, "steps", (json_int_t)steps),
        err);
    const bool offered =
        site && store_publish_record(waiter->run, site_name(waiter->options->ids.first).text, site,
                                     PUT_REPLACE, err);
    json_decref(site);
    return offered;
}

/* A fedavg_worker with common data makes no offer, but publishes DATA_FILE. That file decides. */
bool epoch_length_agree(struct waiter *waiter, size_t *steps, struct error *err)
{
    json_t *agreed = rendezvous(waiter, "say how long their epochs are",
                                has_own_data(waiter) ? RENDEZVOUS_FILE : DATA_FILE, err);
    if (agreed && !has_own_data(waiter)) {
        json_t *ours = json_pack("{ss sI}", "checksum", "external", "steps",
                                 (json_int_t)steps_from(waiter, agreed));
        json_decref(agreed);
        agreed = publish_if_absent(waiter, DATA_FILE, ours, err);
        json_decref(ours);
    }
    *steps = agreed ? steps_from(waiter, agreed) : 0;
    json_decref(agreed);
    return *steps > 0;
}
