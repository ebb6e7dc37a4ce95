#include "update/pipeline.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/derived.h"
#include "checkpoint/scratch.h"

#define ENCODING_KEY "encoding"

static bool choose_stages(struct pipeline *self, const struct stage *const *table,
                          struct error *err)
{
    for (size_t editors = 0; *table; table++) {
        if (!(*table)->applies(self->config))
            continue;
        if (self->encoder)
            return fail_usage(err, "%s cannot come after %s, which encodes the update",
                              (*table)->name, self->encoder->name);
        assert(editors + 1 < MAX_STAGES);
        *((*table)->pack ? &self->encoder : &self->editors[editors++]) = *table;
    }
    return true;
}

static bool declare_encoded(struct pipeline *self, struct error *err)
{
    const struct checkpoint *model = self->plain[MODEL];
    for (enum part part = MODEL; part < PARTS; part++)
        if (!(self->encoded[part] =
                  encoding_outline(self->encoder, self->config, self->plain[part], 1, err)))
            return false;
    self->change = encoding_outline(self->encoder, self->config, model,
                                    (size_t)config_drawn_workers(self->config), err);
    return self->change && encoding_declare_unsent(model, self->client_state, err) &&
           encoding_declare_unsent(model, self->server_state, err);
}

bool pipeline_start(struct pipeline *self, const struct stage *const *table,
                    const struct config *config, const struct checkpoint *model, bool spills,
                    struct error *err)
{
    const struct strategy *strategy = strategy_of(config);
    *self = (struct pipeline){config,
                              spills,
                              .client_state = checkpoint_create(err),
                              checkpoint_create(err),
                              {checkpoint_outline(model, err), checkpoint_create(err)}};
    struct checkpoint *const controls[] = {self->client_state, self->server_state,
                                           self->plain[SUMS]};
    for (size_t i = 0; i < COUNT_OF(controls); i++)
        if (!controls[i] ||
            (strategy->has_controls &&
             !checkpoint_add_per_parameter(controls[i], CONTROL_PREFIX, model, err)))
            return false;
    return self->plain[MODEL] && check_can_average(model, err) && choose_stages(self, table, err) &&
           (!self->encoder || declare_encoded(self, err)) &&
           strategy_declare_state(strategy, model, self->server_state, err) &&
           checkpoint_make_room(self->client_state, spills, err);
}

void pipeline_release(struct pipeline *self)
{
    for (enum part part = MODEL; part < PARTS; part++) {
        checkpoint_destroy(self->plain[part]);
        checkpoint_destroy(self->encoded[part]);
        checkpoint_destroy(self->packed[part]);
    }
    checkpoint_destroy(self->client_state);
    checkpoint_destroy(self->server_state);
    checkpoint_destroy(self->change);
    checkpoint_destroy(self->edited);
}

/* One pass over a tensor's change. With `to`, it is an edit. */
static bool show_change(void (*visit)(struct change), struct change change,
                        const struct tensor *trained, const struct tensor *to, struct error *err)
{
    double *start = slice_doubles(trained->count, err);
    bool done = start && (change.values = slice_doubles(trained->count, err));
    while (done && slice_next(trained, &change.slice)) {
        if (!(done = tensor_decode(trained, change.slice, change.values, err) &&
                     tensor_decode(change.tensor, change.slice, start, err)))
            break;
        for (size_t i = 0; i < change.slice.count; i++)
            change.values[i] -= start[i];
        visit(change);
        for (size_t i = 0; to && i < change.slice.count; i++)
            change.values[i] += start[i];
        done = !to || tensor_encode(to, change.slice, change.values, err);
    }
    free(change.values);
    free(start);
    return done;
}

static bool run_pass(const struct stage *stage, struct change change, const struct checkpoint *base,
                     const struct checkpoint *edited, struct error *err)
{
    const struct update *update = change.update;
    bool done = true;
    for (size_t i = 0; done && i < base->count; i++) {
        const struct layout_entry entry = update->layout->entries[i];
        const struct tensor *trained = checkpoint_find(update->parts[MODEL], entry.tensor->name),
                            *to = edited ? checkpoint_find(edited, entry.tensor->name) : NULL;
        change.tensor = checkpoint_find(base, entry.tensor->name);
        if (entry.tensor->role <= ROLE_STATISTIC && entry_can_change(entry, update->frozen_blocks))
            done = show_change(edited ? stage->edit : stage->measure, change, trained, to, err);
        else if (to && (stage->withholds_rest || to != trained))
            done = tensor_copy(to, stage->withholds_rest ? change.tensor : trained, err);
    }
    return done;
}

