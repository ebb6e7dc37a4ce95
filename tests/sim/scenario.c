#include "sim/scenario.h"

#include <stdarg.h>

#include "base/text.h"
#include "config/load.h"
#include "run/sampling.h"
#include "support.h"

enum { STEPS_PER_EPOCH = 2, DEADLINE_MS = 120000, DECEIVED_MS = 9000 };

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
                          (scenario->plan.choices[SCHEME] == LOCAL_STEPS && round % 2 == 0);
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

static bool initialize(void *context, struct checkpoint *model, struct error *failure)
{
    (void)context;
    double values[WEIGHTS];
    for (size_t i = 0; i < WEIGHTS; i++)
        values[i] = cos((double)i) * (1 + (double)(i % 5));
    return tensor_encode(model->tensors, (struct slice){0, WEIGHTS}, values, failure);
}

/* Inside an epoch client state is not saved, so with local_steps it would not survive a crash. */
static bool has_memory(const struct toy *toy)
{
    return scenario_of(toy->process)->plan.choices[SCHEME] != LOCAL_STEPS;
}

static bool declare_state(void *context, struct checkpoint *state, struct error *failure)
{
    return !has_memory(context) || checkpoint_add(state, "", "memory", dtype_f32, 0, NULL, failure);
}

/* Where workers need not keep in step, FedNova has something to even out. */
static size_t steps_per_epoch(void *context, int64_t id)
{
    const struct plan *plan = &scenario_of(((struct toy *)context)->process)->plan;
    return STEPS_PER_EPOCH +
           (plan->choices[SCHEME] == PARAMETERS && plan->choices[STRATEGY] == FEDNOVA && id % 2);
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
    const bool holds_it = !model || scenario_of(toy->process)->plan.choices[EXTERNAL];
    const float weight = *weights_of(holds_it ? toy->layout.state_dict : model);
    return json_or_fail(
        json_pack("{si sf sf}", "samples", 5, "loss", (double)weight, "accuracy", 1.0 - weight),
        failure);
}

