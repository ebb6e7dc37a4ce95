#include "report/status.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "checkpoint/safetensors.h"
#include "evaluate/figures.h"
#include "evaluate/pooling.h"
#include "federation/chain.h"
#include "federation/heartbeat.h"
#include "federation/incidents.h"
#include "federation/transcript.h"
#include "run/id_ranges.h"
#include "run/sampling.h"
#include "run/store.h"

enum { MAX_LISTED_BYTES = 60 };

struct look {
    struct run run;
    struct process_identity self;
    json_t *incidents;
    bool *expected, *delivered; /* For each id: in this round, or in its stage of masking. */
    size_t needed_survivors;    /* If the stage can only go on with so many of the expected. */
};

static bool find_masked_messages(struct look *look, struct error *err)
{
    struct run run = look->run;
    struct checkpoint *parent =
        safetensors_peek(run.storage, global_model_name(-1, run.round - 1).text, err);
    if (!parent)
        return true;
    snprintf(run.parent, sizeof run.parent, "%s", checkpoint_text(parent, CHECKSUM_KEY));
    checkpoint_destroy(parent);
    struct transcript transcript = {0};
    struct members spoken;
    transcript_begin(&transcript, &run, 0);
    const bool found = transcript_skim(&transcript, &spoken, err);
    const struct awaited awaited = transcript_awaited(&transcript);
    for (size_t member = 0; found && member < transcript.count; member++) {
        look->expected[transcript.ids[member]] = awaited.members.text[member] == '1';
        look->delivered[transcript.ids[member]] = spoken.text[member] == '1';
    }
    look->needed_survivors = awaited.are_survivors ? awaited.needed : 0;
    transcript_release(&transcript);
    return found;
}

static bool read_worker_states(struct look *look, struct error *err)
{
    const struct config *config = look->run.config;
    if (!(look->expected = allocate(2, (size_t)config->num_partitions, err)))
        return false;
    look->delivered = look->expected + config->num_partitions;
    struct run run = look->run;
    struct checkpoint *parent =
        config->method.selects
            ? safetensors_peek(run.storage, global_model_name(-1, run.round - 1).text, err)
            : NULL;
    run.model = parent;
    run_sample(&run, look->expected);
    checkpoint_destroy(parent);
    if (config->secure_aggregation)
        return find_masked_messages(look, err);
    ranges_find(&look->run, (struct id_range){0, config->num_partitions - 1}, look->expected,
                look->delivered);
    return true;
}

static const char *name_of_site(const struct run *run, int64_t id, const json_t *beat)
{
    const char *listed = run->signer ? run->signer->roster.names[id].text : "";
    return *listed ? listed : json_text_at(beat, "name");
}

static json_t *describe_worker(const struct look *look, int64_t id, struct peer *peer)
{
    static const char *const states[] = {
        [PEER_ABSENT] = "absent", [PEER_UNKNOWN] = "unknown", [PEER_ALIVE] = "alive",
        [PEER_STALLED] = "alive", [PEER_DEAD] = "dead",       [PEER_LEFT] = "left"};
    json_t *beat = stored_run_own(&look->run, heartbeat_read(look->run.storage, id));
    peer_observe(peer, beat, &look->self, storage_now_ms(look->run.storage));
    /* run.json has no timeouts, and nobody wants to wait for one. */
    const char *state = states[peer_state(peer, 4 * peer->interval_ms)],
               *failure = json_text_at(beat, "failure");
    json_t *worker = json_pack(
        "{sI ss ss ss sI ss sI ss sb sI sI}", "id", (json_int_t)id, "name",
        name_of_site(&look->run, id, beat), "state", state, "phase", json_text_at(beat, "phase"),
        "round", (json_int_t)json_integer_at(beat, "round"), "host", json_text_at(beat, "host"),
        "pid", (json_int_t)json_integer_at(beat, "pid"), "text",
        *failure ? failure : json_text_at(json_object_get(beat, "progress"), "text"), "delivered",
        look->delivered[id], "left_out",
        (json_int_t)json_integer_at(incidents_of(look->incidents, id), "left_out"), "outliers",
        (json_int_t)json_integer_at(incidents_of(look->incidents, id), "outliers"));
    json_decref(beat);
    return worker;
}

