/* A round from one participant's side: deliver an update, and see the round closed. */
#include <stdio.h>
#include <string.h>

#include "federation/internal.h"

static struct file_name update_name(const struct federation *federation, int64_t id)
{
    return file_name(UPDATE_PATTERN, id, federation->round);
}

bool federation_wants_update(struct federation *federation, int64_t id)
{
    if (!federation->takes_part[id])
        return false;
    /* The others may need our steps again, even if an earlier update of ours is there. */
    if (federation->options.stepped)
        return !federation->sent.model;
    struct error ignored; /* If it cannot be read, we make it again. */
    struct checkpoint *header =
        safetensors_peek(federation->directory, update_name(federation, id).text, &ignored);
    bool there = header && strcmp(checkpoint_text(header, "run"), federation->run) == 0 &&
                 strcmp(checkpoint_text(header, "parent"), head_checksum(federation)) == 0;
    checkpoint_destroy(header);
    return !there;
}

static bool inherit_metadata(struct checkpoint *update, const struct checkpoint *parent,
                             struct error *err)
{
    if (json_object_update(update->metadata, parent->metadata) != 0)
        return fail_memory(err);
    json_object_del(update->metadata, "contributors");
    return true;
}

bool federation_check_update(struct contribution update, struct error *err)
{
    return (checkpoint_check_finite(update.model, err) &&
            (!update.increment || checkpoint_check_finite(update.increment, err))) ||
           fail_within(err, "training has diverged, so nothing is published; lower learning_rate");
}

bool federation_submit(struct federation *federation, struct contribution update, struct error *err)
{
    struct checkpoint *model = update.model;
    if (!federation_check_update(update, err))
        return false;
    federation->sent = update;
    return federation_may_go_on(federation, err) && run_confirm(federation, err) &&
           inherit_metadata(model, federation->model, err) && store_label(federation, model, err) &&
           checkpoint_set_number(model, "worker", (double)update.id, err) &&
           checkpoint_set_number(model, "samples", (double)update.samples, err) &&
           store_publish_companion(federation, model, update.increment, err) &&
           store_publish(federation, update_name(federation, update.id).text, model,
                         PUBLISH_ONCE | durability(federation, federation->round), err);
}

/* An update of ours that is not there has been set aside. Sets `*work` if we no longer have it. */
static bool restore_own_updates(struct federation *federation, bool *work, struct error *err)
{
    for (int64_t id = federation->options.first_id; id <= federation->options.last_id && !*work;
         id++) {
        if (!federation->takes_part[id] || federation->survey.delivered[id] ||
            file_exists(federation->directory, update_name(federation, id).text))
            continue;
        if (!head_is_current(federation))
            return head_reload(federation, work, err);
        *work = !federation->sent.model || federation->sent.id != id;
        notify(federation, "%s is missing, and will be sent again",
               update_name(federation, id).text);
        if (!*work && !federation_submit(federation, federation->sent, err))
            return false;
    }
    return true;
}

static size_t count_deliveries(struct federation *federation)
{
    size_t delivered = 0;
    for (size_t id = 0; id < federation->workers; id++) {
        bool there = federation->survey.delivered[id];
        federation->missing[id] = federation->takes_part[id] && !there;
        delivered += federation->takes_part[id] && there;
    }
    return delivered;
}

/* Some updates may prove bad on the way, and then the round stays open. */
static bool try_to_close(struct federation *federation, struct wait *wait, bool *moved,
                         struct error *err)
{
    bool done = combination_fold(federation, true, err);
    if (done && wait_is_over(federation, wait, count_deliveries(federation)))
        done = combination_publish(federation, err);
    combination_reset(&federation->combination);
    if (!done || !head_reload(federation, moved, err))
        return false;
    if (*moved)
        clean_old_rounds(federation);
    return true;
}

static bool take_turn(struct federation *federation, struct wait *wait, bool *moved,
                      struct error *err)
{
    bool closable = wait_is_over(federation, wait, count_deliveries(federation));
    /* One that has not delivered is still training, and cannot be expected to close the round. */
    int64_t leader = presence_leader(federation, federation->missing);
    bool leading = is_own_id(federation, leader);
    wait->prefix = leading ? "model_" : "model_combined_";
    if (closable && (leading || wait_leader_stalled(federation, wait)))
        return try_to_close(federation, wait, moved, err) &&
               (*moved ||
                wait_for_leader(federation, wait, federation->options.first_id, "try again", err));
    if (leading && !combination_fold(federation, false, err))
        return false;

    char what[64];
    snprintf(what, sizeof what, "%s round %" PRId64, closable ? "combine" : "finish",
             federation->round);
    return closable ? wait_for_leader(federation, wait, leader, what, err)
                    : wait_pause(federation, wait, what, err);
}

bool federation_await(struct federation *federation, struct error *err)
{
    struct wait wait = {.folder = ""};
    bool work = false;

    if (federation->options.alone) {
        bool reloaded = head_reload(federation, &work, err);
        clean_old_rounds(federation);
        return reloaded;
    }
    combination_reset(&federation->combination);
    while (!work)
        if (!head_follow(federation, &work, err) ||
            !(work || restore_own_updates(federation, &work, err)) ||
            !(work || steps_restarted(federation, &work, err)) ||
            !(work || take_turn(federation, &wait, &work, err)))
            return false;
    return true;
}