static bool train(struct toy *toy, const struct local_round *round, struct error *failure)
{
    struct participant *participant = toy->process->participant;
    float *weights = weights_of(toy->layout.state_dict);
    float *saved =
        has_memory(toy) ? checkpoint_floats(round->client_state, "", "memory") : &(float){0};
    struct scenario *scenario = scenario_of(toy->process);
    if (!scenario->plan.choices[EXTERNAL])
        MUST(checkpoint_copy(toy->layout.state_dict, round->model, &err));
    if (!participant_score_model(participant, failure))
        return false;
    if (round->state_is_loaded || !has_memory(toy))
        toy->memory = *saved;
    while (participant_next_step(participant)) {
        world_sleep(toy->process, (int64_t)random_below(&toy->process->world->random, 150));
        if (scenario->plan.choices[PRIVACY] == PRIVACY_EXAMPLE &&
            !participant_draw_batch(participant, 10 + round->id, &(struct drawn_batch){0}, failure))
            return false;
        toy->memory = toy->memory / 2 + *weights * (float)(round->id + 1) / 8;
        for (size_t i = 0; i < WEIGHTS; i++)
            toy->gradient[i] =
                toy->memory * (float)(1 + (i + (size_t)round->id) % 3) + weights[i] / 16;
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
    if (round->abandoned)
        return true;
    /* The update may land and count, though we then die. */
    const char *fault =
        scenario->is_unwatched || scenario->is_deceived || toy->process->dead
            ? NULL
            : reference_hear(&scenario->reference, participant, round, weights, result.samples);
    if (fault)
        violate(scenario, "id %" PRId64 " in round %" PRId64 ": %s", round->id, round->index,
                fault);
    return participant_end_round(participant, result, failure);
}

/* A rule of the user's own, that gives what the built-in one does. */
static bool take_mean(void *context, const struct reduction *reduction, size_t index,
                      struct error *failure)
{
    (void)context;
    (void)index;
    struct reduction plain = *reduction;
    plain.options.own_rule.combine = NULL;
    plain.next_state = NULL;
    return reduce(plain, failure);
}

/* From the lists of contributors alone, and not from the record that the leader goes by. */
static void check_counted_once(struct scenario *scenario, const struct federation *federation)
{
    const int64_t round = federation->run.round;
    json_t *contributors, *entry;
    size_t index;
    MUST(checkpoint_get_json(federation->chain.current.model, "contributors", &contributors, &err));
    if (round > 0 && json_array_size(contributors) < scenario->plan.quorum)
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
        if (!is_sampled(scenario->config, round - 1 - staleness, id))
            violate(scenario, "an update of id %" PRId64 " counts, though it was not drawn", id);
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
                  chain = scenario->plan.choices[SCHEME] == ALONE ? process->id : 0;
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
    if (scenario->plan.choices[CLOSING] == ON_BUFFER)
        check_counted_once(scenario, federation);
}

static bool take_part(struct toy *toy, const struct trainer *trainer, struct error *failure)
{
    struct process *process = toy->process;
    struct scenario *scenario = scenario_of(process);
    struct local_round *round;
    if (!participant_start(process->participant, trainer, stages, failure))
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
    if (finished && trainer->evaluate &&
        fabs(json_number_at(metrics, "loss") - final_weight) > 1e-12 * (1 + fabsf(final_weight)) &&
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
    if (plan->choices[IN_BUCKET])
        act_as_bucket(&process->storage);

    float weights[WEIGHTS];
    struct tensor tensor = {name, dtype_f32, 2, {SIDE, SIDE}, WEIGHTS, sizeof weights, weights};
    struct toy toy = {process,
                      {&(struct checkpoint){&tensor, 1, .metadata = options.settings}, &toy.entry,
                       .native_floats = WEIGHTS},
                      {&tensor}};
    const struct trainer trainer = {
        &toy,
        &toy.layout,
        0,
        plan->choices[EVALUATES] && (!plan->choices[EXTERNAL] || plan->choices[SCHEME] == ALONE),
        initialize,
        declare_state,
        steps_per_epoch,
        read_part,
        write_part,
        &blas_algebra,
        plan->choices[EVALUATES] ? evaluate : NULL,
        plan->choices[EXTERNAL],
        plan->choices[LARGE],
        {plan->choices[OWN_RULE] ? take_mean : NULL}};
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
    struct scenario *scenario = scenario_of(process);
    const char *fault = NULL;
    if (plan_is_private(&scenario->plan) && process->participant)
        fault =
            observer_see(&scenario->observer, process, name, content,
                         reference_model(&scenario->reference,
                                         participant_federation(process->participant)->run.parent));
    int64_t numbers[2];
    struct input input;
    input_from_memory(&input, name, content.data, content.size);
    const bool is_link =
        strcmp(name, INITIAL_FILE) == 0 || match_numbers(name, GLOBAL_PATTERN, numbers) ||
        (scenario->plan.choices[SCHEME] == ALONE && match_numbers(name, UPDATE_PATTERN, numbers));
    struct checkpoint *model = is_link ? safetensors_read(&input, &err) : NULL;
    if (!fault && model)
        fault = reference_judge(&scenario->reference, model);
    checkpoint_destroy(model);
    if (fault)
        violate(scenario, "%s: %s", name, fault);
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

static void configure(struct scenario *scenario)
{
    const size_t *has = scenario->plan.choices;
    MUST(scenario->config = plan_config(&scenario->plan));
    MUST(federation_options_from(&scenario->options, scenario->config, (struct id_range){0}, false,
                                 NULL, &err));
    json_object_clear(scenario->options.settings); /* run.json is read often. */
    scenario->options.identity = (struct process_identity){"host"};
    scenario->options.caller_beats = true;
    scenario->options.trainer_rules =
        (has[EXTERNAL] || has[OWN_DATA]) && has[STOPS_EARLY] ? RULE_SITE_EVALUATION : 0;
    scenario->reference = (struct reference){&scenario->plan, scenario->config};
}

static void run_to_end(struct scenario *scenario, int64_t storm_ms)
{
    struct world *world = &scenario->world;
    configure(scenario);
    if (!scenario->is_unwatched)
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
    reference_release(&scenario->reference);
    disk_release(world);
    federation_options_release(&scenario->options);
    config_destroy(scenario->config);
}

/* What the same run gives without faults, id ranges, sums or scratch files, none of which may
 * matter. */
static const float *undisturbed_results(struct plan plan)
{
    static struct scenario calm;
    plan.is_patient = true;
    plan.ids_each = 1;
    plan.keep_rounds = plan.choices[PARTIAL_SUMS] = plan.choices[LARGE] = plan.choices[IN_BUCKET] =
        0;
    if (calm.plan.workers != plan.workers || calm.plan.quorum != plan.quorum ||
        calm.plan.has_outlier != plan.has_outlier ||
        memcmp(calm.plan.choices, plan.choices, sizeof plan.choices) != 0) {
        memset(&calm, 0, sizeof calm);
        calm.plan = plan;
        calm.is_unwatched = true;
        run_to_end(&calm, 0);
        ck_assert_msg(!*calm.violation, "undisturbed: %s", calm.violation);
    }
    return calm.results;
}

bool scenario_plan(struct scenario *scenario, uint64_t seed, const struct choice *forced,
                   size_t count)
{
    memset(scenario, 0, sizeof *scenario);
    struct world *world = &scenario->world;
    world->random = (struct random){seed};
    if (!plan_draw(&scenario->plan, &world->random, forced, count))
        return false;
    world->links_within_folder = world_chance(world, 6);
    world->faults = faults_draw(&world->random, &scenario->plan);
    /* Without hard links a run has to wait for everyone. */
    world->lacks_links = scenario->plan.choices[CLOSING] == ON_ALL &&
                         !plan_is_private(&scenario->plan) && world_chance(world, 6);
    return true;
}

const char *scenario_run(struct scenario *scenario, int64_t storm_ms)
{
    const struct plan *plan = &scenario->plan;
    const bool repeats =
        !plan->drifts && !scenario->is_deceived && plan->choices[CLOSING] != ON_BUFFER;
    const float *wanted =
        repeats && plan->quorum == plan->workers ? undisturbed_results(*plan) : scenario->results;
    run_to_end(scenario, storm_ms);
    if (repeats && plan_is_private(plan) && !scenario->closed_short)
        wanted = undisturbed_results(*plan);
    /* Inside an epoch nothing is synced, and a worker that has lost its state there says so. */
    if (plan->choices[SCHEME] == LOCAL_STEPS && scenario->world.power_cuts > 0 &&
        scenario->events[EVENT_STATE_LOST] > 0)
        wanted = scenario->results;
    scenario->was_compared = wanted != scenario->results;
    for (size_t i = 0; !scenario->is_deceived && i < scenario->world.process_count; i++) {
        const float own = wanted[plan->choices[SCHEME] == ALONE ? i : 0];
        if (scenario->results[i] != own)
            violate(scenario, "process %zu ended with %.9g, not %.9g", i, scenario->results[i],
                    own);
    }
    return scenario->violation;
}
