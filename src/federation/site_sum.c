#include "federation/site_sum.h"

#include <stdlib.h>
#include <string.h>

#include "checkpoint/slices.h"

/* In the total's metadata: a 1 or a 0 for each id. */
#define SITES_KEY "sites"

static int64_t number_of(const struct site_sum *self)
{
    return strtoll(self->run.parent, NULL, 16);
}

static struct file_name addend_name(const struct site_sum *self, int64_t id)
{
    return file_name(STATE_FOLDER "/" ADDEND_PATTERN, number_of(self), id);
}

static struct file_name total_name(const struct site_sum *self)
{
    return file_name(STATE_FOLDER "/" TOTAL_PATTERN, number_of(self));
}

static bool fail_lost(const struct site_sum *self, struct error *err)
{
    return fail(err, "private_dir has lost this site's part in %s; start it again",
                self->plan.purpose);
}

static bool publish(struct site_sum *self, struct file_name name, struct checkpoint *counts,
                    struct error *err)
{
    return counts_list(counts, counts, err) && store_label(&self->run, counts, err) &&
           store_publish(&self->run, name.text, counts, PUT_IF_ABSENT, err);
}

/* Gives NULL unless it is there and sound. */
static bool load(const struct site_sum *self, struct file_name name, struct checkpoint **counts,
                 struct error *err)
{
    struct checkpoint *header;
    enum load_result result = store_open(&self->run, name.text, self->run.round, &header, err);
    *counts = NULL;
    if (result == LOAD_OK)
        result = (*counts = counts_room(header, err))
                     ? store_load(&self->run, name.text, self->run.round, *counts, err)
                     : LOAD_FAILED;
    checkpoint_destroy(header);
    *counts = checkpoint_keep_if(*counts, result == LOAD_OK);
    return result != LOAD_FAILED;
}

static bool load_total(struct site_sum *self, struct error *err)
{
    if (!load(self, total_name(self), &self->total, err))
        return false;
    const struct span sites = span_of(self->total ? checkpoint_text(self->total, SITES_KEY) : "");
    for (size_t id = 0; self->total && id < self->federation->options->workers; id++)
        self->arrived[id] = id < sites.length && sites.text[id] == '1';
    return true;
}

bool site_sum_start(struct site_sum *self, struct federation *federation, struct sum_plan plan,
                    struct error *err)
{
    static const struct stage *const none[] = {NULL};
    struct hasher hasher;
    *self = (struct site_sum){federation, plan, federation->run, .wait = {STATE_FOLDER, "sum_"}};
    self->wal = (struct write_ahead_log){&self->run, &federation->side, &self->pipeline};
    if (!(self->arrived = allocate(federation->options->workers, sizeof(bool), err)) ||
        !pipeline_start(&self->pipeline, none, self->run.config, &(struct checkpoint){0}, false,
                        err))
        return false;
    /* With a parent of its own, its files and secrets are not those of the round. */
    hash_begin(&hasher, plan.purpose);
    hash_text(&hasher, *self->run.parent_hash.text ? self->run.parent_hash.text : self->run.parent);
    hash_text(&hasher, plan.basis);
    self->run.parent_hash = hash_end(&hasher);
    snprintf(self->run.parent, sizeof self->run.parent, "%.8s", self->run.parent_hash.text);
    self->run.model = self->pipeline.plain[MODEL];
    self->run.purpose = plan.purpose;
    masking_forget(&federation->masking);
    federation->masking.wal = &self->wal;
    return intake_start(&self->intake, &self->run, &self->pipeline, true, err) &&
           load_total(self, err);
}

void site_sum_release(struct site_sum *self)
{
    intake_release(&self->intake);
    if (self->federation) {
        masking_forget(&self->federation->masking);
        self->federation->masking.wal = &self->federation->wal;
    }
    pipeline_release(&self->pipeline);
    checkpoint_destroy(self->own);
    checkpoint_destroy(self->total);
    free(self->arrived);
    *self = (struct site_sum){0};
}

static bool keep(struct site_sum *self, int64_t id, struct checkpoint *counts,
                 struct sampled_gaussian charge, struct error *err)
{
    struct checkpoint *blank = checkpoint_create(err);
    const struct update update = {{blank, NULL, counts}, id, 1, .charge = charge};
    struct account account = {0};
    const bool kept =
        blank && wal_account(&self->wal, id, &account, err) &&
        (wal_holds(&self->wal, &account) ||
         (update_write_metadata(&update, err) && wal_put(&self->wal, &update, NARROW, err)));
    account_close(&account);
    checkpoint_destroy(blank);
    return kept;
}

