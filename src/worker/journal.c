/* Telling what happens: the terminal, the common log, and each id's records. None of it is ever a
 * reason to stop training. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "base/text.h"
#include "checkpoint/compare.h"
#include "federation/names.h"
#include "worker/internal.h"

#define LOG_FILE "log.txt"

static const double seconds_between_frames = 0.1;

static struct name own_name(const struct worker *worker)
{
    if (worker->ids.first == worker->ids.last)
        return name_of("worker %" PRId64, worker->ids.first);
    return name_of("workers %" PRId64 "-%" PRId64, worker->ids.first, worker->ids.last);
}

static void append(struct worker *worker, struct directory *directory, const char *name,
                   const char *text)
{
    int result = directory_append(directory, name, text);
    if (result < 0 && !worker->log_failed)
        terminal_say(TONE_WARNING, "%s: cannot write %s (%s); going on without it",
                     own_name(worker).text, name, strerror(-result));
    worker->log_failed |= result < 0;
}

void journal_quietly(struct worker *worker, const char *text)
{
    const char *path = worker->config->logging_path;
    char line[4096] = "";
    struct tm local;
    if (!worker->federation) /* A worker that was refused leaves no trace in another's run. */
        return;
    if (localtime_r(&(time_t){time(NULL)}, &local))
        strftime(line, sizeof line, "%F %T ", &local);
    append_text(line, sizeof line - 1, "%s: %s", own_name(worker).text, text);
    append_text(make_printable(line), sizeof line, "\n");
    append(worker, path ? user_paths() : worker->directory, path ? path : LOG_FILE, line);
}

void journal(struct worker *worker, enum tone tone, const char *format, ...)
{
    char text[3072];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    terminal_say(tone, "%s: %s", own_name(worker).text, text);
    journal_quietly(worker, text);
}

static double mean_loss(struct metrics metrics)
{
    return metrics.loss / (double)max_size(metrics.images, 1);
}

static double accuracy(struct metrics metrics)
{
    return (double)metrics.correct / (double)max_size(metrics.images, 1);
}

void journal_progress(struct worker *worker, const struct lesson *lesson, size_t steps_done,
                      double seconds)
{
    if (clock_seconds() < worker->shown_at + seconds_between_frames)
        return;
    worker->shown_at = clock_seconds();
    const size_t steps = site_timetable(worker, lesson->id).steps_per_epoch,
                 done = lesson->step % steps + 1;
    char text[160];
    snprintf(text, sizeof text, "epoch %zu/%" PRId64 " %s loss %.3f  %4.1f%%  %.0f pic/s  %s left",
             lesson->step / steps + 1, worker->config->num_epochs,
             format_bar((double)done / (double)steps, 12).text, mean_loss(lesson->metrics),
             100 * accuracy(lesson->metrics), (double)lesson->metrics.images / seconds,
             format_duration(seconds / (double)steps_done * (double)(steps - done)).text);
    terminal_draw(text);
    federation_report(worker->federation, "training", json_pack("{ss}", "text", text));
}

static void append_record(struct worker *worker, struct file_name name, const json_t *record)
{
    struct error ignored;
    char *text = json_dumps(record, JSON_REAL_PRECISION(12)),
         *line = text ? format_text(&ignored, "%s\n", text) : NULL;
    if (line)
        append(worker, worker->directory, name.text, line);
    free(text);
    free(line);
}

static json_t *common_fields(const struct worker *worker, const struct lesson *lesson,
                             struct metrics metrics, const json_t *validation)
{
    return json_pack("{ss sI sI so sf sf sO* sO*}", "run",
                     checkpoint_text(federation_model(worker->federation), "run"), "worker",
                     (json_int_t)lesson->id, "round", (json_int_t)lesson->round, "loss",
                     json_real_or_null(mean_loss(metrics)), "accuracy", accuracy(metrics),
                     "learning_rate", lesson->rate, "validation_loss",
                     json_object_get(validation, "loss"), "validation_accuracy",
                     json_object_get(validation, "accuracy"));
}

void journal_step(struct worker *worker, const struct lesson *lesson, struct metrics batch,
                  const json_t *validation)
{
    json_t *record = common_fields(worker, lesson, batch, validation);
    if (json_object_set_new(record, "step", json_integer((json_int_t)lesson->step)) == 0)
        append_record(worker, file_name(RECORDS_FOLDER "/" STEP_RECORDS_PATTERN, lesson->id),
                      record);
    json_decref(record);
}

