#include "participant/inheritance.h"

#include <stdlib.h>

#include "checkpoint/any_format.h"
#include "checkpoint/scratch.h"
#include "evaluate/figures.h"
#include "federation/client_state.h"
#include "federation/incidents.h"
#include "run/branch.h"
#include "update/encoding.h"

/* Beside the data themselves, these decide which images validate, and what is made of them. */
#define VALIDATION_KEYS                                                                          \
    "seed validation_fraction partition num_partitions image_size normalize_mean normalize_std " \
    "pixel_range fit score_mirrored channels task loss best_by best_is"

/* In a branch's models: its leader had a private_dir, and so copied nobody else's state. */
#define STATES_LEFT_KEY "states_left"

struct inheritance {
    const struct chain *chain;
    const struct federation_options *options;
    const struct trainer *trainer;
    struct parent_run parent;
    const struct ledger *ledger;
    struct private_folder their_home;
    struct run ours; /* As it stands in the branch's first round. */
    json_t *incidents;
    bool has_state; /* Whether our ids save any. */
    bool has_same_data;
    bool keeps_common_state; /* Such as SCAFFOLD's controls, which are right only all together. */
};

static bool shares(const struct inheritance *self, const char *keys)
{
    return parent_run_shares(&self->parent, self->options, keys);
}

static bool has_same_members(const struct inheritance *self)
{
    return shares(self, "num_partitions") &&
           (!self->ours.signer ||
            rosters_agree(&self->ours.signer->roster, &self->parent.run.signer->roster));
}

static bool validates_alike(const struct inheritance *self)
{
    return self->has_same_data && has_same_members(self) && shares(self, VALIDATION_KEYS);
}

static bool counts_rounds_alike(const struct inheritance *self)
{
    return self->ours.round == self->parent.round;
}

/* Another site's, which that site brings along itself. */
static bool is_out_of_reach(const struct inheritance *self, int64_t id)
{
    json_t *beat = self->ours.signer || is_own_id(self->options, id)
                       ? NULL
                       : heartbeat_read(self->parent.run.storage, id);
    const bool is_private = starts_with(json_text_at(beat, "host"), PRIVATE_HOST);
    json_decref(beat);
    return is_private;
}

static bool is_state_lost(const struct inheritance *self, int64_t id, bool *lost, struct error *err)
{
    const int64_t bound =
        client_state_bound(self->parent.run.config, self->incidents, id, self->parent.round + 1);
    int64_t saved, latest, due;
    if (!client_state_find(&self->parent.run, id, bound, &saved, err) ||
        !client_state_find(&self->parent.run, id, INT64_MAX, &latest, err) ||
        !last_counted_round(self->parent.run.config, self->parent.model, id, saved, &due, err))
        return false;
    const bool had_any =
        self->trainer->local ||
        (self->has_state &&
         shares(self, "optimizer momentum optimizer_state strategy compression exchange topology"));
    *lost = due > saved && (latest >= 0 || (had_any && !is_out_of_reach(self, id)));
    return true;
}

/* An id that trains alone has a chain of its own, and brings only its own state. So does one with
 * private_dir, whose state nobody else can reach. */
static struct id_range inheritors(const struct inheritance *self, bool leads)
{
    return leads && chain_owner(self->options) < 0 && !self->ours.home
               ? (struct id_range){0, (int64_t)self->options->workers - 1}
               : self->options->ids;
}

static bool check_states(struct inheritance *self, struct id_range ids, struct error *err)
{
    bool lost = false;
    for (int64_t id = ids.first; id <= ids.last && !lost; id++)
        if (parent_run_former_id(&self->parent, id) >= 0 &&
            !is_state_lost(self, parent_run_former_id(&self->parent, id), &lost, err))
            return false;
    const bool is_same_scheme =
        has_same_members(self) && shares(self, "strategy exchange topology");
    self->keeps_common_state = !lost && is_same_scheme;
    /* A site cannot tell the others to drop their controls too. */
    if (lost && (self->trainer->local || (strategy_of(self->options->config)->has_controls &&
                                          is_same_scheme && self->ours.home)))
        return fail_usage(err,
                          "branch_from: %s no longer has the sites' %s of that round; set the "
                          "private_dir that has them",
                          private_view(&self->parent.run).storage->path,
                          self->trainer->local ? "local_tensors" : "SCAFFOLD controls");
    if (lost)
        emit(self->ours.events, EVENT_STATE_LOST,
             "the run of branch_from no longer has every worker's client state of that round, such "
             "as its optimizer's, so even with the same settings the result will differ from that "
             "run's");
    return true;
}

static bool still_applies(const struct inheritance *self, const char *name)
{
    if (starts_with(name, CONTROL_PREFIX) || starts_with(name, "gradient_") ||
        starts_with(name, "resync_"))
        return self->keeps_common_state;
    if (starts_with(name, UNSENT_PREFIX))
        return shares(self, "compression num_partitions");
    return starts_with(name, LOCAL_PREFIX) || shares(self, "optimizer");
}

