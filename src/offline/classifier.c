#include "offline/classifier.h"

#include <stdlib.h>

#include "checkpoint/any_format.h"
#include "data/codecs/decode.h"
#include "data/scan.h"
#include "engine/score.h"
#include "evaluate/clinical.h"
#include "evaluate/intervals.h"
#include "evaluate/output_scores.h"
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

static bool check_input(const struct description *description, bool floats, const char *path,
                        struct error *err)
{
    return floats == description->floats ||
           fail_usage(err, "%s holds %s, but the model was trained on %s", path,
                      floats ? "plain numbers" : "pictures",
                      floats ? "pictures; to read numbers as pictures, set pixel_range"
                             : "numbers that were taken as they are");
}

static bool knows_a_class(const struct description *description, const json_t *classes)
{
    for (size_t i = 0; i < json_array_size(classes); i++)
        for (size_t own = 0; own < json_array_size(description->classes); own++)
            if (json_equal(json_array_get(classes, i), json_array_get(description->classes, own)))
                return true;
    return false;
}

/* With the model's classes. After a failure, `*lacks_labels` says whether the set may have none. */
static struct dataset_index *scan(const struct description *description, const char *path,
                                  const struct data_options *options, bool *lacks_labels,
                                  struct error *err)
{
    struct dataset_index *dataset = dataset_scan(path, options, err);
    *lacks_labels = dataset ? false : err->kind == ERROR_USAGE;
    if (dataset && check_input(description, dataset->floats, path, err)) {
        if (dataset_relabel(dataset, description->classes, err))
            return dataset;
        *lacks_labels =
            description->task == TASK_MULTICLASS && !knows_a_class(description, dataset->classes);
    }
    dataset_destroy(dataset);
    return NULL;
}

/* Labels that cannot be read are never passed over in silence, since they may be meant to count. */
static struct dataset_index *open_set(const struct classifier *self, const char *path,
                                      struct data_options options, struct error *err)
{
    const struct description *description = &self->description;
    bool lacks_labels;
    options.preparation = description->preparation;
    options.task = description->task;
    options.features = description->features;
    options.outputs = description->classes;
    options.label_heading = json_string_value(json_array_get(description->label_column, 0));
    options.names_numbers |= description->names_numbers;
    options.takes_numbers = description->floats && description->shape.height == 1;
    struct dataset_index *dataset = scan(description, path, &options, &lacks_labels, err);
    if (dataset || !lacks_labels || options.label_column || options.labels_path)
        return dataset;
    if (!self->predictions) {
        error_append(err, ". If it has no labels, give --predictions FILE");
        return NULL;
    }
    const struct error why = *err;
    options.is_unlabelled = true;
    if ((dataset = scan(description, path, &options, &lacks_labels, err)))
        dataset_warn(dataset,
                     "it is taken to have no labels, so nothing is scored. With labels: %s",
                     why.message);
    return dataset;
}

static bool predict_set(const struct classifier *self, const struct dataset_index *dataset,
                        enum split split, const struct images *images, struct error *err)
{
    json_t *names = dataset_names(dataset, split, err);
    const struct named_examples examples = {images, names, dataset->options.is_unlabelled};
    const bool added = names && predictions_add(self->predictions, examples, err);
    json_decref(names);
    return added;
}

static json_t *score_in_full(const struct classifier *self, const struct images *images,
                             uint32_t checksum, struct error *err)
{
    struct cases cases = {0};
    json_t *scores =
        score_images(self->engine, images, self->description.classes, &cases, NULL, err);
    cases.secret = checksum;
    const bool done = scores && clinical_score_people(&cases, scores, err) &&
                      clinical_complete_alone(scores, NULL, &cases, 0, err);
    cases_release(&cases);
    scores_drop_histograms(scores);
    json_object_del(scores, SUMS_KEY);
    json_object_del(scores, RESAMPLED_KEY);
    json_object_del(json_object_get(scores, PER_PERSON_KEY), RESAMPLED_KEY);
    return json_keep_if(scores, done);
}

