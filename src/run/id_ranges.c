#include "run/id_ranges.h"

#include <stdlib.h>
#include <string.h>

#include "update/update.h"

#include "run/sampling.h"

static int64_t last_worker(const struct run *run, const struct checkpoint *file, int64_t id)
{
    const double last = checkpoint_number(file, LAST_WORKER_KEY, -1);
    return last > (double)id && last < (double)run->config->num_partitions ? (int64_t)last : id;
}

/* -1 if the id has no file that follows the run's parent, where that is known. */
static int64_t range_end(const struct run *run, int64_t id)
{
    struct error ignored;
    struct checkpoint *header =
        safetensors_peek(run->storage, file_name(UPDATE_PATTERN, id, run->round).text, &ignored);
    const bool counts = header && strcmp(checkpoint_text(header, "run"), run->name) == 0 &&
                        (!*run->parent || store_follows_parent(run, header));
    const int64_t last = counts ? last_worker(run, header, id) : -1;
    checkpoint_destroy(header);
    return last;
}

void ranges_find(const struct run *run, struct id_range ids, const bool *sampled, bool *delivered)
{
    int64_t last = -1;
    for (int64_t id = ids.first; id <= ids.last; id++) {
        if (id > last && sampled[id])
            last = range_end(run, id);
        delivered[id] = id <= last && sampled[id];
    }
}

void ranges_extend(const struct run *run, struct id_range own, bool *delivered)
{
    for (int64_t id = 0; run->config->partial_sums && id < run->config->num_partitions; id++) {
        if (!delivered[id])
            continue;
        int64_t last = range_end(run, id);
        /* The leader will set it aside. Then we make all of it again, and so the same sum. */
        if (last < 0 && id >= own.first && id <= own.last)
            last = own.last;
        while (id < last)
            delivered[++id] = true;
    }
}

bool range_label(struct checkpoint *sum, json_t *summands, struct error *err)
{
    int64_t samples = 0;
    size_t index;
    json_t *entry;
    json_array_foreach (summands, index, entry) {
        samples += json_integer_at(entry, "samples");
        json_object_del(entry, CHECKSUM_KEY);
    }
    update_strip_metadata(sum->metadata);
    return check_samples(samples, err) &&
           checkpoint_set_number(sum, "worker",
                                 json_number_at(json_array_get(summands, 0), "worker"), err) &&
           checkpoint_set_number(sum, "samples", (double)samples, err) &&
           checkpoint_set_json(sum, SUMMANDS_KEY, summands, err) &&
           checkpoint_set_number(sum, LAST_WORKER_KEY,
                                 json_number_at(json_array_get(summands, index - 1), "worker"),
                                 err);
}

static bool may_sign_for(const struct run *run, int64_t author, int64_t id)
{
    return !run->signer || roster_has(&run->signer->roster, id, &run->signer->roster.keys[author]);
}

json_t *range_summands(const struct run *run, const struct checkpoint *sum, int64_t first,
                       struct error *err)
{
    json_t *whole = update_describe(sum, first, err), *summands = NULL;
    bool *sampled =
        whole ? allocate((size_t)run->config->num_partitions, sizeof *sampled, err) : NULL;
    bool agrees = sampled && checkpoint_get_json(sum, SUMMANDS_KEY, &summands, err);
    int64_t unaccounted = json_integer_at(whole, "samples");
    size_t count = 0;
    if (agrees) {
        run_sample(run, sampled);
        error_set(err, ERROR_DAMAGED, 0,
                  "its summands are not the workers and samples that it claims");
    }
    for (int64_t id = first, last = last_worker(run, sum, first); agrees && id <= last; id++) {
        if (!sampled[id])
            continue;
        json_t *entry = json_array_get(summands, count++);
        const int64_t samples = json_integer_at(entry, "samples");
        agrees =
            json_integer_at(entry, "worker") == id && samples >= 1 && samples <= unaccounted &&
            may_sign_for(run, first, id) &&
            ((json_object_set(entry, CHECKSUM_KEY, json_object_get(whole, CHECKSUM_KEY)) == 0 &&
              json_object_set(entry, SUMMED_IN_KEY, json_object_get(whole, "worker")) == 0) ||
             fail_memory(err));
        json_object_del(entry, STALENESS_KEY);
        unaccounted -= agrees ? samples : 0;
    }
    json_decref(whole);
    free(sampled);
    return json_keep_if(summands, agrees && unaccounted == 0 && count == json_array_size(summands));
}
