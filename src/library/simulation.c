/* What fedavg.simulate needs outside a run. */

#include <stdlib.h>
#include <string.h>

#include "checkpoint/any_format.h"
#include "config/load.h"
#include "evaluate/pooling.h"
#include "library/run.h"
#include "participant/identity.h"
#include "run/partition.h"
#include "run/stored_run.h"

static json_t *list_metrics(const struct run *run, int64_t after, struct error *err)
{
    struct rounds rounds;
    json_t *list = stored_run_list(run, METRICS_PATTERN, &rounds, err)
                       ? json_or_fail(json_array(), err)
                       : NULL;
    for (size_t i = 0; list && i < rounds.count; i++) {
        json_t *metrics =
            rounds.items[i] > after
                ? stored_run_record(run, file_name(METRICS_PATTERN, rounds.items[i]).text)
                : NULL;
        list = metrics ? json_or_fail(json_appended(list, metrics), err) : list;
    }
    free(rounds.items);
    return list;
}

struct fedavg_checkpoint *fedavg_py_progress(const char *shared_dir, int64_t after,
                                             struct fedavg_error *error)
{
    struct error err;
    struct run run;
    struct checkpoint *progress = checkpoint_create(&err);
    bool read = stored_run_open(&run, shared_dir, &err);
    if (!read)
        read = err.code == ENOENT;
    else if (progress)
        read =
            json_object_set_new(progress->metadata, "metrics", list_metrics(&run, after, &err)) ==
                0 &&
            json_object_set_new(progress->metadata, "finished",
                                json_boolean(file_exists(run.storage, FINAL_FILE) ||
                                             file_exists(run.storage, final_model_name(0).text))) ==
                0;
    stored_run_close(&run);
    return hand_over(checkpoint_keep_if(progress, read), &err, error);
}

struct fedavg_checkpoint *fedavg_py_first_model(const char *shared_dir,
                                                const struct fedavg_checkpoint *offered,
                                                bool replaces, struct fedavg_error *error)
{
    struct error err;
    struct storage *storage = storage_open(shared_dir, true, &err);
    struct checkpoint *view = storage ? view_create(offered->tensors, NULL, &err) : NULL;
    const bool is_there =
        view && take_metadata(view, offered->metadata, &err) &&
        ((!replaces && file_exists(storage, SIMULATION_FILE)) ||
         (storage->type->make_folder(storage, STATE_FOLDER, &err) &&
          safetensors_publish(storage, SIMULATION_FILE, view,
                              replaces ? PUT_REPLACE : PUT_IF_ABSENT, NULL, &err)));
    struct checkpoint *file = is_there ? checkpoint_open_verified(storage, SIMULATION_FILE, &err)
                                       : NULL,
                      *stored = file ? copy_whole(file, &err) : NULL;
    checkpoint_destroy(file);
    checkpoint_destroy(view);
    storage_close(storage);
    return hand_over(stored, &err, error);
}

bool fedavg_py_partition(const struct fedavg_options *options, const uint32_t *labels, size_t count,
                         size_t classes, uint32_t *indices, size_t *starts,
                         struct fedavg_error *error)
{
    struct error err;
    struct partitions partitions = {0};
    struct config *config =
        config_load_without_engine(NULL, options->settings, count_settings(options), &err);
    bool made = config != NULL;
    if (made) {
        struct partition_options chosen = partition_options_of(config);
        chosen.groups = config->partition == PARTITION_GROUP ? labels : NULL;
        made = partitions_create(&partitions, &chosen, labels, count, classes, &err);
    }
    if (made) {
        memcpy(indices, partitions.indices, count * sizeof *indices);
        memcpy(starts, partitions.starts, (size_t)(config->num_partitions + 1) * sizeof *starts);
    }
    partitions_release(&partitions);
    config_destroy(config);
    return made || report_error(error, &err);
}

void fedavg_py_rank(int64_t *rank, int64_t *count)
{
    identity_find_rank(rank, count);
}