static double wall_seconds(void)
{
    struct timespec now = {0};
    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static void add_to(json_t *record, const char *key, double amount)
{
    json_object_set_new(record, key, json_real(json_number_at(record, key) + amount));
}

/* Charges the time since `since`, and the bytes, to a record. What was neither waiting nor
 * `computing` was spent exchanging. */
static void charge(struct worker *worker, json_t *record, double since, double computing)
{
    const struct federation_totals totals = federation_totals(worker->federation);
    const double waiting = (double)(totals.waiting_ms - worker->counted.waiting_ms) / 1000;
    const uint64_t bytes = totals.bytes_written - worker->counted.bytes_written;
    add_to(record, "compute_seconds", computing);
    add_to(record, "exchange_seconds", fmax(clock_seconds() - since - computing - waiting, 0));
    add_to(record, "waiting_seconds", waiting);
    json_object_set_new(record, "bytes_written",
                        json_integer(json_integer_at(record, "bytes_written") + (json_int_t)bytes));
    worker->counted = totals;
    worker->charged_at = clock_seconds();
}

static void announce(struct worker *worker, const struct lesson *lesson, size_t epoch,
                     const json_t *validation)
{
    char text[160] = "";
    if (worker->ids.first < worker->ids.last)
        append_text(text, sizeof text, "id %" PRId64 ", ", lesson->id);
    append_text(text, sizeof text, "epoch %zu/%" PRId64 ": loss %.3f, accuracy %.1f%%", epoch,
                worker->config->num_epochs, mean_loss(lesson->metrics),
                100 * accuracy(lesson->metrics));
    if (validation)
        append_text(text, sizeof text, ", validation %.1f%%",
                    100 * json_number_at(validation, "accuracy"));
    journal(worker, TONE_PLAIN, "%s", text);
}

void journal_lesson(struct worker *worker, const struct lesson *lesson, const json_t *validation)
{
    const struct timetable timetable = site_timetable(worker, lesson->id);
    const size_t first = timetable_start(&timetable, (size_t)lesson->round),
                 epoch = timetable_epoch_ended(&timetable, (size_t)lesson->round);
    json_t *record = common_fields(worker, lesson, lesson->metrics, validation);
    json_object_update_new(
        record,
        json_pack("{sf sI sI sf sf sf sf sf so*}", "epoch",
                  (double)lesson->step / (double)timetable.steps_per_epoch, "steps",
                  (json_int_t)(lesson->step - first), "samples", (json_int_t)lesson->images.count,
                  "started", wall_seconds() - (clock_seconds() - lesson->started),
                  "forward_seconds", lesson->forward_seconds, "backward_seconds",
                  lesson->backward_seconds, "optimizer_seconds", lesson->optimizer_seconds,
                  "scoring_seconds", worker->scoring_seconds, "class_counts",
                  epoch > 0 ? count_labels(lesson->images.labels, NULL, lesson->images.count,
                                           json_array_size(worker->description.classes))
                            : NULL));
    charge(worker, record, lesson->started,
           lesson->forward_seconds + lesson->backward_seconds + lesson->optimizer_seconds +
               worker->scoring_seconds);
    worker->scoring_seconds = 0;
    json_array_append_new(worker->records, record);
    if (epoch > 0)
        announce(worker, lesson, epoch, validation);
}

void journal_round_end(struct worker *worker)
{
    size_t index;
    json_t *record = json_array_get(worker->records, json_array_size(worker->records) - 1);
    const struct checkpoint *model = federation_model(worker->federation);
    charge(worker, record, worker->charged_at, 0);
    /* Only the last id's model is still in memory. */
    if (json_object_get(record, "class_counts") &&
        json_integer_at(record, "round") == federation_round(worker->federation) - 1)
        json_object_set_new(record, "drift",
                            json_real_or_null(parameter_distance(worker->update, model)));
    json_array_foreach (worker->records, index, record)
        append_record(
            worker,
            file_name(RECORDS_FOLDER "/" RECORDS_PATTERN, json_integer_at(record, "worker")),
            record);
    json_array_clear(worker->records);
}
