#include "federation/intake.h"

#include <float.h>
#include <stdlib.h>

#include "aggregate/staleness.h"
#include "checkpoint/compare.h"
#include "checkpoint/scratch.h"
#include "run/id_ranges.h"

/* One update on its way in. */
struct arrival {
    int64_t id;
    struct run base; /* As it stood in the update's round. */
    struct contribution term;
    json_t *members;
};

bool intake_start(struct intake *self, const struct run *run, const struct pipeline *pipeline,
                  bool sums_early, struct error *err)
{
    *self = (struct intake){run, pipeline, sums_early, json_or_fail(json_array(), err),
                            json_or_fail(json_object(), err)};
    for (enum part part = MODEL; part < PARTS; part++)
        if (!(self->summed[part] = running_sum_outline(pipeline->plain[part], part, err)))
            return false;
    return self->members && self->notes;
}

/* Gives it back, or NULL. Accepts NULL. */
static struct checkpoint *hold(struct intake *self, struct checkpoint *checkpoint,
                               struct error *err)
{
    const bool is_held = checkpoint && bytes_append(&self->held, &checkpoint, sizeof(void *), err);
    return checkpoint_keep_if(checkpoint, is_held);
}

static void let_go(struct intake *self, size_t kept)
{
    while (self->held.size > kept)
        checkpoint_destroy(*(void **)(self->held.data + (self->held.size -= sizeof(void *))));
}

static void forget_terms(struct intake *self)
{
    let_go(self, 0);
    self->terms.size = 0;
    self->sum.weights = (struct weights){0};
    checkpoint_destroy(self->counts);
    self->counts = NULL;
    json_array_clear(self->members);
}

void intake_reset(struct intake *self)
{
    forget_terms(self);
    json_object_clear(self->notes);
}

void intake_release(struct intake *self)
{
    let_go(self, 0);
    for (enum part part = MODEL; part < PARTS; part++) {
        checkpoint_destroy(self->sum.parts[part]);
        checkpoint_destroy(self->summed[part]);
        checkpoint_destroy(self->inboxes[false][part]);
        checkpoint_destroy(self->inboxes[true][part]);
    }
    checkpoint_destroy(self->counts);
    free(self->terms.data);
    free(self->held.data);
    json_decref(self->members);
    json_decref(self->notes);
}

static bool make_sum(struct intake *self, struct error *err)
{
    for (enum part part = MODEL; part < PARTS; part++)
        if (!self->sum.parts[part] && !(self->sum.parts[part] = checkpoint_room(
                                            self->summed[part], self->pipeline->spills, err)))
            return false;
    return true;
}

/* A change that is finite shows that the update is, which saves a pass over it. */
static bool measure(const struct intake *self, const struct checkpoint *model, json_t *members,
                    struct error *err)
{
    struct extremes change;
    size_t index;
    json_t *entry;
    if (!largest_change(self->run->model, model, &change, err) ||
        (!isfinite(change.parameter + change.statistic) && !checkpoint_check_finite(model, err)))
        return false;
    json_array_foreach (members, index, entry)
        if (json_object_set_new(entry, "largest_change",
                                json_real(fmin(change.parameter, DBL_MAX))) != 0 ||
            json_object_set_new(entry, "statistic_change",
                                json_real(fmin(change.statistic, DBL_MAX))) != 0)
            return fail_memory(err);
    return true;
}

/* Makes the term's model, and the members, of a file's first part. */
static bool examine(struct intake *self, struct arrival *it, const struct checkpoint *file,
                    struct error *err)
{
    const struct checkpoint **model = &it->term.parts[MODEL];
    if (it->term.is_summed)
        return (it->members = range_summands(self->run, *model = file, it->id, err)) &&
               checkpoint_check_finite(file, err);
    const int64_t staleness = self->run->round - it->base.round;
    json_t *entry = update_describe(file, it->id, err);
    if (!entry || !json_or_fail(it->members = json_appended(json_array(), entry), err) ||
        !(*model =
              hold(self, pipeline_receive(self->pipeline, MODEL, file, it->base.model, err), err)))
        return false;
    if (staleness > 0) {
        const struct late_model late = {*model, it->base.model, self->run->model, staleness};
        json_object_del(entry, "scores"); /* They are of another model. */
        if (!(*model = hold(self, late_model_rebase(late, err), err)) ||
            (json_object_set_new(entry, STALENESS_KEY, json_integer(staleness)) != 0 &&
             !fail_memory(err)))
            return false;
    }
    return measure(self, *model, it->members, err);
}

