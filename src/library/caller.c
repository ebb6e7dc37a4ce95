#include "library/caller.h"

#include <stdlib.h>
#include <string.h>

#include "aggregate/reduce.h"
#include "checkpoint/any_format.h"
#include "checkpoint/roles.h"
#include "evaluate/cases.h"
#include "evaluate/figures.h"
#include "evaluate/pooling.h"
#include "run/run.h"
#include "update/update.h"

/* A smaller model is summed in memory as its updates arrive, which takes up to 16 times its size.
 */
enum { LARGE_BYTES = 16 << 20 };

/* Only a fedavg_worker can rename tensors, or fit a head to the data's classes. */
bool caller_read_init_from(const struct caller *self, const struct checkpoint *into,
                           struct error *err)
{
    const struct config *config = self->config;
    struct checkpoint *file = checkpoint_open_any(user_paths(), config->init_from, err);
    bool fits = file && checkpoint_check_layout(file, self->layout.state_dict, err);
    json_t *classes = NULL;
    if (fits && config->data_path && *checkpoint_text(file, "classes"))
        fits = checkpoint_get_json(file, "classes", &classes, err) &&
               (json_equal(classes, config->classes) ||
                fail(err, "its classes have to be matched with those of data_path, unless the key "
                          "classes lists the same"));
    json_decref(classes);
    if (fits && into)
        fits = checkpoint_copy(into, file, err) && checkpoint_verify(file, err);
    checkpoint_destroy(file);
    return fits ||
           fail_within(err, "a library worker takes init_from only as it is, but %s does not fit",
                       config->init_from);
}

static bool initialize(void *context, struct checkpoint *model, struct error *err)
{
    const struct caller *self = context;
    const struct checkpoint *own = self->layout.state_dict;
    if (!checkpoint_copy_metadata(model, own, err))
        return false;
    if (self->config->init_from)
        return caller_read_init_from(self, model, err);
    if (self->has_trained)
        return fail(err, "the run has lost all its models; join it again to start over");
    return model->tensors == own->tensors || checkpoint_copy(model, own, err);
}

static size_t steps_per_epoch(void *context, int64_t id)
{
    (void)id;
    return ((const struct caller *)context)->steps_per_epoch;
}

static const struct tensor *tensor_of(const struct caller *self, struct tensor_part part)
{
    return &(part.gradient ? self->shared_gradients : self->layout.state_dict)->tensors[part.entry];
}

/* Between types of float, by way of the doubles in the second half of the room. */
static void convert(const struct dtype *to_type, void *to, const struct dtype *from_type,
                    const void *from, size_t count, const struct bytes *room)
{
    double *wide = (double *)(void *)room->data + SLICE_ELEMENTS;
    dtype_decode(from_type, wide, from, count);
    dtype_encode(to_type, to, wide, count);
}

static size_t read_part(void *context, struct tensor_part part, float *to)
{
    struct caller *self = context;
    const struct tensor *tensor = tensor_of(self, part);
    const bool plain = tensor->dtype == dtype_f32;
    for (struct slice slice = {0}; to && slice_next(tensor, &slice);) {
        void *landing = plain ? (void *)(to + slice.first) : self->room.data;
        self->has_failed = self->has_failed || !tensor_read(tensor, slice, landing, &self->failure);
        if (self->has_failed)
            to[slice.first] = NAN; /* So that it is not sent. */
        else if (!plain)
            convert(dtype_f32, to + slice.first, tensor->dtype, landing, slice.count, &self->room);
    }
    return tensor->count;
}

static size_t write_part(void *context, struct tensor_part part, const float *from)
{
    struct caller *self = context;
    const struct tensor *tensor = tensor_of(self, part);
    const bool plain = tensor->dtype == dtype_f32;
    for (struct slice slice = {0}; !self->has_failed && slice_next(tensor, &slice);) {
        if (!plain)
            convert(tensor->dtype, self->room.data, dtype_f32, from + slice.first, slice.count,
                    &self->room);
        self->has_failed = !tensor_write(
            tensor, slice, plain ? (const void *)(from + slice.first) : self->room.data,
            &self->failure);
    }
    return tensor->count;
}