static bool copy_state(struct inheritance *self, int64_t id, int64_t new_id, struct error *err)
{
    const bool is_charged = config_charges_state(self->options->config);
    const int64_t bound =
        client_state_bound(self->parent.run.config, self->incidents, id, self->parent.round + 1);
    int64_t saved;
    if ((config_charges_state(self->parent.run.config) && self->parent.run.home &&
         !client_state_drop_uncharged(&self->parent.run, *self->ledger, id, &(int64_t){0}, err)) ||
        !client_state_find(&self->parent.run, id, bound, &saved, err))
        return false;
    if (saved < 0 || (is_charged && !self->parent.run.home))
        return true;
    const int64_t round = counts_rounds_alike(self) ? saved : self->ours.round;
    struct checkpoint *file = checkpoint_open_verified(private_view(&self->parent.run).storage,
                                                       client_state_name(id, saved).text, err);
    struct checkpoint *view = file ? checkpoint_create(err) : NULL;
    bool copied = view != NULL;
    for (size_t i = 0; copied && i < file->count; i++)
        if (still_applies(self, file->tensors[i].name))
            copied = view_add(view, "", &file->tensors[i], err);
    copied = copied && checkpoint_set_text(view, INHERITED_KEY, "true", err) &&
             (!is_charged || checkpoint_set_number(view, EARLIER_UPDATES_KEY, -1, err)) &&
             store_label_round(&self->ours, view, round, err) &&
             store_keep(&self->ours, client_state_name(new_id, round).text, view, 0, err);
    checkpoint_destroy(view);
    checkpoint_destroy(file);
    return copied;
}

/* What the parent run's sidecar lacks, or no longer applies, starts from zero. */
static bool copy_sidecar(struct inheritance *self, struct checkpoint *model, struct error *err)
{
    const struct checkpoint *source = self->parent.model;
    struct checkpoint *state =
        checkpoint_room(self->chain->spare.server_state, self->chain->pipeline->spills, err);
    struct checkpoint *file = NULL;
    const bool inherits = *checkpoint_text(source, SIDECAR_KEY) && shares(self, "strategy");
    bool copied = state && (!inherits || (file = checkpoint_open_verified(
                                              self->parent.run.storage,
                                              sidecar_name(source, self->parent.round).text, err)));
    for (size_t i = 0; copied && inherits && i < state->count; i++) {
        const struct tensor *to = &state->tensors[i], *from = checkpoint_find(file, to->name);
        if (from && from->bytes == to->bytes &&
            (self->keeps_common_state || !starts_with(to->name, CONTROL_PREFIX)))
            copied = tensor_copy(to, from, err);
    }
    copied = copied && store_publish_sidecar(&self->ours, model, SIDECAR_KEY, state, err);
    checkpoint_destroy(file);
    checkpoint_destroy(state);
    return copied;
}

static bool copy_method_state(struct inheritance *self, struct checkpoint *model, struct error *err)
{
    struct checkpoint *state = NULL;
    const bool copied = !self->options->config->method.aggregates ||
                        (store_load_method_state(&self->parent.run, "", self->parent.model,
                                                 self->parent.round, &state, err) == LOAD_OK &&
                         store_publish_sidecar(&self->ours, model, METHOD_STATE_KEY, state, err));
    checkpoint_destroy(state);
    return copied || fail_within(err, "branch_from: the method's state");
}

/* If the parent run's best came later, the branch has to find its own. */
static bool copy_best(struct inheritance *self, struct storage *from, struct storage *to,
                      const char *name, struct error *err)
{
    if (!validates_alike(self) || !counts_rounds_alike(self) ||
        !self->options->scheme->aggregates || !file_exists(from, name))
        return true;
    struct checkpoint *file = checkpoint_open_verified(from, name, err);
    if (!file)
        return false;
    const double round = checkpoint_number(file, "round", INFINITY);
    const bool copied = round > (double)self->parent.round ||
                        (store_label_round(&self->ours, file, (int64_t)round, err) &&
                         safetensors_publish(to, name, file, PUT_IF_ABSENT, NULL, err));
    checkpoint_destroy(file);
    return copied;
}

/* The trainer describes the model afresh. The rest of the metadata holds only while its causes do.
 */
static bool label_model(const struct inheritance *self, struct checkpoint *model, struct error *err)
{
    const bool is_private = self->ours.config->privacy != PRIVACY_NONE;
    const struct name best = patience_key(self->options->config);
    const struct {
        const char *key;
        bool holds;
    } carried[] = {
        {"samples", true},
        {EPSILON_KEY, is_private},
        {DELTA_KEY, is_private},
        {"frozen_blocks", shares(self, "auto_freeze freeze_before")},
        {INCIDENTS_KEY,
         counts_rounds_alike(self) && has_same_members(self) && shares(self, "exchange")},
        {best.text, validates_alike(self)},
        {STALE_EPOCHS_KEY,
         validates_alike(self) && shares(self, "- patience target_accuracy init_from")},
        {STOPPED_KEY, validates_alike(self) && shares(self, "- init_from")},
    };
    bool labelled = checkpoint_copy_metadata(model, self->trainer->layout->state_dict, err) &&
                    checkpoint_set_number(model, BRANCH_ROUND_KEY, (double)self->ours.round, err) &&
                    (!self->ours.home || checkpoint_set_text(model, STATES_LEFT_KEY, "true", err));
    for (size_t i = 0; labelled && i < COUNT_OF(carried); i++) {
        const char *value = checkpoint_text(self->parent.model, carried[i].key);
        labelled =
            !*value || !carried[i].holds || checkpoint_set_text(model, carried[i].key, value, err);
    }
    return labelled;
}