static bool take_note(struct intake *self, const struct checkpoint *file, struct error *err)
{
    return guarantee_include(&(struct checkpoint){.metadata = self->notes}, file, err) &&
           (json_merge(self->notes, file->metadata, KEEP_EXISTING) || fail_memory(err));
}

static bool add_messages(struct intake *self, const struct checkpoint *messages, struct error *err)
{
    return !messages || messages->count == 0 ||
           ((self->counts || (self->counts = checkpoint_create(err))) &&
            counts_add(self->counts, messages, err));
}

/* Counts in one that has been examined, and found sound. */
static bool admit(struct intake *self, struct arrival *it, struct checkpoint *const *parts,
                  struct error *err)
{
    struct contribution *term = &it->term;
    term->parts[SUMS] =
        term->is_summed
            ? parts[SUMS]
            : hold(self, pipeline_receive(self->pipeline, SUMS, parts[SUMS], NULL, err), err);
    for (size_t i = 0; i < json_array_size(it->members); i++)
        weights_add(&term->weights,
                    update_weights(self->run->config, json_array_get(it->members, i)));
    return term->parts[SUMS] && take_note(self, parts[MODEL], err) &&
           add_messages(self, parts[COUNTS], err) &&
           (json_array_extend(self->members, it->members) == 0 || fail_memory(err)) &&
           (self->sums_early ? make_sum(self, err) && running_sum_add(&self->sum, term, err)
                             : bytes_append(&self->terms, term, sizeof *term, err));
}

bool intake_add_own(struct intake *self, int64_t id, struct checkpoint *const *parts,
                    struct error *err)
{
    struct arrival it = {id, *self->run};
    const bool added = examine(self, &it, parts[MODEL], err) && admit(self, &it, parts, err);
    json_decref(it.members);
    let_go(self, 0);
    return added;
}

/* Where a file's data are read from. What is summed at once, or decoded, is fetched in one go. */
static struct checkpoint *inbox_for(struct intake *self, bool is_summed, enum part part,
                                    struct error *err)
{
    const struct pipeline *pipeline = self->pipeline;
    const struct checkpoint *layout =
        is_summed ? self->summed[part] : pipeline_sends(pipeline, part);
    struct checkpoint **inbox = &self->inboxes[is_summed][part];
    if (self->sums_early)
        return *inbox ? *inbox : (*inbox = checkpoint_room(layout, pipeline->spills, err));
    return hold(self,
                pipeline->encoder && !is_summed ? checkpoint_room(layout, pipeline->spills, err)
                                                : checkpoint_outline(layout, err),
                err);
}

static enum load_result reject_orphan(const struct intake *self, const struct arrival *it,
                                      const char *name, const struct checkpoint *file,
                                      struct error *err)
{
    const enum load_result result = store_conclude(&it->base, name, file, true, err);
    if (result != LOAD_OK)
        return result;
    error_set(err, ERROR_DAMAGED, 0, "%s/%s: it continues from model %s, not from %s",
              self->run->storage->path, name, checkpoint_text(file, "parent"), it->base.parent);
    /* If our own parent is gone, it is we who are behind. */
    return self->run->is_read_only || store_has_parent(self->run)
               ? store_handle_failure(&it->base, name, EVENT_ORPHANED, err)
               : LOAD_STALE;
}

