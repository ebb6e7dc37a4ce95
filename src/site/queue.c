#include "site/queue.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "run/names.h"

#define STUDY_PATTERN "#.json"

const char *state_name(enum state state)
{
    return (const char *const[]){"queued",   "pending",   "accepted", "stopped",  "failed",
                                 "declined", "withdrawn", "finished", "cancelled"}[state];
}

struct storage *queue_open(const struct site *site, struct error *err)
{
    char *path = format_text(err, "%s/" QUEUE_FOLDER, site->own->shared_dir);
    struct storage *queue = path ? storage_open(path, true, err) : NULL;
    if (queue)
        queue->owner = site->id;
    free(path);
    return queue;
}

/* A copy under another number has no signature. */
static struct name study_context(int64_t number)
{
    return name_of("study %" PRId64, number);
}

bool queue_offer(const struct site *site, struct storage *queue, int64_t number,
                 const json_t *study, struct error *err)
{
    return envelope_publish((struct envelope_place){queue, file_name(STUDY_PATTERN, number).text,
                                                    study_context(number).text},
                            study, &site->roster, &site->pair, PUT_IF_ABSENT, err);
}

bool submission_read(struct submission *self, const struct site *site, struct storage *queue,
                     int64_t number, struct error *err)
{
    struct envelope *envelope = &self->envelope;
    *self = (struct submission){site, queue, number};
    const bool is_signed =
        envelope_read(envelope,
                      (struct envelope_place){queue, file_name(STUDY_PATTERN, number).text,
                                              study_context(number).text},
                      &self->fault);
    self->id =
        is_signed ? name_of("%.32s", envelope->hash.text) : name_of("faulty_%" PRId64, number);
    self->roster = is_signed ? &envelope->roster : &site->roster;
    self->own_id = roster_find(self->roster, &site->pair.public);
    if (self->own_id < 0)
        error_set(&self->fault, ERROR_DAMAGED, 0, "this site is not in its roster");
    else if (is_signed && envelope_open(envelope, &site->pair, &self->fault))
        self->fault = (struct error){ERROR_DAMAGED};
    if (self->fault.kind != ERROR_DAMAGED) {
        *err = self->fault;
        return false;
    }
    return (self->answers = allocate(self->roster->count, sizeof *self->answers, err)) &&
           (self->heard = json_or_fail(json_object(), err));
}

void submission_release(struct submission *self)
{
    envelope_release(&self->envelope);
    free(self->answers);
    json_decref(self->heard);
}

static struct name answer_name(const struct submission *self, const struct public_key *key,
                               enum state state)
{
    return name_of("%" PRId64 "/%.16s.%s", self->number, hex_of(key->bytes).text,
                   state_name(state));
}

static struct name answer_context(const struct submission *self, enum state state)
{
    return name_of("answer %.40s %s", self->id.text, state_name(state));
}

static bool note_answer(struct submission *self, size_t id, enum state state, const char *reason,
                        struct error *err)
{
    const struct public_key *key = &self->roster->keys[id];
    struct answer *answer = &self->answers[id];
    if (state == CANCELLED) {
        self->is_cancelled |= roster_has(self->roster, (int64_t)id, &self->envelope.author);
    } else if (state > answer->state) {
        answer->state = state;
        snprintf(answer->reason, sizeof answer->reason, "%s", reason);
        make_printable(answer->reason);
    }
    return json_object_set_new(self->heard, answer_name(self, key, state).text, json_true()) == 0 ||
           fail_memory(err);
}

/* One that is not this site's, of this study, counts for nothing. */
static bool hear(struct submission *self, size_t id, enum state state, struct error *err)
{
    const struct name name = answer_name(self, &self->roster->keys[id], state);
    struct envelope envelope;
    const bool read = envelope_read(
        &envelope,
        (struct envelope_place){self->queue, name.text, answer_context(self, state).text}, err);
    bool heard = read || err->kind == ERROR_DAMAGED || error_is_absence(err);
    if (read && roster_has(self->roster, (int64_t)id, &envelope.author)) {
        const bool is_open = envelope_open(&envelope, &self->site->pair, err);
        heard = note_answer(self, id, state,
                            is_open ? json_text_at(envelope.body, "reason")
                                    : "this site is not in its roster",
                            err);
    }
    envelope_release(&envelope);
    return heard;
}

/* A folder that had answers and is gone has been unmounted. */
bool submission_listen(struct submission *self, struct error *err)
{
    json_t *names = json_or_fail(json_object(), err);
    bool heard =
        names && (folder_names(self->queue, name_of("%" PRId64, self->number).text, names, err) ||
                  (err->code == ENOENT && json_object_size(self->heard) == 0));
    for (size_t id = 0; heard && id < self->roster->count; id++) {
        for (enum state state = CANCELLED; heard && state > self->answers[id].state; state--) {
            const struct name name = answer_name(self, &self->roster->keys[id], state);
            heard = !json_object_get(names, base_name(name.text)) ||
                    json_object_get(self->heard, name.text) || hear(self, id, state, err);
        }
    }
    json_decref(names);
    return heard;
}

bool submission_is_open(const struct submission *self)
{
    bool is_open = false;
    for (size_t id = 0; id < self->roster->count; id++)
        is_open |= !state_is_final(self->answers[id].state);
    return is_open && !self->is_cancelled;
}

bool submission_answer(struct submission *self, enum state state, const char *reason,
                       struct error *err)
{
    const struct site *site = self->site;
    const struct name name = answer_name(self, &site->pair.public, state);
    if (json_object_get(self->heard, name.text))
        return true;
    json_t *body = json_build(err, "{so}", "reason", json_safe_string(reason));
    const bool answered =
        body &&
        self->queue->type->make_folder(self->queue, name_of("%" PRId64, self->number).text, err) &&
        envelope_publish(
            (struct envelope_place){self->queue, name.text, answer_context(self, state).text}, body,
            &site->roster, &site->pair, PUT_REPLACE, err) &&
        note_answer(self, (size_t)self->own_id, state, reason, err);
    json_decref(body);
    return answered;
}
