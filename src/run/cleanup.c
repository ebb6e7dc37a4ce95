#include "run/cleanup.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "privacy/signer.h"
#include "run/sampling.h"
#include "run/store.h"

struct sweep {
    const struct run *run;
    const struct federation_options *options;
    int64_t horizon; /* Rounds before this one go... */
    int64_t anchor;  /* ...but for the global model that a power cut would send us back to. */
    bool (*is_obsolete)(const struct sweep *sweep, const char *name);
    struct bytes names;
};

static bool is_of_closed_round(const void *run, int64_t owner, const char *name)
{
    (void)owner;
    int64_t round;
    return match_numbers(name, GLOBAL_PATTERN "*", &round) &&
           round < ((const struct run *)run)->round;
}

static bool is_old_model(const struct sweep *sweep, const char *name)
{
    int64_t numbers[2];
    const bool frugal = sweep->run->is_frugal && sweep->run->owner < 0;
    if (match_numbers(name, UPDATE_PATTERN, numbers))
        return numbers[1] < sweep->horizon + frugal &&
               (sweep->run->owner < 0 || numbers[0] == sweep->run->owner);
    return (match_numbers(name, GLOBAL_PATTERN, numbers) ||
            match_numbers(name, SIDECAR_PATTERN, numbers)) &&
           numbers[0] < sweep->horizon && numbers[0] != sweep->anchor;
}

static bool is_old_message(const struct sweep *sweep, const char *name)
{
    int64_t numbers[4];
    return match_numbers(name, MESSAGE_PATTERN, numbers) && numbers[0] < sweep->run->round;
}

static bool is_old_masking(const struct sweep *sweep, const char *name)
{
    int64_t round;
    return match_numbers(strchrnul(name, '_'), "_#_*", &round) && round < sweep->horizon;
}

/* INT64_MAX if the name has none. */
static int64_t round_in(const char *name)
{
    static const char *const patterns[] = {GLOBAL_PATTERN, METRICS_PATTERN, SIDECAR_PATTERN,
                                           MESSAGE_PATTERN};
    const char *after_stage = strchrnul(name, '_');
    int64_t numbers[MAX_NAME_NUMBERS];
    if (match_numbers(name, UPDATE_PATTERN, numbers))
        return numbers[1];
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (match_numbers(name, patterns[i], numbers))
            return numbers[0];
    return match_numbers(after_stage, "_" SAID_PATTERN, numbers) ||
                   match_numbers(after_stage, "_" LIST_PATTERN, numbers)
               ? numbers[0]
               : INT64_MAX;
}

static const char *const signed_folders[] = {"", STATE_FOLDER, MASKS_FOLDER, STEPS_FOLDER};

/* A signature comes before its file, so another worker's may still get one, unless its round is
 * over. */
static bool is_orphan(const struct sweep *sweep, const char *name)
{
    struct storage *storage = sweep->run->storage;
    const struct file_name signature = file_name_in(SIGNATURES_FOLDER, name);
    const struct name subject = name_of("%.*s", SPAN(signature_subject(name)));
    for (size_t i = 0; i < COUNT_OF(signed_folders); i++)
        if (signature_may_serve(storage, signature.text,
                                file_name_in(signed_folders[i], subject.text).text))
            return false;
    return round_in(subject.text) < sweep->horizon ||
           is_own_id(sweep->options, signature_author(storage, signature.text));
}

static void collect(void *context, const char *name)
{
    struct sweep *sweep = context;
    struct error ignored;
    if (sweep->is_obsolete(sweep, name))
        bytes_append(&sweep->names, name, strlen(name) + 1, &ignored);
}

static void remove_if_ours(const struct run *run, struct file_name name)
{
    if (store_header_has(run, name.text, "run", run->name))
        storage_remove(run->storage, name.text);
}

static void sweep_folder(struct sweep sweep, const char *folder,
                         bool (*is_obsolete)(const struct sweep *, const char *))
{
    const struct run *run = sweep.run;
    struct error ignored;
    sweep.is_obsolete = is_obsolete;
    storage_list(run->storage, folder, collect, &sweep, &ignored);
    for (size_t at = 0; at < sweep.names.size; at += strlen((char *)sweep.names.data + at) + 1) {
        const struct file_name name = file_name_in(folder, (char *)sweep.names.data + at);
        /* The others are worth nothing to any run, so they go unread. */
        if (is_obsolete == is_old_model)
            remove_if_ours(run, name);
        else
            storage_remove(run->storage, name.text);
    }
    free(sweep.names.data);
}

static int64_t anchor_at(const struct run *run, int64_t newest)
{
    while (!run_ends_epoch(run, newest))
        newest--;
    return newest;
}

static void remove_if_old(const struct sweep *sweep, struct file_name name)
{
    if (is_old_model(sweep, name.text))
        remove_if_ours(sweep->run, name);
}

/* The top folder also has the metrics of every epoch, so its listing grows with the run. */
static void sweep_by_name(const struct sweep *sweep)
{
    const struct federation_options *options = sweep->options;
    const struct run *run = sweep->run;
    const int64_t leaving = sweep->horizon - 1, updated = leaving + run->is_frugal;
    struct error ignored;
    bool *sampled = updated >= 0 ? allocate(options->workers, sizeof *sampled, &ignored) : NULL;
    if (sampled)
        sample_clients(options->config, updated, sampled);
    for (int64_t id = 0; sampled && id < (int64_t)options->workers; id++)
        if (sampled[id])
            remove_if_old(sweep, file_name(UPDATE_PATTERN, id, updated));
    free(sampled);
    if (leaving < 0)
        return;
    remove_if_old(sweep, global_model_name(-1, leaving));
    if (anchor_at(run, run->round - 2) < leaving)
        remove_if_old(sweep, global_model_name(-1, anchor_at(run, run->round - 2)));
}

void clean_old_rounds(const struct run *run, const struct federation_options *options,
                      enum cleaning extent)
{
    struct storage *storage = run->storage;
    const int64_t keep = run->kept_rounds, newest = run->round - 1;
    struct sweep sweep = {run, options, keep == UNSET ? 0 : run->round - keep,
                          anchor_at(run, newest)};
    sweep.horizon -= config_base_rounds(run->config);
    assert(sweep.horizon <= newest || sweep.horizon == 0); /* The newest model stays. */
    struct error ignored;
    /* Another leader may have published the newest model and not yet made that durable. */
    if (sweep.anchor == newest && !storage->type->sync(storage, "", &ignored))
        return;
    storage->type->cancel_puts(storage, is_of_closed_round, run);
    if (extent == CLEAN_ONE_ROUND && config_draws_openly(run->config))
        sweep_by_name(&sweep);
    else
        sweep_folder(sweep, "", is_old_model);
    if (keep != UNSET)
        sweep_folder(sweep, STATE_FOLDER, is_old_model);
    if (keep != UNSET && run->config->secure_aggregation)
        sweep_folder(sweep, MASKS_FOLDER, is_old_masking);
    if (options->scheme->per_step_sync)
        sweep_folder(sweep, STEPS_FOLDER, is_old_message);
}

void clean_signatures(const struct run *run, const struct federation_options *options)
{
    struct error err;
    if (!run->signer)
        return;
    /* Only after a listing is a file that cannot be opened known to be absent. */
    for (size_t i = 0; i < COUNT_OF(signed_folders); i++)
        if (!folder_refresh(run->storage, signed_folders[i], &err) && err.code != ENOENT)
            return;
    sweep_folder((struct sweep){run, options, .horizon = run->round - 1}, SIGNATURES_FOLDER,
                 is_orphan);
}