static bool edit(struct pipeline *self, const struct stage *stage, struct update *update,
                 const struct checkpoint *base, struct error *err)
{
    const struct change change = {self->config, update, allocate(1, stage->state_size, err)};
    const bool edited =
        change.state &&
        (self->edited || (self->edited = checkpoint_room(base, self->spills, err))) &&
        (!stage->measure || run_pass(stage, change, base, NULL, err)) &&
        run_pass(stage, change, base, self->edited, err);
    update->parts[MODEL] = self->edited;
    free(change.state);
    return edited && check_not_diverged(self->edited, err);
}

static bool encode(struct pipeline *self, struct update *update, const struct checkpoint *base,
                   struct error *err)
{
    for (enum part part = MODEL; part < PARTS; part++) {
        struct checkpoint **packed = &self->packed[part];
        if ((!*packed && !(*packed = checkpoint_room(self->encoded[part], self->spills, err))) ||
            !encoding_pack((struct encoding){self->encoder, self->plain[part],
                                             part == MODEL ? base : NULL, *packed},
                           update->parts[part], part == MODEL ? self->client_state : NULL, err))
            return false;
        update->parts[part] = *packed;
    }
    return true;
}

/* So the server's state stays the mean of the clients', whatever encoding has lost. */
static bool follow_sums(const struct pipeline *self, const struct checkpoint *sent,
                        struct error *err)
{
    struct checkpoint *sums = pipeline_receive(self, SUMS, sent, NULL, err);
    bool done = sums != NULL;
    for (size_t i = 0; done && i < sums->count; i++) {
        const struct tensor *own = checkpoint_find(self->client_state, sums->tensors[i].name);
        done = !own || blend_into(own, (struct blend){own, 1, &sums->tensors[i]}, err);
    }
    checkpoint_destroy(sums);
    return done;
}

bool pipeline_send(struct pipeline *self, struct update *update, const struct checkpoint *base,
                   struct error *err)
{
    const struct checkpoint *trained = update->parts[MODEL];
    bool done = check_not_diverged(trained, err) && check_not_diverged(update->parts[SUMS], err);
    for (const struct stage *const *stage = self->editors; done && *stage; stage++)
        done = edit(self, *stage, update, base, err);
    done = done && (!self->encoder || encode(self, update, base, err));
    struct checkpoint *file = update->parts[MODEL];
    return done && (file == trained || checkpoint_copy_metadata(file, trained, err)) &&
           (!self->encoder || checkpoint_set_text(file, ENCODING_KEY, self->encoder->name, err)) &&
           follow_sums(self, update->parts[SUMS], err);
}

struct checkpoint *pipeline_receive(const struct pipeline *self, enum part part,
                                    const struct checkpoint *file, const struct checkpoint *base,
                                    struct error *err)
{
    const char *found = checkpoint_text(file, ENCODING_KEY),
               *wanted = self->encoder ? self->encoder->name : "";
    if (part == MODEL && strcmp(found, wanted) != 0) {
        error_set(err, ERROR_DAMAGED, 0, "its encoding is '%s', not '%s'", found, wanted);
        return NULL;
    }
    if (self->encoder)
        return encoding_unpack(
            (struct encoding){self->encoder, self->plain[part], part == MODEL ? base : NULL, file},
            err);
    struct checkpoint *view = checkpoint_create(err);
    return checkpoint_keep_if(view, view && view_add_all(view, file, err) &&
                                        checkpoint_copy_metadata(view, file, err));
}

bool pipeline_apply(const struct pipeline *self, const struct checkpoint *change,
                    const struct checkpoint *parent, const struct checkpoint *model,
                    struct error *err)
{
    struct checkpoint *view =
        encoding_unpack((struct encoding){self->encoder, self->plain[MODEL], parent, change}, err);
    const bool applied = view && checkpoint_copy(model, view, err);
    checkpoint_destroy(view);
    return applied;
}

bool pipeline_close(const struct pipeline *self, struct reduction reduction,
                    const struct checkpoint *change, struct error *err)
{
    const struct encoding encoding = {self->encoder, self->plain[MODEL], reduction.parent, change};
    const struct revision revision = reduction.options.revision;
    return reduce(reduction, err) &&
           (!revision.revise || revision.revise(revision.context, &reduction, err)) &&
           (!self->encoder ||
            (encoding_pack(encoding, reduction.result, reduction.next_state, err) &&
             pipeline_apply(self, change, reduction.parent, reduction.result, err) &&
             check_not_diverged(reduction.result, err)));
}
