#include "sim/scenario.h"

#include <stdarg.h>

#include "base/text.h"
#include "config/load.h"
#include "support.h"

enum {
    STEPS_PER_EPOCH = 2,
    SIDE = 2,
    WEIGHTS = SIDE * SIDE,
    DEADLINE_MS = 120000,
    DECEIVED_MS = 9000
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

static void trace(const struct process *process, const char *text)
{
    if (getenv("SIMULATION_TRACE") && !process->dead)
        fprintf(stderr, "%6" PRId64 " ms, process %d: %s\n", process->world->now_ms, process->id,
                text);
}

/* Only a power cut damages a file here, and only one that need not be synced. */
static void hear(void *context, struct event event)
{
    struct process *process = context;
    struct scenario *scenario = scenario_of(process);
    trace(process, event.text);
    scenario->events[event.type]++;
    if (event.type != EVENT_QUARANTINED || scenario->is_deceived)
        return;
    int64_t numbers[2];
    const char *name = base_name(event.file);
    const int64_t round = match_numbers(name, UPDATE_PATTERN, numbers) ||
                                  match_numbers(name, CLIENT_STATE_PATTERN, numbers)
                              ? numbers[1]
                          : match_numbers(name, GLOBAL_PATTERN, numbers) ||
                                  match_numbers(name, SIDECAR_PATTERN, numbers)
                              ? numbers[0]
                              : 1;
    const bool unsynced = starts_with(event.file, STEPS_FOLDER) ||
                          (scenario->plan.scheme == LOCAL_STEPS && round % 2 == 0);
    if (!unsynced || scenario->world.power_cuts == 0)
        violate(scenario, "a visible file was not whole: %s", event.text);
}

/* Its steps depend on its memory, so losing or repeating client state changes the result. */
struct toy {
    struct process *process;
    struct layout layout;
    struct layout_entry entry;
    float gradient[WEIGHTS], memory;
};

static float *weights_of(const struct checkpoint *model)
{
    return model->tensors[0].data;
}

static bool initialize(void *context, struct checkpoint *model, struct error *unused)
{
    (void)context;
    (void)unused;
    memcpy(weights_of(model), (float[]){1, 2, -3, 5}, WEIGHTS * sizeof(float));
    return true;
}

/* Inside an epoch client state is not saved, so with local_steps it would not survive a crash. */
static bool has_memory(const struct toy *toy)
{
    return scenario_of(toy->process)->plan.scheme != LOCAL_STEPS;
}

static bool declare_state(void *context, struct checkpoint *state, struct error *failure)
{
    return !has_memory(context) || checkpoint_add(state, "", "memory", dtype_f32, 0, NULL, failure);
}

static size_t steps_per_epoch(void *context, int64_t id)
{
    (void)context;
    (void)id;
    return STEPS_PER_EPOCH;
}

static size_t read_part(void *context, struct tensor_part part, float *to)
{
    const struct toy *toy = context;
    if (to)
        memcpy(to, part.gradient ? toy->gradient : weights_of(toy->layout.state_dict),
               sizeof toy->gradient);
    return WEIGHTS;
}

static size_t write_part(void *context, struct tensor_part part, const float *from)
{
    struct toy *toy = context;
    memcpy(part.gradient ? toy->gradient : weights_of(toy->layout.state_dict), from,
           sizeof toy->gradient);
    return WEIGHTS;
}

/* The first weight falls from 1, and the accuracy rises as it does. */
static json_t *evaluate(void *context, struct scoring scoring, struct error *failure)
{
    const struct checkpoint *model = scoring.model;
    const struct toy *toy = context;
    const bool holds_it = !model || scenario_of(toy->process)->plan.is_external;
    const float weight = *weights_of(holds_it ? toy->layout.state_dict : model);
    return json_or_fail(
        json_pack("{si sf sf}", "samples", 2, "loss", (double)weight, "accuracy", 1.0 - weight),
        failure);
}

/* SCAFFOLD's c is the mean of the c_i only if each id goes on from its last update that counted. */
static void check_control(struct scenario *scenario, const struct local_round *round)
{
    float wanted = 0;
    for (int64_t earlier = 0; earlier < round->index; earlier++)
        if (scenario->counted[earlier][round->id])
            wanted = scenario->controls[earlier][round->id];
    const float found = *checkpoint_floats(round->client_state, "control.", "weight");
    if (found != wanted)
        violate(scenario, "id %" PRId64 " began round %" PRId64 " with the control %g, not %g",
                round->id, round->index, found, wanted);
}

static bool train(struct toy *toy, const struct local_round *round, struct error *failure)
{
    struct participant *participant = toy->process->participant;
    float *weights = weights_of(toy->layout.state_dict);
    float *saved =
        has_memory(toy) ? checkpoint_floats(round->client_state, "", "memory") : &(float){0};
    struct scenario *scenario = scenario_of(toy->process);
    /* After a power cut, what we noted may be of rounds that have been taken back. */
    const bool has_controls = scenario->plan.strategy == SCAFFOLD &&
                              scenario->world.power_cuts == 0 && !scenario->is_deceived;
    if (has_controls && !toy->process->dead)
        check_control(scenario, round);
    if (!scenario->plan.is_external)
        checkpoint_copy_data(toy->layout.state_dict, round->model);
    if (!participant_score_model(participant, failure))
        return false;
    if (round->state_is_loaded || !has_memory(toy))
        toy->memory = *saved;
    while (participant_next_step(participant)) {
        world_sleep(toy->process, (int64_t)random_below(&toy->process->world->random, 150));
        if (scenario->plan.privacy == PRIVACY_EXAMPLE &&
            !participant_draw_batch(participant, 10 + round->id, &(struct drawn_batch){0}, failure))
            return false;
        toy->memory = toy->memory / 2 + *weights * (float)(round->id + 1) / 8;
        for (size_t i = 0; i < WEIGHTS; i++)
            toy->gradient[i] = toy->memory + weights[i] / 16;
        if (scenario->plan.drifts)
            *toy->gradient += (float)(1e-3 * random_uniform(&scenario->world.random));
        if (!participant_after_gradients(participant, 1, failure))
            return false;
        if (round->abandoned)
            return true;
        const float *offset =
            round->offset.checkpoint
                ? checkpoint_floats(round->offset.checkpoint, round->offset.prefix, "weight")
                : NULL;
        for (size_t i = 0; i < WEIGHTS; i++)
            weights[i] -= (toy->gradient[i] + (offset ? offset[i] : 0)) / 4;
        if (!participant_after_step(participant, (struct metrics){1, 1, 1}, 0.25, failure))
            return false;
    }
    if (scenario->plan.has_outlier && round->id == 1 && round->index == 1)
        *weights += 1e4F;
    if (round->state_is_wanted)
        *saved = toy->memory;
    const struct local_result result = {toy->layout.state_dict, 10 + round->id};
    /* As the participant will work it out: the update may land and count, though we then die. */
    if (has_controls)
        scenario->controls[round->index][round->id] =
            *checkpoint_floats(round->client_state, "control.", "weight") +
            (float)(((double)*weights_of(round->model) - *weights) / round->rate_sum -
                    *checkpoint_floats(
                        participant_federation(participant)->chain.current.server_state, "control.",
                        "weight"));
    return round->abandoned || participant_end_round(participant, result, failure);
}

/* A transform that changes the layout and reads the base: it sends the bits that have changed. */
static bool always(const struct config *config)
{
    return config != NULL;
}

static bool declare_bits(const struct config *config, const struct checkpoint *plain,
                         struct checkpoint *encoded, struct checkpoint *client_state,
                         struct error *failure)
{
    (void)config;
    (void)client_state;
    return checkpoint_add(encoded, "", "bits", dtype_named("U8"), 1, &plain->tensors[0].bytes,
                          failure);
}

static bool flip_bits(struct transform_call call, struct error *unused)
{
    (void)unused;
    const uint8_t *from = call.update->tensors->tensors[0].data, *base = call.base->tensors[0].data;
    for (size_t i = 0; i < WEIGHTS * sizeof(float); i++)
        ((uint8_t *)call.result->tensors[0].data)[i] = from[i] ^ base[i];
    return true;
}

static const struct transform changed_bits = {"changed_bits", always, declare_bits, flip_bits,
                                              flip_bits};

/* From the lists of contributors alone, and not from the record that the leader goes by. */
static void check_counted_once(struct scenario *scenario, const struct federation *federation)
{
    const int64_t round = federation->run.round;
    json_t *contributors, *entry;
    size_t index;
    MUST(checkpoint_get_json(federation->chain.current.model, "contributors", &contributors, &err));
    if (round > 0 && json_array_size(contributors) < scenario->plan.min_workers)
        violate(scenario, "round %" PRId64 " closed before its buffer was full", round - 1);
    json_array_foreach (contributors, index, entry) {
        const int64_t id = json_integer_at(entry, "worker"),
                      staleness = json_integer_at(entry, STALENESS_KEY);
        struct use *use = &scenario->used[round - 1 - staleness][id];
        /* What a power cut has taken back does not count. */
        if (use->round > 0 && use->round != round &&
            scenario->agreed_at_cut[0][use->round] == scenario->world.power_cuts &&
            strcmp(use->model, scenario->agreed[0][use->round]) == 0)
            violate(scenario,
                    "an update of id %" PRId64 " counts in rounds %" PRId64 " and %" PRId64, id,
                    use->round - 1, round - 1);
        scenario->late_updates += staleness > 0;
        use->round = round;
        snprintf(use->model, sizeof use->model, "%s", federation->run.parent);
    }
    json_decref(contributors);
}

/* A power cut may take back a model that was not yet synced. Otherwise it is for good. */
static void check_agreement(struct process *process)
{
    struct scenario *scenario = scenario_of(process);
    const struct federation *federation = participant_federation(process->participant);
    const int64_t round = federation->run.round,
                  chain = scenario->plan.scheme == ALONE ? process->id : 0;
    char(*agreed)[16] = scenario->agreed[chain];
    size_t *cuts = scenario->agreed_at_cut[chain];
    scenario->closed_short |= json_object_size(federation->chain.incidents) > 0;
    if (process->dead || scenario->is_deceived)
        return;
    if (*agreed[round] && cuts[round] == scenario->world.power_cuts &&
        strcmp(agreed[round], federation->run.parent) != 0)
        violate(scenario, "round %" PRId64 " was begun from both %s and %s", round, agreed[round],
                federation->run.parent);
    if (round > 0 && *agreed[round - 1] && cuts[round - 1] == scenario->world.power_cuts &&
        strcmp(agreed[round - 1], checkpoint_text(federation->chain.current.model, "parent")) != 0)
        violate(scenario, "the chain forks before round %" PRId64, round);
    snprintf(agreed[round], sizeof agreed[round], "%s", federation->run.parent);
    cuts[round] = scenario->world.power_cuts;
    if (scenario->plan.is_asynchronous)
        check_counted_once(scenario, federation);
    const char *contributors = checkpoint_text(federation->chain.current.model, "contributors");
    for (size_t id = 0; round > 0 && id < scenario->plan.workers; id++)
        scenario->counted[round - 1][id] =
            strstr(contributors, name_of("\"worker\":%zu,", id).text);
}

static bool take_part(struct toy *toy, const struct trainer *trainer, struct error *failure)
{
    static const struct transform *const with_transform[] = {&changed_bits, NULL};
    struct process *process = toy->process;
    struct scenario *scenario = scenario_of(process);
    struct local_round *round;
    if (!participant_start(process->participant, trainer,
                           scenario->plan.transforms ? with_transform : transforms, failure))
        return false;
    do {
        if (!participant_next_round(process->participant, &round, failure))
            return false;
        check_agreement(process);
        if (round && !train(toy, round, failure))
            return false;
    } while (round);
    const float *weights = weights_of(
        trainer->is_external ? toy->layout.state_dict
                             : participant_federation(process->participant)->chain.current.model);
    scenario->results[process->id] = weights[0] + weights[1] + weights[2] + weights[3];
    const float final_weight = *weights;
    json_t *metrics;
    const bool finished = participant_finish(process->participant, &metrics, failure);
    if (finished && trainer->evaluate && (float)json_number_at(metrics, "loss") != final_weight &&
        !process->dead && !scenario->is_deceived)
        violate(scenario, "the test score is not the final model's");
    json_decref(metrics);
    return finished;
}

static void beat(struct process *process)
{
    while (process->participant && !process->dead)
        world_sleep(process,
                    heartbeat_beat(participant_federation(process->participant)->heartbeat));
}

struct cancellation {
    put_filter *chosen;
    const void *context;
};

static bool is_fenced_and_chosen(const void *context, int64_t owner, const char *name)
{
    const struct cancellation *self = context;
    return starts_with(name, "model_combined_") && self->chosen(self->context, owner, name);
}

static void cancel_fenced_puts(struct storage *storage, put_filter *chosen, const void *context)
{
    folder_storage.cancel_puts(storage, is_fenced_and_chosen,
                               &(struct cancellation){chosen, context});
}

/* It is looked at less often, and can stop no put but a fenced one. The disk loses its replies. */
static void act_as_bucket(struct storage *storage)
{
    static struct storage_type type;
    type = folder_storage;
    type.cancel_puts = cancel_fenced_puts;
    storage->type = &type;
    storage->slowness = 4;
}

static bool live_once(struct process *process)
{
    static char name[] = "weight";
    struct scenario *scenario = scenario_of(process);
    const struct plan *plan = &scenario->plan;
    struct federation_options options = scenario->options;
    const size_t first = (size_t)process->id * plan->ids_each;
    options.ids = (struct id_range){(int64_t)first,
                                    (int64_t)min_size(first + plan->ids_each, plan->workers) - 1};
    options.stop = &process->dead;
    if (plan->is_in_bucket)
        act_as_bucket(&process->storage);

    float weights[WEIGHTS];
    struct tensor tensor = {name, dtype_f32, 2, {SIDE, SIDE}, WEIGHTS, sizeof weights, weights};
    struct toy toy = {process,
                      {&(struct checkpoint){&tensor, 1, .metadata = options.settings}, &toy.entry,
                       .native_floats = WEIGHTS},
                      {&tensor}};
    const struct trainer trainer = {&toy,
                                    &toy.layout,
                                    0,
                                    plan->evaluates &&
                                        (!plan->is_external || plan->scheme == ALONE),
                                    initialize,
                                    declare_state,
                                    steps_per_epoch,
                                    read_part,
                                    write_part,
                                    &blas_algebra,
                                    plan->evaluates ? evaluate : NULL,
                                    plan->is_external,
                                    plan->streams};
    struct error failure;
    struct participant *participant = process->participant =
        participant_join(&process->storage, &options, (struct event_sink){hear, process}, &failure);
    if (participant)
        world_spawn(process, &process->heart, beat);
    const bool finished = participant && take_part(&toy, &trainer, &failure);
    if (!finished) {
        trace(process, failure.message);
        scenario->last_failure = failure;
    }
    process->participant = NULL;
    while (process->heart.running)
        world_sleep(process, process->dead ? 0 : 20);
    participant_leave(participant, finished ? NULL : &failure);
    return finished && !process->dead;
}

/* A directory that deceives can keep a run from ever ending. */
static int64_t deadline_of(const struct world *world)
{
    return ((const struct scenario *)world)->is_deceived ? DECEIVED_MS : DEADLINE_MS;
}

/* Like a scheduler that requeues a job until it succeeds. */
static void live(struct process *process)
{
    do {
        if (process->world->sabotage == SABOTAGE_LEDGER_LOST) {
            disk_remove(process->world, name_of("%d:private/ledger/", process->id).text);
            disk_remove(process->world, name_of("%d:private/accounts/", process->id).text);
            disk_remove(process->world, name_of("%d:private/" KEY_FILE, process->id).text);
            disk_remove(process->world, STATE_FOLDER "/sent_");
        }
        process->dead = false;
        process->frozen_until_ms = 0;
        world_sleep(process, (int64_t)random_below(&process->world->random, 600));
        process->dead = process->world->now_ms >= deadline_of(process->world);
    } while (!live_once(process) && process->world->now_ms < deadline_of(process->world));
}

static void observe(struct process *process, const char *name, struct bytes content)
{
    const char *betrayed = observer_see(&scenario_of(process)->observer, process, name, content);
    if (betrayed)
        violate(scenario_of(process), "%s: %s", name, betrayed);
}

/* The ledger is written first, so it may know of more. */
static void check_ledgers(struct scenario *scenario)
{
    for (size_t id = 0; id < scenario->plan.workers && scenario->world.sabotage == SABOTAGE_NONE;
         id++) {
        const struct bytes *text = disk_content(
            &scenario->world,
            name_of("%zu:private/ledger/%zu.json", id / scenario->plan.ids_each, id).text);
        json_t *ledger = text ? json_loadb((const char *)text->data, text->size, 0, NULL) : NULL;
        if (json_integer_at(ledger, "sequence") < scenario->observer.noised_updates[id])
            violate(scenario, "id %zu has sent more than its ledger knows of", id);
        json_decref(ledger);
    }
    json_decref(scenario->observer.seen);
}

static void run_to_end(struct scenario *scenario, int64_t storm_ms)
{
    struct world *world = &scenario->world;
    scenario_configure(scenario);
    if (plan_is_private(&scenario->plan))
        world->observe = observe;
    world->process_count = divide_up(scenario->plan.workers, scenario->plan.ids_each);
    for (size_t i = 0; i < world->process_count; i++) {
        struct process *process = &world->processes[i];
        *process = (struct process){
            {&folder_storage, &simulated_calls, SHARED_PATH, process}, world, (int)i};
        world_spawn(process, &process->main, live);
    }
    world_run(world, storm_ms);
    world->faults = (struct faults){0};
    /* A power cut can undo the end of a run, so everyone is started once more in the calm. */
    for (size_t i = 0; i < world->process_count; i++)
        if (!world->processes[i].main.running && world->power_cuts > 0)
            world_spawn(&world->processes[i], &world->processes[i].main, live);
    if (!world_run(world, deadline_of(world)) && !scenario->is_deceived)
        violate(scenario, "the run did not finish after the faults stopped");
    for (size_t i = 0; i < world->process_count; i++)
        world->processes[i].dead = true;
    world_run(world, INT64_MAX);
    for (size_t i = 0; i < world->process_count; i++) {
        free(world->processes[i].main.stack);
        free(world->processes[i].heart.stack);
    }
    check_ledgers(scenario);
    disk_release(world);
    federation_options_release(&scenario->options);
    config_destroy(scenario->config);
}

/* What the same run gives without faults, id ranges, sums, transforms or streaming, none of which
 * may matter. */
static const float *undisturbed_results(struct plan plan)
{
    static struct scenario calm;
    static float known[MAX_PROCESSES + 1][MAX_PROCESSES + 1][PRIVACY_CLIENT + 1][2][2][ALONE + 1]
                      [FEDNOVA + 1][2][2][3][MAX_PROCESSES];
    float *results =
        known[plan.workers][plan.min_workers][plan.privacy][plan.masks][plan_is_private(&plan)]
             [plan.scheme][plan.strategy][plan.samples_clients][plan.has_outlier]
             [plan.stops_early + (plan.stops_early && (plan.is_external || plan.has_own_data))];
    if (*results == 0) {
        memset(&calm, 0, sizeof calm);
        calm.plan = plan;
        calm.is_patient = true;
        calm.plan.ids_each = 1;
        calm.plan.transforms = calm.plan.streams = calm.plan.sums = false;
        run_to_end(&calm, 0);
        ck_assert_msg(!*calm.violation, "undisturbed: %s", calm.violation);
        memcpy(results, calm.results, sizeof calm.results);
    }
    return results;
}

const char *scenario_run(struct scenario *scenario, int64_t storm_ms)
{
    const struct plan *plan = &scenario->plan;
    const bool needs_all = plan->min_workers == plan->workers;
    const float *wanted = needs_all && !plan->drifts && !scenario->is_deceived
                              ? undisturbed_results(*plan)
                              : scenario->results;
    run_to_end(scenario, storm_ms);
    if (plan_is_private(plan) && !scenario->closed_short && !plan->drifts && !scenario->is_deceived)
        wanted = undisturbed_results(*plan);
    scenario->was_compared = wanted != scenario->results;
    for (size_t i = 0; !scenario->is_deceived && i < scenario->world.process_count; i++) {
        const float own = wanted[plan->scheme == ALONE ? i : 0];
        if (scenario->results[i] != own)
            violate(scenario, "process %zu ended with %.9g, not %.9g", i, scenario->results[i],
                    own);
    }
    return scenario->violation;
}
