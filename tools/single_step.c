#include "single_step.h"

#include <stdlib.h>
#include <string.h>

#include "checkpoint/any_format.h"
#include "engine/score.h"
#include "train/foreign.h"

struct step {
    struct description description;
    struct checkpoint *given, *result;
    const struct tensor *input, *target;
    struct engine *engine;
    struct images examples;
    uint32_t *order;
};

/* No dropout, and the squared error of what comes before any ending. */
static bool describe(struct description *description, const struct config *config,
                     struct error *err)
{
    if (!description_from_config(description, config, err))
        return false;
    description->task = TASK_REGRESSION;
    description->loss = LOSS_MSE;
    description->score_mirrored = false;
    json_object_del(description->graph, "ending");
    size_t index;
    json_t *node;
    json_array_foreach (json_object_get(description->graph, "nodes"), index, node)
        if (strcmp(json_text_at(node, "op"), "dropout") == 0 &&
            json_object_set_new(node, "probability", json_real(0)) != 0)
            return fail_memory(err);
    return true;
}

static const struct tensor *find_batch(const struct checkpoint *given, const char *name,
                                       struct error *err)
{
    const struct tensor *tensor = checkpoint_find(given, name);
    if (tensor && tensor->dtype == dtype_f32 && tensor->rank > 0 && tensor->count > 0 &&
        tensor->shape[0] <= MAX_BATCH_SIZE)
        return tensor;
    error_set(err, ERROR_USAGE, 0, "--step needs a float32 tensor %s, with 1 to %d examples", name,
              MAX_BATCH_SIZE);
    return NULL;
}

static bool check_size(const struct tensor *tensor, size_t examples, struct shape shape,
                       struct error *err)
{
    return (tensor->shape[0] == examples && tensor->count == examples * shape_elements(shape)) ||
           fail_usage(err, "%s is %s, but the model needs %zu examples of %zux%zux%zu",
                      tensor->name, tensor_describe(tensor).text, examples, shape.channels,
                      shape.height, shape.width);
}

static bool fill_examples(struct step *self, struct error *err)
{
    const size_t count = self->input->shape[0];
    const struct shape input = self->description.shape, output = self->engine->criterion.shape;
    const struct example_form form = {input, true, TASK_REGRESSION, shape_elements(output)};
    if (!check_size(self->input, count, input, err) ||
        !check_size(self->target, count, output, err) ||
        !images_reserve(&self->examples, count, form, err) ||
        !(self->order = allocate(count, sizeof *self->order, err)))
        return false;
    memcpy(self->examples.pixels, self->input->data, self->input->bytes);
    memcpy(self->examples.targets, self->target->data, self->target->bytes);
    for (uint32_t i = 0; i < count; i++)
        self->order[i] = i;
    return true;
}

static bool declare_result(struct step *self, struct error *err)
{
    const struct checkpoint *model = self->engine->layout.state_dict;
    return (self->result = checkpoint_outline(model, err)) &&
           checkpoint_add_per_parameter(self->result, "gradient.", model, err) &&
           checkpoint_add(self->result, "", "loss", dtype_f32, 0, NULL, err) &&
           checkpoint_add(self->result, "", "output", dtype_f32, self->target->rank,
                          self->target->shape, err) &&
           checkpoint_allocate(self->result, err);
}

static bool keep_output(void *context, size_t example, const float *outputs, struct error *err)
{
    (void)err;
    const struct step *self = context;
    const size_t size = self->examples.form.targets;
    memcpy(checkpoint_floats(self->result, "", "output") + example * size, outputs,
           size * sizeof(float));
    return true;
}

static bool take_step(struct step *self, struct error *err)
{
    struct engine *engine = self->engine;
    struct random random = random_stream(0, 0, 0, PURPOSE_STEP);
    const struct batch batch = {&self->examples, self->order, self->examples.count,
                                .augmentation.random = &random};
    struct metrics metrics = {0};
    engine->type->import_weights(engine, engine->layout.state_dict);
    if (!predict_each(engine, &self->examples, keep_output, self, NULL, err) ||
        !engine->type->compute_gradients(engine, &batch, &metrics, err))
        return false;
    *checkpoint_floats(self->result, "", "loss") = (float)metrics_loss(metrics);
    for (size_t i = 0; i < engine->layout.state_dict->count; i++) {
        const struct tensor *tensor = engine->layout.entries[i].tensor;
        if (tensor->role == ROLE_PARAMETER)
            engine->type->read(engine, (struct tensor_part){i, .gradient = true, .plain = true},
                               checkpoint_floats(self->result, "gradient.", tensor->name));
    }
    return engine->type->export_weights(engine, self->result, err);
}

bool single_step(const struct config *config, struct engine_options options, const char *from,
                 const char *to, struct error *err)
{
    struct step self = {0};
    const bool is_read =
        refuse_overwrite(from, to, err) && refuse_overwrite(config->model_path, to, err) &&
        describe(&self.description, config, err) && (self.given = checkpoint_load(from, err)) &&
        (self.input = find_batch(self.given, "input", err)) &&
        (self.target = find_batch(self.given, "target", err));
    options.batch_size = is_read ? self.input->shape[0] : 0;
    const bool done =
        is_read && (self.engine = described_engine(&self.description, options, err)) &&
        foreign_weights_load(config->model_path, &self.engine->layout, &self.description, err) &&
        fill_examples(&self, err) && declare_result(&self, err) && take_step(&self, err) &&
        checkpoint_save(to, self.result, err);
    free(self.order);
    images_release(&self.examples);
    engine_destroy(self.engine);
    checkpoint_destroy(self.given);
    checkpoint_destroy(self.result);
    description_release(&self.description);
    return done;
}