/* Takes over the caller's figures. Its loss stands, and so does any that the cases do not give. */
static json_t *score_cases(const struct caller *self, struct cases *cases, json_t *figures,
                           struct error *err)
{
    const struct fedavg_py_cases *given = self->method.cases;
    const size_t cells = given->count * given->classes;
    *cases = (struct cases){given->count, given->classes, given->is_multilabel};
    json_t *names =
               cases_reserve(cases, given->people, true, err)
                   ? class_names_for(self->layout.state_dict, self->config, cases->classes, err)
                   : NULL,
           *scores = NULL;
    if (names) {
        memcpy(cases->probabilities, given->probabilities, cells * sizeof *cases->probabilities);
        memcpy(cases->truths, given->truths, cells * sizeof *cases->truths);
        scores = cases_describe(cases, names, err);
    }
    json_object_del(figures, "samples");
    json_object_set(scores, "loss", json_object_get(figures, "loss"));
    scores = json_keep_if(
        scores, scores && (json_merge(scores, figures, KEEP_EXISTING) || fail_memory(err)));
    json_decref(names);
    json_decref(figures);
    return scores;
}

static json_t *evaluate(void *context, struct scoring scoring, struct error *err)
{
    const struct caller *self = context;
    const bool is_simulation = self->config->is_simulation;
    if (is_simulation && !checkpoint_copy(self->layout.state_dict, scoring.model, err))
        return NULL;
    const bool tests = scoring.data == ON_TEST && self->method.test;
    const char *text = (tests ? self->method.test : self->calls.evaluate)(self->calls.context);
    if (!text) {
        error_set(err, ERROR_FAILED, 0, "the caller could not evaluate the model");
        return NULL;
    }
    const bool has_cases = scoring.cases && self->method.cases && self->method.cases->count > 0;
    json_t *figures = evaluation_parse(text, !is_simulation && !has_cases, err);
    return figures && has_cases ? score_cases(self, scoring.cases, figures, err) : figures;
}

static struct checkpoint *ask(void *context, struct checkpoint *question, struct error *err)
{
    const struct caller *self = context;
    struct fedavg_checkpoint *copy = hand_over(copy_whole(question, err), err, NULL);
    const struct fedavg_checkpoint *answer =
        copy ? self->method.ask(self->calls.context, copy) : NULL;
    if (copy && !answer)
        error_set(err, ERROR_FAILED, 0, "the method's %s failed",
                  checkpoint_text(question, "asks"));
    struct checkpoint *view = answer ? view_create(answer->tensors, NULL, err) : NULL;
    return checkpoint_keep_if(view, view && take_metadata(view, answer->metadata, err));
}

static bool save(void *context, struct checkpoint *view, struct error *err)
{
    struct caller *self = context;
    struct fedavg_tensors kept = {0};
    if (self->calls.save && !self->calls.save(self->calls.context, &kept))
        return fail(err, "the caller could not give its state");
    return view_extend(view, kept, &self->kept, err) && local_tensors_save(&self->local, view, err);
}

/* It waits for the end of the caller's epoch, whose last lines would otherwise spoil it. */
static bool put_by(void *context, struct checkpoint *state, struct error *err)
{
    struct caller *self = context;
    checkpoint_destroy(self->saved);
    self->saved = state;
    self->restore_is_due = state || self->has_trained;
    return !self->config->is_simulation || caller_restore(self, err);
}

bool caller_restore(struct caller *self, struct error *err)
{
    struct checkpoint *state = self->saved;
    if (!self->restore_is_due)
        return true;
    if (!local_tensors_restore(&self->local, state, err))
        return false;
    self->restore_is_due = false;
    self->saved = NULL;
    if (!self->calls.restore) {
        checkpoint_destroy(state);
        return true;
    }
    struct fedavg_checkpoint *kept = state ? hand_over(state, err, NULL) : NULL;
    return (kept || !state) && (self->calls.restore(self->calls.context, kept) ||
                                fail(err, "the caller could not restore its state"));
}

static char *format_attached(const struct checkpoint *file, const char *key, struct error *err)
{
    json_t *figures;
    if (!update_read_attached(file, key, &figures, err))
        return NULL;
    char *text = figures ? json_format(figures, 0, err) : duplicate("{}", err);
    json_decref(figures);
    return text;
}

static void *load_whole(const struct tensor *tensor, struct error *err)
{
    struct tensor whole = *tensor;
    if ((whole.data = allocate(tensor->bytes, 1, err)) && tensor_copy(&whole, tensor, err))
        return whole.data;
    free(whole.data);
    return NULL;
}

