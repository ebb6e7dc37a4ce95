/* What kind of run, and which faults, a seed stands for. */
#include "sim/scenario.h"
#include "support.h"

static size_t one_of(struct random *random, size_t often, size_t seldom)
{
    const size_t choices[] = {0, often, seldom};
    return choices[random_below(random, COUNT_OF(choices))];
}

void scenario_plan(struct scenario *scenario, uint64_t seed)
{
    static const int schemes[] = {PARAMETERS, PARAMETERS, PARAMETERS,  PARAMETERS,
                                  PARAMETERS, PARAMETERS, LOCAL_STEPS, LOCAL_STEPS,
                                  GRADIENTS,  GROUPS,     RING,        ALONE};
    memset(scenario, 0, sizeof *scenario);
    struct world *world = &scenario->world;
    struct random *random = &world->random;
    struct plan *plan = &scenario->plan;
    *random = (struct random){seed};
    plan->scheme = schemes[random_below(random, COUNT_OF(schemes))];
    plan->min_workers = plan->workers =
        max_size(2 + random_below(random, 3), plan->scheme == RING ? 3 : 0);
    plan->keep_rounds = 1 + random_below(random, 2);
    plan->ids_each = 1;
    plan->evaluates = plan->scheme == ALONE || world_chance(world, 3);
    plan->stops_early = plan->evaluates && plan->scheme != ALONE && world_chance(world, 2);
    if (plan->scheme <= LOCAL_STEPS) {
        plan->strategy = random_below(random, SCAFFOLD + 1);
        plan->samples_clients = world_chance(world, 4);
        plan->ids_each += world_chance(world, 4);
        plan->transforms = plan->strategy != MEDIAN && world_chance(world, 4);
        if (world_chance(world, 2))
            plan->min_workers = 1 + random_below(random, plan->workers - 1);
    }
    world->links_within_folder = world_chance(world, 6);
    world->faults.crash = one_of(random, 300, 2000);
    world->faults.power_cut = one_of(random, 1500, 6000);
    world->faults.pause = one_of(random, 100, 600);
    world->faults.stale_handle = one_of(random, 30, 300);
    world->faults.full_disk = one_of(random, 100, 600);
    world->faults.false_failure = one_of(random, 4, 30);
    world->faults.listing_lag_ms = (int64_t)one_of(random, 20, 200);
    plan->is_external = plan->ids_each == 1 && world_chance(world, 2);
    plan->streams = plan->is_external && !world_chance(world, 4);
    plan->keep_rounds *= !plan->streams || world_chance(world, 2);
    plan->has_own_data = plan->evaluates && plan->ids_each == 1 && world_chance(world, 2);
    if (plan->strategy == MEDIAN &&
        (world_chance(world, 2) || plan->min_workers < 3 || plan->samples_clients))
        plan->strategy = FEDNOVA;
}

void scenario_plan_private(struct scenario *scenario, uint64_t seed)
{
    scenario_plan(scenario, seed);
    struct world *world = &scenario->world;
    struct plan *plan = &scenario->plan;
    plan->masks = !world_chance(world, 3);
    plan->privacy = (int)random_below(&world->random, PRIVACY_CLIENT + 1);
    plan->signs = plan->masks || plan->privacy == PRIVACY_NONE || world_chance(world, 3);
    const bool is_sum = plan->masks || plan->privacy == PRIVACY_CLIENT;
    if (plan->masks || plan->privacy != PRIVACY_NONE) {
        if (plan->scheme > LOCAL_STEPS && (is_sum || plan->scheme != ALONE))
            plan->scheme = PARAMETERS;
        plan->strategy = is_sum && plan->strategy > FEDAVGM ? FEDAVG : plan->strategy;
        plan->transforms = plan->stops_early = false;
        plan->drifts = world_chance(world, 3);
        scenario->is_deceived = world_chance(world, 3);
    }
    if (plan->masks) {
        plan->workers = plan->samples_clients ? 5 : 3 + random_below(&world->random, 3);
        plan->min_workers = world_chance(world, 4) ? plan->workers : 3;
    }
    world->faults.deception = scenario->is_deceived ? 300 : 0;
    /* These runs make several times as many calls. */
    world->faults.crash *= 2;
    world->faults.power_cut *= 4;
    world->faults.pause *= 4;
}
