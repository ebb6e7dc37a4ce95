/* A federation's life: joining, starting, finishing and leaving. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "federation/internal.h"

void notify(const struct federation *federation, const char *format, ...)
{
    const struct federation_hooks *hooks = &federation->options.hooks;
    char text[sizeof(struct error) + 256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (hooks->notice)
        hooks->notice(hooks->context, text);
}

unsigned durability(const struct federation *federation, int64_t round)
{
    const struct federation_hooks *hooks = &federation->options.hooks;
    bool durable = round < 0 || !hooks->is_durable || hooks->is_durable(hooks->context, round);
    return durable ? 0 : PUBLISH_UNSYNCED;
}

struct federation *federation_join(struct directory *directory,
                                   const struct federation_options *options, struct error *err)
{
    struct federation *federation = allocate(1, sizeof *federation, err);
    if (!federation)
        return NULL;
    size_t workers = (size_t)options->workers;
    *federation = (struct federation){
        .directory = directory, .options = *options, .workers = workers, .round = -1};
    directory->owner = options->first_id;
    if ((federation->takes_part = allocate(workers, sizeof(bool), err)) &&
        (federation->missing = allocate(workers, sizeof(bool), err)) &&
        (federation->survey.delivered = allocate(workers, sizeof(bool), err)) &&
        (federation->steps.latest = allocate(workers, sizeof(int64_t), err)) &&
        run_open(federation, err) && heartbeat_start(federation, err) &&
        presence_start(federation, err))
        return federation;
    federation_leave(federation, err);
    return NULL;
}

void federation_leave(struct federation *federation, const struct error *failure)
{
    if (!federation)
        return;
    heartbeat_stop(federation, failure);
    combination_destroy(&federation->combination);
    checkpoint_destroy(federation->model);
    checkpoint_destroy(federation->state);
    checkpoint_destroy(federation->incoming);
    checkpoint_destroy(federation->incoming_state);
    free(federation->sightings);
    free(federation->takes_part);
    free(federation->missing);
    free(federation->survey.delivered);
    free(federation->steps.latest);
    free(federation->steps.sums.data);
    free(federation->steps.incoming.data);
    free(federation);
}

bool federation_start(struct federation *federation, struct federation_layout layout,
                      struct error *err)
{
    const struct checkpoint nothing = {0};
    bool moved;
    return (federation->model = checkpoint_like(layout.model, err)) &&
           (federation->incoming = checkpoint_like(layout.model, err)) &&
           (federation->state = checkpoint_like(layout.state ? layout.state : &nothing, err)) &&
           strategy_declare_state(federation->options.strategy.strategy, layout.model,
                                  federation->state, err) &&
           checkpoint_allocate(federation->state, err) &&
           (federation->incoming_state = checkpoint_like(federation->state, err)) &&
           combination_create(federation, layout.increment ? layout.increment : &nothing, err) &&
           head_reload(federation, &moved, err);
}

struct file_name federation_final_name(const struct federation *federation)
{
    return federation->options.alone ? file_name(OWN_FINAL_PATTERN, federation->options.first_id)
                                     : file_name_in("", FINAL_FILE);
}

static bool final_is_there(void *context, bool *done, struct error *err)
{
    struct federation *federation = context;
    struct checkpoint *header;
    if (!federation_read_header(federation, federation_final_name(federation).text, &header, err))
        return false;
    /* A later one means that others were given more epochs and have run ahead of us. */
    *done =
        header && (strcmp(checkpoint_text(header, CHECKSUM_KEY), head_checksum(federation)) == 0 ||
                   checkpoint_number(header, "round", -1) >= (double)federation->round);
    checkpoint_destroy(header);
    return true;
}

static bool publish_final(void *context, struct error *err)
{
    struct federation *federation = context;
    clean_old_rounds(federation);
    return store_publish(federation, federation_final_name(federation).text, federation->model,
                         PUBLISH_REPLACE, err);
}

bool federation_finish(struct federation *federation, struct error *err)
{
    const struct duty duty = {"publish the final model", "model_", final_is_there, publish_final,
                              federation};
    return federation_see_done(federation, &duty, err);
}

bool federation_may_go_on(const struct federation *federation, struct error *err)
{
    if (federation->options.stop && *federation->options.stop)
        return fail_stopped(err);
    return !heartbeat_superseded(federation) ||
           fail(err, "another process has taken over as worker %" PRId64 ", so this one stops",
                federation->options.first_id);
}

int64_t federation_round(const struct federation *federation)
{
    return federation->round;
}

const struct checkpoint *federation_model(const struct federation *federation)
{
    return federation->model;
}

const struct checkpoint *federation_state(const struct federation *federation)
{
    return federation->state;
}

struct federation_totals federation_totals(const struct federation *federation)
{
    return federation->totals;
}
