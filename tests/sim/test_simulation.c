/* The real protocol code in a simulated world. SIMULATION_SEEDS and SIMULATION_FIRST choose the
 * seeds; SIMULATION_TRACE prints what each worker is told. */
#include <inttypes.h>
#include <stdarg.h>

#include "base/text.h"
#include "checkpoint/safetensors.h"
#include "sim/world.h"
#include "support.h"

enum { ROUNDS = 4, STEPS = 2, TIMEOUT_MS = 400, STORM_MS = 5000, DEADLINE_MS = 120000 };

struct scenario {
    struct world world;
    int64_t min_workers, keep_rounds;
    bool stepped;
    const struct strategy *strategy;
    char agreed[ROUNDS + 1][16]; /* The checksum that each round was begun from. */
    size_t agreed_at_cut[ROUNDS + 1];
    float results[MAX_PROCESSES];
    char violation[2304];
};

static struct scenario *scenario_of(const struct process *process)
{
    return (struct scenario *)process->world;
}

PRINTF_LIKE(2, 3) static void violate(struct scenario *scenario, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (!*scenario->violation)
        vsnprintf(scenario->violation, sizeof scenario->violation, format, arguments);
    va_end(arguments);
}

static void trace(void *context, const char *text)
{
    const struct process *process = context;
    if (getenv("SIMULATION_TRACE") && !process->dead)
        fprintf(stderr, "%6" PRId64 " ms, worker %d: %s\n", process->world->now_ms, process->id,
                text);
}

/* Nothing here damages a durable file, so setting one aside means that the protocol lost it. */
static void notice(void *context, const char *text)
{
    struct process *process = context;
    trace(context, text);
    if (strstr(text, "set aside") && !strstr(text, "steps/") && !strstr(text, "continues from") &&
        !strstr(text, "useless"))
        violate(scenario_of(process), "a visible file was not whole: %s", text);
}

static bool initialize(void *context, struct checkpoint *model, struct error *unused)
{
    (void)context;
    (void)unused;
    *(float *)model->tensors[0].data = 1;
    return true;
}

/* A power cut may take back a model that was linked but not yet synced. Otherwise it is for good.
 */
static void check_agreement(struct process *process)
{
    struct scenario *scenario = scenario_of(process);
    const int64_t round = federation_round(process->federation);
    const char *checksum = checkpoint_text(federation_model(process->federation), CHECKSUM_KEY);
    const char *parent = checkpoint_text(federation_model(process->federation), "parent");
    if (process->dead)
        return;
    if (*scenario->agreed[round] && scenario->agreed_at_cut[round] == scenario->world.power_cuts &&
        strcmp(scenario->agreed[round], checksum) != 0)
        violate(scenario, "round %" PRId64 " was begun from both %s and %s", round,
                scenario->agreed[round], checksum);
    if (round > 0 && *scenario->agreed[round - 1] &&
        scenario->agreed_at_cut[round - 1] == scenario->world.power_cuts &&
        strcmp(scenario->agreed[round - 1], parent) != 0)
        violate(scenario, "the chain forks before round %" PRId64, round);
    snprintf(scenario->agreed[round], sizeof scenario->agreed[round], "%s", checksum);
    scenario->agreed_at_cut[round] = scenario->world.power_cuts;
}

/* Besides whole averages, the patterns of groups: some hear only their own group, and at a resync
 * some hear others without speaking. */
static void choose_sources(bool *sources, const struct process *process, int step)
{
    const int64_t turn = federation_round(process->federation) + step;
    for (int id = 0; id < MAX_PROCESSES; id++) {
        const bool patterns[] = {true, id % 2 == 0, id / 2 == process->id / 2};
        sources[id] = patterns[turn % (int64_t)COUNT_OF(patterns)];
    }
}

/* The "training" depends on private state, so losing or repeating that changes the result. */
static bool train(struct process *process, struct checkpoint *update, struct checkpoint *kept,
                  bool *interrupted, struct error *failure)
{
    struct federation *federation = process->federation;
    float *weight = update->tensors[0].data, *memory = kept->tensors[0].data;
    int64_t saved;
    *memory = 0;
    if (!federation_load_private(federation, process->id, kept, &saved, failure) ||
        (scenario_of(process)->stepped && !federation_begin_steps(federation, failure)))
        return false;
    checkpoint_copy_data(update, federation_model(federation));
    for (int step = 0; step < STEPS && !*interrupted; step++) {
        world_sleep(process, (int64_t)random_below(&process->world->random, 150));
        *memory = *memory / 2 + *weight * (float)(process->id + 1) / 8;
        *weight += *memory;
        bool sources[MAX_PROCESSES];
        choose_sources(sources, process, step);
        if (scenario_of(process)->stepped &&
            !federation_share(federation, sources, weight, 1, interrupted, failure))
            return false;
    }
    return *interrupted ||
           (federation_save_private(federation, process->id, kept, failure) &&
            federation_submit(
                federation, (struct contribution){process->id, 10 + process->id, update}, failure));
}

