#include "federation/masked_sum.h"

bool masked_sum_start(struct masked_sum *self, struct federation *federation, const char *purpose,
                      struct error *err)
{
    static const struct stage *const none[] = {NULL};
    struct hasher hasher;
    *self = (struct masked_sum){federation, federation->run};
    self->wal = (struct write_ahead_log){&self->run, &federation->side, &self->pipeline};
    if (!pipeline_start(&self->pipeline, none, self->run.config, &(struct checkpoint){0}, false,
                        err))
        return false;
    /* With a parent of its own, its files and secrets are not those of the round. */
    hash_begin(&hasher, purpose);
    hash_text(&hasher, self->run.parent_hash.text);
    self->run.parent_hash = hash_end(&hasher);
    snprintf(self->run.parent, sizeof self->run.parent, "%.8s", self->run.parent_hash.text);
    self->run.model = self->pipeline.plain[MODEL];
    self->run.purpose = purpose;
    masking_forget(&federation->masking);
    federation->masking.wal = &self->wal;
    return intake_start(&self->intake, &self->run, &self->pipeline, true, err);
}

void masked_sum_release(struct masked_sum *self)
{
    intake_release(&self->intake);
    if (self->federation) {
        masking_forget(&self->federation->masking);
        self->federation->masking.wal = &self->federation->wal;
    }
    pipeline_release(&self->pipeline);
}

bool masked_sum_offer(struct masked_sum *self, int64_t id, struct checkpoint *counts,
                      struct error *err)
{
    struct checkpoint *blank = checkpoint_create(err);
    const struct update update = {{blank, NULL, counts}, id, 1};
    struct account account = {0};
    const bool offered =
        blank && wal_account(&self->wal, id, &account, err) &&
        (wal_holds(&self->wal, &account) ||
         (update_write_metadata(&update, err) && wal_put(&self->wal, &update, NARROW, err)));
    account_close(&account);
    checkpoint_destroy(blank);
    return offered;
}

bool masked_sum_poll(struct masked_sum *self, struct wait *wait, bool *done, struct error *err)
{
    struct masking *masking = &self->federation->masking;
    const enum inputs inputs = masking_poll(masking, wait, true, err);
    *done =
        inputs == INPUTS_COMPLETE && intake_add_masked(&self->intake, &masking->transcript, err);
    if (inputs == INPUTS_LACK_OURS)
        return fail(err, "private_dir has lost this site's part in %s; start it again",
                    self->run.purpose);
    if (inputs != INPUTS_COMPLETE || *done)
        return inputs != INPUTS_FAILED;
    masking_forget(masking);
    return err->kind == ERROR_STALE && wait_quietly(&self->federation->waiter, wait, err);
}