static bool copy_model(struct inheritance *self, struct error *err)
{
    const int64_t round = self->ours.round;
    struct checkpoint *view = checkpoint_create(err);
    const bool copied =
        view && view_add_all(view, self->parent.model, err) && label_model(self, view, err) &&
        copy_sidecar(self, view, err) && copy_method_state(self, view, err) &&
        store_label_round(&self->ours, view, round, err) &&
        store_publish(&self->ours, global_model_name(chain_owner(self->options), round).text, view,
                      PUT_IF_ABSENT, err);
    checkpoint_destroy(view);
    return copied;
}

static bool open_parent_run(struct inheritance *self, struct error *err)
{
    const char *path = self->options->config->branch_from;
    if (!path)
        return fail_usage(err, "this run is a branch that has not begun, so %s needs branch_from",
                          self->ours.home ? "each site with its own data" : "its leader");
    if (!parent_run_open(&self->parent, self->options->config, err) ||
        !branch_check(self->ours.branch, self->options->config, err) ||
        !checkpoint_verify(self->parent.model, err))
        return false;
    if (!checkpoint_check_layout(self->parent.model, self->trainer->layout->state_dict, err)) {
        err->kind = ERROR_USAGE;
        return fail_within(err, "branch_from: %s is a different model", path);
    }
    if (self->options->private_dir &&
        private_folder_find(&self->their_home, self->options->private_dir, self->parent.run.name,
                            self->ours.storage))
        self->parent.run.home = &self->their_home.storage;
    self->has_same_data =
        branch_has_same_data(self->ours.storage, self->options->config, self->ours.branch);
    if (!self->has_same_data && config_stops_early(self->options->config))
        emit(self->ours.events, EVENT_WARNING,
             "nothing shows that the sites' data are as in the run of branch_from, so patience "
             "starts anew");
    return (self->incidents = incidents_read(self->parent.model, err)) != NULL;
}

static bool inherit(const struct federation *federation, const struct trainer *trainer,
                    bool has_state, bool model_too, struct error *err)
{
    const struct chain *chain = &federation->chain;
    struct inheritance self = {chain,
                               chain->options,
                               trainer,
                               .ledger = &federation->side.ledger,
                               .ours = *chain->run,
                               .has_state = has_state};
    const struct id_range ids = inheritors(&self, model_too);
    self.ours.round = run_branch_round(chain->run);
    self.ours.states = NULL;
    *self.ours.parent = *self.ours.parent_hash.text = '\0';
    bool done = open_parent_run(&self, err) && check_states(&self, ids, err);
    if (done && model_too)
        emit(self.ours.events, EVENT_RESUMED, "branching from %s",
             self.options->config->branch_from);
    for (int64_t id = ids.first, former; done && id <= ids.last; id++)
        done = (former = parent_run_former_id(&self.parent, id)) < 0 ||
               (copy_best(&self, private_view(&self.parent.run).storage,
                          private_view(&self.ours).storage, file_name(OWN_BEST_PATTERN, id).text,
                          err) &&
                copy_state(&self, former, id, err));
    done = done && (!model_too ||
                    (copy_best(&self, self.parent.run.storage, self.ours.storage, BEST_FILE, err) &&
                     copy_model(&self, err)));
    state_index_forget(chain->run->states);
    json_decref(self.incidents);
    parent_run_close(&self.parent);
    return done;
}

bool inherit_run(const struct federation *federation, const struct trainer *trainer, bool has_state,
                 struct error *err)
{
    return inherit(federation, trainer, has_state, true, err);
}

bool inherit_own_state(const struct federation *federation, const struct trainer *trainer,
                       bool has_state, struct error *err)
{
    const struct run *run = &federation->run;
    const struct checkpoint *model = federation->chain.current.model;
    const struct id_range ids = federation->options->ids;
    const struct file_name sign = file_name(STATE_FOLDER "/grafted_#", ids.first);
    struct storage *storage = private_view(run).storage;
    if (!run->branch || !(run->home || *checkpoint_text(model, STATES_LEFT_KEY)) ||
        file_exists(storage, sign.text))
        return true;
    int64_t saved = -1, counted = -1;
    const int64_t first = run_branch_round(run);
    if (ids.first == ids.last &&
        (!client_state_find(run, ids.first, INT64_MAX, &saved, err) ||
         !last_counted_round(federation->options->config, model, ids.first, first, &counted, err)))
        return false;
    const bool has_begun = saved >= 0 || counted > first;
    return (has_begun || inherit(federation, trainer, has_state, false, err)) &&
           file_publish(storage, sign.text, "", 0, PUT_REPLACE, err);
}
