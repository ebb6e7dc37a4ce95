#include "federation/stretches.h"

#include <string.h>

#include "federation/store.h"
#include "update/partial_sum.h"

int64_t stretch_end(const struct run *run, int64_t id, int64_t workers)
{
    struct error ignored;
    struct checkpoint *header =
        safetensors_peek(run->storage, file_name(UPDATE_PATTERN, id, run->round).text, &ignored);
    const bool counts = header && strcmp(checkpoint_text(header, "run"), run->name) == 0 &&
                        (!*run->parent || store_follows_parent(run, header));
    const int64_t last = counts ? update_last_worker(header, id, workers) : -1;
    checkpoint_destroy(header);
    return last;
}

void stretches_extend(const struct run *run, const struct federation_options *options,
                      bool *delivered)
{
    const int64_t workers = (int64_t)options->workers;
    for (int64_t id = 0; id < workers; id++) {
        if (!delivered[id])
            continue;
        int64_t last = stretch_end(run, id, workers);
        /* The leader will set it aside. Then we make all of it again, and so the same sum. */
        if (last < 0 && is_own_id(options, id))
            last = options->ids.last;
        while (id < last)
            delivered[++id] = true;
    }
}

void stretches_find_own(const struct run *run, const struct federation_options *options,
                        const bool *sampled, bool *delivered)
{
    int64_t last = -1;
    for (int64_t id = options->ids.first; id <= options->ids.last; id++) {
        if (id > last && sampled[id])
            last = stretch_end(run, id, (int64_t)options->workers);
        delivered[id] = id <= last;
    }
}
