#include "worker/trainer.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "checkpoint/any_format.h"
#include "checkpoint/safetensors.h"
#include "engine/score.h"
#include "evaluate/figures.h"
#include "evaluate/pooling.h"
#include "train/foreign.h"
#include "update/pipeline.h"
#include "worker/class_mix.h"
#include "worker/described_engine.h"

enum { MAX_NAMED_CLASSES = 10 };

/* With more clients, only the final metrics list them one by one. */
enum { MAX_LISTED_EACH_ROUND = 100 };

struct class_list {
    char text[1024];
};

/* Our classes that their head has, or those that it lacks, as "2 (cat, dog)". */
static struct class_list list_classes(const struct new_head *head, bool matched)
{
    struct class_list names = {""}, list = {""};
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(head->classes); i++) {
        const char *name = json_string_value(json_array_get(head->classes, i));
        if ((json_object_get(head->their_rows, name) != NULL) == matched &&
            ++count <= MAX_NAMED_CLASSES)
            append_text(names.text, sizeof names.text, "%s%s", count > 1 ? ", " : "", name);
    }
    if (count == 0)
        return (struct class_list){"none"};
    append_text(list.text, sizeof list.text, "%zu (%s%s)", count, names.text,
                count > MAX_NAMED_CLASSES ? ", ..." : "");
    return list;
}

static void warn_of_changes(const struct image_trainer *self, const struct new_head *head,
                            const struct description *theirs, const char *differences)
{
    const char *path = self->options->config->init_from;
    if (head->outcome == HEAD_PASSED_OVER)
        emit(self->events, EVENT_WARNING,
             "%s has a head of another size, so the head is re-initialised for %zu classes", path,
             self->engine->classes);
    if (head->outcome == HEAD_MATCHED)
        emit(self->events, EVENT_WARNING,
             "%s has another list of classes, so the head is re-initialised for %zu classes, "
             "except for the rows that match by name. Matched: %s. New: %s",
             path, self->engine->classes, list_classes(head, true).text,
             list_classes(head, false).text);
    if (*differences)
        emit(self->events, EVENT_WARNING,
             "%s was trained with other preprocessing; to match it, set %s", path, differences);
    if (isnan(theirs->normalization.mean[0]) && !self->description.floats &&
        !config_gives(self->options->config, "normalize_mean"))
        emit(self->events, EVENT_WARNING,
             "%s does not say how its images were normalised, so the defaults hold. Most ImageNet "
             "weights take normalize_mean: [0.485, 0.456, 0.406] and normalize_std: [0.229, 0.224, "
             "0.225]; if these are from fedavg_fetch, run that again",
             path);
    if (self->options->config->optimizer == CHOSEN_MUON)
        emit(self->events, EVENT_WARNING,
             "muon rescales the weights of %s; to fine-tune them, use another optimizer", path);
}

static bool load_initial_weights(struct image_trainer *self, struct checkpoint *model,
                                 struct error *err)
{
    const struct config *config = self->options->config;
    struct checkpoint *weights = checkpoint_load(config->init_from, err);
    if (!weights)
        return false;
    struct description theirs;
    char differences[512] = "";
    bool fits = description_read_partial(&theirs, weights, err);
    struct new_head head = {self->description.classes, theirs.classes};
    if (fits) {
        description_append_differences(differences, sizeof differences, &theirs,
                                       &self->description);
        fits = foreign_weights_take(model, weights, &self->engine->layout, &self->description,
                                    &head, err);
    }
    if (fits && self->events.handle)
        warn_of_changes(self, &head, &theirs, differences);
    if (!fits && err->kind == ERROR_DAMAGED) {
        err->kind = ERROR_USAGE;
        if (*differences)
            error_append(err, ". It was trained with %s", differences);
        else if (self->description.group_norm && strstr(err->message, "running_"))
            error_append(err, ". Weights for batch norm do not suit normalization: group");
    }
    json_decref(head.their_rows);
    description_release(&theirs);
    checkpoint_destroy(weights);
    return fits || fail_within(err, "init_from: %s", config->init_from);
}