static enum load_result read_file(struct intake *self, struct arrival *it, struct error *err)
{
    const struct run *base = &it->base;
    const struct file_name name = file_name(UPDATE_PATTERN, it->id, base->round);
    struct checkpoint *file, *parts[MASKED_PARTS];
    enum load_result result = store_open(base, name.text, base->round, &file, err);
    if (result != LOAD_OK || !hold(self, file, err))
        return result == LOAD_OK ? LOAD_FAILED : result;
    if (!store_follows_parent(base, file))
        return reject_orphan(self, it, name.text, file, err);
    it->term.is_summed = base->config->partial_sums && *checkpoint_text(file, SUMMANDS_KEY);
    for (enum part part = MODEL; part < PARTS; part++)
        if (!(parts[part] = inbox_for(self, it->term.is_summed, part, err)))
            return LOAD_FAILED;
    bool is_usable = store_fits(base, file, parts[MODEL], err);
    if (is_outline(parts[MODEL]))
        parts[MODEL] = file;
    else
        is_usable = is_usable && checkpoint_copy(parts[MODEL], file, err) &&
                    checkpoint_copy_metadata(parts[MODEL], file, err);
    result = store_conclude(base, name.text, file,
                            is_usable && examine(self, it, parts[MODEL], err), err);
    if (result == LOAD_OK)
        result = store_require_sidecar(base, name.text, file, SIDECAR_KEY, base->round, parts[SUMS],
                                       err);
    if (result == LOAD_OK)
        result = (parts[COUNTS] = hold(self, counts_room(file, err), err))
                     ? store_require_sidecar(base, name.text, file, MESSAGES_KEY, base->round,
                                             parts[COUNTS], err)
                     : LOAD_FAILED;
    if (result != LOAD_OK)
        return result;
    const uint64_t bytes = file->file_bytes + parts[SUMS]->file_bytes + parts[COUNTS]->file_bytes;
    json_object_set_new(json_array_get(it->members, 0), "bytes", json_integer((json_int_t)bytes));
    return admit(self, it, parts, err) ? LOAD_OK : LOAD_FAILED;
}

/* Loads the model that an earlier round began from. */
static enum load_result go_back(struct intake *self, struct run *run, int64_t round,
                                struct error *err)
{
    struct checkpoint *model = hold(self, checkpoint_outline(self->run->model, err), err);
    struct hex hash = {""};
    enum load_result result =
        model ? store_load(run, run_model_name(run, round - 1).text, round - 1, model, err)
              : LOAD_FAILED;
    if (result == LOAD_OK && (result = store_hash_parent(run, model, &hash, err)) == LOAD_OK)
        run_begin_round(run, round, model, hash);
    return result;
}

enum load_result intake_add_file(struct intake *self, int64_t id, int64_t round, struct error *err)
{
    struct arrival it = {id, *self->run};
    const size_t held = self->held.size;
    enum load_result result = round < it.base.round ? go_back(self, &it.base, round, err) : LOAD_OK;
    if (result == LOAD_OK)
        result = read_file(self, &it, err);
    if (result != LOAD_OK || self->sums_early)
        let_go(self, held);
    json_decref(it.members);
    return result;
}

/* Appends to `files`, and to the members. */
static bool open_masked(struct intake *self, const struct transcript *transcript, size_t member,
                        const struct checkpoint *layout, struct checkpoint **file,
                        struct error *err)
{
    const struct file_name name = transcript_name(transcript, PHASE_UPDATES, member);
    if (!(*file = hold(self, checkpoint_outline(layout, err), err)))
        return false;
    const enum load_result result = store_load(self->run, name.text, self->run->round, *file, err);
    if (result == LOAD_FAILED)
        return false;
    if (result != LOAD_OK ||
        !json_equal((*file)->metadata, transcript->said[PHASE_UPDATES][member]))
        return fail_stale(err, "%s has changed since it was listed", name.text);
    json_t *entry = update_describe(*file, transcript->ids[member], err);
    json_object_set_new(entry, "bytes", json_integer((json_int_t)(*file)->file_bytes));
    return entry && (json_array_append_new(self->members, entry) == 0 || fail_memory(err)) &&
           take_note(self, *file, err);
}

