/* Following the chain: everyone continues from the newest sound model that the directory holds. */
#include <string.h>

#include "federation/internal.h"

static void note_entry(void *context, const char *name)
{
    struct federation *federation = context;
    struct survey *survey = &federation->survey;
    int64_t update[2], round = -1;
    if (!match_numbers(name, UPDATE_PATTERN, update)) {
        if (federation->options.alone || !match_numbers(name, COMBINED_PATTERN, &round))
            return;
    } else if (federation->options.alone) {
        round = is_own_id(federation, update[0]) ? update[1] : -1;
    } else if (update[1] == federation->round && update[0] < federation->options.workers) {
        survey->delivered[update[0]] = true;
    }
    if (round > survey->newest)
        survey->newest = round;
}

bool survey_directory(struct federation *federation, struct error *err)
{
    federation->survey.newest = -1;
    memset(federation->survey.delivered, 0, federation->workers * sizeof(bool));
    return directory_list(federation->directory, "", note_entry, federation, err);
}

struct file_name head_name(const struct federation *federation, int64_t round)
{
    if (federation->options.alone && round >= 0)
        return file_name(UPDATE_PATTERN, federation->options.first_id, round);
    return combined_name(round);
}

bool head_is_current(struct federation *federation)
{
    struct error ignored; /* Whatever is wrong, head_reload() will meet it too. */
    struct checkpoint *header = safetensors_peek(
        federation->directory, head_name(federation, federation->round - 1).text, &ignored);
    bool current =
        header && strcmp(checkpoint_text(header, CHECKSUM_KEY), head_checksum(federation)) == 0;
    checkpoint_destroy(header);
    return current;
}

static bool initial_is_there(void *context, bool *done, struct error *err)
{
    (void)err;
    struct federation *federation = context;
    *done = federation->survey.newest >= 0 || file_exists(federation->directory, INITIAL_FILE);
    return true;
}

static bool publish_initial(void *context, struct error *err)
{
    struct federation *federation = context;
    const struct federation_hooks *hooks = &federation->options.hooks;
    struct checkpoint *model = federation->incoming;
    json_object_clear(model->metadata);
    return hooks->initialize(hooks->context, model, err) &&
           (checkpoint_check_finite(model, err) || fail_within(err, "the initial model")) &&
           checkpoint_set_text(model, "run", federation->run, err) &&
           checkpoint_set_number(model, "round", -1, err) &&
           store_publish(federation, INITIAL_FILE, model, PUBLISH_ONCE, err);
}

static enum finding load(struct federation *federation, int64_t round, struct error *err)
{
    const struct duty duty = {"publish the initial model", INITIAL_FILE, initial_is_there,
                              federation->options.hooks.initialize ? publish_initial : NULL,
                              federation};
    const struct file_name name = head_name(federation, round);
    if (round < 0) {
        if (!federation_see_done(federation, &duty, err))
            return FOUND_ERROR;
        checkpoint_zero(federation->incoming_state);
    }
    if (store_load(federation, name.text, round, federation->incoming, err) &&
        (round < 0 || store_load_companion(federation, name.text, federation->incoming, round,
                                           federation->incoming_state, err)))
        return FOUND;
    return store_judge(federation, name.text, err);
}

static void swap(struct checkpoint **first, struct checkpoint **second)
{
    struct checkpoint *kept = *first;
    *first = *second;
    *second = kept;
}

static void adopt(struct federation *federation, int64_t round)
{
    const struct federation_hooks *hooks = &federation->options.hooks;
    if (round < federation->round - 1)
        notify(federation, "the newest model is gone, so the run goes back to %s",
               head_name(federation, round).text);
    swap(&federation->model, &federation->incoming);
    swap(&federation->state, &federation->incoming_state);
    federation->round = round + 1;
    federation->sent.model = NULL;
    for (size_t id = 0; id < federation->workers; id++)
        federation->takes_part[id] = true;
    if (hooks->draw)
        hooks->draw(hooks->context, federation->round, federation->takes_part);
}

bool head_reload(struct federation *federation, bool *moved, struct error *err)
{
    if (!survey_directory(federation, err))
        return false;
    for (int64_t pause_ms = 0;; pause_ms = (int64_t)min_size((size_t)pause_ms * 2 + 1, 250)) {
        int64_t round = federation->survey.newest;
        enum finding finding = load(federation, round, err);
        if (finding == FOUND_NOTHING)
            federation->directory->calls->wait(federation->directory, "", "model_", pause_ms);
        if (finding == FOUND_ERROR || !federation_may_go_on(federation, err) ||
            !survey_directory(federation, err))
            return false;
        /* A leader that slept through its round can publish it again after clean-up. But clean-up
         * needs a later round, so a model that is still the newest after we read it is genuine. */
        if (finding == FOUND && federation->survey.newest == round) {
            *moved = round != federation->round - 1 ||
                     strcmp(checkpoint_text(federation->incoming, CHECKSUM_KEY),
                            head_checksum(federation)) != 0;
            if (*moved)
                adopt(federation, round);
            return true;
        }
    }
}

bool head_follow(struct federation *federation, bool *moved, struct error *err)
{
    *moved = false;
    if (!survey_directory(federation, err))
        return false;
    int64_t newest = federation->survey.newest, ours = federation->round - 1;
    return newest == ours || (newest < ours && head_is_current(federation)) ||
           head_reload(federation, moved, err);
}