static bool take_part(struct process *process, struct checkpoint *update, struct checkpoint *kept,
                      struct error *failure)
{
    struct federation *federation = process->federation;
    if (!federation_start(federation, (struct federation_layout){update}, failure))
        return false;
    while (check_agreement(process), federation_round(federation) < ROUNDS) {
        bool interrupted = false;
        if (federation_wants_update(federation, process->id) &&
            !train(process, update, kept, &interrupted, failure))
            return false;

        if (!interrupted && !federation_await(federation, failure))
            return false;
    }
    scenario_of(process)->results[process->id] =
        *(float *)federation_model(federation)->tensors[0].data;
    return federation_finish(federation, failure);
}

static void beat(struct process *process)
{
    while (process->federation && !process->dead)
        world_sleep(process, federation_beat(process->federation));
}

static bool live_once(struct process *process)
{
    const struct scenario *scenario = scenario_of(process);
    struct federation_options options = {
        .first_id = process->id,
        .last_id = process->id,
        .workers = (int64_t)scenario->world.process_count,
        .min_workers = scenario->min_workers,
        .epochs = ROUNDS,
        .worker_timeout_ms = TIMEOUT_MS,
        .give_up_ms = 5000,
        .round_timeout_ms = 300,
        .keep_rounds = scenario->keep_rounds,
        .settings = json_object(),
        .strategy = {scenario->strategy, 1, 0.5},
        .stepped = scenario->stepped,
        .identity = {"host"},
        .caller_beats = true,
        .stop = &process->dead,
        .hooks = {process, initialize, .notice = notice, .waiting = trace},
    };
    struct checkpoint *update = vector_checkpoint("weight", (float[]){0}, 1),
                      *kept = checkpoint_like(update, &err);
    struct error failure;
    struct federation *federation = process->federation =
        federation_join(&process->directory, &options, &failure);
    if (federation)
        world_spawn(process, &process->heart, beat);
    const bool finished = federation && take_part(process, update, kept, &failure);
    if (!finished)
        trace(process, failure.message);
    process->federation = NULL;
    while (process->heart.running)
        world_sleep(process, process->dead ? 0 : 20);
    federation_leave(federation, finished ? NULL : &failure);
    checkpoint_destroy(update);
    checkpoint_destroy(kept);
    json_decref(options.settings);
    return finished && !process->dead;
}

/* Like a scheduler that requeues a job until it succeeds. */
static void live(struct process *process)
{
    do {
        process->dead = false;
        process->frozen_until_ms = 0;
        world_sleep(process, (int64_t)random_below(&process->world->random, 600));
        process->dead = process->world->now_ms >= DEADLINE_MS;
    } while (!live_once(process) && process->world->now_ms < DEADLINE_MS);
}

static void run_to_end(struct scenario *scenario, int64_t storm_ms)
{
    struct world *world = &scenario->world;
    for (size_t i = 0; i < world->process_count; i++) {
        struct process *process = &world->processes[i];
        *process = (struct process){{&simulated_calls, "shared"}, world, (int)i};
        world_spawn(process, &process->main, live);
    }
    world_run(world, storm_ms);
    world->faults = (struct faults){0};
    /* A power cut can undo the end of a run, so everyone is started once more in the calm. */
    for (size_t i = 0; i < world->process_count; i++)
        if (!world->processes[i].main.running && world->power_cuts > 0)
            world_spawn(&world->processes[i], &world->processes[i].main, live);
    if (!world_run(world, DEADLINE_MS))
        violate(scenario, "the run did not finish after the faults stopped");
    for (size_t i = 0; i < world->process_count; i++)
        world->processes[i].dead = true;
    world_run(world, INT64_MAX);
    for (size_t i = 0; i < world->process_count; i++) {
        free(world->processes[i].main.stack);
        free(world->processes[i].heart.stack);
    }
    disk_release(world);
}