static bool hold(struct site_sum *self, const struct checkpoint *counts, struct error *err)
{
    return (self->own = checkpoint_create(err)) && counts_add(self->own, counts, err);
}

/* Other noise on the same counts would have to be paid for again. */
static bool hold_kept(struct site_sum *self, int64_t id, struct error *err)
{
    struct checkpoint *parts[MASKED_PARTS] = {0};
    struct account account;
    const enum load_result result = wal_account(&self->wal, id, &account, err)
                                        ? wal_get(&self->wal, &account, parts, err)
                                        : LOAD_FAILED;
    const bool held = result == LOAD_OK ? hold(self, parts[COUNTS], err)
                                        : result != LOAD_FAILED && fail_lost(self, err);
    wal_close(parts);
    account_close(&account);
    return held;
}

bool site_sum_offer(struct site_sum *self, int64_t id, struct checkpoint *counts,
                    struct sampled_gaussian charge, struct error *err)
{
    if (self->total)
        return true;
    if (!self->plan.is_masked && charge.steps == 0)
        return hold(self, counts, err);
    return keep(self, id, counts, charge, err) &&
           (self->plan.is_masked || hold_kept(self, id, err));
}

static bool publish_total(struct site_sum *self, struct checkpoint *total, const bool *sites,
                          struct error *err)
{
    char text[MAX_WORKERS + 1] = "";
    for (size_t id = 0; id < self->federation->options->workers; id++)
        text[id] = sites[id] ? '1' : '0';
    return checkpoint_set_text(total, SITES_KEY, text, err) &&
           publish(self, total_name(self), total, err) && load_total(self, err);
}

static bool poll_masked(struct site_sum *self, struct error *err)
{
    struct masking *masking = &self->federation->masking;
    const enum inputs inputs = masking_poll(masking, &self->wait, true, err);
    if (inputs != INPUTS_COMPLETE)
        return inputs == INPUTS_LACK_OURS ? fail_lost(self, err) : inputs != INPUTS_FAILED;
    if (intake_add_masked(&self->intake, &masking->transcript, err))
        return publish_total(self, self->intake.counts, masking->arrived, err);
    masking_forget(masking);
    return err->kind == ERROR_STALE && wait_quietly(&self->federation->waiter, &self->wait, err);
}

static void note_addend(void *context, const char *name)
{
    const struct site_sum *self = context;
    int64_t numbers[2];
    if (match_numbers(name, ADDEND_PATTERN, numbers) && numbers[0] == number_of(self) &&
        numbers[1] < (int64_t)self->federation->options->workers)
        self->arrived[numbers[1]] = true;
}

static bool add_up(struct site_sum *self, struct error *err)
{
    struct checkpoint *total = checkpoint_create(err);
    bool added = total != NULL, is_whole = true;
    for (size_t id = 0; added && is_whole && id < self->federation->options->workers; id++) {
        struct checkpoint *addend = NULL;
        added = !self->arrived[id] || (load(self, addend_name(self, (int64_t)id), &addend, err) &&
                                       (!addend || counts_add(total, addend, err)));
        is_whole = addend || !self->arrived[id];
        checkpoint_destroy(addend);
    }
    added = added && (is_whole ? publish_total(self, total, self->arrived, err)
                               : wait_quietly(&self->federation->waiter, &self->wait, err));
    checkpoint_destroy(total);
    return added;
}

static bool poll_unmasked(struct site_sum *self, struct error *err)
{
    struct waiter *waiter = &self->federation->waiter;
    memset(self->arrived, 0, waiter->options->workers * sizeof *self->arrived);
    if (!storage_list(self->run.storage, STATE_FOLDER, note_addend, self, err))
        return false;
    /* Ours may also have been set aside as damaged. */
    const int64_t id = waiter->options->ids.first;
    if (self->own && !self->arrived[id] &&
        !(self->arrived[id] = publish(self, addend_name(self, id), self->own, err)))
        return false;
    const enum worker_state *states =
        worker_states(waiter->membership, self->plan.expected, self->arrived);
    return wait_may_end(waiter, &self->wait, self->plan.rule, states)
               ? add_up(self, err)
               : wait_pause(waiter, &self->wait, states,
                            name_of("add to %s", self->plan.purpose).text, err);
}

bool site_sum_poll(struct site_sum *self, struct error *err)
{
    return load_total(self, err) &&
           (self->total || (self->plan.is_masked ? poll_masked : poll_unmasked)(self, err));
}
