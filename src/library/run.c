/* A participant whose training is the caller's. The protocol is the one that fedavg_worker runs. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/terminal.h"
#include "config/load.h"
#include "library/bridge.h"
#include "worker/choices.h"
#include "worker/identity.h"

struct fedavg_run {
    struct config *config;
    struct directory *directory;
    struct federation_options options;
    struct federation *federation;
    const struct checkpoint *offered; /* During fedavg_join(). */
    struct error failure;             /* Why we would be leaving, if we left now. */
};

static bool initialize(void *context, struct checkpoint *model, struct error *err)
{
    const struct fedavg_run *run = context;
    if (!run->offered)
        return fail(err, "the run has lost all its models; join it again to start over");
    checkpoint_copy_data(model, run->offered);
    return true;
}

static void draw(void *context, int64_t round, bool *takes_part)
{
    draw_clients(((struct fedavg_run *)context)->config, round, takes_part);
}

static void tell(void *context, const char *text)
{
    terminal_say(TONE_PLAIN, "worker %" PRId64 ": %s",
                 ((struct fedavg_run *)context)->options.first_id, text);
}

/* The others need a hand inside the training loop, or a leader that can score the model. */
static bool check_scheme(const struct config *config, struct error *err)
{
    return (config->exchange == EXCHANGE_PARAMETERS && config->topology == TOPOLOGY_STAR &&
            config->local_steps == 0 && strcmp(config->strategy, "scaffold") != 0 &&
            !config->auto_freeze && config->partition != PARTITION_OWN &&
            config->target_accuracy == UNSET && config->patience == UNSET) ||
           fail_usage(err, "the library exchanges whole models after whole epochs; it cannot take "
                           "part with exchange, topology, local_steps, auto_freeze, "
                           "target_accuracy, patience, strategy: scaffold or partition: own");
}

static bool configure(struct fedavg_run *run, const struct fedavg_options *options,
                      struct error *err)
{
    size_t count = 0;
    while (options->settings && options->settings[count])
        count++;
    struct id_range ids;
    if (!(run->config = config_load(options->config_path, options->settings, count, err)) ||
        !check_scheme(run->config, err) ||
        !identity_find(&ids, options->id, run->config->num_partitions, err) ||
        !federation_options_from(&run->options, run->config, err))
        return false;
    run->options.first_id = run->options.last_id = ids.first;
    run->options.stop = options->stop;
    /* Only a fedavg_worker knows how to fit init_from to the model. */
    run->options.hooks = (struct federation_hooks){run, run->config->init_from ? NULL : initialize,
                                                   .draw = draw, .notice = tell, .waiting = tell};
    return ids.first == ids.last || fail_usage(err, "a library worker serves one id, not a range");
}

int64_t fedavg_round(const struct fedavg_run *run)
{
    int64_t round = federation_round(run->federation);
    return round < run->config->num_epochs / run->config->local_epochs ? round : -1;
}

/* Waits until we have a round to train or the run is over, and gives the caller that model. */
static bool settle(struct fedavg_run *run, struct checkpoint *model, struct error *err)
{
    while (fedavg_round(run) >= 0 &&
           !federation_wants_update(run->federation, run->options.first_id))
        if (!federation_await(run->federation, err))
            return false;
    if (fedavg_round(run) < 0 && !federation_finish(run->federation, err))
        return false;
    checkpoint_copy_data(model, federation_model(run->federation));
    federation_report(run->federation, "training", NULL);
    run->failure = (struct error){ERROR_STOPPED};
    return true;
}

struct fedavg_run *fedavg_join(const struct fedavg_options *options, struct fedavg_tensors model,
                               struct fedavg_error *error)
{
    struct error shortage;
    struct fedavg_run *run = allocate(1, sizeof *run, &shortage);
    if (!run) {
        report_error(error, &shortage);
        return NULL;
    }
    struct error *err = &run->failure;
    struct checkpoint *view = view_create(model, err);
    run->offered = view;
    bool joined = view && configure(run, options, err) &&
                  (run->directory = directory_open(run->config->shared_dir, true, err)) &&
                  (run->federation = federation_join(run->directory, &run->options, err)) &&
                  federation_start(run->federation, (struct federation_layout){view}, err) &&
                  federation_extend(run->federation, err) && settle(run, view, err);
    run->offered = NULL;
    view_destroy(view);
    if (joined)
        return run;
    report_error(error, err);
    fedavg_leave(run);
    return NULL;
}

struct fedavg_checkpoint *fedavg_restore(struct fedavg_run *run, struct fedavg_error *error)
{
    struct error err;
    struct checkpoint *kept;
    if (federation_open_private(run->federation, run->options.first_id, &kept, &err) && !kept)
        kept = checkpoint_create(&err);
    return hand_over(kept, &err, error);
}

static bool exchange(struct fedavg_run *run, struct checkpoint *model, int64_t samples,
                     struct checkpoint *kept, struct error *err)
{
    const struct contribution update = {run->options.first_id, samples, model};
    if (fedavg_round(run) < 0)
        return fail_usage(err, "the run is finished, so there is nothing to exchange");
    if (samples < 1 || (double)samples > MAX_SAMPLES)
        return fail_usage(err, "samples is %" PRId64 ", but must be from 1 to %.0f", samples,
                          MAX_SAMPLES);

    return checkpoint_check_layout(model, federation_model(run->federation), err) &&
           federation_check_update(update, err) &&
           (kept->count == 0 || federation_save_private(run->federation, update.id, kept, err)) &&
           federation_submit(run->federation, update, err) &&
           federation_await(run->federation, err) && settle(run, model, err);
}

bool fedavg_exchange(struct fedavg_run *run, struct fedavg_tensors model, int64_t samples,
                     struct fedavg_tensors kept, struct fedavg_error *error)
{
    struct error *err = &run->failure;
    struct checkpoint *model_view = view_create(model, err), *kept_view = view_create(kept, err);
    bool exchanged = model_view && kept_view && exchange(run, model_view, samples, kept_view, err);
    view_destroy(model_view);
    view_destroy(kept_view);
    return exchanged || report_error(error, err);
}

void fedavg_leave(struct fedavg_run *run)
{
    if (!run)
        return;
    bool finished =
        run->failure.kind == ERROR_STOPPED && !*run->failure.message && fedavg_round(run) < 0;
    federation_leave(run->federation, finished ? NULL : &run->failure);
    directory_close(run->directory);
    federation_options_release(&run->options);
    config_destroy(run->config);
    free(run);
}