bool image_trainer_initialize(struct image_trainer *self, struct error *err)
{
    const struct config *config = self->options->config;
    struct engine *engine = self->engine;
    engine->type->initialize(engine, (uint64_t)config->seed);
    return engine->type->export_weights(engine, engine->layout.state_dict, err) &&
           (!config->model_path ||
            foreign_weights_load(config->model_path, &engine->layout, &self->description, err) ||
            fail_within(err, "model_path")) &&
           (!config->init_from || load_initial_weights(self, engine->layout.state_dict, err));
}

static bool initialize(void *context, struct checkpoint *model, struct error *err)
{
    struct image_trainer *self = context;
    return image_trainer_initialize(self, err) &&
           checkpoint_copy(model, self->shared.state_dict, err) &&
           checkpoint_copy_metadata(model, self->shared.state_dict, err);
}

static bool declare_state(void *context, struct checkpoint *client_state, struct error *err)
{
    struct engine *engine = ((struct image_trainer *)context)->engine;
    return engine->type->declare_state(engine, client_state, err);
}

static size_t steps_per_epoch(void *context, int64_t id)
{
    const struct image_trainer *self = context;
    return divide_up(epoch_length(&self->data, id), (size_t)self->options->config->batch_size);
}

static size_t read_part(void *context, struct tensor_part part, float *to)
{
    const struct image_trainer *self = context;
    part.entry = self->entries[part.entry];
    return self->engine->type->read(self->engine, part, to);
}

static size_t write_part(void *context, struct tensor_part part, const float *from)
{
    const struct image_trainer *self = context;
    part.entry = self->entries[part.entry];
    return self->engine->type->write(self->engine, part, from);
}

static json_t *evaluate(void *context, struct scoring scoring, struct error *err)
{
    struct image_trainer *self = context;
    const struct federation_options *options = self->options;
    if (scoring.model)
        self->engine->type->import_weights(self->engine, scoring.model);
    const bool tests = scoring.data == ON_TEST && !self->simulator;
    if (tests && !local_data_load_test(&self->data, err))
        return NULL;
    const struct images images = (tests ? test_images : validation_images)(&self->data);
    const bool is_common = trainer_has_common_data(&self->trainer, options->config);
    json_t *scores = score_images(self->engine, &images, self->data.dataset->classes, scoring.cases,
                                  options->stop, err);
    if (scoring.cases)
        scoring.cases->secret = self->data.dataset->checksum;
    const bool for_all = scoring.id == EVERY_ID, listed = !for_all || self->data.is_testing ||
                                                          options->workers <= MAX_LISTED_EACH_ROUND;
    const struct id_range ids = {for_all ? 0 : scoring.id,
                                 for_all ? (int64_t)options->workers - 1 : scoring.id};
    /* The mix is that of the training labels. */
    if (!scores || images.count == 0 || !is_common || self->simulator ||
        options->config->privacy != PRIVACY_NONE)
        return scores;
    return json_keep_if(scores, add_own_mix(&self->data, scores, ids, listed, err));
}

static json_t *ask_for_test(void *context, struct scoring scoring, struct error *err)
{
    char *text =
        method_test(((struct image_trainer *)context)->simulator->asker, scoring.model, err);
    json_t *figures = text ? evaluation_parse(text, false, err) : NULL;
    free(text);
    return figures;
}

/* The round's end has brought the state dict up to date. */
static bool save(void *context, struct checkpoint *view, struct error *err)
{
    return local_tensors_save(&((struct image_trainer *)context)->local, view, err);
}

static bool restore(void *context, struct checkpoint *state, struct error *err)
{
    struct image_trainer *self = context;
    const bool restored = local_tensors_restore(&self->local, state, err);
    checkpoint_destroy(state);
    if (restored)
        self->engine->type->import_weights(self->engine, self->engine->layout.state_dict);
    return restored;
}

