/* Judging who is alive. Only our own clock is used: a worker is gone when two looks at its
 * heartbeat, a timeout apart, find it unchanged. */
#include <stdio.h>
#include <string.h>

#include "federation/internal.h"

struct sighting {
    int64_t looked_ms, changed_ms, patience_ms;
    int64_t generation, counter;
    bool running;      /* It has a heartbeat, which does not say that it left. */
    bool seen_to_beat; /* It has changed since we joined, so it is not left over from before. */
    bool shares_cores;
    char failure[256];
};

static void look(struct federation *federation, int64_t id, bool first_time)
{
    struct sighting *seen = &federation->sightings[id];
    struct error err;
    seen->looked_ms = now_ms(federation);
    json_t *beat = file_read_json(federation->directory,
                                  file_name(HEARTBEAT_FOLDER "/" HEARTBEAT_PATTERN, id).text, &err);
    if (first_time)
        *seen = (struct sighting){seen->looked_ms, seen->looked_ms,
                                  federation->options.worker_timeout_ms};
    if (strcmp(json_text_at(beat, "run"), federation->run) == 0 &&
        (seen->generation != json_integer_at(beat, "generation") ||
         seen->counter != json_integer_at(beat, "counter"))) {
        /* Its timeout may be longer than ours, and its beats further apart. */
        size_t three_beats = 3 * min_size((size_t)json_integer_at(beat, "interval_ms"), 60000);
        seen->patience_ms =
            (int64_t)max_size(three_beats, (size_t)federation->options.worker_timeout_ms);
        seen->changed_ms = now_ms(federation);
        seen->generation = json_integer_at(beat, "generation");
        seen->counter = json_integer_at(beat, "counter");
        seen->running = !json_is_true(json_object_get(beat, "left"));
        seen->seen_to_beat = !first_time;
        seen->shares_cores =
            json_integer_at(beat, "first_id") == id &&
            strcmp(json_text_at(beat, "cores"), federation->options.identity.cores) == 0;
        snprintf(seen->failure, sizeof seen->failure, "%s", json_text_at(beat, "failure"));
    }
    json_decref(beat);
}

bool presence_start(struct federation *federation, struct error *err)
{
    federation->sightings = allocate(federation->workers, sizeof(struct sighting), err);
    for (int64_t id = 0; federation->sightings && id < federation->options.workers; id++)
        look(federation, id, true);
    return federation->sightings != NULL;
}

enum presence presence_of(struct federation *federation, int64_t id)
{
    if (is_own_id(federation, id))
        return PRESENCE_LIVE;
    /* The more workers, the rarer the looks, so that waiting stays cheap. */
    size_t gap_ms =
        min_size((size_t)federation->options.worker_timeout_ms / 4, 250 + 20 * federation->workers);
    const struct sighting *seen = &federation->sightings[id];
    if (now_ms(federation) - seen->looked_ms >= (int64_t)gap_ms)
        look(federation, id, false);
    if (seen->looked_ms - seen->changed_ms >= seen->patience_ms ||
        (seen->seen_to_beat && !seen->running))
        return PRESENCE_GONE;
    return seen->running ? PRESENCE_LIVE : PRESENCE_ABSENT;
}

const char *presence_failure(const struct federation *federation, int64_t id)
{
    return federation->sightings[id].failure;
}

int64_t presence_leader(struct federation *federation, const bool *busy)
{
    int64_t id = federation->options.alone ? federation->options.first_id : 0;
    while (!is_own_id(federation, id) &&
           ((busy && busy[id]) || presence_of(federation, id) == PRESENCE_GONE))
        id++;
    return id;
}

bool federation_leads(struct federation *federation)
{
    return is_own_id(federation, presence_leader(federation, NULL));
}

size_t federation_neighbours(struct federation *federation)
{
    size_t count = 1;
    for (int64_t id = 0; id < federation->options.workers; id++)
        count += !is_own_id(federation, id) && presence_of(federation, id) == PRESENCE_LIVE &&
                 federation->sightings[id].shares_cores;
    return count;
}