/* Early, or at its budget. `owner` is -1 for the common model. */
static bool has_stopped(const struct look *look, int64_t owner, int64_t round)
{
    struct error ignored;
    struct checkpoint *header =
        safetensors_peek(look->run.storage, global_model_name(owner, round).text, &ignored);
    const bool stopped = header && *checkpoint_text(header, STOPPED_KEY);
    checkpoint_destroy(header);
    return stopped;
}

static bool all_finished_alone(const struct look *look)
{
    bool finished = true;
    for (int64_t id = 0; finished && id < look->run.config->num_partitions; id++) {
        json_t *metrics =
            stored_run_record(&look->run, file_name(OWN_FINAL_METRICS_PATTERN, id).text);
        finished = json_integer_at(metrics, "epoch") >= look->run.config->num_epochs ||
                   (metrics && has_stopped(look, id, json_integer_at(metrics, "round")));
        json_decref(metrics);
    }
    return finished;
}

static bool may_be_running(const json_t *worker)
{
    return is_among(json_text_at(worker, "state"), "alive unknown");
}

/* The library's workers may score nothing, and then only their leaving shows that they are done. */
static bool finished_without_test(const struct look *look, const json_t *workers)
{
    const struct config *config = look->run.config;
    bool any_finished = false, any_present = false;
    size_t id;
    const json_t *worker;
    json_array_foreach (workers, id, worker) {
        any_present |= may_be_running(worker);
        any_finished |= strcmp(json_text_at(worker, "phase"), "finished") == 0;
    }
    if (!any_finished || any_present)
        return false;
    if (config->local_steps == 0)
        return look->run.round >= config->num_epochs / config->local_epochs ||
               has_stopped(look, -1, look->run.round - 1);
    return store_header_has(&look->run, FINAL_FILE, "round",
                            name_of("%" PRId64, look->run.round - 1).text);
}

static bool is_tested(const struct look *look, const json_t *final)
{
    const struct config *config = look->run.config;
    return final && json_integer_at(final, "round") == look->run.round - 1 &&
           (json_integer_at(final, "epoch") >= config->num_epochs ||
            has_stopped(look, -1, look->run.round - 1));
}

static json_t *list_awaited(const struct look *look)
{
    json_t *ids = json_array();
    for (int64_t id = 0; id < look->run.config->num_partitions; id++)
        if (look->expected[id] && !look->delivered[id])
            ids = json_appended(ids, json_integer(id));
    return ids;
}

/* Takes over the list. */
static json_t *warn_if_blocked(const struct look *look, const json_t *workers, json_t *warnings)
{
    const size_t count = json_array_size(workers);
    struct error ignored;
    bool *down = allocate(count, sizeof *down, &ignored);
    size_t able = 0;
    for (size_t id = 0; down && id < count; id++) {
        const bool is_able = look->delivered[id] || may_be_running(json_array_get(workers, id));
        able += look->expected[id] && is_able;
        down[id] = look->expected[id] && !is_able;
    }
    if (down && able < look->needed_survivors) {
        char ids[256] = "";
        append_ranges(ids, sizeof ids, down, count);
        warnings = json_appended(warnings, json_sprintf(BLOCKED_FOR_GOOD, ids));
    }
    free(down);
    return warnings;
}

/* In the workers' terms, as far as run.json tells: it does not say how long an epoch is. */
static struct name describe_position(const struct look *look)
{
    const struct config *config = look->run.config;
    const struct round_schedule schedule = {(size_t)config->num_epochs, 1,
                                            (size_t)config->local_epochs};
    if (!scheme_of(config)->aggregates)
        return name_of("training alone");
    if (config->local_steps > 0 && !scheme_of(config)->per_step_sync)
        return name_of("%" PRId64 " rounds done", look->run.round);
    return (size_t)look->run.round < schedule_rounds(&schedule)
               ? schedule_describe(&schedule, look->run.round)
               : name_of("all epochs done");
}

/* The newest that the sites have pooled, without each one's own; or NULL. */
static json_t *pooled_validation(const struct look *look)
{
    struct error ignored;
    int64_t round;
    stored_run_newest(&look->run, METRICS_PATTERN, look->run.round, &round, &ignored);
    json_t *metrics =
        round < 0 ? NULL : stored_run_record(&look->run, file_name(METRICS_PATTERN, round).text);
    json_t *brief = (look->run.config->is_simulation ||
                     json_array_size(json_object_get(metrics, "sites")) > 0) &&
                            !json_object_get(metrics, "own_mix_accuracy") &&
                            scores_name_means(metrics, look->run.config)
                        ? scores_brief(metrics)
                        : NULL;
    json_object_set(brief, PARTIAL_KEY, json_object_get(metrics, PARTIAL_KEY));
    json_decref(metrics);
    return brief;
}