/* Every site makes the first values of its local tensors for itself, and all make the same. */
static bool divide_layout(struct image_trainer *self, struct error *err)
{
    const struct config *config = self->options->config;
    const struct layout *all = &self->engine->layout;
    const size_t count = all->state_dict->count;
    struct layout *shared = &self->shared;
    *shared = *all;
    shared->state_dict = checkpoint_create(err);
    shared->entries = allocate(count, sizeof *shared->entries, err);
    bool divided =
        shared->state_dict && shared->entries &&
        (self->entries = allocate(count, sizeof *self->entries, err)) &&
        (!config_personalizes(config) || (image_trainer_initialize(self, err) &&
                                          checkpoint_set_json(shared->state_dict, LOCAL_TENSORS_KEY,
                                                              config->local_tensors, err))) &&
        local_tensors_start(&self->local, config, all->state_dict, err);
    for (size_t i = 0; divided && i < count; i++)
        if (!is_local_tensor(config, all->state_dict->tensors[i].name))
            divided = view_add(shared->state_dict, "", &all->state_dict->tensors[i], err);
    for (size_t i = 0, kept = 0; divided && i < count; i++) {
        const struct tensor *tensor =
            checkpoint_find(shared->state_dict, all->entries[i].tensor->name);
        if (tensor) {
            shared->entries[kept] = all->entries[i];
            shared->entries[kept].tensor = tensor;
            self->entries[kept++] = i;
        }
    }
    return divided;
}

/* The first norm of an exported model that would learn its statistics, or NULL. */
static const json_t *learning_norm(const json_t *graph)
{
    size_t index;
    const json_t *node;
    json_array_foreach (json_object_get(graph, "nodes"), index, node)
        if (json_object_get(node, "mean") && !json_is_true(json_object_get(node, "frozen")))
            return node;
    return NULL;
}

/* Under clipping they are never updated, so they have to come from somewhere. */
static bool check_statistics(const struct image_trainer *self, struct error *err)
{
    const struct config *config = self->options->config;
    const struct checkpoint *model = self->engine->layout.state_dict;
    if (!config_is_dp_sgd(config) || config->init_from)
        return true;
    if (config->model_path) {
        const json_t *norm = learning_norm(self->description.graph);
        return !norm ||
               fail_usage(err,
                          "the running statistics of %s mix examples, so privacy: %s cannot "
                          "learn them. Export the model with GroupNorm. Or, if they are public "
                          "ones, keep them as they are: export it with its norms in eval mode, or "
                          "set init_from to the same file",
                          json_text_at(norm, "name"), config_privacy_name(config));
    }
    for (size_t i = 0; i < model->count; i++)
        if (model->tensors[i].role == ROLE_STATISTIC)
            return fail_usage(err,
                              "batch norm mixes examples, so privacy: %s cannot learn its "
                              "statistics. Use %s; "
                              "or take public ones from init_from, which then stay as they are",
                              config_privacy_name(config),
                              json_array_size(config->layers) > 0 ? "group_norm in layers"
                                                                  : "normalization: group");
    return true;
}

/* As "layer4.0" is within "layer4". */
static bool is_within(const char *block, const char *name)
{
    const size_t length = strlen(name);
    return strncasecmp(block, name, length) == 0 && (!block[length] || block[length] == '.');
}

static bool find_frozen_blocks(const struct layout *layout, const char *wanted, size_t *frozen,
                               struct error *err)
{
    int64_t position = strcmp(wanted, "none") == 0;
    if (!position && !match_numbers(wanted, "#", &position))
        for (size_t i = 0; !position && i <= layout->head; i++)
            position = is_within(layout->block_names[i], wanted) ? (int64_t)i + 1 : 0;
    *frozen = (size_t)position - 1;
    if (position >= 1 && *frozen <= layout->head)
        return true;
    error_set(err, ERROR_USAGE, 0, "freeze_before is '%s', but must be a position from 1 to %zu",
              wanted, layout->head + 1);
    for (size_t i = 0; i <= layout->head && *layout->block_names[i]; i++)
        error_append(err, "%s %s", i ? "," : ", or one of", layout->block_names[i]);
    return false;
}

static bool check_suits_input(const struct config *config, const struct description *description,
                              struct error *err)
{
    const char *scaling = config_first_given(config, "normalize_mean normalize_std fit");
    if (description->floats && scaling && !config->is_simulation)
        return fail_usage(err, "%s is for pictures, and the numbers in %s are taken as they are",
                          scaling, config->data_path);
    return description->shape.width > 1 || !(config->augment || config->score_mirrored) ||
           fail_usage(err, "%s moves pixels, but the model's input is a plain row of numbers",
                      config->augment ? "augment" : "score_mirrored");
}

