/* Whether what a run leaves for its users fits its chain of models. */
#include "offline/audit.h"

#include <stdlib.h>
#include <string.h>

#include "evaluate/figures.h"
#include "federation/chain.h"

/* The run is over once it has stopped early, or its last epoch is combined or scored. */
static bool is_last(const struct run *run, const struct checkpoint *newest, int64_t round)
{
    const struct config *config = run->config;
    json_t *metrics = stored_run_record(run, file_name(METRICS_PATTERN, round).text);
    const bool counts_rounds = config->local_steps == 0 || scheme_of(config)->per_step_sync;
    const int64_t epochs =
        counts_rounds ? (round + 1) * config->local_epochs : json_integer_at(metrics, "epoch");
    json_decref(metrics);
    return *checkpoint_text(newest, STOPPED_KEY) || epochs >= config->num_epochs;
}

/* The final and the best model are copies of the round that they name, and the metrics are theirs.
 */
static bool check_copy(const struct run *run, const struct checkpoint *copy, const char *name,
                       int64_t newest, struct error *err)
{
    const double named = checkpoint_number(copy, "round", -1);
    if (named < 0 || named > (double)newest || *checkpoint_text(copy, "worker"))
        return fail_damaged(err, "%s is no combined model of this run", name);
    const int64_t round = (int64_t)named;
    struct checkpoint *source = stored_run_load(run, global_model_name(-1, round).text, err);
    const struct tensor *differing;
    const bool differs =
        source && (!checkpoint_check_layout(copy, source, err) ||
                   !checkpoint_find_difference(copy, source, &differing, err) || differing);
    checkpoint_destroy(source);
    return !differs ||
           fail_damaged(err, "%s differs from %s", name, global_model_name(-1, round).text);
}

/* An earlier one is left from before num_epochs was raised, until the run ends again. */
static bool check_final(const struct run *run, const struct checkpoint *final, int64_t newest,
                        struct error *err)
{
    struct checkpoint *last =
        safetensors_peek(run->storage, global_model_name(-1, newest).text, err);
    json_t *metrics = stored_run_record(run, FINAL_METRICS_FILE);
    const bool is_over = last && is_last(run, last, newest), tested = metrics != NULL;
    const int64_t round = final ? (int64_t)checkpoint_number(final, "round", -1) : -1;
    const bool other_tested = tested && json_integer_at(metrics, "round") >= round &&
                              (!final || strcmp(json_text_at(metrics, "model_" CHECKSUM_KEY),
                                                checkpoint_text(final, CHECKSUM_KEY)) != 0);
    checkpoint_destroy(last);
    json_decref(metrics);
    if (other_tested)
        return fail_damaged(err, FINAL_FILE " is %s that " FINAL_METRICS_FILE " scores",
                            final ? "not the model" : "missing: the model");
    return !final || !is_over || round == newest ||
           fail_damaged(err, FINAL_FILE " is of round %" PRId64 ", not of the last", round);
}

/* The best validation figure up to this round, or NaN. */
static bool find_best(const struct run *run, int64_t newest, double *best, struct error *err)
{
    struct rounds rounds;
    const bool listed = stored_run_list(run, METRICS_PATTERN, &rounds, err);
    *best = NAN;
    for (size_t i = 0; i < rounds.count && rounds.items[i] <= newest; i++) {
        json_t *metrics = stored_run_record(run, file_name(METRICS_PATTERN, rounds.items[i]).text);
        const double figure = deciding_figure(run->config, metrics);
        *best = is_better(run->config, figure, *best) ? figure : *best;
        json_decref(metrics);
    }
    free(rounds.items);
    return listed;
}

/* Gives NULL if it is absent. */
static bool load_copy(const struct run *run, const char *name, int64_t newest,
                      struct checkpoint **copy, struct error *err)
{
    *copy = stored_run_load(run, name, err);
    return *copy ? check_copy(run, *copy, name, newest, err) : err->code == ENOENT;
}

static bool check_best(const struct run *run, int64_t newest, struct error *err)
{
    const struct config *config = run->config;
    double recorded;
    struct checkpoint *best = NULL;
    const bool loaded =
        find_best(run, newest, &recorded, err) && load_copy(run, BEST_FILE, newest, &best, err);
    const double own = best ? checkpoint_number(best, best_figure_key(config).text, NAN) : NAN;
    checkpoint_destroy(best);
    /* The metrics have fifteen digits. */
    return loaded &&
           (!is_better(config, recorded, own) || fabs(own - recorded) <= 1e-12 * fabs(recorded) ||
            fail_damaged(err, BEST_FILE " is missing, or is not the model that scored %s",
                         describe_deciding(config, recorded).text));
}

/* No later round has read the newest model's sidecar, but the next one will. */
static bool check_sidecar(const struct run *run, int64_t newest, struct error *err)
{
    struct checkpoint *model =
        safetensors_peek(run->storage, global_model_name(-1, newest).text, err);
    const bool has_one = model && *checkpoint_text(model, SIDECAR_KEY);
    struct checkpoint *sidecar =
        has_one ? stored_run_load(run, sidecar_name(model, newest).text, err) : NULL;
    const bool sound = !has_one || sidecar;
    checkpoint_destroy(model);
    checkpoint_destroy(sidecar);
    return sound;
}

bool audit_results(const struct run *run, int64_t newest, struct error *err)
{
    struct checkpoint *final = NULL;
    const bool sound = check_sidecar(run, newest, err) &&
                       (run->config->is_simulation || check_best(run, newest, err)) &&
                       load_copy(run, FINAL_FILE, newest, &final, err) &&
                       check_final(run, final, newest, err);
    checkpoint_destroy(final);
    return sound;
}
