/* The protocol under storms of faults. SIMULATION_SEEDS and SIMULATION_FIRST choose the seeds. */
#include "sim/scenario.h"
#include "support.h"

enum { STORM_MS = 5000 };

static struct scenario scenario;

static const char *simulate(uint64_t seed, enum sabotage sabotage)
{
    scenario_plan(&scenario, seed);
    scenario.world.sabotage = sabotage;
    return scenario_run(&scenario, STORM_MS);
}

START_TEST(the_protocol_survives_every_storm)
{
    const uint64_t first = from_environment("SIMULATION_FIRST", 0),
                   count = from_environment("SIMULATION_SEEDS", 2000);
    for (uint64_t seed = first; seed < first + count; seed++) {
        const char *violation = simulate(seed, SABOTAGE_NONE);
        ck_assert_msg(!*violation, "SIMULATION_FIRST=%" PRIu64 " SIMULATION_SEEDS=1: %s", seed,
                      violation);
    }
}
END_TEST

START_TEST(a_run_that_needs_everyone_survives_without_hard_links)
{
    for (uint64_t seed = 0; seed < from_environment("SIMULATION_SEEDS", 2000) / 8; seed++) {
        scenario_plan(&scenario, seed);
        if (scenario.plan.min_workers < scenario.plan.workers)
            continue;
        scenario.world.lacks_links = true;
        ck_assert_msg(!*scenario_run(&scenario, STORM_MS), "seed %" PRIu64 ": %s", seed,
                      scenario.violation);
    }
}
END_TEST

START_TEST(the_protocol_survives_in_a_bucket_and_under_compression)
{
    size_t compressed = 0;
    for (uint64_t seed = 0; seed < from_environment("SIMULATION_SEEDS", 2000) / 8; seed++) {
        struct plan *plan = &scenario.plan;
        scenario_plan(&scenario, seed);
        plan->compresses =
            plan->scheme <= LOCAL_STEPS && plan->strategy <= FEDAVGM && !plan->transforms;
        plan->is_in_bucket = !plan->compresses || seed % 2 == 0;
        compressed += plan->compresses;
        ck_assert_msg(!*scenario_run(&scenario, STORM_MS), "seed %" PRIu64 ": %s", seed,
                      scenario.violation);
    }
    ck_assert_uint_gt(compressed, 0);
}
END_TEST

START_TEST(in_asynchronous_rounds_no_update_counts_twice)
{
    size_t late_updates = 0;
    for (uint64_t seed = 0; seed < from_environment("SIMULATION_SEEDS", 2000) / 4; seed++) {
        struct plan *plan = &scenario.plan;
        scenario_plan(&scenario, seed);
        if (plan->scheme > LOCAL_STEPS || plan->min_workers == plan->workers)
            continue;
        plan->is_asynchronous = true;
        plan->samples_clients = false;
        plan->stops_early &= !plan->is_external && !plan->has_own_data;
        plan->strategy = plan->strategy > FEDAVGM ? FEDAVG : plan->strategy;
        plan->compresses = !plan->transforms && seed % 3 == 0;
        plan->is_in_bucket = seed % 4 == 0;
        ck_assert_msg(!*scenario_run(&scenario, STORM_MS), "seed %" PRIu64 ": %s", seed,
                      scenario.violation);
        late_updates += scenario.late_updates;
    }
    ck_assert_uint_gt(late_updates, 0);
}
END_TEST

START_TEST(partial_sums_give_what_single_updates_do)
{
    size_t compared = 0;
    for (uint64_t seed = 0; seed < from_environment("SIMULATION_SEEDS", 2000) / 6; seed++) {
        struct plan *plan = &scenario.plan;
        scenario_plan(&scenario, seed);
        if (plan->scheme > LOCAL_STEPS || plan->is_external || plan->has_own_data)
            continue;
        plan->sums = true;
        plan->ids_each = 2 + seed % 2;
        plan->transforms = false;
        plan->strategy = plan->strategy > FEDAVGM ? FEDAVG : plan->strategy;
        plan->is_in_bucket = seed % 5 == 0;
        ck_assert_msg(!*scenario_run(&scenario, STORM_MS), "seed %" PRIu64 ": %s", seed,
                      scenario.violation);
        compared += scenario.was_compared;
    }
    ck_assert_uint_gt(compared, 0);
}
END_TEST

static const struct plan crash_plans[] = {
    {2, 1, 2, PARAMETERS, FEDAVGM, .keep_rounds = 1},
    {2, 1, 2, GRADIENTS, .keep_rounds = 2},
    {3, 2, 3, PARAMETERS, SCAFFOLD, .samples_clients = true, .transforms = true, .keep_rounds = 1},
    {2, 1, 2, LOCAL_STEPS, .evaluates = true, .stops_early = true, .keep_rounds = 1},
    {2, 1, 2, PARAMETERS, FEDAVGM, .evaluates = true, .stops_early = true, .is_external = true,
     .streams = true},
    {2, 1, 2, PARAMETERS, FEDNOVA, .evaluates = true, .stops_early = true, .keep_rounds = 1,
     .has_own_data = true},
    {3, 2, 3, PARAMETERS, FEDAVGM, .sums = true, .keep_rounds = 1},
    {3, 1, 3, PARAMETERS, SCAFFOLD, .keep_rounds = 1, .has_outlier = true},
    {1, 1, 1, ALONE, .evaluates = true, .keep_rounds = 1},
};

START_TEST(a_crash_at_any_one_call_changes_nothing)
{
    const size_t stride = from_environment("SIMULATION_STRIDE", 1);
    for (size_t call = 1, calls = 1; call <= calls; call += stride) {
        scenario = (struct scenario){.world.crash_at_call = call, .plan = crash_plans[_i]};
        ck_assert_msg(!*scenario_run(&scenario, 0), "crash at %zu: %s", call, scenario.violation);
        calls = scenario.world.calls;
    }
    ck_assert_int_eq(scenario.events[EVENT_STOPPED_EARLY] > 0, scenario.plan.stops_early);
    ck_assert_int_eq(scenario.events[EVENT_OUTLIER] > 0, scenario.plan.has_outlier);
}
END_TEST

START_TEST(a_broken_protocol_is_caught)
{
    const char *violation = "";
    uint64_t seed = 0;
    for (; seed < 2000 && !*violation; seed++)
        violation = simulate(seed, (enum sabotage)_i);
    ck_assert_msg(*violation && !*simulate(seed - 1, SABOTAGE_NONE), "sabotage %d went unnoticed",
                  _i);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_set_timeout(tests, 7200);
    tcase_add_test(tests, the_protocol_survives_every_storm);
    if (getenv("SIMULATION_FIRST"))
        return;
    tcase_add_test(tests, a_run_that_needs_everyone_survives_without_hard_links);
    tcase_add_test(tests, the_protocol_survives_in_a_bucket_and_under_compression);
    tcase_add_test(tests, partial_sums_give_what_single_updates_do);
    tcase_add_test(tests, in_asynchronous_rounds_no_update_counts_twice);
    tcase_add_loop_test(tests, a_crash_at_any_one_call_changes_nothing, 0, COUNT_OF(crash_plans));
    tcase_add_loop_test(tests, a_broken_protocol_is_caught, SABOTAGE_LINK_REPLACES,
                        SABOTAGE_NO_FOLDER_SYNC + 1);
}
