#include "storage/bucket/race.h"

#include <inttypes.h>
#include <pthread.h>

#include "storage/bucket/upload.h"

enum { RACERS = 4, PLAIN_RACES = 3 };

struct racer {
    struct storage *storage;
    const char *name;
    struct upload upload; /* Ready to be completed, or all zeros for a plain put. */
    pthread_t thread;
    bool has_thread, has_won;
    struct error err;
};

static void *create(void *context)
{
    struct racer *racer = context;
    const struct s3_request put = {"PUT", racer->name, NULL, s3_condition(PUT_IF_ABSENT), "x", 1};
    storage_in_background = true;
    racer->has_won = racer->upload.storage
                         ? upload_complete(&racer->upload, PUT_IF_ABSENT, &racer->err)
                         : s3_tell(racer->storage, put, &racer->err);
    return NULL;
}

static bool run_racers(struct racer racers[RACERS], struct error *err)
{
    for (struct racer *racer = racers; racer < racers + RACERS; racer++) {
        const int code = pthread_create(&racer->thread, NULL, create, racer);
        racer->has_thread = code == 0;
        if (code != 0)
            error_set(&racer->err, ERROR_FAILED, code, "cannot start a thread");
    }
    size_t winners = 0;
    bool fair = true;
    for (struct racer *racer = racers; racer < racers + RACERS; racer++) {
        if (racer->has_thread)
            pthread_join(racer->thread, NULL);
        winners += racer->has_won;
        /* One whose reply was lost cannot tell that it has won. */
        if (!racer->has_won && racer->err.code != EEXIST && racer->err.code != ENOENT) {
            *err = racer->err;
            fair = false;
        }
    }
    if (!fair || winners <= 1)
        return fair;
    const bool in_parts = racers->upload.storage != NULL;
    return fail(err,
                "the store of %s let %zu racing %s all create one file, so a round could get two "
                "models; a run needs a store that honours If-None-Match %s",
                racers->storage->path, winners, in_parts ? "uploads" : "puts",
                in_parts ? "at the end of a multipart upload, which Ceph before release 20 does not"
                         : "on writes, which Google Cloud Storage does not");
}

static bool race(struct storage *storage, const char *name, bool in_parts, struct error *err)
{
    struct racer racers[RACERS];
    bool fair = true;
    for (struct racer *racer = racers; racer < racers + RACERS; racer++) {
        *racer = (struct racer){storage, name};
        fair = fair && (!in_parts || (upload_begin(&racer->upload, storage, name, err) &&
                                      upload_add(&racer->upload, "x", 1, err)));
    }
    fair = fair && run_racers(racers, err);
    for (struct racer *racer = racers; racer < racers + RACERS; racer++)
        upload_end(&racer->upload);
    struct error ignored;
    return s3_tell(storage, (struct s3_request){"DELETE", name}, fair ? err : &ignored) && fair;
}

/* Whoever cancels this lets a second racer win. But the marker is listed before the files that are
 * raced for, and so goes first: without it the result says nothing about the store. */
static bool try_races(struct storage *storage, struct error *err)
{
    const struct name marker = name_of(TEMPORARY_FOLDER "/%" PRId64 "." PROBE_NAME ".%016" PRIx64,
                                       storage->owner, storage_unique(storage)),
                      in_parts = name_of("%s.parts", marker.text);
    if (!upload_mark(storage, marker.text, in_parts.text, NULL, err))
        return false;
    bool fair = true;
    for (int i = 0; fair && i < PLAIN_RACES; i++)
        fair = race(storage, name_of("%s.%d", marker.text, i).text, false, err);
    fair = fair && race(storage, in_parts.text, true, err);
    struct error look;
    if (!fair && !s3_tell(storage, (struct s3_request){"GET", marker.text}, &look) &&
        look.code == ENOENT)
        *err = look;
    storage_remove(storage, marker.text);
    return fair;
}

bool race_creates(struct storage *storage, struct error *err)
{
    return probe_afresh(storage, try_races, err);
}
