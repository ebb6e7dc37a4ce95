#include "sim/observer.h"

#include "checkpoint/safetensors.h"
#include "support.h"

/* Takes over the value. Whether every value under this key has been the same. */
static bool is_only(struct observer *self, const char *key, json_t *value)
{
    const json_t *before = json_object_get(self->seen, key);
    const bool same = !before || json_equal(before, value);
    json_object_set_new(self->seen, key, value);
    return same;
}

static struct checkpoint *parse_checkpoint(const char *name, struct bytes content)
{
    struct input input;
    struct checkpoint *checkpoint;
    input_from_memory(&input, name, content.data, content.size);
    MUST(checkpoint = safetensors_read(&input, &err));
    return checkpoint;
}

/* Two changes are under the same noise if they are nearly the same. */
static const char *see_noised(struct observer *self, int64_t id, const struct tensor *update,
                              const double *parent)
{
    enum { WATCHED = 4 };
    const struct name key = name_of("changes of %" PRId64, id);
    json_t *change = json_array(), *earlier;
    for (size_t i = 0; i < WATCHED; i++)
        json_array_append_new(change, json_real((double)((float *)update->data)[i] - parent[i]));
    if (!json_object_get(self->seen, key.text))
        json_object_set_new(self->seen, key.text, json_array());
    json_t *all = json_object_get(self->seen, key.text);
    double nearest = INFINITY;
    size_t index;
    json_array_foreach (all, index, earlier) {
        double distance = 0;
        for (size_t i = 0; i < WATCHED; i++)
            distance += fabs(json_real_value(json_array_get(change, i)) -
                             json_real_value(json_array_get(earlier, i)));
        nearest = fmin(nearest, distance);
    }
    json_array_append_new(all, change);
    self->noised_updates[id] += nearest > 0;
    return nearest > 0 && nearest < 2e-3 ? "two different updates went out under one noise" : NULL;
}

static const char *keys_of(const struct transcript *transcript, size_t member)
{
    return json_text_at(transcript->said[PHASE_KEYS][member], "keys");
}

static const char *see_masked(struct observer *self, const struct transcript *transcript,
                              int64_t id, const struct checkpoint *masked)
{
    size_t member = 0;
    while (transcript->ids[member] != id)
        member++;
    self->masked_updates++;
    self->later_attempts += transcript->attempt > 0;
    return is_only(self, name_of("masked by %.64s", keys_of(transcript, member)).text,
                   json_string(checkpoint_text(masked, CHECKSUM_KEY)))
               ? NULL
               : "two different updates went out under one member's keys";
}

/* A member has one share of each secret, so a second value would be of the other. */
static const char *see_reveal(struct observer *self, const struct transcript *transcript,
                              int64_t id, const json_t *reveal)
{
    const struct members survivors = transcript->members[PHASE_CONFIRMATIONS];
    self->reveals++;
    FOR_EACH_MEMBER(owner, transcript->members[PHASE_UPDATES])
    {
        const char *keys = keys_of(transcript, owner);
        self->pair_reveals += survivors.text[owner] == '0';
        if (!is_only(self, name_of("share of %.64s from %" PRId64, keys, id).text,
                     json_incref(json_array_get(json_object_get(reveal, "shares"), owner))) ||
            !is_only(self, name_of("secret of %.64s", keys).text,
                     json_boolean(survivors.text[owner] == '1')))
            return "both of a member's secrets were revealed";
    }
    return is_only(self,
                   name_of("sum of %" PRId64 " %d", transcript->run->round,
                           transcript->run->purpose != NULL)
                       .text,
                   json_string(survivors.text))
               ? NULL
               : "two sums of one round were unmasked";
}

const char *observer_see(struct observer *self, struct process *process, const char *name,
                         struct bytes content, const double *parent)
{
    const struct federation *federation = participant_federation(process->participant);
    const struct transcript *transcript = &federation->masking.transcript;
    const struct config *config = federation->options->config;
    const char *betrayed = NULL;
    struct checkpoint *update = NULL;
    int64_t numbers[4];
    self->seen = self->seen ? self->seen : json_object();
    if (match_numbers(name, UPDATE_PATTERN, numbers) && config->secure_aggregation) {
        betrayed = "an update went out without its masks";
    } else if (match_numbers(name, UPDATE_PATTERN, numbers) && config->privacy != PRIVACY_NONE) {
        update = parse_checkpoint(name, content);
        if (parent && checkpoint_find(update, "weight")) /* Else it is encoded, or summed. */
            betrayed = see_noised(self, numbers[0], update->tensors, parent);
    } else if (match_numbers(name, MASKS_FOLDER "/update_" SAID_PATTERN, numbers)) {
        update = parse_checkpoint(name, content);
        betrayed = see_masked(self, transcript, numbers[3], update);
    } else if (match_numbers(name, MASKS_FOLDER "/reveal_" SAID_PATTERN, numbers)) {
        json_t *reveal = json_loadb((const char *)content.data, content.size, 0, NULL);
        betrayed = see_reveal(self, transcript, numbers[3], reveal);
        json_decref(reveal);
    } else if (match_numbers(name, STATE_FOLDER "/" CLIENT_STATE_PATTERN, numbers)) {
        betrayed = "client state has left private_dir";
    }
    checkpoint_destroy(update);
    return betrayed;
}
