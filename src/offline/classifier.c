#include "offline/classifier.h"

#include <stdlib.h>

#include "checkpoint/any_format.h"
#include "data/codecs/decode.h"
#include "data/scan.h"
#include "engine/score.h"
#include "federation/local_tensors.h"
#include "train/foreign.h"
#include "worker/described_engine.h"

/* Pixels in a batch: 64 images of 32x32, and fewer of larger ones. */
enum { BATCH_PIXELS = 1 << 16, MIN_BATCH = 8 };

static bool describe(struct classifier *self, const struct checkpoint *checkpoint, const char *path,
                     struct error *err)
{
    if (description_read(&self->description, checkpoint, err))
        return true;
    if (err->kind == ERROR_USAGE)
        error_append(err, "; name one of ours for the same model with --like");
    return fail_within(err, "%s", path);
}

static bool build(struct classifier *self, const struct checkpoint *weights,
                  const struct classifier_options *wanted, struct error *err)
{
    const struct description *description = &self->description;
    const size_t fitting = BATCH_PIXELS / shape_positions(description->shape);
    const struct engine_options options = {wanted->device,
                                           {.dropout = -1, .stochastic_depth = -1},
                                           .batch_size = min_size(max_size(fitting, MIN_BATCH), 64),
                                           .threads = wanted->threads,
                                           .precision = wanted->precision};
    struct engine *engine = self->engine = described_engine(description, options, err);
    if (!engine || !foreign_weights_take(engine->layout.state_dict, weights, &engine->layout,
                                         description, NULL, err))
        return false;
    engine->type->import_weights(engine, engine->layout.state_dict);
    return true;
}

static bool check_whole(const struct checkpoint *checkpoint, const char *path, struct error *err)
{
    const char *lacking = checkpoint_text(checkpoint, LOCAL_TENSORS_KEY);
    return !*lacking ||
           fail_usage(
               err,
               "%s lacks the local_tensors %.200s; name a site's own model_ID_final.safetensors",
               path, lacking);
}

bool classifier_open(struct classifier *self, const char *path,
                     const struct classifier_options *options, struct error *err)
{
    *self = (struct classifier){0};
    const char *like = options->like;
    struct checkpoint *checkpoint = checkpoint_load(path, err), *other = NULL;
    const bool opened = checkpoint && check_whole(checkpoint, path, err) &&
                        (!like || (other = checkpoint_load(like, err))) &&
                        describe(self, like ? other : checkpoint, like ? like : path, err) &&
                        (build(self, checkpoint, options, err) || fail_within(err, "%s", path));
    checkpoint_destroy(checkpoint);
    checkpoint_destroy(other);
    return opened;
}

void classifier_close(struct classifier *self)
{
    engine_destroy(self->engine);
    description_release(&self->description);
}

json_t *classifier_score(struct classifier *self, const char *path, struct data_options options,
                         struct error *err)
{
    const struct description *description = &self->description;
    options.preparation = description->preparation;
    struct dataset_index *dataset = dataset_scan(path, &options, err);
    if (!dataset && err->kind == ERROR_USAGE)
        error_append(err, ". To classify pictures, name each file");
    if (!dataset)
        return NULL;
    enum split split = dataset->counts[SPLIT_VALIDATION] > 0 ? SPLIT_VALIDATION : SPLIT_TRAIN;
    split = dataset->counts[SPLIT_TEST] > 0 ? SPLIT_TEST : split;
    const struct selection all = whole_split(dataset, split);
    struct images images = {0};
    json_t *result = NULL;
    if ((all.count > 0 || fail(err, "%s holds no pictures", path)) &&
        dataset_relabel(dataset, description->classes, err) &&
        images_load(&images, dataset, &all, 1, description->shape, err))
        result = score_images(self->engine, &images, description->classes, NULL, err);
    json_object_set_new(result, "file", json_safe_string(path));
    json_object_set_new(result, "data",
                        json_string(split == SPLIT_TRAIN ? "all" : split_name(split)));
    json_object_set(result, "warnings", dataset->warnings);
    images_release(&images);
    dataset_destroy(dataset);
    return result;
}

static json_t *list_top(const struct classifier *self, const char *path, size_t top,
                        const float *logits, double *probabilities, struct error *err)
{
    const size_t classes = self->engine->classes;
    json_t *list = json_array();
    loss_predictions(TASK_MULTICLASS, logits, classes, probabilities);
    for (size_t place = 0; place < min_size(top, classes); place++) {
        size_t best = 0;
        for (size_t label = 1; label < classes; label++)
            best = probabilities[label] > probabilities[best] ? label : best;
        json_t *entry =
            json_pack("{sO so}", "class", json_array_get(self->description.classes, best),
                      "probability", json_real_or_null(probabilities[best]));
        list = json_appended(list, entry);
        probabilities[best] = -1;
    }
    return json_build(err, "{so so}", "file", json_safe_string(path), "top", list);
}

json_t *classifier_classify(struct classifier *self, const char *path, size_t top,
                            struct error *err)
{
    struct bytes file = {0};
    struct decoded_image picture = {0};
    struct images image = {0};
    json_t *result = NULL;
    double *probabilities = allocate(self->engine->classes, sizeof *probabilities, err);
    if (probabilities && file_read(user_paths(), path, MAX_DATA_FILE_BYTES, &file, err) &&
        images_reserve(&image, 1, (struct example_form){self->description.shape}, err) &&
        ((image_decode(&picture, &file, err) &&
          raster_fit(&picture.raster, &self->description.preparation, image.pixels,
                     image.form.shape, err)) ||
         fail_within(err, "%s", path))) {
        const float *logits = self->engine->type->predict(self->engine, &image, err);
        result = logits ? list_top(self, path, top, logits, probabilities, err) : NULL;
    }
    images_release(&image);
    free(probabilities);
    free(file.data);
    free(picture.storage.data);
    return result;
}