static bool load_update(struct fedavg_update *update, const struct checkpoint *file, size_t tensor,
                        struct error *err)
{
    update->worker = (int64_t)checkpoint_number(file, "worker", -1);
    update->samples = (int64_t)checkpoint_number(file, "samples", 0);
    return (update->logged = format_attached(file, FIGURES_KEY, err)) &&
           (update->evaluated = format_attached(file, SCORES_KEY, err)) &&
           (update->data = load_whole(&file->tensors[tensor], err));
}

/* Hands the caller's own rule whole tensors, one name at a time. */
static bool apply_own_rule(void *calls, const struct reduction *models, size_t tensor,
                           struct error *err)
{
    const struct fedavg_trainer *trainer = calls;
    const struct tensor *target = &models->result->tensors[tensor];
    struct tensor result = *target;
    struct fedavg_tensor parent = describe_tensor(target);
    struct fedavg_update *updates = allocate(models->count, sizeof *updates, err);
    result.data = allocate(result.bytes, 1, err);
    parent.data = load_whole(&models->parent->tensors[tensor], err);
    bool done = updates && result.data && parent.data;
    for (size_t i = 0; done && i < models->count; i++)
        done = load_update(&updates[i], models->terms[i].parts[MODEL], tensor, err);
    done = done &&
           (trainer->aggregate(trainer->context, &parent, updates, models->count, result.data) ||
            fail(err, "the caller's own rule failed on %s", target->name)) &&
           (slice_check_finite(target, result.data, result.count, err) ||
            fail(err, "the caller's own rule gave %s a NaN or an infinity", target->name)) &&
           tensor_copy(target, &result, err);
    for (size_t i = 0; updates && i < models->count; i++) {
        free((void *)updates[i].logged);
        free((void *)updates[i].evaluated);
        free(updates[i].data);
    }
    free(updates);
    free(parent.data);
    free(result.data);
    return done;
}

static bool set_role(const struct fedavg_trainer *calls, struct tensor *tensor, struct error *err)
{
    static const enum tensor_role roles[] = {[FEDAVG_PARAMETER] = ROLE_PARAMETER,
                                             [FEDAVG_BUFFER] = ROLE_STATISTIC,
                                             [FEDAVG_UNBOUNDED] = ROLE_UNBOUNDED};
    if (calls->roles && (size_t)calls->roles[tensor->offset] >= COUNT_OF(roles))
        return fail_usage(err, "tensor %s has an unknown role", tensor->name);
    if (calls->roles && tensor->role != ROLE_COUNTER)
        tensor->role = roles[calls->roles[tensor->offset]];
    return true;
}

static bool share(struct caller *self, struct tensor tensor, struct error *err)
{
    const struct fedavg_trainer *calls = &self->calls;
    if (!view_add(self->layout.state_dict, "", &tensor, err))
        return false;
    tensor.data = calls->gradients ? calls->gradients[tensor.offset] : NULL;
    tensor.backing = &self->gradients.backing;
    if (!tensor.data && !calls->read && tensor.role == ROLE_PARAMETER &&
        (scheme_of(self->config)->averages_gradients || self->config->privacy == PRIVACY_EXAMPLE))
        return fail_usage(err, "%s needs the gradient of %s",
                          self->config->privacy == PRIVACY_EXAMPLE ? "privacy: example"
                                                                   : "exchange: gradients",
                          tensor.name);
    return view_add(self->shared_gradients, "", &tensor, err);
}

static bool lay_out(struct caller *self, struct error *err)
{
    struct layout *layout = &self->layout;
    struct checkpoint *all = view_create(self->calls.model, &self->values, err);
    bool done = all && (layout->state_dict = checkpoint_create(err)) &&
                (self->shared_gradients = checkpoint_create(err)) &&
                (layout->entries = allocate(all->count, sizeof *layout->entries, err));
    for (size_t i = 0; done && i < all->count; i++)
        done = set_role(&self->calls, &all->tensors[i], err) &&
               (is_local_tensor(self->config, all->tensors[i].name) ||
                share(self, all->tensors[i], err));
    done = done && local_tensors_start(&self->local, self->config, all, err);
    checkpoint_destroy(all);
    for (size_t i = 0; done && i < layout->state_dict->count; i++) {
        layout->entries[i].tensor = &layout->state_dict->tensors[i];
        layout->native_floats += layout->state_dict->tensors[i].count;
    }
    return done &&
           (!self->calls.metadata ||
            take_metadata(layout->state_dict, self->calls.metadata, err)) &&
           roles_write(layout->state_dict, err);
}

