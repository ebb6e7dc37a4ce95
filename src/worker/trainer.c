#include "worker/trainer.h"

#include <string.h>

#include "checkpoint/any_format.h"
#include "engine/score.h"
#include "train/foreign.h"

enum { MAX_NAMED_CLASSES = 10 };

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
                            const char *differences)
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
        fits = foreign_weights_take(model, weights, &self->engine->layout,
                                    model_find(config->model_name), &head, err);
    }
    if (fits && self->events.handle)
        warn_of_changes(self, &head, differences);
    if (!fits && err->kind == ERROR_DAMAGED) {
        err->kind = ERROR_USAGE;
        if (*differences)
            error_append(err, ". It was trained with %s", differences);
    }
    json_decref(head.their_rows);
    description_release(&theirs);
    checkpoint_destroy(weights);
    return fits || fail_within(err, "init_from: %s", config->init_from);
}

static bool initialize(void *context, struct checkpoint *model, struct error *err)
{
    struct image_trainer *self = context;
    const struct config *config = self->options->config;
    self->engine->type->initialize(self->engine, (uint64_t)config->seed);
    return self->engine->type->export_weights(self->engine, model, err) &&
           (!config->init_from || load_initial_weights(self, model, err)) &&
           description_write(&self->description, model, err);
}

static bool declare_state(void *context, struct checkpoint *client_state, struct error *err)
{
    struct engine *engine = ((struct image_trainer *)context)->engine;
    return engine->type->declare_state(engine, client_state, err);
}

static size_t steps_per_epoch(void *context, int64_t id)
{
    const struct image_trainer *self = context;
    return divide_up(epoch_length(&self->data, id), self->engine->batch_size);
}

static size_t read_part(void *context, struct tensor_part part, float *to)
{
    struct engine *engine = ((struct image_trainer *)context)->engine;
    return engine->type->read(engine, part, to);
}

static size_t write_part(void *context, struct tensor_part part, const float *from)
{
    struct engine *engine = ((struct image_trainer *)context)->engine;
    return engine->type->write(engine, part, from);
}

static json_t *evaluate(void *context, const struct checkpoint *model, enum evaluation_data data,
                        struct error *err)
{
    struct image_trainer *self = context;
    const struct dataset_index *dataset = self->data.dataset;
    if (model)
        self->engine->type->import_weights(self->engine, model);
    struct images images = {0};
    if (data == ON_VALIDATION) {
        images = validation_images(&self->data);
        return score_images(self->engine, &images, dataset->classes, self->options->stop, err);
    }
    if (dataset->counts[SPLIT_TEST] == 0)
        return json_or_fail(json_pack("{si snsnsnsnsn s[] s[]}", "pictures", 0, "loss", "accuracy",
                                      "precision", "recall", "f1", "classes", "confusion_matrix"),
                            err);
    images_release(&self->data.images); /* Training is over, so the test set can have its room. */
    json_t *scores = NULL;
    const struct selection all = whole_split(dataset, SPLIT_TEST);
    if (images_load(&images, dataset, &all, 1, self->description.image_size, err))
        scores = score_images(self->engine, &images, dataset->classes, self->options->stop, err);
    images_release(&images);
    return scores;
}

static bool find_frozen_blocks(const struct layout *layout, const char *wanted, size_t *frozen,
                               struct error *err)
{
    int64_t position = strcmp(wanted, "none") == 0;
    if (!position && !match_numbers(wanted, "#", &position))
        for (size_t i = 0; i <= layout->head; i++)
            position = strcmp(layout->block_names[i], wanted) == 0 ? (int64_t)i + 1 : position;
    *frozen = (size_t)position - 1;
    if (position >= 1 && *frozen <= layout->head)
        return true;
    error_set(err, ERROR_USAGE, 0, "freeze_before is '%s', but must be a position from 1 to %zu",
              wanted, layout->head + 1);
    for (size_t i = 0; i <= layout->head && *layout->block_names[i]; i++)
        error_append(err, "%s %s", i ? "," : ", or one of", layout->block_names[i]);
    return false;
}

static struct description describe(const struct federation_options *options, json_t *classes)
{
    const struct config *config = options->config;
    struct description description = {model_find(config->model_name)->name,
                                      json_object_get(options->settings, "layers"),
                                      classes,
                                      (size_t)config->image_size,
                                      .score_mirrored = config->score_mirrored,
                                      preparation_from(config)};
    for (size_t channel = 0; channel < 3; channel++) {
        description.normalization.mean[channel] =
            config->normalize_mean.values[channel % config->normalize_mean.count];
        description.normalization.deviation[channel] =
            config->normalize_std.values[channel % config->normalize_std.count];
    }
    return description;
}

static struct engine_options engine_options_from(const struct config *config,
                                                 const struct description *description)
{
    static const enum optimizer_kind kinds[] = {[CHOSEN_ADAM] = OPTIMIZER_ADAM,
                                                [CHOSEN_ADAMW] = OPTIMIZER_ADAMW,
                                                [CHOSEN_SGD] = OPTIMIZER_SGD,
                                                [CHOSEN_MUON] = OPTIMIZER_MUON};
    return (struct engine_options){
        .device = config->device_name,
        /* The config's layers know their lines. */
        .model = {description->model, config->layers, json_array_size(description->classes),
                  description->image_size, config->dropout, config->stochastic_depth},
        .normalization = description->normalization,
        .batch_size = (size_t)config->batch_size,
        .threads = config->threads == UNSET ? host_usable_cores() : (size_t)config->threads,
        .precision = precision_of(config),
        .score_mirrored = description->score_mirrored,
        .trains = true,
        .optimizer = {kinds[config->optimizer], config->weight_decay, config->momentum,
                      config->nesterov},
        .keeps_optimizer_state = config->optimizer_state == STATE_KEEP,
        .label_smoothing = config->label_smoothing,
    };
}

bool image_trainer_build(struct image_trainer *self, struct error *err)
{
    const struct config *config = self->options->config;
    self->description = describe(self->options, self->data.dataset->classes);
    const struct engine_options options = engine_options_from(config, &self->description);
    engine_destroy(self->engine);
    self->engine = engine_create(&options, err);
    if (!self->engine)
        return false;
    const struct layout *layout = &self->engine->layout;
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
    /* Our updates describe the model, in case a worker written with the library began the run. */
    return find_frozen_blocks(layout, config->freeze_before, &self->trainer.frozen_blocks, err) &&
           description_write(&self->description, layout->state_dict, err);
}