static json_t *usual_figures_of(const json_t *scores)
{
    json_t *figures = json_object();
    for (const struct usual_figure *figure = usual_figures; figure->key; figure++)
        json_object_set(figures, figure->key, json_object_get(scores, figure->key));
    return figures;
}

static json_t *describe_run(const struct look *look, struct peer *peers)
{
    const struct config *config = look->run.config;
    struct error err;
    json_t *workers = json_array(),
           *warnings = incidents_summary(config, look->incidents, look->run.round),
           *final = file_read_json(look->run.storage, FINAL_METRICS_FILE, &err);
    if (!final && err.kind == ERROR_DAMAGED)
        warnings = json_appended(warnings, json_safe_string(err.message));
    final = stored_run_own(&look->run, final);
    for (int64_t id = 0; id < config->num_partitions; id++)
        workers = json_appended(workers, describe_worker(look, id, &peers[id]));
    warnings = warn_if_blocked(look, workers, warnings);
    const bool alone = !scheme_of(config)->aggregates, tested = is_tested(look, final),
               finished = alone ? all_finished_alone(look)
                                : tested || finished_without_test(look, workers);
    const json_t *test = tested && is_of_test_data(final) ? final : NULL;
    json_t *status = json_pack(
        "{ss ss sI sI sb sO? so* so so ss so so*}", "run", look->run.name, "model",
        stored_run_model_name(&look->run), "round", (json_int_t)look->run.round, "epochs",
        (json_int_t)config->num_epochs, "finished", finished, "test_accuracy",
        json_object_get(test, "accuracy"), "test",
        scores_count(test) > 0 ? usual_figures_of(test) : NULL, "waiting_for",
        finished || alone ? json_array() : list_awaited(look), "workers", workers, "position",
        describe_position(look).text, "warnings", warnings, "validation", pooled_validation(look));
    json_decref(final);
    return status;
}

static bool watch_run(struct status_watch *watch, const struct run *run, struct error *err)
{
    const size_t workers = (size_t)run->config->num_partitions;
    if (watch->workers == workers && strcmp(watch->run, run->name) == 0)
        return true;
    free(watch->peers);
    *watch = (struct status_watch){allocate(workers, sizeof *watch->peers, err)};
    if (!watch->peers)
        return false;
    watch->workers = workers;
    memcpy(watch->run, run->name, sizeof watch->run);
    return true;
}

json_t *status_of_run(const struct run *run, struct status_watch *watch, struct error *err)
{
    struct look look = {*run, host_this_process()};
    int64_t newest;
    if (!watch_run(watch, run, err) ||
        !stored_run_newest(run, GLOBAL_PATTERN, INT64_MAX, &newest, err))
        return NULL;
    look.run.round = newest + 1;
    look.incidents = stored_run_incidents(run, newest, err);
    json_t *status = look.incidents && read_worker_states(&look, err)
                         ? json_or_fail(describe_run(&look, watch->peers), err)
                         : NULL;
    json_decref(look.incidents);
    free(look.expected);
    return status;
}

json_t *status_read(const char *path, struct status_watch *watch, struct error *err)
{
    struct run run;
    /* The copy of the roster comes a moment after run.json, and before any result. */
    const bool opened =
        stored_run_open(&run, path, err) &&
        (!file_exists(run.storage, ROSTER_FILE) || stored_run_verify(&run, NULL, err));
    json_t *status = opened ? status_of_run(&run, watch, err) : NULL;
    stored_run_close(&run);
    return status;
}

bool status_is_uncertain(const json_t *status)
{
    size_t id;
    const json_t *worker;
    json_array_foreach (json_object_get(status, "workers"), id, worker)
        if (strcmp(json_text_at(worker, "state"), "unknown") == 0)
            return true;
    return false;
}

