/* Noise, signatures and masks under storms of faults, and in a directory that deceives.
 * SIMULATION_SEEDS and SIMULATION_FIRST choose the seeds, of which this takes a tenth as many. */
#include "sim/scenario.h"
#include "support.h"

enum { STORM_MS = 7000 };

static struct scenario scenario;

static void plan_private(uint64_t seed)
{
    struct random random = {~seed};
    struct choice forced[] = {
        {MASKS, random_below(&random, 3) > 0}, {PRIVACY}, {ROSTER}, {STOPS_EARLY}};
    forced[1].value = random_below(&random, PRIVACY_CLIENT + 1);
    forced[2].value = forced[1].value == PRIVACY_NONE || random_below(&random, 3) == 0;
    MUST(scenario_plan(&scenario, seed, forced, COUNT_OF(forced)));
    if (forced[0].value || forced[1].value) {
        scenario.plan.drifts = world_chance(&scenario.world, 3);
        scenario.is_deceived = world_chance(&scenario.world, 3);
    }
    scenario.world.faults.deception = scenario.is_deceived ? 300 : 0;
}

static const char *simulate(uint64_t seed, enum sabotage sabotage)
{
    plan_private(seed);
    scenario.world.sabotage = sabotage;
    return scenario_run(&scenario, STORM_MS);
}

START_TEST(no_storm_and_no_deceit_betrays_a_secret)
{
    const uint64_t first = from_environment("SIMULATION_FIRST", 0),
                   count = divide_up(from_environment("SIMULATION_SEEDS", 600), 10);
    size_t compared = 0, dropped = 0, retried = 0, deceived_reveals = 0;
    for (uint64_t seed = first; seed < first + count; seed++) {
        const char *violation = simulate(seed, SABOTAGE_NONE);
        ck_assert_msg(!*violation, "SIMULATION_FIRST=%" PRIu64 " SIMULATION_SEEDS=1: %s", seed,
                      violation);
        compared += scenario.was_compared;
        dropped += scenario.observer.pair_reveals > 0;
        retried += scenario.observer.later_attempts > 0;
        deceived_reveals += scenario.is_deceived && scenario.observer.reveals > 0;
    }
    printf(
        "# %" PRIu64
        " runs: %zu held against an undisturbed one, %zu with a member dropped after its shares, "
        "%zu with a second attempt, %zu unmasked under deceit\n",
        count, compared, dropped, retried, deceived_reveals);
    ck_assert(count < 60 || (compared > 0 && dropped > 0 && retried > 0 && deceived_reveals > 0));
}
END_TEST

static const struct plan crash_plans[] = {
    {3, 1, 3, 1, {[STRATEGY] = FEDAVGM, [PRIVACY] = PRIVACY_CLIENT, [MASKS] = true}},
    {3, 1, 3, 1, {[STRATEGY] = SCAFFOLD, [MASKS] = true, [OWN_DATA] = true, [EVALUATES] = true}},
    {2, 1, 2, 1, {[STRATEGY] = SCAFFOLD, [PRIVACY] = PRIVACY_EXAMPLE}},
    {2, 1, 2, 1, {[PRIVACY] = PRIVACY_CLIENT}, .drifts = true},
    {2, 2, 2, 1, {[COMPRESSION] = TOPK, [PRIVACY] = PRIVACY_CLIENT, [PARTIAL_SUMS] = true}},
    {1, 1, 1, 1, {[SCHEME] = ALONE, [PRIVACY] = PRIVACY_EXAMPLE, [EVALUATES] = true}},
};

/* A masked run makes too many calls to try each, unless SIMULATION_MASKED_STRIDE is 1. A message
 * takes more calls than this stride, so each is still interrupted. */
START_TEST(a_crash_at_any_stage_changes_nothing)
{
    const size_t stride =
        from_environment("SIMULATION_STRIDE", 1) *
        (crash_plans[_i].choices[MASKS] ? from_environment("SIMULATION_MASKED_STRIDE", 37) : 1);
    for (size_t call = 1, calls = 1; call <= calls; call += stride) {
        scenario = (struct scenario){.world.crash_at_call = call, .plan = crash_plans[_i]};
        ck_assert_msg(!*scenario_run(&scenario, 0), "crash at %zu: %s", call, scenario.violation);
        calls = scenario.world.calls;
    }
}
END_TEST

START_TEST(without_its_ledger_a_site_is_seen_to_betray_itself)
{
    const bool masks = _i;
    const char *violation = "";
    for (uint64_t seed = 0; seed < 3000 && !strstr(violation, masks ? "two sums" : "one noise");
         seed++) {
        plan_private(seed);
        const struct plan *plan = &scenario.plan;
        if (scenario.is_deceived && scenario.world.faults.crash > 0 &&
            plan->choices[MASKS] == masks && (masks ? plan->quorum < plan->workers : plan->drifts))
            violation = simulate(seed, SABOTAGE_LEDGER_LOST);
    }
    ck_assert_msg(strstr(violation, masks ? "two sums" : "one noise"), "it went unnoticed");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_set_timeout(tests, 7200);
    tcase_add_test(tests, no_storm_and_no_deceit_betrays_a_secret);
    if (getenv("SIMULATION_FIRST"))
        return;
    tcase_add_loop_test(tests, a_crash_at_any_stage_changes_nothing, 0, COUNT_OF(crash_plans));
    tcase_add_loop_test(tests, without_its_ledger_a_site_is_seen_to_betray_itself, 0, 2);
}