bool intake_add_masked(struct intake *self, const struct transcript *transcript, struct error *err)
{
    struct checkpoint *files[MAX_MASKED_WORKERS];
    intake_reset(self);
    if (!make_sum(self, err) || !(self->counts = transcript_counts(transcript, err)))
        return false;
    const struct fixed_format format =
        transcript_format(transcript, self->pipeline->plain[SUMS], self->counts);
    const struct checkpoint *layout = hold(self, fixed_outline(&format, err), err);
    struct checkpoint *const parts[] = {self->sum.parts[MODEL], self->sum.parts[SUMS],
                                        self->counts};
    struct fixed_update sum = {parts};
    struct weights total = {0};
    size_t count = 0;
    FOR_EACH_MEMBER(member, transcript->members[PHASE_CONFIRMATIONS])
    {
        if (!layout || !open_masked(self, transcript, member, layout, &files[count++], err))
            return false;
        weights_add(&sum.shares, transcript_shares(transcript, member));
        weights_add(&total, transcript_weights(transcript, member));
    }
    struct bytes masks = {0};
    bool summed = transcript_masks(transcript, &masks, err);
    sum.masks = (const struct mask *)masks.data;
    sum.mask_count = masks.size / sizeof *sum.masks;
    summed = summed && fixed_decode(format, sum, files, count, err);
    free(masks.data);
    messages_join(self->counts);
    /* The mean has a weight of 1, and so its steps are FedNova's rate. */
    self->sum.weights = (struct weights){1, 1, rate_for_steps(total)};
    return summed && measure(self, parts[MODEL], self->members, err) &&
           (json_object_set_new(self->notes, ATTEMPT_KEY,
                                json_sprintf("%" PRId64, transcript->attempt)) == 0 ||
            fail_memory(err));
}

json_t *contributors_of(const json_t *members, struct error *err)
{
    json_t *list = json_array(), *entry;
    size_t index;
    json_array_foreach (members, index, entry)
        list = json_appended(list, json_pack("{sO* sO* sO* sO* sO*}", "worker",
                                             json_object_get(entry, "worker"), "samples",
                                             json_object_get(entry, "samples"), CHECKSUM_KEY,
                                             json_object_get(entry, CHECKSUM_KEY), STALENESS_KEY,
                                             json_object_get(entry, STALENESS_KEY), SUMMED_IN_KEY,
                                             json_object_get(entry, SUMMED_IN_KEY)));
    return json_or_fail(list, err);
}

bool intake_check(const struct intake *self, const json_t *contributors, struct error *err)
{
    json_t *found = contributors_of(self->members, err),
           *named = contributors_of(contributors, err);
    bool agree = found && named;
    for (size_t i = 0; agree && i < max_size(json_array_size(found), json_array_size(named)); i++) {
        const json_t *entry = json_array_get(i < json_array_size(named) ? named : found, i);
        agree =
            json_equal(json_array_get(found, i), json_array_get(named, i)) ||
            fail_damaged(err, "the update of worker %" PRId64 " is not the file that was combined",
                         json_integer_at(entry, "worker"));
    }
    json_decref(found);
    json_decref(named);
    return agree;
}

enum load_result intake_replay(struct intake *self, const json_t *contributors, struct error *err)
{
    enum load_result result = LOAD_OK;
    forget_terms(self);
    for (const json_t *next; result == LOAD_OK &&
                             (next = json_array_get(contributors, json_array_size(self->members)));)
        result = intake_add_file(self, json_integer_at(next, "worker"),
                                 self->run->round - json_integer_at(next, STALENESS_KEY), err);
    return result;
}

struct reduction intake_reduction(struct intake *self, struct strategy_options options)
{
    self->whole = running_sum_term(&self->sum);
    const size_t count = self->terms.size / sizeof(struct contribution);
    return (struct reduction){options,
                              count > 0 ? (struct contribution *)self->terms.data : &self->whole,
                              max_size(count, 1), self->run->model};
}