static size_t one_of(struct random *random, size_t often, size_t seldom)
{
    const size_t choices[] = {0, often, seldom};
    return choices[random_below(random, COUNT_OF(choices))];
}

static void plan(struct scenario *scenario, uint64_t seed)
{
    static const struct strategy *const strategies[] = {&fedavg_strategy, &fedavgm_strategy,
                                                        &median_strategy};
    struct random random = {seed};
    const size_t workers = 2 + random_below(&random, 3), kind = random_below(&random, 5);
    memset(scenario, 0, sizeof *scenario);
    scenario->min_workers = (int64_t)(kind < 3 ? 1 + random_below(&random, workers - 1) : workers);
    scenario->stepped = kind == 4;
    scenario->keep_rounds = 1 + (int64_t)random_below(&random, 2);
    scenario->strategy = strategies[random_below(&random, COUNT_OF(strategies))];
    scenario->world.process_count = workers;
    scenario->world.faults = (struct faults){
        one_of(&random, 300, 2000),       one_of(&random, 1500, 6000), one_of(&random, 100, 600),
        one_of(&random, 30, 300),         one_of(&random, 100, 600),   one_of(&random, 4, 30),
        (int64_t)one_of(&random, 20, 200)};
    scenario->world.random = random;
}

/* What the same run gives without faults. */
static float undisturbed_result(uint64_t seed)
{
    static struct scenario calm;
    static float known[MAX_PROCESSES][2][3];
    plan(&calm, seed);
    float *result = &known[calm.world.process_count][calm.stepped]
                          [calm.strategy->moment_count + 2 * (size_t) !!calm.strategy->reduce];
    if (*result == 0) {
        calm.world.faults = (struct faults){0};
        run_to_end(&calm, 0);
        ck_assert_msg(!*calm.violation, "seed %" PRIu64 ", undisturbed: %s", seed, calm.violation);
        *result = calm.results[0];
    }
    return *result;
}

static void judge(struct scenario *scenario, uint64_t seed)
{
    const bool everyone = scenario->min_workers == (int64_t)scenario->world.process_count;
    const float wanted = everyone ? undisturbed_result(seed) : scenario->results[0];
    for (size_t i = 0; i < scenario->world.process_count; i++)
        if (scenario->results[i] != wanted)
            violate(scenario, "worker %zu ended with %.9g, not %.9g", i, scenario->results[i],
                    wanted);
}

static const char *simulate(uint64_t seed, enum sabotage sabotage)
{
    static struct scenario scenario;
    plan(&scenario, seed);
    scenario.world.sabotage = sabotage;
    run_to_end(&scenario, STORM_MS);
    judge(&scenario, seed);
    return scenario.violation;
}

static uint64_t from_environment(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : otherwise;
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
    static struct scenario scenario;
    for (uint64_t seed = 0; seed < from_environment("SIMULATION_SEEDS", 2000) / 8; seed++) {
        plan(&scenario, seed);
        if (scenario.min_workers < (int64_t)scenario.world.process_count)
            continue;
        scenario.world.lacks_links = true;
        run_to_end(&scenario, STORM_MS);
        judge(&scenario, seed);
        ck_assert_msg(!*scenario.violation, "seed %" PRIu64 ": %s", seed, scenario.violation);
    }
}
END_TEST

START_TEST(a_crash_at_any_one_call_changes_nothing)
{
    static struct scenario scenario;
    uint64_t seed = 0;
    do
        plan(&scenario, ++seed);
    while (scenario.min_workers != 2 || scenario.world.process_count != 2 ||
           scenario.stepped != (_i == 1) || !scenario.strategy->step);
    const size_t stride = from_environment("SIMULATION_STRIDE", 1);
    for (size_t call = 1, calls = 1; call <= calls; call += stride) {
        plan(&scenario, seed);
        scenario.world.faults = (struct faults){0};
        scenario.world.crash_at_call = call;
        run_to_end(&scenario, 0);
        judge(&scenario, seed);
        ck_assert_msg(!*scenario.violation, "seed=%" PRIu64 " crash_at=%zu: %s", seed, call,
                      scenario.violation);
        calls = scenario.world.calls;
    }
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
    tcase_add_loop_test(tests, a_crash_at_any_one_call_changes_nothing, 0, 2);
    tcase_add_loop_test(tests, a_broken_protocol_is_caught, SABOTAGE_LINK_REPLACES,
                        SABOTAGE_NO_FOLDER_SYNC + 1);
}
