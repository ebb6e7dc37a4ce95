#include "offline/inspect.h"

#include <string.h>

#include "checkpoint/any_format.h"
#include "checkpoint/compare.h"
#include "train/description.h"

enum { SLICE = 4096 };

/* Sums are taken from the first finite value, so that a large mean does not drown the spread. */
struct statistics {
    double least, most, pivot, sum, squares;
    size_t finite, nan;
};

static void gather(struct statistics *statistics, const double *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        statistics->nan += isnan(values[i]) != 0;
        if (!isfinite(values[i]))
            continue;
        if (statistics->finite++ == 0)
            statistics->least = statistics->most = statistics->pivot = values[i];
        statistics->least = values[i] < statistics->least ? values[i] : statistics->least;
        statistics->most = values[i] > statistics->most ? values[i] : statistics->most;
        statistics->sum += values[i] - statistics->pivot;
        statistics->squares += (values[i] - statistics->pivot) * (values[i] - statistics->pivot);
    }
}

static bool add_tensor(json_t *list, const struct tensor *tensor, struct error *err)
{
    struct statistics seen = {NAN, NAN};
    const size_t count = tensor->dtype->kind == NUMBER_OPAQUE ? 0 : tensor->count;
    for (size_t at = 0; at < count; at += SLICE) {
        double raw[SLICE], values[SLICE];
        size_t size = min_size(SLICE, count - at);
        if (!tensor_read(tensor, (struct slice){at, size}, raw, err))
            return false;
        dtype_decode(tensor->dtype, values, raw, size);
        gather(&seen, values, size);
    }
    const double offset = seen.sum / (double)seen.finite;
    json_t *entry = json_pack(
        "{so ss so so so so so sI sI sb so*}", "name", json_safe_string(tensor->name), "dtype",
        tensor->dtype->name, "shape", tensor_shape_json(tensor), "min",
        json_real_or_null(seen.least), "max", json_real_or_null(seen.most), "mean",
        json_real_or_null(seen.pivot + offset), "std",
        json_real_or_null(sqrt(fabs(seen.squares / (double)seen.finite - offset * offset))), "nan",
        (json_int_t)seen.nan, "infinite", (json_int_t)(count - seen.finite - seen.nan), "all_zero",
        seen.finite == count && seen.least == 0 && seen.most == 0, "unbounded",
        tensor->role == ROLE_UNBOUNDED ? json_true() : NULL);
    return json_array_append_new(list, entry) == 0 || fail_memory(err);
}

json_t *inspect_checkpoint(const char *path, struct error *err)
{
    struct checkpoint *file = checkpoint_open_verified(user_paths(), path, err);
    json_t *tensors = json_array(), *facts = NULL;
    bool read = file != NULL;
    size_t elements = 0;
    for (size_t i = 0; read && i < file->count; i++) {
        elements += file->tensors[i].count;
        read = add_tensor(tensors, &file->tensors[i], err);
    }
    if (read)
        facts = json_build(err, "{so sb sI sO sO}", "file", json_safe_string(path), "checksum",
                           checkpoint_has_checksum(file), "elements", (json_int_t)elements,
                           "metadata", file->metadata, "tensors", tensors);
    json_decref(tensors);
    checkpoint_destroy(file);
    return facts;
}

/* A model that the engine builds by itself records only its name. */
json_t *inspect_graph(const char *path, struct error *err)
{
    struct checkpoint *file = checkpoint_open_verified(user_paths(), path, err);
    if (!file)
        return NULL;
    struct description description;
    struct graph *graph = NULL;
    const bool is_exported = *checkpoint_text(file, "graph");
    if ((is_exported ? description_read_partial : description_read)(&description, file, err)) {
        const struct model_options model = description_model(&description);
        graph = is_exported ? graph_from_json(model.graph, err) : model_graph(&model, err);
    }
    json_t *json = graph ? graph_to_json(graph, err) : NULL;
    if (!json)
        error_prefix(err, "%s", path);
    graph_destroy(graph);
    description_release(&description);
    checkpoint_destroy(file);
    return json;
}

static bool measure(struct comparison *comparison, const struct tensor *first,
                    const struct tensor *second, struct error *err)
{
    for (size_t at = 0; at < first->count; at += SLICE) {
        double a[SLICE], b[SLICE];
        size_t size = min_size(SLICE, first->count - at);
        if (!tensor_read(first, (struct slice){at, size}, a, err) ||
            !tensor_read(second, (struct slice){at, size}, b, err))
            return false;
        if (first->dtype->kind != NUMBER_OPAQUE)
            compare_slices(comparison, first->dtype, a, second->dtype, b, size);
        else if (memcmp(a, b, size * first->dtype->bits / 8) != 0)
            comparison->largest_difference = INFINITY;
    }
    return true;
}

static const char *find_mismatch(const struct tensor *first, const struct tensor *second)
{
    if (!first || !second)
        return first ? "only in the first" : "only in the second";
    if (!tensor_same_shape(first, second))
        return "shapes differ";
    bool opaque = first->dtype->kind == NUMBER_OPAQUE || second->dtype->kind == NUMBER_OPAQUE;
    return opaque && first->dtype != second->dtype ? "types differ" : NULL;
}

static bool add_comparison(json_t *result, struct checkpoint *files[2], const char *name,
                           double tolerance, struct error *err)
{
    const struct tensor *first = checkpoint_find(files[0], name),
                        *second = checkpoint_find(files[1], name);
    const char *mismatch = find_mismatch(first, second);
    struct comparison sums = {0};
    if (!mismatch && !measure(&sums, first, second, err))
        return false;
    const bool same = !mismatch && sums.largest_difference <= tolerance;
    const double distance = sqrt(sums.difference_squares);
    json_t *entry =
        mismatch
            ? json_pack("{so sb ss}", "name", json_safe_string(name), "same", same, "mismatch",
                        mismatch)
            : json_pack("{so sb so so so so}", "name", json_safe_string(name), "same", same,
                        "distance", json_real_or_null(distance), "relative",
                        json_real_or_null(distance == 0 ? 0 : distance / sqrt(sums.first_squares)),
                        "largest", json_real_or_null(sums.largest_difference), "cosine",
                        json_real_or_null(sums.products /
                                          sqrt(sums.first_squares * sums.second_squares)));
    return (json_array_append_new(json_object_get(result, "tensors"), entry) == 0 &&
            (same || json_object_set_new(result, "same", json_false()) == 0)) ||
           fail_memory(err);
}

json_t *compare_checkpoints(const char *first, const char *second, double tolerance,
                            struct error *err)
{
    struct checkpoint *files[2] = {0};
    json_t *result = json_pack("{sb s[]}", "same", 1, "tensors");
    bool going = (files[0] = checkpoint_open_verified(user_paths(), first, err)) &&
                 (files[1] = checkpoint_open_verified(user_paths(), second, err));
    for (size_t side = 0; side < 2; side++) {
        for (size_t i = 0; going && i < files[side]->count; i++) {
            const char *name = files[side]->tensors[i].name;
            if (side == 0 || !checkpoint_find(files[0], name))
                going = add_comparison(result, files, name, tolerance, err);
        }
    }
    checkpoint_destroy(files[0]);
    checkpoint_destroy(files[1]);
    return json_keep_if(result, going);
}
