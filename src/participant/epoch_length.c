#include "participant/epoch_length.h"

#include "federation/rendezvous.h"
#include "run/store.h"

static size_t steps_from(const struct waiter *waiter, const json_t *record)
{
    return steps_in_record(record, (size_t)waiter->options->config->batch_size);
}

bool epoch_length_find(const struct waiter *waiter, size_t *steps, struct error *err)
{
    const struct run *run = waiter->run;
    json_t *record = NULL;
    enum load_result result = LOAD_STALE;
    while (result == LOAD_STALE && folder_refresh(run->storage, STATE_FOLDER, err))
        result = store_load_record(run, epoch_record_name(run->config), &record, err);
    *steps = record ? steps_from(waiter, record) : 0;
    json_decref(record);
    return result == LOAD_OK || result == LOAD_ABSENT;
}

bool epoch_length_offer(const struct waiter *waiter, int64_t samples, size_t steps,
                        struct error *err)
{
    json_t *site =
        json_pack("{sI sI}", "largest_partition", (json_int_t)samples, "steps", (json_int_t)steps);
    return store_publish_new(waiter->run, site_name(waiter->options->ids.first).text, site,
                             PUT_REPLACE, err);
}

/* A fedavg_worker with common data makes no offer, but publishes DATA_FILE. That file decides. */
bool epoch_length_agree(struct waiter *waiter, size_t *steps, struct error *err)
{
    const struct config *config = waiter->options->config;
    json_t *agreed =
        rendezvous(waiter, "say how long their epochs are", epoch_record_name(config), err);
    if (agreed && config->partition != PARTITION_OWN) {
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