/* Weights for other columns, or for another order of them, would fit without any other sign. */
static bool check_features(const char *path, const json_t *ours, struct error *err)
{
    struct error ignored;
    struct checkpoint *file = path && ours ? safetensors_peek(user_paths(), path, &ignored) : NULL;
    json_t *theirs = NULL;
    const bool same =
        !file ||
        (checkpoint_get_json(file, "features", &theirs, err) &&
         (!theirs || json_equal(theirs, ours) ||
          fail_usage(err, "%s needs a table with the same columns in the same order: %.500s", path,
                     checkpoint_text(file, "features"))));
    json_decref(theirs);
    checkpoint_destroy(file);
    return same;
}

static bool describe(struct image_trainer *self, struct error *err)
{
    const struct config *config = self->options->config;
    const struct dataset_index *dataset = self->data.dataset;
    struct description *description = &self->description;
    if (!description_from_config(description, config, err))
        return false;
    description->classes = json_incref(dataset->classes);
    description->features = json_incref(dataset->features);
    /* A site's headings stay at home, unless they are a table's whose features all must share. */
    if (dataset->label_heading && (dataset->features || config->partition != PARTITION_OWN))
        description->label_column = json_pack("[o]", json_safe_string(dataset->label_heading));
    description->names_numbers = config->task == TASK_MULTICLASS && dataset->is_named_by_place;
    description->shape = self->data.form.shape;
    description->floats = dataset->floats;
    return check_suits_input(config, description, err) &&
           check_features(config->init_from, dataset->features, err) &&
           check_features(config->branch_from, dataset->features, err);
}

static struct engine_options engine_options_from(const struct config *config)
{
    return (struct engine_options){
        .device = config->device_name,
        .model = {.dropout = config->dropout, .stochastic_depth = config->stochastic_depth},
        .batch_size = (size_t)config->batch_size,
        .threads = config->threads == UNSET ? host_usable_cores() : (size_t)config->threads,
        .precision = precision_of(config),
        .trains = true,
        .optimizer = optimizer_of(config),
        .keeps_optimizer_state = config->optimizer_state == STATE_KEEP,
        .label_smoothing = config->label_smoothing,
        .clip_norm = clip_norm_of(config),
        .clip_gradients = fmax(config->clip_gradients, 0),
    };
}

static bool create_engine(struct image_trainer *self, struct error *err)
{
    const struct config *config = self->options->config;
    self->engine = described_engine(&self->description, engine_options_from(config), err);
    if (!self->engine && err->kind == ERROR_USAGE && !config->model_path &&
        !config_gives(config, "model_name") &&
        (self->description.floats || config->task == TASK_SEGMENTATION))
        error_append(err, "; for these data, set model_path, or model_name: custom and layers");
    return self->engine != NULL;
}

bool image_trainer_build(struct image_trainer *self, struct error *err)
{
    const struct config *config = self->options->config;
    image_trainer_release(self);
    if (!describe(self, err) || !create_engine(self, err) || !divide_layout(self, err) ||
        !check_statistics(self, err) || !check_can_pool(config, self->engine->classes, err))
        return false;
    const struct layout *layout = &self->shared;
    self->trainer = (struct trainer){self,
                                     layout,
                                     0,
                                     validation_count(&self->data) > 0,
                                     initialize,
                                     declare_state,
                                     steps_per_epoch,
                                     read_part,
                                     write_part,
                                     self->engine->type->algebra,
                                     evaluate};
    self->trainer.is_large = checkpoint_bytes(layout->state_dict) > LARGE_MODEL_BYTES;
    if (self->simulator) {
        self->trainer.evaluate = self->simulator->tests              ? ask_for_test
                                 : self->trainer.has_validation_data ? evaluate
                                                                     : NULL;
        self->trainer.has_validation_data = false;
        self->trainer.asker = self->simulator->asker;
    }
    if (config_personalizes(config)) {
        self->trainer.local = &self->local;
        self->trainer.save = save;
        self->trainer.restore = restore;
    }
    /* Our updates describe the model, in case a worker written with the library began the run. */
    return find_frozen_blocks(layout, config->freeze_before, &self->trainer.frozen_blocks, err) &&
           description_write(&self->description, layout->state_dict, err);
}

void image_trainer_release(struct image_trainer *self)
{
    local_tensors_release(&self->local);
    checkpoint_destroy(self->shared.state_dict);
    free(self->shared.entries);
    free(self->entries);
    engine_destroy(self->engine);
    description_release(&self->description);
    self->shared = (struct layout){0};
    self->entries = NULL;
    self->engine = NULL;
}
