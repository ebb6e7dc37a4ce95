/* A worker's own state from round to round. The two newest are kept: the one before is needed if
 * the round's update has to be made again. */
#include "federation/internal.h"

struct search {
    int64_t id, before, newest;
};

static void note_state(void *context, const char *name)
{
    struct search *search = context;
    int64_t numbers[2];
    if (match_numbers(name, PRIVATE_PATTERN, numbers) && numbers[0] == search->id &&
        numbers[1] < search->before && numbers[1] > search->newest)
        search->newest = numbers[1];
}

/* Replaces `*round` by the newest one before it that has a state, or by -1. */
static bool step_back(struct federation *federation, int64_t id, int64_t *round, struct error *err)
{
    struct search search = {id, *round, -1};
    bool listed = directory_list(federation->directory, STATE_FOLDER, note_state, &search, err);
    *round = search.newest;
    return listed;
}

static struct file_name private_name(int64_t id, int64_t round)
{
    return file_name(STATE_FOLDER "/" PRIVATE_PATTERN, id, round);
}

bool federation_save_private(struct federation *federation, int64_t id, struct checkpoint *state,
                             struct error *err)
{
    int64_t round = federation->round;
    if (!federation_may_go_on(federation, err) || !run_confirm(federation, err) ||
        !store_label(federation, state, err) ||
        !store_publish(federation, private_name(id, round).text, state,
                       PUBLISH_REPLACE | durability(federation, round), err) ||
        !step_back(federation, id, &round, err))
        return false;
    while (round >= 0) {
        if (!step_back(federation, id, &round, err))
            return false;
        if (round >= 0)
            remove_file(federation, private_name(id, round).text);
    }
    return true;
}

bool federation_load_private(struct federation *federation, int64_t id, struct checkpoint *state,
                             int64_t *round, struct error *err)
{
    for (*round = federation->round; step_back(federation, id, round, err);) {
        const struct file_name name = private_name(id, *round);
        if (*round < 0 || store_load(federation, name.text, *round, state, err))
            return true;
        if (err->code == ESTALE)
            ++*round; /* It may well be there: look again. */
        else if (store_judge(federation, name.text, err) == FOUND_ERROR)
            return false;
    }
    return false;
}

bool federation_open_private(struct federation *federation, int64_t id, struct checkpoint **state,
                             struct error *err)
{
    *state = NULL;
    for (int64_t round = federation->round; step_back(federation, id, &round, err);) {
        const struct file_name name = private_name(id, round);
        if (round < 0)
            return true;
        *state = safetensors_peek(federation->directory, name.text, err);
        if (*state && checkpoint_allocate(*state, err) &&
            store_load(federation, name.text, round, *state, err))
            return true;
        checkpoint_destroy(*state);
        *state = NULL;
        if (store_judge(federation, name.text, err) == FOUND_ERROR)
            return false;
    }
    return false;
}
