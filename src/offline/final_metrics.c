#include "offline/final_metrics.h"

#include "evaluate/final_scores.h"
#include "evaluate/pooling.h"

static json_t *pool_withheld(const struct config *config, struct storage *home, const json_t *final)
{
    const bool have_same_scores =
        config->partition != PARTITION_OWN && !config_personalizes(config);
    struct error ignored;
    json_t *sites = json_array(), *scores = NULL;
    for (int64_t id = 0; !scores && id < config->num_partitions; id++) {
        json_t *kept = final_scores_kept(home, id, final);
        if (have_same_scores && json_object_get(kept, "pictures"))
            scores = json_incref(kept);
        else if (kept)
            sites = json_appended(sites, scores_of_site(id, kept, &ignored));
        json_decref(kept);
    }
    if (!scores && json_array_size(sites) > 0)
        scores = scores_pool(sites, config, &ignored);
    json_decref(sites);
    return scores;
}

json_t *final_metrics_read(const struct run *run, struct storage *home, int64_t owner)
{
    json_t *final = stored_run_record(run, final_metrics_name(owner).text);
    if (final && home && scores_count(final) == 0)
        json_object_update_new(final, owner < 0 ? pool_withheld(run->config, home, final)
                                                : final_scores_kept(home, owner, final));
    if (home)
        final_scores_add_kept(final, home);
    return final;
}