static void print_headline(FILE *out, const json_t *status, bool *awaited)
{
    const json_t *test = json_object_get(status, "test"), *id;
    char list[256] = "";
    size_t index, workers = json_array_size(json_object_get(status, "workers"));
    json_array_foreach (json_object_get(status, "waiting_for"), index, id)
        awaited[json_integer_value(id)] = true;
    append_ranges(list, sizeof list, awaited, workers);
    if (strlen(list) > MAX_LISTED_BYTES)
        snprintf(list, sizeof list, "%zu of them", index);
    fprintf(out, "%s, %zu worker%s: ", json_text_at(status, "model"), workers,
            workers == 1 ? "" : "s");
    if (json_is_true(json_object_get(status, "finished")))
        fputs("finished", out);
    else
        fprintf(out, "%s%s%s", json_text_at(status, "position"), *list ? ", waiting for " : "",
                list);
    if (test)
        fprintf(out, ", test %s", describe_headline(test, 2).text);
    fputc('\n', out);
    json_t *validation = json_object_get(status, "validation");
    char figures[512] = "";
    figures_describe(validation, figures, sizeof figures);
    if (*figures)
        fprintf(out, "    %s after epoch %" PRId64 "%s: %s\n", json_text_at(validation, "data"),
                json_integer_at(validation, "epoch"),
                scores_count(validation) > 0
                    ? name_of(", on %" PRId64 " samples", scores_count(validation)).text
                    : "",
                figures);
}

struct row {
    char text[512];
};

static struct row describe_state(const json_t *worker)
{
    const char *state = json_text_at(worker, "state"), *text = json_text_at(worker, "text"),
               *phase = json_text_at(worker, "phase");
    struct row row = {""};
    if (*json_text_at(worker, "name"))
        append_text(row.text, sizeof row.text, "%s: ", json_text_at(worker, "name"));
    if (strcmp(state, "alive") == 0)
        append_text(row.text, sizeof row.text, "%s", *text ? text : phase);
    else if (strcmp(state, "absent") == 0)
        append_text(row.text, sizeof row.text, "not started");
    else
        append_text(row.text, sizeof row.text, "%s on %s%s%s",
                    strcmp(state, "left") == 0 ? phase : state, json_text_at(worker, "host"),
                    strcmp(phase, "failed") == 0 ? ": " : "",
                    strcmp(phase, "failed") == 0 ? text : "");
    make_printable(row.text);
    return row;
}

/* Neighbours in one state share a row; or, if `by_process`, only those of one process. */
static size_t row_end(const json_t *workers, size_t first, bool by_process)
{
    const json_t *own = json_array_get(workers, first), *next;
    size_t end = first + 1;
    while ((next = json_array_get(workers, end)) &&
           json_equal(json_object_get(own, "state"), json_object_get(next, "state")) &&
           (!by_process || (json_integer_at(own, "pid") == json_integer_at(next, "pid") &&
                            strcmp(json_text_at(own, "host"), json_text_at(next, "host")) == 0)))
        end++;
    return end;
}

/* A row for each id if they fit; else for each process; else for each stretch in one state. */
static void print_workers(FILE *out, const json_t *workers, size_t most_rows)
{
    const size_t count = json_array_size(workers);
    size_t processes = 0, first = 0;
    for (size_t id = 0; id < count; id = row_end(workers, id, true))
        processes++;
    for (size_t rows = 0, end; first < count && rows < most_rows; rows++, first = end) {
        const json_t *worker = json_array_get(workers, first);
        end = count <= most_rows ? first + 1 : row_end(workers, first, processes <= most_rows);
        const bool is_mixed = end > row_end(workers, first, true);
        fprintf(out, "%3s %s\n", name_of(end > first + 1 ? "%zu-%zu" : "%zu", first, end - 1).text,
                is_mixed ? json_text_at(worker, "state") : describe_state(worker).text);
    }
    if (first < count)
        fprintf(out, "    and %zu more, which --json lists\n", count - first);
}

char *status_format(const json_t *status, size_t most_rows, struct error *err)
{
    const json_t *workers = json_object_get(status, "workers");
    const size_t count = json_array_size(workers);
    char *text = NULL;
    size_t size;
    bool *awaited = allocate(count, sizeof *awaited, err);
    FILE *out = awaited ? open_memstream(&text, &size) : NULL;
    if (out) {
        print_headline(out, status, awaited);
        print_workers(out, workers, most_rows);
        const json_t *warnings = json_object_get(status, "warnings");
        for (size_t i = 0; i < json_array_size(warnings); i++) {
            char line[512] = "";
            append_text(line, sizeof line, "%s", json_string_value(json_array_get(warnings, i)));
            fprintf(out, "warning: %s\n", make_printable(line));
        }
    }
    free(awaited);
    if (out && fclose(out) == 0)
        return text;
    error_set_memory(err);
    free(text);
    return NULL;
}