json_t *classifier_score(struct classifier *self, const char *path, struct data_options options,
                         struct error *err)
{
    const struct description *description = &self->description;
    struct dataset_index *dataset = open_set(self, path, options, err);
    if (!dataset)
        return NULL;
    enum split split = dataset->counts[SPLIT_VALIDATION] > 0 ? SPLIT_VALIDATION : SPLIT_TRAIN;
    split = dataset->counts[SPLIT_TEST] > 0 ? SPLIT_TEST : split;
    const struct selection all = whole_split(dataset, split);
    struct images images = {0};
    json_t *result = NULL;
    if ((all.count > 0 || fail(err, "%s holds no examples", path)) &&
        images_load(&images, dataset, &all, 1, description->shape, err) &&
        (!self->predictions || predict_set(self, dataset, split, &images, err)))
        result = dataset->options.is_unlabelled
                     ? json_build(err, "{sI}", "predicted", (json_int_t)all.count)
                     : score_in_full(self, &images, dataset->checksum, err);
    json_object_set_new(result, "file", json_safe_string(path));
    json_object_set_new(result, "data",
                        json_string(split == SPLIT_TRAIN ? "all" : split_name(split)));
    json_object_set(result, "warnings", dataset->warnings);
    images_release(&images);
    dataset_destroy(dataset);
    return result;
}

/* For each class its probability, its value, or its share of the pixels. */
static void sum_up(const struct classifier *self, const float *outputs, double *scores)
{
    const struct criterion *criterion = &self->engine->criterion;
    const size_t positions = shape_positions(criterion->shape);
    if (criterion->task != TASK_SEGMENTATION)
        loss_predictions(criterion->task, outputs, criterion->shape.channels, scores);
    for (size_t at = 0; criterion->task == TASK_SEGMENTATION && at < positions; at++)
        scores[loss_choice(criterion, outputs, at)] += 1 / (double)positions;
}

/* A regression's values are all listed, in their own order. */
static json_t *list_top(const struct description *description, size_t top, double *scores)
{
    static const char *const keys[] = {"probability", "probability", "value", "share"};
    const size_t classes = json_array_size(description->classes);
    const bool ranks = description->task != TASK_REGRESSION;
    json_t *list = json_array();
    for (size_t place = 0; place < (ranks ? min_size(top, classes) : classes); place++) {
        size_t best = ranks ? 0 : place;
        for (size_t label = 1; ranks && label < classes; label++)
            best = scores[label] > scores[best] ? label : best;
        json_t *entry = json_pack("{sO so}", "class", json_array_get(description->classes, best),
                                  keys[description->task], json_real_or_null(scores[best]));
        list = json_appended(list, entry);
        scores[best] = -1;
    }
    return list;
}

static bool load_picture(struct images *image, const struct description *description,
                         const char *path, struct error *err)
{
    struct bytes file = {0};
    struct decoded_image picture = {0};
    const bool loaded = file_read(user_paths(), path, MAX_DATA_FILE_BYTES, &file, err) &&
                        check_input(description, false, path, err) &&
                        images_reserve(image, 1, (struct example_form){description->shape}, err) &&
                        ((image_decode(&picture, &file, err) &&
                          raster_fit(&picture.raster, &description->preparation, image->pixels,
                                     description->shape, err)) ||
                         fail_within(err, "%s", path));
    free(file.data);
    free(picture.storage.data);
    return loaded;
}

json_t *classifier_classify(struct classifier *self, const char *path, size_t top,
                            struct error *err)
{
    const struct description *description = &self->description;
    struct images image = {0};
    json_t *names = json_build(err, "[o]", json_safe_string(path)), *result = NULL;
    double *scores = allocate(json_array_size(description->classes), sizeof *scores, err);
    const bool is_ready =
        names && scores && load_picture(&image, description, path, err) &&
        (!self->predictions ||
         predictions_add(self->predictions, (struct named_examples){&image, names, true}, err));
    const float *outputs = is_ready ? self->engine->type->predict(self->engine, &image, err) : NULL;
    if (outputs) {
        sum_up(self, outputs, scores);
        result = json_build(err, "{sO so}", "file", json_array_get(names, 0), "top",
                            list_top(description, top, scores));
    }
    images_release(&image);
    json_decref(names);
    free(scores);
    return result;
}
