/* The protocol under storms of faults. SIMULATION_SEEDS and SIMULATION_FIRST choose the seeds. */
#include "sim/scenario.h"
#include "support.h"

enum { STORM_MS = 5000 };

static struct scenario scenario;

static const char *simulate(uint64_t seed, enum sabotage sabotage)
{
    MUST(scenario_plan(&scenario, seed, NULL, 0));
    scenario.world.sabotage = sabotage;
    return scenario_run(&scenario, STORM_MS);
}

START_TEST(any_accepted_combination_survives_every_storm)
{
    const uint64_t first = from_environment("SIMULATION_FIRST", 0),
                   count = from_environment("SIMULATION_SEEDS", 2000);
    size_t rounds = 0, runs = 0, late_updates = 0;
    for (uint64_t seed = first; seed < first + count; seed++) {
        const char *violation = simulate(seed, SABOTAGE_NONE);
        ck_assert_msg(!*violation, "SIMULATION_FIRST=%" PRIu64 " SIMULATION_SEEDS=1: %s", seed,
                      violation);
        rounds += scenario.reference.compared;
        runs += scenario.was_compared;
        late_updates += scenario.late_updates;
    }
    printf("# %" PRIu64
           " runs: %zu rounds held against float64, %zu runs against an undisturbed one\n",
           count, rounds, runs);
    ck_assert(count < 100 || (rounds > count && runs > 0 && late_updates > 0));
}
END_TEST

/* Each among other choices that are drawn, and with crashes. */
START_TEST(every_accepted_pair_gives_what_float64_does)
{
    const size_t stride = from_environment("SIMULATION_STRIDE", 1);
    uint64_t index = 0, accepted = 0;
    for (struct choice pair[2] = {0}; next_pair(pair); index++) {
        uint64_t seed = from_environment("SIMULATION_PAIR_SEED", 0) + 16 * index;
        if (index % stride != 0 || !scenario_plan(&scenario, seed, pair, 2))
            continue;
        accepted++;
        for (const uint64_t end = seed + 16; scenario_plan(&scenario, seed, pair, 2); seed++) {
            scenario.world.faults.crash = plan_is_private(&scenario.plan) ? 600 : 300;
            ck_assert_msg(!*scenario_run(&scenario, STORM_MS),
                          "pair %" PRIu64 ", seed %" PRIu64 ": %s", index, seed,
                          scenario.violation);
            if (scenario.reference.compared > 1 || scenario.plan.choices[SCHEME] == ALONE)
                break;
            ck_assert_uint_lt(seed, end);
        }
    }
    printf("# %" PRIu64 " of %" PRIu64 " pairs are accepted and were tried\n", accepted, index);
    ck_assert_uint_gt(accepted * stride, index / 2);
}
END_TEST

static const struct plan crash_plans[] = {
    {2, 1, 2, 1, {[STRATEGY] = FEDAVGM}},
    {2, 1, 2, 2, {[SCHEME] = GRADIENTS}},
    {3, 2, 3, 1, {[STRATEGY] = SCAFFOLD, [COMPRESSION] = INT8, [SAMPLING] = true}},
    {2, 1, 2, 1, {[SCHEME] = LOCAL_STEPS, [EVALUATES] = true, [STOPS_EARLY] = true}},
    {2,
     1,
     2,
     0,
     {[STRATEGY] = FEDAVGM,
      [LARGE] = true,
      [EXTERNAL] = true,
      [EVALUATES] = true,
      [STOPS_EARLY] = true}},
    {2,
     1,
     2,
     1,
     {[STRATEGY] = FEDNOVA,
      [CROSS_SITE] = true,
      [OWN_DATA] = true,
      [EVALUATES] = true,
      [STOPS_EARLY] = true}},
    {3, 2, 3, 1, {[STRATEGY] = FEDAVGM, [PARTIAL_SUMS] = true}},
    {3, 1, 3, 1, {[STRATEGY] = SCAFFOLD}, .has_outlier = true},
    {1, 1, 1, 1, {[SCHEME] = ALONE, [EVALUATES] = true}},
};

START_TEST(a_crash_at_any_one_call_changes_nothing)
{
    const size_t stride = from_environment("SIMULATION_STRIDE", 1);
    for (size_t call = 1, calls = 1; call <= calls; call += stride) {
        scenario = (struct scenario){.world.crash_at_call = call, .plan = crash_plans[_i]};
        ck_assert_msg(!*scenario_run(&scenario, 0), "crash at %zu: %s", call, scenario.violation);
        calls = scenario.world.calls;
    }
    ck_assert_int_eq(scenario.events[EVENT_STOPPED_EARLY] > 0, scenario.plan.choices[STOPS_EARLY]);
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
    tcase_add_test(tests, any_accepted_combination_survives_every_storm);
    if (getenv("SIMULATION_FIRST"))
        return;
    tcase_add_test(tests, every_accepted_pair_gives_what_float64_does);
    tcase_add_loop_test(tests, a_crash_at_any_one_call_changes_nothing, 0, COUNT_OF(crash_plans));
    tcase_add_loop_test(tests, a_broken_protocol_is_caught, SABOTAGE_LINK_REPLACES,
                        SABOTAGE_NO_FOLDER_SYNC + 1);
}
