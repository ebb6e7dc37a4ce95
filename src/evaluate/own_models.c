#include "evaluate/own_models.h"

#include "checkpoint/any_format.h"
#include "federation/client_state.h"
#include "update/update.h"

/* In its metadata: the checksum of the combined model. */
#define COMBINED_KEY "combined"

struct storage *own_final_storage(const struct chain *chain)
{
    return chain->run->config->cross_site ? chain->run->storage : private_view(chain->run).storage;
}

/* Takes over the view, which may be NULL. */
static bool publish(struct storage *storage, struct file_name name, struct checkpoint *whole,
                    const struct checkpoint *combined, int64_t id, struct error *err)
{
    bool published =
        whole && checkpoint_copy_metadata(whole, combined, err) &&
        checkpoint_set_number(whole, "worker", (double)id, err) &&
        checkpoint_set_text(whole, COMBINED_KEY, checkpoint_text(combined, CHECKSUM_KEY), err);
    if (published) {
        json_object_del(whole->metadata, LOCAL_TENSORS_KEY);
        json_object_del(whole->metadata, SIDECAR_KEY);
        json_object_del(whole->metadata, EPSILON_KEY); /* The local tensors have had no noise. */
        json_object_del(whole->metadata, DELTA_KEY);
        published = safetensors_publish(storage, name.text, whole, PUT_REPLACE, NULL, err);
    }
    checkpoint_destroy(whole);
    return published;
}

bool own_final_publish(const struct chain *chain, const struct trainer *trainer, int64_t id,
                       struct error *err)
{
    const struct run *run = chain->run;
    const struct checkpoint *shared = trainer->layout->state_dict, *combined = chain->current.model;
    const struct file_name name = final_model_name(id);
    if (!(trainer->is_external || checkpoint_copy(shared, chain->current.model, err)) ||
        !publish(own_final_storage(chain), name,
                 local_tensors_join(trainer->local->view, shared, err), combined, id, err))
        return false;
    /* One from before the site had a private_dir must not pass for the final one. */
    if (own_final_storage(chain) != run->storage && file_exists(run->storage, name.text) &&
        !store_header_has(run, name.text, "round", checkpoint_text(combined, "round")))
        storage_remove(run->storage, name.text);
    return true;
}

/* With the local tensors that it was scored with. An older run may no longer have those. */
static bool publish_best(const struct chain *chain, const struct trainer *trainer, int64_t id,
                         const struct checkpoint *best, struct error *err)
{
    const struct run home = private_view(chain->run);
    const struct config *config = chain->run->config;
    const int64_t round = (int64_t)checkpoint_number(best, "round", -1);
    int64_t saved, due;
    if (!client_state_find(chain->run, id, round + 1, &saved, err) ||
        !last_counted_round(config, best, id, saved, &due, err))
        return false;
    if (due > saved)
        return true;
    struct checkpoint *state = NULL;
    if (saved >= 0 &&
        !(state = checkpoint_open_verified(home.storage, client_state_name(id, saved).text, err)))
        return false;
    const bool published = publish(
        home.storage, file_name(OWN_BEST_PATTERN, id),
        local_tensors_join(state ? state : trainer->local->first, best, err), best, id, err);
    checkpoint_destroy(state);
    return published;
}

bool own_best_update(const struct chain *chain, const struct trainer *trainer, int64_t id,
                     struct error *err)
{
    if (!trainer->local)
        return true;
    const struct run home = private_view(chain->run);
    struct checkpoint *best = checkpoint_open_any(chain->run->storage, BEST_FILE, err);
    const bool updated =
        best && (store_header_has(&home, file_name(OWN_BEST_PATTERN, id).text, COMBINED_KEY,
                                  checkpoint_text(best, CHECKSUM_KEY)) ||
                 (checkpoint_verify(best, err) && publish_best(chain, trainer, id, best, err)));
    checkpoint_destroy(best);
    /* One that has just been replaced is no longer the best, and a damaged one is made again. */
    return updated || error_is_absence(err) || err->kind == ERROR_DAMAGED;
}