bool caller_start(struct caller *self, const struct fedavg_trainer *calls,
                  const struct fedavg_py_method *method, const struct config *config,
                  struct error *err)
{
    *self = (struct caller){*calls, *method, config, .steps_per_epoch = 1};
    for (int64_t id = 0; method->sizes && id < config->num_partitions; id++)
        self->largest = max_size(self->largest, method->sizes[id]);
    if (method->sizes && config_keeps_in_step(config))
        self->steps_per_epoch = divide_up(self->largest, (size_t)config->batch_size);
    self->trainer =
        (struct trainer){self,
                         &self->layout,
                         .has_validation_data = calls->evaluate && !scheme_of(config)->aggregates &&
                                                !config->is_simulation,
                         .initialize = initialize,
                         .steps_per_epoch = steps_per_epoch,
                         .read = read_part,
                         .write = write_part,
                         .algebra = &plain_algebra,
                         .evaluate = calls->evaluate ? evaluate : NULL,
                         .is_external = true,
                         .own_rule = {calls->aggregate ? apply_own_rule : NULL, &self->calls},
                         .asker = {ask, self},
                         .tests = method->test};
    lender_start(&self->values, &self->calls, FEDAVG_VALUES);
    lender_start(&self->gradients, &self->calls, FEDAVG_GRADIENTS);
    lender_start(&self->kept, &self->calls, FEDAVG_KEPT);
    if (!calls->read != !calls->write)
        return fail_usage(err, "a trainer must have both of read and write, or neither");
    if (!lay_out(self, err))
        return false;
    self->trainer.is_large = checkpoint_bytes(self->layout.state_dict) > LARGE_BYTES;
    self->trainer.local = config_personalizes(config) ? &self->local : NULL;
    self->trainer.save = calls->save || self->trainer.local ? save : NULL;
    self->trainer.restore = calls->restore || self->trainer.local ? put_by : NULL;
    return !(scheme_of(config)->per_step_sync || config->privacy == PRIVACY_EXAMPLE) ||
           bytes_reserve(&self->room, 2 * SLICE_ELEMENTS * sizeof(double), err);
}

void caller_release(struct caller *self)
{
    checkpoint_destroy(self->layout.state_dict);
    checkpoint_destroy(self->shared_gradients);
    local_tensors_release(&self->local);
    checkpoint_destroy(self->saved);
    free(self->layout.entries);
    free(self->room.data);
}

static bool server_steps(const struct caller *self)
{
    const struct strategy_options options = strategy_options_from(self->config);
    return takes_step(&options);
}

/* Whether the run would come out otherwise with roles guessed from names. */
static bool roles_matter(const struct caller *self)
{
    const struct checkpoint *model = self->layout.state_dict;
    bool unbounded = false;
    for (size_t i = 0; i < model->count; i++)
        unbounded |= model->tensors[i].role == ROLE_UNBOUNDED;
    return unbounded || (*checkpoint_text(model, ROLES_KEY) && server_steps(self));
}

unsigned caller_rules(const struct caller *self)
{
    return (roles_matter(self) ? RULE_DECLARED_ROLES : 0) |
           (config_stops_early(self->config) && !self->config->is_simulation ? RULE_SITE_EVALUATION
                                                                             : 0) |
           (scheme_of(self->config)->per_step_sync ? RULE_PLAIN_MESSAGES : 0);
}

bool caller_check_rules(const struct caller *self, unsigned rules, struct error *err)
{
    const struct checkpoint *model = self->layout.state_dict;
    if (rules & RULE_DECLARED_ROLES || !server_steps(self))
        return true;
    for (const struct tensor *tensor = model->tensors; tensor < model->tensors + model->count;
         tensor++)
        if (tensor->role != guess_role(tensor->name, tensor->dtype) &&
            tensor->role != ROLE_UNBOUNDED)
            return fail_usage(err,
                              "the run in %s tells parameters from buffers by their names, so "
                              "strategy: %s mistakes %s; to go on, name its last model in "
                              "branch_from, with another shared_dir",
                              self->config->shared_dir, self->config->strategy, tensor->name);
    return true;
}
